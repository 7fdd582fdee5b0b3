"""What the benchmarks of speed share: our jobs, as `cpl-jax train` runs them, and a stopwatch."""

import dataclasses
import functools
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import UInt8

from cpl_jax.config import Config

Frames = UInt8[np.ndarray, "batch time height width channels"]
Job = Callable[[], object]

COMMAND = (sys.executable, "-c", "import sys, cpl_jax.cli; sys.exit(cpl_jax.cli.main())")


class Untrained(NamedTuple):
    """A config's method with its first state, and a batch of clips on the host."""

    method: Any
    devices: Any
    state: Any
    clip: Any


def random_frames(config: Config, batch: int) -> Frames:
    """Returns noise in the shape of the config's clips."""
    shape = (batch, config.data.length, *config.data.image_shape)
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def untrained(config: Config, frames: Frames) -> Untrained:
    """Builds the method on all cores or one GPU. It has no actions, and two tasks unless named."""
    import jax  # After the caller's `host.prepare`.

    from cpl_jax.data.clips import Clip
    from cpl_jax.data.manifest import StreamManifest, TaskManifest
    from cpl_jax.methods import METHODS
    from cpl_jax.methods.batching import jit_quickly
    from cpl_jax.training.devices import Devices

    (batch, length), tasks = frames.shape[:2], config.data.task_names or ("one", "two")
    method = METHODS[config.method](config, StreamManifest([TaskManifest(task) for task in tasks]))
    devices = Devices(jax.devices()[: batch if jax.default_backend() == "cpu" else 1])
    state = devices.replicate(jit_quickly(method.initial_state)(jax.random.key(0)))
    clip = Clip(frames, np.zeros((batch, length - 1, 0), np.float32), np.zeros(batch, np.int32))
    return Untrained(method, devices, state, clip)


def training(config: Config, frames: Frames, progress: float = 1 / 3) -> Job:
    """Returns a step of each model that `cpl` or `finetune` trains, from host to host."""
    import jax

    from cpl_jax.training.devices import Moment

    method, devices, state, clip = untrained(config, frames)
    is_cpl = config.method == "cpl"
    updates = (method.learn_world, method.learn_generator) if is_cpl else (method.learn,)
    moment = Moment((0, 0, 0, 0, 0), progress, len(frames))

    def step() -> object:
        nonlocal state
        for update in updates:
            state, metrics = devices.update(update, state, devices.split(clip), moment)
        return jax.device_get(metrics)

    return step


def predicting(config: Config, frames: Frames, task: Any = "given", adapting: bool = False) -> Job:
    """Returns a prediction from host to host. `task` is a value of `eval.task`."""
    import jax

    from cpl_jax.methods.prediction import Query

    method, devices, state, clip = untrained(config, frames)
    config = dataclasses.replace(config, eval=dataclasses.replace(config.eval, task=task))

    def predict(shared: Any, clip: Any) -> object:
        (model, learned), context = shared, clip.frames[:, : config.data.context]
        query = Query(context, clip.actions, clip.task, learned, jax.random.key(0))
        return model.predict(config, query, adapting).frames

    shared = (method.predictor(state), np.int32(len(config.data.task_names) or 2))
    return functools.partial(devices.distribute(predict), shared, clip)


def torch_device(exact: bool, tuned: bool = True) -> str:
    """Returns PyTorch's name for JAX's device. `exact` rules out TensorFloat on both sides."""
    import jax
    import torch

    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    if device == "cuda" and not torch.cuda.is_available():
        sys.exit("JAX finds a GPU and PyTorch does not; install a CUDA build of PyTorch")
    torch.backends.cudnn.benchmark = tuned
    if exact:
        jax.config.update("jax_default_matmul_precision", "highest")
        torch.backends.cudnn.allow_tf32 = False
    return device


def command(
    *arguments: object, code: int = 0, environment: Mapping[str, str] | None = None
) -> None:
    """Runs `cpl-jax` in a process of its own, which has to exit with `code`."""
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, env=environment
    )
    if done.returncode != code:
        sys.exit(f"cpl-jax {arguments} exited with {done.returncode}:\n{done.stderr}")


def seconds(job: Job) -> float:
    """Returns the time of one call."""
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def medians(jobs: Mapping[str, Job], repeats: int) -> dict[str, float]:
    """Returns each job's median time. They take turns, after one turn that compiles."""
    turns = [[seconds(job) for job in jobs.values()] for _ in range(repeats + 1)]
    return dict(zip(jobs, map(statistics.median, zip(*turns[1:], strict=True)), strict=True))
