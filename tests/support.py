"""Small files, configs and models for tests."""

import functools
import io
import zlib
from pathlib import Path

import av
import h5py
import jax
import numpy as np
import pytest
from etils import epath

from cpl_jax.config import DataConfig, load
from cpl_jax.data import video
from cpl_jax.data.clips import Clip
from cpl_jax.data.manifest import ActionSpec, StreamManifest, TaskManifest
from cpl_jax.data.video_stream import VideoStream
from cpl_jax.methods.cpl import CPL
from cpl_jax.methods.prediction import Query

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
COLORS = np.vstack([np.eye(3), 1 - np.eye(3)])
TINY = {
    "data.height": 16,
    "data.width": 16,
    "data.context": 4,
    "data.horizon": 2,
    "train.steps_per_task": 6,
    "train.checkpoint_every": 2,
    "train.log_every": 1,
}


def tiny(name="demo", **overrides):
    """The debug preset, smaller still. In a keyword, `__` stands for a dot."""
    return load(f"{name}:debug", TINY | {k.replace("__", "."): v for k, v in overrides.items()})


def flags(**overrides):
    values = TINY | {key.replace("__", "."): value for key, value in overrides.items()}
    return [f"--config.{key}={value}" for key, value in values.items()]


def noise_frames(count, seed=0, size=(16, 16)):
    return np.random.default_rng(seed).integers(0, 256, (count, *size, 3), np.uint8)


def numbered_frames(count, mark=0):
    """Grey frames whose value is their index, unless `mark` fills the last colour."""
    frames = np.broadcast_to(
        np.arange(count, dtype=np.uint8)[:, None, None, None], (count, 16, 16, 3)
    )
    frames = frames.copy()
    if mark:
        frames[..., 2] = mark
    return frames


def write_video(
    path,
    frames,
    container="avi",
    codec="png",
    pixels="rgb24",
    options=None,
    turn=0,
    rate=25,
    timestamps=None,
):
    if isinstance(path, Path):
        path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w", format=container, options=options) as output:
        stream = output.add_stream(codec, rate=rate)
        context = stream.codec_context
        context.height, context.width, context.pix_fmt = *frames.shape[1:3], pixels
        if turn:
            stream.set_display_rotation(turn)
        for timestamp, array in zip(timestamps or range(len(frames)), frames, strict=True):
            frame = av.VideoFrame.from_ndarray(array, format="rgb24")
            frame.pts = timestamp
            output.mux(stream.encode(frame))
        output.mux(stream.encode())


def write_video_tasks(root, tasks=("a", "b"), episodes=3, frames=12):
    for t, task in enumerate(tasks):
        for e in range(episodes):
            write_video(root / task / f"{e}.avi", noise_frames(frames, seed=100 * t + e))


def write_robots(root, widths, episodes=3, frames=12):
    """A folder of arrays for each robot: drifting noise in its own colour, and random actions."""
    for robot, (name, width) in enumerate(widths.items()):
        (root / name).mkdir(parents=True)
        for episode in range(episodes):
            rng = np.random.default_rng([robot, episode])
            scene = rng.integers(0, 60, (16, 24, 3), np.uint8) + np.uint8(180 * COLORS[robot])
            arrays = {"frames": np.stack([np.roll(scene, t // 2, 1) for t in range(frames)])}
            arrays |= {"actions": rng.normal(size=(frames - 1, width))} if width else {}
            np.savez(root / name / f"{episode}.npz", **arrays)


def write_robonet(path, cameras, actions, image_format="RGB"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file["policy/actions"] = actions
        file.create_group("env").attrs.update(n_cams=len(cameras), cam_encoding="mp4")
        for index, frames in enumerate(cameras):
            write_video(video := io.BytesIO(), frames, "mp4")
            file[f"env/cam{index}_video/frames"] = np.frombuffer(video.getvalue(), np.uint8)
        file["env/cam0_video/frames"].attrs["image_format"] = image_format  # Often there alone.


def open_stream(config, cache, known=None, learned=0):
    stream = VideoStream(config, epath.Path(cache), known)
    stream.add_tasks(learned)
    stream.prepare(learned)
    return stream


def get_names(stream, split, task=0):
    return sorted(entry.name for entry in stream.manifest.task_manifests[task].get_entries(split))


def make_manifest(task_count=3, action_width=2):
    actions = ActionSpec([action_width] * bool(action_width))
    return StreamManifest(
        [TaskManifest(f"task{i}", actions=actions, train_clip_count=225) for i in range(task_count)]
    )


def read_video(path):
    return np.stack(list(video.read_frames(epath.Path(path), DataConfig())))


@functools.cache
def untrained(config, tasks=3, action_width=2):
    """CPL and its first state, with actions taken as they come."""
    method = CPL(config, make_manifest(tasks, action_width))
    state = jax.jit(method.initial_state)(jax.random.key(0))
    model = state.world.model
    if action_width:
        scale = model.action_scale.replace(gain=model.action_scale.gain + 1)
        state = state.replace(world=state.world.replace(model=model.replace(action_scale=scale)))
    return method, state


def random_clips(config, batch, action_width=2, seed=0, tasks=3):
    rng, data = np.random.default_rng(seed), config.data
    return Clip(
        rng.integers(
            0, 256, (batch, data.length, data.height, data.width, data.channels), np.uint8
        ),
        rng.normal(size=(batch, data.length - 1, action_width)).astype(np.float32),
        (np.arange(batch) % tasks).astype(np.int32),
    )


@functools.partial(jax.jit, static_argnums=(0, 3))
def _predict(config, predictor, query, adapting):
    return predictor.predict(config, query, adapting)


def predicted(config, predictor, clip, learned=3, adapting=False):
    context = clip.frames[:, : config.data.context]
    query = Query(context, clip.actions, clip.task, learned, jax.random.key(0))
    return jax.device_get(_predict(config, predictor, query, adapting))


def relative_error(actual, expected):
    flat = [np.concatenate([np.ravel(x) for x in jax.tree.leaves(t)]) for t in (actual, expected)]
    return np.linalg.norm(np.float64(flat[0]) - flat[1]) / np.linalg.norm(np.float64(flat[1]))


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_same_scores(actual, expected, tolerance=1e-4):
    """Two `results.json`, within the rounding that a batch's size and the devices decide."""
    (numbers, shape), (others, other_shape) = (jax.tree.flatten(x) for x in (actual, expected))
    assert shape == other_shape
    assert numbers == pytest.approx(others, abs=tolerance)


def reference_weights(spec):
    """The weights behind a reference output, by the recipe in its README."""

    def regenerate(name, shape, kind):
        n = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
        values = {"kernel": n / np.sqrt(np.prod(shape[1:])), "scale": 1 + 0.1 * n, "bias": 0.1 * n}
        return values[kind].astype(np.float32)

    return {parameter["name"]: regenerate(**parameter) for parameter in spec["parameters"]}
