"""What a table says besides its numbers: variants, costs, partial means and the floor."""

import csv
import io
import json
import shutil

import pytest
from etils import epath

from cpl_jax import report
from cpl_jax.methods import IMAGE_METHODS, METHODS
from cpl_jax.report import charts, drawing, formats, reading, sections, tables
from cpl_jax.report.variants import describe_variant
from cpl_jax.study import design
from cpl_jax.study.plan import Plan

PARTIAL_MATRIX = [[20, None], [None, 20]]


@pytest.fixture(autouse=True)
def _skip_plots(monkeypatch):
    monkeypatch.setattr(drawing, "svg", lambda _: b"svg")


@pytest.fixture
def write_study(tmp_path, run):
    """Writes a shipped study's real manifest, with synthetic results for seed 0."""

    def write(spec, overrides=(), **result_fields):
        plan = Plan(design.load(spec), dict(overrides))
        directory = tmp_path / "study"
        for cell in (cell for cell in plan.cells if cell.seed == 0):
            for row in cell.rows:
                config = plan.config(row)
                settings = plan.settings(row) | {"clts.encoder": config.clts.encoder}
                metric = "accuracy" if config.data.is_images else "psnr"
                run_directory = run(f"study/{cell.run}", 0.903, "ab", metric, 0.1, settings)
                results = json.loads((run_directory / "results.json").read_text()) | result_fields
                outcome_path = directory / cell.outcome(row)
                outcome_path.parent.mkdir(parents=True, exist_ok=True)
                outcome_path.write_text(json.dumps({"results": results}))
        (directory / "study.json").write_text(json.dumps(plan.manifest("study")))
        return directory

    return write


def read_comparison(*directories):
    (comparison,) = reading.comparisons(list(map(epath.Path, directories)))
    return comparison


def read_csv_rows(*directories):
    content = formats.as_csv(tables.scores(read_comparison(*directories)))
    return {row["Method"]: row for row in csv.DictReader(io.StringIO(content))}


def select_columns(row, *headings):
    return [row[heading] for heading in headings]


def test_the_features_variant_is_named_and_separated_from_the_papers_figure(write_study):
    directory = write_study("cifar10:fast")
    rows = read_csv_rows(directory)
    headings = ("Accuracy (%)", "Paper's Accuracy (%)", "Pretrained models", "Label budget")
    assert {name: select_columns(rows[name], *headings) for name in list(rows)[:5]} == {
        "Fine-tuning": ["90.3", "", "DINOv2-small", "all labels"],
        "CLTS": ["90.3", "", "DINOv2-small", "64 labels per task"],
        "Joint": ["90.3", "", "DINOv2-small", "all labels"],
        "Floor (chance)": ["10.0", "", "", ""],
        "CLTS (paper only)": [
            *("", "32.27"),
            *("BLIP, Stable Diffusion, VGG19", "one labelled batch per task"),
        ],
    }
    expected = "clts features variant; pretrained DINOv2-small; 64 labels per task"
    comparison = read_comparison(directory)
    for table in (
        tables.scores(comparison),
        tables.transfer(comparison, "accuracy"),
        tables.by_task(comparison, "accuracy"),
        tables.kept(comparison),
    ):
        for format_table in (formats.text, formats.markdown, formats.latex):
            lines = format_table(table).splitlines()
            assert expected in next(x for x in lines if x.lstrip("| ").startswith("CLTS"))
    assert f"CLTS: {expected}." in charts.periods(comparison, "accuracy", 0).notes
    assert (
        f'CLTS <small class="variant">{expected}'
        in report.write(directory, files=False).read_text()
    )


@pytest.mark.parametrize(
    ("spec", "overrides", "row_name", "expected"),
    [
        ("cifar10:paper", {}, "CLTS", ["clts captions variant", "32.27"]),
        (
            "cifar10:paper",
            {"eval.task": "given"},
            "CLTS",
            ["clts captions variant, task given", ""],
        ),
        ("cifar10:small", {}, "CLTS", ["clts decoders variant", ""]),
        ("kth_orders:paper", {}, "CPL-full", ["cpl on cpl, adapted", "28.93"]),
        ("kth_orders:small", {}, "CPL-full", ["cpl on cpl, change head, log loss, adapted", ""]),
    ],
)
def test_only_the_published_variant_shares_a_row_with_the_papers_figure(
    write_study, spec, overrides, row_name, expected
):
    rows = read_csv_rows(write_study(spec, overrides))
    paper_heading = next(heading for heading in rows[row_name] if heading.startswith("Paper's"))
    assert select_columns(rows[row_name], "Variant", paper_heading) == expected
    assert (f"{row_name} (paper only)" in rows) == (not expected[1])


