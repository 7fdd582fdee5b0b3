"""`cpl-jax inspect`."""

import argparse
import json
from collections.abc import Mapping

from cpl_jax import output_files, stopping, storage
from cpl_jax.cli import flags
from cpl_jax.config import load
from cpl_jax.errors import UserError, some

_CONTACT_SHEET = "contact_sheet.png"


def add_to(commands: flags.Commands) -> None:
    """Adds the command and its flags."""
    parser = flags.command(commands, "inspect", "show what training would make of the data", _run)
    flags.add_config(parser)
    parser.add_argument(
        "--output", help=f"the contact sheet (default: {_CONTACT_SHEET}; with --json, none)"
    )
    parser.add_argument("--json", action="store_true", help="print JSON, and nothing else")


def _run(arguments: argparse.Namespace, overrides: Mapping[str, str]) -> None:
    name = arguments.output or _CONTACT_SHEET
    config, output = load(arguments.config, overrides), storage.absolute(name)
    if output.suffix.lower() != ".png":
        raise UserError(f"--output={arguments.output} must end in .png")
    if has_sheet := bool(arguments.output or not arguments.json):
        output_files.require_writable(output)
    from cpl_jax.data.inspection import inspect_data

    with stopping.listening():  # A signal then unwinds the stack, which deletes decoded frames.
        inspection = inspect_data(config)
    print(json.dumps(inspection.summary, indent=1) if arguments.json else inspection.text)
    if inspection.contact_sheet and has_sheet:
        output_files.write_output(output, inspection.contact_sheet)
        if not arguments.json:
            print(f"\nThe contact sheet, which shows real data, is {name}.")
    if inspection.errors:
        raise UserError(f"training would stop on this data: {some(inspection.errors, most=1)}")
