"""`cpl-jax study`."""

import argparse
import dataclasses
from collections.abc import Mapping

from cpl_jax import stopping
from cpl_jax.cli import flags
from cpl_jax.config.loading import locate
from cpl_jax.errors import UserError, resolve
from cpl_jax.study import design
from cpl_jax.study.plan import Cell, Plan, Trial
from cpl_jax.training import host


def add_to(commands: flags.Commands) -> None:
    """Adds the command and its flags."""
    summary = "compare methods over seeds and task orders; the same command again resumes"
    parser = flags.command(commands, "study", summary, _run)
    flags.add_config(parser, "study such as robonet")
    parser.add_argument(
        "--workdir", help="the study's folder (default: studies/NAME[-PRESET][-STREAM])"
    )
    parser.add_argument("--stream", help="another config to run it on, such as demo or videos")
    parser.add_argument("--rows", nargs="+", metavar="NAME", help="run only these")
    parser.add_argument("--seeds", nargs="+", type=int, metavar="SEED")
    parser.add_argument("--orders", type=flags.count, help="how many task orders")
    jobs = parser.add_mutually_exclusive_group()
    jobs.add_argument("--list", action="store_true", help="number the cells, and run none")
    jobs.add_argument("--cell", type=int, metavar="INDEX", help="run one, as a job of an array")


def _run(arguments: argparse.Namespace, overrides: Mapping[str, str]) -> None:
    from cpl_jax.training import choices

    plan, (file, preset) = Plan(_study(arguments), overrides), locate(arguments.config, "studies")
    stream = arguments.stream and locate(arguments.stream)[0].stem
    name = "-".join(filter(None, (file.stem, preset, stream)))
    jobs = _jobs(plan, arguments.rows)
    if arguments.list:
        print(*(f"{index}\t{job}" for index, job in enumerate(jobs)), sep="\n")
        return
    if (index := arguments.cell) is not None:
        if index not in range(len(jobs)):
            raise UserError(f"--cell={index} is out of range; expected 0 to {len(jobs) - 1}")
        jobs = [jobs[index]]
    configs = [plan.config(row) for row in plan.study.rows]
    for config in configs:
        choices.check(config)
    for job in jobs:
        row, values = job if isinstance(job, Trial) else (job.rows[0], {})
        choices.check_train_batch(plan.config(row, values))
    host.prepare(configs[0].train.batch_size)
    if any(config.data.is_images and config.clts.variant == "captions" for config in configs):
        host.share_gpu()
    # JAX takes seconds to import, which help and config errors need not wait for.
    from cpl_jax import report
    from cpl_jax.study.folder import StudyFolder
    from cpl_jax.study.runner import Runner

    folder = StudyFolder(arguments.workdir or f"studies/{name}")
    runner = Runner(plan, name, folder)
    with stopping.listening():
        for job in jobs:
            runner.run(job)
    if index is None:
        print(report.summary(folder.path), end="\n\n")
        print(f"The report is {report.write([folder.path])}.")
        if not folder.tidy(plan):
            print(f"The decoded data stays in {folder.cache}, for the runs that are left.")
    if runner.failures:
        listed = "".join(f"\n  {file}: {why}" for file, why in runner.failures.items())
        raise UserError(f"in {folder.path}, these failed; the same command tries again:{listed}")


def _study(arguments: argparse.Namespace) -> design.Study:
    study = design.load(arguments.config)
    changes = {"seeds": arguments.seeds, "orders": arguments.orders}
    if stream := arguments.stream:
        (path, preset), (_, usual) = locate(stream), locate(study.stream)
        # The paper's figures stay, labelled as the paper's.
        changes |= {
            "stream": f"{path}:{preset or usual}",
            "title": f"{study.title}, on {path.stem}",
        }
    return dataclasses.replace(study, **{key: value for key, value in changes.items() if value})


def _jobs(plan: Plan, names: list[str] | None) -> list[Trial | Cell]:
    known = [row.name for row in plan.study.rows]
    wanted = {resolve("row", name, known) for name in names or known}
    cells = [cell for cell in plan.cells if wanted & {row.name for row in cell.rows}]
    trials = [trial for trial in plan.trials if any(trial.row in cell.rows for cell in cells)]
    return [*trials, *cells]
