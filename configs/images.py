"""Your own images: `train/<class>/` and `test/<class>/`, two classes to a task.

    cpl-jax train --config=images --config.data.path=PATH

By default each task gets clusters of frozen DINOv2 features.
"""

from ml_collections import ConfigDict

from cpl_jax.config import defaults
from cpl_jax.config.presets import get_effective_value, with_preset

_MAX_SIDE = 512  # The limit of data.height and data.width; that of clts.encoder_side is 518.


def get_config(preset: str = "fast") -> ConfigDict:
    """Returns CLTS on colour images, at the size that the preset reads."""
    config = defaults()
    config.data.format = "images"
    config.clts.vae_layers = 4
    if preset == "fast":
        encoder_side = get_effective_value(config, "clts.encoder_side")
        config.data.height = config.data.width = min(encoder_side, _MAX_SIDE)
    return with_preset(config, preset)
