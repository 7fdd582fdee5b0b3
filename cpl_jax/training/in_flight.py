"""Steps that have been sent to the devices, and whose results the host has not read."""

import time

import jax

from cpl_jax import processes

_SECONDS, _MOST_STEPS = 0.25, 16


class InFlight[Result]:
    """Lets short steps run in bursts, since each time the host wakes it takes a core from them.

    Several processes read every step, so that none waits for one that another will never take.
    """

    def __init__(self) -> None:
        self._unread: list[Result] = []
        self._burst, self._since = 1, time.monotonic()

    def add(self, result: Result, drain: bool) -> list[Result]:
        """Returns the results that are due, on the host: all if `drain`, else never the newest."""
        self._unread.append(result)
        count = len(self._unread) - (not drain)
        if count < self._burst and not drain:
            return []
        due, self._unread = self._unread[:count], self._unread[count:]
        jax.block_until_ready(due[-1])
        now = time.monotonic()
        if processes.team.count == 1:
            each = max((now - self._since) / count, _SECONDS / _MOST_STEPS)
            self._burst = max(1, min(int(_SECONDS / each), 2 * count))  # One interval may mislead.
        self._since = now
        return jax.device_get(due)
