"""The loops of a backbone that has no latent."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool

from cpl_jax.layers import conv
from cpl_jax.models.backbone import Actions, Backbone, Frames, Noise, Observed, Tasks


class DeterministicWorldModel(Backbone):
    """A subclass sets up `dynamics`, a module with `initial(map)` and `(state, map, action)`.

    Both return a state with a `memory`, and whose `prediction` is the next map.
    """

    uses_task: bool = False

    def observe(
        self,
        frames: Frames,
        actions: Actions,
        task: Tasks,
        noise: Noise,
        fed_truth: Bool[Array, "batch steps"],
    ) -> Observed:
        maps = self.to_maps(frames)

        def step(dynamics: Any, state: Any, inputs: Any) -> Any:
            truth, fed, action = inputs
            frame = jnp.where(fed[:, None, None, None], truth, state.prediction)
            state = dynamics(state, frame, action)
            return state, (state.prediction, state.memory)

        inputs = (maps[:-1], fed_truth.T, self.action_features(actions, task))
        start, config = self.dynamics.initial(maps[0]), self.config
        _, (predictions, memory) = conv.scan(
            self.dynamics, step, start, inputs, config.remat, config.unroll
        )
        return Observed(self.to_frames(predictions), jnp.zeros(len(task)), memory)

    def imagine(self, context: Frames, actions: Actions, task: Tasks, noise: Noise) -> Frames:
        maps = self.to_maps(context)

        def step(dynamics: Any, state: Any, inputs: Any) -> Any:
            time, action = inputs
            truth = maps[jnp.minimum(time, len(maps) - 1)]
            state = dynamics(state, jnp.where(time < len(maps), truth, state.prediction), action)
            return state, state.prediction

        inputs = (jnp.arange(actions.shape[1]), self.action_features(actions, task))
        start = self.dynamics.initial(maps[0])
        _, predictions = conv.scan(self.dynamics, step, start, inputs, unroll=self.config.unroll)
        return self.to_frames(predictions)
