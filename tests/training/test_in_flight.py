import itertools
import types

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cpl_jax.training import in_flight


def bursts(seconds, drains, processes=1):
    """Returns what each call gives back, when every step takes so long."""
    clock = types.SimpleNamespace(now=0.0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(in_flight, "time", types.SimpleNamespace(monotonic=lambda: clock.now))
        patch.setattr(in_flight.processes, "team", types.SimpleNamespace(count=processes))
        steps, read = in_flight.InFlight(), []
        for step, drain in enumerate(drains):
            clock.now += seconds
            read.append(steps.add(step, drain))
    return read


@given(st.floats(0, 1), st.lists(st.sampled_from([False] * 9 + [True]), max_size=80))
def test_every_step_is_read_once_in_order_and_the_newest_only_when_draining(seconds, drains):
    drains = [*drains, True]
    read = bursts(seconds, drains)
    assert list(itertools.chain(*read)) == list(range(len(drains)))
    assert [step in burst for step, burst in enumerate(read)] == drains


@pytest.mark.parametrize(
    ("seconds", "processes", "longest"), [(0, 1, 16), (1 / 32, 1, 8), (2, 1, 1), (0, 2, 1)]
)
def test_a_burst_lasts_at_most_a_quarter_of_a_second(seconds, processes, longest):
    assert max(map(len, bursts(seconds, [False] * 60, processes))) == longest


def test_one_quick_step_at_most_doubles_the_burst():
    assert [len(burst) for burst in bursts(0, [False] * 16) if burst] == [1, 2, 4, 8]
