"""One small world model for each task, frozen when the task ends, so nothing is forgotten."""

import dataclasses
import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray

from cpl_jax.config import Config
from cpl_jax.data.clips import Clip, ClipDataSource, get_evenly_spaced_indices
from cpl_jax.data.manifest import StreamManifest
from cpl_jax.data.video_stream import VideoStream
from cpl_jax.methods.finetune import Finetune, World, fit_action_scale
from cpl_jax.methods.interface import (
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
from cpl_jax.methods.routing import Library
from cpl_jax.methods.signature import Signatures, describe
from cpl_jax.models.world_model import WorldModel, log_error, squared_error, to_unit

_AUDITION_CLIPS = 16
_SIGNATURE_CLIPS = 256


class SpecialistsState(struct.PyTreeNode):
    """The model that is learning, and those that have finished."""

    apprentice: World
    library: Library


class Specialists(Method[SpecialistsState, VideoStream]):
    """A task fine-tunes a copy of the earlier specialist that predicts it best."""

    def __init__(self, config: Config, manifest: StreamManifest) -> None:
        self._config, self._tasks = config, len(manifest.tasks)
        self._finetune = Finetune(config, manifest, uses_task=False)
        self._all_have_actions = all(
            task_manifest.actions.widths for task_manifest in manifest.task_manifests
        )
        self._error = jax.jit(self._prediction_error)
        self._describe = jax.jit(lambda pixels: describe(to_unit(pixels)))

    def initial_state(self, key: PRNGKeyArray) -> SpecialistsState:
        apprentice = self._finetune.initial_state(key)
        # Not zeros: when a wider action comes, a parent needs initial values for its columns.
        models = jax.tree.map(lambda x: x[None].repeat(self._tasks, axis=0), apprentice.model)
        signatures = Signatures.empty(self._tasks, self._config.data.channels)
        return SpecialistsState(apprentice, Library(models, signatures, self._all_have_actions))

    def phases(self, task: int, stream: VideoStream) -> list[Phase[SpecialistsState]]:
        # A specialist shares no action statistics with earlier tasks.
        clips = dataclasses.replace(stream.train(task), earlier_action_width=0)
        train = self._config.train
        return [
            HostPhase("parent", functools.partial(self._begin, clips)),
            StepPhase("specialist", self.learn, clips, train.steps_per_task, train.batch_size),
            HostPhase("freeze", functools.partial(self._freeze, clips)),
        ]

    def learn(
        self, state: SpecialistsState, clip: Clip, step: Step
    ) -> tuple[SpecialistsState, Metrics]:
        """Takes one step on a batch of the task's clips."""
        apprentice, metrics = self._finetune.learn(state.apprentice, clip, step)
        return state.replace(apprentice=apprentice), metrics

    def predictor(self, state: SpecialistsState) -> Library:
        return state.library

    def kept(self, state: SpecialistsState) -> Kept:
        others = size_of(state.library.models) - size_of(state.apprentice.model)
        return Kept(models=others, statistics=size_of(state.library.signatures))

    def _begin(self, clips: ClipDataSource, state: SpecialistsState) -> SpecialistsState:
        """Starts a fresh optimiser on the best parent, with the new task's units of action."""
        model, library = jax.device_get((state.apprentice.model, state.library))
        blank = model.replace(action_scale=jax.tree.map(jnp.zeros_like, model.action_scale))
        apprentice = fit_action_scale(clips, Learner.create(self._config.train, blank))
        model = apprentice.model
        parents = [model.replace(params=library.specialist(t).params) for t in range(clips.task)]
        if len(parents) > 1:
            audition = list(_sample(clips, _AUDITION_CLIPS))
            errors = [sum(self._error(parent, clip) for clip in audition) for parent in parents]
            model = parents[np.argmin(errors)]
        elif parents:
            model = parents[0]
        return state.replace(apprentice=apprentice.replace(model=model))

    def _freeze(self, clips: ClipDataSource, state: SpecialistsState) -> SpecialistsState:
        context = self._config.data.context
        features = [
            self._describe(clip.frames[:, :context]) for clip in _sample(clips, _SIGNATURE_CLIPS)
        ]
        library = state.library.shelved(
            clips.task, state.apprentice.model, jnp.asarray(np.concatenate(features))
        )
        return state.replace(library=library)

    def _prediction_error(self, model: WorldModel, clip: Clip) -> Float[Array, ""]:
        context, future = jnp.split(to_unit(clip.frames), [self._config.data.context], axis=1)
        keys = jax.random.key(self._config.seed)[None]
        predicted = model.imagine(context, clip.actions, clip.task, keys)
        return log_error(squared_error(predicted, future)).mean()


def _sample(clips: ClipDataSource, count: int) -> Iterator[Clip]:
    """Yields evenly spread clips, each as a batch of one."""
    return (
        jax.tree.map(lambda x: x[None], clips[i])
        for i in get_evenly_spaced_indices(len(clips), count)
    )
