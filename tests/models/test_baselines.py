"""PredRNN, SVG and PhyDNet. `benchmarks/backbones.py` checks them against their authors' code."""

import dataclasses
import functools

import jax
import numpy as np
import pytest
from scipy.special import expit

from cpl_jax.config import load
from cpl_jax.layers.cells import CellState, LSTMCell
from cpl_jax.models import BACKBONES
from cpl_jax.models.world_model import WorldModel
from cpl_jax.training.growth import grown
from support import random_clips, tiny

NAMES = ["predrnn", "svg", "phydnet"]
KEYS = jax.random.split(jax.random.key(0), 3)
CONTEXT = np.tile(np.arange(5) < 4, (3, 1))
imagine, observe = jax.jit(WorldModel.imagine), jax.jit(WorldModel.observe)


def shapes(config, action_width, tasks=3):
    backbone = BACKBONES[config.model.name](config.model, tasks)
    create = functools.partial(WorldModel.create, backbone, config.data, action_width)
    return jax.eval_shape(create, KEYS[0])


def scrambled(config, action_width):
    """Layers that start at zero would hide what they read."""
    rng, model = np.random.default_rng(0), shapes(config, action_width)
    params = jax.tree.map(lambda x: 0.4 * rng.standard_normal(x.shape, "f"), model.params)
    scale = jax.tree.map(lambda x: np.ones(x.shape, "f"), model.action_scale)
    return model.replace(params=params, action_scale=scale)


@functools.cache
def case(name):
    """Frames that are not square, and that every backbone has to pad."""
    config = tiny(model__name=name, data__height=14, data__width=22)
    clip = random_clips(config, 3)
    return config, scrambled(config, 2), clip._replace(frames=np.float32(clip.frames / 255))


def predicted(model, clip, keys=KEYS):
    return np.asarray(imagine(model, clip.frames[:, :4], clip.actions, clip.task, keys))


def observed(model, clip, fed_truth=CONTEXT):
    return jax.device_get(observe(model, *clip, KEYS, fed_truth))


# Counted in the authors' modules. PyTorch's LSTM has each bias twice, and SVG has four LSTMs.
@pytest.mark.parametrize(
    ("name", "count"),
    [("predrnn", 8_015_872), ("svg", 12_614_057 - 4 * 4 * 256), ("phydnet", 3_091_732)],
)
def test_the_published_sizes_have_the_authors_parameter_counts(name, count):
    model = shapes(load("kth:paper", {"model.name": name}), 0)
    assert sum(x.size for x in jax.tree.leaves(model.params)) == count


def test_the_lstm_is_the_textbooks():
    rng = np.random.default_rng(0)
    (hidden, cell, x), kernel = rng.normal(size=(3, 2, 5)), rng.normal(size=(10, 20))
    i, f, g, o = np.split(x @ kernel[:5] + hidden @ kernel[5:] + 0.5, 4, axis=1)
    new = expit(f) * cell + expit(i) * np.tanh(g)
    params = {"dense": {"kernel": kernel, "bias": np.full(20, 0.5)}}
    state = jax.jit(LSTMCell().apply)({"params": params}, CellState(hidden, cell), x)
    np.testing.assert_allclose(state, [expit(o) * np.tanh(new), new], atol=1e-5)


@pytest.mark.parametrize("name", NAMES)
def test_a_prediction_depends_on_neither_the_batch_nor_the_task(name):
    _, model, clip = case(name)
    mates = jax.tree.map(lambda x: np.concatenate([x[:1], 1 - x[1:]]), clip)
    alone, among = predicted(model, clip), predicted(model, mates._replace(task=clip.task[::-1]))
    assert alone.shape == (3, 2, 14, 22, 3)
    np.testing.assert_allclose(among[0], alone[0], atol=1e-6)
    assert np.abs(among[1] - alone[1]).max() > 1e-3


