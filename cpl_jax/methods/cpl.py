"""CPL's predictive experience replay: the paper's algorithm 1."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import grain
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Int, PRNGKeyArray

from cpl_jax.config import Config
from cpl_jax.data.clips import Clip, ClipDataSource
from cpl_jax.data.manifest import StreamManifest
from cpl_jax.data.video_stream import VideoStream
from cpl_jax.methods.action_buffer import ActionBuffer, compute_capacity
from cpl_jax.methods.augmentation import enliven
from cpl_jax.methods.finetune import Finetune, World, fit_action_scale
from cpl_jax.methods.interface import (
    Generated,
    HostPhase,
    Kept,
    Method,
    Metrics,
    Phase,
    Step,
    StepPhase,
    size_of,
)
from cpl_jax.methods.learner import Learner
from cpl_jax.methods.prediction import SharedModel
from cpl_jax.models.backbone import Actions, Tasks
from cpl_jax.models.generator import Generator
from cpl_jax.models.world_model import Pixels, WorldModel, to_pixels, to_unit


class Teacher(struct.PyTreeNode):
    """Both models as they were when the last task ended."""

    world: WorldModel
    generator: Generator


class CPLState(struct.PyTreeNode):
    """CPL's part of the run's state."""

    world: World
    generator: Learner[Generator]
    teacher: Teacher
    actions: ActionBuffer | None


class Continued(NamedTuple):
    """A clip of a run whose generator draws several frames, from which the teacher goes on.

    Drawn motion is too rough to learn from, so only the teacher's frames are targets. Real clips
    take this form too, with a `first_target` of 1, so that one compiled step serves both.
    """

    frames: Pixels
    actions: Actions
    task: Tasks
    first_target: Int[Any, "*batch"]


class CPL(Method[CPLState, VideoStream]):
    """Fine-tuning, with an extra step now and then on clips that the teacher makes up."""

    def __init__(self, config: Config, manifest: StreamManifest) -> None:
        self._config, self._manifest = config, manifest
        self._finetune = Finetune(config, manifest)

    def initial_state(self, key: PRNGKeyArray) -> CPLState:
        config, tasks, width = self._config, len(self._manifest.tasks), self._manifest.action_width
        world = self._finetune.initial_state(key)
        generator = Generator.create(config, tasks, width, jax.random.fold_in(key, 1))
        buffer = ActionBuffer.empty(
            tasks,
            compute_capacity(config, self._manifest),
            config.data.length - 1,
            width * config.data.frame_stride,
        )
        return CPLState(
            world,
            Learner.create(config.train, generator),
            Teacher(world.model, generator),
            buffer if width else None,
        )

    def phases(self, task: int, stream: VideoStream) -> list[Phase[CPLState]]:
        """The two models share no parameter and no loss, so each gets a phase of its own."""
        clips, train = stream.train(task), self._config.train
        marked = grain.MapDataset.source(clips).map(_real)
        return [
            HostPhase("action scale", lambda s: s.replace(world=fit_action_scale(clips, s.world))),
            StepPhase(
                "world model",
                self.learn_world,
                marked if self._config.drawn_frames > 1 else clips,
                train.steps_per_task,
                train.batch_size,
                functools.partial(self._rehearsal, self.replay, task),
            ),
            StepPhase(
                "generator",
                self.learn_generator,
                clips.truncate(self._config.drawn_frames),
                train.steps_per_task * self._config.generator.steps_factor,
                train.batch_size,
                functools.partial(self._rehearsal, self.replay_beginning, task),
            ),
            HostPhase("teacher", functools.partial(self._freeze, clips)),
        ]

    def learn_world(
        self, state: CPLState, clip: Clip | Continued, step: Step
    ) -> tuple[CPLState, Metrics]:
        """One step on equation 5."""
        first_target = clip.first_target if isinstance(clip, Continued) else 1
        world, metrics = self._finetune.learn(state.world, Clip(*clip[:3]), step, first_target)
        return state.replace(world=world), metrics

    def learn_generator(self, state: CPLState, clip: Clip, step: Step) -> tuple[CPLState, Metrics]:
        """One step on equation 6."""
        count = self._config.drawn_frames
        frames = to_unit(clip.frames[:, :count])
        actions = state.world.model.standardise(clip.actions[:, :count], clip.task)
        generator, metrics = state.generator.step(
            Generator.loss, step, frames, actions, clip.task, step.keys
        )
        return state.replace(generator=generator), metrics

    def replay(self, state: CPLState, task: Tasks, step: Step) -> Clip | Continued:
        """The teacher draws the first frames of an old task, and predicts the rest from them."""
        start, rollout = step.split()
        first, actions = self._start(state, task, start)
        moving = first.shape[1] > 1
        if moving:
            rollout, variation = rollout.split()
            first = to_unit(to_pixels(enliven(first, variation)))
        rest = state.teacher.world.imagine(first, actions, task, rollout.keys)
        frames = to_pixels(jnp.concatenate([first, rest], axis=1))
        if moving:
            return Continued(frames, actions, task, jnp.full_like(task, first.shape[1]))
        return Clip(frames, actions, task)

    def replay_beginning(self, state: CPLState, task: Tasks, step: Step) -> Clip:
        """The generator reads only a clip's beginning, so nothing is rolled out for it."""
        first, actions = self._start(state, task, step)
        unread = first[:, :1]  # A clip has one frame more than it has actions.
        frames = to_pixels(jnp.concatenate([first, unread], axis=1))
        return Clip(frames, actions[:, : first.shape[1]], task)

    def predictor(self, state: CPLState) -> SharedModel:
        return SharedModel(state.world.model)

    def kept(self, state: CPLState) -> Kept:
        actions = state.actions
        buffer = size_of(actions.sequences[0, 0]) * int(actions.counts.sum()) if actions else 0
        return Kept(models=size_of(state.generator.model), buffer=buffer)

    def replay_sampler(self) -> Callable[[CPLState, Tasks, Step], Clip | Continued]:
        return self.replay

    def _start(self, state: CPLState, task: Tasks, step: Step) -> tuple[jax.Array, jax.Array]:
        choice, drawing = step.split()
        actions = jnp.zeros((len(task), self._config.data.length - 1, 0))
        if state.actions is not None:
            manifest, stride = self._manifest, self._config.data.frame_stride
            widths = [
                stride * max(entry.actions.width, manifest.get_zero_width(index))
                for index, entry in enumerate(manifest.task_manifests)
            ]
            actions = state.actions.sample(task, jnp.array(widths), choice.keys)
        first = state.teacher.world.standardise(actions[:, : self._config.drawn_frames], task)
        return state.teacher.generator.sample(first, task, drawing.keys), actions

    def _rehearsal(
        self, make: Callable[[CPLState, Tasks, Step], Clip | Continued], task: int, step: int
    ) -> list[Generated]:
        """Every few steps, one old task; they take turns."""
        turn, rest = divmod(step + 1, self._config.cpl.replay_every)
        return [Generated("replay", make, (turn - 1) % task)] if task and not rest else []

    def _freeze(self, clips: ClipDataSource, state: CPLState) -> CPLState:
        if state.actions is not None:
            actions = state.actions.keeping(clips, self._config.cpl.action_fraction)
            state = state.replace(actions=actions)
        return state.replace(teacher=Teacher(state.world.model, state.generator.model))


def create(config: Config, manifest: StreamManifest) -> CPL | Finetune:
    """Returns the method. Without replay, it is fine-tuning."""
    return (CPL if config.cpl.replay else Finetune)(config, manifest)


def _real(clip: Clip) -> Continued:
    return Continued(*clip, first_target=np.int32(1))
