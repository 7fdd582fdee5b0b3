"""Values that presets and shipped config files derive from overridden keys."""

import dataclasses

import pytest

from cpl_jax.config import defaults, flatten, load
from cpl_jax.config.presets import with_preset

CONFIG_FILE = """
from cpl_jax.config import defaults
from cpl_jax.config.presets import with_preset

def get_config(preset="small"):
    config = defaults()
    config.data.format, config.data.actions = "robonet", True
    config.generator.latent = 99
    config = with_preset(config, preset)
    config.generator.hidden = 24  # Equal to the preset's value with actions.
    config.model.latent_hidden = 2 * config.model.hidden
    return config
"""


def load_values(spec, overrides):
    return flatten(dataclasses.asdict(load(spec, overrides)))


@pytest.mark.parametrize(
    ("spec", "overrides", "expected"),
    [
        ("robonet:small", {}, (1, 24, 10, 4)),
        ("robonet:small", {"data.actions": "False"}, (0, 16, 8, 3)),
        ("demo:fast", {"data.actions": False}, (0, 16, 8, 3)),
        ("robonet:small", {"data.actions": "0", "generator.frames": "2"}, (2, 16, 8, 3)),
        ("robonet:small", {"data.actions": "False", "model.name": "cpl"}, (1, 24, 10, 4)),
        ("robonet_action_free:small", {"data.actions": "true"}, (1, 24, 10, 4)),
        ("robonet:small", {"data.format": "videos"}, (0, 16, 8, 3)),
        ("videos:small", {"data.format": "robonet"}, (1, 24, 10, 4)),
    ],
)
def test_generator_settings_follow_overrides(spec, overrides, expected):
    values = load_values(spec, overrides)
    names = ("frames", "hidden", "latent", "steps_factor")
    assert tuple(values[f"generator.{name}"] for name in names) == expected


@pytest.mark.parametrize(
    ("spec", "data_format", "expected"),
    [("videos:small", "images", ("clts", 64, 600)), ("images:small", "videos", ("cpl", 8, 400))],
)
def test_format_override_selects_image_or_video_presets(spec, data_format, expected):
    config = load(spec, {"data.format": data_format})
    assert (config.method, config.train.batch_size, config.train.steps_per_task) == expected


@pytest.mark.parametrize(
    ("spec", "overrides", "expected"),
    [
        ("images", {}, (140, 140)),
        ("images", {"clts.encoder_side": "224"}, (224, 224)),
        ("images", {"clts.encoder_side": "518"}, (512, 512)),
        ("images", {"clts.encoder_side": "224", "data.height": "100"}, (100, 224)),
        ("images:small", {"clts.encoder_side": "224"}, (64, 64)),
    ],
)
def test_image_size_follows_encoder_side_override(spec, overrides, expected):
    assert load(spec, overrides).data.image_shape[:2] == expected


def test_pod_learning_rate_follows_batch_size_override():
    train = load("robonet:pod", {"train.batch_size": "256"}).train
    assert (train.batch_size, train.reference_batch) == (256, 16)
    assert train.rate == pytest.approx(4e-4)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, (10, 24, 64)),
        ({"data.actions": "False"}, (8, 24, 64)),
        ({"data.actions": "False", "generator.hidden": "5"}, (8, 5, 64)),
        ({"model.name": "svg"}, (10, 24, 256)),
    ],
)
def test_config_file_reads_and_replaces_preset_values(tmp_path, overrides, expected):
    (path := tmp_path / "config.py").write_text(CONFIG_FILE)
    config = load(str(path), overrides)
    generator = config.generator
    assert (generator.latent, generator.hidden, config.model.latent_hidden) == expected


def test_overrides_do_not_affect_with_preset_after_load_returns():
    load("demo", {"data.format": "images"})
    assert with_preset(defaults(), "small").model.name == "motion"
