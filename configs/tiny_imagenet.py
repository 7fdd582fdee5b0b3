"""Split TinyImageNet: the first ten classes, in five tasks.

    cpl-jax train --config=tiny_imagenet:fast --config.data.path=PATH

The paper reports an accuracy of 35.6%, and does not say which ten classes it took.
"""

from ml_collections import ConfigDict

from cpl_jax.config import defaults
from cpl_jax.config.presets import with_preset


def get_config(preset: str = "paper") -> ConfigDict:
    """Returns CLTS on images of 64x64."""
    config = defaults()
    config.data.format = "images"
    config.data.max_classes = 10
    config.clts.vae_layers = 4
    return with_preset(config, preset)
