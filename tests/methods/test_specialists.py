from types import SimpleNamespace

import jax
import numpy as np
import pytest

from benchmarks.launches import saved_state
from cpl_jax.config import load
from cpl_jax.evaluation import table
from cpl_jax.inference.opening import open_run
from cpl_jax.methods.specialists import Specialists
from cpl_jax.training import loop
from cpl_jax.training.launch import train
from support import TINY, make_manifest, open_stream

CONFIG = load(
    "demo:fast",
    TINY
    | {
        "data.tasks": "workshop,rink,lab1",
        "data.max_episodes": 20,
        "model.layers": 1,
        "model.hidden": 16,
        "train.steps_per_task": 120,
        "train.checkpoint_every": 50,
        "train.log_every": 100,
        "eval.task": "given",
        "eval.previews": False,
    },
)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    run = tmp_path_factory.mktemp("specialists")
    outcome = train(CONFIG, run)
    library = open_run(run).saved.predictor
    return SimpleNamespace(run=run, results=outcome.results, library=library)


def test_every_task_is_learned_and_with_the_task_given_nothing_is_forgotten(finished):
    scores = finished.results["metrics"]["psnr"]
    matrix = np.array(scores["matrix"])
    assert (matrix[-1] > np.add(scores["task_floors"], 1)).all()
    for task in range(3):
        np.testing.assert_array_equal(matrix[task:, task], matrix[task, task])
    assert scores["forgetting"] == 0


def test_a_lab_is_novel_until_it_is_learned(finished):
    novelty = np.array(finished.results["novelty"])
    assert novelty[np.tril_indices(3)].max() < 1.5
    assert novelty[np.triu_indices(3, 1)].min() > 2
    assert "NOVELTY" in table.render(finished.results)


@pytest.mark.parametrize("order", [[0, 1, 2], [1, 0, 2]])
def test_a_task_starts_from_the_specialist_that_predicts_it_best(finished, tmp_path, order):
    stream = open_stream(CONFIG, tmp_path)
    method = Specialists(CONFIG, stream.manifest)
    state = jax.jit(method.initial_state)(jax.random.key(0))
    # The third lab's own specialist stands in for an earlier task, in either place.
    library = jax.tree.map(lambda x: x[np.array([2, 1, 1])[order]], finished.library)
    started = method.phases(2, stream)[0].run(state.replace(library=library)).apprentice.model
    jax.tree.map(np.testing.assert_array_equal, started, finished.library.specialist(2))


def test_an_interrupted_run_ends_bit_for_bit_like_an_unbroken_one(finished, tmp_path, monkeypatch):
    save = loop.Loop._save

    def save_and_stop(self, state):
        save(self, state)
        if (state.position.task, state.position.step) == (2, 50):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(loop.Loop, "_save", save_and_stop)
        train(CONFIG, tmp_path)
    half_saved = tmp_path / "checkpoints/999.orbax-checkpoint-tmp"
    half_saved.mkdir()
    assert open_run(tmp_path).tasks == ["workshop", "rink"]
    assert half_saved.exists()
    train(CONFIG, tmp_path)
    states = [saved_state(run) | {"train_seconds": 0} for run in (tmp_path, finished.run)]
    np.testing.assert_equal(*states)


@pytest.mark.parametrize("name", ["robonet", "kth", "videos"])
def test_the_fast_presets_state_grows_by_under_a_megabyte_a_task(name):
    config = load(f"{name}:fast")

    def size(tasks):
        method = Specialists(config, make_manifest(tasks, 5 * config.data.actions))
        shapes = jax.eval_shape(method.initial_state, jax.random.key(0))
        return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(shapes))

    assert 1e5 < size(2) - size(1) < 1e6
