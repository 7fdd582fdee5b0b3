"""Creating the stream that a config describes."""

from typing import Any

from etils import epath

from cpl_jax.config import Config
from cpl_jax.data.content_index import ContentIndex
from cpl_jax.data.images.stream import ImageStream
from cpl_jax.data.manifest import StreamManifest
from cpl_jax.data.stream import Stream
from cpl_jax.data.video_stream import VideoStream


def open_stream(
    config: Config,
    run_cache: epath.Path,
    manifest: StreamManifest | None,
    content_index: ContentIndex | None = None,
) -> Stream[Any, Any, Any]:
    """Returns the stream with the tasks of a run's `manifest`. It has read nothing yet."""
    stream_class = ImageStream if config.data.is_images else VideoStream
    return stream_class(config, run_cache, manifest, content_index)
