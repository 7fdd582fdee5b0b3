import jax
import numpy as np
import optax
import pytest

from cpl_jax.training.devices import Devices, Moment
from support import random_clips, relative_error, tiny, untrained

MESHES = {count: Devices(jax.devices()[:count]) for count in (1, 4)}
needs_four = pytest.mark.skipif(jax.device_count() < 4, reason="needs four devices")


def moment(batch):
    return Moment((0, 1, 1, 7, 0), 0.3, batch)


@needs_four
@pytest.mark.parametrize("batch", [8, 6])
@pytest.mark.parametrize("part", ["world", "generator"])
def test_four_devices_give_the_gradients_of_one(part, batch):
    method, state = untrained(tiny())
    clips, results = random_clips(tiny(), batch), []
    for devices in MESHES.values():
        update = getattr(method, f"learn_{part}")
        new, metrics = devices.update(
            update, devices.replicate(state), devices.split(clips), moment(batch)
        )
        # After one step, Adam's first moment is a tenth of the gradient.
        results.append(
            (optax.tree.get(getattr(new, part).moments, "mu"), jax.tree.map(float, metrics))
        )
    (one, one_metrics), (four, four_metrics) = results
    assert relative_error(four, one) < 1e-5
    assert four_metrics == pytest.approx(one_metrics, rel=1e-5)


@needs_four
@pytest.mark.parametrize(("count", "microbatch"), [(4, 0), (4, 1), (1, 4), (1, 5), (1, 9)])
def test_the_gradient_is_the_mean_over_the_real_examples(count, microbatch):
    def update(weight, x, step):
        return step.gradient(lambda w, x: {"loss": w * x}, weight, x, microbatch)

    devices, x = MESHES[count], np.array([1.0, 2, 4, 8, 16, 32, 7])
    gradient, metrics = devices.update(update, devices.replicate(2.0), devices.split(x), moment(7))
    assert (gradient, metrics["loss"]) == pytest.approx((10, 20))


@needs_four
def test_an_examples_key_depends_on_its_place_and_the_step_but_not_on_the_devices():
    def draw(state, task, step):
        return jax.vmap(jax.random.uniform)(step.keys)

    one, four = (np.asarray(d.generate(draw, (), 0, moment(6)))[:6] for d in MESHES.values())
    later = MESHES[1].generate(draw, (), 0, moment(6)._replace(path=(0, 1, 1, 8, 0)))
    np.testing.assert_array_equal(one, four)
    assert len({*one.tolist(), *later.tolist()}) == 12


def test_a_step_is_traced_once_and_uses_up_only_the_arrays_that_it_changes():
    traces = []

    def update(state, x, step):
        traces.append(x)
        return state | {"sum": state["sum"] + state["read"], "copy": state["read"]}, {}

    devices = MESHES[4]
    first = state = devices.replicate({"sum": 1.0, "read": 2.0, "copy": 3.0, "unread": 4.0})
    for _ in range(3):
        state, _ = devices.update(update, state, devices.split(np.zeros(4)), moment(4))
    assert jax.tree.map(float, state) == {"sum": 7, "read": 2, "copy": 2, "unread": 4}
    assert len(traces) == 1
    assert first["sum"].is_deleted()
    assert state["read"] is first["read"]
    assert state["unread"] is first["unread"]


def test_a_step_may_change_other_arrays_for_another_kind_of_batch():
    def update(state, batch, step):
        return state | {name: state[name] + x.sum() for name, x in batch.items()}, {}

    devices = MESHES[1]
    state = devices.replicate({"a": 1.0, "b": 2.0})
    for name in "aba":
        state, _ = devices.update(update, state, devices.split({name: np.ones(4)}), moment(4))
    assert jax.tree.map(float, state) == {"a": 9, "b": 6}
