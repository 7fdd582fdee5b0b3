"""Settings of the whole process that suit XLA to this machine. Make them before importing JAX."""

import contextlib
import ctypes
import dataclasses
import functools
import importlib.util
import os
import platform
import threading
import time
from pathlib import Path

_MOST_CPU_DEVICES = 4  # Each holds a copy of the state.
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # From glibc's malloc.h.
_SECONDS_BETWEEN_TRIMS = 1.0
_MOST_COMPILED_BYTES = 2 << 30
# A container's memory limit, under cgroup v2 and v1.
_CGROUP_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclasses.dataclass(frozen=True)
class Peers:
    """The processes of a run, as flags or Slurm give them. A TPU pod knows its own."""

    count: int | None = None
    coordinator: str | None = None
    index: int | None = None
    detection: str | None = None

    @property
    def on_loopback(self) -> bool:
        """Whether they are all on this machine."""
        return (self.coordinator or "").startswith("127.")


_ALONE = Peers()


def prepare(batch_size: int, peers: Peers = _ALONE) -> None:
    """Makes the settings for one process."""
    use_cpu_cores(batch_size, peers.count or 1 if peers.on_loopback else 1)
    keep_freed_memory()
    # GPUs tune their kernels together, so hosts have to find the same programs, or none.
    if peers.on_loopback or (peers.count or 1) == 1:
        keep_compiled_programs()
    else:
        disable_xla_caches_in_bucket()


def keep_compiled_programs() -> None:
    """Turns on JAX's compilation cache, unless the user has placed it. It holds no data."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
        with contextlib.suppress(OSError):
            (folder := home / "cpl_jax").mkdir(parents=True, exist_ok=True)
            os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
            os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_MOST_COMPILED_BYTES))
    disable_xla_caches_in_bucket()


def disable_xla_caches_in_bucket() -> None:
    """Disables XLA's own caches if `JAX_COMPILATION_CACHE_DIR` is a bucket, unless the user chose.

    JAX puts the GPU autotuning cache in a subdirectory of its compilation cache. XLA opens that
    path itself, without gcsfs, and the compilation fails. JAX's cache is not affected.
    """
    cache_directory = os.environ.get("JAX_COMPILATION_CACHE_DIR", "")
    if "://" in cache_directory and not cache_directory.startswith("file://"):
        os.environ.setdefault("JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES", "none")


def get_memory_bytes() -> int:
    """Returns the physical memory of this host, or the container's limit if that is lower."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in _CGROUP_LIMIT_FILES:
        with contextlib.suppress(OSError, ValueError):  # Without a limit, the file contains "max".
            limits.append(int(Path(path).read_text()))
    return min(limits)


def is_single_process(peers: Peers) -> bool:
    """Returns whether the run is known, without importing JAX, to have only this process.

    Only JAX can count the hosts of a TPU pod, which is possible wherever libtpu is installed.
    """
    if peers.count:
        return peers.count == 1
    return "TPU_LIBRARY_PATH" not in os.environ and not importlib.util.find_spec("libtpu")


def share_gpu() -> None:
    """Leaves memory for PyTorch, where JAX would take three quarters of it at once."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def use_cpu_cores(batch_size: int, sharers: int = 1) -> None:
    """Makes a device of each core, unless the user chose a count. Any count divides a batch of 0.

    XLA's threads share one recurrent step badly, so splitting the batch is much faster.
    """
    if "xla_force_host_platform_device_count" not in os.environ.get("XLA_FLAGS", ""):
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        counts = range(1, min((cores or 1) // sharers, _MOST_CPU_DEVICES) + 1)
        count = max((count for count in counts if batch_size % (count * sharers) == 0), default=1)
        os.environ.setdefault("JAX_NUM_CPU_DEVICES", str(count))


@functools.cache
def keep_freed_memory() -> None:
    """Tells glibc to reuse large blocks, instead of giving them back to the kernel.

    XLA allocates a step's scratch memory anew each time, and faulting its pages in again can take
    a third of the step. Only the main arena can hold such blocks, so all threads use that one.

    A freed block is often never reused, since small allocations split it. A thread therefore gives
    back whatever is free now and then, which spares the blocks that running steps hold.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        for option, value in ((_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, -1), (_M_ARENA_MAX, 1)):
            libc.mallopt(option, value)
        threading.Thread(target=_trim_for_ever, args=(libc,), daemon=True).start()


def _trim_for_ever(libc: ctypes.CDLL) -> None:
    while True:
        time.sleep(_SECONDS_BETWEEN_TRIMS)
        libc.malloc_trim(0)
