"""A comparison's tables, as numbers and text that have no format yet."""

import collections
import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from cpl_jax.errors import some
from cpl_jax.report import caveats, units
from cpl_jax.report.comparison import Cell, Comparison, Row, spread
from cpl_jax.report.reading import learned
from cpl_jax.report.units import Unit
from cpl_jax.report.variants import Variant


class Number(NamedTuple):
    """A mean and its standard deviation, which is NaN for a single value."""

    mean: float
    deviation: float = math.nan


Entry = Number | str | None


class Column(NamedTuple):
    """Without a `unit`, it holds text. A `quoted` one holds the paper's figures."""

    name: str
    unit: Unit | None = None
    quoted: bool = False

    @property
    def heading(self) -> str:
        return self.unit.heading(self.name) if self.unit and not self.unit.steps else self.name

    def show(self, entry: Entry) -> tuple[str, str]:
        """Returns an entry as text, and its deviation if it has one."""
        if isinstance(entry, Number):
            return (self.unit or Unit()).show(*entry)
        return "-" if entry is None else str(entry), ""


class Line(NamedTuple):
    """One row of a table. Every format shows its `variant` and `remarks` in the row itself."""

    entries: Sequence[Entry]
    kind: Literal["method", "mean", "floor", "quoted"] = "method"
    variant: Variant | None = None
    remarks: Sequence[str] = ()


class Table(NamedTuple):
    """`name` is that of its files."""

    name: str
    title: str
    columns: Sequence[Column]
    lines: Sequence[Line]
    notes: Sequence[str] = ()

    def deviations(self) -> list[str]:
        """Returns each column's widest deviation, so that means without one can line up."""
        shown = [
            [c.show(x)[1] for c, x in zip(self.columns, line.entries, strict=True)]
            for line in self.lines
        ]
        return [max(column, key=len) for column in zip(*shown, strict=True)]


class _Measure(NamedTuple):
    """A column, and how to read it and its floor from a cell."""

    column: Column
    value: Callable[[Row, Cell], float | None]
    floor: Callable[[Row, Cell], float | None] = lambda row, cell: None


def scores(comparison: Comparison) -> Table:
    """Returns the main table."""
    measures, rows, quoted = _headline(comparison), comparison.rows, comparison.quoted
    measures += [
        _field("Task accuracy", "task_accuracy", units.PERCENT),
        _Measure(Column("Kept per task", units.BYTES), _get_bytes_per_task),
        _field("Training", "train_seconds", units.SECONDS),
    ]
    papers = [*(row.paper for row in rows), *quoted.values()]
    keys = list(dict.fromkeys(key for paper in papers for key in paper))
    if "megabytes" in keys:
        measures += _build_memory_measures()
    counted = any(len(row.cells) != 1 or not row.done() for row in rows)

    def cited(paper: Mapping[str, float]) -> list[Entry]:
        return [None if paper.get(key) is None else Number(paper[key]) for key in keys]

    # A paper's figure shares a line only with the variant that the paper measured.
    modified = [row for row in rows if row.paper and row.variant and not row.variant.is_published]
    lines = []
    for row in rows:
        figures = cited({} if row in modified else row.paper)
        entries = [row.name, *_means(row, measures), *[_count(row)] * counted, *figures]
        line = _build_score_line(row, entries, comparison.metrics)
        lines.append(line._replace(remarks=[*line.remarks, *caveats.build_cost_remarks(row)]))
    lines += _floors(comparison, measures, after=counted + len(keys))
    blank = [None] * (len(measures) + counted)
    for row in modified:
        variant = row.variant.published_variant if row.variant else None
        lines.append(
            Line([f"{row.name} (paper only)", *blank, *cited(row.paper)], "quoted", variant)
        )
    lines += [Line([f"{k} (paper only)", *blank, *cited(v)], "quoted") for k, v in quoted.items()]
    columns = [Column("Method"), *(each.column for each in measures), *[Column("Runs")] * counted]
    columns += [Column(f"Paper's {name}", unit, True) for name, unit in map(units.of, keys)]
    notes = caveats.build_coverage_notes(rows, ("final", "forgetting"))
    notes += _method_notes(comparison)
    if modified:
        names = some([row.name for row in modified], "; ")
        notes.append(f"Not the paper's variant, so its figures have a row of their own: {names}.")
    notes += [*caveats.build_cost_notes(comparison), *_absences(comparison)]
    return _pruned(Table("scores", "Final scores", columns, lines, notes))


