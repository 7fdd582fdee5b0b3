"""Measures routing and the novelty score of specialists, on a long stream of simulated labs.

    python benchmarks/many_tasks.py --workdir=RUN

It trains the run, or resumes it, and then predicts test clips. The last line is JSON:

    cost           the time to predict with all tasks learned, over that with the first three
    routing_loss   the PSNR with the task given, minus that with the task inferred
    picking_loss   the same with `specialists.blend=1`, where blending cannot hide a wrong choice
    novelty_auroc  with half the labs learned, how well novelty tells the other half's clips apart
"""

import argparse
import dataclasses
import json
import logging
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from cpl_jax.config import Config, load
from cpl_jax.training import host

_FEW = 3
_CLIPS = 16  # For each task.


def measure(config: Config, workdir: str) -> dict[str, Any]:
    """Returns the figures of a finished run."""
    import jax

    from cpl_jax.data.clips import get_evenly_spaced_indices
    from cpl_jax.evaluation.metrics import METRICS
    from cpl_jax.inference.opening import open_run
    from cpl_jax.inference.rescoring import scored_data
    from cpl_jax.methods.prediction import Prediction, Query
    from cpl_jax.training.launch import train

    train(config, workdir)
    opened = open_run(workdir)
    tasks, context = len(opened.tasks), config.data.context
    with scored_data(opened) as stream:
        scored = filter(None, map(stream.scored, range(tasks)))
        clips = [c[index] for c in scored for index in get_evenly_spaced_indices(len(c), _CLIPS)]
    batch = jax.tree.map(lambda *parts: np.stack(parts), *clips)
    library = jax.device_put(opened.saved.predictor, jax.devices()[0])

    def predictor(config: Config, learned: int, count: int | None) -> Callable[[], Prediction]:
        models = jax.tree.map(lambda x: x[:learned], library)
        frames, actions, task = (part[:count] for part in batch)
        query = Query(
            frames[:, :context], actions, task, jax.numpy.int32(learned), jax.random.key(0)
        )
        predict = jax.jit(lambda models, query: models.predict(config, query, False))
        return lambda: jax.device_get(predict(models, query))

    def psnr(frames: Any) -> float:
        return float(METRICS["psnr"](frames, batch.frames[:, context:]).mean())

    timed = {learned: predictor(config, learned, _FEW * _CLIPS) for learned in (_FEW, tasks)}
    times: dict[int, list[float]] = {learned: [] for learned in timed}
    for _ in range(8):
        for learned, predict in timed.items():
            start = time.perf_counter()
            predict()
            times[learned].append(time.perf_counter() - start)

    replace = dataclasses.replace
    given = predictor(replace(config, eval=replace(config.eval, task="given")), tasks, None)()
    single = replace(config, specialists=replace(config.specialists, blend=1))
    picked = predictor(single, tasks, None)()
    inferred = predictor(config, tasks, None)()
    novelty = predictor(config, tasks // 2, None)().novelty
    known, unknown = novelty[batch.task < tasks // 2], novelty[batch.task >= tasks // 2]
    return {
        "tasks": tasks,
        "cost": statistics.median(times[tasks][1:]) / statistics.median(times[_FEW][1:]),
        "psnr": psnr(inferred.frames),
        "floor": psnr(batch.frames[:, [context - 1] * config.data.horizon]),
        "routing_loss": psnr(given.frames) - psnr(inferred.frames),
        "picking_loss": psnr(given.frames) - psnr(picked.frames),
        "task_accuracy": float((inferred.task == batch.task).mean()),
        "novelty_auroc": float((np.sign(unknown[:, None] - known).mean() + 1) / 2),
        "bytes_per_task": sum(x.nbytes for x in jax.tree.leaves(library)) // tasks,
    }


def main() -> None:
    """Prints the figures."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", required=True)
    parser.add_argument("--tasks", type=int, default=30)
    parser.add_argument("--steps", type=int, default=100, help="for each task")
    parser.add_argument("--context", type=int, default=4)
    arguments = parser.parse_args()
    if arguments.tasks <= _FEW:
        parser.error(f"--tasks must be more than {_FEW}")
    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    logging.getLogger("cpl_jax").setLevel(logging.INFO)

    settings = {
        "data.tasks": ",".join(f"lab{number}" for number in range(arguments.tasks)),
        "data.max_episodes": 100,
        "data.context": arguments.context,
        "train.steps_per_task": arguments.steps,
        "eval.max_clips": 2,
        "eval.batch_size": 2,
        "eval.previews": False,
    }
    config = load("demo:fast", settings)
    host.prepare(config.train.batch_size)
    print(json.dumps(measure(config, arguments.workdir)))


if __name__ == "__main__":
    main()
