"""Finding the episode that the INPUT of `cpl-jax predict` names, in any format that trains."""

import dataclasses
import logging
from collections.abc import Sequence

from etils import epath

from cpl_jax.config import DataConfig
from cpl_jax.data import files, naming
from cpl_jax.data.episode import Episode
from cpl_jax.data.formats import directories, recordings, sidecars
from cpl_jax.errors import UserError, some

_log = logging.getLogger(__name__)


def find_episode(source: epath.Path, config: DataConfig, is_quiet: bool = False) -> Episode:
    """Returns the episode at `source`, without the actions of any file beside it.

    `source` is a recording; a file of a LeRobot data set; a data set, of which the first episode
    is taken; or a data set's path followed by an episode's name, as `cpl-jax inspect` prints it.
    """
    existing = next(path for path in (source, *source.parents) if path.exists())
    dataset = next((p for p in (existing, *existing.parents) if directories.is_dataset(p)), None)
    episodes = _list_episodes(dataset, config) if dataset else []
    matches = _filter_episodes(episodes, source, dataset or source)
    # The files take1_left.mp4 and take1_right.mp4 are the episode take1.
    names = [path.name for path in files.list_entries(existing)] if existing.is_dir() else []
    is_take = source.parent == existing and source.name in map(naming.remove_camera_words, names)
    if not matches and (existing == source or is_take or not existing.is_dir()):
        episodes = _list_episodes(existing, config)
        matches = _filter_episodes(episodes, source, existing)
    if not matches:
        problem = "holds no recording" if existing == source else "does not exist"
        known = f"; the episodes are {some([e.name for e in episodes])}" if episodes else ""
        raise UserError(f"{source} {problem}{known}")
    if len(matches) > 1 and not is_quiet:
        _log.warning(
            "%s holds %d episodes, and the first is used. To choose another, name it, as in %s",
            *(source, len(matches), (dataset or existing).parent / matches[1].name),
        )
    return matches[0]


def find_action_file(source: epath.Path, episode: Episode) -> epath.Path | None:
    """Returns the table beside a recording or a camera that belongs to it, if there is one."""
    _, paths = files.list_directory(source.parent)
    tables = sidecars.Sidecars([path for path in paths if sidecars.is_table(path)])
    take = dataclasses.replace(episode, name=naming.remove_camera_words(source.name))
    matches = tables.find_tables(episode) or tables.shared or tables.find_tables(take)
    if len(matches) > 1:
        names = some([path.name for path in matches])
        raise UserError(f"{source}: has more than one set of actions; see {names}")
    return matches[0] if matches else None


def _list_episodes(path: epath.Path, config: DataConfig) -> list[Episode]:
    """Returns the episodes in a file or directory, with names that start with its name."""
    if path.is_dir():
        return directories.scan_directory(path, config).add_prefix(path.name).episodes
    return recordings.find_file_episodes(path, config) or [recordings.create_video(path, config)]


def _filter_episodes(
    episodes: Sequence[Episode], source: epath.Path, root: epath.Path
) -> list[Episode]:
    """Returns the episodes under the name `source`, or else those that are read from that file."""
    name = files.normalize_unicode(source.relative_to(root.parent).as_posix())
    named = [episode for episode in episodes if f"{episode.name}/".startswith(f"{name}/")]
    return named or [episode for episode in episodes if source in episode.files]
