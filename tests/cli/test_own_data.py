"""One run on a user's own files, through the commands: safety, actions and input formats."""

import json
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
import safetensors.numpy

import cpl_jax
from benchmarks.timing import COMMAND
from cpl_jax import UserError, cli
from support import COLORS, flags, noise_frames, read_video, snapshot, write_robonet, write_video

pytestmark = pytest.mark.usefixtures("command_line")
WRITTEN = Path(__file__).parents[1] / "data/written"
HEADERS = {"arm": "x,y", "cart": "y,x", "crane": "a,b,c", "street": ""}
SETTINGS = {"method": "specialists", "model__name": "motion", "eval__adapt": False}


def write_table(path, header, table):
    np.savetxt(path, table, "%.4f", ",", header=header, comments="")


def write_task(directory, header, color):
    for take in range(3):
        rng = np.random.default_rng([color, take])
        scene = rng.integers(0, 60, (16, 16, 3), np.uint8) + np.uint8(180 * COLORS[color])
        write_video(
            directory / f"take{take}.avi", np.stack([np.roll(scene, t, 1) for t in range(9)])
        )
        if header:
            write_table(
                directory / f"take{take}.csv",
                header,
                rng.uniform(-1, 1, (8, header.count(",") + 1)),
            )


def train(data, workdir, *more):
    settings = flags(data__path=data, **SETTINGS)
    return cli.main(["train", "--config=videos:debug", *settings, f"--workdir={workdir}", *more])


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("own_data")
    for color, (task, header) in enumerate(HEADERS.items()):
        write_task(root / "data" / task, header, color)
    subprocess.run(
        [*COMMAND, "train", "--config=videos:debug", *flags(data__path=".", **SETTINGS)],
        cwd=root / "data",
        env=os.environ | {"PYTHONPATH": str(Path(cpl_jax.__file__).parents[1])},
        check=True,
    )
    shutil.copytree(root / "data/runs/videos", root / "run")
    return root


@pytest.fixture(scope="module")
def model(root):
    return cpl_jax.load(root / "run")


@pytest.fixture
def predict(root, model, monkeypatch, capsys):
    """Returns the frames that the command predicts, or else its error message."""
    monkeypatch.setattr("cpl_jax.inference.video.VideoModel", lambda _: model)  # It has compiled.

    def run_command(source, *more):
        arguments = [str(root / "run"), str(source), "--observed=4", "--output=out.npy", *more]
        return capsys.readouterr().err if cli.main(["predict", *arguments]) else np.load("out.npy")

    return run_command


def load_clip(root, task):
    table = np.loadtxt(root / f"data/{task}/take0.csv", delimiter=",", skiprows=1)
    return read_video(root / f"data/{task}/take0.avi")[None, :4], table[None, :5]


def test_the_products_own_outputs_are_never_data(root, predict, capsys):
    data = shutil.copytree(root / "data", "data")
    os.chdir(data)
    assert cli.main(["report", "runs/videos", "--output=report.html"]) == 0
    for output in ("future.gif", "arm/future.mp4", "predictions/future.npy"):
        assert cli.main(["predict", "runs/videos", "street/take0.avi", f"--output={output}"]) == 0
    assert cli.main(["inspect", "--config=videos", *flags(data__path=".")]) == 0
    capsys.readouterr()
    assert train(".", "runs/videos") == 0
    output = capsys.readouterr()
    assert "already finished" in output.out
    assert output.err.splitlines() == ["skipped, as not in a task's subdirectory: report.html"]


def test_inspect_prints_json_alone(root, capsys):
    arguments = ["inspect", "--config=videos", *flags(data__path=root / "data"), "--json"]
    assert cli.main(arguments) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (list(summary["tasks"]), summary["warnings"]) == (list(HEADERS), [])
    cart = summary["tasks"]["cart"]
    assert sorted(cart["train"] + cart["test"]) == [f"cart/take{n}.avi" for n in range(3)]
    assert (cart["action_width"], cart["action_columns"], cart["frame_rate"]) == (2, ["y", "x"], 25)
    assert not os.listdir()


def test_a_finished_run_refuses_a_path_that_does_not_exist(root, capsys):
    assert train(root / "typo", root / "run") == 1
    assert f"{root / 'typo'} does not exist" in capsys.readouterr().err


