"""A study's folder, and the guards that keep the scores of other settings or data out of it."""

import json
import os
from collections.abc import Mapping
from typing import Any

from cpl_jax import migrations, storage
from cpl_jax.data.files import list_entries
from cpl_jax.errors import UserError
from cpl_jax.study.plan import MANIFEST, Plan
from cpl_jax.training.lease import Lease


class StudyFolder:
    """Each outcome is a file of its own, so any number of jobs can share the folder."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = storage.absolute(path)
        self.cache = self.path / "cache"
        self.released_settings: dict[str, Mapping[str, Any]] = {}
        """Each row's settings, if the study was started in format version 1."""
        if self.read(MANIFEST).get("format_version"):
            manifest = migrations.read_study_manifest(self.path / MANIFEST)
            if manifest["created_format_version"] == 1:
                self.released_settings = {row["name"]: row["settings"] for row in manifest["rows"]}
        # Another job may have begun it this moment.
        elif self.path.exists() and list_entries(self.path) and not self.read(MANIFEST):
            raise UserError(f"{self.path} exists and is not a study; name another folder")

    def read(self, name: str) -> dict[str, Any]:
        """Returns a JSON file's contents, or nothing."""
        try:
            return json.loads((self.path / name).read_bytes())
        except FileNotFoundError:
            return {}
        except ValueError as error:
            raise UserError(f"{self.path / name} is damaged; delete it: {error}") from error

    def write(self, name: str, contents: Mapping[str, Any]) -> None:
        """Writes a JSON file, whole."""
        storage.write_json(self.path / name, contents)

    def refuse_changes(self, name: str, settings: Mapping[str, Any]) -> None:
        """Refuses settings other than those of a finished outcome. Keys that it lacks are newer."""
        old = self.read(name).get("settings", {})
        changed = [
            f"\n  {key}: {old[key]!r} in the study, {value!r} now"
            for key, value in json.loads(json.dumps(settings)).items()
            if old.get(key, value) != value
        ]
        if changed:
            raise UserError(
                f"{self.path / name} has scores of other settings:{''.join(changed)}\n"
                "Restore these, or choose another --workdir."
            )

    def tidy(self, plan: Plan) -> bool:
        """Deletes the decoded data once no job needs it. Returns whether it is gone."""
        names = [cell.outcome(row) for cell in plan.cells for row in cell.rows]
        rows = [row for kind in ("runs", "tuning") for row in storage.children(self.path / kind)]
        runs = (run for row in rows if row.is_dir() for run in list_entries(row) if run.is_dir())
        if all(map(self.read, names)) and not any(Lease(run).owners() for run in runs):
            self.cache.rmtree(missing_ok=True)
        return not self.cache.exists()
