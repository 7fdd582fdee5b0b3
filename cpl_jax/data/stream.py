"""A stream of tasks, from `data.path` to cached examples: the steps that videos and images share.

    catalog -> inventory -> jobs -> decode -> split -> manifest -> cache parts

A subclass supplies the catalog, and how its examples are decoded, split, stored and read.
"""

import abc
import dataclasses
import functools
import logging
from collections.abc import Collection, Sequence

from etils import epath

from cpl_jax import processes, storage
from cpl_jax.config import Config
from cpl_jax.data import task_selection
from cpl_jax.data.cache.layout import SCORED, TRAIN, CacheLayout
from cpl_jax.data.content_index import ContentIndex
from cpl_jax.data.discovery import Catalog
from cpl_jax.data.episode import Identifiable, SkippedFile
from cpl_jax.data.hashing import hash_json
from cpl_jax.data.inventory import Inventory
from cpl_jax.data.jobs import Job, JobPlanner
from cpl_jax.data.known_content import KnownContent
from cpl_jax.data.manifest import ASSIGNED_SPLITS, EpisodeEntry, StreamManifest, TaskManifest
from cpl_jax.data.validation import ValidationReport
from cpl_jax.errors import NoDataError, UserError

_log = logging.getLogger(__name__)


class Stream[Item: Identifiable, Decoded, Examples](abc.ABC):
    """The training examples of the tasks that are not trained yet, and the scored examples of all.

    Everything is decoded up front, so that bad input stops a run before it trains. A resumed run
    does not need the original files as long as the cache holds their pixels.
    """

    def __init__(
        self,
        config: Config,
        run_cache: epath.Path,
        manifest: StreamManifest | None,
        content_index: ContentIndex | None = None,
    ) -> None:
        self.config, self._run_cache = config, CacheLayout(run_cache, config)
        self.cache = storage.located(config.data.cache_dir or run_cache)
        self.layout = CacheLayout(self.cache, config)
        self.content_index = content_index or ContentIndex()
        self.manifest = manifest or StreamManifest(())
        """It is complete once the stream is prepared."""
        self.report = ValidationReport()
        self.unscored: dict[str, str] = {}
        """Why a task has no scores, by its name."""
        self.altered: set[str] = set()
        """The tasks for which rescoring found other test data than the run had."""
        self._known_tasks = self.manifest.task_manifests
        self._cached_tasks: dict[str, TaskManifest] = {}  # Where parts differ from the manifest.

    @property
    def catalog(self) -> Catalog[Item]:
        """What is under `data.path`. Raises an error if that is nothing."""
        if isinstance(self._listing, UserError):
            raise self._listing
        return self._listing

    @property
    def has_data(self) -> bool:
        """Whether `data.path` holds any episode."""
        return not isinstance(self._listing, UserError)

    def check_data_path(self, trained_path: str, is_finished: bool) -> None:
        """Raises an error if `data.path` cannot be listed, unless a run can do without it.

        An interrupted run can, as it adds no task. A finished one can if its data has been
        deleted from `trained_path`.
        """
        if not isinstance(error := self._listing, UserError):
            return
        path = self.config.data.path
        is_same_path = storage.absolute(path) == storage.absolute(trained_path)
        if is_finished and not (isinstance(error, NoDataError) and (is_same_path or not path)):
            raise error
        _log.warning("no data was read, and no task is added: %s", str(error).splitlines()[0])

    def add_tasks(self, trained_count: int = 0, is_finished: bool = False) -> int:
        """Adds the tasks that `data.tasks` names after the run's own, and returns their number.

        If it names none, a run that is new or finished adds all that it finds. An interrupted run
        does not, since their files may be only partly copied.
        """
        data, tasks = self.config.data, self.manifest.task_manifests
        task_selection.check_task_order(data, self.manifest.tasks)
        if tasks and self.has_data:
            task_selection.check_known_tasks(data, tasks, self._inventory)
        adds_all = is_finished and not data.task_names and self.has_data
        if adds_all:
            task_selection.check_empty_directories(data, self.manifest, self.catalog)
        if not (adds_all or not tasks or len(data.task_names) > len(tasks)):
            return 0
        added = [
            dataclasses.replace(task, added_after_task_count=trained_count)
            for task in task_selection.select_new_tasks(data, self.catalog, self._inventory)
        ]
        if added:
            names = [name.rpartition("/")[2] for name in self.catalog.empty_directories]
            self.manifest = StreamManifest([*tasks, *added], names)
        return len(added)

    def list_untrained_tasks(self) -> list[str]:
        """Returns the tasks that the next launch of a finished run would add."""
        if self.config.data.task_names or not self.has_data:
            return []
        tasks = self.catalog.select_new_tasks(self._inventory.find_renamed_tasks())
        return [task.name for task in tasks if task.name not in self.manifest.tasks]

    def decode(self, trained_count: int, changed_keys: Collection[str] | None = None) -> None:
        """Fills the cache and `report` for a run that has trained `trained_count` tasks.

        With `changed_keys`, the overrides of `cpl-jax evaluate`, a task is scored on the test
        data that is available, even if that is less or more than the run had.
        """
        planner = JobPlanner(
            self.config, self.layout, lambda: self.catalog, lambda: self._inventory
        )
        tasks, jobs = self.manifest.task_manifests, []
        for index, task in enumerate(tasks):
            if index >= trained_count:
                jobs.append(planner.plan_training(task))
            else:
                jobs.append(self._plan_scoring(planner, task, changed_keys))
        if any(jobs):
            self.layout.mark_as_output()
        results = iter(self._decode([job for job in jobs if job]))
        earlier, kept_tasks, writes = KnownContent(), [], []
        for task, job in zip(tasks, jobs, strict=True):
            if job:
                job = self._resolve_job(job, decoded := next(results), earlier)
                if self._skip_if_copy(job):
                    continue
                writes.append((job, decoded))
                self._cached_tasks[task.name] = job.task
                self._report_entries(entries := [*job.task.episodes, *job.unused_entries])
                if job.needs_split and TRAIN in job.parts:
                    task = dataclasses.replace(job.task, episodes=entries)
            if reason := (job.task if job else task).unscored_reason:
                self.unscored.setdefault(task.name, reason)
            earlier.add_task(task)
            kept_tasks.append(task)
        self.manifest = dataclasses.replace(self.manifest, task_manifests=kept_tasks)
        if self.config.data.skip_bad or not self.report.unreadable:
            self._write(writes)

    def prepare(self, trained_count: int, changed_keys: Collection[str] | None = None) -> None:
        """Decodes, and then reports everything that is wrong in one error, or else in warnings."""
        self.decode(trained_count, changed_keys)
        self.report.raise_errors(self.config.data.skip_bad)
        self.complete_report().log_warnings()

    def complete_report(self) -> ValidationReport:
        """Returns `report` with the files that are in no task, and the tasks without scores."""
        tasks, report = self.manifest.task_manifests, self.report
        skipped_files = self.catalog.list_skipped_files(tasks) if self.has_data else []
        notes = [f"{name} will have no scores: {reason}" for name, reason in self.unscored.items()]
        return dataclasses.replace(
            report, skipped_files=report.skipped_files + skipped_files, notes=report.notes + notes
        )

    def train(self, task: int) -> Examples:
        """Returns the training examples of a task that is not trained yet."""
        return self._open_examples(task, TRAIN)

    def scored(self, task: int) -> Examples | None:
        """Returns a task's test or validation examples, or None for the reason in `unscored`."""
        if self.manifest.tasks[task] in self.unscored:
            return None
        return self._open_examples(task, SCORED)

    def release(self, trained_count: int) -> None:
        """Deletes the training data of the first `trained_count` tasks from the run's own cache."""
        pending = self.manifest.task_manifests[trained_count:]
        self._run_cache.delete_training_data([self._cached_tasks.get(t.name, t) for t in pending])

    def get_part_directory(self, task_index: int, part: str) -> epath.Path:
        """Returns where a task's `TRAIN` or `SCORED` examples are cached."""
        task = self.manifest.task_manifests[task_index]
        return self.layout.get_part_directory(self._cached_tasks.get(task.name, task), part)

    @abc.abstractmethod
    def _create_catalog(self, known_tasks: Sequence[TaskManifest]) -> Catalog[Item]:
        """Lists `data.path`."""

    @abc.abstractmethod
    def _decode(self, jobs: Sequence[Job[Item]]) -> Sequence[Decoded]:
        """Decodes and hashes each job's episodes."""

    @abc.abstractmethod
    def _get_ids(self, decoded: Decoded) -> Sequence[tuple[str, str]]:
        """Returns each episode's content ID and pixel ID."""

    @abc.abstractmethod
    def _validate(self, job: Job[Item], decoded: Decoded, earlier: KnownContent) -> TaskManifest:
        """Returns the job's task with an entry for each episode, split if `job.needs_split`."""

    @abc.abstractmethod
    def _write(self, writes: Sequence[tuple[Job[Item], Decoded]]) -> None:
        """Writes the parts that are not cached yet."""

    @abc.abstractmethod
    def _open_examples(self, task_index: int, part: str) -> Examples:
        """Opens a cached part."""

    @functools.cached_property
    def _listing(self) -> Catalog[Item] | UserError:
        try:
            catalog = self._create_catalog(self._known_tasks)
        except UserError as error:
            processes.agree(f"what data.path holds ({error})", False)
            return error
        processes.agree("what data.path holds", True)
        return catalog

    @functools.cached_property
    def _inventory(self) -> Inventory[Item]:
        return Inventory(
            self.catalog, self.manifest.task_manifests, self.content_index, self.report
        )

    def _plan_scoring(
        self, planner: JobPlanner[Item], task: TaskManifest, changed_keys: Collection[str] | None
    ) -> Job[Item] | None:
        """A trained task whose data is gone loses its scores, and does not stop the run."""
        try:
            job = planner.plan_scoring(task, changed_keys)
        except UserError as error:
            self.unscored[task.name] = f"its data is not at hand: {str(error).splitlines()[0]}"
            return None
        if job and job.task.cache_key != task.cache_key:
            self.altered.add(task.name)
        return job

    def _resolve_job(self, job: Job[Item], decoded: Decoded, earlier: KnownContent) -> Job[Item]:
        """Returns the job with the entries and the cache key that its decoded episodes have."""
        content_ids, pixel_ids = zip(*self._get_ids(decoded), strict=True)
        self.content_index.add(job.episodes, content_ids)
        if not job.needs_split:
            verify_entry = self._inventory.verify_entry
            entries = map(verify_entry, job.episodes, job.task.episodes, pixel_ids, strict=True)
            job = job._replace(task=dataclasses.replace(job.task, episodes=list(entries)))
            return job._replace(task=self._validate(job, decoded, earlier))
        task = self._validate(job, decoded, earlier)
        splits = [(entry.split, entry.content_id) for entry in task.get_entries(*ASSIGNED_SPLITS)]
        data = task.get_data_config(self.config.data)
        settings = [data.resize, data.camera, data.reader_version, task.classes, vars(task.actions)]
        return job._replace(task=dataclasses.replace(task, cache_key=hash_json([splits, settings])))

    def _skip_if_copy(self, job: Job[Item]) -> bool:
        """Reports a new task that has only duplicates, and returns whether it is left out."""
        entries = job.task.episodes
        if not (job.needs_split and entries) or any(
            entry.split != "duplicate" for entry in entries
        ):
            return False
        message = (
            f"{job.task.name} holds only duplicates ({entries[0].name} is {entries[0].reason})"
        )
        if self.config.data.task_names:
            self.report.errors.append(f"{message}; remove it from data.tasks")
        else:
            self.report.notes.append(f"{message}; it is not a task of its own")
        return True

    def _report_entries(self, entries: Sequence[EpisodeEntry]) -> None:
        for name, split, _, reason, _ in entries:
            if split == "skipped":
                self.report.unreadable.append(reason)
            elif reason:
                self.report.skipped_files.append(SkippedFile(name, reason))
