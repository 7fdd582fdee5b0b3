"""The Flax ports against PyTorch, on the same weights and the same pixels."""

import jax
import numpy as np
import pytest
import transformers
from PIL import Image

import tiny_models
from cpl_jax.config import CLTSConfig
from cpl_jax.errors import UserError
from cpl_jax.models.pretrained import dinov2, vgg
from cpl_jax.models.pretrained.encoder import Encoder
from cpl_jax.models.pretrained.hub import Source
from support import noise_frames

encode = jax.jit(Encoder.__call__)


def assert_match(encoder, model):
    pixels = noise_frames(2, size=(encoder.side, encoder.side))
    expected = tiny_models.features(model, pixels)
    assert np.abs(expected[0] - expected[1]).max() > 0.02
    np.testing.assert_allclose(encode(encoder, pixels), expected, rtol=0, atol=1e-3)


@pytest.mark.parametrize("side", [16, 28, 40])
def test_dinov2_matches_below_at_and_above_the_size_of_its_positions(tmp_path, side):
    model = tiny_models.dinov2(tmp_path)
    assert_match(dinov2.load(Source("", str(tmp_path)), side), model)


def test_the_published_dinov2_matches():
    source = Source("clts.encoder", CLTSConfig.encoder)
    try:
        encoder = dinov2.load(source, CLTSConfig.encoder_side)
    except UserError as error:
        pytest.skip(f"needs the Hugging Face hub: {error}")
    name, revision = source.resolved()
    assert_match(encoder, transformers.Dinov2Model.from_pretrained(name, revision=revision))


def test_vgg19_matches_at_the_published_image_size(tmp_path):
    model = tiny_models.vgg19(tmp_path, widths=(4, 8, 8, 16, 16), last_map=7)
    encoder = vgg.load(Source("", str(tmp_path)))
    assert encoder.side == 224
    assert_match(encoder, model)


def test_grey_images_of_another_size_are_stretched_as_pillow_does_it(tmp_path):
    model = tiny_models.dinov2(tmp_path)
    grey = 64 + noise_frames(2, size=(7, 11))[..., :1] // 2
    stretched = [
        Image.fromarray(np.float32(x[..., 0])).resize((16, 16), Image.Resampling.BICUBIC)
        for x in grey
    ]
    ours = encode(dinov2.load(Source("", str(tmp_path)), 16), grey)
    np.testing.assert_allclose(
        ours, tiny_models.features(model, np.stack(stretched)[..., None]), atol=1e-3
    )


def test_a_model_of_another_kind_is_refused_with_the_command_that_fetches_one(tmp_path):
    tiny_models.dinov2(tmp_path)
    with pytest.raises(
        UserError, match=r"(?s)clts\.vgg=.*hf download timm/vgg19.*clts\.vgg=FOLDER"
    ):
        vgg.load(Source("clts.vgg", str(tmp_path)))
    with pytest.raises(UserError, match="multiple of the patch, 4"):
        dinov2.load(Source("", str(tmp_path)), 18)
