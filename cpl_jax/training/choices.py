"""The checks of a config that do not wait for JAX."""

import math

from cpl_jax import storage
from cpl_jax.config import Config
from cpl_jax.data.discovery import VideoCatalog
from cpl_jax.data.formats import FORMATS
from cpl_jax.data.images.catalogue import ImageCatalog
from cpl_jax.errors import UserError, look_up
from cpl_jax.methods import IMAGE_METHODS, METHODS
from cpl_jax.models import BACKBONES
from cpl_jax.training import host

_FEATURE_BYTES = 4 * 384  # The float32 class token of DINOv2-small, the narrowest encoder.


def check(config: Config) -> None:
    """Refuses unknown or incompatible names, and an `eval.batch_size` that exceeds memory."""
    look_up("data.format", config.data.format, FORMATS | {"images": None})
    look_up("method", config.method, METHODS | IMAGE_METHODS)
    look_up("model.name", config.model.name, BACKBONES)
    medium, fitting = ("images", IMAGE_METHODS) if config.data.is_images else ("video", METHODS)
    if config.method not in fitting:
        raise UserError(
            f"method={config.method} does not learn from {medium}; "
            f"choose from: {', '.join(fitting)}"
        )
    if (config.method, config.model.name) == ("lwf", "cpl"):
        raise UserError(
            "method=lwf does not go with model.name=cpl, which is told the task: the model that "
            "LwF distils has never seen the new one. model.name=cpl_base is the same without it."
        )
    if not config.data.is_images:  # Images do not use eval.batch_size.
        _check_batch_memory(
            config, "eval.batch_size", config.eval.batch_size, config.eval.batch_size
        )


def check_train_batch(config: Config, process_count: int = 1, local_device_count: int = 1) -> None:
    """Refuses a training batch if this process's share of its inputs exceeds the host's memory.

    It is separate from `check`, because a model trained on a pod must still load on a laptop.

    Args:
        config: its `train.batch_size` is global, or 0 for `train.reference_batch` on each device.
        process_count: the number of processes that share the global batch.
        local_device_count: the number of devices of this process.
    """
    batch_size, reference_batch = config.train.batch_size, config.train.reference_batch
    if not batch_size:
        example_count = reference_batch * local_device_count
        _check_batch_memory(config, "train.reference_batch", reference_batch, example_count)
        return
    for key, size in (("train.batch_size", batch_size), ("train.reference_batch", reference_batch)):
        _check_batch_memory(config, key, size, math.ceil(size / process_count))


def _check_batch_memory(config: Config, key: str, value: int, example_count: int) -> None:
    """Raises `UserError` if the inputs of `example_count` examples exceed the host's memory.

    Activations and prefetched batches are not counted, so no batch that could run is refused.
    """
    data = config.data
    example_bytes = math.prod(data.image_shape) * (1 if data.is_images else data.length)
    if data.is_images and config.clts.variant == "features":
        example_bytes = _FEATURE_BYTES
    batch_bytes, limit_bytes = example_count * example_bytes, host.get_memory_bytes()
    if batch_bytes > limit_bytes:
        raise UserError(
            f"{key}={value} needs {batch_bytes:,} bytes in each process for its inputs alone "
            f"({example_count:,} {'images' if data.is_images else 'clips'} of {example_bytes:,} "
            f"bytes); the limit is this host's memory, {limit_bytes:,} bytes. Lower {key}."
        )


def check_path(config: Config, workdir: str) -> None:
    """Refuses a new run on a disk whose data is not there. A resumed one may do without."""
    path, manifest = config.data.path, storage.located(workdir) / storage.MANIFEST
    if storage.in_bucket(path) or storage.in_bucket(workdir) or manifest.exists():
        return
    if not path or not storage.located(path).exists():
        # The format's reader says what it needs, if it needs files.
        (ImageCatalog if config.data.is_images else VideoCatalog)(config.data)
