"""What a comparison's plots show, as numbers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from cpl_jax.evaluation.previews import Preview, format_label
from cpl_jax.report import caveats, units
from cpl_jax.report.comparison import Cell, Comparison, Row, spread


class Curve(NamedTuple):
    """Values at 1, 2, 3... A method has one `style` in all plots; the first floor has none."""

    name: str
    style: int | None
    mean: Float[np.ndarray, " points"]
    deviation: Float[np.ndarray, " points"]
    is_floor: bool = False


class Curves(NamedTuple):
    """A panel of lines, in which the place `marked` stands out. Without `limits`, they fill it."""

    title: str
    x_label: str
    y_label: str
    curves: Sequence[Curve]
    marked: int = 0
    limits: tuple[float, float] | None = None


class HeatMap(NamedTuple):
    """A panel with a column for each task, and a row for each of the first."""

    title: str
    x_label: str
    y_label: str
    tasks: Sequence[str]
    values: Float[np.ndarray, "rows tasks"]
    limits: tuple[float, float]
    digits: int


class ClusterMap(NamedTuple):
    """A panel with a task's points and centroids."""

    title: str
    preview: Preview


Panel = Curves | HeatMap | ClusterMap


class Chart(NamedTuple):
    """Panels of one kind. `name` is that of its files."""

    name: str
    title: str
    panels: Sequence[Panel]
    notes: Sequence[str] = ()


def periods(comparison: Comparison, metric: str, order: int) -> Chart:
    """Returns each task's score after each training period."""
    tasks, (name, unit) = comparison.orders[order], units.of(metric)

    def panel(task: int) -> Curves:
        curves = _curves(
            comparison,
            order,
            unit.factor,
            lambda cell: [row[task] for row in cell.get("matrix", metric) or ()],
            lambda cell: (cell.get("task_floors", metric) or [])[task : task + 1] * len(tasks),
        )
        title, limits = f"{task + 1}. {tasks[task]}", (-4, 104) if unit is units.PERCENT else None
        return Curves(title, "after learning task", unit.heading(name), curves, task + 1, limits)

    return _chart(comparison, "periods", metric, order, list(map(panel, range(len(tasks)))))


def steps(comparison: Comparison) -> Chart:
    """Returns the final score of each predicted frame, over all orders."""

    def panel(metric: str) -> Curves:
        name, unit = units.of(metric)
        curves = _curves(
            comparison,
            None,
            unit.factor,
            lambda cell: cell.get("by_step", metric),
            lambda cell: cell.get("floor_by_step", metric),
        )
        return Curves(name, "predicted frame", unit.heading(name), curves)

    panels = [each for each in map(panel, comparison.metrics) if each.curves]
    coverage = caveats.describe_row_coverage(comparison.unadapted())
    return Chart("steps", "", panels, [f"Means {coverage}.", *_describe_variants(comparison)])


def matrices(comparison: Comparison, metric: str, order: int) -> Chart:
    """Returns each method's mean matrix, all on one scale."""
    unit, tasks = units.of(metric)[1], comparison.orders[order]
    means = {
        name: unit.factor * spread(found)[0]
        for name, found in _fields(comparison, order, "matrix", metric).items()
    }
    known = [x for matrix in means.values() for x in matrix[np.isfinite(matrix)]] or [0]
    labels, limits = ("scored on task", "after learning"), (min(known), max(known))
    digits = max(unit.digits - 1, 0)
    panels = [HeatMap(name, *labels, tasks, x, limits, digits) for name, x in means.items()]
    return _chart(comparison, "matrix", metric, order, panels)


def confusion(comparison: Comparison, order: int) -> Chart:
    """Returns the share of each task's examples that went to each task, over all seeds."""
    panels = []
    for name, found in _fields(comparison, order, "confusion").items():
        counts = np.nansum(np.array(found, float), axis=0)
        totals = counts.sum(axis=1, keepdims=True)
        shares, tasks = 100 * counts / np.where(totals, totals, np.nan), comparison.orders[order]
        panels.append(HeatMap(name, "chosen task (%)", "true task", tasks, shares, (0, 100), 0))
    return _chart(comparison, "confusion", "", order, panels)


def clusters(name: str, title: str, previews: Mapping[str, Preview]) -> Chart:
    """Returns a map of each task's clusters."""
    panels = [ClusterMap(format_label(k, v), v) for k, v in previews.items() if "points" in v]
    return Chart(name, title, panels)


def _chart(
    comparison: Comparison, kind: str, metric: str, order: int, panels: Sequence[Panel]
) -> Chart:
    place = comparison.order_name(order)
    name = "-".join(filter(None, (kind, metric, *place.split())))
    title = ", ".join(filter(None, (units.of(metric)[0], place)))
    return Chart(name, title, panels, _describe_variants(comparison))


def _describe_variants(comparison: Comparison) -> list[str]:
    """A plot is exported without the table that says what its row names stand for."""
    return [f"{row.name}: {row.variant}." for row in comparison.unadapted() if row.variant]


def _fields(comparison: Comparison, order: int, key: str, metric: str = "") -> dict[str, list[Any]]:
    """Returns a field's values over the seeds, for each row that has it."""
    found = {
        row.name: [value for cell in row.done(order) if (value := cell.get(key, metric))]
        for row in comparison.unadapted()
    }
    return {name: values for name, values in found.items() if values}


def _curves(
    comparison: Comparison,
    order: int | None,
    factor: float,
    score: Callable[[Cell], Any],
    floor: Callable[[Cell], Any],
) -> list[Curve]:
    def line(row: Row, read: Callable[[Cell], Any]) -> list[Float[np.ndarray, " points"]]:
        samples = [values for cell in row.done(order) if (values := read(cell))]
        return [factor * part for part in spread(samples)] if samples else []

    rows = comparison.unadapted()
    curves = [
        Curve(row.name, style, found[0], found[1])
        for style, row in enumerate(rows)
        if (found := line(row, score))
    ]
    for place, (row, *_) in enumerate(comparison.by_floor([r for r in rows if r.done(order)])):
        if found := line(row, floor):
            name = comparison.floor_name + f" of {row.name}" * bool(place)
            curves.append(Curve(name, rows.index(row) if place else None, found[0], found[1], True))
    return curves
