"""Measures what data, logging and checkpoints add to the steps of a real run.

    python -m benchmarks.overhead --workdir=FOLDER --config=CONFIG [--config.KEY=VALUE ...]

It runs the first phase of the first task `--repeats` times, and then stops. In between, it times
that phase's step alone, back to back on a batch that is already on the devices. The last line is
JSON, with medians; `busy` is the time of the bare steps over that of the phase.
"""

import argparse
import json
import statistics
import time
from typing import Any
from unittest import mock

from cpl_jax.cli.flags import overrides
from cpl_jax.config import load
from cpl_jax.training import host


class _Measured(BaseException):
    """It ends the run."""


def main() -> None:
    """Prints the figures."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--workdir", required=True, help="a new folder")
    parser.add_argument("--config", required=True)
    parser.add_argument("--repeats", type=int, default=7)
    arguments, rest = parser.parse_known_args()
    config = load(arguments.config, overrides(rest))
    host.prepare(config.train.batch_size)
    import jax

    from cpl_jax.training.devices import Moment
    from cpl_jax.training.launch import train
    from cpl_jax.training.steps import Stepper, batches

    run = Stepper.run

    def measured(stepper: Stepper, state: Any, phase: Any, label: str) -> None:
        devices, size = stepper._devices, phase.batch_size
        batch = devices.assemble(next(batches(phase, 0, state.position, range(size), state.method)))
        spare, moment = devices.replicate(state.method), Moment((0, 0, 0, 0, 0), 0.5, size)

        def bare(steps: int) -> float:
            nonlocal spare
            began = time.perf_counter()
            for _ in range(steps):
                spare, _ = devices.update(phase.update, spare, batch, moment)
            jax.block_until_ready(spare)
            return (time.perf_counter() - began) / steps

        bare(2)
        alone, whole, start = [bare(-(-phase.steps // 4))], [], state.position
        for _ in range(arguments.repeats):
            again, began = start.replace(ticks=state.position.ticks), time.perf_counter()
            state = run(stepper, state.replace(position=again), phase, label)
            whole.append((time.perf_counter() - began) / phase.steps)
            alone.append(bare(-(-phase.steps // 4)))
        busy = [statistics.mean(alone[i : i + 2]) / seconds for i, seconds in enumerate(whole)]
        figures = {"step_seconds": alone, "in_the_run": whole, "busy": busy}
        raise _Measured({name: statistics.median(values) for name, values in figures.items()})

    try:
        with mock.patch.object(Stepper, "run", measured):
            train(config, arguments.workdir)
    except _Measured as figures:
        print(json.dumps({"device": jax.devices()[0].device_kind} | figures.args[0]))


if __name__ == "__main__":
    main()