def orders(comparison: Comparison) -> Table | None:
    """Returns a row for each method and task order, and their mean, if there are several."""
    measures, lines = _headline(comparison), []
    for row in comparison.rows:
        if len(own := sorted({cell.order for cell in row.cells})) > 1:
            for order in own:
                part = dataclasses.replace(row, cells=[c for c in row.cells if c.order == order])
                name = comparison.order_name(order)
                entries = [row.name, name, *_means(part, measures), _count(part)]
                lines.append(_build_score_line(part, entries, comparison.metrics))
            entries = [row.name, "mean", *_means(row, measures), _count(row)]
            lines.append(_build_score_line(row, entries, comparison.metrics)._replace(kind="mean"))
    if not lines:
        return None
    lines += _floors(comparison, measures, before=1, after=1)
    columns = [Column("Method"), Column("Order"), *(m.column for m in measures), Column("Runs")]
    notes = ["An order's deviation is over its seeds, and that of a mean is over the orders."]
    notes += caveats.build_coverage_notes(comparison.rows, ("final", "forgetting"))
    notes += [
        f"{comparison.order_name(order).capitalize()}: {', '.join(tasks)}."
        for order, tasks in comparison.orders.items()
    ]
    return _pruned(Table("orders", "Task orders", columns, lines, notes))


def transfer(comparison: Comparison, metric: str) -> Table:
    """Returns forgetting and transfer in one metric. Its final score is without adaptation."""
    name, unit = units.of(metric)
    measures = [
        _final(metric)._replace(value=lambda _, cell: cell.get("final", metric)),
        _change("Forgetting", "forgetting", metric),
        _change("Backward transfer", "backward_transfer", metric),
        _change("Forward transfer", "forward_transfer", metric),
    ]
    rows = [dataclasses.replace(row, adapted=False) for row in comparison.unadapted()]
    lines = [_build_score_line(row, [row.name, *_means(row, measures)], [metric]) for row in rows]
    statistics = ("final", "forgetting", "backward_transfer", "forward_transfer")
    notes = caveats.build_coverage_notes(rows, statistics)
    lines += _floors(comparison, measures)
    return _plain(f"transfer-{metric}", unit.heading(name), measures, lines, notes)


def by_task(comparison: Comparison, metric: str) -> Table:
    """Returns each task's last score in one metric."""
    name, unit = units.of(metric)

    def measure(task: str) -> _Measure:
        def pick(cell: Cell, values: Sequence[float | None] | None) -> float | None:
            return dict(zip(cell.get("tasks"), values or (), strict=False)).get(task)

        return _Measure(
            Column(task, unit._replace(symbol="")),
            lambda _, cell: pick(cell, (cell.get("matrix", metric) or [None])[-1]),
            lambda _, cell: pick(cell, cell.get("task_floors", metric)),
        )

    tasks = dict.fromkeys(task for order in comparison.orders.values() for task in order)
    measures, lines = list(map(measure, tasks)), []
    for row in comparison.unadapted():
        values = [_compute_mean_value(row, each.value) for each in measures]
        floors = [_compute_mean_value(row, each.floor) for each in measures]
        remarks = caveats.build_task_floor_remarks(list(tasks), values, floors)
        lines.append(Line([row.name, *_means(row, measures)], "method", row.variant, remarks))
    lines += [line._replace(remarks=()) for line in _floors(comparison, measures)]
    return _plain(f"tasks-{metric}", unit.heading(name), measures, lines)


def kept(comparison: Comparison) -> Table | None:
    """Returns the size of each part that a method keeps."""

    def measure(part: str) -> _Measure:
        column = Column(part.replace("_", " ").capitalize(), units.BYTES)
        return _Measure(column, lambda _, cell: (cell.get("kept_bytes") or {}).get(part))

    parts = dict.fromkeys(part for cell in comparison.done for part in cell.get("kept_bytes") or ())
    measures = list(map(measure, parts))
    lines = [
        Line(
            [row.name, *_means(row, measures)],
            "method",
            row.variant,
            caveats.build_memory_remarks(row),
        )
        for row in comparison.unadapted()
    ]
    columns = [Column("Method"), *(each.column for each in measures)]
    return Table("kept", "What is kept, over all tasks", columns, lines) if parts else None


def chosen(comparison: Comparison) -> Table | None:
    """Returns the values that were chosen on validation data."""
    lines = []
    for row in comparison.rows:
        places = collections.defaultdict(list)
        for cell in row.cells:
            for key, value in cell.chosen.items():
                places[key, str(value)].append(cell)
        for (key, value), cells in places.items():
            entries = [row.name, key, value, _places(comparison, row, cells) or "all"]
            lines.append(Line(entries, variant=row.variant))
    columns = list(map(Column, ("Method", "Key", "Value", "Runs")))
    return Table("chosen", "Chosen on validation data", columns, lines) if lines else None


