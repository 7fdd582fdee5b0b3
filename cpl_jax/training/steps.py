"""Running the steps of one phase."""

import contextlib
import functools
import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import grain
import jax
import numpy as np
from jaxtyping import Int

from cpl_jax import processes, stopping
from cpl_jax.config import Config
from cpl_jax.errors import UserError
from cpl_jax.methods.interface import Metrics, StepPhase
from cpl_jax.progress import Progress
from cpl_jax.training.devices import Devices, Moment
from cpl_jax.training.in_flight import InFlight
from cpl_jax.training.profiling import Profiler
from cpl_jax.training.scalars import Scalars
from cpl_jax.training.state import Position, RunState

_log = logging.getLogger(__name__)


class Diverged(UserError):
    """A step gave a value that is not finite."""


def batches(
    phase: StepPhase[Any],
    seed: int,
    start: Position,
    rows: Sequence[int],
    state: Any = None,
    place: Callable[[Any], Any] = lambda batch: batch,
) -> Iterator[Any]:
    """Yields these rows of each batch from `start` on. Seed, task and phase decide the order."""
    source = phase.examples(state) if callable(phase.examples) else phase.examples
    count = len(source)

    @functools.lru_cache(1)
    def order(epoch: int) -> Int[np.ndarray, " examples"]:
        """Grain's own shuffle takes longer to find an image than it takes to read one."""
        return np.random.default_rng([seed, start.task, start.phase, epoch]).permutation(count)

    def batch(step: int) -> Any:
        places = (divmod(step * phase.batch_size + row, count) for row in rows)
        chosen = [source[int(order(epoch)[index])] for epoch, index in places]
        return place(jax.tree.map(lambda *parts: np.stack(parts), *chosen))

    steps = grain.MapDataset.range(start.step, phase.steps).map(batch)
    return iter(steps.to_iter_dataset(grain.ReadOptions(1, prefetch_buffer_size=2)))


class Stepper:
    """Runs step phases, watches their metrics, and calls `save` when a checkpoint is due."""

    def __init__(
        self,
        config: Config,
        devices: Devices,
        scalars: Scalars,
        profiler: Profiler,
        save: Callable[[RunState], None],
    ) -> None:
        self._config, self._devices, self._scalars = config, devices, scalars
        self._profiler, self._save = profiler, save

    def run(self, state: RunState, phase: StepPhase[Any], label: str) -> RunState:
        """Returns the state at the start of the next phase, saved. A signal saves it sooner."""
        config, devices, size = self._config, self._devices, phase.batch_size
        if waste := devices.padded(size) - size:
            _log.warning(
                "%d devices do not divide a batch of %d: %.0f%% of the work is padding",
                devices.count,
                size,
                100 * waste / (size + waste),
            )
        clock, unit = time.monotonic(), "images" if config.data.is_images else "clips"
        rows, local = devices.rows(size).tolist(), devices.localise(state.method)
        remaining = batches(phase, config.seed, state.position, rows, local, devices.assemble)
        processes.gather(None)  # The first process may have been writing for a while.
        stopping.check()
        progress = Progress(label, phase.steps, state.position.step, size, unit=unit)
        with stopping.deferred(), contextlib.closing(self._profiler), progress:
            in_flight = InFlight[tuple[Position, dict[str, Metrics]]]()
            for batch in remaining:
                state, metrics = self._step(state, phase, batch)
                self._profiler.count(state.method)
                done, every = state.position.step, config.train.checkpoint_every
                due = stopping.requested() or done == phase.steps or done % every == 0
                # All are read before a save, which therefore never holds the result of a bad step.
                for result in in_flight.add((state.position, metrics), drain=due):
                    self._watch(*result, phase, label, progress)
                now = time.monotonic()
                state, clock = state.replace(train_seconds=state.train_seconds + now - clock), now
                if done == phase.steps:
                    state = state.replace(position=state.position.next_phase())
                if due:
                    self._save(state)
                    stopping.check(f"{label}, step {done}")
        return state

    def _step(
        self, state: RunState, phase: StepPhase[Any], batch: Any
    ) -> tuple[RunState, dict[str, Metrics]]:
        at, devices = state.position, self._devices

        def moment(use: int) -> Moment:
            path = (self._config.seed, at.task, at.phase, at.step, use)
            return Moment(path, at.step / phase.steps, phase.batch_size)

        metrics = {}
        method, metrics[phase.name] = devices.update(phase.update, state.method, batch, moment(0))
        for index, extra in enumerate(phase.extra(at.step)):
            batch = devices.generate(extra.make, method, extra.task, moment(2 * index + 1))
            method, metrics[f"{phase.name} {extra.name}"] = devices.update(
                phase.update, method, batch, moment(2 * index + 2)
            )
        return state.replace(position=at.next_step(), method=method), metrics

    def _watch(
        self,
        after: Position,
        metrics: dict[str, Metrics],
        phase: StepPhase[Any],
        label: str,
        progress: Progress,
    ) -> None:
        values = {
            f"{group.replace(' ', '_')}/{name}": float(value)
            for group, terms in metrics.items()
            for name, value in terms.items()
        }
        if bad := [
            f"{tag} is {value}" for tag, value in values.items() if not math.isfinite(value)
        ]:
            raise Diverged(
                f"{label}, step {after.step}: the loss or its gradient is not finite "
                f"({', '.join(bad)}). The last good checkpoint is kept. A lower "
                "train.learning_rate, in a new --workdir, is the usual cure."
            )
        self._scalars.add(values)
        logged = after.step in (1, phase.steps) or after.step % self._config.train.log_every == 0
        if logged:
            self._scalars.log(after.ticks)
        progress.advance(note=f"loss {float(metrics[phase.name]['loss']):.4g}", always=logged)
