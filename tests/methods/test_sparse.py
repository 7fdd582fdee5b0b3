import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from cpl_jax.methods.interface import DEVICE_AXIS
from cpl_jax.methods.sparse import weighted
from cpl_jax.training.devices import Devices

TABLE = np.random.default_rng(0).normal(size=(3, 2, 5)).astype(np.float32)
DONE = []


@functools.cache
def compiled(devices, axis):
    def job(row, column):
        jax.debug.callback(lambda *place: DONE.append(tuple(map(int, place))), row, column)
        return jnp.asarray(TABLE)[row, column]

    run = Devices(jax.devices()[:devices]).distribute(lambda w, _: weighted(job, w, axis)[None])
    return lambda weights: run(weights, np.zeros(1))[0]


@pytest.mark.skipif(jax.device_count() < 4, reason="needs four devices")
@pytest.mark.parametrize(("devices", "axis"), [(1, None), (2, DEVICE_AXIS), (4, DEVICE_AXIS)])
@given(weights=arrays(np.float32, (3, 2), elements=st.sampled_from([0, 0.25, 1])))
def test_each_job_with_a_weight_is_done_once_and_no_other(devices, axis, weights):
    DONE.clear()
    sums = compiled(devices, axis)(weights)
    jax.effects_barrier()
    np.testing.assert_allclose(sums, np.einsum("rc,rcx->rx", weights, TABLE), atol=1e-6)
    assert sorted(DONE) == list(zip(*weights.nonzero(), strict=True))
