"""Remarks on a row and notes under a table: scores below the floor, and partial means."""

import collections
from collections.abc import Callable, Sequence

from cpl_jax.errors import some
from cpl_jax.evaluation.table import (
    find_tasks_below_floor,
    format_task_subset,
    get_averaged_tasks,
    is_below_floor,
)
from cpl_jax.report import units
from cpl_jax.report.comparison import Cell, Comparison, Row
from cpl_jax.report.variants import uses_cached_features

# By statistic: its name in a note, and the tasks that it covers when no score is missing.
_STATISTICS = {
    "final": ("Final scores and floors are means", slice(None), "all tasks"),
    "forgetting": ("Forgetting is a mean", slice(None, -1), "all tasks but the last"),
    "backward_transfer": ("Backward transfer is a mean", slice(None, -1), "all tasks but the last"),
    "forward_transfer": ("Forward transfer is a mean", slice(1, None), "all tasks but the first"),
}


def describe_coverage(cells: Sequence[Cell], statistic: str = "final") -> str:
    """Returns the tasks that `statistic` averages over in these cells; empty if it is null."""
    _, complete_slice, complete_text = _STATISTICS[statistic]
    descriptions = []
    for cell in cells:
        tasks, subset = cell.get("tasks"), get_averaged_tasks(cell.results).get(statistic)
        if subset:
            is_complete = subset == tasks[complete_slice]
            descriptions.append(complete_text if is_complete else format_task_subset(subset, tasks))
    return " or ".join(dict.fromkeys(descriptions))


def build_coverage_remarks(row: Row) -> list[str]:
    """Returns a remark if a row's final scores are not means over all tasks."""
    coverage = describe_coverage(row.done())
    return [] if coverage in ("", "all tasks") else [f"mean over {coverage}"]


def build_coverage_notes(rows: Sequence[Row], statistics: Sequence[str]) -> list[str]:
    """Returns a note for each statistic on the tasks that it averages over."""
    return [
        f"{_STATISTICS[statistic][0]} {coverage}."
        for statistic in statistics
        if (coverage := describe_row_coverage(rows, statistic))
    ]


def describe_row_coverage(rows: Sequence[Row], statistic: str = "final") -> str:
    """Returns "over" and the tasks of `statistic`, with the names of the rows if those differ."""
    row_names = collections.defaultdict(list)
    for row in rows:
        if coverage := describe_coverage(row.done(), statistic):
            row_names[coverage].append(row.name)
    return "; ".join(
        f"over {coverage}" + f" for {', '.join(names)}" * (len(row_names) > 1)
        for coverage, names in row_names.items()
    )


def build_floor_remarks(
    row: Row, metrics: Sequence[str], compute_mean: Callable[[str, str], float | None]
) -> list[str]:
    """Returns a remark if a row's mean, or one of its runs, is below the row's own floor.

    Args:
        row: a row, whose final score is the adapted one if `row.adapted`.
        metrics: the metrics that the table shows.
        compute_mean: returns the row's mean of `(field, metric)`, as the table shows it.
    """
    field, cells, names = "adapted" if row.adapted else "final", row.done(), []
    for metric in metrics:
        name = units.of(metric)[0]
        run_count = sum(is_below_floor(c.get(field, metric), c.get("floor", metric)) for c in cells)
        if is_below_floor(compute_mean(field, metric), compute_mean("floor", metric)):
            names.append(name)
        elif run_count:
            names.append(f"{name} ({run_count} of {len(cells)} runs)")
    return [f"below the floor in {' and '.join(names)}"] if names else []


def build_task_floor_remarks(
    tasks: Sequence[str], scores: Sequence[float | None], floors: Sequence[float | None]
) -> list[str]:
    """Returns a remark that names the tasks whose score is below their floor, if there are any."""
    names = find_tasks_below_floor(tasks, scores, floors)
    return [f"below the floor on {some(names)}"] if names else []


def build_memory_remarks(row: Row) -> list[str]:
    """Returns a remark if a row keeps more than `kept_bytes` counts."""
    return ["keeps all training data"] * keeps_training_data(row)


def build_cost_remarks(row: Row) -> list[str]:
    """Returns what a row's memory omits, and whether its training time is not comparable."""
    remarks = build_memory_remarks(row)
    if uses_cached_features(row.settings) and not all(map(_excludes_encoding, row.done())):
        remarks.append("time may include encoding")
    return remarks


def build_cost_notes(comparison: Comparison) -> list[str]:
    """Returns what the time and the memory of methods with pretrained models count."""
    rows, notes = [row for row in comparison.rows if row.done()], []
    if cells := [cell for row in rows if uses_cached_features(row.settings) for cell in row.done()]:
        notes.append(
            "Training time excludes the encoding of images, whose features runs can share."
            if all(map(_excludes_encoding, cells))
            else "Where the time may include encoding, it is not comparable: the run that filled "
            "the shared feature cache was charged for it, and the others were not."
        )
    variants = [(row.settings.get("method"), row.settings.get("clts.variant")) for row in rows]
    if variants.count(("clts", "captions")) > 1:
        notes.append(
            "Runs with the same cache, captions and seed share their generated images; "
            "only the first one's training time includes generating them."
        )
    if comparison.is_images:
        notes.append("Memory is what a method keeps besides one model and any pretrained models.")
    return notes


def keeps_training_data(row: Row) -> bool:
    """Returns whether a row needs all tasks' training data, which `kept_bytes` does not count."""
    return row.settings.get("method") == "joint"


def _excludes_encoding(cell: Cell) -> bool:
    return bool(cell.get("train_seconds_exclude_encoding"))
