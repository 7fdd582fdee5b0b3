"""Carrying out a plan's trials and cells."""

import dataclasses
import functools
import logging
import math
import os
import random
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax

from cpl_jax import stopping
from cpl_jax.config import Config, DataConfig
from cpl_jax.data.content_index import ContentIndex
from cpl_jax.data.hashing import hash_json
from cpl_jax.data.opening import open_stream
from cpl_jax.data.stream import Stream
from cpl_jax.errors import UserError, is_transient_error
from cpl_jax.inference.rescoring import evaluate
from cpl_jax.migrations.content_ids import hash_marks
from cpl_jax.study.design import Row
from cpl_jax.study.folder import StudyFolder
from cpl_jax.study.plan import MANIFEST, Cell, Plan, Trial, scoring_values
from cpl_jax.training.launch import train
from cpl_jax.training.lease import InUse
from cpl_jax.training.previewing import remove_previews
from cpl_jax.training.run_directory import RunDirectory
from cpl_jax.training.steps import Diverged

_log = logging.getLogger(__name__)
_WAIT_SECONDS = 5

Outcome = dict[str, Any]


class _Listing(NamedTuple):
    tasks: list[str]
    data_hash: str


class Runner:
    """Skips what has an outcome, and notes what fails."""

    def __init__(self, plan: Plan, name: str, folder: StudyFolder) -> None:
        plan = dataclasses.replace(plan, released_settings=folder.released_settings)
        self._plan, self._folder = plan, folder
        self.failures: dict[str, str] = {}
        self._listings: dict[DataConfig, _Listing | UserError] = {}
        self._content_index = ContentIndex(folder.path)
        own = {row.name: self._settings(row) for row in plan.study.rows}
        self._settings_of = {trial.outcome: own[trial.row.name] for trial in plan.trials} | {
            cell.outcome(row): own[row.name] | {"candidates": row.tune}
            for cell in plan.cells
            for row in cell.rows
        }
        for outcome, settings in self._settings_of.items():
            folder.refuse_changes(outcome, settings)
        folder.write(MANIFEST, plan.manifest(name))
        self._content_index.save()

    def run(self, job: Trial | Cell) -> None:
        """Does what is left of a job."""
        if isinstance(job, Trial):
            self._outcome(job.outcome, functools.partial(self._try, job))
            return
        for row in job.rows:
            self._outcome(job.outcome(row), functools.partial(self._fill, job, row))
        is_finished = "results" in self._folder.read(job.outcome(job.rows[0]))
        if is_finished and not self._plan.config(job.rows[0]).eval.previews:
            remove_previews(RunDirectory(self._folder.path / job.run))

    def _outcome(self, name: str, compute: Callable[[], Outcome]) -> Outcome:
        if "results" in (outcome := self._folder.read(name)) or name in self.failures:
            return outcome
        try:
            outcome = compute() | {"settings": self._settings_of[name]}
        except Exception as error:  # Whatever ends one run, the others may still succeed.
            if is_transient_error(error):
                raise
            mistake = isinstance(error, UserError | OSError)
            self.failures[name] = str(error) if mistake else f"{type(error).__name__}: {error}"
            _log.error("failed: %s", self.failures[name], exc_info=not mistake)
            outcome = {"error": self.failures[name]}
        if "results" not in self._folder.read(name):  # Another job may have been sooner.
            self._folder.write(name, outcome)
        jax.clear_caches()  # Each run's programs are its own, and they would pile up.
        return outcome

    def _try(self, trial: Trial) -> Outcome:
        _log.info("\n== %s", trial)
        values = {**trial.values, "seed": 0, "eval.split": "validation", "eval.previews": False}
        try:
            return {"results": self._train(self._config(trial.row, values), trial.run)}
        except Diverged as error:  # That is a finding about the candidate, and no failure.
            _log.warning("%s", error)
            return {"results": None}

    def _fill(self, cell: Cell, row: Row) -> Outcome:
        chosen = self._chosen(cell.rows[0])
        _log.info("\n== %s", cell._replace(rows=(row,)))
        values = {**chosen, "seed": cell.seed, **self._order(row, cell.order)}
        config, trained = (self._config(each, values) for each in (row, cell.rows[0]))
        results = self._train(trained, cell.run)
        if changed := dict(scoring_values(config).items() - scoring_values(trained).items()):
            results = evaluate(self._folder.path / cell.run, changed)
        return {"chosen": dict(chosen), "results": results}

    def _chosen(self, row: Row) -> Mapping[str, Any]:
        config, scores = self._plan.config(row), []
        for trial in (trials := self._plan.trials_of(row)):
            outcome = self._outcome(trial.outcome, functools.partial(self._try, trial))
            if "results" not in outcome:
                raise UserError(f"{trial}, has failed")
            if results := outcome["results"]:
                metric = results["metrics"]["accuracy" if config.data.is_images else "psnr"]
                scores.append(metric["adapted" if config.eval.adapt else "final"])
            else:
                scores.append(-math.inf)
        if not trials:
            return {}
        if None in scores or max(scores) == -math.inf:
            raise UserError("all its candidates diverged, or there is no validation data")
        best = trials[scores.index(max(scores))].values
        for key, value in best.items():
            if isinstance(value, float) and value in (min(row.tune[key]), max(row.tune[key])):
                _log.warning("%s: the best %s, %s, is an end of its range", row.name, key, value)
        return best

    def _train(self, config: Config, run: str) -> dict[str, Any]:
        while True:
            try:
                return train(config, self._folder.path / run).results
            except InUse:  # Another job of this study has it.
                stopping.check()
                time.sleep(_WAIT_SECONDS)

    def _config(self, row: Row, values: Mapping[str, Any]) -> Config:
        cache = self._plan.config(row).data.cache_dir or os.fspath(self._folder.cache)
        return self._plan.config(row, {**values, "data.cache_dir": cache})

    def _settings(self, row: Row) -> dict[str, Any]:
        """The data counts by its names and content, so it may move as a whole, or be gone."""
        if isinstance(listing := self._list_data(row), UserError):
            return self._plan.settings(row)
        return self._plan.settings(row) | {"the files in data.path": listing.data_hash}

    def _list_data(self, row: Row) -> _Listing | UserError:
        if (config := self._plan.config(row)).data not in self._listings:
            try:
                stream = open_stream(config, self._folder.cache, None, self._content_index)
                stream.add_tasks()
                self._listings[config.data] = _Listing(
                    stream.manifest.tasks, self._hash_data(stream)
                )
            except UserError as error:
                self._listings[config.data] = error
        return self._listings[config.data]

    def _hash_data(self, stream: Stream[Any, Any, Any]) -> str:
        tasks, data, parts = stream.manifest.task_manifests, stream.config.data, []
        if self._plan.released_settings:
            return hash_marks(stream.catalog, tasks)
        for task in tasks:
            episodes = stream.catalog.get_episodes(task)
            episodes = episodes[: (not data.is_images and data.max_episodes) or None]
            content_ids = self._content_index.get_content_ids(episodes)
            parts.append(
                (task.name, sorted(zip([e.name for e in episodes], content_ids, strict=True)))
            )
        return hash_json(parts)

    def _order(self, row: Row, index: int) -> dict[str, str]:
        """Returns the config value for an order. No two are the same."""
        if not index:
            return {}
        if isinstance(listing := self._list_data(row), UserError):
            raise listing
        if index >= (most := math.factorial(len(tasks := listing.tasks))):
            raise UserError(f"{len(tasks)} tasks have only {most} orders")
        rng, orders = random.Random(0), [tasks]
        while len(orders) <= index:
            orders += [] if (order := rng.sample(tasks, len(tasks))) in orders else [order]
        return {"data.tasks": ",".join(orders[index])}
