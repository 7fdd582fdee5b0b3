"""Continual learning in JAX, for data that arrives one environment at a time."""

import os
import sys
from typing import Any

from cpl_jax.errors import UserError
from cpl_jax.training import host

__all__ = ["UserError", "load"]
__version__ = "0.1.0"


def load(run: str | os.PathLike[str]) -> Any:
    """Returns a run's model, as its last finished task left it. Nothing in the run is changed.

    That is an `inference.video.VideoModel`, or an `inference.images.ImageModel`. Unless the
    program has imported JAX, and so may have set it up, JAX gets the commands' settings.
    """
    if "jax" not in sys.modules:
        host.use_cpu_cores(batch_size=0)
        host.keep_compiled_programs()
    # JAX takes seconds to import, and reads its settings as it does.
    from cpl_jax.inference import images, opening, video

    opened = opening.open_run(run)
    return (images.ImageModel if opened.config.data.is_images else video.VideoModel)(opened)
