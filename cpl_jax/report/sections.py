"""What a page says about a comparison, and in which order."""

from collections.abc import Sequence
from typing import NamedTuple

from cpl_jax.report import caveats, charts, pictures, reading, tables
from cpl_jax.report.charts import Chart
from cpl_jax.report.comparison import Comparison
from cpl_jax.report.pictures import Album, Animation, Film
from cpl_jax.report.tables import Table


class Albums(NamedTuple):
    """One method's albums."""

    title: str
    albums: Sequence[Album]


View = Table | Chart | Film | Animation | Albums


class Section(NamedTuple):
    """Of several `views`, the reader sees one at a time."""

    name: str
    title: str
    text: str
    views: Sequence[View]
    folded: bool = False


def of(comparison: Comparison) -> list[Section]:
    """Returns the sections that have something to show."""
    metrics, orders = comparison.metrics, list(comparison.orders)
    pairs = [(metric, order) for order in orders for metric in metrics]
    examples = "images" if comparison.is_images else "clips"
    floor = "guessing" if comparison.is_images else "repeating the last given frame"
    bands = " Bands are one standard deviation over runs." * any(
        len(row.done()) > 1 for row in comparison.rows
    )
    coverages = {caveats.describe_coverage([cell]) for cell in comparison.done} - {""}
    coverage = coverages.pop() if len(coverages) == 1 else "the tasks that have scores"
    shown = _shown(comparison)
    clips: list[Film | Animation] = [
        *pictures.predictions(shown),
        *pictures.build_animations(shown),
    ]
    exception = ", unless a note gives an earlier task" * any(view.notes for view in clips)
    sections = [
        _section(
            "scores",
            "Final scores",
            f"The mean over {coverage}, after the last task that was learned. "
            f"The floor is the score of {floor}.",
            tables.scores(comparison),
        ),
        _section("orders", "Task orders", "Final scores in each order.", tables.orders(comparison)),
        _section(
            "predictions",
            "Predictions",
            f"Test clips after the last task was learned{exception}. They are predicted without "
            "adaptation, and are evenly spaced through the test set, not picked.",
            *clips,
        ),
        _section(
            "periods",
            "Scores over training",
            f"Each task's score after each training period; its own period is shaded.{bands}",
            *(charts.periods(comparison, *pair) for pair in pairs),
        ),
        _section(
            "transfer",
            "Forgetting and transfer",
            "Forgetting is a task's best score from its own period on, minus its last. Backward "
            "transfer is its last score minus that just after it was learned. Forward transfer "
            "is its score just before it was learned, minus the floor.",
            *(tables.transfer(comparison, metric) for metric in metrics),
        ),
        _section(
            "tasks",
            "Scores by task",
            "Each task's score after the last task was learned.",
            *(tables.by_task(comparison, metric) for metric in metrics),
        ),
        _section(
            "matrix",
            "Score matrix",
            "Darker is better, on one scale for all methods. Forgetting shows as a column that "
            "fades below the diagonal.",
            *(charts.matrices(comparison, *pair) for pair in pairs),
        ),
        _section(
            "steps",
            "Prediction steps",
            f"How the error grows with each predicted frame, after the last task.{bands}",
            charts.steps(comparison),
        ),
        _section(
            "confusion",
            "Task inference",
            f"Where each task's {examples} were sent, after the last task was learned.",
            *(charts.confusion(comparison, order) for order in orders),
        ),
        _section(
            "replay",
            "Replay",
            "Clips that a method makes up to stand in for each task's data. None is real.",
            *pictures.replays(shown),
        ),
        _section(
            "generated",
            "Generated images",
            "Images that stand in for each task's data when the task predictor learns, with any "
            "caption that they were painted from. None is real.",
            *(Albums(name, found) for name, x in shown.items() if (found := pictures.albums(x))),
        ),
        _section(
            "clusters",
            "Clusters",
            "Each task's scored images by true class, and its centroids, outlined, by the class "
            "that they predict; on the two principal axes of the specialist's space.",
            *(charts.clusters(f"clusters-{n + 1}", *x) for n, x in enumerate(shown.items())),
        ),
        _section("kept", "Memory", "Kept in all, besides one model.", tables.kept(comparison)),
        _section(
            "chosen", "Tuning", "Values chosen on validation data.", tables.chosen(comparison)
        ),
    ]
    if config := tables.settings(comparison):
        sections.append(Section("config", "Config", config.title, [config], folded=True))
    return [section for section in sections if section.views]


def _section(name: str, title: str, text: str, *views: View | None) -> Section:
    full = [view for view in views if view and (not isinstance(view, Chart) or view.panels)]
    return Section(name, title, text, full)


def _shown(comparison: Comparison) -> pictures.Shown:
    """Returns the previews of the first order that has any."""
    for order, tasks in comparison.orders.items():
        if found := reading.shown(comparison.unadapted(), order):
            return {name: dict(zip(tasks, each, strict=True)) for name, each in found.items()}
    return {}
