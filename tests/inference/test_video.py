"""A run of specialists on four robots, at a stride and an odd size, from outside."""

import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from PIL import Image

import cpl_jax
from cpl_jax import UserError, cli
from cpl_jax.evaluation.metrics import psnr
from cpl_jax.inference.rescoring import evaluate
from cpl_jax.training.launch import train
from support import assert_same_scores, read_video, snapshot, tiny, write_robots, write_video

pytestmark = pytest.mark.usefixtures("command_line")
SIZE = {"data__height": 14, "data__width": 21, "data__frame_stride": 2, "data__context": 3}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """The run is moved from where it was trained."""
    root = tmp_path_factory.mktemp("robots")
    write_robots(root / "data", {"arm": 2, "gripper": 3, "street": 0, "cart": 2}, frames=21)
    model = {"method": "specialists", "model__name": "motion", "eval__adapt": False}
    config = tiny("videos", data__path=root / "data", data__test_pattern="0.npz", **model, **SIZE)
    train(config, root / "first").run.path.rename(root / "run")
    return root


@pytest.fixture(scope="module")
def model(root):
    return cpl_jax.load(root / "run")


@pytest.fixture(scope="module")
def clips(root):
    """The two test clips of the arm, as recorded: five frames, and actions for two steps more."""
    with np.load(root / "data/arm/0.npz") as episode:
        frames = np.stack([episode["frames"][start : start + 9] for start in (0, 10)])
        actions = np.stack([episode["actions"][start : start + 8] for start in (0, 10)])
    return frames, actions


def results(root):
    return json.loads((root / "run/results.json").read_text())


def test_predictions_score_what_the_run_reports(root, model, clips):
    frames, actions = clips
    out = model.predict(frames[:, :5], actions, horizon=2)
    assert (out.frames.shape, out.frames.dtype, out.task) == (
        (2, 2, 14, 21, 3),
        np.uint8,
        ["arm"] * 2,
    )
    truth = [[Image.fromarray(f).resize((21, 14), Image.BILINEAR) for f in c[6::2]] for c in frames]
    expected = results(root)["metrics"]["psnr"]["matrix"][-1][0]
    assert psnr(out.frames, np.array(truth)).mean() == pytest.approx(expected, abs=1e-3)
    assert [min(errors, key=errors.get) for errors in out.errors] == out.task
    assert set(out.errors[0]) == {"arm", "cart"}  # The others do not take these actions.


def test_a_clip_depends_on_no_other_and_on_no_frame_that_the_model_skips(model, clips):
    frames, actions = clips[0][:, :5], clips[1]
    together = model.predict(frames, actions, horizon=2).frames
    np.testing.assert_array_equal(model.predict(frames[1:], actions[1:], 2).frames, together[1:])
    longer = np.concatenate([frames[:, :3], frames], axis=1)
    longer[:, 4::2] = 0
    out = model.predict(longer, np.concatenate([actions[:, :3], actions], axis=1), horizon=2)
    np.testing.assert_array_equal(out.frames, together)
    np.testing.assert_array_equal(model.predict(frames / 255, actions, 2).frames, together)


def test_in_a_long_prediction_no_device_waits_for_another(root, model, clips, monkeypatch):
    frames, actions = clips[0][:1, :5], clips[1][:1]
    shared = model.predict(frames, actions, horizon=2).frames
    monkeypatch.setattr("cpl_jax.inference.video._MOST_SHARED_WORK", 1e4)
    monkeypatch.setattr(jax.lax, "psum", None)
    alone = cpl_jax.load(root / "run").predict(frames, actions, horizon=2).frames
    np.testing.assert_array_equal(alone, shared)


def test_threads_can_predict_lone_clips_at_once(model, clips):
    frames, actions = clips[0][:, None, :5], clips[1][:, None]
    together = model.predict(frames[:, 0], actions[:, 0], horizon=2).frames
    with ThreadPoolExecutor(4) as pool:
        each = pool.map(lambda i: model.predict(frames[i], actions[i], 2).frames[0], [0, 1] * 8)
    np.testing.assert_array_equal(list(each), together[[0, 1] * 8])


