"""EWC and LwF."""

import functools

import jax
import numpy as np
import optax
import pytest

from cpl_jax.methods import METHODS
from cpl_jax.training.devices import Devices, Moment
from support import make_manifest, random_clips, relative_error, tiny

DEVICES, BATCH = Devices(), 6
SMALL = {"model__name": "predrnn", "train__batch_size": BATCH, "train__sampling_fraction": 0}


@functools.cache
def built(name, **settings):
    method = METHODS[name](tiny(method=name, **SMALL, **settings), make_manifest(2, 0))
    return method, jax.device_get(jax.jit(method.initial_state)(jax.random.key(0)))


def stepped(function, state, clips):
    moment = Moment((0, 1, 1, 7, 0), 0.3, BATCH)
    new = DEVICES.update(function, DEVICES.replicate(state), DEVICES.split(clips), moment)
    return jax.device_get(new)


def gradient(state):
    """After one step, Adam's first moment is a tenth of it."""
    return jax.tree.map(lambda x: 10 * x, optax.tree.get(state.world.moments, "mu"))


def clips_of(task):
    return random_clips(tiny(), BATCH, 0)._replace(task=np.full(BATCH, task, np.int32))


def test_the_fisher_is_a_loop_over_single_clips_and_leaves_the_rest_of_the_state_alone():
    (method, state), clips = built("ewc", ewc__clips=2 * BATCH), clips_of(0)
    state = state.replace(fisher=jax.tree.map(lambda x: x + 1e-6, state.fisher))  # An old task's.
    model, fed_truth = state.world.model, np.arange(5)[None] < 4

    @jax.jit
    @jax.grad
    def slope(params, frames):
        inputs = (frames[None] / 255, clips.actions[:1], clips.task[:1], jax.random.key(0)[None])
        return model.replace(params=params).loss(*inputs, fed_truth)["loss"][0]

    slopes = [slope(model.params, frames) for frames in clips.frames]
    expected = jax.tree.map(lambda *g: 1e-6 + np.mean(np.square(g), axis=0), *slopes)
    new = stepped(method.measure, stepped(method.measure, state, clips)[0], clips)[0]
    assert relative_error(new.fisher, expected) < 1e-4
    of_the_mean = jax.tree.map(lambda *g: np.mean(g, axis=0) ** 2, *slopes)
    assert relative_error(of_the_mean, expected) > 1e-3
    jax.tree.map(np.testing.assert_array_equal, new.replace(fisher=0), state.replace(fisher=0))


def test_the_penalty_is_zero_at_its_anchor_and_pulls_back_from_anywhere_else():
    method, state = built("ewc", ewc__clips=2 * BATCH)
    rng, params = np.random.default_rng(0), state.world.model.params
    fisher = jax.tree.map(lambda x: rng.random(x.shape, np.float32), params)
    at, at_metrics = stepped(method.learn, state.replace(fisher=fisher), clips_of(1))
    moved = state.replace(fisher=fisher, anchor=jax.tree.map(lambda x: x - 0.01, params))
    away, metrics = stepped(method.learn, moved, clips_of(1))

    assert at_metrics["penalty"] == 0
    penalty = sum(leaf.sum() for leaf in jax.tree.leaves(fisher)) * 0.01**2 / 2
    assert metrics["penalty"] == pytest.approx(penalty, rel=1e-3)
    weight = tiny().ewc.weight
    assert metrics["loss"] - at_metrics["loss"] == pytest.approx(weight * penalty, rel=1e-3)
    pull = jax.tree.map(np.subtract, gradient(away), gradient(at))
    assert relative_error(pull, jax.tree.map(lambda f: weight * f * 0.01, fisher)) < 1e-3
    assert relative_error(away.world.model.params, at.world.model.params) > 1e-3


def test_distillation_is_zero_for_an_unchanged_model_and_on_the_first_task():
    method, state = built("lwf")
    other = state.replace(teacher=jax.tree.map(lambda x: 1.5 * x, state.teacher))
    same, same_metrics = stepped(method.learn, state, clips_of(1))
    first, first_metrics = stepped(method.learn, other, clips_of(0))
    changed, metrics = stepped(method.learn, other, clips_of(1))

    assert same_metrics["distillation"] == pytest.approx(0, abs=1e-10)
    assert first_metrics["distillation"] == 0
    assert metrics["distillation"] > 1e-3
    assert metrics["loss"] == pytest.approx(same_metrics["loss"] + metrics["distillation"], 1e-4)
    assert relative_error(gradient(first), gradient(same)) < 1e-4
    assert relative_error(gradient(changed), gradient(same)) > 1e-2
