"""The two variants that run without BLIP and Stable Diffusion, through the whole loop."""

import shutil

import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import tiny_models
from benchmarks.launches import saved_state
from cpl_jax.data.manifest import StreamManifest
from cpl_jax.errors import UserError
from cpl_jax.evaluation import table
from cpl_jax.methods import clts
from cpl_jax.methods.clts.clusters import Clusters
from cpl_jax.methods.clts.on_features import OnFeatures, Statistics
from cpl_jax.models.pretrained.dinov2 import Dinov2
from cpl_jax.training.devices import Devices, Moment
from cpl_jax.training.launch import train
from image_support import COLOURS, config, opened, pictures, write
from support import make_manifest, noise_frames

LEARNING = {"train__steps_per_task": 60, "clts__predictor_steps": 30, "train__learning_rate": 1e-2}


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    tiny_models.dinov2(folder := tmp_path_factory.mktemp("dinov2"))
    return folder


def variant(name, data, encoder, **overrides):
    settings = {"train__checkpoint_every": 99, "clts__encoder": encoder} | LEARNING | overrides
    return config(data, clts__variant=name, **settings)


def outcome(config, run):
    results, state = train(config, run).results, saved_state(run)
    del results["train_seconds"], state["train_seconds"]
    return results, state


@pytest.mark.parametrize("name", ["features", "decoders"])
def test_colours_are_learned_and_labels_outside_the_batch_change_nothing(tmp_path, encoder, name):
    images = pictures()
    honest = variant(name, write(tmp_path / "honest", images), encoder)
    results, state = outcome(honest, tmp_path / "run")
    assert results["tasks"] == ["blue+green", "red+yellow"]
    assert results["metrics"]["accuracy"]["matrix"] == [[1, 0], [1, 1]]
    assert results["metrics"]["accuracy"]["floor"] == 0.25
    assert not (tmp_path / "run/cache").exists()
    with np.load(tmp_path / "run/previews/arrays.npz") as shown:
        assert shown["1/classes"].tolist() == ["red", "yellow"]
        drawn = {image.tobytes() for image in shown.get("1/generated", ())}
    assert bool(drawn) == (name == "decoders")
    assert drawn.isdisjoint(image.tobytes() for image in images.values())

    stream = opened(honest, tmp_path / "cache")
    batch = {t.pixels[row].tobytes() for t in map(stream.train, (0, 1)) for row in t.labelled}
    names, rng, scrambled = list(COLOURS), np.random.default_rng(0), {}
    for number, ((split, label, _), pixels) in enumerate(images.items()):
        flip = split == "train" and pixels.tobytes() not in batch and rng.random() < 0.7
        scrambled[split, names[names.index(label) ^ flip], number] = pixels
    assert sum(a[1] != b[1] for a, b in zip(images, scrambled, strict=True)) > 12
    lying = variant(name, write(tmp_path / "lying", scrambled), encoder)
    other_results, other_state = outcome(lying, tmp_path / "other")
    assert other_results == results
    np.testing.assert_equal(other_state, state)


def test_the_clustering_term_is_the_distance_to_the_task_s_nearest_centroid():
    settings, devices = variant("decoders", "", "", clts__cluster_weight=3), Devices()
    method = clts.create(settings, make_manifest(task_count=2), devices.distribute)
    state, pixels = jax.jit(method.initial_state)(jax.random.key(0)), noise_frames(8)
    latents = state.apprentice.model(pixels / 255, method="encode").mean
    centroids = np.float32(latents[:2] + 0.5)

    def terms(task):
        named = state.replace(clusters=state.clusters.with_task(task, centroids, np.arange(2)))
        batch, moment = devices.split(pixels), Moment((0,) * 5, 0.5, 8)
        return devices.update(method.learn_vae, devices.replicate(named), batch, moment)[1]

    own, other = terms(0), terms(1)
    expected = cdist(latents, centroids, "sqeuclidean").min(axis=1).mean()
    assert (own["clustering"], other["clustering"]) == (pytest.approx(expected, 1e-4), 0)
    assert own["loss"] - other["loss"] == pytest.approx(3 * expected, 1e-3)
    assert own["gradient_norm"] != other["gradient_norm"]


