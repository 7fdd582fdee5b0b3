"""The score matrix as text, always beside the floor."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

from cpl_jax.errors import some
from cpl_jax.text import aligned

_DIGITS = {"psnr": 2}
_IF_KNOWN = ("backward_transfer", "forward_transfer", "adapted")
_FLOOR_TOLERANCE = 1e-5  # A model that repeats the last frame equals the floor up to rounding.

Row = Sequence[float | None]


def render(results: Mapping[str, Any]) -> str:
    """Returns the contents of `results.json` as a person would want to read them."""
    tasks, lines = results["tasks"], []
    is_images = "accuracy" in results["metrics"]
    for name, scores in results["metrics"].items():
        digits = _DIGITS.get(name, 3)
        floor = {f"floor ({'chance' if is_images else 'last frame'})": scores["task_floors"]}
        lines += _matrix(name, tasks, _rows(tasks, scores["matrix"]) | floor, digits)
        keys = ["final", "floor", "forgetting", *(k for k in _IF_KNOWN if scores[k] is not None)]
        parts = (f"{key.replace('_', ' ')} {_number(scores[key], digits)}" for key in keys)
        lines += [", ".join(parts), *_describe_floor_violations(tasks, name, scores, digits), ""]
    if results["novelty"]:
        lines += [*_matrix("novelty", tasks, _rows(tasks, results["novelty"]), digits=1), ""]
    lines += _describe_averaged_tasks(results)
    if results["task_accuracy"] is not None:
        choice, accuracy = results["task_choice"], results["task_accuracy"]
        examples = "images" if is_images else "clips"
        routed_tasks = get_averaged_tasks(results)["task_accuracy"]
        scope = f", over {format_task_subset(routed_tasks, tasks)}" * (routed_tasks != tasks)
        lines.append(f"The {choice} task was right for {accuracy:.1%} of {examples}{scope}.")
    lines += [f"{task} has no scores: {why}" for task, why in results["unscored"].items()]
    return "\n".join(lines).rstrip()


def get_averaged_tasks(results: Mapping[str, Any]) -> dict[str, list[str]]:
    """Returns, for each mean in `results.json`, the tasks that it covers; none if it is null.

    `floor`, `adapted` and `by_step` cover the tasks of `final`. All metrics cover the same tasks.
    """
    tasks, scores = results["tasks"], next(iter(results["metrics"].values()))
    matrix, floors = scores["matrix"], scores["task_floors"]
    scored = [index for index, score in enumerate(matrix[-1]) if score is not None]
    earlier = [index for index in scored if index < len(matrix) - 1]
    later = [j for j in range(1, len(matrix)) if None not in (matrix[j - 1][j], floors[j])]
    indices = {
        "final": scored,
        "forgetting": earlier,
        "backward_transfer": earlier,
        "forward_transfer": later,
        "task_accuracy": [index for index in scored if index < len(matrix)],
    }
    return {
        key: [tasks[j] for j in covered] if scores.get(key, results.get(key)) is not None else []
        for key, covered in indices.items()
    }


def format_task_subset(subset: Sequence[str], tasks: Sequence[str]) -> str:
    """Names some of `tasks`, or the others if that list is shorter."""
    excluded = [task for task in tasks if task not in subset]
    if not excluded:
        return "all tasks"
    names = (
        f"all except {', '.join(excluded)}" if len(excluded) < len(subset) else ", ".join(subset)
    )
    return f"{len(subset)} of {len(tasks)} tasks ({names})"


def is_below_floor(score: float | None, floor: float | None) -> bool:
    """Returns whether both values exist and `score` is lower by more than rounding."""
    return score is not None and floor is not None and score < floor - _FLOOR_TOLERANCE


def find_tasks_below_floor(tasks: Sequence[str], scores: Row, floors: Row) -> list[str]:
    """Returns the tasks whose score is below their own floor."""
    return [
        task for task, *pair in zip(tasks, scores, floors, strict=True) if is_below_floor(*pair)
    ]


def _describe_floor_violations(
    tasks: Sequence[str], metric: str, scores: Mapping[str, Any], digits: int
) -> list[str]:
    lines = [
        f"Warning: the {key} {metric.upper()}, {_number(scores[key], digits)}, is below the floor "
        f"of {_number(scores['floor'], digits)}."
        for key in ("final", "adapted")
        if is_below_floor(scores[key], scores["floor"])
    ]
    names = find_tasks_below_floor(tasks, scores["matrix"][-1], scores["task_floors"])
    if names and not is_below_floor(scores["final"], scores["floor"]):
        lines.append(f"Warning: the last {metric.upper()} is below the floor on {some(names)}.")
    return lines


def _describe_averaged_tasks(results: Mapping[str, Any]) -> list[str]:
    statistics: dict[str, list[str]] = collections.defaultdict(list)
    for key, subset in get_averaged_tasks(results).items():
        if subset and key != "task_accuracy":
            names = ["final", "floor"] if key == "final" else [key.replace("_", " ")]
            statistics[format_task_subset(subset, results["tasks"])] += names
    return [f"Mean over {subset}: {', '.join(names)}." for subset, names in statistics.items()]


def _rows(tasks: Sequence[str], matrix: Sequence[Row]) -> dict[str, Row]:
    return {f"after {task}": row for task, row in zip(tasks, matrix, strict=False)}


def _matrix(name: str, tasks: Sequence[str], rows: Mapping[str, Row], digits: int) -> list[str]:
    cells = [[label, *(_number(value, digits) for value in row)] for label, row in rows.items()]
    return aligned([[name.upper(), *tasks], *cells])


def _number(value: float | None, digits: int) -> str:
    return "-" if value is None else f"{value:z.{digits}f}"
