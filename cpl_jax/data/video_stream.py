"""A stream of video tasks, as clips."""

import dataclasses
import functools
from collections.abc import Sequence

from cpl_jax import processes
from cpl_jax.data import splits, video_tasks
from cpl_jax.data.cache.decoded import DecodedEpisode, DecodedTask, decode_episodes
from cpl_jax.data.cache.layout import SCORED, TRAIN
from cpl_jax.data.cache.shards import Segment, Shard, copy_segments
from cpl_jax.data.clips import ClipDataSource, count_clips
from cpl_jax.data.discovery import VideoCatalog
from cpl_jax.data.duplicates import unify_pixel_hashes
from cpl_jax.data.episode import Episode, FrameRanges, SkippedFile
from cpl_jax.data.formats import FORMATS
from cpl_jax.data.jobs import Job
from cpl_jax.data.known_content import KnownContent
from cpl_jax.data.manifest import ASSIGNED_SPLITS, TaskManifest
from cpl_jax.data.stream import Stream
from cpl_jax.errors import some


class VideoStream(Stream[Episode, DecodedTask, ClipDataSource]):
    """Decodes each task's episodes once. The training part indexes them; the scored is a copy."""

    @functools.cached_property
    def decoded_episodes(self) -> dict[str, DecodedEpisode]:
        """The results of the episodes that this launch has decoded, by name."""
        return {}

    def _create_catalog(self, known_tasks: Sequence[TaskManifest]) -> VideoCatalog:
        return VideoCatalog(self.config.data, known_tasks)

    def _decode(self, jobs: Sequence[Job[Episode]]) -> list[DecodedTask]:
        results = [
            decode_episodes(
                episodes,
                self.layout.get_decoded_directory(task, [e.fingerprint for e in episodes]),
                task.get_data_config(self.config.data),
                f"{task.name}: decoding",
            )
            for task, _, episodes, *_ in jobs
        ]
        pairs = zip((job.episodes for job in jobs), results, strict=True)
        return unify_pixel_hashes(list(pairs))

    def _get_ids(self, decoded: DecodedTask) -> list[tuple[str, str]]:
        return [(result.content_id, result.pixel_id) for result in decoded.episodes]

    def _validate(
        self, job: Job[Episode], decoded: DecodedTask, earlier: KnownContent
    ) -> TaskManifest:
        task = job.task
        if job.needs_split:
            try:
                task = video_tasks.split_video_task(
                    task, job.episodes, decoded, job.is_test, earlier, self.config
                )
            except ValueError as error:
                self.report.errors.append(f"task {task.name!r}: {error}")
                self.report.unreadable += [r.error for r in decoded.episodes if r.error]
                return dataclasses.replace(task, episodes=[])
        else:
            entries = []
            for entry, result in zip(task.episodes, decoded.episodes, strict=True):
                is_used = entry.split in ASSIGNED_SPLITS
                reason = video_tasks.validate_episode(task, entry.name, result) if is_used else ""
                entries.append(entry._replace(split="skipped", reason=reason) if reason else entry)
            task = dataclasses.replace(task, episodes=entries)
        self._report_episodes(task, decoded)

        if not self._select_segments(task, decoded, SCORED):
            reason = task.unscored_reason or self._explain_no_scores(job, task)
            task = dataclasses.replace(task, unscored_reason=reason)
        if TRAIN in job.parts:
            segments = self._select_segments(task, decoded, TRAIN)
            counts = count_clips(segments, self.config.data.span, self._get_stride(task, TRAIN))
            task = dataclasses.replace(task, train_clip_count=sum(counts))
            if not counts and task.get_entries(*ASSIGNED_SPLITS, "skipped"):
                reason = self._explain_no_training_clip(task)
                self.report.errors.append(f"task {task.name!r} has no clip to train on: {reason}")
        return task

    def _write(self, writes: Sequence[tuple[Job[Episode], DecodedTask]]) -> None:
        for job, decoded in writes:
            for part in job.parts:
                if self.layout.has_parts(job.task, [part]):
                    continue
                directory = self.layout.get_part_directory(job.task, part)
                segments = self._select_segments(job.task, decoded, part)
                if part == SCORED:
                    copy_segments(decoded.shard, segments, directory)
                else:
                    index = dataclasses.replace(decoded.shard.index, segments=segments)
                    processes.from_lead(functools.partial(index.write, directory))

    def _open_examples(self, task_index: int, part: str) -> ClipDataSource:
        data, task = self.config.data, self.manifest.task_manifests[task_index]
        return ClipDataSource(
            Shard(self.get_part_directory(task_index, part)),
            task_index,
            data.length,
            self._get_stride(task, part),
            data.frame_stride,
            task.actions,
            self.manifest.action_width,
            self.manifest.get_zero_width(task_index),
            self.manifest.take_tasks(task_index).action_width,
        )

    def _get_stride(self, task: TaskManifest, part: str) -> int:
        data = self.config.data
        strides = FORMATS[data.format].get_strides(task.name)
        return (
            data.train_stride or strides.train
            if part == TRAIN
            else strides.test * data.frame_stride
        )

    def _select_segments(
        self, task: TaskManifest, decoded: DecodedTask, part: str
    ) -> list[Segment]:
        """Without validation episodes, the ends of the training episodes are the validation set."""
        span, split = self.config.data.span, self.config.eval.split
        holds_out_ends = split == "validation" and not task.get_entries("validation")
        side = "train" if part == TRAIN or holds_out_ends else split
        segments = []
        for entry, result in zip(task.episodes, decoded.episodes, strict=False):
            views = video_tasks.get_usable_views(task, result) if entry.split == side else []
            for view in views:
                ranges = view.ranges
                if holds_out_ends:  # All cameras are cut at one frame.
                    cut = _find_validation_cut(views[0].ranges, span)
                    ranges = [
                        (a, min(b, cut)) if part == TRAIN else (max(a, cut), b) for a, b in ranges
                    ]
                columns = video_tasks.get_action_columns(task, view)
                segments += [
                    Segment(view.first_row + start, stop - start, columns)
                    for start, stop in ranges
                    if stop - start >= span
                ]
        return segments

    def _report_episodes(self, task: TaskManifest, decoded: DecodedTask) -> None:
        blank_cameras: dict[tuple[str, bool], list[str]] = {}
        for entry, result in zip(task.episodes, decoded.episodes, strict=True):
            if entry.split not in ASSIGNED_SPLITS:
                continue
            self.decoded_episodes[entry.name] = result
            self.report.notes += result.warnings
            if not (usable := video_tasks.get_usable_views(task, result)):
                reason = f"without {self.config.data.span} frames in a row"
                self.report.skipped_files.append(SkippedFile(entry.name, reason))
            for view in result.views:
                if view.is_blank:
                    blank_cameras.setdefault((view.camera, view in usable), []).append(entry.name)
        for (camera, is_used), names in blank_cameras.items():
            self.report.notes.append(
                f"the camera {camera}{' ' * bool(camera)}is blank"
                f"{'' if is_used else ', and is skipped,'} in {some(names)}"
            )

    def _explain_no_scores(self, job: Job[Episode], task: TaskManifest) -> str:
        pattern = self.config.data.test_pattern
        if self.config.eval.split == "validation":
            return "the only training episode is too short to spare its end"
        if not job.needs_split:
            return "it has no test episode that gives a clip"
        if pattern:
            return f"no episode that matches data.test_pattern={pattern!r} gives a clip"
        if job.is_test:
            return "no episode of its data set's own test split gives a clip"
        reason = "too few episodes to hold one out: two have to be long enough for a clip"
        if len(task.get_entries("train")) > 1:
            reason += "; recordings that may be cameras of one take count as one"
        return reason

    def _explain_no_training_clip(self, task: TaskManifest) -> str:
        data = self.config.data
        if too_short := [entry.name for entry in task.get_entries("train")]:
            return (
                f"a clip takes {data.span} frames in a row, more than {some(too_short)} "
                "can give; lower data.context, data.horizon or data.frame_stride"
            )
        if task.get_entries("skipped"):
            return "none of its training files can be read"
        if data.test_pattern:
            return f"all its episodes match data.test_pattern={data.test_pattern!r}"
        return "all its episodes are in its test set"


def _find_validation_cut(ranges: FrameRanges, span: int) -> int:
    """Returns a row with a clip on both sides of it, or else the end of the last range."""
    first_clip_end, end = min(start for start, _ in ranges) + span, max(stop for _, stop in ranges)
    cut = min(end - span, max(first_clip_end, round((1 - splits.VALIDATION_FRACTION) * end)))
    return cut if cut >= first_clip_end else end
