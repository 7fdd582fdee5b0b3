"""From run and study directories to comparisons."""

import collections
import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from etils import epath

from cpl_jax import migrations, storage
from cpl_jax.config.schema import HARMLESS_KEYS
from cpl_jax.errors import UserError
from cpl_jax.evaluation.previews import Preview
from cpl_jax.evaluation.table import get_averaged_tasks
from cpl_jax.report.comparison import Cell, Comparison, Results, Row
from cpl_jax.report.preview_loading import load_previews
from cpl_jax.report.variants import Variant, describe_variant, merge_variants

_STUDY = "study.json"
_NO_SCORES = "it has no scores; a run has some after its first task"
_MOST_KEYS_IN_A_NAME = 2


class _Run(NamedTuple):
    folder: epath.Path
    settings: Mapping[str, Any]
    tasks: tuple[str, ...]
    results: Results

    @property
    def method(self) -> dict[str, Any]:
        """What two runs must share to be averaged."""
        free = {*HARMLESS_KEYS, "seed", "data.tasks"}
        kept = {k: v for k, v in self.settings.items() if k not in free or k.startswith("eval.")}
        scored_tasks = get_averaged_tasks(self.results)["final"] if self.results else self.tasks
        return kept | {
            "eval.previews": None,
            "tasks learned": learned(self.results),
            "unscored": "+".join(sorted({*self.tasks} - {*scored_tasks})) or "none",
            "pretrained": describe_variant(self.settings).pretrained_models,
        }


def comparisons(folders: Sequence[epath.Path]) -> list[Comparison]:
    """Returns a comparison for each study, and one for all runs that have the same tasks."""
    studies, runs = [], collections.defaultdict(list)
    for folder in folders:
        try:
            if (folder / _STUDY).exists():
                studies.append(_study(folder))
            elif (folder / storage.MANIFEST).exists():
                run = _run(folder)
                runs[frozenset(run.tasks), run.settings["data.format"] == "images"].append(run)
            else:
                raise UserError(f"there is no run or study at {folder}")
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{folder} has a damaged JSON file: {error!r}") from error
    if not studies and not any(run.results for group in runs.values() for run in group):
        raise UserError(f"{folders[0]}: {_NO_SCORES}" if folders else "name a run or a study")
    return studies + [_runs(group) for group in runs.values()]


def learned(results: Results) -> int:
    """Returns how many tasks a run had learned."""
    return max((len(each["matrix"]) for each in results.get("metrics", {}).values()), default=0)


def shown(rows: Sequence[Row], order: int) -> dict[str, list[Preview]]:
    """Returns each task's preview for each row, from its first seed that has any."""
    found = {row.name: next(filter(None, map(load_previews, row.done(order))), []) for row in rows}
    return {name: kept for name, kept in found.items() if kept}


def _study(folder: epath.Path) -> Comparison:
    study = migrations.read_study_manifest(folder / _STUDY)
    cells = collections.defaultdict(list)
    for cell in sorted(study["cells"], key=lambda cell: (cell["order"], cell["seed"])):
        outcome = _outcome(folder / cell["outcome"])
        cells[cell["row"]].append(
            Cell(cell["order"], cell["seed"], folder / cell["run"], **outcome)
        )
    rows = [
        Row(
            row["name"],
            cells[row["name"]],
            bool(row.get("adapted")),
            row.get("paper") or {},
            row.get("settings") or {},
            _read_study_variant(row.get("settings") or {}, cells[row["name"]]),
        )
        for row in study["rows"]
    ]
    return Comparison(study.get("title") or study["name"], rows, study.get("quoted") or {})


def _read_study_variant(settings: Mapping[str, Any], cells: Sequence[Cell]) -> Variant | None:
    """A study stores neither a row's tuned values nor its model sources; each cell has them."""
    if not settings:
        return None
    is_images = settings.get("data.format") == "images"
    variants = [
        describe_variant(
            {**(_read_config(cell.run) if is_images else {}), **settings, **cell.chosen}
        )
        for cell in cells
        if cell.results
    ]
    return merge_variants(variants or [describe_variant(settings)])


def _read_config(run_directory: epath.Path) -> dict[str, Any]:
    """Returns a run's config, or an empty one: a study's outcomes are valid without its runs."""
    try:
        return migrations.read_run_manifest(run_directory / storage.MANIFEST)["config"]
    except FileNotFoundError, ValueError, KeyError, TypeError:
        return {}


def _outcome(path: epath.Path) -> dict[str, Any]:
    if not path.exists():
        return {"reason": "not run yet"}
    try:
        outcome = json.loads(path.read_bytes())
        if "error" in outcome:
            return {"reason": f"failed: {outcome['error']}"}
        return {"results": outcome["results"], "chosen": outcome.get("chosen") or {}}
    except (ValueError, KeyError, TypeError) as error:
        return {"reason": f"{path.name} is damaged: {error!r}"}


def _run(folder: epath.Path) -> _Run:
    manifest, path = (
        migrations.read_run_manifest(folder / storage.MANIFEST),
        folder / "results.json",
    )
    results = json.loads(path.read_bytes()) if path.exists() else {}
    tasks = results["tasks"] if results else [each["name"] for each in manifest.get("tasks", ())]
    return _Run(folder, manifest["config"], tuple(tasks), results)


def _runs(runs: Sequence[_Run]) -> Comparison:
    """Makes one row of the runs that differ only in their seed and their order of tasks."""
    groups: list[list[_Run]] = []
    for run in runs:
        for group in groups:
            taken = [(other.settings["seed"], other.tasks) for other in group]
            if group[0].method == run.method and (run.settings["seed"], run.tasks) not in taken:
                group.append(run)
                break
        else:
            groups.append([run])
    orders, rows = list(dict.fromkeys(run.tasks for run in runs)), []
    for name, group in zip(_names([group[0] for group in groups]), groups, strict=True):
        cells = [
            Cell(orders.index(tasks), settings["seed"], folder, results, _NO_SCORES * (not results))
            for folder, settings, tasks, results in group
        ]
        variant = describe_variant(group[0].settings)
        rows.append(Row(name, cells, settings=group[0].settings, variant=variant))
        if any(cell.get("adapted", "psnr") is not None for cell in cells):
            rows.append(dataclasses.replace(rows[-1], name=f"{name}, adapted", adapted=True))
    return Comparison(runs[0].folder.name if len(runs) == 1 else f"{len(runs)} runs", rows)


def _names(runs: Sequence[_Run]) -> list[str]:
    """Returns each one's method, with a few keys or its folder where that is not enough."""
    names = []
    for run in runs:
        method = run.settings["method"]
        rivals = [other for other in runs if other.settings["method"] == method]
        keys = [k for k, v in run.method.items() if any(r.method.get(k) != v for r in rivals)]
        if len(rivals) == 1:
            names.append(method)
        elif len(keys) <= _MOST_KEYS_IN_A_NAME and [r.method for r in rivals].count(run.method) < 2:
            names.append(f"{method} ({', '.join(f'{key}={run.method[key]}' for key in keys)})")
        elif [other.folder.name for other in rivals].count(run.folder.name) == 1:
            names.append(f"{method} ({run.folder.name})")
        else:
            names.append(f"{method} ({run.folder})")
    return names