@pytest.mark.parametrize("own_jax", [False, True])
def test_loading_sets_up_jax_unless_the_program_has_it(root, tmp_path, own_jax):
    program = (
        f"{'import jax; ' * own_jax}import os, cpl_jax; os.sched_getaffinity = lambda _: range(3); "
        f"cpl_jax.load({str(root / 'run')!r}); import jax; "
        "print(len(jax.devices('cpu')), jax.config.jax_compilation_cache_dir)"
    )
    unset = ("JAX_NUM_CPU_DEVICES", "JAX_COMPILATION_CACHE_DIR")
    environment = {key: value for key, value in os.environ.items() if key not in unset}
    environment |= {"XDG_CACHE_HOME": str(tmp_path), "PYTHONPATH": cpl_jax.__path__[0] + "/.."}
    environment["JAX_PLATFORMS"] = "cpu"
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert output.strip() == ("1 None" if own_jax else f"3 {tmp_path / 'cpl_jax'}")


def test_a_second_call_of_the_same_shape_does_not_compile(model, clips):
    frames, actions = clips[0][:, :5], clips[1]
    first = model.predict(frames, actions, horizon=2)
    with jax.no_tracing():
        other = model.predict(frames, 2 * actions, horizon=2, task=["ARM", "street"], seed=1)
    assert other.task == ["arm", "street"]
    assert (other.frames != first.frames).any()


def test_more_samples_and_a_longer_horizon_extend_a_prediction(model, clips):
    frames, actions = clips[0][:, :5], clips[1]
    short = model.predict(frames, actions, horizon=2).frames
    long = model.predict(frames, np.tile(actions, (1, 3, 1)), horizon=10, samples=3)
    assert long.samples.shape == (2, 3, 10, 14, 21, 3)
    np.testing.assert_allclose(np.int16(long.frames[:, :2]), short, atol=1)
    assert (long.samples[:, 1] != long.samples[:, 2]).any()


def test_only_a_task_without_actions_does_without_them(root, model, clips):
    with np.load(root / "data/street/0.npz") as episode:
        assert (
            model.predict(np.stack([episode["frames"][:5]] * 2), horizon=2).task == ["street"] * 2
        )
    with pytest.raises(UserError, match="'arm' needs actions"):
        model.predict(clips[0][:, :5], horizon=2, task="arm")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"frames": np.zeros((5, 16, 16, 3), np.uint8)}, r"expected \[batch, time"),
        ({"frames": np.zeros((2, 2, 16, 16, 3), np.uint8)}, "at least 3"),
        ({"frames": np.full((2, 5, 16, 16, 3), 1.5)}, "range is ambiguous"),
        ({"actions": np.zeros((2, 6, 2))}, r"expected the shape \(2, 8, 2 or 3\)"),
        ({"actions": np.zeros((2, 8, 4))}, r"their shape is \(2, 8, 4\)"),
        ({"actions": np.full((2, 8, 2), np.inf)}, "not all finite"),
        ({"task": "leg"}, "unknown task 'leg'"),
        ({"task": 0}, "task must be a name"),
        ({"horizon": 0}, "horizon: 0 is out of range"),
        ({"horizon": 10**7}, "exceed the limit"),
        ({"samples": 1.5}, "samples: "),
    ],
)
def test_a_bad_argument_is_named_with_the_cause(model, clips, change, message):
    with pytest.raises(UserError, match=message):
        model.predict(**{"frames": clips[0][:, :5], "actions": clips[1], "horizon": 2} | change)


def test_the_command_reads_any_recording_and_writes_any_film(
    root, model, clips, capsys, monkeypatch
):
    monkeypatch.setattr("cpl_jax.inference.video.VideoModel", lambda _: model)  # It has compiled.
    frames, actions = clips[0][0], clips[1][0]
    write_video("take.avi", frames)
    np.savetxt("take.csv", actions, delimiter=";", header="x;y", comments="")
    os.mkdir("frames")
    for number, frame in enumerate(frames[:5], 8):
        Image.fromarray(frame).save(f"frames/{number}.png")
    np.savez("both.npz", frames=clips[0][:, :5], actions=clips[1])
    expected = model.predict(clips[0][:, :5], clips[1], horizon=2).frames

    def predict(*arguments):
        return cli.main(["predict", str(root / "run"), *arguments])

    assert predict("take.avi", "--observed=5", "--output=a.npy") == 0
    assert "task: arm\n  arm " in capsys.readouterr().out
    np.testing.assert_array_equal(np.load("a.npy"), expected[0])
    assert predict("frames", "--actions=take.csv", "--output=out/b.MP4") == 0
    assert np.shape(read_video("out/b.MP4")) == (2, 14, 22, 3)
    assert predict("both.npz", "--output=c.gif") == 0
    film = np.int16(read_video("c.gif"))
    assert np.abs(film - np.concatenate(expected, axis=1)).mean() < 8

    for arguments, message in [
        (["take.avi", "--output=d.gif"], "has 8 actions, but 9 frames .* --observed=5"),
        (["take.avi", "--observed=50", "--output=d.gif"], "has 9 frames; expected at least 50"),
        (["a.npy", "--output=a.npy"], "would overwrite an input"),
        (["gone.mp4", "--output=d.gif"], "does not exist"),
        (["take.avi", "--output=d.txt"], "must end in"),
        (["take.avi", "--output=d.gif", "--config.model.hidden=4"], "its own model.hidden"),
    ]:
        assert predict(*arguments) == 1
        assert re.search(message, capsys.readouterr().err)
    assert not os.path.exists("d.gif")


