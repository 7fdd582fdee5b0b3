"""Directories that commit 88b7b6e wrote. `write_version_1.py` describes them."""

import json
import re
import shutil
import tarfile
from pathlib import Path

import h5py
import numpy as np
import pytest

import cpl_jax
from cpl_jax import cli
from cpl_jax.data.hashing import hash_json
from cpl_jax.inference.rescoring import evaluate
from support import assert_same_scores, noise_frames, snapshot

ARCHIVE = Path(__file__).with_name("version_1.tar.xz")
RUNS = ["specialists", "cpl", "baseline", "clts"]
NEXT_TASKS = {
    "specialists": ("robots", [], "crane"),
    "cpl": ("robonet", ["--config.data.tasks=google,penn,stanford"], "stanford"),
    "baseline": ("kth", ["--config.data.tasks=boxing,running,walking"], "walking"),
    "clts": ("images", [], "eel+fox"),
}


@pytest.fixture(autouse=True)
def extract_archive(command_line, tmp_path):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")


def read_json(path):
    return json.loads(Path(path).read_text())


def run_command(name, *flags):
    return cli.main([*read_json("commands.json")[name], f"--workdir=runs/{name}", *flags])


def assert_same_results(actual, expected):
    keys = expected.keys() - {"train_seconds"}
    assert_same_scores(*({key: each[key] for key in keys} for each in (actual, expected)), 2e-3)


def assert_same_prediction(run, name):
    arguments = dict(np.load(f"expected/{name}.npz"))
    expected, prediction = arguments.pop("output"), cpl_jax.load(run).predict(**arguments)
    if name == "clts":
        assert prediction.labels == expected.tolist()
    else:
        np.testing.assert_allclose(np.int16(prediction.frames), expected, atol=1)
        assert (prediction.frames != expected).mean() < 0.01


def test_no_file_has_an_absolute_path(tmp_path):
    for path, content in snapshot(tmp_path).items():
        assert not re.search(rb"[\s\"'=]/(tmp|home|root|work|Users)/", content), path


@pytest.mark.parametrize("run", [*RUNS, "export"])
def test_a_run_predicts_evaluates_and_reports_as_it_did_and_is_not_changed(run):
    name, before = "specialists" if run == "export" else run, snapshot(Path("runs"))
    assert_same_prediction(f"runs/{run}", name)
    assert_same_results(evaluate(f"runs/{run}", {}), read_json(f"expected/{name}.json"))
    assert cli.main(["report", f"runs/{run}", "--output=page.html"]) == 0
    assert read_json(f"runs/{run}/results.json")["tasks"][0] in Path("page.html").read_text()
    assert cli.main(["export", f"runs/{run}", "--output=copy"]) == 0
    assert snapshot(Path("runs")) == before


def test_a_run_reads_a_recording_as_it_did_in_training():
    """Version 1 turned this mirrored video upside down, and took `frame_id` for an action."""
    arguments = ["data/robots/arm/take0.mp4", "--observed=5", "--output=future.npy"]
    assert cli.main(["predict", "runs/specialists", *arguments]) == 0
    np.testing.assert_allclose(
        np.int16(np.load("future.npy")), np.load("expected/take0.npy"), atol=1
    )


@pytest.mark.parametrize("deleted", ["data", "runs/cpl/cache"])
def test_an_interrupted_run_ends_as_it_would_have(deleted):
    shutil.rmtree(deleted)
    assert run_command("cpl") == 0
    assert_same_results(read_json("runs/cpl/results.json"), read_json("expected/cpl_resumed.json"))


@pytest.mark.parametrize("name", RUNS)
def test_a_run_resumes_and_takes_a_new_task(name):
    directory, flags, task = NEXT_TASKS[name]
    assert run_command(name) == 0
    before = read_json(f"runs/{name}/results.json")
    shutil.copytree(f"next/{directory}", f"data/{directory}", dirs_exist_ok=True)
    assert run_command(name, *flags) == 0

    after, manifest = (read_json(f"runs/{name}/{file}.json") for file in ("results", "run"))
    assert (after["tasks"], after["unscored"]) == ([*before["tasks"], task], {})
    for metric, scores in after["metrics"].items():
        assert scores["matrix"][:2] == [[*row, None] for row in before["metrics"][metric]["matrix"]]
        if name != "clts":  # The same test clips, with the same preprocessing.
            assert scores["task_floors"][:2] == pytest.approx(
                before["metrics"][metric]["task_floors"]
            )
    assert (manifest["format_version"], manifest["config"]["data.resize"]) == (2, "antialiased")
    assert [task["reader_version"] for task in manifest["tasks"]] == [1, 1, 2]
    widths = {"specialists": [[3], [3], [2]], "cpl": [[5], [4], [5]]}.get(name, [[]] * 3)
    assert [task["actions"]["widths"] for task in manifest["tasks"]] == widths


def test_a_file_that_was_skipped_as_unreadable_stays_skipped():
    with h5py.File(path := Path("data/robots/arm/demo.hdf5"), "w") as file:
        file["data/demo_0/obs/image"] = noise_frames(9)
        file["data/demo_0/actions"] = np.zeros((9, 3))
    manifest = read_json("runs/specialists/run.json")
    mark = hash_json("arm/demo.hdf5")[:12] + hash_json(["", [path.stat().st_size]])[:6]
    manifest["tasks"][0]["episodes"] += f" {mark}"
    Path("runs/specialists/run.json").write_text(json.dumps(manifest))
    assert run_command("specialists") == 0
    episodes = read_json("runs/specialists/run.json")["tasks"][0]["episodes"]
    assert [name for name, split, *_ in episodes if split == "skipped"] == ["arm/demo.hdf5/demo_0"]


def test_moved_training_files_are_not_scored_and_a_renamed_task_is_recognized(capsys):
    Path("data/robots/cart").rename("data/robots/trolley")
    assert run_command("specialists") == 0
    assert "trolley holds the same data as task 'cart'" in capsys.readouterr().err

    Path("data/robots/trolley").rename("data/robots/cart")
    Path("data/robots/arm/done").mkdir()
    for name, split, *_ in read_json("runs/specialists/run.json")["tasks"][0]["episodes"]:
        for suffix in (".mp4", ".csv") if split != "test" else ():
            Path("data/robots", name).with_suffix(suffix).move_into("data/robots/arm/done")
    # The export still knows its episodes only by their paths and sizes.
    assert_same_results(evaluate("runs/export", {}), read_json("expected/specialists.json"))


def test_a_study_reports_and_runs_its_remaining_cell_as_it_would_have():
    assert cli.main(["report", "runs/study"]) == 0
    finished = Path("runs/study/outcomes/PredRNN/order0-seed0.json").read_bytes()
    for _ in range(2):
        assert run_command("study") == 0
    assert Path("runs/study/outcomes/PredRNN/order0-seed0.json").read_bytes() == finished
    actual = read_json("runs/study/outcomes/PredRNN/order0-seed1.json")["results"]
    assert_same_results(actual, read_json("expected/study_resumed.json")["results"])
    Path("data/kth/person01_boxing_d1_uncomp.avi").unlink()
    assert run_command("study") == 1
