import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from cpl_jax.evaluation.metrics import psnr, ssim


@given(
    seed=st.integers(0, 1000),
    shape=st.sampled_from([(8, 8, 1), (16, 23, 3), (64, 64, 3)]),
    level=st.sampled_from([0, 128, 255]),
    spread=st.sampled_from([2, 30, 300]),
)
def test_metrics_equal_scikit_images(seed, shape, level, spread):
    rng = np.random.default_rng(seed)
    true = np.clip(rng.normal(level, spread, (2, *shape)), 0, 255).astype(np.uint8)
    predicted = np.clip(true + rng.normal(0, spread, true.shape), 0, 255).astype(np.uint8)
    pairs = list(zip(true, predicted, strict=True))
    expected_psnr = [peak_signal_noise_ratio(a, b) for a, b in pairs]
    expected_ssim = [structural_similarity(a, b, channel_axis=-1) for a, b in pairs]
    np.testing.assert_allclose(jax.jit(psnr)(predicted, true), expected_psnr, atol=1e-4)
    np.testing.assert_allclose(jax.jit(ssim)(predicted, true), expected_ssim, atol=1e-5)


def test_equal_frames_score_sixty_decibels_and_one():
    white = np.full((16, 16, 3), 255, np.uint8)
    assert psnr(white, white) == 60
    assert ssim(white, white) == pytest.approx(1)
