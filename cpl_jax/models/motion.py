"""The motion world model: CPL's posterior and prior, around dynamics that move pixels."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cpl_jax.config import ModelConfig
from cpl_jax.layers.cells import GatedCell
from cpl_jax.layers.conv import Conv, Map
from cpl_jax.layers.patches import from_patches, to_patches
from cpl_jax.layers.per_task import TaskEmbedding
from cpl_jax.layers.warp import normal_flow, warp
from cpl_jax.models.backbone import Maps, Tasks
from cpl_jax.models.stochastic import Drive, StochasticWorldModel


class MotionState(NamedTuple):
    """What one step hands to the next. `background` is the mean of the `seen` true frames."""

    layers: tuple[Map, ...]
    frame: Map
    action: Float[Array, "batch features"]
    background: Map
    seen: Float[Array, "batch 1 1 1"]
    prediction: Map

    @property
    def memory(self) -> Map:
        return self.layers[-1]


class MotionDynamics(nn.Module):
    """Warps the frame, lets the background show through, and adds a small correction."""

    config: ModelConfig

    @nn.nowrap
    def initial(self, first_frame: Map) -> MotionState:
        """Returns the state before the first step."""
        config, (batch, height, width, _) = self.config, first_frame.shape
        hidden = jnp.zeros((batch, height // config.patch, width // config.patch, config.hidden))
        action, seen = jnp.zeros((batch, config.action_features)), jnp.zeros((batch, 1, 1, 1))
        layers = (hidden,) * config.layers
        return MotionState(layers, first_frame, action, first_frame, seen, first_frame)

    @nn.compact
    def __call__(self, state: MotionState, frame: Map, drive: Drive) -> MotionState:
        config = self.config
        # Gradients reach earlier steps through the hidden state alone: that learns more in a step,
        # and spares the scatter that is a warp's gradient.
        frame = jax.lax.stop_gradient(frame)
        true = drive.is_true[:, None, None, None]
        seen = state.seen + true
        background = state.background + true / seen * (frame - state.background)
        steering = self._steering(state, drive)

        def steer(x: Map, name: str) -> Map:
            dense = nn.Dense(2 * config.hidden, kernel_init=nn.initializers.zeros, name=name)
            scale, shift = jnp.split(dense(steering)[:, None, None], 2, axis=-1)
            return x * (1 + scale) + shift

        x = self._features(frame, state.frame, background)
        if drive.action is not None:  # What a joint moves depends on where the robot is.
            position = self.param("position", nn.initializers.normal(0.1), x.shape[1:])
            x += drive.action.any(axis=-1)[:, None, None, None] * position
        x, layers = nn.silu(steer(x, "steer_input")), []
        for index, hidden in enumerate(state.layers):
            layers.append(GatedCell(config.kernel, config.mode, name=f"cell{index}")(hidden, x))
            x += layers[-1]
        prediction = self._head(steer(x, "steer_output"), frame, background)
        action = state.action if drive.action is None else drive.action
        return MotionState(tuple(layers), frame, action, background, seen, prediction)

    def _features(self, frame: Map, previous: Map, background: Map) -> Map:
        """Each input is scaled to about unit size, and none changes with the scene's brightness."""
        config = self.config
        level = background.mean(axis=1).mean(axis=1)  # Both at once are slow on a CPU.
        inputs = (
            3 * (frame - level[:, None, None]),
            10 * (frame - previous),
            6 * (frame - background),
            2 * normal_flow(frame, previous),
        )
        x = jnp.concatenate([to_patches(x, config.patch) for x in inputs], axis=-1)
        return Conv(config.hidden, 1, mode=config.mode, name="stem")(x)

    def _steering(self, state: MotionState, drive: Drive) -> Float[Array, "batch hidden"]:
        parts = [
            part for part in (drive.latent, drive.is_true[:, None], drive.task) if part is not None
        ]
        x = nn.Dense(self.config.hidden, name="steering")(jnp.concatenate(parts, axis=-1))
        if drive.action is not None:  # If actions are targets, it is their change that moves.
            change = jnp.where(state.seen[:, 0, 0] > 0, drive.action - state.action, 0)
            dense = nn.Dense(self.config.hidden, use_bias=False, name="action_steering")
            x += dense(jnp.concatenate([drive.action, 2 * change], axis=-1))
        return nn.tanh(x / 4)

    def _head(self, x: Map, frame: Map, background: Map) -> Map:
        patch = self.config.patch

        def output(name: str, count: int) -> Map:
            dense = nn.Dense(patch**2 * count, kernel_init=nn.initializers.zeros, name=name)
            return from_patches(dense(x), patch)

        moved = warp(frame, output("flow", 2))
        uncovered = nn.sigmoid(2 * output("uncovered", 1) - 3)
        correction = output("correction", frame.shape[-1]) / 20
        return moved + uncovered * (background - moved) + correction


class MotionWorldModel(StochasticWorldModel):
    """The latent networks read a grey thumbnail, so that they cost little beside the dynamics."""

    def setup(self) -> None:
        super().setup()
        self.dynamics = MotionDynamics(self.config)
        self.task_code = TaskEmbedding(self.tasks, (self.config.hidden,), std=0.5)
        self.task_level = TaskEmbedding(self.tasks, (1, 1, 1), std=0.25)

    def embed(self, maps: Maps, task: Tasks) -> Maps:
        patches = to_patches(jax.lax.stop_gradient(maps), self.config.patch)
        grey = patches.mean(axis=-1, keepdims=True)
        if not self.uses_task:
            return grey
        return jnp.concatenate([grey, jnp.broadcast_to(self.task_level(task), grey.shape)], -1)

    def task_input(self, task: Tasks) -> Float[Array, "batch hidden"]:
        return self.task_code(task)
