"""`cpl-jax predict`."""

import argparse
from collections.abc import Mapping

from etils import epath

from cpl_jax import output_files, storage
from cpl_jax.cli import flags
from cpl_jax.errors import UserError
from cpl_jax.training import host

_FOR_VIDEO = ("actions", "observed", "horizon", "samples", "seed", "adapt")


def add_to(commands: flags.Commands) -> None:
    """Adds the command and its flags."""
    parser = flags.command(commands, "predict", "continue a recording, or classify images", _run)
    parser.add_argument("workdir", metavar="RUN")
    parser.add_argument(
        "input",
        metavar="INPUT",
        help="an episode in any format that `train` reads; or an image, or a directory or array "
        "of images",
    )
    parser.add_argument("--output", required=True, help=".mp4, .gif or .npy; for images, .csv")
    parser.add_argument("--task", help="name the task, instead of inferring it")
    video = parser.add_argument_group("for video")
    video.add_argument("--actions", help="a .csv or .npy (default: those of INPUT, or beside it)")
    video.add_argument(
        "--observed", type=flags.count, help="use only this many frames from INPUT's start"
    )
    video.add_argument("--horizon", type=flags.count, help="frames to predict (default: the run's)")
    video.add_argument("--samples", type=flags.count, help="futures to draw (default: 1)")
    video.add_argument("--seed", type=int, help="of their noise (default: 0)")
    video.add_argument(
        "--adapt", action=argparse.BooleanOptionalAction, help="test-time adaptation (default: off)"
    )


def _run(arguments: argparse.Namespace, overrides: Mapping[str, str]) -> None:
    from cpl_jax.training.run_directory import with_model

    is_images = with_model(arguments.workdir)[0].settings["data.format"] == "images"
    source, output = storage.absolute(arguments.input), storage.absolute(arguments.output)
    table = storage.absolute(arguments.actions) if arguments.actions else None
    _check_files(source, output, table, is_images)
    if is_images and (extra := [f for f in _FOR_VIDEO if getattr(arguments, f) is not None]):
        raise UserError(f"--{extra[0]} is for video, and this run classifies images")
    host.prepare(8 if is_images or source.suffix.lower() == ".npy" else 1)  # These hold batches.
    from cpl_jax.inference import image_files, images, opening, outputs, video, video_files

    opened = opening.open_run(arguments.workdir, overrides)
    if is_images:
        names, labels = image_files.classify_files(
            images.ImageModel(opened), source, arguments.task
        )
        output_files.write_output(output, outputs.table(names, labels))
        print(f"The classes of {len(names):,} image(s) are in {arguments.output}.")
        return
    request = video_files.Request(
        arguments.observed,
        arguments.horizon or opened.config.data.horizon,
        arguments.task,
        arguments.seed or 0,
        arguments.samples or 1,
        bool(arguments.adapt),
    )
    forecast, is_batch = video_files.predict_recording(
        video.VideoModel(opened), source, table, request
    )
    output_files.write_output(output, outputs.encode(forecast, output.suffix.lower(), is_batch))
    print(outputs.describe(forecast))
    print(f"{request.horizon} predicted frame(s) are in {arguments.output}.")


def _check_files(
    source: epath.Path, output: epath.Path, table: epath.Path | None, is_images: bool
) -> None:
    kinds = (".csv",) if is_images else (".mp4", ".gif", ".npy")
    if output.suffix.lower() not in kinds:
        raise UserError(f"--output={output} must end in {' or '.join(kinds)}")
    for path in (source, table):
        # An episode inside a data set has a name, but no file of that name.
        if path and not path.exists() and (is_images or path == table):
            raise UserError(f"{path} does not exist")
        if path and storage.is_same(path, output):
            raise UserError(f"--output={output} would overwrite an input")
    output_files.require_writable(output)
