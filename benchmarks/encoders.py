"""Times the Flax DINOv2 against PyTorch's, and compares both encoders' features with PyTorch's.

    python benchmarks/encoders.py

It needs the `captions` extra. The two sides take turns on the same cores, and PyTorch gets the
best of three batch sizes. VGG19 has its published sizes, but random weights. The last line is JSON.
"""

import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from etils import epath

from cpl_jax.config import CLTSConfig
from cpl_jax.training import host

_IMAGES, _ROUNDS, _BATCHES = 128, 3, (4, 16, 64)


def _seconds(job: Callable[..., object], *arguments: Any) -> float:
    began = time.perf_counter()
    job(*arguments)
    return time.perf_counter() - began


def main() -> None:
    """Prints images a second, their ratio, and the largest differences."""
    host.prepare(batch_size=64)
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    import torch
    import transformers

    import tiny_models
    from cpl_jax.data.cache.chunked_array import ChunkedArray
    from cpl_jax.methods.clts.features import Features
    from cpl_jax.models.pretrained import dinov2, vgg
    from cpl_jax.models.pretrained.hub import Source
    from cpl_jax.training.devices import Devices

    def noise(count: int, side: int) -> np.ndarray:
        return np.random.default_rng(0).integers(0, 256, (count, side, side, 3), np.uint8)

    def ours(features: Features, pixels: np.ndarray) -> np.ndarray:
        with tempfile.TemporaryDirectory() as folder:
            rows = ChunkedArray(epath.Path(folder), len(pixels), pixels.shape[1:], "u1")
            rows.fill(lambda span: pixels[span], "")
            return features(rows).read()

    source, distribute = Source("clts.encoder", CLTSConfig.encoder), Devices().distribute
    name, revision = source.resolved()
    flax = Features(dinov2.load(source, CLTSConfig.encoder_side), distribute)
    model = transformers.Dinov2Model.from_pretrained(name, revision=revision).eval()
    pixels = noise(_IMAGES, CLTSConfig.encoder_side)

    def theirs(size: int) -> np.ndarray:
        batches = np.split(pixels, _IMAGES // size)
        return np.concatenate([tiny_models.features(model, batch) for batch in batches])

    error = np.abs(ours(flax, pixels) - theirs(_BATCHES[1])).max()
    rounds = [
        [_seconds(ours, flax, pixels), *(_seconds(theirs, size) for size in _BATCHES)]
        for _ in range(_ROUNDS)
    ]
    our_rate, *their_rates = (_IMAGES / statistics.median(s) for s in zip(*rounds, strict=True))

    with tempfile.TemporaryDirectory() as folder:
        network = tiny_models.vgg19(Path(folder), (64, 128, 256, 512, 512), 4096, last_map=7)
        encoder, pixels = vgg.load(Source("clts.vgg", folder)), noise(2, 224)
    difference = ours(Features(encoder, distribute), pixels) - tiny_models.features(network, pixels)
    figures = {
        "flax": our_rate,
        "pytorch": max(their_rates),
        "ratio": our_rate / max(their_rates),
        "threads": torch.get_num_threads(),
        "dinov2_error": float(error),
        "vgg19_error": float(np.abs(difference).max()),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
