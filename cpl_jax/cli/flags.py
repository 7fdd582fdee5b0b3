"""What the commands share, and `--config.KEY=VALUE` in the forms that ml-collections accepts."""

import argparse
from collections.abc import Callable, Mapping, Sequence

from cpl_jax.config.loading import BOOLEANS, get_key_types
from cpl_jax.errors import UserError

type Commands = argparse._SubParsersAction[argparse.ArgumentParser]


def command(
    commands: Commands,
    name: str,
    summary: str,
    run: Callable[[argparse.Namespace, Mapping[str, str]], None],
) -> argparse.ArgumentParser:
    """Adds a command, which `run` carries out with its flags and the config's overrides."""
    description = f"{summary[0].upper()}{summary[1:]}."
    parser = commands.add_parser(name, help=summary, description=description, allow_abbrev=False)
    parser.set_defaults(run=run)
    return parser


def add_config(parser: argparse.ArgumentParser, kind: str = "config such as demo") -> None:
    """Adds `--config`."""
    parser.add_argument(
        "--config",
        required=True,
        help=f"a file, or the name of a shipped {kind}; then, optionally, :PRESET",
    )
    parser.epilog = "Set any config key with --config.KEY=VALUE, as in --config.data.path=videos/"


def count(text: str) -> int:
    """Returns a flag's value, a whole number from 1 on."""
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"{number} is less than 1")
    return number


def split_overrides(arguments: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """Returns the config overrides by dotted key, and the remaining arguments in their order.

    The forms are `--config.KEY=VALUE`, `--config.KEY VALUE`, `--config.KEY` for true and
    `--noconfig.KEY` for false. Call this before argparse, which treats the VALUE of the second
    form, and any unknown flag that contains a space, as a positional argument.
    """
    values, remaining, queue = {}, [], list(arguments)
    while queue and queue[0] != "--":
        argument = queue.pop(0)
        name, equals, value = argument.partition("=")
        key = name.partition(".")[2]
        if name.startswith("--noconfig.") and not equals:
            values[key] = "false"
        elif not name.startswith("--config."):
            remaining.append(argument)
        elif equals:
            values[key] = value
        else:
            values[key] = queue.pop(0) if queue and _is_value_of(key, queue[0]) else "true"
    return values, remaining + queue


def _is_value_of(key: str, argument: str) -> bool:
    """Returns whether the `argument` after `--config.KEY` is the value of `key`.

    A boolean key needs no value, so a positional argument may follow it.
    """
    if get_key_types().get(key) is bool:
        return argument.lower() in BOOLEANS
    return not argument.startswith("--")


def reject_unknown_arguments(arguments: Sequence[str]) -> None:
    """Raises `UserError` unless `arguments`, which no parser has recognized, is empty."""
    if arguments:
        raise UserError(
            f"unknown argument {arguments[0]!r}; config keys are set as --config.KEY=VALUE"
        )


def overrides(flags: Sequence[str]) -> dict[str, str]:
    """Returns the overrides by dotted key. Raises `UserError` if `flags` has other arguments."""
    values, remaining = split_overrides(flags)
    reject_unknown_arguments(remaining)
    return values
