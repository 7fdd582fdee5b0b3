import io

import jax
import numpy as np
import pytest
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from cpl_jax.config import load
from cpl_jax.data.manifest import ActionSpec, StreamManifest, TaskManifest
from cpl_jax.evaluation import previews
from cpl_jax.evaluation.metrics import METRICS
from cpl_jax.evaluation.video import VideoEvaluator
from cpl_jax.methods.prediction import SharedModel
from cpl_jax.training.devices import Devices
from support import make_manifest, open_stream, predicted, random_clips, tiny, untrained


class Listed(list):
    task = 0


def listed(batch):
    return Listed(jax.tree.map(lambda x, i=i: x[i], batch) for i in range(len(batch.task)))


@pytest.fixture(scope="module")
def model():
    return SharedModel(jax.device_get(untrained(tiny())[1].world.model))


@pytest.mark.parametrize("adapting", [False, True])
def test_nothing_after_the_context_reaches_a_prediction(model, adapting):
    predictions = []

    def recording(function):
        run = Devices().distribute(function)

        def record(*arguments):
            outcome = run(*arguments)
            predictions[-1].append(outcome.prediction)
            return outcome

        return record

    config = tiny(eval__max_clips=0, eval__adapt_rate=1e-2)
    evaluator, clips = VideoEvaluator(config, make_manifest(), recording), random_clips(config, 16)
    other_future = clips.frames.copy()
    other_future[:, 4:] //= 8
    for batch in (clips, clips._replace(frames=other_future)):
        predictions.append([])
        evaluator.score(model, 3, listed(batch), "", adapting)
    assert predictions[0]
    jax.tree.map(np.testing.assert_array_equal, *predictions)


@pytest.mark.parametrize(("devices", "batch_size"), [(1, 3), (4, 8), (4, 5)])
def test_every_clip_counts_once_and_each_step_has_its_mean(model, devices, batch_size):
    config = tiny(eval__batch_size=batch_size, eval__max_clips=0)
    clips = random_clips(config, 7, tasks=1)
    prediction = predicted(tiny(), model, clips)
    frames, task = prediction.frames, prediction.task

    def means(frames):
        truth = np.concatenate(clips.frames[:, 4:])
        pairs = list(zip(truth, np.concatenate(np.asarray(frames)), strict=True))
        psnr = [peak_signal_noise_ratio(a, b) for a, b in pairs]
        ssim = [structural_similarity(a, b, channel_axis=-1) for a, b in pairs]
        return np.reshape([psnr, ssim], (2, 7, 2)).mean(axis=1)

    def by_step(scores):
        return [scores["psnr"], scores["ssim"]]

    evaluator = VideoEvaluator(config, make_manifest(), Devices(jax.devices()[:devices]).distribute)
    score = evaluator.score(model, 3, listed(clips), "")
    assert (score.clips, score.chosen.tolist()) == (7, task.tolist())
    np.testing.assert_allclose(by_step(score.metrics), means(frames), atol=2e-4)
    np.testing.assert_allclose(by_step(score.floor), means(clips.frames[:, [3, 3]]), atol=1e-5)


def test_a_preview_has_a_page_for_each_frame(model):
    config = tiny()
    preview = VideoEvaluator(config, make_manifest(), Devices().distribute).preview(
        model, 3, listed(random_clips(config, 5))
    )
    gif = previews.gif([("prediction", previews.continued(preview))], previews.context(preview))
    assert Image.open(io.BytesIO(gif)).n_frames == config.data.length


@pytest.mark.parametrize(
    ("name", "folder", "tasks", "pattern", "count", "floor"),
    [
        ("kth", "kth", None, "person15", 184, {"psnr": 23.14, "ssim": 0.825}),
        (
            "videos",
            "weizmann",
            "wave1,wave2,jack,walk,side,run",
            "lyova|moshe",
            108,
            {"psnr": 27.80, "ssim": 0.907},
        ),
    ],
)
def test_floors_of_real_streams(shared, tmp_path, name, folder, tasks, pattern, count, floor):
    overrides = {"data.path": shared / "data" / folder, "data.test_pattern": pattern}
    stream = open_stream(load(name, overrides | ({"data.tasks": tasks} if tasks else {})), tmp_path)
    clips = [np.stack([clip.frames for clip in stream.scored(task)]) for task in range(6)]
    assert sum(map(len, clips)) == count
    for metric, tolerance in {"psnr": 0.05, "ssim": 0.002}.items():
        scores = [jax.jit(METRICS[metric])(c[:, [9] * 10], c[:, 10:]).mean() for c in clips]
        assert np.mean(scores) == pytest.approx(floor[metric], abs=tolerance)


def test_a_clip_is_scored_among_the_trained_tasks_that_take_its_actions(model):
    config, widths = tiny(eval__max_clips=0), ([1], [2], [1, 2])
    tasks = [TaskManifest(str(own), actions=ActionSpec(own)) for own in widths]
    evaluator = VideoEvaluator(config, StreamManifest(tasks), Devices().distribute)
    clips = random_clips(config, 24)
    assert set(evaluator.score(model, 3, listed(clips), "").chosen) == {1, 2}
    assert set(evaluator.score(model, 1, listed(clips), "").chosen) == {0}
    clips.actions[..., 1] = np.nan
    assert set(evaluator.score(model, 3, listed(clips), "").chosen) == {0, 2}
