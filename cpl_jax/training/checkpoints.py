"""Saving and restoring the run's state, with Orbax.

The state is the same on all devices, so the first process alone saves it, from the host. A
checkpoint therefore opens on any number of processes and devices.
"""

import contextlib
import dataclasses
import logging
from collections.abc import Iterator, Sequence
from typing import Any, Self

import google_crc32c
import jax
import numpy as np
import orbax.checkpoint as ocp
import safetensors
from etils import epath

from cpl_jax import processes
from cpl_jax.errors import UserError, is_transient_error
from cpl_jax.training import array_files
from cpl_jax.training.state import RunState

_log = logging.getLogger(__name__)
_LATEST = 3
# Any other error says nothing about the checkpoint, which must then not be given up.
_DAMAGE = (FileNotFoundError, KeyError, TypeError, ValueError, safetensors.SafetensorError)


@dataclasses.dataclass(frozen=True)
class Status:
    """How far a checkpoint got. It is saved beside the state, and read without building a model."""

    learned: int
    tasks: int
    finished: bool
    ends: list[int]
    """The checkpoint that ended each task."""
    checksum: int


class Checkpoints:
    """Each task's last, and the latest few. Saves run in the background, and count once whole."""

    def __init__(self, folder: epath.Path) -> None:
        self._folder = folder
        self._manager: Any = None
        self._leaves: dict[str, np.ndarray] = {}
        self._ticks = -1  # Of the newest.
        self._ends: list[int] = []
        self._damaged: list[int] = []

    def __enter__(self) -> Self:
        if processes.leads():
            options = ocp.CheckpointManagerOptions(
                preservation_policy=self,
                cleanup_tmp_directories=True,
                multiprocessing_options=ocp.options.MultiprocessingOptions(active_processes={0}),
            )
            self._manager = ocp.CheckpointManager(self._folder, options=options)
        return self

    def __exit__(self, *_: object) -> None:
        if processes.leads():
            with self._writing():
                self._manager.close()

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        """Tells Orbax which to keep, once a new one is whole."""
        latest = sorted(checkpoint.step for checkpoint in checkpoints)[-_LATEST:]
        return [checkpoint.step in (*latest, *self._ends) for checkpoint in checkpoints]

    def status(self) -> Status | None:
        """Reads the newest checkpoint that is whole, if there is any, and says how far it got."""
        return processes.from_lead(self._read_newest)

    def restore(self, like: RunState) -> RunState:
        """Returns the state that `status` read, on the host. `like.method` may hold shapes alone.

        Only the first process gets the values of `method`; `Devices.replicate` passes them on.
        """

        def take(path: jax.tree_util.KeyPath, like: Any) -> Any:
            blank = np.zeros(np.shape(like), getattr(like, "dtype", type(like)))
            leaf = self._leaves.pop(_name(path), None) if processes.leads() else blank
            if leaf is None or leaf.shape != blank.shape:
                raise UserError(f"{self._folder} does not fit the run's config, at {_name(path)}")
            return leaf.item() if isinstance(like, int | float) else leaf

        state = jax.tree.map_with_path(take, like)
        return processes.from_lead(lambda: state.replace(method=None)).replace(method=state.method)

    @processes.lead_only
    def save(self, state: RunState, again: bool = False) -> None:
        """Starts to save, unless it has and not `again`. The state may be donated on return."""
        at = state.position
        with self._writing():
            while self._damaged:  # The run will come to these numbers again.
                self._manager.delete(self._damaged.pop())
            if at.ticks == self._ticks and not again:
                return
            self._ticks, number = at.ticks, max(at.ticks, (self._manager.latest_step() or -1) + 1)
            leaves = {
                _name(path): np.array(x, order="C") for path, x in jax.tree.leaves_with_path(state)
            }
            self._ends = self._ends + [number] * (at.task - len(self._ends))
            tasks = len(state.scores.clips)
            status = Status(at.task, tasks, state.finished, self._ends, _checksum(leaves))
            items = ocp.args.Composite(
                state=array_files.Save(leaves),
                status=ocp.args.JsonSave(dataclasses.asdict(status)),
            )
            self._manager.save(number, args=items, force=True)

    @processes.lead_only
    def wait(self) -> None:
        """Returns once the last save is whole."""
        with self._writing():
            self._manager.wait_until_finished()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if is_transient_error(error):
                raise
            raise UserError(
                f"a checkpoint cannot be written to {self._folder}: {_cause(error)}\n"
                "The earlier ones are whole. Once that is put right, the same command resumes."
            ) from error

    def _read_newest(self) -> Status | None:
        faults = []
        for ticks in sorted(self._manager.all_steps(), reverse=True):
            try:
                status, self._leaves = self._read(ticks)
            except _DAMAGE as error:
                if is_transient_error(error):
                    raise
                faults.append(
                    f"the checkpoint {self._folder / str(ticks)} is damaged: {_cause(error)}"
                )
                self._damaged.append(ticks)
                continue
            for fault in faults:
                _log.warning("%s; falling back to checkpoint %d", fault, ticks)
            self._ends, self._ticks = status.ends, int(self._leaves["position.ticks"])
            return status
        if faults:
            raise UserError("\n".join([*faults, "None can be read, and none was changed."]))
        return None

    def _read(self, ticks: int) -> tuple[Status, dict[str, np.ndarray]]:
        items = ocp.args.Composite(state=array_files.Restore(), status=ocp.args.JsonRestore())
        read = self._manager.restore(ticks, args=items)
        status, leaves = Status(**read["status"]), read["state"]
        if _checksum(leaves) != status.checksum:
            raise ValueError("its values are not those that were saved")
        return status, leaves


def _name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _checksum(leaves: dict[str, np.ndarray]) -> int:
    checksum = 0
    for name in sorted(leaves):
        checksum = google_crc32c.extend(checksum, leaves[name].tobytes())
    return checksum


def _cause(error: Exception) -> str:
    return (str(error) or type(error).__name__).splitlines()[0][:300]
