"""Writes `version_1.tar.xz`: runs of format version 1, with their data, predictions and scores.

    PYTHONPATH=RELEASE python tests/migrations/write_version_1.py

RELEASE is a checkout of commit 88b7b6e. The data is chosen so that later releases would read it
differently: a `frame_id` column, mirrored videos, RoboNet's gripper, and KTH's resize.
"""

import io
import json
import os
import shutil
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import av
import h5py
import numpy as np
from PIL import Image

os.environ.update(JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="4", JAX_DISABLE_MOST_OPTIMIZATIONS="1")

SIZES = "data.height=16 data.width=16 train.steps_per_task=6 train.checkpoint_every=2"
MODEL = "model.patch=2 model.hidden=4 model.latent=2 model.latent_hidden=2"
VIDEO = f"{SIZES} {MODEL} data.context=3 data.horizon=2 eval.adapt=False"
RUNS = {
    "specialists": (
        "videos:debug",
        f"{VIDEO} data.path=data/robots method=specialists model.name=motion",
    ),
    "cpl": ("robonet:debug", f"{VIDEO} data.path=data/robonet data.tasks=google,penn"),
    "baseline": (
        "kth:debug",
        f"{VIDEO} data.path=data/kth data.tasks=boxing,running method=finetune model.name=predrnn",
    ),
    "clts": ("images:debug", f"{SIZES} data.path=data/images clts.vae_layers=2 clts.labelled=8"),
}
STUDY = """from cpl_jax.study import Row, Study


def get_study():
    rows = [Row("PredRNN", {"method": "finetune", "model.name": "predrnn"})]
    return Study("Two seeds", "kth:debug", rows, seeds=(0, 1))
"""


def format_flags(settings):
    return [f"--config.{setting}" for setting in settings.split()]


def make_frames(seed, frame_count=10):
    rng = np.random.default_rng(seed)
    scene = rng.integers(0, 256, (8, 12, 3), np.uint8).repeat(3, axis=0).repeat(3, axis=1)
    return np.stack([np.roll(scene, time, axis=1) for time in range(frame_count)])


def encode_video(frames, container="mp4", is_mirrored=False):
    with av.open(file := io.BytesIO(), "w", format=container) as output:
        stream = output.add_stream("png", rate=25, width=36, height=24, pix_fmt="rgb24")
        if is_mirrored:
            stream.set_display_rotation(0, hflip=True)
        for frame in frames:
            output.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        output.mux(stream.encode())
    return file.getvalue()


def make_parent(name):
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    return path


def write_data():
    """`data/` is what the runs were trained on, and `next/` has one more task for each."""
    rng, seeds = np.random.default_rng(0), iter(range(1000))
    for task in ("data/robots/arm", "data/robots/cart", "next/robots/crane"):
        for take in range(3):
            video = make_parent(f"{task}/take{take}.mp4")
            video.write_bytes(encode_video(make_frames(next(seeds)), is_mirrored="arm" in task))
            table = np.column_stack([np.arange(10), rng.normal(size=(10, 2))])
            header = "frame_id,x,y"
            np.savetxt(video.with_suffix(".csv"), table, "%.3f", ",", header=header, comments="")
    for lab in ("data/robonet/google", "data/robonet/penn", "next/robonet/stanford"):
        for index in range(3):
            with h5py.File(make_parent(f"{lab}_traj{index}.hdf5"), "w") as file:
                has_gripper_action = "google" in lab
                file["policy/actions"] = rng.normal(1, 1, (9, 4 + has_gripper_action))
                file["env/state"] = rng.uniform(-1, 1, (10, 5))
                file["env"].attrs.update(n_cams=1, cam_encoding="mp4")
                content = encode_video(make_frames(next(seeds)))
                file["env/cam0_video/frames"] = np.frombuffer(content, np.uint8)
                file["env/cam0_video/frames"].attrs["image_format"] = "RGB"
                file.create_group("metadata").attrs.update(
                    primitives="none" if has_gripper_action else "autograsp",
                    low_bound=-np.ones(5),
                    high_bound=np.ones(5),
                )
    lines = []
    for root, action in (("data", "boxing"), ("data", "running"), ("next", "walking")):
        for person in (1, 2, 17):
            name = f"person{person:02}_{action}_d1"
            content = encode_video(make_frames(next(seeds), 12), "avi")
            make_parent(f"{root}/kth/{name}_uncomp.avi").write_bytes(content)
            lines.append(f"{name} frames 1-6, 7-12\n")
    Path("data/kth/00sequences.txt").write_text("".join(lines))
    for index, name in enumerate(("ant", "bee", "cat", "dog", "eel", "fox")):
        color = rng.integers(40, 216, 3)
        for number in range(8):
            path = make_parent(f"{'data' if index < 4 else 'next'}/images/{name}/{number}.png")
            Image.fromarray(np.uint8(color + rng.integers(-40, 40, (8, 8, 3)))).save(path)


