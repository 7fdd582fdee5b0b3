"""Replay in which the generator draws the whole context."""

from unittest import mock

import jax
import numpy as np
import pytest

from cpl_jax.config import load
from cpl_jax.data.clips import Clip
from cpl_jax.methods.cpl import Continued
from cpl_jax.methods.interface import DEVICE_AXIS as AXIS
from cpl_jax.methods.interface import Step
from cpl_jax.models.generator import Generator
from cpl_jax.training.devices import Devices, Moment
from cpl_jax.training.state import Position
from cpl_jax.training.steps import batches
from support import random_clips, tiny, untrained

CONFIG = tiny(
    "videos",
    model__name="motion",
    model__kl_weight=0,
    generator__frames=0,
    train__learning_rate=1e-2,
    train__sampling_fraction=0,
)
ONE = Devices(jax.devices()[:1])


def moment(batch, step=0):
    return Moment((0, 0, 0, step, 0), 0.5, batch)


@pytest.mark.parametrize(
    ("name", "frames"), [("videos:small", 10), ("videos:paper", 1), ("demo", 1), ("kth", 1)]
)
def test_only_a_motion_model_without_actions_gets_its_context_drawn(name, frames):
    assert load(name).drawn_frames == frames


def test_drawn_frames_are_no_targets():
    method, state = untrained(CONFIG, action_width=0)
    clip = random_clips(CONFIG, 2, action_width=0)
    levels = np.array([0, 255, 0, 0, 51, 102], np.uint8)
    clip = clip._replace(frames=np.broadcast_to(levels[:, None, None, None], clip.frames.shape))
    # An untrained motion model repeats its input, and lets a little of the context's mean through.
    true, share, errors = levels / 255, 1 / (1 + np.exp(3)), []
    for time in range(5):
        if time < 4:
            predicted, background = true[time], true[: time + 1].mean()
        predicted += share * (background - predicted)
        errors.append((predicted - true[time + 1]) ** 2)

    def loss(clip):
        step = Step(0.5, jax.random.split(jax.random.key(0), 2), np.full(2, 0.5))
        learn = jax.vmap(lambda: method.learn_world(state, clip, step), axis_size=1, axis_name=AXIS)
        return learn()[1]["loss"][0]

    assert jax.jit(loss)(clip) == pytest.approx(sum(errors), rel=1e-4)
    assert jax.jit(loss)(Continued(*clip, np.full(2, 4))) == pytest.approx(
        sum(errors[3:]), rel=1e-4
    )


def test_replay_does_not_depend_on_the_device_count_and_the_teacher_continues_it():
    method, state = untrained(CONFIG, action_width=0)
    one, many = (
        jax.device_get(d.generate(method.replay, state, 1, moment(6))) for d in (ONE, Devices())
    )
    assert set(one.first_target) == {4}
    assert one.frames.shape == (6, 6, 16, 16, 3)
    np.testing.assert_allclose(many.frames[:6], np.int16(one.frames), atol=1)
    keys = jax.random.split(jax.random.key(0), 6)
    imagine = jax.jit(state.teacher.world.imagine)
    rest = imagine(one.frames[:, :4] / 255, one.actions, one.task, keys)
    np.testing.assert_allclose(one.frames[:, 4:], 255 * rest, atol=0.6)


def test_real_and_replayed_clips_fit_one_compiled_step():
    method, state = untrained(CONFIG, action_width=0)
    clip = random_clips(CONFIG, 1, action_width=0)
    clips = mock.MagicMock(__len__=lambda _: 1, __getitem__=lambda *_: Clip(*(x[0] for x in clip)))
    phase = method.phases(1, mock.Mock(train=lambda _: clips))[1]
    real = next(batches(phase, 0, Position(), range(2)))
    replayed = jax.eval_shape(lambda: ONE.generate(method.replay, state, 0, moment(2)))
    assert jax.tree.map(jax.typeof, real) == jax.tree.map(
        lambda x: jax.typeof(np.zeros(x.shape, x.dtype)), replayed
    )


def test_the_generator_learns_to_draw_a_bar_that_moves():
    method, state = untrained(CONFIG, action_width=0)
    frames = np.full((4, 5, 16, 16, 3), 60, np.uint8)
    for time in range(5):
        frames[:, time, :, 2 + 3 * time] = 160
    batch = ONE.split(Clip(frames, np.zeros((4, 4, 0), np.float32), np.zeros(4, np.int32)))
    state = ONE.replicate(state)
    for step in range(150):
        state, _ = ONE.update(method.learn_generator, state, batch, moment(4, step))
    inputs = (np.zeros((4, 4, 0)), np.zeros(4, int), jax.random.split(jax.random.key(1), 4))
    drawn = jax.jit(Generator.sample)(state.generator.model, *inputs)
    np.testing.assert_array_equal(drawn.mean(axis=(2, 4)).argmax(axis=2), [[2, 5, 8, 11]] * 4)
