"""Specialists at test time: signatures shortlist, trial prediction decides, the best few blend."""

from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int, PRNGKeyArray

from cpl_jax.config import Config
from cpl_jax.methods.prediction import Prediction, Query, adapt, named_task, split_key, trial_error
from cpl_jax.methods.signature import Signatures
from cpl_jax.methods.sparse import Index, each, weighted
from cpl_jax.models.backbone import Actions, Frames
from cpl_jax.models.world_model import LEAST_ERROR, WorldModel, log_error, to_pixels, to_unit

# A candidate's weight goes as `error ** -8`, times `(1 + distance) ** -(8 / frames on trial)`.
_SHARPNESS = 8.0
_SENIORITY = 0.03  # A candidate's error counts 3% more for each one that was learned before it.
_LEAST_WEIGHT = 1e-3  # Of the best one's. Less hardly shows in 8 bits, so it gets no rollout.


class Library(struct.PyTreeNode):
    """A frozen world model for each task, stacked along a first axis, and the task's signature."""

    models: WorldModel
    signatures: Signatures
    all_have_actions: bool = struct.field(pytree_node=False, default=False)

    uses_task = True

    def specialist(self, task: Int[Array, "*tasks"] | int) -> WorldModel:
        """Returns one task's model, or a stack of them."""
        return jax.tree.map(lambda x: x[task], self.models)

    def shelved(self, task: int, model: WorldModel, features: Array) -> Self:
        """Stores a task's model, and the signature of the clips that `features` describe."""
        models = jax.tree.map(lambda stack, x: stack.at[task].set(x), self.models, model)
        return self.replace(models=models, signatures=self.signatures.fitted(task, features))

    def predict(self, config: Config, query: Query, adapting: bool, samples: int = 1) -> Prediction:
        """The task is the one with the most weight; the novelty, the distance to the nearest."""
        frames = to_unit(query.context)
        trial_key, adaptation_key, keys = split_key(query.key, samples)
        learned = jnp.arange(len(self.signatures.mean)) < query.learned
        distances = jnp.where(learned, self.signatures.distances(frames), jnp.inf)

        def predict_clip(clip: tuple[Array, ...]) -> tuple[Array, Index, Array]:
            context, actions = (part[None] for part in clip[:2])

            def get_seen_actions(task: Index) -> Actions:
                return query.select_actions(actions[:, : context.shape[1] - 1], task[None])

            tasks, weights, errors = self.route(
                config, context, get_seen_actions, clip[2], trial_key, query.shared_axis
            )

            def adapted(place: Index, _: Index) -> WorldModel:
                task = tasks[place]
                model, seen_actions = self.specialist(task), get_seen_actions(task)
                return adapt(config.eval, model, context, seen_actions, task[None], adaptation_key)

            models = self.specialist(tasks)
            if adapting:
                models = weighted(adapted, jnp.sign(weights)[:, None], query.shared_axis)

            def future(place: Index, mirrored: Index) -> Float[Array, "samples time ..."]:
                model = jax.tree.map(lambda x: x[place], models)
                own_actions = query.select_actions(actions, tasks[place][None])

                def flip(frames: Frames) -> Frames:
                    return jnp.where(mirrored, frames[:, :, :, ::-1], frames)

                def imagine(key: PRNGKeyArray) -> Frames:
                    return model.imagine(flip(context), own_actions, jnp.zeros(1, int), key[None])

                return flip(jax.lax.map(imagine, keys)[:, 0])

            shares = weights[:, None] * self._views(config, tasks)
            return weighted(future, shares, query.shared_axis).sum(axis=0), tasks[0], errors

        named = named_task(config.eval, query, trial_key)
        is_named = jnp.arange(len(learned)) == named[:, None]  # A named task is the only candidate.
        candidates = jnp.where(named[:, None] >= 0, is_named, query.get_candidates(len(learned)))
        clips = (frames, query.actions, jnp.where(candidates, distances, jnp.inf))
        futures, task, errors = each(predict_clip, clips)
        return Prediction(to_pixels(futures), task, errors, distances.min(axis=1))

    def route(
        self,
        config: Config,
        context: Frames,
        get_actions: Callable[[Index], Actions],
        distances: Float[Array, " tasks"],
        key: PRNGKeyArray,
        shared_axis: str | None = None,
    ) -> tuple[Int[Array, " blend"], Float[Array, " blend"], Float[Array, " tasks"]]:
        """Returns the best few tasks for one clip, their weights, and the errors that decided.

        Infinitely far tasks get no weight.
        """
        untried = jnp.full(len(distances), jnp.nan)
        shortlist = jnp.argsort(distances)[: config.specialists.shortlist]
        distances = distances[shortlist]

        def trial(place: Index, backwards: Index) -> Float[Array, ""]:
            task, clip = shortlist[place], jnp.where(backwards, context[:, ::-1], context)
            errors = trial_error(self.specialist(task), clip, get_actions(task), task[None], key)
            return log_error(errors).mean()

        contested = jnp.isfinite(distances) & (jnp.isfinite(distances).sum() > 1)
        errors = weighted(trial, contested[:, None] * self._views(config, shortlist), shared_axis)
        # The fewer frames a trial has to go on, the more the signature counts.
        costs = errors + jnp.log1p(distances) / ((context.shape[1] + 1) // 2)
        costs += _SENIORITY * (shortlist[:, None] > shortlist).sum(axis=1, where=contested)
        errors = untried.at[shortlist].set(
            jnp.where(contested, LEAST_ERROR * jnp.exp(costs), jnp.nan)
        )
        best = jnp.argsort(costs)[: config.specialists.blend]
        costs = _SHARPNESS * (costs[best] - costs[best[0]])
        weights = jax.nn.softmax(-costs, where=jnp.exp(-costs) > _LEAST_WEIGHT)
        return shortlist[best], weights, errors

    def _views(self, config: Config, tasks: Int[Array, " tasks"]) -> Float[Array, "tasks views"]:
        """Returns the shares of a clip as it is, and mirrored or backwards, which actions bar."""
        if not config.specialists.symmetric or self.all_have_actions:
            return jnp.ones((len(tasks), 1))
        acts = jax.vmap(WorldModel.reads_actions, (0, None))(self.models, jnp.zeros(1, int))
        return jnp.where(acts[tasks], jnp.array([1.0, 0.0]), 0.5)
