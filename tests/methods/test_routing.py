import jax
import numpy as np
import pytest

from cpl_jax.methods.prediction import SharedModel
from cpl_jax.methods.signature import Signatures, describe
from cpl_jax.methods.specialists import Specialists
from support import make_manifest, predicted, random_clips, tiny

SPEEDS = (-1, 0, 1, 2)
SENIORITY = 0.03 * np.arange(4)


def config(**overrides):
    return tiny("videos", method="specialists", model__name="motion", **overrides)


def sliding(speeds, length=6, levels=0):
    """Smooth stripes that move left by whole pixels."""
    columns = np.arange(16) + np.multiply.outer(speeds, np.arange(length))[..., None]
    stripes = 80 + 60 * np.sin(columns / 3) + np.reshape(levels, (-1, 1, 1))
    frames = np.broadcast_to(stripes[:, :, None, :, None], (len(speeds), length, 16, 16, 3))
    clip = random_clips(config(data__context=length - 2), len(speeds), action_width=0)
    return clip._replace(frames=frames.astype(np.uint8))


def library_with(levels):
    """Specialist `k` is set by hand to slide a frame at `SPEEDS[k]`."""
    state = jax.jit(Specialists(config(), make_manifest(4, 0)).initial_state)(jax.random.key(0))
    model, library = state.apprentice.model, state.library
    for task, (speed, level) in enumerate(zip(SPEEDS, levels, strict=True)):
        params = jax.tree.map(np.array, model.params)
        params["dynamics"]["flow"]["bias"][1::2] = speed
        params["dynamics"]["uncovered"]["bias"][:] = -20
        features = describe(sliding([1], levels=level).frames[:, :4] / 255)
        library = library.shelved(task, model.replace(params=params), features)
    return library


@pytest.fixture(scope="module")
def alike():
    return library_with([0, 0, 0, 0])


@pytest.fixture(scope="module")
def unlike():
    return library_with([0, 30, 60, 90])


def test_where_signatures_tie_the_trial_finds_the_specialist_and_it_predicts(alike):
    clip = sliding(SPEEDS)
    prediction = predicted(config(), alike, clip, learned=4)
    np.testing.assert_array_equal(prediction.task, range(4))
    inside = np.s_[:, :, :, 4:10]
    np.testing.assert_allclose(prediction.frames[inside], clip.frames[:, 4:][inside], atol=1)


def test_only_learned_tasks_are_candidates_or_part_of_a_blend(alike):
    clip = sliding(SPEEDS)
    spoiled = jax.tree.map(lambda x: x.at[2:].set(np.nan), alike)
    plain, other = (predicted(config(), library, clip, learned=2) for library in (alike, spoiled))
    assert set(plain.task) == {0, 1}
    jax.tree.map(np.testing.assert_array_equal, plain, other)


def test_a_blend_is_weighted_by_the_trial_error_to_the_power_of_minus_eight(alike):
    clip = sliding([0.45] * 4)
    context = clip.frames[0, :4] / 255

    def slid(frame, speed):
        return np.stack([frame[:, np.clip(np.arange(16) + speed * t, 0, 15)] for t in (1, 2)])

    errors = [np.square(slid(context[1], s) - context[2:]).mean((1, 2, 3)) for s in SPEEDS]
    weights = (np.sqrt(np.prod(np.add(errors, 1e-5), axis=1)) * np.exp(SENIORITY)) ** -8
    weights[weights.argmin()] = 0
    assert 0.5 < weights.max() / weights.sum() < 0.99
    expected = np.average([slid(context[3], s) for s in SPEEDS], axis=0, weights=weights)
    frames = predicted(config(), alike, clip, learned=4).frames[0]
    np.testing.assert_allclose(frames, 255 * expected, atol=0.6)


def get_no_actions(task):
    return np.zeros((1, 3, 0))


def test_a_symmetric_trial_also_plays_the_context_backwards(alike):
    context = sliding([0.45]).frames[0, :4] / 255

    def error(clip, speed):
        slid = [clip[1][:, np.clip(np.arange(16) + speed * t, 0, 15)] for t in (1, 2)]
        return np.log(np.square(slid - clip[2:]).mean((1, 2, 3)) + 1e-5).mean()

    costs = np.array([[error(c, speed) for speed in SPEEDS] for c in (context, context[::-1])])
    costs += SENIORITY
    for symmetric, cost in ((False, costs[0]), (True, costs.mean(axis=0))):
        settings = config(specialists__symmetric=symmetric)
        route = jax.jit(alike.route, static_argnums=(0, 2))
        tasks, weights, _ = route(
            settings, context[None], get_no_actions, np.ones(4), jax.random.key(0)
        )
        expected = np.exp(-8 * (np.sort(cost)[:3] - cost.min()))
        expected *= expected > 1e-3
        assert tasks[0] == cost.argmin()
        np.testing.assert_allclose(weights, expected / expected.sum(), atol=2e-3)


