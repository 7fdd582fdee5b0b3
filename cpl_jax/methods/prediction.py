"""CPL at test time, the paper's algorithm 2: infer the task, adapt to the clip, predict.

Nothing here is given a frame after the context, and no clip affects another.
"""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt8

from cpl_jax.config import Config, EvalConfig
from cpl_jax.models.backbone import Actions, Frames, Tasks
from cpl_jax.models.world_model import Pixels, WorldModel, squared_error, to_pixels, to_unit


class Query(NamedTuple):
    """Clips to continue, as far as `actions` lead. `true_task` counts if `eval.task` is `given`."""

    context: Pixels
    actions: Actions
    true_task: Tasks
    learned: Int[Array, ""]
    key: PRNGKeyArray
    shared_axis: str | None = None
    """A mesh axis whose devices all have these same clips, and so can share the work."""
    candidates: Bool[Array, "batch tasks"] | None = None
    """The tasks that take each clip's actions; None for all."""
    action_columns: Int[Array, "tasks action"] | None = None
    """Each task's columns in `actions`; None if they are the same for all."""

    def get_candidates(self, task_count: int) -> Bool[Array, "batch tasks"]:
        """Returns the trained tasks that take each clip's actions, or all trained if none does."""
        shape = (len(self.context), task_count)
        trained = jnp.broadcast_to(jnp.arange(task_count) < self.learned, shape)
        fitting = trained if self.candidates is None else trained & self.candidates
        return jnp.where(fitting.any(axis=1, keepdims=True), fitting, trained)

    def select_actions(self, actions: Actions, task: Tasks) -> Actions:
        """Returns each clip's `actions` in the columns of its `task`."""
        if self.action_columns is None:
            return actions
        return jnp.take_along_axis(actions, self.action_columns[task, None], axis=-1)


class Prediction(NamedTuple):
    """The frames after the context, the task that they were predicted as, and how new it looks.

    The task is the one with the least of the `errors`. NaN stands for a task that got no trial,
    and for `novelty` where the method has no such score.
    """

    samples: UInt8[Array, "batch samples time height width channels"]
    task: Tasks
    errors: Float[Array, "batch tasks"]
    novelty: Float[Array, " batch"]

    @property
    def frames(self) -> Pixels:
        """The first sample."""
        return self.samples[:, 0]


class Predictor(Protocol):
    """The pytree that prediction needs."""

    @property
    def uses_task(self) -> bool:
        """Whether it tells tasks apart."""

    def predict(self, config: Config, query: Query, adapting: bool, samples: int = 1) -> Prediction:
        """Continues each clip."""


class SharedModel(struct.PyTreeNode):
    """One world model for all tasks."""

    model: WorldModel

    @property
    def uses_task(self) -> bool:
        return self.model.backbone.uses_task

    def predict(self, config: Config, query: Query, adapting: bool, samples: int = 1) -> Prediction:
        model, frames = self.model, to_unit(query.context)
        trial_key, adaptation_key, keys = split_key(query.key, samples)
        named = named_task(config.eval, query, trial_key)
        task, errors = (
            jnp.zeros(len(frames), int),
            jnp.full((len(frames), model.backbone.tasks), jnp.inf),
        )
        if self.uses_task:
            errors = jax.lax.cond(
                (named >= 0).all(),
                lambda: errors,
                lambda: trial_errors(model, query, trial_key),
            )
            task = jnp.where(named >= 0, named, errors.argmin(axis=1))
        actions = query.select_actions(query.actions, jnp.where(named >= 0, named, task))
        seen_actions = actions[:, : frames.shape[1] - 1]

        def imagine(model: WorldModel, frames: Frames, actions: Actions, task: Tasks) -> Array:
            def sample(key: PRNGKeyArray) -> Pixels:
                return to_pixels(model.imagine(frames, actions, task, key.repeat(len(task))))

            return jax.lax.map(sample, keys[:, None]).swapaxes(0, 1)

        def adapt_and_imagine(clip: tuple[Array, ...]) -> Array:
            frames, seen_actions, actions, task = (part[None] for part in clip)
            adapted = adapt(config.eval, model, frames, seen_actions, task, adaptation_key)
            return imagine(adapted, frames, actions, task)[0]

        if adapting:
            futures = jax.lax.map(adapt_and_imagine, (frames, seen_actions, actions, task))
        else:
            futures = imagine(model, frames, actions, task)
        errors = jnp.where(jnp.isinf(errors), jnp.nan, errors)
        return Prediction(futures, task, errors, jnp.full(len(task), jnp.nan))


