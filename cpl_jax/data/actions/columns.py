"""Deciding which columns of a table are actions, and matching them to a task's by name."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float

from cpl_jax.data.episode import TableLayout
from cpl_jax.data.manifest import ActionSpec
from cpl_jax.errors import folded, some

_COUNTER_WORDS = re.compile(
    r"(?:time|stamp|step|frame|index|idx|id|episode|task|trial|seq|number|num|no|count|tick|row|"
    r"sample|elapsed|unix|epoch|ros|header|clock|t|(?:nano|n)?sec(?:ond)?s?|[mnuµμ]?s|[\W_])+"
)
_TIME_WORD = re.compile(r"(?<![a-z])(time|stamp|timestamp)(?![a-z])")
_CONSTANT_ID = re.compile(r"episode|task|trial|nanosec|nsec")  # These need not increase.
_MIN_NAMED_ROWS, _MIN_ROWS = 3, 4  # Fewer rows show no pattern.
_MIN_UNIX_TIME = 1e9
_PERIOD_TOLERANCE = 0.05


def find_counters(
    values: Float[np.ndarray, "rows columns"], names: Sequence[str]
) -> list[tuple[int, float]]:
    """Returns `TableLayout.counters`. Without a header, only the first column can be one."""
    candidates = names or [""] * (values.shape[1] > 1)
    increments = (_get_increment(values[:, index], name) for index, name in enumerate(candidates))
    return [(index, step) for index, step in enumerate(increments) if step is not None]


def _get_increment(column: Float[np.ndarray, " rows"], name: str) -> float | None:
    steps = np.diff(column)
    if _COUNTER_WORDS.fullmatch(name) or _TIME_WORD.search(name):
        if _CONSTANT_ID.search(name) or column.min() > _MIN_UNIX_TIME:
            return 0.0
        increases = bool((steps >= 0).all() and steps.any())
        # `t` is also a common name for an angle, so it has to increase like a clock.
        if increases and (name != "t" or (len(column) >= _MIN_NAMED_ROWS and _is_regular(steps))):
            return 0.0
    if len(column) < _MIN_ROWS or not (steps > 0).all():
        return None
    if (steps == 1).all() or column[0] > _MIN_UNIX_TIME:
        return 0.0
    line = np.linspace(column[0], column[-1], len(column))
    return float(steps.mean()) if np.abs(column - line).max() < steps.mean() / 2 else None


def _is_regular(steps: Float[np.ndarray, " rows"]) -> bool:
    return bool(np.mean(np.abs(steps - np.median(steps)) < np.median(steps) / 2) >= 0.8)


def get_counter_indices(layout: TableLayout, frame_rate: float) -> set[int]:
    """Returns the columns that count rows, or the time of frames in s, ms, us or ns."""
    return {
        index
        for index, increment in layout.counters
        if not increment
        or any(abs(increment * frame_rate / 1000**n - 1) < _PERIOD_TOLERANCE for n in range(4))
    }


def infer_action_spec(layouts: Mapping[str, TableLayout], frame_rate: float) -> ActionSpec:
    """Returns the names and widths of a task's actions, given its tables by episode name.

    A column is no action if it is a counter in every table that has it. Raises `ValueError` if
    the other columns differ between headers.
    """
    named = {episode: layout for episode, layout in layouts.items() if layout.names}
    if not named:
        offset = all(get_counter_indices(layout, frame_rate) for layout in layouts.values())
        return ActionSpec(widths=sorted({layout.width - offset for layout in layouts.values()}))
    action_names = {
        folded(name)
        for layout in named.values()
        for name in _drop_counters(layout.names, layout, frame_rate)
    }
    headers: dict[tuple[str, ...], tuple[list[str], list[str]]] = {}
    for episode, layout in sorted(named.items()):
        names = [name for name in layout.names if folded(name) in action_names]
        headers.setdefault(tuple(sorted(map(folded, names))), (names, []))[1].append(episode)
    if len(headers) > 1 or not action_names:
        lines = [
            f"\n  {some(episodes)}: {', '.join(names) or 'only counters'}"
            for names, episodes in headers.values()
        ]
        raise ValueError(f"the action tables must all have the same columns:{''.join(lines)}")
    ((names, _),) = headers.values()
    return ActionSpec(widths=[len(names)], columns=names)


def select_columns(layout: TableLayout, spec: ActionSpec, frame_rate: float) -> list[int]:
    """Returns the table's column index for each of a task's actions, or raises `ValueError`."""
    non_counters = _drop_counters(range(layout.width), layout, frame_rate)
    if layout.names and spec.columns:
        names, expected = ([folded(name) for name in x] for x in (layout.names, spec.columns))
        indices = [index for index, name in enumerate(names) if name in expected]
        if set(non_counters) <= set(indices) and sorted(names[i] for i in indices) == sorted(
            expected
        ):
            # The sort is stable, so repeated names keep their order.
            indices.sort(key=names.__getitem__)
            order = np.argsort(np.argsort(expected, stable=True))
            return [indices[rank] for rank in order]
        raise ValueError(
            f"the action columns are {', '.join(layout.names)}; expected {', '.join(spec.columns)}"
        )
    for indices in (non_counters, list(range(layout.width))):
        if len(indices) in spec.widths:
            return indices
    expected_widths = " or ".join(map(str, spec.widths)) or "none"
    raise ValueError(f"the actions have {layout.width} columns; expected {expected_widths}")


def _drop_counters[Column](
    columns: Sequence[Column], layout: TableLayout, frame_rate: float
) -> list[Column]:
    counters = get_counter_indices(layout, frame_rate)
    return [column for index, column in enumerate(columns) if index not in counters]
