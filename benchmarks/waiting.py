"""Times what a person waits for, with a warm compilation cache.

    python benchmarks/waiting.py --data=FOLDER [--config.KEY=VALUE ...]

FOLDER has a subfolder of videos for each task, without actions. A `fast` run learns them for ten
steps each. Runs of `fast`, of the demo and of `paper` are stopped, and resumed twice; the second
time counts, from the command's start to the end of its first step. `paper` gets a batch of 2, so
that the step itself does not hide the start. The last line is JSON, in seconds.
"""

import argparse
import functools
import itertools
import json
import subprocess
import tempfile
import time
from pathlib import Path

import av
import numpy as np
import timing

import cpl_jax
from cpl_jax.cli.flags import overrides
from cpl_jax.config import load


def first_step(*flags: str) -> float:
    """Returns the seconds until `train` logs a step, and then stops it, which saves that step."""
    began = time.perf_counter()
    arguments = [*timing.COMMAND, "train", *flags, "--config.train.log_every=1"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        if not any(", loss " in line for line in process.stderr):
            raise SystemExit(f"cpl-jax train {flags} took no step")
        waited = time.perf_counter() - began
        process.terminate()
        process.communicate()
    return waited


def main() -> None:
    """Prints the figures."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--data", type=Path, required=True)
    arguments, rest = parser.parse_known_args()
    data, figures = [f"--config.data.path={arguments.data}", *rest], {}
    tasks = load("videos", overrides(data)).data.task_names
    video = min((arguments.data / tasks[-1]).iterdir() if tasks else arguments.data.glob("*/*"))
    with tempfile.TemporaryDirectory() as scratch:
        for name, flags in (
            ("fast", ["--config=videos", *data]),
            ("the demo", ["--config=demo"]),
            ("paper", ["--config=videos:paper", "--config.train.batch_size=2", *data]),
        ):
            times = [first_step(*flags, f"--workdir={scratch}/{name}") for _ in range(3)]
            figures[f"resume {name}"] = times[-1]

        run = f"{scratch}/run"
        timing.command(
            "train",
            "--config=videos",
            *data,
            "--config.train.steps_per_task=10",
            f"--workdir={run}",
        )
        mistake = functools.partial(timing.command, "train", "--config=demo", code=1)
        commands = {
            "help": lambda: timing.command("--help"),
            "unknown key": lambda: mistake("--config.trian.x=1"),
            "unknown method": lambda: mistake("--config.method=x"),
            "no data": lambda: mistake("--config=robonet", f"--workdir={scratch}/none"),
            "predict": lambda: timing.command("predict", run, video, f"--output={scratch}/a.gif"),
        }
        figures |= timing.medians(commands, 3)

        model = cpl_jax.load(run)
        with av.open(video) as container:
            frames = itertools.islice(container.decode(video=0), model.config.data.context)
            clip = np.stack([frame.to_ndarray(format="rgb24") for frame in frames])[None]
        calls = {
            "ten frames, task inferred": lambda: model.predict(clip),
            "ten frames, task named": lambda: model.predict(clip, task=model.tasks[-1]),
        }
        figures |= timing.medians(calls, 21)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
