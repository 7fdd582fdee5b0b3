"""The one loop over tasks. It never asks which method it is running."""

import functools
import logging
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from clu import parameter_overview
from flax import serialization

from cpl_jax import processes, stopping
from cpl_jax.config import Config
from cpl_jax.data.stream import Stream
from cpl_jax.errors import UserError, some
from cpl_jax.evaluation.results import results
from cpl_jax.evaluation.scores import TaskScore
from cpl_jax.evaluation.video import VideoEvaluator
from cpl_jax.methods.batching import jit_quickly
from cpl_jax.methods.interface import HostPhase
from cpl_jax.training import media, previewing, saved_model
from cpl_jax.training.checkpoints import Checkpoints, Status
from cpl_jax.training.devices import Devices
from cpl_jax.training.growth import grown
from cpl_jax.training.lease import Lease
from cpl_jax.training.profiling import Profiler
from cpl_jax.training.run_directory import RunDirectory
from cpl_jax.training.saved_model import SavedModel
from cpl_jax.training.scalars import Scalars
from cpl_jax.training.state import Position, RunState
from cpl_jax.training.steps import Stepper

_log = logging.getLogger(__name__)


class Loop:
    """Counts `(task, phase, step)`, and scores every task after each one."""

    def __init__(
        self,
        config: Config,
        run: RunDirectory,
        stream: Stream[Any, Any, Any],
        checkpoints: Checkpoints,
        lease: Lease,
    ) -> None:
        self._config, self._run, self._stream, self._checkpoints = config, run, stream, checkpoints
        self._tasks, self._lease = stream.manifest.tasks, lease
        self._devices = Devices()
        self._parts = media.assemble(config, stream.manifest, self._devices.distribute)
        self._method = self._parts.method
        self._method.prepare()
        self._scalars = Scalars(run.tensorboard)
        profiler = Profiler(run.tensorboard if config.train.profile and processes.leads() else None)
        self._stepper = Stepper(config, self._devices, self._scalars, profiler, self._save)

    def initial_state(self) -> RunState:
        """Returns the state before the first task."""
        method = self._devices.replicate(self._untrained())
        return RunState(Position(), method, self._parts.no_scores)

    def restored_state(self, status: Status) -> RunState:
        """Returns the newest checkpoint's state, with room for the tasks that are new since."""
        parts, devices, added = self._parts, self._devices, self._tasks[status.tasks :]
        if added and self._method.tasks_at_once > 1:
            raise UserError(
                f"method={self._config.method} learns all tasks at once, so {self._run.path} "
                f"cannot add {some(added)}; choose another --workdir"
            )
        if added:
            manifest = self._stream.manifest.take_tasks(status.tasks)
            parts = media.assemble(self._config, manifest, devices.distribute)
        shapes = jax.eval_shape(parts.method.initial_state, jax.random.key(0))
        like = RunState(Position(), shapes, parts.no_scores)
        state = self._checkpoints.restore(like)
        if added:
            _log.info("adding %s", some(added))
            fresh = (self._untrained(), self._parts.no_scores)
            method, scores = grown((state.method, state.scores), fresh)
            # Adaptation and previews have counted as a phase, of a task that did not exist.
            at = state.position.replace(phase=0) if state.finished else state.position
            state = RunState(at.replace(ticks=at.ticks + 1), method, scores, state.train_seconds)
        state = state.replace(method=devices.replicate(state.method))
        self._method.confirm(devices.localise(state.method))
        at, count = state.position, len(self._tasks)
        _log.info(
            "resuming: %d of %d tasks done, phase %d, step %d", at.task, count, at.phase, at.step
        )
        return state

    def run(self, state: RunState) -> None:
        """Learns the tasks that are left. A kill at any moment loses only unsaved steps."""
        if processes.leads() and not self._run.model.exists():
            saved_model.keep_pretrained(self._run, self._method.pretrained())
        self._save(state)
        predictor = jax.tree.leaves(self._method.predictor(state.method))
        _log.info(
            "%s, with %s parameters, on %d %s device(s) in %d process(es)",
            self._config.method,
            f"{parameter_overview.count_parameters(serialization.to_state_dict(predictor)):,}",
            self._devices.count,
            jax.default_backend().upper(),
            processes.team.count,
        )
        self._stream.release(trained_count=state.position.task)
        while state.position.task < len(self._tasks):
            state = self._evaluate(self._learn(state))
            self._save(state)
            # The frames go only once no checkpoint leads back to them, even if one is damaged.
            self._checkpoints.save(state, again=True)
            self._checkpoints.wait()
            self._stream.release(trained_count=state.position.task)
        self._save(self._finish(state))

    def rebuild_outputs(self, state: RunState) -> None:
        """Writes a finished run's model and `results.json` from its last checkpoint's `state`."""
        for task, count in zip(
            self._stream.manifest.task_manifests, state.scores.clips, strict=True
        ):
            if not count:
                reason = task.unscored_reason or "its data is not at hand"
                self._stream.unscored.setdefault(task.name, reason)
        self._write_results(state)

    def _untrained(self) -> Any:
        return jit_quickly(self._method.initial_state)(jax.random.key(self._config.seed))

    def _learn(self, state: RunState) -> RunState:
        task, devices = state.position.task, self._devices
        for phase in self._method.phases(task, self._stream)[state.position.phase :]:
            stopping.check()
            if isinstance(phase, HostPhase):
                began = time.monotonic()
                method = devices.replicate(phase.run(devices.localise(state.method)))
                seconds = state.train_seconds + time.monotonic() - began
                state = RunState(state.position.next_phase(), method, state.scores, seconds)
                if phase.costly:
                    self._save(state)
            else:
                state = self._stepper.run(state, phase, f"{self._label(task)}, {phase.name}")
        return state

    def _label(self, task: int) -> str:
        done = task + self._method.tasks_at_once
        return f"{some(self._tasks[task:done])} ({done}/{len(self._tasks)})"

    def _evaluate(self, state: RunState) -> RunState:
        _log.info("%s, scoring", self._label(state.position.task))
        state = state.replace(position=state.position.next_task(self._method.tasks_at_once))
        row = self._score(state, self._parts.evaluator.score, "scoring")
        for name, score in zip(self._tasks, row, strict=True):
            if score:
                self._scalars.add({f"{key}/{name}": score.mean(key) for key in score.metrics})
        self._scalars.log(state.position.ticks)
        kept = np.array(self._method.kept(self._devices.localise(state.method)), float)
        scores = state.scores.with_row(state.position.task - 1, row).replace(kept=kept)
        state = state.replace(scores=scores)
        self._write_results(state)
        return state

    def _finish(self, state: RunState) -> RunState:
        config, parts = self._config, self._parts
        if isinstance(parts.evaluator, VideoEvaluator) and config.eval.adapt:
            adapted = functools.partial(parts.evaluator.score, adapting=True)
            row = self._score(state, adapted, "adapting to")
            state = state.replace(scores=state.scores.with_adapted(row))
        if config.eval.previews and processes.leads():
            previewing.write(config, self._run, self._stream, parts, self._devices, state.method)
        self._write_results(state)
        return state.replace(position=state.position.next_phase(), finished=True)

    def _score(
        self, state: RunState, score: Callable[..., TaskScore], doing: str
    ) -> list[TaskScore | None]:
        stopping.check()
        model = self._method.predictor(self._devices.localise(state.method))
        learned = state.position.task
        return media.score_all(self._stream, functools.partial(score, model, learned), doing)

    @processes.lead_only
    def _write_results(self, state: RunState) -> None:
        self._lease.confirm()
        learned, stream, seconds = state.position.task, self._stream, state.train_seconds
        predictor = self._method.predictor(state.method)
        summary = results(
            self._config, stream.manifest, stream.unscored, state.scores, learned, seconds
        )
        saved_model.write(self._run, SavedModel(predictor, state.scores, learned, seconds), summary)

    @processes.lead_only
    def _save(self, state: RunState) -> None:
        self._lease.confirm()
        self._scalars.flush()
        self._checkpoints.save(state)
