"""One launch of a run: taking the directory, and finding out what is left to do."""

import dataclasses
import functools
import json
import logging
import os
from typing import Any, NamedTuple

import jax

from cpl_jax import migrations, processes, report, storage
from cpl_jax.config import Config
from cpl_jax.config.schema import NEXT_TASK_KEYS
from cpl_jax.data.content_index import ContentIndex
from cpl_jax.data.opening import open_stream
from cpl_jax.errors import UserError
from cpl_jax.migrations.content_ids import bind_content_ids
from cpl_jax.report.output import remove_page
from cpl_jax.training import choices, previewing
from cpl_jax.training.checkpoints import Checkpoints
from cpl_jax.training.lease import Lease, require_shared
from cpl_jax.training.loop import Loop
from cpl_jax.training.model_file import are_outputs_intact
from cpl_jax.training.run_directory import RunDirectory

_log = logging.getLogger(__name__)


class Outcome(NamedTuple):
    """A finished run. `already` says that it was finished before this call."""

    run: RunDirectory
    results: dict[str, Any]
    already: bool
    untrained_tasks: list[str]
    """Tasks that appeared under `data.path` while the run was interrupted."""


def train(config: Config, workdir: str | os.PathLike[str]) -> Outcome:
    """Takes the run in `workdir` to its end, from wherever it is, and adds any further tasks."""
    choices.check(config)
    choices.check_train_batch(config, jax.process_count(), jax.local_device_count())
    processes.agree(
        "their config or --workdir; to keep processes apart, pass --processes=1",
        (config, os.fspath(workdir)),
    )
    lease = Lease(processes.from_lead(lambda: RunDirectory(workdir)).path)
    with lease.held():
        run = processes.from_lead(lambda: RunDirectory(workdir))  # Its last owner may have written.
        already, untrained_tasks = _learn(_with_batch(config, run), run, lease)
        results = processes.from_lead(lambda: _wind_up(run, lease))
    return Outcome(run, results, already, untrained_tasks)


def _with_batch(config: Config, run: RunDirectory) -> Config:
    """Scales the batch to the devices of the first launch, so that later ones may have others."""
    if (train := config.train).batch_size:
        return config
    size = (
        run.settings["train.batch_size"]
        if run.stream_manifest
        else train.reference_batch * jax.device_count()
    )
    train = dataclasses.replace(train, batch_size=size)
    _log.info("the batch size is %d, and the learning rate %.3g", size, train.rate)
    return dataclasses.replace(config, train=train)


def _learn(config: Config, run: RunDirectory, lease: Lease) -> tuple[bool, list[str]]:
    """Returns whether there was nothing to learn, and the tasks that are left to add."""
    if run.created_format_version == 1:
        config = migrations.keep_released_settings(config, run.settings, os.fspath(run.path))
    run.refuse_changes(config, but=NEXT_TASK_KEYS)
    if processes.leads() and not run.checkpoints.exists():
        _refuse_results(run)
    if config.data.cache_dir:
        require_shared(storage.absolute(config.data.cache_dir), "data.cache_dir")
    known = run.stream_manifest
    stream = open_stream(config, run.cache, known, ContentIndex(run.path))
    if known is None:
        stream.add_tasks()
        run.claim(config, None)
    with Checkpoints(run.checkpoints) as checkpoints:
        if (status := checkpoints.status()) is None and processes.leads():
            _refuse_results(run)
        learned, finished = (status.learned, status.finished) if status else (0, False)
        untrained_tasks = []
        if known is not None:
            finished = finished and learned == len(known.tasks)
            stream.check_data_path(run.settings["data.path"], finished)
            if not stream.has_data:  # The run keeps the path where its data last was.
                data = dataclasses.replace(config.data, path=run.settings["data.path"])
                config = dataclasses.replace(config, data=data)
            bind_content_ids(stream)
            if not (stream.add_tasks(learned, finished) and finished):
                run.refuse_changes(config)
            untrained_tasks = [] if finished else stream.list_untrained_tasks()
        if not config.eval.previews and processes.leads():
            lease.confirm()
            previewing.remove_previews(run)
        if not finished or learned < len(stream.manifest.tasks):
            stream.prepare(learned)
        else:
            stream.complete_report().log_warnings()
        stream.content_index.save()
        create_loop = functools.partial(Loop, config, run, stream, checkpoints, lease)
        if status and finished and learned == len(stream.manifest.tasks):
            if stream.manifest != known:
                run.write_manifest(stream.manifest)
            if not processes.from_lead(lambda: are_outputs_intact(run)):
                _log.warning(
                    "%s or %s is damaged; rebuilding both from the checkpoint",
                    run.model,
                    run.results,
                )
                (loop := create_loop()).rebuild_outputs(loop.restored_state(status))
            return True, []
        # Until the models have loaded, the config may still change, to name other ones.
        loop = create_loop()
        state = loop.restored_state(status) if status else loop.initial_state()
        lease.confirm()
        run.claim(config, stream.manifest)
        if processes.leads():
            remove_page(run.report)  # It is of fewer tasks.
        loop.run(state)
    return False, untrained_tasks


def _refuse_results(run: RunDirectory) -> None:
    if run.results.exists() or run.model.exists():
        raise UserError(
            f"{run.path} has results but no checkpoint, so it can predict but not learn; "
            "choose another --workdir"
        )


def _wind_up(run: RunDirectory, lease: Lease) -> dict[str, Any]:
    lease.confirm()
    run.cache.rmtree(missing_ok=True)
    try:
        if not run.report.exists():
            report.write(run.path, files=False)
    except Exception as error:  # The run is whole without it.
        _log.warning("the run has no report, which `cpl-jax report` can write: %r", error)
    return json.loads(run.results.read_bytes())
