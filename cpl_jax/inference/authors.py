"""Turning a `model.ckpt-N` of jc043/CPL into a run."""

import os
import pickle
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from etils import epath

from cpl_jax import storage
from cpl_jax.config import Config, load
from cpl_jax.data import decoding
from cpl_jax.data.manifest import StreamManifest, TaskManifest
from cpl_jax.errors import UserError
from cpl_jax.inference.export import vacant
from cpl_jax.methods.prediction import SharedModel
from cpl_jax.models import authors_layout
from cpl_jax.training import media, saved_model
from cpl_jax.training.devices import Devices
from cpl_jax.training.run_directory import RunDirectory
from cpl_jax.training.saved_model import SavedModel

_FOREIGN = "it is not a checkpoint of jc043/CPL"


def convert(
    checkpoint: str | os.PathLike[str], output: str | os.PathLike[str], overrides: Mapping[str, str]
) -> RunDirectory:
    """Writes a run with the file's world model. The file has no config, so the rest is KTH's."""
    path, run = storage.located(checkpoint), vacant(output)
    with decoding.report_read_errors(path):
        weights = _weights(path)
        try:
            sizes, classes = authors_layout.sizes(weights)
            config = _config(sizes, classes, overrides)
            tasks, patch = config.data.task_names, config.model.patch
            maps = (config.data.height // patch, config.data.width // patch)
            params = authors_layout.convert(weights, config.model, *maps, len(tasks))
        except (KeyError, TypeError, ValueError, ZeroDivisionError) as error:
            raise ValueError(
                f"{_FOREIGN}, with layer norms: it lacks or misshapes {error}"
            ) from error
        manifest = StreamManifest([TaskManifest(task) for task in tasks])
        parts = media.assemble(config, manifest, Devices().distribute)
        like = parts.predictor_shapes()
        if jax.tree.map(np.shape, params) != jax.tree.map(np.shape, like.model.params):
            raise ValueError("its layers do not fit one another, or the config")
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(params)):
            raise ValueError("some of its weights are not finite")
    run.claim(config, manifest)
    model = SharedModel(like.model.replace(params=params))
    saved_model.write(run, SavedModel(model, parts.no_scores, len(tasks), 0.0))
    return run


def _weights(path: epath.Path) -> dict[str, np.ndarray]:
    try:
        import torch
    except ImportError:
        raise UserError('reading a checkpoint takes PyTorch: pip install ".[authors]"') from None
    with path.open("rb") as file:
        try:
            # With `weights_only`, PyTorch builds tensors and containers, and calls nothing else.
            saved = torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise ValueError(
                f"{_FOREIGN}: it holds more than weights; none of it was run"
            ) from error
        except Exception as error:  # Its unpickler lets any kind of error through.
            raise ValueError(f"it is damaged or cut off: {str(error)[:100]}") from error
    weights = saved.get("net_param") if isinstance(saved, dict) else None
    if not isinstance(weights, dict) or not all(map(torch.is_tensor, weights.values())):
        raise ValueError(f"{_FOREIGN}: it has no weights under `net_param`")
    return {name: tensor.detach().float().numpy() for name, tensor in weights.items()}


def _config(sizes: dict[str, Any], classes: int | None, overrides: Mapping[str, str]) -> Config:
    method = "finetune" if classes is None else "cpl"
    names = ",".join(load("kth").data.task_names[:classes])
    defaults = {"method": method, "data.tasks": names, "eval.adapt": False}
    config = load("kth", defaults | sizes | dict(overrides))
    if fixed := sorted(overrides.keys() & {*sizes, "method", "model.head", "data.actions"}):
        raise UserError(f"the checkpoint decides {', '.join(fixed)}; leave that out")
    if not 0 < (count := len(config.data.task_names)) <= (classes or count):
        raise UserError(f"data.tasks names {count} tasks, and the checkpoint has {classes}")
    return config
