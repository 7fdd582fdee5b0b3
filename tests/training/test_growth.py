"""Next month's task, with last month's data gone."""

import json
import shutil

import jax
import numpy as np
import pytest

import cpl_jax
import image_support
import tiny_models
from benchmarks.launches import saved_state
from cpl_jax.data.manifest import ActionSpec, StreamManifest, TaskManifest
from cpl_jax.errors import UserError
from cpl_jax.methods import METHODS
from cpl_jax.training import loop
from cpl_jax.training.growth import grown
from cpl_jax.training.launch import train
from support import make_manifest, noise_frames, predicted, random_clips, tiny, write_robots

QUIET = {"eval__adapt": False, "eval__previews": False, "train__checkpoint_every": 99}
FAST = {"model__name": "motion", "train__optimiser": "muon", "train__augment": True}
CASES = {
    # The paper's model, and a wider action.
    "cpl": ((2, 3, 5), {}),
    # The first actions come with the last task.
    "specialists": ((0, 0, 2), FAST | {"specialists__symmetric": True}),
}


def assert_same_learning(run, other):
    states = [
        {k: v for k, v in saved_state(r).items() if k.startswith("method")} for r in (run, other)
    ]
    assert states[0].keys() == states[1].keys()
    for name, leaf in states[0].items():
        np.testing.assert_allclose(leaf, states[1][name], atol=1e-4, rtol=1e-3, err_msg=name)


@pytest.mark.usefixtures("optimised")
@pytest.mark.parametrize("method", CASES)
def test_a_task_that_is_added_later_is_learned_as_in_one_run(tmp_path, method, monkeypatch):
    widths, settings = CASES[method]
    data, run = tmp_path / "data", tmp_path / "run"
    write_robots(data, dict(zip("abc", widths, strict=True)))

    def config(tasks, **more):
        return tiny(
            "videos", method=method, data__path=data, data__tasks=tasks, **QUIET | settings | more
        )

    whole = train(config("a,b,c"), tmp_path / "whole").results
    before = train(config("a,b"), run).results
    for task in "ab":
        shutil.rmtree(data / task)
    with pytest.raises(UserError, match=r"even if their data is gone: data\.tasks=a,b,c"):
        train(config("c"), run)
    with pytest.raises(UserError, match=r"data\.skip_bad: False in the run"):
        train(config("a,b", data__skip_bad=True), run)

    # Stopped between the manifest, which has the new task, and the checkpoint, which has not.
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr(loop.Loop, "run", lambda *_: 1 / 0)
        train(config("a,b,c", data__skip_bad=True), run)
    assert cpl_jax.load(run).tasks == ["a", "b"]
    after = train(config("a,b,c", data__skip_bad=True), run).results

    assert_same_learning(run, tmp_path / "whole")
    old, new, unbroken = (r["metrics"]["psnr"] for r in (before, after, whole))
    assert new["matrix"][:2] == [[*row, None] for row in old["matrix"]]
    assert new["matrix"][2] == [None, None, pytest.approx(unbroken["matrix"][2][2], abs=1e-3)]
    assert (new["final"], new["forgetting"]) == (new["matrix"][2][2], None)
    assert new["task_floors"] == pytest.approx(unbroken["task_floors"])
    assert all("not at hand" in after["unscored"][task] for task in "ab")
    assert "added to the run after 2" in after["gaps"]["c"]
    assert train(config("a,b,c", data__skip_bad=True), run).already
    assert not (run / "cache").exists()


@pytest.mark.parametrize(
    ("method", "model", "old_width"),
    [
        ("cpl", "motion", 0),
        ("finetune", "cpl", 0),
        ("finetune", "cpl_base", 2),
        ("specialists", "motion", 0),
    ],
)
def test_growing_gives_the_longer_streams_start_and_changes_no_prediction(method, model, old_width):
    config = tiny("videos", method=method, model__name=model, generator__frames=0)
    tasks = make_manifest(2, old_width).task_manifests
    streams = (
        StreamManifest(tasks),
        StreamManifest([*tasks, TaskManifest("c", actions=ActionSpec([3]))]),
    )
    methods = [METHODS[method](config, stream) for stream in streams]
    small, fresh = (jax.jit(m.initial_state)(jax.random.key(0)) for m in methods)
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), grown(small, fresh), fresh
    )

    rng = np.random.default_rng(0)
    small = jax.tree.map(lambda x: x + np.abs(rng.normal(0, 0.05, x.shape)).astype(x.dtype), small)
    clip = random_clips(config, 4, old_width, tasks=2)
    wider = clip._replace(
        actions=np.pad(clip.actions, ((0, 0), (0, 0), (0, 3 - old_width)), constant_values=np.nan)
    )
    old = predicted(config, methods[0].predictor(small), clip, learned=2)
    new = predicted(config, methods[1].predictor(grown(small, fresh)), wider, learned=2)
    assert old.frames.std() > 5
    np.testing.assert_array_equal(new.task, old.task)
    np.testing.assert_allclose(np.int16(new.frames), old.frames, atol=1)
    assert (new.frames != old.frames).mean() < 1e-3


@pytest.mark.parametrize("variant", ["features", "decoders"])
def test_classes_that_are_added_later_are_learned_as_in_one_run(tmp_path, variant):
    tiny_models.dinov2(encoder := tmp_path / "encoder")
    images, data, run = image_support.pictures(), tmp_path / "data", tmp_path / "run"
    extra = {
        (s, "zinc", n): noise_frames(1, n + len(s))[0] for s, name, n in images if name == "red"
    }
    config = image_support.config(data, clts__variant=variant, clts__encoder=encoder)
    image_support.write(data, images)
    before = train(config, run).results
    image_support.write(data, extra)
    whole = train(config, tmp_path / "whole").results

    # Of the old classes, only one task's test images are left.
    for folder in [*(f"train/{name}" for name in image_support.COLOURS), "test/blue", "test/green"]:
        shutil.rmtree(data / folder)
    after = train(config, run).results
    assert_same_learning(run, tmp_path / "whole")
    old, new, unbroken = (r["metrics"]["accuracy"]["matrix"] for r in (before, after, whole))
    assert new == [[*old[0], None], [*old[1], None], [None, *unbroken[2][1:]]]
    assert list(after["unscored"]) == ["blue+green"]
    assert json.loads((run / "results.json").read_text())["tasks"][-1] == "zinc"
