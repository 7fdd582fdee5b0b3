"""A simulated robot pushes objects in three labs that differ in look, camera and dynamics.

    cpl-jax train --config=demo

It needs no download. docs/results.md has the scores to expect.
"""

from ml_collections import ConfigDict

from cpl_jax.config import defaults
from cpl_jax.config.presets import with_preset


def get_config(preset: str = "small") -> ConfigDict:
    """Returns CPL on 4 -> 6 frames of 32x32, with actions."""
    config = defaults()
    config.data.format = "pusher"
    config.data.actions = True
    config.data.height = config.data.width = 32
    config.data.context = 4
    config.data.horizon = 6
    config.data.max_episodes = 10 if preset == "debug" else 0
    config.data.test_fraction = 0.05
    return with_preset(config, preset)