def test_action_columns_are_matched_by_name_for_each_task(root, model, predict):
    frames, actions = load_clip(root, "arm")
    write_table(
        "yx.csv", "Y,frame_id,X", np.column_stack([actions[0, :, 1], range(5), actions[0, :, 0]])
    )
    write_table("other.csv", "gripper,z", actions[0])
    source, expected = root / "data/arm/take0.avi", model.predict(frames, actions, 2, "arm").frames
    assert (expected != model.predict(frames, actions[..., ::-1], 2, "arm").frames).any()
    np.testing.assert_array_equal(predict(source, "--actions=yx.csv", "--task=arm"), expected[0])
    np.testing.assert_array_equal(predict(source, "--actions=yx.csv"), predict(source))
    assert "are gripper, z; expected x, y" in predict(source, "--actions=other.csv")


def test_a_task_that_takes_other_actions_gets_no_trial_and_no_share(root, model):
    frames, _ = load_clip(root, "arm")
    _, actions = load_clip(root, "crane")
    prediction = model.predict(frames, actions, 2)
    assert (prediction.task, prediction.errors) == (["crane"], [{}])
    np.testing.assert_array_equal(
        prediction.frames, model.predict(frames, actions, 2, "crane").frames
    )


def test_missing_actions_are_an_error_if_the_best_match_needs_them(root, model, predict):
    with pytest.raises(UserError, match="the best match is the task 'arm', which needs actions"):
        model.predict(load_clip(root, "arm")[0], horizon=2)
    assert "'arm', which needs actions" in predict(shutil.copy(root / "data/arm/take0.avi", "."))
    assert predict(root / "data/street/take0.avi").shape == (2, 16, 16, 3)


def test_actions_in_other_units_are_refused_and_an_outlier_is_not(root, model):
    frames, actions = load_clip(root, "arm")
    with pytest.raises(UserError, match=r"other units: for the task 'arm', column y ranges [^;]*$"):
        model.predict(frames, np.stack([actions[..., 0], np.degrees(actions[..., 1])], -1), 2)
    for other in (actions, 0 * actions):
        other[0, 2, 1] = 50
        assert model.predict(frames, other, 2).task == ["arm"]


def test_predict_reads_an_episode_of_every_format(root, model, predict):
    frames, actions = load_clip(root, "crane")
    expected = model.predict(frames, actions, 2).frames[0]
    frames = np.concatenate([frames[0], frames[0, :2]])
    write_robonet(Path("penn_traj0.hdf5"), [frames, 255 - frames], actions[0])
    with h5py.File("aloha.hdf5", "w") as file:
        file["action"], file["observations/images/top"] = actions[0], frames
    with h5py.File("robomimic.hdf5", "w") as file:
        for index, pixels in enumerate((255 - frames, frames)):
            file[f"data/demo_{index}/actions"], file[f"data/demo_{index}/obs/image"] = (
                actions[0],
                pixels,
            )
    write_video(Path("take/a_wrist.avi"), 255 - frames)
    write_video(Path("take/top.avi"), frames)
    write_video(Path("take/front.avi"), 0 * frames)
    for camera in ("left", "right"):
        write_video(Path(f"lab/take7_{camera}.avi"), frames)
    write_table("lab/take7.csv", "a,b,c", actions[0])
    write_table("take/actions.csv", "a,b,c", actions[0])
    for source in (
        "penn_traj0.hdf5",
        "aloha.hdf5",
        "robomimic.hdf5/demo_1",
        "take",
        "take/top.avi",
        "lab/take7",
    ):
        np.testing.assert_array_equal(predict(source), expected, source)
    assert "does not exist; the episodes are robomimic.hdf5/demo_0" in predict("robomimic.hdf5/x")


