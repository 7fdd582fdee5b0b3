"""What a report is about: rows of methods on one set of tasks, each with a cell for each run."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from etils import epath
from jaxtyping import Float

from cpl_jax.report.variants import Variant

Results = Mapping[str, Any]
Order = tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Cell:
    """One seed and task order of a row. Without `results`, `reason` says why there are none."""

    order: int
    seed: int
    run: epath.Path
    results: Results = dataclasses.field(default_factory=dict)
    reason: str = ""
    chosen: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def get(self, key: str, metric: str = "") -> Any:
        """Returns a field of the results, or of one of their metrics; None if it is absent."""
        fields = self.results.get("metrics", {}).get(metric, {}) if metric else self.results
        return fields.get(key)

    def scored_as(self, other: Results) -> bool:
        """Says whether the last scores without adaptation are another's, but for the rounding."""
        own, others = (
            np.array([each["matrix"][-1] for each in results["metrics"].values()], float)
            for results in (self.results, other)
        )
        return own.shape == others.shape and np.allclose(own, others, 1e-5, 1e-5, equal_nan=True)


@dataclasses.dataclass(frozen=True)
class Row:
    """A method. If it is `adapted`, its final score is the one with test-time adaptation."""

    name: str
    cells: Sequence[Cell]
    adapted: bool = False
    paper: Mapping[str, float] = dataclasses.field(default_factory=dict)
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    variant: Variant | None = None

    def done(self, order: int | None = None) -> list[Cell]:
        """Returns the cells that have results, of one order or of all."""
        return [cell for cell in self.cells if cell.results and order in (None, cell.order)]


@dataclasses.dataclass(frozen=True)
class Comparison:
    """A study, or runs on the same tasks. `quoted` are rows that only the paper has."""

    title: str
    rows: Sequence[Row]
    quoted: Mapping[str, Mapping[str, float]] = dataclasses.field(default_factory=dict)

    @property
    def done(self) -> list[Cell]:
        return [cell for row in self.rows for cell in row.done()]

    @property
    def metrics(self) -> list[str]:
        return list(dict.fromkeys(name for cell in self.done for name in cell.results["metrics"]))

    @property
    def is_images(self) -> bool:
        return "accuracy" in self.metrics

    @property
    def floor_name(self) -> str:
        return "Floor (chance)" if self.is_images else "Floor (last frame)"

    @property
    def orders(self) -> dict[int, Order]:
        """The tasks of each order that has any results."""
        return dict(sorted({cell.order: tuple(cell.get("tasks")) for cell in self.done}.items()))

    def order_name(self, order: int) -> str:
        """Returns "order 2", or nothing where there is only one."""
        several = len({cell.order for row in self.rows for cell in row.cells}) > 1
        return f"order {order}" if several else ""

    def unadapted(self) -> list[Row]:
        """Returns the rows to plot. Only final scores are adapted, so such a row may be a twin."""
        plain = [cell for row in self.rows if not row.adapted for cell in row.done()]

        def has_twin(cell: Cell) -> bool:
            return any(other.run == cell.run and other.scored_as(cell.results) for other in plain)

        return [
            dataclasses.replace(row, name=row.name + " (before adaptation)" * row.adapted)
            for row in self.rows
            if row.done() and not (row.adapted and all(map(has_twin, row.done())))
        ]

    def by_floor(self, rows: Sequence[Row]) -> list[list[Row]]:
        """Groups rows by their floor, which depends on the test clips and on what is given."""
        groups: list[tuple[Float[np.ndarray, ""], list[Row]]] = []
        for row in filter(Row.done, rows):
            floor = spread([cell.get("floor", self.metrics[0]) for cell in row.done()])[0]
            same = [g for other, g in groups if np.isclose(floor, other, 1e-4, equal_nan=True)]
            if same:
                same[0].append(row)
            else:
                groups.append((floor, [row]))
        return [group for _, group in groups]


def spread(samples: Sequence[Any]) -> tuple[Float[np.ndarray, "*shape"], ...]:
    """Returns the mean and the sample standard deviation of what is not null; else NaN."""
    values = np.array(samples, float)
    count = np.isfinite(values).sum(axis=0)
    mean = np.nansum(values, axis=0) / np.where(count, count, np.nan)
    squares = np.nansum(np.square(values - mean), axis=0)
    return mean, np.sqrt(squares / np.where(count > 1, count - 1, np.nan))