def test_the_router_picks_the_learned_task_of_the_nearest_centroid_by_mahalanobis(encoder):
    rng = np.random.default_rng(0)
    centroids, points = rng.normal(size=(4, 3, 16)), rng.normal(size=(200, 16))
    offsets = rng.normal(size=(99, 16)) * np.geomspace(0.1, 10, 16)
    classes = np.array([[0, 1, -1]] * 4)
    scatter = offsets.T @ offsets
    state = jax.device_put(Statistics(Clusters(centroids, classes), scatter, None))
    method = OnFeatures(variant("features", "", encoder), StreamManifest([]), Devices().distribute)

    metric = np.linalg.inv(scatter + 0.1 * np.diag(scatter).mean() * np.eye(16))
    candidates = centroids[:3, :2].reshape(-1, 16)
    expected = cdist(points, candidates, "mahalanobis", VI=metric).argmin(axis=1) // 2
    assert (expected != cdist(points, candidates).argmin(axis=1) // 2).any()
    np.testing.assert_array_equal(method.route(state, (points,), 3).argmin(axis=1), expected)


def test_cached_features_serve_another_seed_but_not_other_weights(tmp_path, monkeypatch):
    data, encoder = write(tmp_path / "data", pictures()), tmp_path / "encoder"
    tiny_models.dinov2(encoder)

    def settings(seed):
        return variant("features", data, encoder, data__cache_dir=tmp_path / "cache", seed=seed)

    train(settings(0), tmp_path / "0")
    monkeypatch.setattr(Dinov2, "apply", lambda *_: pytest.fail("it encodes again"))
    assert train(settings(1), tmp_path / "1").results["metrics"]["accuracy"]["final"] == 1
    tiny_models.dinov2(encoder, seed=1)
    with pytest.raises(pytest.fail.Exception):
        train(settings(0), tmp_path / "2")
    write(
        data,
        {
            (split, "white", n): 255 - x
            for (split, name, n), x in pictures().items()
            if name == "red"
        },
    )
    with pytest.raises(UserError, match=r"weights of clts\.encoder are not those"):
        train(settings(0), tmp_path / "0")


def test_a_task_s_images_and_features_are_gone_before_the_next_begins(
    tmp_path, encoder, monkeypatch
):
    data, run, seen = write(tmp_path / "data", pictures()), tmp_path / "run", []
    learn = OnFeatures._learn

    def interrupted(method, images, state):
        seen.append(sorted(path.name[:3] for path in (run / "cache/train").iterdir()))
        if len(seen) == 2:
            raise KeyboardInterrupt
        return learn(method, images, state)

    monkeypatch.setattr(OnFeatures, "_learn", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train(variant("features", data, encoder), run)
    shutil.rmtree(data)
    results = train(variant("features", data, encoder), run).results
    assert seen == [["blu", "red"], ["red"], ["red"]]
    assert results["metrics"]["accuracy"]["final"] == 1


def test_a_wrong_task_and_a_wrong_class_each_cost_their_share(tmp_path, encoder):
    images = pictures(test=150)  # More than a batch, and more than a chunk.
    for number in range(30):
        images["test", "blue", number] = np.roll(
            images["train", "red", number % 12], 1 + number // 12, 0
        )
        images["test", "red", number] = np.roll(
            images["train", "yellow", number % 12], 1 + number // 12, 0
        )
    data = write(tmp_path / "data", images)
    results = train(variant("features", data, encoder), tmp_path / "run").results
    assert results["clips"] == [300, 300]
    assert results["task_accuracy"] == 570 / 600
    assert results["metrics"]["accuracy"]["matrix"][-1] == [0.9, 0.9]
    assert results["metrics"]["accuracy_given_task"]["matrix"][-1][1] == 0.9
    assert "floor (chance)" in table.render(results)