def test_an_export_scores_like_its_run_in_a_new_process_on_other_devices(root, tmp_path):
    before = snapshot(root / "run")
    assert cli.main(["export", str(root / "run"), "--output=small"]) == 0
    files = snapshot(tmp_path / "small")
    assert sorted(path.name for path in files) == ["model.safetensors", "results.json", "run.json"]
    command = ["evaluate", "small", "--config.eval.batch_size=3"]
    output = subprocess.check_output(
        [sys.executable, "-c", f"from cpl_jax import cli; exit(cli.main({command}))"],
        env=os.environ | {"JAX_NUM_CPU_DEVICES": "1", "PYTHONPATH": cpl_jax.__path__[0] + "/.."},
    )
    assert_same_scores(json.loads(output), results(root))
    assert (snapshot(root / "run"), snapshot(tmp_path / "small")) == (before, files)
    assert cli.main(["export", "small", f"--output={root / 'run'}"]) == 1
    with pytest.raises(UserError, match="can predict but not learn"):
        train(cpl_jax.load("small").config, "small")


def test_evaluate_scores_the_test_episodes_that_are_left_and_any_new_ones(root, tmp_path):
    data = shutil.copytree(root / "data", tmp_path / "data")
    shutil.rmtree(data / "street")
    (data / "arm/1.npz").unlink()
    shutil.copy(data / "gripper/1.npz", data / "gripper/20.npz")  # It was trained on.
    with np.load(data / "gripper/2.npz") as episode:
        np.savez_compressed(data / "gripper/30.npz", **episode)  # So were these pixels.
        frames, actions = episode["frames"], episode["actions"]
    np.savez(data / "gripper/40.npz", frames=255 - frames, actions=actions)  # Another camera.
    np.savez(data / "gripper/10.npz", frames=frames[::-1], actions=actions[::-1])
    scores = evaluate(root / "run", {"data.path": data})
    assert (scores["clips"], list(scores["unscored"])) == ([2, 2, 4, 0], ["street"])
    *earlier, last = scores["metrics"]["psnr"]["matrix"]
    assert last[:2] == pytest.approx(results(root)["metrics"]["psnr"]["matrix"][-1][:2], abs=1e-4)
    assert (earlier, scores["metrics"]["psnr"]["forgetting"]) == ([[None] * 4] * 3, None)
    with pytest.raises(UserError, match="no task has test data"):
        evaluate(root / "run", {"data.path": "nowhere"})
    with pytest.raises(UserError, match="has learned from its validation data"):
        evaluate(root / "run", {"eval.split": "validation"})


def test_a_missing_or_damaged_run_is_named(root, tmp_path):
    with pytest.raises(UserError, match="there is no run at"):
        cpl_jax.load("nowhere")
    run = shutil.copytree(root / "run", tmp_path / "run")
    (run / "model.safetensors").write_bytes((run / "model.safetensors").read_bytes()[:-9])
    with pytest.raises(UserError, match=r"model\.safetensors is damaged"):
        cpl_jax.load(run)


def test_the_width_of_the_actions_rules_out_tasks(model, clips):
    frames, three = clips[0][:, :5], np.ones((2, 8, 3))
    with pytest.raises(UserError, match=r"'arm' takes other actions: .* 3 columns; expected 2"):
        model.predict(frames, three, horizon=2, task="arm")
    out = model.predict(frames, three, horizon=2)
    assert "arm" not in out.task
    np.testing.assert_array_equal(out.frames, model.predict(frames, three, 2, out.task).frames)
