"""The classes and images that are under `data.path` now, grouped into tasks."""

import collections
import functools
from collections.abc import Collection, Sequence

from cpl_jax import storage
from cpl_jax.config import DataConfig
from cpl_jax.data.discovery import compute_fingerprints
from cpl_jax.data.episode import SkippedFile
from cpl_jax.data.files import FileStat
from cpl_jax.data.images import cifar, class_directories, tfds
from cpl_jax.data.images.containers import Container
from cpl_jax.data.images.item import ImageDataset, ImageItem
from cpl_jax.data.manifest import TaskManifest
from cpl_jax.errors import NoDataError, UserError, resolve, some

_USAGE_HINT = """Pass --config.data.path=PATH: a directory or archive of train/<class>/ and
test/<class>/; or, as published, CIFAR (https://www.cs.toronto.edu/~kriz/cifar.html), TinyImageNet
(http://cs231n.stanford.edu/tiny-imagenet-200.zip) or a prepared TFDS data set."""


class ImageCatalog:
    """The `Catalog` of images."""

    def __init__(self, config: DataConfig, known_tasks: Sequence[TaskManifest] = ()) -> None:
        self._config, self._known_tasks = config, known_tasks
        self._known_classes = [name for task in known_tasks for name in task.classes]
        self.path = storage.located(config.path)
        if not config.path or not self.path.exists():
            problem = f"={config.path} does not exist" if config.path else " is not set"
            raise NoDataError(f"data.path{problem}.\n{_USAGE_HINT}")
        self._container = Container(self.path)
        self._dataset = self._read_dataset()
        self.empty_directories = self._dataset.empty_directories
        self._by_class = collections.defaultdict(list)
        for position, item in enumerate(self._dataset.items):
            self._by_class[item.label].append(item._replace(position=position))
        self._classes = [name for name in self._dataset.classes if name in self._by_class]
        self._get_class_items = functools.cache(self._fingerprint_items)
        is_empty = not (self._classes or self.empty_directories)
        if is_empty or len({*self._classes, *self._known_classes}) < 2:
            raise NoDataError(
                f"data.path={config.path} holds fewer than two classes.\n{_USAGE_HINT}"
            )

    def list_candidates(self) -> list[TaskManifest]:
        known = set(self._known_classes)
        return [self._create_task([name]) for name in self._classes if name not in known]

    def select_new_tasks(self, excluded_names: Collection[str]) -> list[TaskManifest]:
        config, known = self._config, self._known_classes
        if not config.task_names:
            limit = max(0, config.max_classes - len(known)) if config.max_classes else None
            names = [t.name for t in self.list_candidates() if t.name not in excluded_names][:limit]
            starts = range(0, len(names), config.classes_per_task)
            return [self._create_task(names[i : i + config.classes_per_task]) for i in starts]
        groups = [
            [resolve("class", name.strip(), self._classes) for name in task.split("+")]
            for task in config.task_names[len(self._known_tasks) :]
        ]
        counts = collections.Counter([*known, *(name for group in groups for name in group)])
        if repeated := [name for name, count in counts.items() if count > 1]:
            raise UserError(f"data.tasks names {some(repeated)} more than once")
        return list(map(self._create_task, groups))

    def get_episodes(self, task: TaskManifest) -> list[ImageItem]:
        items = (item for name in task.classes for item in self._get_class_items(name))
        return sorted(items, key=lambda item: item.position)

    def get_file_stats(self, episode: ImageItem) -> list[FileStat]:
        return [episode.file.stat]

    def list_skipped_files(self, tasks: Sequence[TaskManifest]) -> list[SkippedFile]:
        dataset, classes = self._dataset, {name for task in tasks for name in task.classes}
        used = {item.file.path for item in dataset.items} | {file.path for file in dataset.metadata}
        paths = [member.path for member in self._container.members if member.path not in used]
        return [
            *(SkippedFile(str(path), "not an image of a class") for path in paths),
            *(
                SkippedFile(n, "not among the run's tasks")
                for n in self._classes
                if n not in classes
            ),
        ]

    def _create_task(self, classes: Sequence[str]) -> TaskManifest:
        return TaskManifest("+".join(classes), classes, reader_version=self._config.reader_version)

    def _fingerprint_items(self, class_name: str) -> list[ImageItem]:
        items = self._by_class.get(class_name, [])
        keys = [(item.name, item.label, [item.file.stat]) for item in items]
        pairs = zip(items, compute_fingerprints(class_name, keys), strict=True)
        return [item._replace(fingerprint=fingerprint) for item, fingerprint in pairs]

    def _read_dataset(self) -> ImageDataset:
        config = self._config
        for layout in (tfds, cifar):
            if layout.matches(self._container):
                return layout.read(self._container, config.label)
        has_explicit_layout = bool(config.tasks or config.test_pattern)
        return class_directories.read(self._container, has_explicit_layout, self._known_classes)