def run_command(*arguments, exit_code=0):
    from cpl_jax import cli

    assert cli.main(list(arguments)) == exit_code


def stop_inside_second_task(command):
    from cpl_jax.training.loop import Loop

    save = Loop._save

    def save_and_stop(loop, state):
        save(loop, state)
        if (state.position.task, state.position.step) == (1, 4):
            raise KeyboardInterrupt

    with mock.patch.object(Loop, "_save", save_and_stop):
        run_command(*command, "--workdir=runs/cpl", exit_code=130)


def write_expected_values():
    import cpl_jax
    from cpl_jax.inference.rescoring import evaluate

    frames = np.stack([make_frames(seed, 3) for seed in (0, 3)])
    actions = np.random.default_rng(1).normal(1, 1, (2, 4, 5))
    images = np.stack([Image.open(path) for path in sorted(Path("data/images").glob("*/0.png"))])
    inputs = {
        "specialists": {"frames": frames, "actions": actions[..., :3], "horizon": 2},
        "cpl": {"frames": frames, "actions": actions, "horizon": 2},
        "baseline": {"frames": frames, "horizon": 2},
        "clts": {"images": images},
    }
    for name, arguments in inputs.items():
        prediction = cpl_jax.load(f"runs/{name}").predict(**arguments)
        output = prediction.labels if name == "clts" else prediction.frames
        np.savez(make_parent(f"expected/{name}.npz"), output=output, **arguments)
        Path(f"expected/{name}.json").write_text(json.dumps(evaluate(f"runs/{name}", {})))
    video, output = "data/robots/arm/take0.mp4", "--output=expected/take0.npy"
    run_command("predict", "runs/specialists", video, "--observed=5", output)


def write_runs():
    commands = {
        name: ["train", f"--config={config}", *format_flags(settings)]
        for name, (config, settings) in RUNS.items()
    }
    for name, command in commands.items():
        run_command(*command, f"--workdir={'unbroken' if name == 'cpl' else 'runs'}/{name}")
    stop_inside_second_task(commands["cpl"])
    shutil.copy("unbroken/cpl/results.json", make_parent("expected/cpl_resumed.json"))
    run_command("export", "runs/specialists", "--output=runs/export")

    Path("study.py").write_text(STUDY)
    settings = f"{VIDEO} data.path=data/kth data.tasks=boxing,running"
    commands["study"] = ["study", "--config=study.py", *format_flags(settings)]
    run_command(*commands["study"], "--workdir=runs/study", "--cell=0")
    run_command(*commands["study"], "--workdir=unbroken/study")
    outcome = "unbroken/study/outcomes/PredRNN/order0-seed1.json"
    shutil.copy(outcome, "expected/study_resumed.json")
    Path("commands.json").write_text(json.dumps(commands, indent=1))
    write_expected_values()
    shutil.rmtree("unbroken")


def remove_machine_details(root):
    """Makes paths relative to the archive's root, and removes the host's name from event files."""
    for path in list(Path().rglob("*.*")):
        if path.suffix in (".json", ".html", ".txt"):
            path.write_text(path.read_text().replace(f"{root}/", ""))
        elif path.name.startswith("events.out.tfevents."):
            path.rename(path.with_name(".".join(path.name.split(".")[:4])))


def remove_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    archive_path = Path(__file__).resolve().with_name("version_1.tar.xz")
    with tempfile.TemporaryDirectory() as root:
        os.chdir(root)
        write_data()
        write_runs()
        remove_machine_details(root)
        with tarfile.open(archive_path, "w:xz") as archive:
            for name in sorted(os.listdir()):
                archive.add(name, filter=remove_owner)
