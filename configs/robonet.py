"""RoboNet with actions, one lab after another.

    python -m cpl_jax.main --config=configs/robonet.py --config.data.path=ROBONET

The paper reports 23.26 dB and an SSIM of 0.807, on a split that it does not publish.
"""

from ml_collections import ConfigDict

from cpl_jax.config import defaults
from cpl_jax.config.presets import with_preset


def get_config(preset: str = "paper") -> ConfigDict:
    """Returns CPL on 2 -> 10 frames."""
    config = defaults()
    config.data.format = "robonet"
    config.data.tasks = "berkeley,google,penn,stanford"
    config.data.max_episodes = 4800
    config.data.actions = True
    config.data.context = 2
    config.eval.max_clips = 960
    return with_preset(config, preset)