@pytest.mark.parametrize(
    ("source", "episode", "width"),
    [
        ("lerobot_v3_video/episode_000002", 2, 3),
        ("lerobot_v3_image", 0, 3),
        ("lerobot_v2_video/videos/chunk-000/observation.images.top/episode_000003.mp4", 3, 3),
        ("rlds_tfrecord/val/episode_000000", 4, 7),
    ],
)
def test_predict_finds_a_data_sets_episode_with_its_actions(
    model, predict, monkeypatch, source, episode, width
):
    def check_arguments(frames, actions, *_):
        np.testing.assert_allclose(frames[0, :, 8, 8, 0], 20 + 40 * episode, atol=4)
        expected = [[100 * episode + t, episode, t] for t in range(5)]
        assert (actions.values[0, :, -3:].tolist(), actions.values.shape[2]) == (expected, width)
        raise UserError("the arguments are right")

    monkeypatch.setattr(model, "predict", check_arguments)
    assert "the arguments are right" in predict(WRITTEN / source)


def test_a_context_that_spans_a_gap_is_refused(root, predict):
    frames = read_video(root / "data/street/take0.avi")[:6]
    write_video(Path("gap.mov"), frames, "mov", timestamps=[0, 1, 2, 50, 51, 52])
    assert "span a gap after frame 3" in predict("gap.mov")


@pytest.mark.parametrize("name", ["out.gif", "out.mp4", "out.npy"])
def test_predict_overwrites_only_its_own_output(root, predict, name):
    source = root / "data/street/take0.avi"
    for _ in range(2):
        assert cli.main(["predict", str(root / "run"), str(source), f"--output={name}"]) == 0
    assert len(np.load(name) if name == "out.npy" else read_video(name)) == 2
    shutil.copy(source, name)
    assert "is not marked as an output" in predict(source, f"--output={name}")
    assert Path(name).read_bytes() == source.read_bytes()


def flip_last_bit(path):
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


DAMAGE = {
    "cut model": lambda run: os.truncate(run / "model.safetensors", 5000),
    "flipped bit": lambda run: flip_last_bit(run / "model.safetensors"),
    "saved again": lambda run: safetensors.numpy.save_file(
        safetensors.numpy.load((run / "model.safetensors").read_bytes()), run / "model.safetensors"
    ),
    "deleted model": lambda run: (run / "model.safetensors").unlink(),
    "edited results": lambda run: (run / "results.json").write_text("{}"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_outputs_are_refused_and_rebuilt_from_the_checkpoint(root, damage, capsys):
    DAMAGE[damage](run := Path(shutil.copytree(root / "run", "run")))
    if "results" not in damage:
        assert cli.main(["export", "run", "--output=export"]) == 1
        assert re.search(r"model\.safetensors.*`cpl-jax train`", capsys.readouterr().err)
        assert not Path("export").exists()
        with pytest.raises(UserError, match=r"model\.safetensors"):
            cpl_jax.load(run)
    assert train(root / "data", run) == 0
    for name in ("model.safetensors", "results.json"):
        assert (run / name).read_bytes() == (root / "run" / name).read_bytes()


def test_a_resumed_run_names_the_task_that_it_has_not_trained(root, capsys, monkeypatch):
    shutil.copytree(root / "data/street", "data/street")
    with monkeypatch.context() as patch:
        patch.setattr(
            "cpl_jax.training.loop.Loop.run", lambda *_: signal.raise_signal(signal.SIGINT)
        )
        patch.setattr("cpl_jax.stopping.SIGNALS", ())
        assert train("data", "run") == 130
    write_task(Path("data/yard"), "", 5)
    assert train("data", "run") == 0
    assert "NOT TRAINED: yard" in capsys.readouterr().out


@pytest.mark.parametrize("command", ["inspect", "evaluate"])
def test_sigterm_leaves_no_frames_in_the_temporary_directory(root, tmp_path, command):
    (temporary := tmp_path / "temporary").mkdir()
    Path("data/street").mkdir(parents=True)
    for index in range(40):
        np.save(f"data/street/long{index}.npy", noise_frames(2000, index, (8, 8)))
    arguments = ["--config=videos"] if command == "inspect" else [str(root / "run")]
    environment = {"TMPDIR": str(temporary), "PYTHONPATH": str(Path(cpl_jax.__file__).parents[1])}
    with subprocess.Popen(
        [*COMMAND, command, *arguments, "--config.data.path=data"], env=os.environ | environment
    ) as process:
        while process.poll() is None and not any(temporary.rglob("*.rows")):
            time.sleep(0.01)
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert not snapshot(temporary)
