import os
import subprocess
import sys

import pytest

from cpl_jax import cli
from cpl_jax.cli.flags import overrides
from cpl_jax.training.host import use_cpu_cores
from support import flags

pytestmark = pytest.mark.usefixtures("command_line")


def test_a_run_reports_progress_and_scores_and_a_second_call_says_it_is_finished(tmp_path, capsys):
    command = ["train", "--config=demo:debug", *flags(eval__adapt=False)]
    assert cli.main(command) == 0
    first = capsys.readouterr()
    assert cli.main(command) == 0
    second = capsys.readouterr()

    assert (tmp_path / "runs/demo/results.json").exists()
    assert "\r" not in first.err
    line = next(line for line in first.err.splitlines() if "rink (2/3), world model 6/6" in line)
    assert all(word in line for word in ("loss", "clips/s", "left"))
    assert "floor (last frame)" in first.out
    assert "only real frames are a few test clips" in first.out
    assert "eval.previews=False" in first.out
    assert second.out == first.out.replace("is finished", "is already finished")
    assert second.err == ""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--config=robonet"], "github.com/SudeepDasari/RoboNet"),
        (["--config=kth"], "--config.data.path=DIRECTORY"),
        (["--config=kth", "--config.data.path=nowhere"], "nowhere does not exist"),
        (["--config=videos", "--config.data.path=."], "holds no episodes"),
        (["--config=demo", "--config.data.tasks=ring"], "did you mean 'rink'"),
        (["--config=demo", "--config.method=magic"], "unknown method 'magic'"),
        (["--config=demo", "--config.model.name=magic"], "unknown model.name 'magic'"),
        (["--config=cifar10"], "data.path is not set"),
        (["--config=images", "--config.data.path=."], "fewer than two classes"),
        (["--config=images", "--config.method=cpl"], "does not learn from images"),
        (["--config=demo", "--config.method=clts"], "does not learn from video"),
        (["--config=demo", "--config.sed=1"], "unknown config key 'sed'"),
        (["--config=demo", "--seed=1"], "unknown argument '--seed=1'"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing_behind(tmp_path, capsys, arguments, message):
    assert cli.main(["train", *arguments]) == 1
    error = capsys.readouterr().err
    assert error.startswith("error: ")
    assert message in error
    assert len(error.splitlines()) <= 4
    assert not list(tmp_path.iterdir())


def test_flags_take_the_forms_of_ml_collections():
    given = ["--config.a.b=x=y", "--config.c", "3", "--config.d", "--noconfig.e", "--config.f="]
    assert overrides(given) == {"a.b": "x=y", "c": "3", "d": "true", "e": "false", "f": ""}


@pytest.mark.parametrize(
    "arguments",
    [
        ["train", "--config=demo", "--config.sed=1"],
        ["train", "--config=demo", "--config.method=magic"],
        ["train", "--config=demo", "--config.data.format=magic"],
        ["train", "--config=robonet", "--workdir=nowhere"],
        ["train", "--config=cifar10", "--workdir=nowhere", "--config.data.path=nowhere"],
        ["study", "--config=ablation", "--config.data.format=magic"],
    ],
)
def test_a_config_is_refused_without_importing_jax(request, arguments):
    code = f"import sys, cpl_jax.cli; print(cpl_jax.cli.main({arguments}), 'jax' in sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code], cwd=request.config.rootpath)
    assert output.strip() == b"1 False"


def test_training_does_not_import_pytorch(request):
    code = "import sys, cpl_jax.training.launch; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=request.config.rootpath, check=True)


@pytest.mark.parametrize(
    ("environment", "batch_size", "expected"),
    [
        ({}, 16, "4"),
        ({}, 6, "3"),
        ({}, 7, "1"),
        ({"JAX_NUM_CPU_DEVICES": "8"}, 6, "8"),
        ({"XLA_FLAGS": "--xla_force_host_platform_device_count=2"}, 16, None),
    ],
)
def test_cores_become_devices_unless_the_user_chose(monkeypatch, environment, batch_size, expected):
    monkeypatch.setattr(os, "environ", dict(environment))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(6), raising=False)
    use_cpu_cores(batch_size)
    assert os.environ.get("JAX_NUM_CPU_DEVICES") == expected
