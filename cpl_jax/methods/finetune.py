"""Fine-tuning: one world model learns each task in turn, and nothing protects the earlier ones."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from cpl_jax.config import Config
from cpl_jax.data.clips import Clip, ClipDataSource
from cpl_jax.data.manifest import StreamManifest
from cpl_jax.data.video_stream import VideoStream
from cpl_jax.errors import look_up
from cpl_jax.methods.augmentation import augment
from cpl_jax.methods.interface import HostPhase, Method, Metrics, Phase, Step, StepPhase
from cpl_jax.methods.learner import Learner
from cpl_jax.methods.prediction import SharedModel
from cpl_jax.models import BACKBONES
from cpl_jax.models.world_model import Terms, WorldModel, to_unit

World = Learner[WorldModel]


def scheduled_sampling(config: Config, step: Step) -> Bool[Array, "batch steps"]:
    """Says which steps read a true frame: the context, and ever fewer of those after it."""
    fraction, steps = config.train.sampling_fraction, config.data.length - 1
    chance = 1 - step.progress / fraction if fraction else 0.0
    draws = jax.vmap(lambda key: jax.random.uniform(key, (steps,)))(step.keys)
    return (jnp.arange(steps) < config.data.context) | (draws < chance)


def fit_action_scale(clips: ClipDataSource, world: World) -> World:
    """Records the units of a task's actions."""
    if (scale := world.model.action_scale) is None:
        return world
    mean, std = clips.get_action_statistics()
    scale = scale.fitted(clips.task, mean, std, clips.earlier_action_width * clips.frame_stride)
    return world.replace(model=world.model.replace(action_scale=scale))


class Finetune(Method[World, VideoStream]):
    """The lower bound, and the part that every other video method builds on."""

    def __init__(self, config: Config, manifest: StreamManifest, uses_task: bool = True) -> None:
        self._config, self._action_width = config, manifest.action_width
        backbone = look_up("model.name", config.model.name, BACKBONES)
        self._backbone = backbone(config.model, len(manifest.tasks))
        if not uses_task:
            self._backbone = self._backbone.clone(uses_task=False)

    def initial_state(self, key: PRNGKeyArray) -> World:
        model = WorldModel.create(self._backbone, self._config.data, self._action_width, key)
        return Learner.create(self._config.train, model)

    def phases(self, task: int, stream: VideoStream) -> list[Phase[World]]:
        clips, train = stream.train(task), self._config.train
        return [
            HostPhase("action scale", functools.partial(fit_action_scale, clips)),
            StepPhase("world model", self.learn, clips, train.steps_per_task, train.batch_size),
        ]

    def learn(
        self,
        world: World,
        clip: Clip,
        step: Step,
        first_target: Int[Array, " batch"] | int = 1,
        loss: Callable[..., Terms] = WorldModel.loss,
    ) -> tuple[World, Metrics]:
        """Takes one step on a batch of clips, whose frames count from `first_target` on.

        `loss` takes the place of `WorldModel.loss`, and gets the same arguments.
        """
        step, sampling = step.split()
        fed_truth = scheduled_sampling(self._config, sampling)
        frames = to_unit(clip.frames)
        if self._config.train.augment:
            step, variation = step.split()
            # Actions say where and when things move, and targets have to stay at the clip's end.
            has_actions = ~jnp.isnan(clip.actions).all(axis=(1, 2))
            fixed = (world.model.reads_actions(clip.task) & has_actions) | (first_target > 1)
            frames = augment(frames, variation.keys, fixed)
        batch = (frames, clip.actions, clip.task, step.keys, fed_truth)
        return world.step(loss, step, *batch, jnp.full_like(clip.task, first_target))

    def predictor(self, state: World) -> SharedModel:
        return SharedModel(state.model)