def settings(comparison: Comparison) -> Table | None:
    """Returns one method's config, or the keys in which several differ."""
    rows = _get_configured_rows(comparison)
    keys = dict.fromkeys(key for row in rows for key in row.settings)
    values = {key: [str(row.settings.get(key, "-")) for row in rows] for key in keys}
    lines = [Line([k, *v]) for k, v in values.items() if len(rows) == 1 or len(set(v)) > 1]
    columns = [Column("Key"), *(Column(row.name) for row in rows)]
    title = "All keys" if len(rows) == 1 else "Where the configs differ"
    notes = ["Of each method's first run."] * any(
        len(r.cells) > 1 and "seed" in r.settings for r in rows
    )
    return Table("config", title, columns, lines, notes) if lines else None


def _headline(comparison: Comparison) -> list[_Measure]:
    metrics = comparison.metrics
    forgetting = [_change("Forgetting", "forgetting", metric) for metric in metrics[:1]]
    return [*map(_final, metrics), *forgetting]


def _final(metric: str) -> _Measure:
    return _Measure(
        Column(*units.of(metric)),
        lambda row, cell: cell.get("adapted" if row.adapted else "final", metric),
        lambda _, cell: cell.get("floor", metric),
    )


def _change(name: str, key: str, metric: str) -> _Measure:
    return _Measure(Column(name, units.of(metric)[1]), lambda _, cell: cell.get(key, metric))


def _field(name: str, key: str, unit: Unit) -> _Measure:
    return _Measure(Column(name, unit), lambda _, cell: cell.get(key))


def _get_bytes_per_task(row: Row, cell: Cell) -> float | None:
    return None if caveats.keeps_training_data(row) else cell.get("kept_bytes_per_task")


def _build_memory_measures() -> list[_Measure]:
    """Returns the sum of `kept_bytes`, and the buffer, which is all that the CLTS paper counts."""

    def get_total_bytes(row: Row, cell: Cell) -> float | None:
        parts = cell.get("kept_bytes")
        return sum(parts.values()) if parts and not caveats.keeps_training_data(row) else None

    def get_buffer_bytes(row: Row, cell: Cell) -> float | None:
        return (cell.get("kept_bytes") or {}).get("buffer") or None

    unit = units.of("megabytes")[1]._replace(factor=1e-6)
    return [
        _Measure(Column("Memory", unit), get_total_bytes),
        _Measure(Column("Of which buffer", unit), get_buffer_bytes),
    ]


def _build_score_line(row: Row, entries: Sequence[Entry], metrics: Sequence[str]) -> Line:
    """Returns a line that shows a row's final scores in `metrics`, with its variant and remarks."""

    def compute_mean(field: str, metric: str) -> float | None:
        return _compute_mean_value(row, lambda _, cell: cell.get(field, metric))

    variant = row.variant
    if variant and row.adapted:
        variant = variant._replace(name=f"{variant.name}, adapted")
    remarks = caveats.build_floor_remarks(row, metrics, compute_mean)
    return Line(entries, "method", variant, remarks + caveats.build_coverage_remarks(row))


def _get_configured_rows(comparison: Comparison) -> list[Row]:
    """Returns the rows that have settings. A run's adapted row repeats those of its plain row."""
    return [r for r in comparison.rows if r.settings and not (r.adapted and "seed" in r.settings)]


def _compute_mean_value(row: Row, value: Callable[[Row, Cell], float | None]) -> float | None:
    number = _mean(row, value)
    return number.mean if number else None


def _plain(
    name: str,
    title: str,
    measures: Sequence[_Measure],
    lines: Sequence[Line],
    notes: Sequence[str] = (),
) -> Table:
    columns = [Column("Method"), *(each.column for each in measures)]
    return _pruned(Table(name, title, columns, lines, notes))


def _means(row: Row, measures: Sequence[_Measure]) -> list[Entry]:
    return [_mean(row, measure.value) for measure in measures]


def _mean(row: Row, value: Callable[[Row, Cell], float | None]) -> Number | None:
    """Over the seeds; or with several orders, over each order's mean."""
    present = sorted({cell.order for cell in row.done()})
    seeds: list[Any] = [[value(row, cell) for cell in row.done(order)] for order in present]
    mean, deviation = spread(seeds[0] if len(seeds) == 1 else [spread(each)[0] for each in seeds])
    return None if math.isnan(mean) else Number(float(mean), float(deviation))


