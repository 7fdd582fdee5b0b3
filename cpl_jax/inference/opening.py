"""A run's saved model, on today's devices."""

import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from cpl_jax.config import Config, flatten, freeze
from cpl_jax.config.schema import HARMLESS_KEYS
from cpl_jax.data.manifest import StreamManifest
from cpl_jax.errors import UserError, resolve
from cpl_jax.evaluation.scores import Scores
from cpl_jax.training import choices, media, saved_model
from cpl_jax.training.devices import Devices
from cpl_jax.training.run_directory import RunDirectory, with_model
from cpl_jax.training.saved_model import SavedModel

# Besides `eval` and `specialists`, these leave the saved model's meaning as it is.
_FREE_KEYS = HARMLESS_KEYS | {"seed", "data.skip_bad"}
_FREE_FOR_VIDEO = {
    "data.context",
    "data.horizon",
    "data.test_pattern",
    "data.camera",
    "data.format",
}


class OpenRun(NamedTuple):
    """`changed` has the keys of `config` that differ from the run's own."""

    run: RunDirectory
    config: Config
    changed: frozenset[str]
    manifest: StreamManifest
    parts: media.Parts
    devices: Devices
    saved: SavedModel

    @property
    def tasks(self) -> list[str]:
        """The tasks that it has learned."""
        return self.manifest.tasks[: self.saved.learned]

    def places(self, task: str | Sequence[str] | None, count: int) -> Int[np.ndarray, " count"]:
        """Returns the index of the task that is named for each example, or -1."""
        if task is None:
            return np.full(count, -1, np.int32)
        names = list(task) if isinstance(task, Sequence | np.ndarray) else [task]
        if isinstance(task, str):
            names = [task] * count
        if len(names) != count or not all(isinstance(name, str) for name in names):
            raise UserError(f"task must be a name, or {count} names, from: {', '.join(self.tasks)}")
        return np.array([self.tasks.index(resolve("task", n, self.tasks)) for n in names], np.int32)


def open_run(path: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None) -> OpenRun:
    """Reads the manifest and the model, and neither a checkpoint nor any data."""
    run, manifest = with_model(path)
    own = run.settings | (kept := saved_model.kept_pretrained(run))
    config = freeze(own | dict(overrides or {}) | kept)
    changed = frozenset(k for k, v in flatten(dataclasses.asdict(config)).items() if v != own[k])
    free = _FREE_KEYS | (set() if own["data.format"] == "images" else _FREE_FOR_VIDEO)
    if fixed := sorted(k for k in changed - free if not k.startswith(("eval.", "specialists."))):
        raise UserError(f"{run.path} was trained with its own {', '.join(fixed)}; leave that out")
    choices.check(config)
    devices = Devices()

    @functools.cache
    def parts(tasks: int) -> media.Parts:
        return media.assemble(config, manifest.take_tasks(tasks), devices.distribute)

    def shapes(tasks: int) -> SavedModel:
        steps = 0 if config.data.is_images else int(own["data.horizon"])
        scores = Scores.empty(parts(tasks).evaluator.metrics, tasks, steps)
        return SavedModel(parts(tasks).predictor_shapes(), scores, 0, 0.0)

    saved = saved_model.read(run, shapes)
    saved = saved._replace(predictor=jax.device_put(saved.predictor, devices.replicated))
    tasks = len(saved.scores.clips)  # Tasks may have been added that it has yet to learn.
    return OpenRun(run, config, changed, manifest.take_tasks(tasks), parts(tasks), devices, saved)
