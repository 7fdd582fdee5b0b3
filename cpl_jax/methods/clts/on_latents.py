"""CLTS as published: a VAE and its clusters for each task, and a predictor trained on replay."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped, UInt8

from cpl_jax import processes
from cpl_jax.config import Config
from cpl_jax.data.cache.chunked_array import ChunkedArray, Table
from cpl_jax.data.images.stream import Images, ImageStream
from cpl_jax.data.manifest import StreamManifest
from cpl_jax.layers.gaussian import Gaussian
from cpl_jax.methods.batching import in_batches, jit_quickly
from cpl_jax.methods.clts import clusters
from cpl_jax.methods.clts.clusters import Clusters
from cpl_jax.methods.clts.exhibits import cluster_map
from cpl_jax.methods.clts.interface import ImageMethod
from cpl_jax.methods.clts.replay import Replay
from cpl_jax.methods.interface import (
    Distribute,
    HostPhase,
    Kept,
    Metrics,
    Phase,
    Step,
    StepPhase,
    size_of,
)
from cpl_jax.methods.learner import Learner
from cpl_jax.models.image_vae import ImageVAE
from cpl_jax.models.network import Network
from cpl_jax.models.pretrained.hub import Source
from cpl_jax.models.task_predictor import TaskPredictor
from cpl_jax.models.world_model import Terms, to_unit

Pixels = UInt8[Array, "batch height width channels"]

_BATCH = 64


class CLTSState(struct.PyTreeNode):
    """`task` is the one being learned, and `vaes` stacks the VAEs of those that have ended."""

    task: Int[Array, ""]
    apprentice: Learner[Network]
    vaes: Network
    clusters: Clusters
    memory: Any
    task_predictor: Learner[Network]


class Panel(NamedTuple):
    """The specialists, and the predictor that chooses among them."""

    task_predictor: Network
    vaes: Network
    clusters: Clusters


class _Recalled:
    """Features with their tasks, as a source that Grain can index."""

    def __init__(self, features: list[Float[np.ndarray, "examples width"]]) -> None:
        self._features = np.stack(features, axis=1)

    def __len__(self) -> int:
        return self._features[..., 0].size

    def __getitem__(self, index: Any) -> tuple[Float[np.ndarray, " width"], np.int32]:
        row, task = divmod(int(index), self._features.shape[1])
        return self._features[row, task], np.int32(task)


class OnLatents(ImageMethod[CLTSState]):
    """The first stage trains the task's specialist, and the second a new task predictor."""

    def __init__(
        self, config: Config, manifest: StreamManifest, distribute: Distribute, replay: Replay
    ) -> None:
        self._config, self._tasks, self._replay = config, len(manifest.tasks), replay
        mode = config.model.mode._replace(path="native")  # It has no loop to be slow in.
        self._vae = ImageVAE(config.clts, config.data.image_shape, mode)
        self._task_predictor = TaskPredictor(config.clts.predictor_hidden, self._tasks)
        self._encode = distribute(_latents)
        self._fresh = jit_quickly(self._new_learners)

    def initial_state(self, key: PRNGKeyArray) -> CLTSState:
        clts, (apprentice, task_predictor) = self._config.clts, self._new_learners(0)
        return CLTSState(
            jnp.int32(0),
            apprentice,
            jax.tree.map(lambda x: jnp.zeros((self._tasks, *x.shape)), apprentice.model),
            Clusters.empty(self._tasks, clts.clusters, clts.latent),
            self._replay.empty(self._tasks),
            task_predictor,
        )

    def prepare(self) -> None:
        self._replay.prepare()

    def phases(self, task: int, stream: ImageStream) -> list[Phase[CLTSState]]:
        images, train = stream.train(task), self._config.train
        half, size = -(-train.steps_per_task // 2), train.batch_size
        recalled = functools.partial(self._recall, stream)
        return [
            HostPhase("new specialist", functools.partial(self._begin, task)),
            StepPhase("VAE", self.learn_vae, images.pixels, half, size),
            HostPhase("clusters", lambda state: self._cluster(images, state)[0]),
            StepPhase("clustering VAE", self.learn_vae, images.pixels, half, size),
            HostPhase("freeze", functools.partial(self._freeze, images), costly=True),
            StepPhase(
                "task predictor", self.learn_task, recalled, self._config.clts.predictor_steps, size
            ),
        ]

    def learn_vae(self, state: CLTSState, pixels: Pixels, step: Step) -> tuple[CLTSState, Metrics]:
        """One step on equation 2. The clustering term is 0 until the task has centroids."""
        clts, images = self._config.clts, to_unit(pixels)
        noise = jax.vmap(lambda key: jax.random.normal(key, (clts.latent,)))(step.keys)

        def terms(vae: Network, images: Array, noise: Array) -> Terms:
            posterior, drawn = vae(images, noise)
            error = jnp.square(drawn - images).sum(axis=(1, 2, 3))
            kl = posterior.kl(Gaussian(jnp.zeros(()), jnp.zeros(())))
            nearest = state.clusters.distances(posterior.mean, state.task).min(axis=1)
            pull = jnp.where(jnp.isinf(nearest), 0, nearest)
            loss = error + clts.kl_weight * kl + clts.cluster_weight * pull
            return {"loss": loss, "reconstruction": error, "kl": kl, "clustering": pull}

        apprentice, metrics = state.apprentice.step(terms, step, images, noise)
        return state.replace(apprentice=apprentice), metrics

    def learn_task(
        self, state: CLTSState, batch: tuple[Array, Array], step: Step
    ) -> tuple[CLTSState, Metrics]:
        """One step on equation 3."""

        def terms(model: Network, features: Array, task: Array) -> Terms:
            logits = model(features, state.task + 1)
            return {"loss": optax.softmax_cross_entropy_with_integer_labels(logits, task)}

        task_predictor, metrics = state.task_predictor.step(terms, step, *batch)
        return state.replace(task_predictor=task_predictor), metrics

    def pretrained(self) -> Sequence[Source]:
        return self._replay.pretrained()

    def confirm(self, state: CLTSState) -> None:
        self._replay.confirm(state.memory)

    def predictor(self, state: CLTSState) -> Panel:
        return Panel(state.task_predictor.model, state.vaes, state.clusters)

    def exhibit(
        self, state: CLTSState, task: int, stream: ImageStream
    ) -> dict[str, Shaped[np.ndarray, "..."]]:
        memory, vaes = jax.device_get((state.memory, state.vaes))
        vae = _one(vaes, task)

        def encode(pixels: ChunkedArray, rows: Int[np.ndarray, " images"]) -> Any:
            return in_batches(self._encode, vae, pixels.take(rows), _BATCH)

        replayed = self._replay.exhibit(memory, task, vae, stream.cache)
        return replayed | cluster_map(state.clusters, stream.scored(task), encode)

    def kept(self, state: CLTSState) -> Kept:
        memory = self._replay.kept(state.memory)
        statistics = memory.statistics + size_of(state.clusters)
        return memory._replace(models=size_of(state.vaes), statistics=statistics)

    def inputs(self, pixels: Table) -> tuple[Table, ...]:
        return self._replay.inputs(pixels)

    def route(
        self, predictor: Panel, inputs: tuple[Array, ...], learned: Int[Array, ""]
    ) -> Float[Array, "batch tasks"]:
        """Minus the log of a task's probability."""
        logits = predictor.task_predictor(self._replay.features(inputs), learned)
        return -jax.nn.log_softmax(logits, where=jnp.arange(self._tasks) < learned)

    def label(
        self, predictor: Panel, inputs: tuple[Array, ...], task: Int[Array, ""]
    ) -> Int[Array, " batch"]:
        return predictor.clusters.label(_latents(_one(predictor.vaes, task), inputs[0]), task)

    def _new_learners(self, task: Int[Array, ""] | int) -> tuple[Learner[Network], ...]:
        config = self._config
        keys = jax.random.split(jax.random.fold_in(jax.random.key(config.seed), task))
        images, noise = jnp.zeros((1, *config.data.image_shape)), jnp.zeros((1, config.clts.latent))
        vae = Network.create(self._vae, keys[0], images, noise)
        head = Network.create(self._task_predictor, keys[1], jnp.zeros((1, self._replay.width)), 1)
        return Learner.create(config.train, vae), Learner.create(config.train, head)

    def _begin(self, task: int, state: CLTSState) -> CLTSState:
        apprentice, head = self._fresh(task)
        return state.replace(task=np.int32(task), apprentice=apprentice, task_predictor=head)

    def _cluster(
        self, images: Images, state: CLTSState
    ) -> tuple[CLTSState, Float[np.ndarray, "images latent"]]:
        config, vae, pixels = self._config, state.apprentice.model, images.pixels
        parts = processes.share(
            lambda span: in_batches(self._encode, vae, pixels.read(span), _BATCH),
            pixels.get_spans(),
        )
        latents = np.concatenate(parts)
        partition, classes = clusters.find(latents, images, config)
        named = state.clusters.with_task(images.task, partition.centroids, classes)
        return state.replace(clusters=named), latents

    def _freeze(self, images: Images, state: CLTSState) -> CLTSState:
        state, latents = self._cluster(images, state)
        vaes, vae = jax.tree.map(np.array, (state.vaes, state.apprentice.model))
        for stack, leaf in zip(jax.tree.leaves(vaes), jax.tree.leaves(vae), strict=True):
            stack[images.task] = leaf
        return state.replace(vaes=vaes, memory=self._replay.remember(state.memory, images, latents))

    def _recall(self, stream: ImageStream, state: CLTSState) -> _Recalled:
        memory, vaes = jax.device_get((state.memory, state.vaes))
        tasks = range(int(state.task) + 1)
        return _Recalled(
            [self._replay.recall(memory, task, _one(vaes, task), stream.cache) for task in tasks]
        )


def _one(vaes: Network, task: Int[Array, ""] | int) -> Network:
    return jax.tree.map(lambda x: x[task], vaes)


def _latents(vae: Network, pixels: Pixels) -> Float[Array, "batch latent"]:
    return vae(to_unit(pixels), method="encode").mean