def _floors(
    comparison: Comparison, measures: Sequence[_Measure], before: int = 0, after: int = 0
) -> list[Line]:
    lines = []
    for place, rows in enumerate(comparison.by_floor(comparison.rows)):
        name = comparison.floor_name + f" of {some([row.name for row in rows])}" * bool(place)
        floors = [_mean(rows[0], measure.floor) for measure in measures]
        # The same test clips have the same floor, but for the rounding.
        entries = [Number(x.mean) if x and x.deviation < 1e-4 else x for x in floors]
        remarks = caveats.build_coverage_remarks(rows[0])
        lines.append(
            Line([name, *[None] * before, *entries, *[None] * after], "floor", None, remarks)
        )
    return lines


def _pruned(table: Table) -> Table:
    """Drops the columns that are empty."""
    places = [
        place
        for place in range(len(table.columns))
        if not place or any(line.entries[place] is not None for line in table.lines)
    ]
    lines = [line._replace(entries=[line.entries[p] for p in places]) for line in table.lines]
    return table._replace(columns=[table.columns[place] for place in places], lines=lines)


def _count(row: Row) -> str:
    done, planned = len(row.done()), len(row.cells)
    return str(done) if done == planned else f"{done} of {planned}"


def _places(comparison: Comparison, row: Row, cells: Sequence[Cell]) -> str:
    """Names some of a row's cells; nothing for all."""
    if len(cells) == len(row.cells):
        return ""
    places = []
    for order in dict.fromkeys(cell.order for cell in cells):
        seeds = [str(cell.seed) for cell in cells if cell.order == order]
        named = f"seed{'s' * (len(seeds) > 1)} {some(seeds)}"
        places.append(", ".join(filter(None, (comparison.order_name(order), named))))
    return some(places, "; ")


def _method_notes(comparison: Comparison) -> Iterable[str]:
    rows = comparison.rows
    if any(len({cell.order for cell in row.done()}) > 1 for row in rows):
        yield (
            "Mean ± standard deviation over task orders, each averaged over its seeds; "
            "for a method with one order, over seeds."
        )
    elif any(len(row.done()) > 1 for row in rows):
        yield "Mean ± standard deviation over seeds."
    configured = _get_configured_rows(comparison)
    runs = [r for r in configured if "seed" in r.settings]  # A study's rows have none, and names.
    if sum(len(row.cells) for row in runs) > 1:
        folders = (f"{r.name} from {some([cell.run.name for cell in r.cells])}" for r in runs)
        yield f"Runs: {'; '.join(folders)}."
    steps = {row.name: row.settings.get("train.steps_per_task") for row in configured}
    if len(set(steps.values())) > 1:
        yield f"Steps for each task: {'; '.join(f'{name} {n}' for name, n in steps.items())}."
    if adapted := [row.name for row in rows if row.adapted]:
        yield f"With test-time adaptation, in the final scores only: {some(adapted, '; ')}."
    if comparison.quoted or any(row.paper for row in rows):
        yield "The paper's figures are quoted, not measured here; its data and sizes may differ."
    if held := [r.name for r in rows if any(c.get("split") == "validation" for c in r.done())]:
        yield f"Scored on validation data, not on the test set: {some(held, '; ')}."
    for choice, how in (("given", "is given"), ("random", "is drawn at random")):
        if told := [r.name for r in rows if any(c.get("task_choice") == choice for c in r.done())]:
            yield f"The task {how}, not inferred: {some(told, '; ')}."


def _absences(comparison: Comparison) -> Iterable[str]:
    """Says why each missing run or score is missing; once for all that have the same reason."""
    affected = collections.defaultdict(list)
    for row in comparison.rows:
        reasons = collections.defaultdict(list)
        for cell in row.cells:
            for reason in _reasons(cell):
                reasons[reason].append(cell)
        for reason, cells in reasons.items():
            places = _places(comparison, row, cells)
            affected[reason].append(row.name + f" ({places})" * bool(places))
    return [f"{'; '.join(rows)}: {reason}" for reason, rows in affected.items()]


def _reasons(cell: Cell) -> Iterable[str]:
    if not cell.results:
        yield cell.reason
        return
    if (done := learned(cell.results)) < (planned := len(cell.get("tasks"))):
        yield f"unfinished, with {done} of {planned} tasks learned"
    for key, lack in (("unscored", "no scores"), ("gaps", "no earlier scores")):
        reasons = cell.get(key) or {}
        for why in dict.fromkeys(reasons.values()):
            yield f"{lack} for {some([task for task in reasons if reasons[task] == why])}: {why}"
