"""The bounds for images: one classifier that reads every label, fine-tuned or trained jointly."""

import dataclasses
from typing import Any, NamedTuple, SupportsIndex

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt8

from cpl_jax.config import Config
from cpl_jax.data.cache.chunked_array import ChunkedArray, Table
from cpl_jax.data.images.stream import ImageStream
from cpl_jax.data.manifest import StreamManifest
from cpl_jax.data.mixture import Mixture
from cpl_jax.methods.clts.features import Features
from cpl_jax.methods.clts.interface import ImageMethod
from cpl_jax.methods.interface import Distribute, Metrics, Phase, Step, StepPhase
from cpl_jax.methods.learner import Learner
from cpl_jax.models.classifier import Classifier
from cpl_jax.models.network import Network
from cpl_jax.models.pretrained import dinov2
from cpl_jax.models.pretrained.hub import Source
from cpl_jax.models.world_model import Terms


class SupervisedState(struct.PyTreeNode):
    """`encoder` is the fingerprint of the frozen encoder, if there is one."""

    classifier: Learner[Network]
    encoder: UInt8[Array, " 32"] | None


class Example(NamedTuple):
    """An image or its features, or a batch. `label` is a place among the classes of `task`."""

    inputs: Any
    task: Int[Any, "*batch"]
    label: Int[Any, "*batch"]


@dataclasses.dataclass(frozen=True)
class _Examples:
    inputs: ChunkedArray
    task: int
    labels: Int[np.ndarray, " images"]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: SupportsIndex) -> Example:
        return Example(self.inputs[index], np.int32(self.task), self.labels[index])


class Supervised(ImageMethod[SupervisedState]):
    """It reads DINOv2's features where `clts.variant` is `features`, and else the pixels."""

    def __init__(
        self, config: Config, manifest: StreamManifest, distribute: Distribute, joint: bool = False
    ) -> None:
        self._config, self._names = config, manifest.tasks
        self._classes = np.array(
            [len(task_manifest.classes) for task_manifest in manifest.task_manifests]
        )
        self.tasks_at_once = len(self._names) if joint else 1
        self._source = Source("clts.encoder", config.clts.encoder, dinov2.FILES)
        self._features = None
        if config.clts.variant == "features":
            encoder = dinov2.load(self._source, config.clts.encoder_side)
            self._features = Features(encoder, distribute)

    def initial_state(self, key: PRNGKeyArray) -> SupervisedState:
        config, features = self._config, self._features
        mode = config.model.mode._replace(path="native")  # It has no loop to be slow in.
        module = Classifier(config.clts, mode, len(self._classes), int(self._classes.max()))
        shape = (features.width,) if features else config.data.image_shape
        learner = Learner.create(config.train, Network.create(module, key, jnp.zeros((1, *shape))))
        return SupervisedState(learner, jnp.asarray(features.fingerprint) if features else None)

    def phases(self, task: int, stream: ImageStream) -> list[Phase[SupervisedState]]:
        tasks, train = range(task, task + self.tasks_at_once), self._config.train
        # Runs share the feature cache, so it is filled outside the phase, which is timed.
        examples = self._examples(stream, tasks)
        steps = len(tasks) * train.steps_per_task
        return [StepPhase("classifier", self.learn, examples, steps, train.batch_size)]

    def learn(
        self, state: SupervisedState, batch: Example, step: Step
    ) -> tuple[SupervisedState, Metrics]:
        """Takes one step on the cross-entropy over the classes of all tasks so far."""

        def terms(model: Network, batch: Example) -> Terms:
            logits = self._logits(
                model, batch.inputs, jnp.maximum(batch.task + 1, self.tasks_at_once)
            )
            true = logits[jnp.arange(len(logits)), batch.task, batch.label]
            return {"loss": jax.nn.logsumexp(logits, axis=(1, 2)) - true}

        classifier, metrics = state.classifier.step(terms, step, batch)
        return state.replace(classifier=classifier), metrics

    def pretrained(self) -> list[Source]:
        return [self._source] if self._features else []

    def confirm(self, state: SupervisedState) -> None:
        if self._features:
            self._features.confirm(np.asarray(state.encoder), "clts.encoder")

    def predictor(self, state: SupervisedState) -> Network:
        return state.classifier.model

    def inputs(self, pixels: Table) -> tuple[Table]:
        return (self._features(pixels) if self._features else pixels,)

    def route(
        self, predictor: Network, inputs: tuple[Array, ...], learned: Int[Array, ""]
    ) -> Float[Array, "batch tasks"]:
        """Minus the log of the probability of a task's likeliest class."""
        logits = self._logits(predictor, inputs[0], learned)
        return jax.nn.logsumexp(logits, axis=(1, 2))[:, None] - logits.max(axis=2)

    def label(
        self, predictor: Network, inputs: tuple[Array, ...], task: Int[Array, ""]
    ) -> Int[Array, " batch"]:
        return self._logits(predictor, inputs[0], task + 1)[:, task].argmax(axis=1)

    def _logits(
        self, model: Network, inputs: Array, learned: Int[Array, "*batch"]
    ) -> Float[Array, "batch tasks classes"]:
        logits = model(inputs.astype(jnp.float32))
        exists = np.arange(self._classes.max()) < self._classes[:, None]
        known = jnp.arange(len(exists))[:, None] < learned[..., None, None]
        return jnp.where(exists & known, logits, -jnp.inf)

    def _examples(self, stream: ImageStream, tasks: range) -> Mixture:
        return Mixture(
            [_Examples(*self.inputs(stream.train(t).pixels), t, stream.labels(t)) for t in tasks]
        )
