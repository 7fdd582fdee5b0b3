"""CLTS: a specialist for each task of images, and a way to choose among them."""

from cpl_jax.config import Config
from cpl_jax.data.manifest import StreamManifest
from cpl_jax.methods.clts.caption_replay import CaptionReplay
from cpl_jax.methods.clts.decoder_replay import DecoderReplay
from cpl_jax.methods.clts.interface import ImageMethod
from cpl_jax.methods.clts.on_features import OnFeatures
from cpl_jax.methods.clts.on_latents import OnLatents
from cpl_jax.methods.interface import Distribute


def create(config: Config, manifest: StreamManifest, distribute: Distribute) -> ImageMethod:
    """Returns the variant that the config names."""
    if config.clts.variant == "features":
        return OnFeatures(config, manifest, distribute)
    replay = CaptionReplay if config.clts.variant == "captions" else DecoderReplay
    return OnLatents(config, manifest, distribute, replay(config, distribute))
