"""The processes of one run: how they find each other, exchange values, and end together.

They talk through the store of JAX's coordinator, which sets no limit on a wait, as collectives do.
Whoever ends the run posts the exit code there, and a thread in each process acts on it, whatever
that process's main thread is waiting for.
"""

import contextlib
import functools
import logging
import os
import pickle
import select
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from typing import Any, NoReturn

import jax
from jax._src import cloud_tpu_init, distributed, xla_bridge
from jax._src.lib import _jax
from jax.extend.backend import register_backend_factory

from cpl_jax import processes, stopping
from cpl_jax.errors import CRASHED, UserError, exit_code, format_error, is_expected_error
from cpl_jax.progress import Progress
from cpl_jax.training.host import Peers

_SILENT_SECONDS, _SILENT_ON_LOOPBACK = 40, 10  # Until a process counts as dead.
_POLL_SECONDS = 0.1
_PARTING_SECONDS = 3
_END, _STOP, _GONE = "cpl_jax/end", "cpl_jax/stop", "cpl_jax/gone/"


@contextlib.contextmanager
def joined(peers: Peers) -> Iterator[None]:
    """Runs a block in step with the other processes, if there are any; it then never returns."""
    if not _connect(peers):
        with stopping.listening():
            yield
        return
    processes.team = link = _Link()
    if not processes.leads():
        logging.getLogger("cpl_jax").setLevel(logging.ERROR)
        Progress.shown = False
    try:
        with link.listening():
            processes.agree("their number of devices", jax.local_device_count())
            yield
            link.gather(None)
    except stopping.Stopped as stop:
        link.end(stop.code, str(stop))
    except Exception as error:
        if is_expected_error(error):
            suffix = f" (process {link.index})" if link.index else ""
            link.end(exit_code(error), f"error: {format_error(error)}{suffix}")
        lost = isinstance(error, jax.errors.JaxRuntimeError) or "Gloo" in str(error)
        cause = f"{error}\nIf another has died, the same command resumes the run."
        link.end(
            CRASHED, f"process {link.index} failed: {cause if lost else traceback.format_exc()}"
        )
    link.end(0, "")


def _connect(peers: Peers) -> bool:
    """Returns whether there are other processes. Without a sign of any, no port is opened."""
    if peers.count == 1 or not (peers.count or _on_a_tpu_pod()):
        return False
    jax.config.update("jax_enable_preemption_service", False)  # It would take over SIGTERM.
    jax.distributed.initialize(
        peers.coordinator,
        peers.count if peers.coordinator else None,
        peers.index,
        cluster_detection_method=peers.detection,
        heartbeat_timeout_seconds=_SILENT_ON_LOOPBACK if peers.on_loopback else _SILENT_SECONDS,
        coordinator_bind_address=peers.coordinator if peers.on_loopback else None,
    )
    state = distributed.global_state
    if str(state.coordinator_address).startswith("127."):  # Gloo would bind to the host's name.
        gloo = _jax.make_gloo_tcp_collectives(state.client, hostname="127.0.0.1")
        register_backend_factory("cpu", functools.partial(xla_bridge.make_cpu_client, gloo))
    return jax.process_count() > 1


def _on_a_tpu_pod() -> bool:
    """JAX looks for chips on the local bus. GKE, Colab and Kaggle also list the hosts."""
    hosts = os.environ.get("TPU_PROCESS_ADDRESSES") or os.environ.get("TPU_WORKER_HOSTNAMES")
    several = hosts is None or "," in hosts
    return (
        cloud_tpu_init.running_in_cloud_tpu_vm
        and several
        and os.environ.get("JAX_PLATFORMS") != "cpu"
    )


class _Link:
    def __init__(self) -> None:
        self.index, self.count = jax.process_index(), jax.process_count()
        self._store: Any = distributed.global_state.client
        self._round = 0
        self._signals, self._wakeup = os.pipe()
        self._watcher = threading.Thread(target=self._watch, daemon=True)

    def gather(self, value: Any) -> list[Any]:
        self._round += 1
        keys = [f"cpl_jax/{self._round}/{index}" for index in range(self.count)]
        callers = [frame.f_code.co_name for frame, _ in traceback.walk_stack(None)]
        self._store.key_value_set_bytes(keys[self.index], pickle.dumps((callers, value)))
        posts = [pickle.loads(self._wait_for(key)) for key in keys]
        # All have begun this round, so all have read the last.
        self._store.key_value_delete(f"cpl_jax/{self._round - 1}/{self.index}")
        if others := [index for index, post in enumerate(posts) if post[0] != posts[0][0]]:
            raise UserError(
                f"processes 0 and {others[0]} have gone different ways; check that their hosts "
                "have the same files under data.path, and the same version of cpl-jax"
            )
        return [value for _, value in posts]

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        """The first process saves, so the others pass their signals on, and keep stepping."""
        os.set_blocking(self._wakeup, False)
        with stopping.listening():
            if self.index:
                signal.set_wakeup_fd(self._wakeup, warn_on_full_buffer=False)
                for number in stopping.SIGNALS:
                    signal.signal(number, lambda *_: None)
            self._watcher.start()
            yield

    def end(self, code: int, message: str) -> NoReturn:
        """Ends every process. The first to call this decides how."""
        for number in stopping.SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            self._store.key_value_set_bytes(_END, pickle.dumps((code, message)))
        self._watcher.join(2 * _PARTING_SECONDS)
        self._exit(code, message)

    def _wait_for(self, key: str) -> bytes:
        while True:
            stopping.poll()
            try:
                return self._store.blocking_key_value_get_bytes(key, 500)
            except jax.errors.JaxRuntimeError as error:
                if "DEADLINE_EXCEEDED" not in str(error):
                    raise

    def _look(self, key: str) -> bytes | None:
        try:
            return self._store.key_value_try_get_bytes(key)
        except jax.errors.JaxRuntimeError as error:
            if "NOT_FOUND" not in str(error):
                raise
            return None

    def _watch(self) -> NoReturn:
        try:
            while not (ending := self._look(_END)):
                if select.select([self._signals], [], [], _POLL_SECONDS)[0]:
                    os.read(self._signals, 64)
                    self._store.key_value_set_bytes(_STOP, b"1", allow_overwrite=True)
                if not self.index and not stopping.requested() and self._look(_STOP):
                    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
            self._part()
        except jax.errors.JaxRuntimeError:
            if not ending:
                self._exit(CRASHED, "the coordinator has died; the same command resumes the run")
        self._exit(*pickle.loads(ending or b""))

    def _part(self) -> None:
        """The coordinator goes last, since JAX aborts a process that loses it."""
        self._store.key_value_set_bytes(f"{_GONE}{self.index}", b"1")
        if distributed.global_state.service is not None:
            deadline = time.monotonic() + _PARTING_SECONDS
            while len(self._store.key_value_dir_get_bytes(_GONE)) < self.count:
                if time.monotonic() > deadline:
                    break
                time.sleep(_POLL_SECONDS)
            time.sleep(5 * _POLL_SECONDS)

    def _exit(self, code: int, message: str) -> NoReturn:
        """The main thread may be in a collective that will never finish, so nothing is unwound."""
        with contextlib.suppress(OSError):
            sys.stdout.flush()
            if message:
                print(message.partition("\n")[0] if self.index else message, file=sys.stderr)
        os._exit(code)
