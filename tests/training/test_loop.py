import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import cpl_jax
from benchmarks.launches import saved_state
from cpl_jax.data.clips import ClipDataSource
from cpl_jax.errors import UserError
from cpl_jax.inference.rescoring import evaluate
from cpl_jax.training.launch import train
from cpl_jax.training.steps import Diverged
from support import (
    assert_same_scores,
    noise_frames,
    snapshot,
    tiny,
    write_video,
    write_video_tasks,
)


def config(data, **overrides):
    return tiny("videos", **{"data__path": data, "data__test_pattern": "/0"} | overrides)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A run over three tasks, the last without test clips, with a log of what it read when."""
    root = tmp_path_factory.mktemp("finished")
    data, run = root / "data", root / "run"
    write_video_tasks(data)
    write_video(data / "c/1.avi", noise_frames(12, seed=7))
    reads, read = [], ClipDataSource.__getitem__

    def logged(clips, index):
        results = run / "results.json"
        rows = (
            json.loads(results.read_text())["metrics"]["psnr"]["matrix"] if results.exists() else []
        )
        if clips.stride == 1:  # Training clips.
            on_disk = sorted(path.name[0] for path in (run / "cache/train").iterdir())
            reads.append((len(rows), clips.task, "".join(on_disk)))
        return read(clips, index)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ClipDataSource, "__getitem__", logged)
        results = train(config(data), run).results
    return SimpleNamespace(data=data, run=run, results=results, reads=reads)


def test_a_run_from_before_a_key_was_added_still_opens(finished, tmp_path):
    run = shutil.copytree(finished.run, tmp_path / "run")
    manifest = json.loads((run / "run.json").read_text())
    del manifest["config"]["data.classes_per_task"]
    (run / "run.json").write_text(json.dumps(manifest))
    assert train(config(finished.data), run).results == finished.results


def test_results_have_the_matrix_the_floor_and_reasons_for_nulls(finished):
    results = json.loads((finished.run / "results.json").read_text())
    assert results["tasks"] == ["a", "b", "c"]
    assert results["clips"] == [2, 2, 0]
    assert list(results["unscored"]) == ["c"]
    assert results["train_seconds"] > 0
    for scores in (results["metrics"]["psnr"], results["metrics"]["ssim"]):
        assert [[value is None for value in row] for row in scores["matrix"]] == [
            [False, False, True]
        ] * 3
        assert scores["final"] == pytest.approx(np.mean(scores["matrix"][2][:2]))
        assert scores["adapted"] not in (None, scores["final"])
    # Two frames of uniform noise differ by a variance of 2/12.
    assert results["metrics"]["psnr"]["floor"] == pytest.approx(10 * np.log10(6), abs=0.3)


def test_no_earlier_tasks_training_data_is_read_or_left_on_disk(finished):
    assert set(finished.reads) == {(0, 0, "abc"), (1, 1, "bc"), (2, 2, "c")}


def test_a_finished_run_holds_no_frame_but_its_previews(finished):
    assert {path.name for path in finished.run.iterdir()} == {
        "checkpoints",
        "content_ids.json",
        "model.safetensors",
        "previews",
        "report.html",
        "results.json",
        "run.json",
        "tensorboard",
    }
    assert sorted(path.name for path in finished.run.glob("previews/*.gif")) == [
        "1-a.gif",
        "2-b.gif",
    ]
    for name, leaf in saved_state(finished.run).items():
        assert leaf.shape[-3:] != (16, 16, 3), name


def test_tensorboard_reads_a_loss_for_each_step_and_the_scores(finished):
    events = EventAccumulator(str(finished.run / "tensorboard")).Reload()
    losses = [event.value for event in events.Scalars("world_model/loss")]
    assert len(losses) == 18
    assert losses[5] < losses[0]
    assert len(events.Scalars("world_model_replay/loss")) == 4
    column = [row[0] for row in finished.results["metrics"]["psnr"]["matrix"]]
    assert [event.value for event in events.Scalars("psnr/a")] == pytest.approx(column)


def test_a_finished_run_is_left_as_it_is_even_without_its_data(finished, tmp_path):
    before, keys = snapshot(finished.run), {"train__checkpoint_every": 50, "train__log_every": 9}
    finished.data.rename(tmp_path / "elsewhere")
    try:
        outcome = train(config(finished.data, data__cache_dir="x", **keys), finished.run)
    finally:
        (tmp_path / "elsewhere").rename(finished.data)
    assert outcome.already
    assert outcome.results == finished.results
    assert snapshot(finished.run) == before


def test_another_config_is_refused_with_the_keys_that_differ(finished):
    before = snapshot(finished.run)
    with pytest.raises(UserError) as error:
        train(config(finished.data, seed=1, model__hidden=4, train__log_every=9), finished.run)
    assert str(error.value).splitlines()[1:-1] == [
        "  seed: 0 in the run, 1 now",
        "  model.hidden: 8 in the run, 4 now",
    ]
    assert snapshot(finished.run) == before


def test_a_foreign_folder_or_a_later_format_is_refused_untouched(finished, tmp_path):
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/thesis.tex").write_text("precious")
    with pytest.raises(UserError, match="is not a run"):
        train(config(finished.data), tmp_path)
    manifest = json.loads((finished.run / "run.json").read_text())
    (tmp_path / "run.json").write_text(json.dumps(manifest | {"format_version": 99}))
    with pytest.raises(UserError, match="format version 99"):
        train(config(finished.data), tmp_path)
    assert (tmp_path / "cache/thesis.tex").read_text() == "precious"


def test_a_run_stopped_by_a_bad_file_goes_on_with_another_config(finished, tmp_path):
    data = shutil.copytree(finished.data, tmp_path / "data")
    (data / "c/2.avi").write_bytes(b"junk")
    with pytest.raises(UserError, match=r"c/2\.avi"):
        train(config(data), tmp_path / "run")
    other = {"eval__previews": False, "eval__adapt": False, "data__skip_bad": True}
    results = train(config(data, **other), tmp_path / "run").results
    assert results["metrics"]["psnr"]["matrix"] == finished.results["metrics"]["psnr"]["matrix"]
    assert results["metrics"]["psnr"]["adapted"] is None
    assert not list((tmp_path / "run").rglob("*.gif"))
    # So adaptation, which the first run did and this one did not, left the stored model alone.
    states = [saved_state(run) for run in (finished.run, tmp_path / "run")]
    np.testing.assert_equal(
        *({k: v for k, v in s.items() if k.startswith("method")} for s in states)
    )


def test_evaluate_gives_the_runs_results_adaptation_included(finished):
    assert_same_scores(evaluate(finished.run, {}), finished.results)


def test_adaptation_changes_a_prediction_and_not_the_model(finished):
    model, frames = cpl_jax.load(finished.run), noise_frames(8).reshape(2, 4, 16, 16, 3)
    plain, adapted, again = (
        model.predict(frames, horizon=2, adapt=a) for a in (False, True, False)
    )
    assert (adapted.frames != plain.frames).any()
    np.testing.assert_array_equal(again.frames, plain.frames)
    assert adapted.task == plain.task == [min(errors, key=errors.get) for errors in plain.errors]
    with pytest.raises(UserError, match="learned without any"):
        model.predict(frames, np.zeros((2, 5, 1)), horizon=2)


@pytest.mark.usefixtures("optimised")
@pytest.mark.parametrize("backbone", ["cpl", "cpl_base"])
def test_finetuning_learns_the_simulated_labs(tmp_path, backbone):
    settings = {"model__head": "change", "model__loss": "log", "train__steps_per_task": 250}
    quiet = {"train__checkpoint_every": 1000, "train__log_every": 1000, "eval__adapt": False}
    larger = {
        "data__tasks": "workshop",
        "data__max_episodes": 60,
        "model__hidden": 16,
        "eval__max_clips": 0,
    }
    config = tiny(method="finetune", model__name=backbone, **settings, **quiet, **larger)
    results = train(config, tmp_path).results
    assert results["metrics"]["psnr"]["final"] > results["metrics"]["psnr"]["floor"] + 0.5
    assert results["task_accuracy"] == {"cpl": 1, "cpl_base": None}[backbone]


def test_a_loss_that_is_not_finite_stops_the_run_at_its_last_good_checkpoint(finished, tmp_path):
    with pytest.raises(Diverged, match=r"step 2: .*not finite"):
        train(config(finished.data, train__learning_rate=1e30, train__checkpoint_every=1), tmp_path)
    state = saved_state(tmp_path)
    assert state["position.step"] == 1
    assert all(np.isfinite(leaf).all() for name, leaf in state.items() if name.startswith("method"))


def test_results_are_not_overwritten_when_the_checkpoints_are_gone(finished, tmp_path):
    run = shutil.copytree(
        finished.run, tmp_path / "run", ignore=shutil.ignore_patterns("checkpoints")
    )
    with pytest.raises(UserError, match="has results but no checkpoint"):
        train(config(finished.data), run)
    assert json.loads((run / "results.json").read_text()) == finished.results


def test_a_damaged_checkpoint_at_a_tasks_end_needs_no_data_to_fall_back(finished, tmp_path):
    run = shutil.copytree(finished.run, tmp_path / "run")
    *_, second, newest = sorted(run.glob("checkpoints/*"), key=lambda path: int(path.name))
    shutil.rmtree(newest)
    (second / "state/arrays.safetensors").write_bytes(b"cut")
    assert not train(config("gone"), run).already
    np.testing.assert_equal(
        *({k: v for k, v in saved_state(r).items() if "method" in k} for r in (run, finished.run))
    )
