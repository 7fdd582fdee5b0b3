import jax
import numpy as np
import pytest

from cpl_jax.models.action_scale import ActionScale
from cpl_jax.models.world_model import WorldModel
from support import random_clips, tiny, untrained

KEYS = jax.random.split(jax.random.key(0), 3)
imagine = jax.jit(WorldModel.imagine)


def predicted(model, clip):
    return np.asarray(imagine(model, clip.frames[:, :4] / 255, clip.actions, clip.task, KEYS))


@pytest.fixture(scope="module", params=["cpl", "motion"])
def model(request):
    model = untrained(tiny(model__name=request.param))[1].world.model
    rng = np.random.default_rng(0)  # Layers that start at zero would hide what they read.
    params = jax.tree.map(lambda x: x + 0.2 * rng.normal(size=x.shape), model.params)
    return model.replace(params=params)


def test_a_batch_of_mixed_tasks_equals_batches_of_one_task(model):
    clip = random_clips(tiny(), 3)
    mixed = predicted(model, clip)
    for task in range(3):
        uniform = predicted(model, clip._replace(task=np.full(3, task, np.int32)))
        np.testing.assert_allclose(uniform[task], mixed[task], atol=1e-5)
        assert np.abs(uniform[task - 1] - mixed[task - 1]).max() > 1e-3


def test_an_action_first_shows_in_the_frame_that_it_leads_to(model):
    clip = random_clips(tiny(), 3)
    actions = clip.actions.copy()
    actions[:, 4] += 1
    change = np.abs(predicted(model, clip._replace(actions=actions)) - predicted(model, clip))
    assert change[:, 0].max() == 0  # Frame 4.
    assert change[:, 1].max() > 1e-3  # Frame 5.


def test_the_latent_makes_samples_differ(model):
    clip = random_clips(tiny(), 3)
    other = imagine(model, clip.frames[:, :4] / 255, clip.actions, clip.task, KEYS[::-1])
    assert np.abs(other - predicted(model, clip))[0].max() > 1e-3


def test_the_motion_models_background_is_the_mean_of_the_observed_frames():
    config = tiny(model__name="motion", data__width=48, data__channels=1)
    model, clip = untrained(config, action_width=0)[1].world.model, random_clips(config, 3, 0)
    params = jax.tree.map(np.array, model.params)
    params["dynamics"]["uncovered"]["bias"][:] = 20
    params["dynamics"]["correction"]["bias"][:] = 2
    mean = clip.frames[:, :4].mean(axis=1, keepdims=True) / 255
    expected = np.repeat(mean + 0.1, 2, axis=1)
    np.testing.assert_allclose(predicted(model.replace(params=params), clip), expected, atol=1e-5)


def test_cpl_base_ignores_the_task():
    config = tiny(model__name="cpl_base")
    model, clip = untrained(config)[1].world.model, random_clips(config, 3)
    other = clip._replace(task=clip.task[::-1])
    np.testing.assert_array_equal(predicted(model, clip), predicted(model, other))


def test_the_change_head_starts_by_repeating_the_last_frame_of_any_shape():
    config = tiny(model__head="change", data__width=48, data__channels=1)
    model, clip = untrained(config, action_width=0)[1].world.model, random_clips(config, 3, 0)
    np.testing.assert_allclose(predicted(model, clip), clip.frames[:, [3, 3]] / 255, atol=1e-6)


@pytest.mark.parametrize("name", ["cpl", "motion"])
def test_initial_parameters_do_not_depend_on_the_tasks_to_come(name):
    config = tiny(model__name=name)
    few, many = untrained(config, 2, 1)[1], untrained(config, 3, 2)[1]
    trees = [(state.world.model.params, state.generator.model.params) for state in (few, many)]
    for small, large in zip(*map(jax.tree.leaves, trees), strict=True):
        np.testing.assert_array_equal(small, large[tuple(map(slice, small.shape))])


def test_actions_are_standardised_by_their_own_tasks_statistics():
    zeros = jax.numpy.zeros((2, 2))
    scale = ActionScale(zeros, zeros).fitted(0, np.array([1.0, 7]), np.array([2.0, 0]))
    scale = scale.fitted(1, np.array([100.0, 0]), np.array([50.0, 4]))
    actions = np.array([[[5.0, 9]], [[200, 2]]])
    np.testing.assert_allclose(scale(actions, np.arange(2)), [[[2, 0]], [[2, 0.5]]])


def test_a_shared_scale_never_moves_a_column_that_is_in_use():
    zeros = jax.numpy.zeros((1, 2))
    scale = ActionScale(zeros, zeros).fitted(0, np.array([1.0, 0]), np.array([2.0, 0]))
    scale = scale.fitted(1, np.array([100.0, 1]), np.array([50.0, 4]))
    np.testing.assert_allclose(scale(np.array([[[5.0, 9]]]), np.array([1])), [[[2, 2]]])


def test_actions_in_far_larger_units_are_compressed():
    scale = ActionScale(jax.numpy.zeros((1, 3)), jax.numpy.ones((1, 3)))
    compressed = scale(jax.numpy.array([[[4.0, 1003, -1003]]]), np.array([0]))
    np.testing.assert_allclose(
        compressed.ravel(), [4, 4 + np.log(1000), -4 - np.log(1000)], rtol=1e-5
    )


def test_a_later_task_changes_nothing_that_earlier_actions_become_in_a_shared_row():
    nan, zeros, task = np.nan, jax.numpy.zeros((1, 3)), np.zeros(1, int)
    first = ActionScale(zeros, zeros).fitted(0, np.array([1, 5, nan]), np.array([2, 0, nan]))
    second = first.fitted(1, np.array([9.0, 8, 6.5]), np.array([1.0, 4, 1]), earlier_width=2)
    for scale in (first, second):
        np.testing.assert_array_equal(scale(np.array([[[3, 5, nan]]]), task), [[[1, 0, 0]]])
        np.testing.assert_array_equal(scale(np.full((1, 1, 3), nan), task), 0)
    np.testing.assert_allclose(second(np.array([[[1, 10, 7.5]]]), task), [[[0, 1, 1]]], 1e-6)
