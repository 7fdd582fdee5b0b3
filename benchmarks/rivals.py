"""Other ways to make specialists, which ablations.py measures against the shipped one."""

from typing import Any

import jax
import jax.numpy as jnp

from cpl_jax.data.clips import Clip, ClipDataSource
from cpl_jax.methods.finetune import fit_action_scale
from cpl_jax.methods.interface import Metrics, Step
from cpl_jax.methods.specialists import Specialists, SpecialistsState

Learned = tuple[SpecialistsState, Metrics]


def _with_params(state: SpecialistsState, params: Any) -> SpecialistsState:
    model = state.apprentice.model.replace(params=params)
    return state.replace(apprentice=state.apprentice.replace(model=model))


class FromScratch(Specialists):
    """Every task starts from random weights."""

    def _begin(self, clips: ClipDataSource, state: SpecialistsState) -> SpecialistsState:
        fresh = jax.jit(self._finetune.initial_state)(jax.random.key(self._config.seed))
        return state.replace(apprentice=fit_action_scale(clips, fresh))


class Adapters(Specialists):
    """All tasks share the first task's recurrent cells, and each learns the rest for itself."""

    def learn(self, state: SpecialistsState, clip: Clip, step: Step) -> Learned:
        def keep_trunk(path: Any, old: jax.Array, new: jax.Array) -> jax.Array:
            shared = path[1].key.startswith("cell") and path[-1].key == "kernel"
            return jnp.where(shared & (clip.task[0] > 0), old, new)

        after, metrics = super().learn(state, clip, step)
        params = (s.apprentice.model.params for s in (state, after))
        return _with_params(after, jax.tree.map_with_path(keep_trunk, *params)), metrics


class WeightAveraging(Specialists):
    """A specialist is the moving average of its weights, over about the last tenth of its steps."""

    def learn(self, state: SpecialistsState, clip: Clip, step: Step) -> Learned:
        state, metrics = super().learn(state, clip, step)
        rate = jnp.where(step.progress > 0, min(1, 10 / self._config.train.steps_per_task), 1)
        task, models = clip.task[0], state.library.models
        # The average waits in the task's empty place in the library.
        averages = jax.tree.map(
            lambda stack, x: stack.at[task].add(rate * (x - stack[task])),
            models.params,
            state.apprentice.model.params,
        )
        library = state.library.replace(models=models.replace(params=averages))
        return state.replace(library=library), metrics

    def _freeze(self, clips: ClipDataSource, state: SpecialistsState) -> SpecialistsState:
        average = state.library.specialist(clips.task).params
        return super()._freeze(clips, _with_params(state, average))


METHODS = {"from_scratch": FromScratch, "adapters": Adapters, "weight_averaging": WeightAveraging}
