"""Presets: the size of the model and of the training budget, whatever the stream."""

import contextlib
import contextvars
from collections.abc import Iterator, Mapping
from typing import Any

from ml_collections import ConfigDict

from cpl_jax.errors import look_up

_SMALL = {
    "model.name": "motion",
    "model.head": "change",
    "model.loss": "log",
    "model.layers": 2,
    "model.hidden": 32,
    "model.kernel": 3,
    "model.latent": 4,
    "model.latent_hidden": 8,
    "model.action_features": 16,
    "model.kl_weight": 0.1,
    "generator.layers": 3,
    "generator.hidden": 24,
    "generator.latent": 10,
    "generator.kl_weight": 1e-3,
    "generator.steps_factor": 4,
    "cpl.replay_every": 2,
    "train.batch_size": 8,
    "train.optimiser": "muon",
    "train.learning_rate": 1e-2,
    "train.schedule": "linear",
    "train.clip_norm": 1.0,
    "train.sampling_fraction": 0.0,
    "train.checkpoint_every": 500,
    "data.train_stride": 1,
    "eval.adapt_rate": 3e-5,
}
# Without actions, the motion model moves only what it has seen moving, so replay has to draw that.
_MOVING_REPLAY = {
    "generator.frames": 0,
    "generator.hidden": 16,
    "generator.latent": 8,
    "generator.steps_factor": 3,
}

PRESETS: dict[str, dict[str, Any]] = {
    "paper": {},
    "pod": {},
    "fast": _SMALL
    | {
        "method": "specialists",
        "specialists.symmetric": True,
        "train.steps_per_task": 400,
        "train.augment": True,
        "eval.adapt": False,
    },
    "small": _SMALL | {"train.steps_per_task": 400},
    "debug": {
        "model.layers": 1,
        "model.hidden": 8,
        "model.kernel": 3,
        "model.latent": 4,
        "model.latent_hidden": 8,
        "model.action_features": 4,
        "generator.layers": 2,
        "generator.hidden": 4,
        "generator.latent": 4,
        "train.steps_per_task": 12,
        "train.batch_size": 4,
        "train.learning_rate": 3e-3,
        "train.checkpoint_every": 6,
        "train.log_every": 4,
        "eval.max_clips": 8,
        "eval.adapt_steps": 1,
    },
}

# What each backbone changes in a preset. SVG's skips come from the context, whatever the step.
_PUBLISHED: dict[str, dict[str, Any]] = {
    "svg": {
        "model.encoder_hidden": 64,
        "model.layers": 2,
        "model.hidden": 256,
        "model.latent": 10,
        "train.learning_rate": 2e-3,
        "train.sampling_fraction": 0.0,
    },
    "phydnet": {
        "model.encoder_hidden": 32,
        "model.layers": 3,
        "model.hidden": 128,
        "model.kernel": 3,
        "train.learning_rate": 1e-3,
    },
}
# `_SMALL` suits `cpl` and `cpl_base` as it is. The steps give the others about as much time.
_SMALL_BACKBONES: dict[str, dict[str, Any]] = {
    "predrnn": {"train.steps_per_task": 600},
    "svg": {
        "model.encoder_hidden": 16,
        "model.hidden": 128,
        "model.latent_hidden": 32,
        "train.steps_per_task": 1000,
    },
    "phydnet": {"model.encoder_hidden": 16, "model.physics_kernel": 5, "train.steps_per_task": 700},
}
_BY_BACKBONE: dict[str, dict[str, dict[str, Any]]] = {
    "paper": _PUBLISHED,
    "pod": _PUBLISHED,
    "fast": _SMALL_BACKBONES,
    "small": _SMALL_BACKBONES,
    "debug": {
        "svg": {"model.encoder_hidden": 4, "train.sampling_fraction": 0.0},
        "phydnet": {"model.encoder_hidden": 4, "model.physics_kernel": 3},
    },
}
# A config file may read the preset's values after `with_preset` and derive its own from them, so
# the preset is applied inside `get_config(preset)`, which has no parameter for the overrides.
_OVERRIDES = contextvars.ContextVar[Mapping[str, Any]]("overrides")

_IMAGES = {"method": "clts", "train.batch_size": 64, "train.learning_rate": 1e-3}
_PAPER_IMAGES = _IMAGES | {"train.steps_per_task": 4000}
IMAGE_PRESETS: dict[str, dict[str, Any]] = {
    "paper": _PAPER_IMAGES,
    "pod": _PAPER_IMAGES,
    "fast": _IMAGES | {"clts.variant": "features", "train.steps_per_task": 600},
    "small": _IMAGES
    | {
        "clts.variant": "decoders",
        "clts.vae_hidden": 16,
        "clts.replay_images": 2048,
        "clts.predictor_steps": 400,
        "train.steps_per_task": 600,
        "train.learning_rate": 3e-3,
        "train.schedule": "linear",
    },
    "debug": _IMAGES
    | {
        "clts.variant": "decoders",
        "clts.vae_hidden": 4,
        "clts.latent": 4,
        "clts.replay_images": 16,
        "clts.predictor_hidden": 8,
        "clts.predictor_steps": 12,
        "train.steps_per_task": 12,
        "train.batch_size": 8,
        "train.checkpoint_every": 6,
    },
}


@contextlib.contextmanager
def use_overrides(overrides: Mapping[str, Any]) -> Iterator[None]:
    """Makes parsed `overrides` visible to `get_effective_value` while a config file runs."""
    token = _OVERRIDES.set(overrides)
    try:
        yield
    finally:
        _OVERRIDES.reset(token)


def get_effective_value(config: ConfigDict, key: str) -> Any:
    """Returns the override of the dotted `key` if there is one, and else its value in `config`.

    A config file calls this to derive one value from another. Overrides are applied after the
    file has run, so `config` does not contain them yet.
    """
    return _OVERRIDES.get({}).get(key, config[key])


def with_preset(config: ConfigDict, preset: str, backbone: str = "") -> ConfigDict:
    """Applies a preset over the paper's settings in `config`, and returns it.

    The values depend on `data.format`, `data.actions` and `model.name`, or on their overrides.

    Args:
        config: the settings of the `paper` preset. It is modified in place.
        preset: a key of `PRESETS`, or of `IMAGE_PRESETS` if `data.format` is `images`.
        backbone: the `model.name` to use instead of the preset's, unless an override sets it.
    """
    data_format = get_effective_value(config, "data.format")
    presets = IMAGE_PRESETS if data_format == "images" else PRESETS
    config.update_from_flattened_dict(look_up("preset", preset, presets))
    if preset == "pod":
        # Each device gets the paper's batch, which `train.learning_rate` is tuned for. An override
        # of `train.batch_size` is the global batch: `TrainConfig.rate` scales by their ratio.
        config.train.reference_batch, config.train.batch_size = config.train.batch_size, 0
    if data_format == "images":
        return config
    config.model.name = backbone or config.model.name
    config.model.name = get_effective_value(config, "model.name")
    config.update_from_flattened_dict(_BY_BACKBONE[preset].get(config.model.name, {}))
    may_lack_actions = data_format == "videos" or not get_effective_value(config, "data.actions")
    if config.model.name == "motion" and may_lack_actions and preset in ("fast", "small"):
        config.update_from_flattened_dict(_MOVING_REPLAY)
    return config
