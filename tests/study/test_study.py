import json
import shutil

import pytest

import image_support
from cpl_jax import cli
from cpl_jax.study import design, runner
from cpl_jax.study.plan import Plan
from cpl_jax.training import choices
from cpl_jax.training.lease import InUse
from support import snapshot

pytestmark = pytest.mark.usefixtures("command_line")

STUDY = """
from cpl_jax.study import Row, Study

def get_study():
    rates = {"train.learning_rate": [0, 0.01, 1e30]}
    rows = [
        Row("tuned", {"method": "joint"}, rates),
        Row("given", {"method": "joint", "eval.task": "given"}, rates),
        Row("broken", {"method": "finetune", "data.path": "missing"}),
    ]
    return Study("Colours", "images:debug", rows, SETTINGS, seeds=[3], orders=2)
"""


@pytest.fixture
def command(tmp_path):
    data = image_support.write(tmp_path / "data", image_support.pictures())
    settings = image_support.TINY | {"data.path": str(data), "eval.previews": False}
    settings |= {"train.steps_per_task": 40, "train.checkpoint_every": 999, "train.log_every": 99}
    (tmp_path / "mine.py").write_text(f"SETTINGS = {settings}\n{STUDY}")
    return ["study", "--config=mine.py"]


def test_a_study_tunes_shares_runs_survives_a_failure_and_resumes(
    command, tmp_path, capsys, monkeypatch
):
    trained, train, folder = [], runner.train, tmp_path / "studies/mine"

    def watched(config, run):
        trained.append(str(run.relative_to(folder)))
        if len(trained) == 1:
            raise InUse("another job has it")
        return train(config, run)

    monkeypatch.setattr(runner, "train", watched)
    monkeypatch.setattr(runner, "_WAIT_SECONDS", 0)
    assert cli.main([*command, "--list"]) == 0
    assert capsys.readouterr().out.splitlines()[2:5] == [
        "2\ttuned, trying train.learning_rate=1e+30",
        "3\ttuned / given, order 0, seed 3",
        "4\tbroken, order 0, seed 3",
    ]
    assert cli.main([*command, "--cell=1"]) == 0
    assert trained == ["tuning/tuned/0_01"] * 2

    assert cli.main(command) == 1
    printed = capsys.readouterr()
    assert "outcomes/broken/order1-seed3.json" in printed.err.partition("these failed")[2]
    assert trained.count("tuning/tuned/0_01") == 2
    assert sorted(p.name for p in (folder / "runs").iterdir()) == ["tuned"]
    outcomes = {
        (cell["row"], cell["order"]): json.loads((folder / cell["outcome"]).read_text())
        for cell in json.loads((folder / "study.json").read_text())["cells"]
    }
    assert "missing" in outcomes["broken", 0]["error"]
    assert outcomes["given", 1]["chosen"] == {"train.learning_rate": 0.01}
    tuned, given, turned = (
        outcomes[k]["results"] for k in [("tuned", 0), ("given", 0), ("tuned", 1)]
    )
    assert (tuned["split"], tuned["task_choice"], given["task_choice"]) == (
        "test",
        "inferred",
        "given",
    )
    assert tuned["metrics"]["accuracy"]["final"] == 1
    assert turned["tasks"] == tuned["tasks"][::-1]
    trial = json.loads((folder / "outcomes/tuning/tuned/0_01.json").read_text())
    assert trial["results"]["split"] == "validation"
    assert "tuned" in printed.out
    assert (folder / "report.html").exists()
    assert cli.main(["evaluate", str(folder / "tuning/tuned/0_01")]) == 0
    assert not (folder / "cache").exists()

    trained.clear()
    assert cli.main([*command, "--rows", "Given"]) == 0
    assert trained == []
    assert cli.main([*command, "--rows", "given", "--seeds", "4", "--orders=1"]) == 0
    assert set(trained) == {"runs/tuned/order0-seed4"}
    assert "decoded data stays" in capsys.readouterr().out

    # Scores of other settings or other data are neither passed off as these, nor lost.
    before = snapshot(folder)
    assert cli.main([*command, "--rows", "broken", "--config.train.batch_size=4"]) == 1
    assert "train.batch_size: 8 in the study, 4 now" in capsys.readouterr().err
    next((tmp_path / "data").rglob("*.png")).unlink()
    assert cli.main(command) == 1
    assert "the files in data.path" in capsys.readouterr().err
    assert snapshot(folder) == before
    shutil.rmtree(tmp_path / "data")
    assert cli.main([*command, "--rows", "given"]) == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--config=nothing"], "the shipped studies are: ablation"),
        (["--config=kth:huge"], "unknown preset 'huge'"),
        (["--config=kth", "--rows", "SVD"], "did you mean 'SVG'"),
        (["--config=kth", "--cell=999"], "out of range"),
        (["--config=kth", "--seeds", "1", "1"], "'seed 1' twice"),
        (["--config=kth", "--config.seed=1"], "--seeds"),
        (["--config=kth", "--stream=images"], "does not learn from images"),
        (["--config=kth", "--workdir=.."], "is not a study"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, capsys, arguments, message):
    assert cli.main(["study", *arguments]) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("preset", ["paper", "small"])
@pytest.mark.parametrize(
    ("name", "rows", "runs"),
    [
        ("robonet", 9, 9),
        ("robonet_action_free", 9, 9),
        ("kth", 8, 8),
        ("ablation", 5, 3),
        ("robonet_orders", 1, 4),
        ("kth_orders", 1, 4),
        ("methods", 7, 6),
        ("cifar10", 3, 3),
        ("cifar100", 3, 3),
        ("tiny_imagenet", 3, 3),
    ],
)
def test_a_shipped_study_has_the_rows_of_its_table(name, rows, runs, preset):
    plan = Plan(design.load(f"{name}:{preset}"), {})
    assert len(plan.study.rows) == rows
    assert len([cell for cell in plan.cells if cell.seed == 0]) == runs
    for row in plan.study.rows:
        choices.check(config := plan.config(row))
        assert config.eval.adapt == (row.name == "CPL-full")
        assert bool(plan.trials_of(row)) == (config.method in ("ewc", "lwf"))