def test_the_encoder_is_read_from_the_runs(write_study):
    directory = write_study("cifar10:fast", {"clts.encoder": "/models/dinov2-base/"})
    assert read_csv_rows(directory)["CLTS"]["Pretrained models"] == "DINOv2 (dinov2-base)"
    shutil.rmtree(directory / "runs")
    assert read_csv_rows(directory)["CLTS"]["Pretrained models"] == "DINOv2"


def test_runs_with_different_encoders_are_not_averaged(run):
    config = {"method": "clts", "clts.variant": "features"}
    small = run("x", 0.5, metric="accuracy", config=config)
    base = run("y", 0.7, metric="accuracy", config=config | {"seed": 1, "clts.encoder": "a/base"})
    rows = list(read_csv_rows(small, base).values())[:2]
    assert [select_columns(row, "Accuracy (%)", "Pretrained models") for row in rows] == [
        ["50.0", "DINOv2-small"],
        ["70.0", "DINOv2 (base)"],
    ]


def test_only_a_custom_method_has_unknown_pretrained_models():
    for data_format, methods in (("videos", METHODS), ("images", IMAGE_METHODS)):
        for method in (*methods, "custom"):
            variant = describe_variant({"data.format": data_format, "method": method})
            assert (variant.pretrained_models == "unknown") == (method == "custom")


def test_memory_counts_every_part_and_is_blank_for_joint_training(write_study):
    kept_bytes = {"models": 1_000_000, "buffer": 2_500, "statistics": 600_000}
    rows = read_csv_rows(write_study("cifar10:paper", kept_bytes=kept_bytes))
    headings = ("Memory (MB)", "Kept per task (bytes)", "Remarks")
    assert select_columns(rows["CLTS"], *headings) == ["1.6025", "1500.0", ""]
    assert rows["CLTS"]["Of which buffer (MB)"] == "0.0025"
    assert select_columns(rows["Joint"], *headings) == ["", "", "keeps all training data"]


@pytest.mark.parametrize("is_excluded", [False, True])
def test_a_time_that_may_include_encoding_is_marked(write_study, is_excluded):
    fields = {"train_seconds_exclude_encoding": True} if is_excluded else {}
    summary = report.summary(write_study("cifar10:fast", train_seconds=0.42, **fields))
    clts_line = summary.splitlines()[2]
    assert "0.4 s" in clts_line
    assert ("time may include encoding" in clts_line) == (not is_excluded)
    assert ("Training time excludes the encoding" in summary) == is_excluded


def test_a_partial_mean_names_its_tasks_and_joins_no_complete_mean(run):
    partial = run("x", matrix=PARTIAL_MATRIX, forgetting=None, backward_transfer=None)
    comparison = read_comparison(partial)
    assert sections.of(comparison)[0].text.startswith("The mean over 1 of 2 tasks (b),")
    assert charts.steps(comparison).notes[0] == "Means over 1 of 2 tasks (b)."
    for table in (tables.scores(comparison), tables.transfer(comparison, "psnr")):
        assert [line.remarks for line in table.lines] == [["mean over 1 of 2 tasks (b)"]] * 2
    assert "over all tasks." not in report.summary(partial)

    both = read_comparison(partial, run("y", config={"seed": 1}))
    assert tables.scores(both).notes[0] == (
        "Final scores and floors are means over 1 of 2 tasks (b) for cpl (unscored=a); "
        "over all tasks for cpl (unscored=none)."
    )


def test_a_score_below_the_floor_is_marked_for_a_mean_a_run_and_an_order(study):
    scores = {"low": (10, 12), "mixed": (14, 20), "equal": (15, 15 - 1e-7)}
    directory = study({name: {(0, 0): a, (1, 0): b} for name, (a, b) in scores.items()})
    rows = read_csv_rows(directory)
    assert [rows[name]["Remarks"] for name in scores] == [
        "below the floor in PSNR",
        "below the floor in PSNR (1 of 2 runs)",
        "",
    ]
    assert report.summary(directory).splitlines()[1].endswith("below the floor in PSNR")
    html = report.write(directory, files=False).read_text()
    assert 'low <small class="remark">below the floor in PSNR</small>' in html
    order_lines = tables.orders(read_comparison(directory)).lines
    assert [bool(line.remarks) for line in order_lines[3:5]] == [True, False]


def test_each_row_and_task_is_compared_with_its_own_floor(run):
    comparison = read_comparison(
        run("x", 14, adapted=16, matrix=[[0, 0], [10, 18]]),
        run("y", 14, floor=12, config={"method": "ewc"}),
    )
    assert [(line.entries[0], line.remarks) for line in tables.scores(comparison).lines[:3]] == [
        ("cpl", ["below the floor in PSNR"]),
        ("cpl, adapted", []),
        ("ewc", []),
    ]
    assert tables.by_task(comparison, "psnr").lines[0].remarks == ["below the floor on a"]
