"""What a run keeps for prediction: the model as the last task left it, and no optimiser."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from cpl_jax import storage
from cpl_jax.errors import UserError
from cpl_jax.evaluation.scores import Scores
from cpl_jax.models.pretrained.hub import Source
from cpl_jax.training.model_file import read_model_file, write_model_file
from cpl_jax.training.run_directory import RunDirectory


class SavedModel(NamedTuple):
    """A method's predictor after `learned` tasks, with the scores that it had then."""

    predictor: Any
    scores: Scores
    learned: int
    train_seconds: float


def write(run: RunDirectory, model: SavedModel, results: Mapping[str, Any] | None = None) -> None:
    """Replaces the model and `results.json` atomically, since they are read during training."""
    leaves = jax.tree.leaves_with_path(model)
    arrays = {_name(path): np.asarray(leaf, order="C") for path, leaf in leaves}
    content = storage.encode_json(results)
    write_model_file(run, arrays, content)
    if results is not None:
        storage.write_whole(run.results, content)


def read(run: RunDirectory, shapes: Callable[[int], SavedModel]) -> SavedModel:
    """Returns the model on the host. `shapes` says what one for so many tasks looks like."""
    arrays = read_model_file(run).arrays

    def take(path: jax.tree_util.KeyPath, like: Any) -> Any:
        array = arrays.get(_name(path))
        if array is None or array.shape != np.shape(like):
            raise UserError(f"{run.model} does not fit {run.manifest}, at {_name(path)}")
        return array.item() if isinstance(like, int | float) else array

    return jax.tree.map_with_path(take, shapes(len(arrays.get("scores/clips", [0]))))


def keep_pretrained(run: RunDirectory, sources: Sequence[Source]) -> None:
    """Copies into the run the models that it cannot predict without."""
    for source in sources:
        for name in source.files:
            storage.write_whole(run.pretrained / source.key / name, source.file(name).read_bytes())


def kept_pretrained(run: RunDirectory) -> dict[str, str]:
    """Returns the config values that name those copies."""
    return {
        folder.name: str(folder)
        for folder in storage.children(run.pretrained)
        if folder.name.startswith("clts.")
    }


def _name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")
