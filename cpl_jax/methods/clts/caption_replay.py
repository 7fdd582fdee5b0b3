"""The paper's replay: BLIP captions a batch, Stable Diffusion paints it, and VGG19 reads that."""

import functools
import itertools
from collections.abc import Callable
from typing import Self

import jax.numpy as jnp
import numpy as np
from etils import epath
from flax import struct
from jaxtyping import Array, Float, Int, Shaped, UInt8

from cpl_jax import processes
from cpl_jax.config import Config
from cpl_jax.data.cache.chunked_array import ChunkedArray, Table
from cpl_jax.data.hashing import hash_json
from cpl_jax.data.images.stream import Images
from cpl_jax.data.preprocessing import preprocess_image
from cpl_jax.methods.clts.features import Features
from cpl_jax.methods.clts.replay import Replay
from cpl_jax.methods.interface import Distribute, Kept
from cpl_jax.models.network import Network
from cpl_jax.models.pretrained import text, vgg
from cpl_jax.models.pretrained.hub import Source

_CAPTION_BYTES = 128
_BATCH = 8


class CaptionBuffer(struct.PyTreeNode):
    """Each task's `counts` captions in UTF-8, padded with zeros; and VGG19's fingerprint."""

    text: UInt8[Array, "tasks captions bytes"]
    counts: Int[Array, " tasks"]
    vgg: UInt8[Array, " 32"]

    def with_task(self, task: int, captions: list[str]) -> Self:
        """Stores a task's captions, cut to length."""
        rows = np.array([caption.encode() for caption in captions], f"S{_CAPTION_BYTES}")
        table, counts = np.array(self.text), np.array(self.counts)
        table[task, : len(rows)], counts[task] = rows[:, None].view(np.uint8), len(rows)
        return self.replace(text=table, counts=counts)

    def captions(self, task: int) -> list[str]:
        """Returns a task's captions, without any character that the cut has split."""
        rows = np.asarray(self.text)[task, : int(self.counts[task])]
        return [row.tobytes().rstrip(b"\0").decode(errors="ignore") for row in rows]


class CaptionReplay(Replay):
    """Painted images are shrunk to the size of the real ones, and cached until the run ends."""

    def __init__(self, config: Config, distribute: Distribute) -> None:
        self._config, self._distribute = config, distribute

    @property
    def width(self) -> int:
        return self._vgg.width

    def prepare(self) -> None:
        text.require_extra()
        _ = self._vgg, self._captioner, self._painter

    def empty(self, tasks: int) -> CaptionBuffer:
        table = jnp.zeros((tasks, self._config.clts.labelled, _CAPTION_BYTES), jnp.uint8)
        return CaptionBuffer(table, jnp.zeros(tasks, jnp.int32), jnp.asarray(self._vgg.fingerprint))

    def kept(self, memory: CaptionBuffer) -> Kept:
        return Kept(buffer=int(np.count_nonzero(memory.text)))

    def remember(
        self, memory: CaptionBuffer, images: Images, latents: Float[np.ndarray, "images latent"]
    ) -> CaptionBuffer:
        def caption(rows: Int[np.ndarray, " batch"]) -> list[str]:
            return self._captioner(images.pixels.take(rows))

        batches = np.split(images.labelled, range(_BATCH, len(images.labelled), _BATCH))
        captions = processes.share(caption, batches, "captioning")
        return memory.with_task(images.task, list(itertools.chain(*captions)))

    def recall(
        self, memory: CaptionBuffer, task: int, vae: Network, cache: epath.Path
    ) -> Float[np.ndarray, "examples width"]:
        painted, paint = self._painting(memory, task, cache)
        painted.fill(paint, f"painting task {task + 1}")
        return self._vgg(painted).read()

    def exhibit(
        self, memory: CaptionBuffer, task: int, vae: Network, cache: epath.Path
    ) -> dict[str, Shaped[np.ndarray, "..."]]:
        painted, paint = self._painting(memory, task, cache)
        first, captions = painted.get_spans()[0], np.array(memory.captions(task))
        painted.write(paint, [first], f"painting task {task + 1}")
        prompts = np.resize(captions, len(first))
        return {"captions": captions, "generated": painted.read(first), "prompts": prompts}

    def pretrained(self) -> list[Source]:
        return [Source("clts.vgg", self._config.clts.vgg)]

    def confirm(self, memory: CaptionBuffer) -> None:
        self._vgg.confirm(np.asarray(memory.vgg), "clts.vgg")

    def inputs(self, pixels: Table) -> tuple[Table, Table]:
        return pixels, self._vgg(pixels)

    def features(self, inputs: tuple[Array, ...]) -> Float[Array, "batch width"]:
        return inputs[1]

    def _painting(
        self, memory: CaptionBuffer, task: int, cache: epath.Path
    ) -> tuple[ChunkedArray, Callable[[range], UInt8[np.ndarray, "batch height width channels"]]]:
        """Returns where a task's images are cached, and what paints some of them."""
        config, clts, captions = self._config, self._config.clts, memory.captions(task)
        seeds = np.random.SeedSequence([config.seed, task, 2]).generate_state(clts.replay_images)

        def paint(span: range) -> UInt8[np.ndarray, "batch height width channels"]:
            prompts = [captions[row % len(captions)] for row in span]
            images = self._painter(prompts, seeds[span].tolist())
            return np.stack([preprocess_image(image, config.data) for image in images])

        shape = config.data.image_shape
        key = hash_json(
            [captions, seeds.tolist(), self._painter.fingerprint, clts.painter_steps, shape]
        )
        return ChunkedArray(cache / "painted" / key, len(seeds), shape, "u1", _BATCH), paint

    @functools.cached_property
    def _vgg(self) -> Features:
        return Features(vgg.load(*self.pretrained()), self._distribute)

    @functools.cached_property
    def _captioner(self) -> text.Captioner:
        return text.Captioner(Source("clts.captioner", self._config.clts.captioner))

    @functools.cached_property
    def _painter(self) -> text.Painter:
        clts = self._config.clts
        return text.Painter(Source("clts.painter", clts.painter), clts.painter_steps)
