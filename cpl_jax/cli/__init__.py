"""The `cpl-jax` command: flags in, an exit code out."""

import argparse
import logging
import sys
import traceback
from collections.abc import Sequence

from cpl_jax import __version__
from cpl_jax.cli import convert, evaluate, flags, inspect, predict, report, study, train
from cpl_jax.errors import CRASHED, exit_code, format_error, is_expected_error
from cpl_jax.stopping import Stopped


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command. A mistake of the user's ends in one message, without a traceback."""
    parser = argparse.ArgumentParser(prog="cpl-jax", description="Continual learning in JAX.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (inspect, train, study, evaluate, predict, report, convert):
        module.add_to(commands)
    overrides, remaining = flags.split_overrides(sys.argv[1:] if argv is None else argv)
    arguments, unknown_arguments = parser.parse_known_args(remaining)

    log, handler = logging.getLogger("cpl_jax"), logging.StreamHandler()
    log.setLevel(logging.INFO)
    log.handlers, log.propagate = [handler], False
    logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax logs the errors that it raises.
    try:
        flags.reject_unknown_arguments(unknown_arguments)
        arguments.run(arguments, overrides)
    except Stopped as stop:
        print(stop, file=sys.stderr)
        return stop.code
    except KeyboardInterrupt:
        print("interrupted; the same command resumes a run", file=sys.stderr)
        return 130
    except Exception as error:
        if is_expected_error(error):
            print(f"error: {format_error(error)}", file=sys.stderr)
            return exit_code(error)
        traceback.print_exc()  # A bug, or memory exhaustion.
        return CRASHED
    return 0
