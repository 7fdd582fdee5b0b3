"""Previews after a task's data is deleted, and after `eval.previews=False`."""

import shutil
from unittest import mock

import numpy as np
import pytest
from etils import epath

from cpl_jax import report
from cpl_jax.config import Config
from cpl_jax.evaluation import previews
from cpl_jax.evaluation.video import VideoEvaluator
from cpl_jax.report import drawing, reading, sections
from cpl_jax.training import previewing
from cpl_jax.training.run_directory import RunDirectory
from support import snapshot


@pytest.fixture(autouse=True)
def _skip_plots(monkeypatch):
    monkeypatch.setattr(drawing, "svg", lambda _: b"svg")
    monkeypatch.setattr(drawing, "files", lambda _: {"pdf": b"pdf", "png": b"png"})


def get_prediction_views(run_directory):
    (comparison,) = reading.comparisons([epath.Path(run_directory)])
    return {section.name: section.views for section in sections.of(comparison)}.get("predictions")


def write_previews(run_directory, tasks, deleted_tasks=""):
    """Calls `previewing.write` with a model whose predicted pixels equal its count of tasks."""
    stream, parts = mock.Mock(), mock.Mock(evaluator=mock.Mock(VideoEvaluator))
    stream.manifest.tasks = list(tasks)
    stream.scored = lambda task_index: tasks[task_index] not in deleted_tasks
    parts.method.replay_sampler.return_value = None
    parts.evaluator.preview = lambda model, task_count, clips: {
        "truth": np.zeros((1, 3, 8, 8, 3), np.uint8),
        "prediction": np.full((1, 1, 8, 8, 3), task_count, np.uint8),
    }
    previewing.write(Config(), RunDirectory(run_directory), stream, parts, mock.Mock(), None)


def test_a_task_without_data_keeps_its_preview_with_its_training_period(run):
    run_directory = run("x", tasks="abcd")
    shutil.rmtree(run_directory / "previews")
    write_previews(run_directory, "a")
    write_previews(run_directory, "ab", deleted_tasks="a")
    write_previews(run_directory, "abc", deleted_tasks="ab")
    for _ in range(2):  # A resumed run repeats the call.
        write_previews(run_directory, "abcd", deleted_tasks="ac")

    films = get_prediction_views(run_directory)
    assert [(film.title, film.columns[1][0], film.columns[1][1].max()) for film in films] == [
        ("a", "after task 1: cpl", 1),
        ("b", "cpl", 4),
        ("c", "after task 3: cpl", 3),
        ("d", "cpl", 4),
    ]
    expected_note = "cpl: predicted after task 3 of 4 (c), not by the final model."
    assert [film.notes for film in films[1:3]] == [[], [expected_note]]
    assert expected_note in report.write(run_directory, files=False).read_text()


def test_previews_from_before_a_task_was_added_are_marked_as_outdated(run):
    run_directory = run("x", tasks="abc")
    shutil.copy(run("earlier") / "previews" / previews.ARRAYS, run_directory / "previews")
    assert [film.columns[1][0] for film in get_prediction_views(run_directory)] == [
        "after task 2: cpl"
    ] * 2


def test_a_clip_that_exists_only_as_a_gif_is_shown(run):
    run_directory = run("x", matrix=[[20, None], [None, 20]])
    arrays_path = run_directory / "previews" / previews.ARRAYS
    arrays_path.write_bytes(previews.pack([{}, previews.unpack(arrays_path.read_bytes())[1]]))
    (run_directory / "previews/1-a.gif").write_bytes(b"GIF89a")
    expected_note = "cpl: predicted after task 1 of 2 (a), not by the final model."
    assert get_prediction_views(run_directory)[1] == ("a", b"GIF89a", [expected_note])


def test_a_run_with_previews_disabled_shows_none(run):
    assert get_prediction_views(run("x", config={"eval.previews": False})) is None


@pytest.mark.parametrize("metric", ["psnr", "accuracy"])
def test_remove_previews_leaves_no_frame_and_keeps_the_scores(run, metric):
    run_directory = run("x", metric=metric)
    (run_directory / "previews/replay").mkdir()
    for name in ("1-a.gif", "replay/1-a.gif", f".arrays.npz.{'0' * 32}.partial"):
        (run_directory / "previews" / name).write_bytes(b"frames")
    page_path = report.write(run_directory)
    assert "data:image/png" in page_path.read_text()

    previewing.remove_previews(RunDirectory(run_directory))
    assert not (run_directory / "previews").exists()
    assert "data:image/png" not in page_path.read_text()
    assert "data:image/gif" not in page_path.read_text()
    assert 'id="scores"' in page_path.read_text()
    assert [*run_directory.rglob("*.gif"), *run_directory.rglob("clusters-*")] == []
    assert (run_directory / "report_files/scores.csv").exists()

    report.write(run_directory)
    expected = snapshot(run_directory)
    previewing.remove_previews(RunDirectory(run_directory))
    assert snapshot(run_directory) == expected


def test_remove_previews_keeps_user_files(run):
    run_directory = run("x")
    (run_directory / "report_files").mkdir()
    names = ("previews/notes.txt", "report.html", "report_files/predictions.gif")
    for name in names:
        (run_directory / name).write_text('<section id="predictions">')
    expected = snapshot(run_directory)
    del expected[run_directory / "previews" / previews.ARRAYS]
    previewing.remove_previews(RunDirectory(run_directory))
    assert snapshot(run_directory) == expected
