"""A row's variant, pretrained models and label budget, derived from its stored settings."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from cpl_jax.config import Config, flatten

Settings = Mapping[str, Any]
"""Config values by dotted key."""

_NONE, _UNKNOWN = "none", "unknown"
_VIDEO_METHODS = ("cpl", "ewc", "finetune", "joint", "lwf", "specialists")
# By config key: the architecture, and the name of the default weights.
_PRETRAINED_NAMES = {
    "clts.captioner": ("BLIP", "BLIP base"),
    "clts.painter": ("Stable Diffusion", "Stable Diffusion 1.5"),
    "clts.vgg": ("VGG19", "VGG19"),
    "clts.encoder": ("DINOv2", "DINOv2-small"),
}
_PRETRAINED_KEYS = {
    "captions": ("clts.captioner", "clts.painter", "clts.vgg"),
    "features": ("clts.encoder",),
}
_TASK_CHOICES = {"given": "task given", "random": "random task"}
_DEFAULTS = flatten(dataclasses.asdict(Config()))


class Variant(NamedTuple):
    """What a reader needs to know to compare a row with another.

    Attributes:
        name: the method, and the options that make it another algorithm.
        pretrained_models: their names, or "none".
        label_budget: the training labels that the method reads.
        is_published: whether a paper's figure for the method is of this variant.
        published_variant: the variant that the method's paper reports, if it is known.
    """

    name: str
    pretrained_models: str
    label_budget: str
    is_published: bool = False
    published_variant: Variant | None = None

    def __str__(self) -> str:
        models = self.pretrained_models
        pretraining = "not pretrained" if models == _NONE else f"pretrained {models}"
        return f"{self.name}; {pretraining}; {self.label_budget}"


_PUBLISHED_CLTS = Variant(
    "clts captions variant", "BLIP, Stable Diffusion, VGG19", "one labelled batch per task", True
)


def describe_variant(settings: Settings) -> Variant:
    """Returns the variant of a config. Missing keys have their defaults, except model sources."""
    settings = _DEFAULTS | dict.fromkeys(_PRETRAINED_NAMES, "") | dict(settings)
    describe = _describe_image_method if settings["data.format"] == "images" else _describe_video
    variant, task_choice = describe(settings), settings["eval.task"]
    return variant._replace(
        name=", ".join(filter(None, (variant.name, _TASK_CHOICES.get(task_choice)))),
        is_published=variant.is_published and task_choice != "given",
    )


def merge_variants(variants: Sequence[Variant]) -> Variant:
    """Returns one description for the runs of a row, with alternatives where they differ."""
    texts = zip(*((v.name, v.pretrained_models, v.label_budget) for v in variants), strict=True)
    name, pretrained_models, label_budget = (" or ".join(dict.fromkeys(each)) for each in texts)
    is_published = all(variant.is_published for variant in variants)
    return Variant(
        name, pretrained_models, label_budget, is_published, variants[0].published_variant
    )


def uses_cached_features(settings: Settings) -> bool:
    """Returns whether a config trains on the cached features of a pretrained encoder."""
    return settings.get("data.format") == "images" and settings.get("clts.variant") == "features"


def _describe_image_method(settings: Settings) -> Variant:
    method, variant = settings["method"], settings["clts.variant"]
    if method == "clts":
        keys = _PRETRAINED_KEYS.get(variant, ())
        return Variant(
            f"clts {variant} variant",
            ", ".join(_format_model_name(key, settings[key]) for key in keys) or _NONE,
            f"{settings['clts.labelled']} labels per task",
            variant == "captions" and not any(_is_custom_source(k, settings[k]) for k in keys),
            _PUBLISHED_CLTS,
        )
    if method not in ("finetune", "joint"):
        return Variant(method, _UNKNOWN, f"labels {_UNKNOWN}", True)
    if variant != "features":
        return Variant(f"{method} on pixels", _NONE, "all labels", True)
    encoder = _format_model_name("clts.encoder", settings["clts.encoder"])
    return Variant(f"{method} on features", encoder, "all labels", True)


def _describe_video(settings: Settings) -> Variant:
    method, backbone = settings["method"], settings["model.name"]
    has_published_form = backbone != "motion" and method != "specialists"
    options = {
        "no replay": method == "cpl" and not settings["cpl.replay"],
        "mirrored": method == "specialists" and settings["specialists.symmetric"],
        "change head": has_published_form and settings["model.head"] == "change",
        "log loss": has_published_form and settings["model.loss"] == "log",
    }
    enabled = [option for option, is_enabled in options.items() if is_enabled]
    return Variant(
        ", ".join([f"{method} on {backbone}", *enabled]),
        _NONE if method in _VIDEO_METHODS else _UNKNOWN,
        "task IDs only",
        has_published_form and not enabled,
    )


def _format_model_name(key: str, source: str) -> str:
    architecture, default_name = _PRETRAINED_NAMES[key]
    if _is_custom_source(key, source):
        return f"{architecture} ({_get_base_name(source)})"
    return default_name if source else architecture


def _is_custom_source(key: str, source: str) -> bool:
    return bool(source) and _get_base_name(source) != _get_base_name(_DEFAULTS[key])


def _get_base_name(source: str) -> str:
    """Returns the last component of a directory or a hub name, without the revision."""
    return source.rstrip("/").rpartition("/")[2].partition("@")[0]
