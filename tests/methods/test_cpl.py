import jax
import numpy as np
import pytest

from cpl_jax.config import load
from cpl_jax.data.manifest import ActionSpec, StreamManifest, TaskManifest
from cpl_jax.methods import METHODS
from cpl_jax.methods.action_buffer import ActionBuffer
from cpl_jax.methods.cpl import CPL
from cpl_jax.methods.finetune import Finetune, scheduled_sampling
from cpl_jax.methods.interface import HostPhase, Step, StepPhase
from cpl_jax.training.devices import Devices, Moment
from support import make_manifest, open_stream, random_clips, tiny, untrained


@pytest.fixture(scope="module")
def stream(tmp_path_factory):
    return open_stream(tiny(), tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module")
def after_first_task(stream):
    method, (_, state) = CPL(tiny(), stream.manifest), untrained(tiny(), 3, 3)
    state = state.replace(teacher=jax.tree.map(lambda x: 0 * x, state.teacher))
    for phase in method.phases(0, stream):
        state = phase.run(state) if isinstance(phase, HostPhase) else state
    return method, state


def step(batch, progress=0.0):
    return Step(progress, jax.random.split(jax.random.key(0), batch), np.full(batch, 1 / batch))


def replayed_tasks(config, stream, task):
    phases = METHODS[config.method](config, stream.manifest).phases(task, stream)
    return [
        {i: extra.task for i in range(12) for extra in phase.extra(i)}
        for phase in phases
        if isinstance(phase, StepPhase)
    ]


def test_old_tasks_take_turns_every_third_step_for_both_models(stream):
    assert replayed_tasks(tiny(), stream, 0) == [{}, {}]
    assert replayed_tasks(tiny(), stream, 2) == [{2: 0, 5: 1, 8: 0, 11: 1}] * 2


@pytest.mark.parametrize("change", [{"cpl__replay": False}, {"method": "finetune"}])
def test_replay_can_be_switched_off(stream, change):
    assert replayed_tasks(tiny(**change), stream, 2) == [{}]


def test_the_buffer_keeps_seven_percent_of_the_action_sequences(stream, after_first_task):
    buffer, clips = after_first_task[1].actions, stream.train(0)
    assert len(clips) == 225
    assert buffer.counts.tolist() == [16, 0, 0]
    real = {clip.actions[:, :2].tobytes() for clip in clips}
    kept = {np.asarray(sequence[:, :2]).tobytes() for sequence in buffer.sequences[0, :16]}
    assert len(kept) == 16
    assert kept <= real


def test_the_teacher_is_the_model_at_the_end_of_the_task(after_first_task):
    state = after_first_task[1]
    jax.tree.map(np.testing.assert_array_equal, state.teacher.world, state.world.model)
    jax.tree.map(np.testing.assert_array_equal, state.teacher.generator, state.generator.model)


def test_replay_comes_from_the_teacher_and_the_buffer_alone(after_first_task):
    method, state = after_first_task
    replay, tasks = jax.jit(method.replay), np.zeros(32, np.int32)
    clip = replay(state, tasks, step(32))
    moved = jax.tree.map(lambda x: x + 1, (state.world, state.generator))
    again = replay(state.replace(world=moved[0], generator=moved[1]), tasks, step(32))

    np.testing.assert_array_equal(clip.frames, again.frames)
    assert clip.frames.shape == (32, 6, 16, 16, 3)
    kept = {np.asarray(sequence[:, :2]).tobytes() for sequence in state.actions.sequences[0, :16]}
    drawn = {np.asarray(sequence[:, :2]).tobytes() for sequence in clip.actions}
    assert np.isnan(clip.actions[..., 2]).all()  # Only the third lab has a third column.
    assert len(drawn) > 8
    assert drawn <= kept


@pytest.mark.parametrize(("progress", "chance"), [(0, 1), (1 / 3, 0.5), (2 / 3, 0), (0.9, 0)])
def test_true_inputs_fade_over_two_thirds_of_a_task(progress, chance):
    fed_truth = scheduled_sampling(tiny(), step(2000, progress))
    assert fed_truth[:, :4].all()
    assert fed_truth[:, 4:].mean() == pytest.approx(chance, abs=0.04)


@pytest.mark.parametrize(("capacity", "expected"), [(0, 21_504), (1024, 1024)])
def test_the_buffer_has_room_for_seven_percent_of_the_full_robonet(capacity, expected):
    task = TaskManifest("berkeley", actions=ActionSpec([5]), train_clip_count=307_200)
    config = load("robonet", {"cpl.action_capacity": capacity} if capacity else {})
    state = jax.eval_shape(CPL(config, StreamManifest([task])).initial_state, jax.random.key(0))
    assert state.actions.sequences.shape == (1, expected, 11, 5)


def test_a_capacity_that_binds_is_reported(stream, caplog):
    buffer = ActionBuffer.empty(3, 9, 5, 3).keeping(stream.train(0), 0.07)
    assert buffer.counts.tolist() == [9, 0, 0]
    assert np.isfinite(buffer.sequences).all()
    assert "cpl.action_capacity=9 keeps 4% of the action sequences" in caplog.text


def test_a_custom_loss_gets_the_first_target():
    config, (_, state) = tiny(), untrained(tiny())
    method = Finetune(config, make_manifest())

    def compute_loss(model, *arguments):
        return {"loss": 1.0 * arguments[-1]}

    def train_step(world, clip, step):
        return method.learn(world, clip, step, first_target=3, loss=compute_loss)

    devices = Devices(jax.devices()[:1])
    world, clips = devices.replicate(state.world), devices.split(random_clips(config, 2))
    _, metrics = devices.update(train_step, world, clips, Moment((0, 0, 0, 0, 0), 0.5, 2))
    assert metrics["loss"] == 3
