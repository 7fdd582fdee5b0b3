"""`train_seconds` does not depend on whether another run has filled the feature cache."""

import time
from types import SimpleNamespace

import numpy as np
import pytest

import image_support
import tiny_models
from cpl_jax.methods.clts.features import Features
from cpl_jax.training.launch import train

ENCODING_SECONDS = 1000


@pytest.mark.parametrize("method", ["clts", "joint"])
def test_train_seconds_exclude_encoding(method, tmp_path, monkeypatch):
    encoded_counts = []

    def encode(features, pixels):
        encoded_counts.append(len(pixels))
        return np.resize(pixels.mean(axis=(1, 2)).T, (features.width, len(pixels))).T / 255

    monkeypatch.setattr(Features, "_encoded", encode)
    clock = SimpleNamespace(
        monotonic=lambda: time.monotonic() + ENCODING_SECONDS * len(encoded_counts)
    )
    for module in ("loop", "steps"):
        monkeypatch.setattr(f"cpl_jax.training.{module}.time", clock)
    monkeypatch.setattr("cpl_jax.report.write", lambda *_, **__: None)
    tiny_models.dinov2(encoder_path := tmp_path / "encoder")
    config = image_support.config(
        image_support.write(tmp_path / "data", image_support.pictures()),
        "fast",
        method=method,
        clts__encoder=encoder_path,
        data__tasks="blue+green",
        train__steps_per_task=1,
        eval__previews=False,
    )
    results = train(config, tmp_path / "run").results
    assert encoded_counts == [24, 8]
    assert 0 < results["train_seconds"] < ENCODING_SECONDS
