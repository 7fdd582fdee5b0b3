"""Flax modules, and the table of world-model backbones."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from cpl_jax.config import ModelConfig
from cpl_jax.lazy import lazy

if TYPE_CHECKING:
    from cpl_jax.models.backbone import Backbone

BACKBONES: dict[str, Callable[[ModelConfig, int], Backbone]] = {
    "cpl": lazy("cpl_jax.models.mixture:MixtureWorldModel"),
    "cpl_base": lazy("cpl_jax.models.mixture:MixtureWorldModel", uses_task=False),
    "motion": lazy("cpl_jax.models.motion:MotionWorldModel"),
    "phydnet": lazy("cpl_jax.models.phydnet:PhyDNet"),
    "predrnn": lazy("cpl_jax.models.predrnn:PredRNN"),
    "svg": lazy("cpl_jax.models.svg:SVG"),
}
