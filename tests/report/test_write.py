import json
import subprocess
import sys

import pytest
from etils import epath
from PIL import Image

import image_support
import tiny_models
from cpl_jax import cli, report
from cpl_jax.evaluation import previews
from cpl_jax.report import page, reading, sections
from cpl_jax.training.launch import train

pytestmark = pytest.mark.usefixtures("command_line")


def views(*folders):
    (comparison,) = reading.comparisons([epath.Path(folder) for folder in folders])
    return {section.name: section.views for section in sections.of(comparison)}


def test_the_command_writes_the_page_and_its_files_whatever_the_names(run, capsys):
    folder = run("x", tasks=("$\\frac$ é 日本\udcff", "_b"))
    assert cli.main(["report", str(folder)]) == 0
    assert str(folder / "report.html") in capsys.readouterr().out
    files = folder / "report_files"
    assert {"scores.csv", "scores.md", "scores.tex"} < {path.name for path in files.iterdir()}
    assert "é 日本" in (files / "tasks-psnr.csv").read_text("utf-8-sig")
    for name in ("periods-psnr", "matrix-psnr", "steps", "confusion"):
        assert (files / f"{name}.pdf").read_bytes().startswith(b"%PDF")
        assert Image.open(files / f"{name}.png").width > 300
    assert Image.open(files / "predictions.gif").n_frames == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "no run or study at"),
        (["x", "--output=x/results.json"], "must end in .html"),
        (["x", "--config.seed=1"], "takes no --config"),
        (["begun"], "has no scores"),
        (["cut"], "damaged JSON"),
    ],
)
def test_a_mistake_gets_one_message(run, capsys, arguments, message):
    run("x")
    (run("begun") / "results.json").unlink()
    (run("cut") / "results.json").write_text("{")
    assert cli.main(["report", *arguments]) == 1
    assert message in capsys.readouterr().err


def test_a_study_of_which_nothing_has_run_has_a_page(study):
    folder = study({"one": {(0, 0): None, (1, 0): "no memory"}})
    assert "failed: no memory" in report.write([folder]).read_text()
    assert "not run yet" in report.summary(folder)


def test_clips_stand_beside_their_own_truth_and_under_the_row_that_made_them(study, run):
    def columns(*folders):
        return [[name for name, _ in film.columns] for film in views(*folders)["predictions"]]

    rows = {"inferred": {(0, 0): 20}, "random": {(0, 0): 18}}
    assert columns(study(rows)) == [["Truth", "inferred", "random"]]
    assert columns(study(rows, shared_run=True)) == [["Truth", "inferred"]] * 2
    other = run("y", tasks=("b", "a"), config={"method": "ewc"})
    assert columns(run("x"), other) == [["Truth", "cpl"]] * 2


def test_corrupt_previews_are_omitted(run):
    old = run("old")
    (old / "previews" / previews.ARRAYS).write_bytes(b"PK\x03\x04")
    assert "predictions" not in views(old)


def test_help_imports_neither_jax_nor_matplotlib(request):
    code = "import sys, cpl_jax.cli; assert not {'jax', 'jinja2', 'matplotlib'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=request.config.rootpath)


def test_a_run_outlives_a_failure_to_draw_and_its_report_follows_added_tasks(tmp_path, monkeypatch):
    data, folder = (
        image_support.write(tmp_path / "data", image_support.pictures()),
        tmp_path / "run",
    )
    tiny_models.dinov2(encoder := tmp_path / "encoder")

    def learn(tasks):
        config = image_support.config(data, "fast", data__tasks=tasks, clts__encoder=encoder)
        return train(config, folder)

    with monkeypatch.context() as patch:
        patch.setattr(previews, "pack", lambda *_: 1 / 0)
        patch.setattr(page, "render", lambda *_: 1 / 0)
        assert learn("blue+green").results == json.loads((folder / "results.json").read_text())
    assert not (folder / "report.html").exists()
    assert learn("blue+green").already
    assert "red+yellow" not in (folder / "report.html").read_text()

    learn("blue+green,red+yellow")
    assert "red+yellow" in (folder / "report.html").read_text()
    assert not (folder / "report_files").exists()
    panels = views(folder)["clusters"][0].panels
    assert [panel.preview["points"].shape for panel in panels] == [(8, 2), (8, 2)]