def test_the_earliest_of_equal_specialists_wins_and_only_the_shortlist_sets_the_margin(alike):
    clones = alike.replace(models=jax.tree.map(lambda x: x.at[:].set(x[0]), alike.models))
    inputs = (sliding([1]).frames[:, :4] / 255, get_no_actions, np.array([9, 1, 9, 0.99]))
    route = jax.jit(clones.route, static_argnums=(0, 2))
    tasks, weights, _ = route(config(specialists__shortlist=2), *inputs, jax.random.key(0))
    assert tasks.tolist() == [1, 3]
    assert weights[0] / weights[1] == pytest.approx(np.exp(8 * 0.03) * (1.99 / 2) ** 4, rel=1e-3)


def test_a_task_off_the_shortlist_is_not_tried(unlike):
    clip = sliding([2] * 4, levels=[0, 30, 60, 90])
    np.testing.assert_array_equal(predicted(config(), unlike, clip, learned=4).task, 3)
    short = config(specialists__shortlist=1)
    np.testing.assert_array_equal(predicted(short, unlike, clip, learned=4).task, range(4))


def test_with_two_context_frames_the_signature_settles_what_the_trial_cannot(unlike):
    clones = unlike.replace(models=jax.tree.map(lambda x: x.at[:].set(x[0]), unlike.models))
    clip = sliding([1] * 4, length=4, levels=[90, 60, 30, 0])
    prediction = predicted(config(data__context=2), clones, clip, learned=4)
    np.testing.assert_array_equal(prediction.task, [3, 2, 1, 0])


def test_a_given_task_predicts_alone_and_the_mirror_image_is_averaged_in(alike):
    clip = sliding([2] * 4)._replace(task=np.full(4, 2, np.int32))
    given = predicted(
        config(eval__task="given", specialists__symmetric=True), alike, clip, learned=4
    )
    left, right = (
        predicted(config(), SharedModel(alike.specialist(task)), clip).frames for task in (2, 0)
    )
    np.testing.assert_array_equal(given.task, 2)
    np.testing.assert_allclose(given.frames, left / 2 + right / 2, atol=1)


def test_a_clip_does_not_depend_on_its_batch_mates_or_its_future(unlike):
    clip = random_clips(config(), 4, action_width=0)
    frames = np.concatenate([sliding([0, 1]).frames, clip.frames[:2]])
    frames[:, 4:] = 0
    first, last = (predicted(config(), unlike, c, 4) for c in (clip, clip._replace(frames=frames)))
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a[:2], b[2:]), first, last)


def test_running_all_specialists_at_once_as_on_an_accelerator_changes_nothing(unlike, monkeypatch):
    clip = sliding([0.45, 2, 1, -1], levels=[0, 30, 60, 90])
    one_by_one = predicted(config(), unlike, clip, learned=3)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    at_once = predicted(config(eval__batch_size=4), unlike, clip, learned=3)  # It is traced anew.
    np.testing.assert_array_equal(at_once.task, one_by_one.task)
    np.testing.assert_allclose(at_once.frames, np.int16(one_by_one.frames), atol=1)


def test_novelty_is_the_distance_to_the_nearest_learned_task(unlike):
    clip = sliding([1] * 4, levels=[0, 30, 60, 90])
    novelty = predicted(config(), unlike, clip, learned=2).novelty
    expected = np.array([0, 0, 30, 60]) / 255 / 0.04 / np.sqrt(2)
    np.testing.assert_allclose(novelty, expected, atol=0.01)


def test_a_signature_allows_for_the_spread_of_its_own_task():
    clips = sliding([1, 1, 1], levels=[0, 102, 102]).frames / 255
    signatures = Signatures.empty(1, 3).fitted(0, describe(clips[:2]))
    expected = 0.2 / np.sqrt(0.2**2 + 0.04**2) / np.sqrt(2)
    assert signatures.distances(clips[2:]).item() == pytest.approx(expected, abs=1e-3)
