"""What happens across tasks, and the tables of methods for video and for images."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from cpl_jax.config import Config
from cpl_jax.lazy import lazy

if TYPE_CHECKING:
    from cpl_jax.data.manifest import StreamManifest
    from cpl_jax.methods.clts.interface import ImageMethod
    from cpl_jax.methods.interface import Distribute, Method

METHODS: dict[str, Callable[[Config, StreamManifest], Method]] = {
    "cpl": lazy("cpl_jax.methods.cpl:create"),
    "ewc": lazy("cpl_jax.methods.ewc:EWC"),
    "finetune": lazy("cpl_jax.methods.finetune:Finetune"),
    "joint": lazy("cpl_jax.methods.joint:Joint"),
    "lwf": lazy("cpl_jax.methods.lwf:LwF"),
    "specialists": lazy("cpl_jax.methods.specialists:Specialists"),
}
IMAGE_METHODS: dict[str, Callable[[Config, StreamManifest, Distribute], ImageMethod]] = {
    "clts": lazy("cpl_jax.methods.clts:create"),
    "finetune": lazy("cpl_jax.methods.supervised:Supervised"),
    "joint": lazy("cpl_jax.methods.supervised:Supervised", joint=True),
}
