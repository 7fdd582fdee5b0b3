"""One reader for each layout of files, and their table."""

from cpl_jax.data.episode import Format
from cpl_jax.data.formats import kth, pusher, robonet, videos

FORMATS: dict[str, Format] = {
    "kth": kth.FORMAT,
    "pusher": pusher.FORMAT,
    "robonet": robonet.FORMAT,
    "videos": videos.FORMAT,
}