def split_key(key: PRNGKeyArray, samples: int) -> tuple[PRNGKeyArray, PRNGKeyArray, PRNGKeyArray]:
    """Returns the keys of the trial, of adaptation and of each sample, whatever their number."""
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(2 + samples))
    return keys[0], keys[1], keys[2:]


def named_task(config: EvalConfig, query: Query, key: PRNGKeyArray) -> Tasks:
    """Returns each clip's task under `eval.task`, or -1 where it has to be inferred."""
    if config.task == "random":
        return random_task(query.context, query.learned, key)
    # A task that is yet to be learned cannot be given.
    given = (config.task == "given") & (query.true_task < query.learned)
    return jnp.where(given, query.true_task, -1)


def trial_error(
    model: WorldModel, context: Frames, actions: Actions, task: Tasks, key: PRNGKeyArray
) -> Float[Array, "batch time"]:
    """Returns how badly the model predicts the context's second half from its first."""
    half = context.shape[1] // 2
    predicted = model.imagine(context[:, :half], actions, task, jnp.broadcast_to(key, task.shape))
    return squared_error(predicted, context[:, half:])


def trial_errors(model: WorldModel, query: Query, key: PRNGKeyArray) -> Float[Array, "batch tasks"]:
    """Returns each task's trial error, which is infinite unless the task is a candidate."""
    context, candidates = to_unit(query.context), query.get_candidates(model.backbone.tasks)

    def run_trial(index: Int[Array, ""]) -> Float[Array, " batch"]:
        task = jnp.full(len(context), index)
        actions = query.select_actions(query.actions[:, : context.shape[1] - 1], task)
        # One key for all candidates, so that they differ by task and not by sampling noise.
        return trial_error(model, context, actions, task, key).mean(axis=1)

    def add_trial(index: Int[Array, ""], errors: Array) -> Array:
        is_needed = candidates[:, index].any()
        return errors.at[:, index].set(
            jax.lax.cond(is_needed, run_trial, lambda i: errors[:, i], index)
        )

    errors = jax.lax.fori_loop(0, query.learned, add_trial, jnp.full(candidates.shape, jnp.inf))
    return jnp.where(candidates, errors, jnp.inf)


def random_task(context: Pixels, learned: Int[Array, ""], key: PRNGKeyArray) -> Tasks:
    """Draws a learned task for each clip, keyed by its pixels and not by its place in a batch."""
    pixels = context.reshape(len(context), -1).astype(jnp.uint32)
    checksums = (pixels * jnp.arange(1, pixels.shape[1] + 1, dtype=jnp.uint32)).sum(axis=1)
    return jax.vmap(lambda c: jax.random.randint(jax.random.fold_in(key, c), (), 0, learned))(
        checksums
    )


def adapt(
    config: EvalConfig,
    model: WorldModel,
    context: Frames,
    actions: Actions,
    task: Tasks,
    key: PRNGKeyArray,
) -> WorldModel:
    """Returns a copy of the model after a few steps of a fresh Adam on one clip's context."""
    optimiser, fed_truth = optax.adam(config.adapt_rate), jnp.ones(actions.shape[:2], bool)

    def loss(params: Any, key: PRNGKeyArray) -> Float[Array, ""]:
        return model.replace(params=params).loss(context, actions, task, key[None], fed_truth)[
            "loss"
        ][0]

    def step(carry: tuple[Any, optax.OptState], key: PRNGKeyArray) -> tuple[Any, None]:
        params, moments = carry
        updates, moments = optimiser.update(jax.grad(loss)(params, key), moments)
        return (optax.apply_updates(params, updates), moments), None

    start = (model.params, optimiser.init(model.params))
    (params, _), _ = jax.lax.scan(step, start, jax.random.split(key, config.adapt_steps))
    return model.replace(params=params)
