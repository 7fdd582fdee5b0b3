"""Config overrides among the other arguments of each command."""

import pytest

from cpl_jax import cli
from cpl_jax.cli.flags import split_overrides

pytestmark = pytest.mark.usefixtures("command_line")

# The function that runs each command, its arguments, and their expected parsed values.
COMMANDS = {
    "train": ("train._run", ["--config=demo"], {"config": "demo"}),
    "inspect": ("inspect._run", ["--config=demo"], {"config": "demo"}),
    "study": ("study._run", ["--config=kth", "--list"], {"config": "kth", "list": True}),
    "evaluate": ("evaluate._run", ["my run"], {"workdir": "my run"}),
    "predict": ("predict._run", ["run", "in", "--output=o"], {"workdir": "run", "input": "in"}),
    "report": ("report._run", ["a", "b"], {"paths": ["a", "b"]}),
    "export": ("convert._export", ["run", "--output=o"], {"workdir": "run"}),
    "import": ("convert._import", ["file", "--output=o"], {"checkpoint": "file"}),
}


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    ("override", "expected_overrides"),
    [
        (["--config.data.path=my videos"], {"data.path": "my videos"}),
        (["--config.data.path", "my videos"], {"data.path": "my videos"}),
        (["--config.eval.adapt"], {"eval.adapt": "true"}),
        (["--config.eval.adapt", "False"], {"eval.adapt": "False"}),
    ],
)
def test_override_is_parsed_at_every_position(monkeypatch, command, override, expected_overrides):
    function_name, arguments, expected_arguments = COMMANDS[command]
    calls = []
    monkeypatch.setattr(f"cpl_jax.cli.{function_name}", lambda *call: calls.append(call))
    for index in range(len(arguments) + 1):
        assert cli.main([command, *arguments[:index], *override, *arguments[index:]]) == 0
        namespace, overrides = calls.pop()
        assert overrides == expected_overrides
        assert {name: getattr(namespace, name) for name in expected_arguments} == expected_arguments


def test_arguments_after_double_dash_are_not_overrides():
    arguments = ["--config.seed", "1", "evaluate", "--", "--config.run"]
    assert split_overrides(arguments) == ({"seed": "1"}, ["evaluate", "--", "--config.run"])
