"""The paper's equation 3: a posterior, a learned prior, and dynamics that their latent steers."""

import abc
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from cpl_jax.layers import conv
from cpl_jax.models.backbone import Actions, Backbone, Frames, Maps, Noise, Observed, Tasks
from cpl_jax.models.latent import LatentNetwork


class Drive(NamedTuple):
    """What steers a step, the same all over the map. `is_true` is false for a predicted input."""

    latent: Float[Array, "batch latent"]
    action: Float[Array, "batch features"] | None
    task: Float[Array, "batch ..."] | None
    is_true: Bool[Array, " batch"]


class StochasticWorldModel(Backbone):
    """A subclass sets up `dynamics`, a module with `initial(map)` and `(state, map, drive)`.

    Both return a state with a `memory`, and whose `prediction` is the next map.
    """

    def setup(self) -> None:
        super().setup()
        self.posterior = LatentNetwork(self.config)
        self.prior = LatentNetwork(self.config)

    @abc.abstractmethod
    def embed(self, maps: Maps, task: Tasks) -> Maps:
        """Returns what the posterior and the prior read."""

    @abc.abstractmethod
    def task_input(self, task: Tasks) -> Float[Array, "batch ..."]:
        """Returns what tells the dynamics the task."""

    def observe(
        self,
        frames: Frames,
        actions: Actions,
        task: Tasks,
        noise: Noise,
        fed_truth: Bool[Array, "batch steps"],
    ) -> Observed:
        """The dynamics get the posterior's latents; both latent networks run outside the loop."""
        maps = self.to_maps(frames)
        posterior = self.posterior(self.embed(maps[1:], task))
        task_input = self.task_input(task) if self.uses_task else None

        def step(dynamics: Any, state: Any, inputs: Any) -> Any:
            truth, fed, latent, action = inputs
            frame = jnp.where(fed[:, None, None, None], truth, state.prediction)
            state = dynamics(state, frame, Drive(latent, action, task_input, fed))
            return state, (frame, state.prediction, state.memory)

        latents = posterior.sample(noise.swapaxes(0, 1))
        inputs = (maps[:-1], fed_truth.T, latents, self.action_features(actions, task))
        start, config = self.dynamics.initial(maps[0]), self.config
        _, (read, predictions, memory) = conv.scan(
            self.dynamics, step, start, inputs, config.remat, config.unroll
        )
        prior = self.prior(self.embed(read, task))
        return Observed(self.to_frames(predictions), posterior.kl(prior).sum(axis=0), memory)

    def imagine(self, context: Frames, actions: Actions, task: Tasks, noise: Noise) -> Frames:
        """The dynamics get the prior's latents."""
        maps = self.to_maps(context)
        task_input = self.task_input(task) if self.uses_task else None

        def step(model: StochasticWorldModel, carry: Any, inputs: Any) -> Any:
            (belief, state), (time, step_noise, action) = carry, inputs
            fed = time < len(maps)
            frame = jnp.where(fed, maps[jnp.minimum(time, len(maps) - 1)], state.prediction)
            belief, prior = model.prior.step(belief, model.embed(frame, task))
            drive = Drive(prior.sample(step_noise), action, task_input, jnp.full(len(task), fed))
            state = model.dynamics(state, frame, drive)
            return (belief, state), state.prediction

        carry = (self.prior.initial(len(task)), self.dynamics.initial(maps[0]))
        features = self.action_features(actions, task)
        inputs = (jnp.arange(noise.shape[1]), noise.swapaxes(0, 1), features)
        return self.to_frames(conv.scan(self, step, carry, inputs, unroll=self.config.unroll)[1])
