"""TensorBoard scalars, in event files that are written whole."""

import collections
import io
import time
from collections.abc import Mapping

from etils import epath
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from cpl_jax import processes, storage


class Scalars:
    """Averages values until they are logged, and holds what is logged until it is flushed.

    The loop flushes with each checkpoint and a file is named after its first tick, so work that is
    done again after a kill replaces its own file.
    """

    def __init__(self, folder: epath.Path) -> None:
        self._folder = folder
        self._values: dict[str, list[float]] = collections.defaultdict(list)
        self._events: list[Event] = []

    @processes.lead_only
    def add(self, values: Mapping[str, float]) -> None:
        """Counts values towards the next logged means."""
        for tag, value in values.items():
            self._values[tag].append(value)

    @processes.lead_only
    def log(self, tick: int) -> None:
        """Logs the means of what was added since the last call."""
        means = [
            Summary.Value(tag=t, simple_value=sum(v) / len(v)) for t, v in self._values.items()
        ]
        self._events.append(Event(wall_time=time.time(), step=tick, summary=Summary(value=means)))
        self._values.clear()

    def flush(self) -> None:
        """Writes what was logged to a new file."""
        if self._events:
            header = Event(wall_time=self._events[0].wall_time, file_version="brain.Event:2")
            writer = RecordWriter(records := io.BytesIO())
            for event in (header, *self._events):
                writer.write(event.SerializeToString())
            name = f"events.out.tfevents.{self._events[0].step:010}"
            storage.write_whole(self._folder / name, records.getvalue())
            self._events = []
