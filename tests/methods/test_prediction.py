import functools

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from cpl_jax.methods import prediction
from cpl_jax.methods.prediction import SharedModel
from cpl_jax.models.world_model import WorldModel, to_pixels
from support import predicted, random_clips, relative_error, tiny, untrained

CONFIG = tiny(eval__adapt_steps=2, eval__adapt_rate=1e-3)
KEY = jax.random.key(0)


@jax.jit
def trial_errors(model, context, actions, trained_count, key):
    query = prediction.Query(255 * context, actions, None, trained_count, key)
    return prediction.trial_errors(model, query, key).T


@pytest.fixture(scope="module")
def model():
    return untrained(tiny())[1].world.model


def predict(model, clip, learned=3, task="inferred", adapting=False):
    config = tiny(eval__adapt_steps=2, eval__adapt_rate=1e-3, eval__task=task)
    return predicted(config, SharedModel(model), clip, learned, adapting)


def test_inference_finds_the_task_that_made_each_clip(model):
    clip = random_clips(CONFIG, 6)
    start, keys = clip.frames[:, :2] / 255, jax.numpy.broadcast_to(KEY, 6)
    rest = jax.jit(WorldModel.imagine)(model, start, clip.actions[:, :3], clip.task, keys)
    context = np.concatenate([start, rest], axis=1)
    errors = trial_errors(model, context, clip.actions[:, :3], 3, KEY)
    np.testing.assert_array_equal(errors.argmin(axis=0), clip.task)
    assert errors.min(axis=0).max() < 1e-10


@pytest.mark.parametrize("task", ["inferred", "given", "random"])
def test_only_learned_tasks_are_candidates(model, task):
    clip = random_clips(CONFIG, 24)
    assert set(predict(model, clip, 3, task).task) == {0, 1, 2}
    assert set(predict(model, clip, 2, task).task) == {0, 1}
    assert set(predict(model, clip, 1, task).task) == {0}


def test_a_given_task_is_used_and_otherwise_the_true_one_is_never_read(model):
    clip = random_clips(CONFIG, 24)
    relabelled = clip._replace(task=(clip.task + 1) % 3)
    np.testing.assert_array_equal(predict(model, clip, task="given").task, clip.task)
    for task in ("inferred", "random"):
        first, second = (predict(model, c, task=task) for c in (clip, relabelled))
        np.testing.assert_array_equal(first.frames, second.frames)


def test_all_candidates_get_the_same_noise(model):
    def clone_the_first_task(path, x):
        return x.at[:].set(x[0]) if path[-1].key == "table" else x

    clones = model.replace(params=jax.tree.map_with_path(clone_the_first_task, model.params))
    clip = random_clips(CONFIG, 6)
    trial = functools.partial(
        trial_errors, clones, clip.frames[:, :4] / 255, clip.actions[:, :3], 3
    )
    errors = trial(KEY)
    np.testing.assert_array_equal(errors, errors[np.zeros(3, int)])
    assert np.abs(errors - trial(jax.random.key(1))).min() > 0  # The noise does matter.


@pytest.mark.parametrize(
    ("task", "adapting"), [("inferred", False), ("random", False), ("inferred", True)]
)
def test_a_clip_does_not_depend_on_its_batch_mates_or_its_place(model, task, adapting):
    clip, others = random_clips(CONFIG, 24), random_clips(CONFIG, 24, seed=1)
    moved = jax.tree.map(lambda a, b: np.concatenate([b[:14], a[:10]]), clip, others)
    first, last = (predict(model, c, task=task, adapting=adapting) for c in (clip, moved))
    assert len(set(first.task)) > 1  # One task for the whole batch would match by luck.
    np.testing.assert_array_equal(first.task[:10], last.task[14:])
    np.testing.assert_allclose(np.int16(first.frames[:10]), last.frames[14:], atol=1)


def test_adaptation_is_a_fresh_adam_on_the_loss_of_the_context(model):
    clip = random_clips(CONFIG, 1)
    inputs = (clip.frames[:, :4] / 255, clip.actions[:, :3], clip.task)
    adapted = jax.jit(prediction.adapt, static_argnums=0)(CONFIG.eval, model, *inputs, KEY)
    start, unravel = ravel_pytree(model.params)

    @jax.jit
    @jax.value_and_grad
    def loss(weights, key):
        changed = model.replace(params=unravel(weights))
        return changed.loss(*inputs, key[None], np.ones((1, 3), bool))["loss"][0]

    weights, m, v = start, 0, 0
    for t, key in enumerate(jax.random.split(KEY, 2), 1):
        gradient = loss(weights, key)[1]
        m, v = 0.9 * m + 0.1 * gradient, 0.999 * v + 0.001 * gradient**2
        weights -= 1e-3 * m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
    assert relative_error(ravel_pytree(adapted.params)[0] - start, weights - start) < 1e-2
    assert loss(weights, KEY)[0] < loss(start, KEY)[0]


def test_adaptation_changes_the_prediction_but_not_the_task(model):
    clip = random_clips(CONFIG, 24)
    plain, adapted = predict(model, clip), predict(model, clip, adapting=True)
    np.testing.assert_array_equal(plain.task, adapted.task)
    assert np.abs(np.int16(plain.frames) - adapted.frames).mean() > 1


def test_pixels_are_rounded_and_clipped():
    np.testing.assert_array_equal(
        to_pixels(np.array([-0.2, 0.999, 0.5 + 1e-3, 7])), [0, 255, 128, 255]
    )
