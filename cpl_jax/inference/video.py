"""A world model, for a program to call."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int, UInt8
from numpy.typing import ArrayLike

from cpl_jax.data import limits
from cpl_jax.data.actions import tables
from cpl_jax.data.episode import TableLayout
from cpl_jax.errors import UserError, some
from cpl_jax.inference.action_matching import (
    MatchedActions,
    create_column_table,
    describe_wrong_units,
    match_columns,
)
from cpl_jax.inference.arguments import checking, preprocessed, whole_number
from cpl_jax.inference.opening import OpenRun
from cpl_jax.methods.batching import in_batches
from cpl_jax.methods.interface import DEVICE_AXIS
from cpl_jax.methods.prediction import Prediction, Predictor, Query
from cpl_jax.methods.routing import Library
from cpl_jax.training.devices import Devices

# Under a second's worth. XLA aborts the process if a CPU device waits a minute for another.
_MOST_SHARED_WORK = 2e11


class Forecast(NamedTuple):
    """What follows each clip. `frames` is the first of the `samples`."""

    frames: UInt8[np.ndarray, "batch horizon height width channels"]
    task: list[str | None]
    """None for a model that does not tell tasks apart."""
    errors: list[dict[str, float]]
    """The error of each task that got a trial; the least one wins."""
    samples: UInt8[np.ndarray, "batch samples horizon height width channels"]
    novelty: Float[np.ndarray, " batch"]
    """How unlike every learned task a clip is; NaN unless the method is `specialists`."""


class VideoModel:
    """Predicts clips independently of one another. A call compiles only for a new shape."""

    def __init__(self, opened: OpenRun) -> None:
        self.config, self.tasks = opened.config, opened.tasks
        self.task_manifests = tasks = opened.manifest.task_manifests[: len(self.tasks)]
        self.action_widths = {task.name: task.actions.width for task in tasks}
        """The columns of each task's actions; 0 for a task that has none."""
        self.action_columns = {task.name: list(task.actions.columns) for task in tasks}
        """Their names, where the tables had any."""
        self._opened, self.changed_keys = opened, opened.changed
        self._compiled = functools.cache(self._compile)

    def predict(
        self,
        frames: ArrayLike,
        actions: ArrayLike | MatchedActions | None = None,
        horizon: int = 10,
        task: str | Sequence[str] | None = None,
        seed: int = 0,
        samples: int = 1,
        adapt: bool = False,
    ) -> Forecast:
        """Returns the `horizon` frames after each clip's last.

        Args:
            frames: uint8 `[B, T, H, W, C]` of any size, as they were recorded. The model reads the
                last `data.context` of them that are `data.frame_stride` apart.
            actions: `[B, T - 1 + horizon * data.frame_stride, A]`, in the data's units. Action `t`
                leads from recorded frame `t` to the next.
            horizon: how many frames to predict, `data.frame_stride` recorded frames apart.
            task: a name, or one for each clip. Without, each clip's task is inferred.
            seed: decides the noise, along with the sample's number.
            samples: how many futures to draw.
            adapt: whether a copy of the model first takes a few steps on each clip.
        """
        data = self.config.data
        horizon = whole_number("horizon", horizon, 1, limits.MAX_FRAMES)
        samples = whole_number("samples", samples, 1, limits.MAX_FRAMES)
        seed = whole_number("seed", seed, 0, 2**31 - 1)
        with checking("frames"):
            clips = np.asarray(frames)
            first = self._first_frame(clips.shape)
        with checking("the prediction"):
            limits.check_byte_count(len(clips) * samples * horizon * int(np.prod(data.image_shape)))
        given = self._opened.places(task, len(clips))
        rows = clips.shape[1] - 1 + horizon * data.frame_stride
        with checking("actions"):
            matched = self._match_actions(actions, len(clips), rows)
        with checking("frames"):
            context = np.stack([preprocessed(c[first :: data.frame_stride], data) for c in clips])
        matched = matched._replace(values=matched.values[:, first:])
        named, fits = self._resolve_tasks(matched, given), matched.get_task_mask()

        extended, columns = create_column_table(matched, self._opened.manifest, data.frame_stride)
        steps = tables.stack_actions_by_stride(extended, data.frame_stride)
        size = self._opened.devices.count if adapt else self.config.eval.batch_size
        size = min(size, len(clips))
        rollouts = samples + 3 * self.config.eval.adapt_steps * bool(adapt)
        shares = size == 1 and self._shares(rollouts * steps.shape[1])
        run = self._compiled(samples, bool(adapt), size == 1, shares)

        def predict_among(mask: Sequence[bool]) -> Prediction:
            candidates = np.tile(np.pad(mask, (0, len(columns) - len(mask))), (len(clips), 1))
            batch = (context, steps, named, candidates)
            return in_batches(run, (np.int32(seed), columns), batch, size)

        if not matched.values.shape[-1] and not all(fits) and (named < 0).any():
            # The absence of actions is more often a mistake than a sign of the task.
            for index in predict_among([True] * len(fits)).task.tolist():
                if not fits[index]:
                    raise UserError(
                        f"the best match is the task {self.tasks[index]!r}, which "
                        f"{matched.columns[index]}; pass them, or name another task"
                    )
        prediction = predict_among(fits)
        for values, index, chosen in zip(
            matched.values, given, prediction.task.tolist(), strict=True
        ):
            index = chosen if self._opened.saved.predictor.uses_task else index
            self._check_units(values, matched, [index] if index >= 0 else np.flatnonzero(fits))
        return self._forecast(prediction)

    def _first_frame(self, shape: tuple[int, ...]) -> int:
        """Returns the first frame that is read, such that the last one is too."""
        if len(shape) != 5 or 0 in shape:
            raise ValueError(
                f"their shape is {shape}; expected [batch, time, height, width, colours]"
            )
        stride, last = self.config.data.frame_stride, shape[1] - 1
        if last < stride:
            raise ValueError(f"a clip takes at least {stride + 1}, and these have {shape[1]}")
        return last - stride * min(self.config.data.context - 1, last // stride)

    def _match_actions(
        self, actions: ArrayLike | MatchedActions | None, batch_size: int, row_count: int
    ) -> MatchedActions:
        """Checks the shape and the values of `actions`, and finds the tasks that take them."""
        specs = [task.actions for task in self.task_manifests]
        widths = sorted({width for spec in specs for width in spec.widths})
        expected = f"the shape ({batch_size}, {row_count}, {' or '.join(map(str, widths))})"
        if actions is None:
            if all(self.action_widths.values()):
                raise ValueError(f"this run needs them, with {expected}")
            values = np.zeros((batch_size, row_count, 0))
        elif not widths:
            raise ValueError("this run learned without any; leave them out")
        elif isinstance(actions, MatchedActions):
            return actions
        elif (values := np.asarray(actions)).shape in [(batch_size, row_count, w) for w in widths]:
            values = np.stack([tables.validate_actions(table) for table in values])
        else:
            raise ValueError(
                f"their shape is {values.shape}; expected {expected}: one from "
                "each frame to the next, up to the last that is predicted"
            )
        layout = TableLayout(values.shape[-1])
        return MatchedActions(values, [match_columns(layout, spec, 0.0) for spec in specs])

    def _resolve_tasks(
        self, matched: MatchedActions, given: Int[np.ndarray, " batch"]
    ) -> Int[np.ndarray, " batch"]:
        """Checks the `given` tasks. For a model without a task input, picks the column order."""
        fits = matched.get_task_mask()
        # A task without actions can be named in a batch with others, and ignores them.
        unfit = [i for i in given if i >= 0 and not fits[i] and self.action_widths[self.tasks[i]]]
        if unfit or not (any(fits) or (given >= 0).all()):
            indices = unfit[:1] or range(len(fits))
            raise UserError(
                some([f"the task {self.tasks[i]!r} {matched.columns[i]}" for i in indices], "\n")
            )
        if self._opened.saved.predictor.uses_task or (given >= 0).all():
            return given
        orders = {tuple(c): i for i, c in enumerate(matched.columns) if not isinstance(c, str)}
        in_order = [index for columns, index in orders.items() if list(columns) == sorted(columns)]
        if len(orders) > 1 and not in_order:
            raise UserError(
                "the tasks have these action columns in different orders, and this model does not "
                "tell tasks apart; name the task"
            )
        return np.where(given >= 0, given, (in_order or list(orders.values()))[0]).astype(np.int32)

    def _check_units(
        self,
        values: Float[np.ndarray, "rows given"],
        matched: MatchedActions,
        indices: Iterable[int],
    ) -> None:
        """Raises an error unless one clip's actions are in the units of one of these tasks."""
        problems = []
        for index in indices:
            task, columns = self.task_manifests[index], matched.columns[index]
            if isinstance(columns, str):
                return
            if not (problem := describe_wrong_units(values[:, columns], task.actions)):
                return
            problems.append(f"for the task {task.name!r}, {problem}")
        raise UserError(f"actions: they seem to be in other units: {some(problems, '. And ')}")

    def _forecast(self, prediction: Prediction) -> Forecast:
        named = self._opened.saved.predictor.uses_task or len(self.tasks) == 1
        tasks = [self.tasks[task] if named else None for task in prediction.task]
        errors = [
            {task: float(e) for task, e in zip(self.tasks, row, strict=False) if not np.isnan(e)}
            for row in np.asarray(prediction.errors)
        ]
        samples = np.asarray(prediction.samples)
        return Forecast(samples[:, 0], tasks, errors, samples, np.asarray(prediction.novelty))

    def _shares(self, steps: int) -> bool:
        """Says whether the devices share out a lone clip's specialists, of so many steps each."""
        predictor, data = self._opened.saved.predictor, self.config.data
        if not isinstance(predictor, Library) or jax.default_backend() != "cpu":
            return False
        parameters = sum(x.size // len(x) for x in jax.tree.leaves(predictor.models.params))
        return parameters * data.height * data.width * steps < _MOST_SHARED_WORK

    def _compile(
        self, samples: int, adapt: bool, lone: bool, shares: bool
    ) -> Callable[[Any, Any], Prediction]:
        # A task of -1 counts as not given.
        settings = dataclasses.replace(self.config.eval, task="given")
        config = dataclasses.replace(self.config, eval=settings)
        saved, devices = self._opened.saved, self._opened.devices
        if lone and not shares:
            devices = Devices(jax.local_devices()[:1])  # Which leaves it all of a CPU's cores.
        placed = jax.device_put(saved.predictor, devices.replicated)

        def predict(shared: tuple[Predictor, Array, Array, Array], batch: Any) -> Prediction:
            (predictor, learned, seed, columns), (context, actions, task, candidates) = (
                shared,
                batch,
            )
            key, axis = jax.random.key(seed), DEVICE_AXIS if shares else None
            query = Query(context, actions, task, learned, key, axis, candidates, columns)
            return predictor.predict(config, query, adapt, samples)

        run = devices.distribute(predict)
        return lambda shared, batch: run((placed, np.int32(saved.learned), *shared), batch)
