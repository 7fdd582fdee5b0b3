"""A trace of a few steps, for TensorBoard's profiler or Perfetto."""

import contextlib
import logging
import tempfile
from collections.abc import Iterator
from typing import Any

import jax
from etils import epath

from cpl_jax import storage
from cpl_jax.data import files

_log = logging.getLogger(__name__)
_TRACED = range(4, 10)  # The steps before compile, replay included.


class Profiler:
    """Traces the same few steps of each launch, if it is given a folder."""

    def __init__(self, folder: epath.Path | None) -> None:
        self._folder, self._steps, self._tracing = folder, 0, contextlib.ExitStack()

    def count(self, state: Any) -> None:
        """Notes that a step has been sent to the devices, and will give `state`."""
        self._steps += 1
        if self._folder and self._steps in (_TRACED.start, _TRACED.stop):
            jax.block_until_ready(state)
            if self._steps == _TRACED.start:
                self._tracing.enter_context(_trace(self._folder))
            else:
                self.close()

    def close(self) -> None:
        """Writes the trace, if one is under way."""
        self._tracing.close()


@contextlib.contextmanager
def _trace(folder: epath.Path) -> Iterator[None]:
    with tempfile.TemporaryDirectory() as scratch:  # The profiler cannot write to a bucket.
        with jax.profiler.trace(scratch):
            yield
        for file in files.walk_files(epath.Path(scratch)):
            storage.write_whole(folder / file.relative_to(scratch), file.read_bytes())
    _log.info("the profile is in %s", folder / "plugins/profile")
