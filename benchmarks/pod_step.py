"""Inspects the world model's training step as a pod would get it, on simulated devices.

    python -m benchmarks.pod_step --config=robonet:pod [--devices 8 64]

The step is traced with a TPU's choices, at the config's batch for each device, and compiled for the
CPU. The last line is JSON. For each count of devices it has the collectives, the bytes that they
reduce beside the parameters' own, and one device's FLOPs and memory traffic by XLA's cost model.
That counts a loop's body once, so `totals` has both for a step that is unrolled, and not yet fused.
"""

import argparse
import collections
import json
import math
import os
import re
from typing import Any
from unittest import mock

import numpy as np

from cpl_jax.config import Config, load

_COLLECTIVE = re.compile(
    r"= (.*?) (all-reduce|all-gather|all-to-all|reduce-scatter|collective-[a-z]+)(?:-start)?\("
)
_ACTION_WIDTH = 5  # RoboNet's.


def step(config: Config, count: int) -> tuple[Any, tuple[Any, ...]]:
    """Returns the jitted step on so many devices, and the shapes of its arguments."""
    import jax

    from cpl_jax.data.clips import Clip
    from cpl_jax.data.manifest import ActionSpec, StreamManifest, TaskManifest
    from cpl_jax.methods import METHODS
    from cpl_jax.training.devices import Devices, Moment

    data, train = config.data, config.train
    width, size = _ACTION_WIDTH * data.actions, count * (train.reference_batch or train.batch_size)
    actions = ActionSpec([width] * data.actions)
    tasks = [TaskManifest(name, actions=actions) for name in data.task_names]
    method: Any = METHODS[config.method](config, StreamManifest(tasks))
    clip = Clip(
        jax.ShapeDtypeStruct((size, data.length, *data.image_shape), np.uint8),
        jax.ShapeDtypeStruct((size, data.length - 1, width), np.float32),
        jax.ShapeDtypeStruct((size,), np.int32),
    )
    update = method.learn_world if config.method == "cpl" else method.learn
    state = jax.eval_shape(method.initial_state, jax.random.key(0))
    arguments = (state, clip, *Moment((0, 0, 0, 0, 0), 0, size).arrays())
    return Devices(jax.devices()[:count]).jitted(update, updates=True), arguments


def inspect(config: Config, count: int) -> dict[str, Any]:
    """Returns the figures for so many devices."""
    import jax

    function, arguments = step(config, count)
    compiled = function.lower(*arguments).compile()
    found = _COLLECTIVE.findall(compiled.as_text())
    shapes = [shape for results, _ in found for shape in re.findall(r"f32\[(.*?)\]", results)]
    scan: Any = jax.lax.scan
    with mock.patch("jax.lax.scan", lambda *a, **k: scan(*a, **k | {"unroll": True})):
        unrolled = step(config, count)[0].lower(*arguments)
    state = arguments[0]
    model = getattr(state, "world", getattr(state, "apprentice", state)).model
    return {
        "collectives": collections.Counter(kind for _, kind in found),
        "reduced_bytes": sum(4 * math.prod(map(int, re.findall(r"\d+", s))) for s in shapes),
        "parameter_bytes": sum(4 * leaf.size for leaf in jax.tree.leaves(model.params)),
        "flops": compiled.cost_analysis()["flops"],
        "bytes": compiled.cost_analysis()["bytes accessed"],
        "totals": {key: unrolled.cost_analysis()[key] for key in ("flops", "bytes accessed")},
        "scratch_bytes": compiled.memory_analysis().temp_size_in_bytes,
    }


def main() -> None:
    """Prints the figures."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="robonet:pod")
    parser.add_argument("--devices", nargs="+", type=int, default=[8, 64])
    arguments = parser.parse_args()
    os.environ.update(JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES=str(max(arguments.devices)))
    config = load(arguments.config)
    with mock.patch("jax.default_backend", return_value="tpu"):
        print(json.dumps({count: inspect(config, count) for count in arguments.devices}))


if __name__ == "__main__":
    main()
