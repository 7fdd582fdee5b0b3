"""Split CIFAR-10: five tasks of two classes.

    cpl-jax train --config=cifar10:fast --config.data.path=PATH

The paper reports an accuracy of 32.27%.
"""

from ml_collections import ConfigDict

from cpl_jax.config import defaults
from cpl_jax.config.presets import with_preset


def get_config(preset: str = "paper") -> ConfigDict:
    """Returns CLTS on images of 32x32."""
    config = defaults()
    config.data.format = "images"
    config.data.height = config.data.width = 32
    return with_preset(config, preset)
