"""From a study to the runs that it takes, and their places in its folder."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

from cpl_jax import migrations, storage
from cpl_jax.config import Config, flatten, load
from cpl_jax.config.schema import HARMLESS_KEYS
from cpl_jax.errors import UserError, folded
from cpl_jax.study.design import Row, Study

MANIFEST = "study.json"
_TEST_TIME = ("eval.task", "eval.adapt", "specialists.")


class Trial(NamedTuple):
    """A run that scores one combination of a row's candidates on validation data."""

    row: Row
    values: Mapping[str, Any]

    def __str__(self) -> str:
        values = ", ".join(f"{key}={value}" for key, value in self.values.items())
        return f"{self.row.name}, trying {values}"

    @property
    def run(self) -> str:
        name = "-".join(storage.file_name(str(value)) for value in self.values.values())
        return f"tuning/{_folder(self.row)}/{name}"

    @property
    def outcome(self) -> str:
        return f"outcomes/{self.run}.json"


class Cell(NamedTuple):
    """One run, and the rows that are scored from it. They differ only at test time."""

    rows: tuple[Row, ...]
    order: int
    seed: int

    def __str__(self) -> str:
        return f"{' / '.join(row.name for row in self.rows)}, order {self.order}, seed {self.seed}"

    @property
    def run(self) -> str:
        return f"runs/{self._place(self.rows[0])}"

    def outcome(self, row: Row) -> str:
        """Returns the file with a row's scores, or with its error."""
        return f"outcomes/{self._place(row)}.json"

    def _place(self, row: Row) -> str:
        return f"{_folder(row)}/order{self.order}-seed{self.seed}"


@dataclasses.dataclass(frozen=True)
class Plan:
    """A study, with the command's config values."""

    study: Study
    overrides: Mapping[str, Any]
    released_settings: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    """Each row's stored settings, if the study was started in format version 1."""

    def __post_init__(self) -> None:
        study = self.study
        if not study.rows or not study.seeds or study.orders < 1:
            raise UserError("a study takes at least one row, one seed and one order")
        if "seed" in self.overrides:
            raise UserError("a study sets --config.seed itself; choose its seeds with --seeds")
        places = [job.run for job in self.trials] + [_folder(row) for row in study.rows]
        places += [f"seed {seed}" for seed in study.seeds]
        if twice := [p for p, n in collections.Counter(map(folded, places)).items() if n > 1]:
            raise UserError(f"the study has {twice[0]!r} twice; rows, candidates and seeds differ")
        for row, values in [*self.trials, *((row, {}) for row in study.rows)]:
            self.config(row, {**values, "seed": min(study.seeds)})

    def config(self, row: Row, values: Mapping[str, Any] | None = None) -> Config:
        """Returns a row's config. It adapts at test time only where that is asked for."""
        common = {"eval.adapt": False, **self.study.settings, **self.overrides}
        config = load(self.study.stream, {**common, **row.settings, **(values or {})})
        if not (released := self.released_settings):
            return config
        # A row that was added since has to read the data as the others do.
        shared = {k: v for k, v in next(iter(released.values())).items() if k.startswith("data.")}
        return migrations.keep_released_settings(config, released.get(row.name, shared))

    def settings(self, row: Row) -> dict[str, Any]:
        """Returns the values that decide a row's scores, but for its seeds, orders and tuning."""
        tuned = {key for trial in self.trials_of(row) for key in trial.values}
        values = flatten(dataclasses.asdict(self.config(row)))
        fixed = {k: v for k, v in values.items() if k not in {*HARMLESS_KEYS, "seed"}}
        return fixed | dict.fromkeys(tuned, "tuned")

    def trials_of(self, row: Row) -> list[Trial]:
        """Returns a row's candidates. A key that the command sets is not tuned."""
        tune = {key: values for key, values in row.tune.items() if key not in self.overrides}
        grid = itertools.product(*tune.values()) if tune else ()
        return [Trial(row, dict(zip(tune, values, strict=True))) for values in grid]

    @functools.cached_property
    def trials(self) -> list[Trial]:
        return [trial for rows in self._groups for trial in self.trials_of(rows[0])]

    @functools.cached_property
    def cells(self) -> list[Cell]:
        """A whole table is there for the first seed before the second begins."""
        grid = itertools.product(self.study.seeds, range(self.study.orders), self._groups)
        return [Cell(rows, order, seed) for seed, order, rows in grid]

    def manifest(self, name: str) -> dict[str, Any]:
        """Returns what a report needs to find the outcomes."""
        rows = [
            {"name": row.name, "adapted": self.config(row).eval.adapt, "paper": dict(row.paper)}
            | {"settings": self.settings(row)}
            for row in self.study.rows
        ]
        cells = [
            {"row": row.name, "order": cell.order, "seed": cell.seed}
            | {"run": cell.run, "outcome": cell.outcome(row)}
            for cell in self.cells
            for row in cell.rows
        ]
        heading = {
            "format_version": migrations.FORMAT_VERSION,
            "created_format_version": 1 if self.released_settings else migrations.FORMAT_VERSION,
            "name": name,
            "title": self.study.title,
        }
        return heading | {"rows": rows, "quoted": self.study.quoted, "cells": cells}

    @functools.cached_property
    def _groups(self) -> list[tuple[Row, ...]]:
        groups: dict[str, tuple[Row, ...]] = collections.defaultdict(tuple)
        for row in self.study.rows:
            values = flatten(dataclasses.asdict(self.config(row)))
            training = {k: v for k, v in values.items() if not k.startswith(_TEST_TIME)}
            groups[repr((training, row.tune))] += (row,)
        return list(groups.values())


def scoring_values(config: Config) -> dict[str, Any]:
    """Returns the values in which rows may differ and still share a run."""
    values = flatten(dataclasses.asdict(config))
    return {key: value for key, value in values.items() if key.startswith(_TEST_TIME)}


def _folder(row: Row) -> str:
    return storage.file_name(row.name)
