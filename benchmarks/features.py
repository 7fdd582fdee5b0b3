"""Times every feature through the command and through the API, on a small or a large input.

    python benchmarks/features.py small|large [--only WORD ...]

A command is timed whole, from an empty compilation cache. The same job then runs in this process,
from the cache that the command has filled: once if it trains, and else as the median of three calls
after a first. Only the first use of DINOv2 on a machine includes its download.
Each run learns two tasks, for two steps each. The last line is JSON, in seconds.
"""

import argparse
import functools
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import inputs
import numpy as np
import timing

import cpl_jax
from cpl_jax import report
from cpl_jax.config import load
from cpl_jax.training import host


class Size(NamedTuple):
    """`files` counts the videos of a task, and the images of a class in eights."""

    height: int
    width: int
    channels: int
    batch: int
    horizon: int
    files: int


class Feature(NamedTuple):
    """The arguments of a command, and the same job as a call."""

    name: str
    arguments: list[object]
    call: timing.Job
    repeatable: bool = True


SIZES = {"small": Size(32, 48, 1, 1, 5, 5), "large": Size(48, 64, 3, 64, 50, 50)}
# Every method and every backbone, in one pair each.
_PAIRS = {
    "specialists": "motion",
    "cpl": "cpl",
    "finetune": "svg",
    "ewc": "predrnn",
    "lwf": "phydnet",
    "joint": "cpl_base",
}


def _flags(spec: str, keys: dict[str, Any]) -> list[object]:
    return [f"--config={spec}", *(f"--config.{key}={value}" for key, value in keys.items())]


def _training(name: str, spec: str, keys: dict[str, Any], run: Path) -> Feature:
    from cpl_jax.training.launch import train

    arguments = ["train", *_flags(spec, keys), f"--workdir={run}"]
    call = functools.partial(train, load(spec, keys), f"{run}-api")
    return Feature(name, arguments, call, repeatable=False)


def video_features(size: Size, folder: Path) -> Iterator[Feature]:
    """Yields each one once the runs that it reads are there."""
    from cpl_jax.data.inspection import inspect_data
    from cpl_jax.inference.rescoring import evaluate

    keys: dict[str, Any] = {f"data.{key}": getattr(size, key) for key in Size._fields[:3]} | {
        "data.path": inputs.write_videos(folder / "videos", 2, size.files),
        "data.context": 4,
        "data.horizon": size.horizon,
        "train.batch_size": size.batch,
        "train.steps_per_task": 2,
        "cpl.replay_every": 2,
        "ewc.clips": size.batch,
        "eval.max_clips": 4,
        "eval.adapt": False,
        "eval.previews": False,
    }
    inspect = ["inspect", *_flags("videos", keys), f"--output={folder}/sheet.png"]
    yield Feature("decode", inspect, functools.partial(inspect_data, load("videos", keys)))
    for method, backbone in _PAIRS.items():
        own = keys | {"method": method, "model.name": backbone}
        yield _training(f"train {method} with {backbone}", "videos", own, folder / method)
    if not (run := folder / "specialists").exists():
        return
    yield Feature("reopen a finished run", *_training("", "videos", keys, run)[1:3])
    every_clip = ["evaluate", run, "--config.eval.max_clips=0"]
    yield Feature("evaluate", every_clip, lambda: evaluate(run, {"eval.max_clips": 0}))
    yield Feature("report", ["report", run], lambda: report.write(run))

    model = cpl_jax.load(run)
    clip = np.stack([np.roll(inputs.texture(0, 240, 320), t, axis=1) for t in range(4)])
    for name, batch, adapt in (("predict", size.batch, False), ("adapt", 1, True)):
        np.save(source := folder / f"{name}.npy", clips := clip[None].repeat(batch, axis=0))
        flags = [f"--output={folder}/future.npy", "--adapt" if adapt else "--no-adapt"]
        call = functools.partial(model.predict, clips, horizon=size.horizon, adapt=adapt)
        yield Feature(name, ["predict", run, source, *flags], call)


def image_features(size: Size, folder: Path) -> Iterator[Feature]:
    """Yields CLTS with decoders and with DINOv2, which is downloaded if need be."""
    data = inputs.write_images(folder / "images", 4, 8 * size.files)
    keys = {"data.path": data, "train.batch_size": size.batch, "train.steps_per_task": 2}
    np.save(source := folder / "images.npy", inputs.texture(0, 96, 128)[None].repeat(size.batch, 0))
    for name, preset in (("decoders", "small"), ("features", "fast")):
        yield _training(f"train clts with {name}", f"images:{preset}", keys, run := folder / name)
        if run.exists():
            call = functools.partial(cpl_jax.load(run).predict, np.load(source))
            arguments = ["predict", run, source, f"--output={folder}/labels.csv"]
            yield Feature(f"classify with {name}", [*arguments], call)


def main() -> None:
    """Prints a line for each feature."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", choices=SIZES)
    parser.add_argument("--only", nargs="+", default=[""], help="words of the features' names")
    arguments = parser.parse_args()
    size, figures = SIZES[arguments.size], {}
    with tempfile.TemporaryDirectory() as scratch:
        (cache := Path(scratch) / "compiled").mkdir()
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(cache)
        user = dict(os.environ)
        host.share_gpu()
        host.prepare(size.batch)
        for features in (video_features, image_features):
            for feature in features(size, Path(scratch)):
                if not any(word in feature.name for word in arguments.only):
                    continue
                shutil.rmtree(cache)
                cache.mkdir()
                whole = timing.seconds(
                    functools.partial(timing.command, *feature.arguments, environment=user)
                )
                if feature.repeatable:
                    (call,) = timing.medians({"": feature.call}, 3).values()
                else:
                    call = timing.seconds(feature.call)
                print(f"{feature.name}: command {whole:.1f} s, API {call:.3f} s", flush=True)
                figures[feature.name] = {"command": whole, "api": call}
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
