"""`cpl-jax evaluate`."""

import argparse
import json
from collections.abc import Mapping

from cpl_jax import stopping
from cpl_jax.cli import flags
from cpl_jax.config import freeze
from cpl_jax.training import host


def add_to(commands: flags.Commands) -> None:
    """Adds the command and its flags."""
    parser = flags.command(commands, "evaluate", "score a run, and print the scores as JSON", _run)
    parser.add_argument("workdir", metavar="RUN")
    parser.epilog = "If the data has moved, say where to with --config.data.path=FOLDER"


def _run(arguments: argparse.Namespace, overrides: Mapping[str, str]) -> None:
    from cpl_jax.training.run_directory import with_model

    run, _ = with_model(arguments.workdir)
    host.prepare(freeze(run.settings | dict(overrides)).eval.batch_size)
    from cpl_jax.inference.rescoring import evaluate

    with stopping.listening():  # A signal then unwinds the stack, which deletes decoded frames.
        results = evaluate(arguments.workdir, overrides)
    print(json.dumps(results, indent=1, allow_nan=False))
