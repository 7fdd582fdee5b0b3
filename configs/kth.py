"""KTH, one human action after another. Persons 17 to 25 are the test set.

    python -m cpl_jax.main --config=configs/kth.py --config.data.path=KTH

The paper reports 29.12 dB and an SSIM of 0.845.
"""

from ml_collections import ConfigDict

from cpl_jax.config import defaults
from cpl_jax.config.presets import with_preset


def get_config(preset: str = "paper") -> ConfigDict:
    """Returns CPL on 10 -> 10 grey frames."""
    config = defaults()
    config.data.format = "kth"
    config.data.tasks = "boxing,handclapping,handwaving,walking,jogging,running"
    config.data.test_pattern = "(?i)person(1[7-9]|2[0-5])_"
    config.data.channels = 1
    config.data.resize = "linear"  # As the authors do. Antialiasing raises the floor by 1.3 dB.
    config.train.batch_size = 32
    config.train.learning_rate = 5e-4
    config.eval.adapt_rate = 5e-4
    return with_preset(config, preset)
