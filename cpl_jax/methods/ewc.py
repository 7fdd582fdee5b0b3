"""Elastic weight consolidation: parameters that earlier tasks relied on are held near their values.

The tasks' Fisher diagonals add up, and the anchor is the latest task's end, as Huszár (2018)
derives. So what is kept does not grow with the tasks.
"""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray

from cpl_jax.config import Config
from cpl_jax.data.clips import Clip
from cpl_jax.data.manifest import StreamManifest
from cpl_jax.data.video_stream import VideoStream
from cpl_jax.methods.finetune import Finetune, World, fit_action_scale, scheduled_sampling
from cpl_jax.methods.interface import (
    DEVICE_AXIS,
    HostPhase,
    Kept,
    Method,
    Metrics,
    Phase,
    Step,
    StepPhase,
    size_of,
)
from cpl_jax.methods.prediction import SharedModel
from cpl_jax.models.world_model import Terms, WorldModel, to_unit


class EWCState(struct.PyTreeNode):
    """`anchor` and `fisher` have the shapes of the parameters."""

    world: World
    anchor: Any
    fisher: Any

    def penalty(self, params: Any) -> Float[Array, ""]:
        """Returns half the squared distance from the anchor, weighted by the Fisher diagonal."""
        terms = jax.tree.map(lambda f, p, a: f * (p - a) ** 2, self.fisher, params, self.anchor)
        return optax.tree.sum(terms) / 2


class EWC(Method[EWCState, VideoStream]):
    """Fine-tuning with a penalty, and then a phase that measures what the task relies on."""

    def __init__(self, config: Config, manifest: StreamManifest) -> None:
        self._config, self._finetune = config, Finetune(config, manifest)
        self._fisher_steps = -(-config.ewc.clips // config.train.batch_size)

    def initial_state(self, key: PRNGKeyArray) -> EWCState:
        world = self._finetune.initial_state(key)
        return EWCState(world, world.model.params, optax.tree.zeros_like(world.model.params))

    def phases(self, task: int, stream: VideoStream) -> list[Phase[EWCState]]:
        clips, train = stream.train(task), self._config.train
        return [
            HostPhase("action scale", lambda s: s.replace(world=fit_action_scale(clips, s.world))),
            StepPhase("world model", self.learn, clips, train.steps_per_task, train.batch_size),
            StepPhase("Fisher", self.measure, clips, self._fisher_steps, train.batch_size),
            HostPhase("anchor", lambda s: s.replace(anchor=s.world.model.params)),
        ]

    def learn(self, state: EWCState, clip: Clip, step: Step) -> tuple[EWCState, Metrics]:
        """Takes one step on the clips' loss and the penalty."""

        def loss(model: WorldModel, *clips: Any) -> Terms:
            terms, penalty = model.loss(*clips), state.penalty(model.params)
            total = terms["loss"] + self._config.ewc.weight * penalty
            return terms | {"loss": total, "penalty": jnp.full_like(total, penalty)}

        world, metrics = self._finetune.learn(state.world, clip, step, loss=loss)
        return state.replace(world=world), metrics

    def measure(self, state: EWCState, clip: Clip, step: Step) -> tuple[EWCState, Metrics]:
        """Adds a batch's share of the mean squared gradient. One clip at a time bounds memory."""
        model, (step, sampling) = state.world.model, step.split()
        fed_truth = scheduled_sampling(self._config, sampling.replace(progress=1.0))

        def loss(params: Any, clip: tuple[Any, ...]) -> Float[Array, ""]:
            return model.replace(params=params).loss(*(x[None] for x in clip))["loss"][0]

        def add(total: Any, example: tuple[Array, tuple[Array, ...]]) -> tuple[Any, Array]:
            weight, clip = example
            value, gradient = jax.value_and_grad(loss)(model.params, clip)
            return jax.tree.map(lambda t, g: t + weight * g**2, total, gradient), value

        clips = (to_unit(clip.frames), clip.actions, clip.task, step.keys, fed_truth)
        total, losses = jax.lax.scan(
            add, optax.tree.zeros_like(state.fisher), (step.weights, clips)
        )
        squares = jax.lax.pmean(total, DEVICE_AXIS)
        fisher = optax.tree.add_scale(state.fisher, 1 / self._fisher_steps, squares)
        metrics = {"loss": step.mean(losses), "trace": optax.tree.sum(squares)}
        return state.replace(fisher=fisher), metrics

    def predictor(self, state: EWCState) -> SharedModel:
        return SharedModel(state.world.model)

    def kept(self, state: EWCState) -> Kept:
        return Kept(statistics=size_of(state.fisher))
