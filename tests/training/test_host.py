import os
import platform
import subprocess
import sys

import pytest

from cpl_jax.training import host

# Each large block lies between small ones that stay, so glibc cannot merge it into the top.
STRANDING = """
import mmap, time
import numpy as np
from cpl_jax.training import host

def resident_mib():
    return int(open("/proc/self/statm").read().split()[1]) * mmap.PAGESIZE / 2**20

host.keep_freed_memory()
before = resident_mib()
blocks = [(np.ones(40 << 20, np.uint8), np.ones(1 << 20, np.uint8)) for _ in range(10)]
assert resident_mib() > before + 350
kept = [small for _, small in blocks]
del blocks
deadline = time.monotonic() + 30
while resident_mib() > before + 50:
    assert time.monotonic() < deadline
    time.sleep(0.05)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="tunes glibc alone")
def test_freed_blocks_that_are_never_reused_go_back_to_the_system(request):
    subprocess.run([sys.executable, "-c", STRANDING], cwd=request.config.rootpath, check=True)


@pytest.mark.parametrize("peers", [host.Peers(), host.Peers(8, detection="slurm")])
@pytest.mark.parametrize(
    ("cache_directory", "user_setting", "expected"),
    [("gs://bucket/cache", None, "none"), ("gs://bucket/cache", "all", "all"), ("c", None, None)],
)
def test_xla_caches_are_disabled_in_a_bucket(
    monkeypatch, peers, cache_directory, user_setting, expected
):
    variable = "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES"
    environment = {"JAX_COMPILATION_CACHE_DIR": cache_directory}
    monkeypatch.setattr(
        os, "environ", environment | ({variable: user_setting} if user_setting else {})
    )
    monkeypatch.setattr(host, "keep_freed_memory", lambda: None)
    host.prepare(8, peers)
    assert os.environ.get(variable) == expected
