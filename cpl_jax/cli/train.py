"""`cpl-jax train`."""

import argparse
import os
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

from cpl_jax import processes, storage
from cpl_jax.cli import flags
from cpl_jax.config import Config
from cpl_jax.config.loading import load, locate
from cpl_jax.errors import UserError
from cpl_jax.training import host

if TYPE_CHECKING:
    from cpl_jax.training.launch import Outcome


def add_to(commands: flags.Commands) -> None:
    """Adds the command and its flags."""
    summary = "learn a stream of tasks; the same command again resumes, and more tasks are added"
    parser = flags.command(commands, "train", summary, _run)
    flags.add_config(parser)
    parser.add_argument("--workdir", help="the run directory (default: runs/<config name>)")
    several = parser.add_argument_group(
        "several processes", "On a TPU pod and under srun they find each other without these."
    )
    several.add_argument(
        "--processes", type=flags.count, help="their number; 1 keeps this one apart"
    )
    several.add_argument("--process", type=int, help="this one's number, from 0")
    several.add_argument("--coordinator", metavar="HOST:PORT", help="where process 0 listens")


def _run(arguments: argparse.Namespace, overrides: Mapping[str, str]) -> None:
    from cpl_jax.training import choices

    config, peers = load(arguments.config, overrides), _peers(arguments)
    choices.check(config)
    if host.is_single_process(peers):  # Otherwise `train` checks it, with JAX's process count.
        choices.check_train_batch(config)
    workdir = arguments.workdir or f"runs/{locate(arguments.config)[0].stem}"
    if (peers.count or 1) == 1:  # Several have to join first, so that all of them stop.
        choices.check_path(config, workdir)
    host.prepare(config.train.batch_size, peers)
    if config.data.is_images and config.clts.variant == "captions":
        host.share_gpu()
    # JAX takes seconds to import, which help and config errors need not wait for.
    from cpl_jax.training import cluster
    from cpl_jax.training.launch import train

    with cluster.joined(peers):
        _report(config, train(config, workdir))


def _peers(arguments: argparse.Namespace) -> host.Peers:
    count, index, address = arguments.processes, arguments.process, arguments.coordinator
    if (count, index, address) == (None, None, None):
        # An allocation alone also sets SLURM_NTASKS, so only srun's own count will do.
        tasks = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))
        return host.Peers(tasks, detection="slurm") if tasks > 1 else host.Peers()
    if count == 1 and not index:
        return host.Peers(1)
    if not (count and index in range(count) and re.fullmatch(r".+:\d+", address or "")):
        raise UserError(
            "several processes take --coordinator=HOST:PORT, --processes=N and --process=I, "
            "with I from 0 to N - 1"
        )
    return host.Peers(count, re.sub("^localhost:", "127.0.0.1:", address), index, "deactivate")


@processes.lead_only
def _report(config: Config, outcome: Outcome) -> None:
    from cpl_jax.evaluation import table
    from cpl_jax.report.variants import describe_variant

    run, results, already, untrained_tasks = outcome
    print(f"Variant: {describe_variant(run.settings)}.", end="\n\n")
    print(table.render(results), end="\n\n")
    print(f"The run is {'already ' * already}finished. Its scores are in {run.results}.")
    if run.report.exists():
        print(f"Its report is {run.report}.")
    if any(path.suffix == ".gif" for path in storage.children(run.previews)):
        print(
            f"It holds no training frame. Its only real frames are a few test clips in "
            f"{run.previews} and its report; --config.eval.previews=False deletes them."
        )
    else:
        print(f"It holds no real {'image' if config.data.is_images else 'frame'}.")
    if untrained_tasks:
        print(
            f"NOT TRAINED: {', '.join(untrained_tasks)}. A resumed run adds no task. "
            "Keep that data, and give the same command again to train on it."
        )
