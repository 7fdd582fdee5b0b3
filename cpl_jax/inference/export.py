"""Runs that only predict: a manifest and a model, without checkpoints, logs or previews."""

import os

from cpl_jax import storage
from cpl_jax.data import files
from cpl_jax.errors import UserError
from cpl_jax.training.model_file import read_model_file
from cpl_jax.training.run_directory import RunDirectory, with_model


def export(path: str | os.PathLike[str], output: str | os.PathLike[str]) -> RunDirectory:
    """Copies what prediction and scoring need, which holds no real frame."""
    (run, _), target = with_model(path), vacant(output)
    model = read_model_file(run).content
    pretrained = files.walk_files(run.pretrained) if run.pretrained.exists() else ()
    for file in (run.manifest, *pretrained, run.results):
        if file.exists():
            storage.write_whole(target.path / file.relative_to(run.path), file.read_bytes())
    storage.write_whole(target.model, model)  # It comes last, since it marks the copy as complete.
    return target


def vacant(path: str | os.PathLike[str]) -> RunDirectory:
    """Returns a place for a new run, where at most a broken-off export has been."""
    target = RunDirectory(path)
    if target.model.exists() or target.checkpoints.exists():
        raise UserError(f"{target.path} already holds a run; choose another --output")
    return target