@pytest.mark.parametrize("name", NAMES)
def test_an_action_first_shows_in_the_frame_that_it_leads_to(name):
    _, model, clip = case(name)
    actions = clip.actions.copy()
    actions[:, 4] += 2
    change = np.abs(predicted(model, clip._replace(actions=actions)) - predicted(model, clip))
    assert change[:, 0].max() == 0
    assert change[:, 1].max() > 1e-4


@pytest.mark.parametrize("name", NAMES)
def test_the_first_actions_and_more_tasks_change_no_old_prediction(name):
    config, wide, clip = case(name)
    old = scrambled(config, 0)
    new = wide.replace(params=grown(old.params, wide.params))
    np.testing.assert_allclose(
        predicted(new, clip._replace(actions=np.nan * clip.actions)),
        predicted(old, clip._replace(actions=clip.actions[..., :0])),
        atol=1e-5,
    )
    wider = shapes(config, 5, tasks=9).params
    assert wider.pop("action")["table"].shape == (1, 5, config.model.action_features)
    assert all(
        a.shape == b.shape
        for key in wider
        for a, b in zip(*map(jax.tree.leaves, (wider[key], wide.params[key])), strict=True)
    )


@pytest.mark.parametrize("name", ["predrnn", "phydnet"])
def test_a_deterministic_backbone_trains_on_what_it_would_predict(name):
    _, model, clip = case(name)
    seen = observed(model, clip)
    expected = predicted(model, clip, KEYS[::-1])
    np.testing.assert_allclose(seen.frames[:, 3:, :14, :22], expected, atol=1e-5)
    assert not seen.kl.any()
    assert seen.memory.shape[:2] == (5, 3)
    forced = observed(model, clip, np.ones_like(CONTEXT))
    assert np.abs(forced.memory - seen.memory).max(axis=(1, 2, 3, 4)).nonzero()[0].tolist() == [4]


def test_svg_takes_its_skips_from_the_last_observed_frame():
    _, model, clip = case("svg")
    params = jax.tree.map(np.array, model.params)
    params["decoder"]["dense"]["kernel"][:] = 0  # The decoder reads nothing but the skips.
    model = model.replace(params=params)
    frames = observed(model, clip).frames[:, :, :14, :22]
    assert np.abs(frames[:, 2] - frames[:, 3]).max() > 1e-3
    np.testing.assert_allclose(frames[:, 4], frames[:, 3], atol=1e-6)
    np.testing.assert_allclose(predicted(model, clip), frames[:, 3:], atol=1e-5)


def test_svg_samples_differ_and_cost_a_kl():
    _, model, clip = case("svg")
    assert np.abs(predicted(model, clip) - predicted(model, clip, KEYS[::-1]))[0].max() > 1e-4
    seen = observed(model, clip)
    assert (seen.kl > 0).all()
    assert seen.memory.shape == (5, 3, 8)


def test_phydnets_moment_loss_is_a_weighted_term():
    config, model, clip = case("phydnet")
    settings = dataclasses.replace(config.model, moment_weight=3)
    weighted = model.replace(backbone=model.backbone.clone(config=settings))
    terms = jax.jit(WorldModel.terms)(weighted, observed(model, clip), clip.frames)
    assert (terms["moment"] > 0).all()
    expected = terms["reconstruction"] + 3 * terms["moment"]
    np.testing.assert_allclose(terms["loss"], expected, rtol=1e-6)


@pytest.mark.parametrize("name", NAMES)
def test_the_change_head_without_weights_repeats_a_single_grey_frame(name):
    config = tiny(model__name=name, model__head="change", model__dtype="bfloat16", data__channels=1)
    model, clip = scrambled(config, 0), random_clips(config, 3, 0)
    for leaf in model.params["decoder" if name == "svg" else "dynamics"]["head"].values():
        leaf[:] = 0
    first = clip.frames[:, :1] / 255  # As replay starts.
    frames = imagine(model, first, clip.actions, clip.task, KEYS)
    np.testing.assert_allclose(frames, first.repeat(5, axis=1), atol=1e-6)
