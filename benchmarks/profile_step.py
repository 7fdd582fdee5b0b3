"""Says where a training step's time goes on a CPU, and how near it comes to the machine's peak.

    python benchmarks/profile_step.py --config=kth:paper [--config.KEY=VALUE ...]

The peak is the best of 20 float32 products of two 2048x2048 matrices on each device at once.
Only the step's matrix products count as its work. The last line is JSON.
"""

import argparse
import collections
import json
import math
import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import timing

from cpl_jax.cli.flags import overrides
from cpl_jax.config import load
from cpl_jax.training import host

_SIDE = 2048
# The first pattern that an operation's line of HLO matches.
_PARTS = {
    "posterior and prior": r"op_name=.*(posterior|prior)",
    "Winograd's products": r"^%ynn_fusion\S* = f32\[(36|64),\d+,\d+\]",
    "Winograd's transforms": r"op_name=.*convolve",
    "norms, gates and the other layers": r"op_name=.*Dynamics",
    "the loop: saved maps, sums of gradients": r"op_name=.*while",
    "optimiser, kernel transforms and the rest": r"",
}


def flops(jaxpr: Any) -> int:
    """Returns the operations in a program's matrix products, on one device."""
    from jax.extend.core import jaxprs_in_params

    total = 0
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            (inner, _), _ = equation.params["dimension_numbers"]
            length = math.prod(equation.invars[0].aval.shape[axis] for axis in inner)
            total += 2 * length * equation.outvars[0].aval.size
        repeats = equation.params.get("length", 1)
        total += repeats * sum(map(flops, jaxprs_in_params(equation.params)))
    return total


def shares(step: timing.Job, hlo: str) -> dict[str, float]:
    """Returns each part's share of the time that the step's operations take."""
    import jax

    lines = {match[1]: match[0] for match in re.finditer(r"%(\S+) = .*", hlo)}
    with tempfile.TemporaryDirectory() as scratch:
        with jax.profiler.trace(scratch):
            step()
        trace = jax.profiler.ProfileData.from_file(str(next(Path(scratch).rglob("*.xplane.pb"))))
    times: dict[str, float] = collections.defaultdict(float)
    for event in (e for plane in trace.planes for line in plane.lines for e in line.events):
        if event.name in lines and not event.name.startswith(("while", "call", "cond")):
            part = next(name for name, mark in _PARTS.items() if re.search(mark, lines[event.name]))
            times[part] += event.duration_ns
    return {part: times[part] / sum(times.values()) for part in _PARTS}


def main() -> None:
    """Prints the figures."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--config", required=True)
    arguments, rest = parser.parse_known_args()
    config = load(arguments.config, overrides(rest) | {"method": "finetune"})
    host.prepare(batch := config.train.batch_size)
    import jax

    from cpl_jax.training.devices import Moment

    method, devices, state, clip = timing.untrained(config, timing.random_frames(config, batch))
    inputs = (devices.split(clip), *Moment((0, 0, 0, 0, 0), 1 / 3, batch).arrays())
    traced = devices.jitted(method.learn, updates=True).trace(state, *inputs)
    compiled = traced.lower().compile()
    matrices = devices.split(np.ones((devices.count, _SIDE, _SIDE), np.float32))
    square = jax.jit(lambda x: x @ x)

    def step() -> None:
        jax.block_until_ready(compiled(state, *inputs))

    seconds = timing.medians({"step": step}, 3)
    seconds["peak"] = min(
        timing.seconds(lambda: square(matrices).block_until_ready()) for _ in range(20)
    )
    work = flops(traced.jaxpr) * devices.count / 1e9
    peak = 2 * _SIDE**3 * devices.count / 1e9 / seconds["peak"]
    figures = {"seconds": seconds["step"], "GFLOP a clip": work / batch, "peak GFLOP/s": peak}
    figures["share of the peak"] = work / seconds["step"] / peak
    print(json.dumps(figures | shares(step, compiled.as_text())))


if __name__ == "__main__":
    main()
