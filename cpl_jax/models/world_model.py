"""A backbone with its parameters: the world model as methods see it, in the user's units."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt8

from cpl_jax.config import DataConfig
from cpl_jax.models.action_scale import ActionScale
from cpl_jax.models.backbone import Actions, Backbone, Frames, Noise, Observed, Tasks

LEAST_ERROR = 1e-5  # Smaller squared errors all count about the same.

Pixels = UInt8[Array, "batch time height width channels"]
Terms = dict[str, Float[Array, " batch"]]


def to_unit(pixels: UInt8[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Returns values from 0 to 1."""
    return pixels.astype(jnp.float32) / 255


def to_pixels(frames: Float[Array, "*shape"]) -> UInt8[Array, "*shape"]:
    """Returns the nearest 8-bit values."""
    return jnp.round(jnp.clip(frames, 0, 1) * 255).astype(jnp.uint8)


def squared_error(predicted: Frames, true: Frames) -> Float[Array, "batch time"]:
    """Returns each frame's mean squared error."""
    return jnp.square(predicted - true).mean(axis=(-3, -2, -1))


def log_error(errors: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Weighs squared errors as PSNR does, so easy frames count as much as hard ones."""
    return jnp.log1p(errors / LEAST_ERROR)


class WorldModel(struct.PyTreeNode):
    """All that prediction needs. Randomness comes as one key for each clip."""

    backbone: Backbone = struct.field(pytree_node=False)
    params: Any
    action_scale: ActionScale | None

    @classmethod
    def create(
        cls, backbone: Backbone, data: DataConfig, action_width: int, key: PRNGKeyArray
    ) -> Self:
        """Returns an untrained model. `action_width` counts the columns as they are recorded."""
        action_width *= data.frame_stride
        variables = backbone.init(
            key,
            _padded(jnp.zeros((1, 2, *data.image_shape)), backbone),
            jnp.zeros((1, 1, action_width)),
            jnp.zeros(1, int),
            jnp.zeros((1, 1, backbone.config.latent)),
            jnp.ones((1, 1), bool),
            method="observe",
        )
        zeros = jnp.zeros((backbone.tasks if backbone.uses_task else 1, action_width))
        return cls(
            backbone, variables["params"], ActionScale(zeros, zeros) if action_width else None
        )

    def standardise(self, actions: Actions, task: Tasks) -> Actions:
        """Returns actions as the networks take them."""
        return actions if self.action_scale is None else self.action_scale(actions, task)

    def reads_actions(self, task: Tasks) -> Bool[Array, " batch"]:
        """Says whether a task has actions, which tie its clips to their places and their order."""
        scale = self.action_scale
        return jnp.zeros(task.shape, bool) if scale is None else scale.is_used(task)

    def imagine(self, context: Frames, actions: Actions, task: Tasks, keys: PRNGKeyArray) -> Frames:
        """Returns the frames after `context`, as far as `actions` lead."""
        noise = self._noise(keys, actions.shape[1])
        predictions = self._apply("imagine", context, self.standardise(actions, task), task, noise)
        _, seen, height, width, _ = context.shape
        return predictions[:, seen - 1 :, :height, :width]

    def loss(
        self,
        frames: Frames,
        actions: Actions,
        task: Tasks,
        keys: PRNGKeyArray,
        fed_truth: Bool[Array, "batch steps"],
        first_target: Int[Array, " batch"] | int = 1,
    ) -> Terms:
        """Returns each clip's `loss`, the paper's equation 4, and its parts.

        Frames before `first_target` are read, and their errors do not count.
        """
        return self.terms(
            self.observe(frames, actions, task, keys, fed_truth), frames, first_target
        )

    def observe(
        self,
        frames: Frames,
        actions: Actions,
        task: Tasks,
        keys: PRNGKeyArray,
        fed_truth: Bool[Array, "batch steps"],
    ) -> Observed:
        """Returns what the backbone makes of whole clips."""
        noise, actions = self._noise(keys, actions.shape[1]), self.standardise(actions, task)
        return self._apply("observe", frames, actions, task, noise, fed_truth)

    def terms(
        self, observed: Observed, frames: Frames, first_target: Int[Array, " batch"] | int = 1
    ) -> Terms:
        """Returns `loss` of clips that have been observed."""
        config, kl = self.backbone.config, observed.kl
        predictions = observed.frames[:, :, : frames.shape[2], : frames.shape[3]]
        errors = squared_error(predictions, frames[:, 1:])
        counted = jnp.arange(1, frames.shape[1]) >= jnp.asarray(first_target)[..., None]
        reconstruction = (log_error(errors) if config.loss == "log" else errors).sum(
            1, where=counted
        )
        loss = reconstruction + config.kl_weight * kl
        terms = {"loss": loss, "reconstruction": reconstruction, "kl": kl}
        if (moment := observed.moment) is not None:
            terms |= {"loss": loss + config.moment_weight * moment, "moment": moment}
        return terms

    def _apply(self, method: str, frames: Frames, *arguments: Array) -> Any:
        frames = _padded(frames, self.backbone)
        return self.backbone.apply({"params": self.params}, frames, *arguments, method=method)

    def _noise(self, keys: PRNGKeyArray, steps: int) -> Noise:
        """A step's noise does not depend on how many steps follow."""

        def draw(key: PRNGKeyArray, step: Array) -> Float[Array, " latent"]:
            return jax.random.normal(jax.random.fold_in(key, step), (self.backbone.config.latent,))

        return jax.vmap(jax.vmap(draw, (None, 0)), (0, None))(keys, jnp.arange(steps))


def _padded(frames: Frames, backbone: Backbone) -> Frames:
    """Repeats the edges up to a size that the backbone can take."""
    below, right = (backbone.padded(side) - side for side in frames.shape[2:4])
    margins = ((0, 0), (0, 0), (0, below), (0, right), (0, 0))
    return jnp.pad(frames, margins, "edge") if below or right else frames
