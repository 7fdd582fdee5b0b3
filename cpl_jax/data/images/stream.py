"""A stream of image tasks. Of a task's training labels, CLTS gets one batch."""

import dataclasses
import functools
import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from etils import epath
from jaxtyping import Int

from cpl_jax import processes, storage
from cpl_jax.data.cache.chunked_array import ChunkedArray
from cpl_jax.data.cache.layout import INDEX, TRAIN
from cpl_jax.data.images.catalogue import ImageCatalog
from cpl_jax.data.images.item import ImageItem
from cpl_jax.data.images.spool import DecodedImage, Spool
from cpl_jax.data.images.tasks import split_images
from cpl_jax.data.jobs import Job
from cpl_jax.data.known_content import KnownContent
from cpl_jax.data.manifest import TaskManifest, parse_content_id
from cpl_jax.data.stream import Stream
from cpl_jax.errors import some

type _Results = list[DecodedImage]


class Images(NamedTuple):
    """Some of a task's images. Those at the rows `labelled` have `labels`, indices of `classes`."""

    task: int
    classes: Sequence[str]
    pixels: ChunkedArray
    labelled: Int[np.ndarray, " labelled"]
    labels: Int[np.ndarray, " labelled"]


class ImageStream(Stream[ImageItem, _Results, Images]):
    """All scored images have labels. The seed and the pixels decide which training images do."""

    def labels(self, task: int) -> Int[np.ndarray, " images"]:
        """Returns all of a task's training labels, which only the supervised bounds may read."""
        return _read_labels(self.get_part_directory(task, TRAIN))

    def _create_catalog(self, known_tasks: Sequence[TaskManifest]) -> ImageCatalog:
        return ImageCatalog(self.config.data, known_tasks)

    def _decode(self, jobs: Sequence[Job[ImageItem]]) -> list[_Results]:
        """The results are cached, and the pixels stay in the spool of the task's process."""
        held_out = [job.task.name for job in jobs if job.needs_split and job.is_test is None]
        if held_out:
            note = f"no test images, so data.test_fraction is held out: {some(held_out)}"
            self.report.notes.append(note)
        paths = {job.task.name: self._get_results_path(job) for job in jobs}
        self._fill_spool([job for job in processes.own(jobs) if not paths[job.task.name].exists()])

        def get_results(job: Job[ImageItem]) -> _Results:
            if (path := paths[job.task.name]).exists():
                return list(map(DecodedImage._make, json.loads(path.read_bytes())))
            results = [self._spool.results[item.position] for item in job.episodes]
            # The cause of an error may be temporary, as a lack of permission is.
            if self.config.data.skip_bad or not any(result.error for result in results):
                storage.write_whole(path, json.dumps(results).encode())
            return results

        return processes.share(get_results, jobs)

    def _get_ids(self, decoded: _Results) -> list[tuple[str, str]]:
        return [(result.content_id, result.pixel_hash) for result in decoded]

    def _validate(
        self, job: Job[ImageItem], decoded: _Results, earlier: KnownContent
    ) -> TaskManifest:
        if job.needs_split:
            entries = split_images(job, decoded, earlier, self.config)
        else:
            entries = [
                entry._replace(split="skipped", reason=result.error) if result.error else entry
                for entry, result in zip(job.task.episodes, decoded, strict=True)
            ]
        task, split = dataclasses.replace(job.task, episodes=entries), self.config.eval.split
        is_copy = len(task.get_entries("duplicate")) == len(entries)
        if TRAIN in job.parts and len(task.get_entries("train")) < 2 and not is_copy:
            self.report.errors.append(f"task {task.name!r} has fewer than two images to train on")
        reason = "" if task.get_entries(split) else f"it has no {split} image"
        return dataclasses.replace(task, unscored_reason=reason)

    def _write(self, writes: Sequence[tuple[Job[ImageItem], _Results]]) -> None:
        missing = [not self.layout.has_parts(job.task, job.parts) for job, _ in writes]
        own = [write for write, flag in processes.own([*zip(writes, missing, strict=True)]) if flag]
        self._fill_spool([job for job, _ in own])
        for job, results in own:
            for part in job.parts:
                self._write_part(job, results, part)
        self.__dict__.pop("_spool", None)  # This deletes its file.
        processes.gather(None)

    def _open_examples(self, task_index: int, part: str) -> Images:
        labels = _read_labels(directory := self.get_part_directory(task_index, part))
        rows = np.arange(len(labels))
        if part == TRAIN:
            rng = np.random.default_rng([self.config.seed, task_index])
            rows = rng.permutation(rows)[: self.config.clts.labelled]
        pixels = ChunkedArray(directory, len(labels), self.config.data.image_shape, "u1")
        classes = self.manifest.task_manifests[task_index].classes
        return Images(task_index, classes, pixels, rows, labels[rows])

    @functools.cached_property
    def _spool(self) -> Spool:
        return Spool(self.config.data)

    def _fill_spool(self, jobs: Sequence[Job[ImageItem]]) -> None:
        configs = [job.task.get_data_config(self.config.data) for job in jobs]
        pairs = zip(jobs, configs, strict=True)
        self._spool.add([(item, config) for job, config in pairs for item in job.episodes])

    def _get_results_path(self, job: Job[ImageItem]) -> epath.Path:
        fingerprints = [item.fingerprint for item in job.episodes]
        return self.layout.get_decoded_directory(job.task, fingerprints) / INDEX

    def _write_part(self, job: Job[ImageItem], results: _Results, part: str) -> None:
        """Stores the images in the order of their pixel hashes."""
        task, split = job.task, "train" if part == TRAIN else self.config.eval.split
        indices = [index for index, entry in enumerate(task.episodes) if entry.split == split]
        indices.sort(key=lambda index: results[index].pixel_hash)
        items, directory = (
            [job.episodes[i] for i in indices],
            self.layout.get_part_directory(task, part),
        )
        pixels = ChunkedArray(directory, len(items), self.config.data.image_shape, "u1")
        pixels.write(
            lambda s: self._spool.read(items[s.start : s.stop]), pixels.get_spans(), task.name
        )
        names = [parse_content_id(task.episodes[index].content_id).annotation for index in indices]
        storage.write_json(directory / INDEX, {"labels": list(map(task.classes.index, names))})


def _read_labels(directory: epath.Path) -> Int[np.ndarray, " images"]:
    return np.array(json.loads((directory / INDEX).read_bytes())["labels"], np.int32)
