"""Learning without forgetting: on new clips, the memory stays near the previous model's."""

from typing import Any

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, PRNGKeyArray

from cpl_jax.config import Config
from cpl_jax.data.clips import Clip
from cpl_jax.data.manifest import StreamManifest
from cpl_jax.data.video_stream import VideoStream
from cpl_jax.methods.finetune import Finetune, World, fit_action_scale
from cpl_jax.methods.interface import HostPhase, Method, Metrics, Phase, Step, StepPhase
from cpl_jax.methods.prediction import SharedModel
from cpl_jax.models.backbone import Actions, Frames, Tasks
from cpl_jax.models.world_model import Terms, WorldModel


class LwFState(struct.PyTreeNode):
    """`teacher` has the parameters as they were when the last task ended."""

    world: World
    teacher: Any


class LwF(Method[LwFState, VideoStream]):
    """The model is not told the task, since the teacher would not know the new one."""

    def __init__(self, config: Config, manifest: StreamManifest) -> None:
        self._config, self._finetune = config, Finetune(config, manifest, uses_task=False)

    def initial_state(self, key: PRNGKeyArray) -> LwFState:
        world = self._finetune.initial_state(key)
        return LwFState(world, world.model.params)

    def phases(self, task: int, stream: VideoStream) -> list[Phase[LwFState]]:
        clips, train = stream.train(task), self._config.train
        return [
            HostPhase("action scale", lambda s: s.replace(world=fit_action_scale(clips, s.world))),
            StepPhase("world model", self.learn, clips, train.steps_per_task, train.batch_size),
            HostPhase("teacher", lambda s: s.replace(teacher=s.world.model.params)),
        ]

    def learn(self, state: LwFState, clip: Clip, step: Step) -> tuple[LwFState, Metrics]:
        """Takes one step. Both models get the same clips, the same noise and the same sampling."""

        def loss(
            model: WorldModel, frames: Frames, actions: Actions, task: Tasks, *rest: Array
        ) -> Terms:
            *draws, first_target = rest
            observed = model.observe(frames, actions, task, *draws)
            taught = model.replace(params=state.teacher).observe(frames, actions, task, *draws)
            errors = jnp.square(observed.memory - taught.memory)
            drift = errors.reshape(*errors.shape[:2], -1).mean(axis=2).sum(axis=0) * (task > 0)
            terms = model.terms(observed, frames, first_target)
            total = terms["loss"] + self._config.lwf.weight * drift
            return terms | {"loss": total, "distillation": drift}

        world, metrics = self._finetune.learn(state.world, clip, step, loss=loss)
        return state.replace(world=world), metrics

    def predictor(self, state: LwFState) -> SharedModel:
        return SharedModel(state.world.model)
