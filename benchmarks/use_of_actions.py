"""Measures how much a run's predictions rest on the actions.

    python benchmarks/use_of_actions.py RUN

It predicts each task's test clips twice: with their own actions, and with those of another clip of
the same task. The last line is JSON, with both PSNRs and the floor for each task that has actions.
"""

import argparse
import json

import numpy as np

from cpl_jax.training import host


def measure(run: str) -> dict[str, dict[str, float]]:
    """Returns each task's figures."""
    import jax

    from cpl_jax.data.clips import get_evenly_spaced_indices
    from cpl_jax.evaluation.metrics import METRICS
    from cpl_jax.inference.opening import open_run
    from cpl_jax.inference.rescoring import scored_data
    from cpl_jax.methods.batching import in_batches
    from cpl_jax.methods.prediction import Query

    opened = open_run(run)
    config, context = opened.config, opened.config.data.context

    @opened.devices.distribute
    def psnr(shared: tuple, batch: tuple) -> jax.Array:
        (predictor, learned), (frames, actions, task) = shared, batch
        query = Query(frames[:, :context], actions, task, learned, jax.random.key(config.seed))
        predicted = predictor.predict(config, query, False).frames
        return METRICS["psnr"](predicted, frames[:, context:])

    shared, figures = (opened.saved.predictor, np.int32(opened.saved.learned)), {}
    with scored_data(opened) as stream:
        for task, task_manifest in enumerate(opened.manifest.task_manifests):
            if not (task_manifest.actions.widths and (clips := stream.scored(task))):
                continue
            chosen = [
                clips[i]
                for i in get_evenly_spaced_indices(len(clips), config.eval.max_clips or len(clips))
            ]
            frames, actions, tasks = map(np.stack, zip(*chosen, strict=True))
            shuffled = np.random.default_rng(0).permutation(actions)
            scores = {
                name: in_batches(psnr, shared, (frames, table, tasks), config.eval.batch_size)
                for name, table in {"psnr": actions, "shuffled": shuffled}.items()
            }
            last = frames[:, [context - 1] * config.data.horizon]
            scores["floor"] = jax.jit(METRICS["psnr"])(last, frames[:, context:])
            figures[task_manifest.name] = {name: float(x.mean()) for name, x in scores.items()}
    return figures


def main() -> None:
    """Prints the figures."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", metavar="RUN")
    run = parser.parse_args().run
    host.prepare(8)
    print(json.dumps(measure(run)))


if __name__ == "__main__":
    main()
