"""Which files a report may overwrite."""

import base64
import io

import numpy as np
import pytest
from matplotlib.figure import Figure

from cpl_jax import cli, report, storage
from cpl_jax.errors import UserError
from cpl_jax.evaluation import previews
from cpl_jax.report import drawing, output
from support import snapshot

pytestmark = pytest.mark.usefixtures("command_line")

GENERATOR_TAG = b'<meta name="generator" content="cpl-jax">'
UNMARKED_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<link rel="icon" href="data:,">
<title>x · cpl-jax</title>
{links}
<footer>
  Written by cpl-jax 0.1.0.
"""  # noqa: E501


@pytest.fixture(autouse=True)
def _skip_plots(monkeypatch):
    monkeypatch.setattr(drawing, "svg", lambda _: b"svg")
    monkeypatch.setattr(drawing, "files", lambda _: {"pdf": b"pdf", "png": b"png"})


def render_figure(suffix, **options):
    Figure(figsize=(1, 1)).savefig(buffer := io.BytesIO(), format=suffix, **options)
    return buffer.getvalue()


def write_unmarked_output(run_directory, embeds_files):
    files = {
        "scores.csv": "Method,PSNR (dB)\r\ncpl,1.0\r\n".encode("utf-8-sig"),
        "scores.md": b"| Method | PSNR (dB) |\n",
        "scores.tex": b"% A note.\n% Needs \\usepackage{booktabs}.\n\\begin{tabular}{lr}\n",
        "steps.pdf": render_figure("pdf", metadata={"CreationDate": None}),
        "steps.png": render_figure("png"),
        "predictions.gif": previews.gif([("x", np.zeros((1, 2, 8, 8, 3), np.uint8))], 1),
    }
    (run_directory / "report_files").mkdir()
    for name, content in files.items():
        (run_directory / "report_files" / name).write_bytes(content)
    links = [
        f'<a download="{name}" href="data:x/y;base64,{base64.b64encode(content).decode()}">'
        for name, content in files.items()
        if embeds_files and not name.endswith(".png")
    ]
    (run_directory / "report.html").write_text(UNMARKED_PAGE.format(links="\n".join(links)))
    return files


def assert_refused(run_directory, conflict_path):
    expected = snapshot(run_directory)
    with pytest.raises(UserError) as error:
        report.write(run_directory)
    assert str(conflict_path) in str(error.value)
    assert snapshot(run_directory) == expected


@pytest.mark.parametrize(
    "name",
    [
        "report.html",
        "report.html/index.html",
        "report_files",
        "report_files/scores.csv",
        "report_files/steps.png",
        "report_files/episode.avi",
    ],
)
def test_a_user_file_is_refused_before_anything_is_written(run, name):
    run_directory = run("x")
    (run_directory / name).parent.mkdir(exist_ok=True)
    (run_directory / name).write_text("<!doctype html><title>notes · cpl-jax</title>")
    assert_refused(run_directory, run_directory / name.removesuffix("/index.html"))


def test_the_command_refuses_a_symbolic_link_and_names_it(run, tmp_path, capsys):
    (link := tmp_path / "index.html").symlink_to("missing.html")
    assert cli.main(["report", str(run("x")), "--output=index.html"]) == 1
    assert f"would overwrite {link}" in capsys.readouterr().err
    assert link.is_symlink()
    assert not (tmp_path / "index_files").exists()


def test_marked_output_is_replaced_unless_it_was_edited(run):
    run_directory = run("x", 20)
    files_directory = run_directory / "report_files"
    assert GENERATOR_TAG in report.write(run_directory).read_bytes()[:512]
    assert (files_directory / ".cpl-jax-output").is_file()

    (files_directory / "notes.txt").write_text("notes")
    (run("x", 23) / "previews" / previews.ARRAYS).unlink()
    report.write(run_directory)
    assert "cpl,23.0" in (files_directory / "scores.csv").read_text()
    assert not list(files_directory.glob("*.gif"))
    assert (files_directory / "notes.txt").read_text() == "notes"

    with (files_directory / "scores.tex").open("a") as file:
        file.write("% edited")
    assert_refused(run_directory, files_directory / "scores.tex")


def test_an_interrupted_write_causes_no_conflict(tmp_path, monkeypatch):
    page_path, write_whole = storage.absolute(tmp_path / "page.html"), storage.write_whole

    def write_version(content):
        output.write_report(page_path, GENERATOR_TAG, dict.fromkeys(("a.csv", "b.csv"), content))

    def interrupt_second_file(path, content):
        if path.name == "b.csv":
            raise KeyboardInterrupt
        write_whole(path, content)

    write_version(b"1")
    with monkeypatch.context() as patch:
        patch.setattr(storage, "write_whole", interrupt_second_file)
        with pytest.raises(KeyboardInterrupt):
            write_version(b"2")
    write_version(b"3")
    assert [path.read_bytes() for path in tmp_path.glob("page_files/*.csv")] == [b"3", b"3"]


@pytest.mark.parametrize("embeds_files", [False, True])
def test_unmarked_output_is_replaced(run, embeds_files):
    run_directory = run("x")
    old_files = write_unmarked_output(run_directory, embeds_files)
    assert GENERATOR_TAG in report.write(run_directory).read_bytes()
    for name, old_content in old_files.items():
        assert (run_directory / "report_files" / name).read_bytes() != old_content


def test_user_files_among_unmarked_output_are_refused(run):
    run_directory = run("x")
    files = write_unmarked_output(run_directory, embeds_files=True)
    (edited_path := run_directory / "report_files/scores.md").write_bytes(files["scores.md"] + b"!")
    assert_refused(run_directory, edited_path)
    edited_path.unlink()
    (plot_path := run_directory / "report_files/confusion.png").write_bytes(files["steps.png"])
    assert_refused(run_directory, plot_path)
