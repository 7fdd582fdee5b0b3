import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cpl_jax.layers.patches import from_patches, to_patches


@given(
    patch=st.integers(1, 4),
    rows=st.integers(1, 3),
    columns=st.integers(1, 3),
    colours=st.sampled_from([1, 3]),
)
def test_channels_run_over_row_then_column_then_colour(patch, rows, columns, colours):
    frames = np.random.default_rng(0).random((2, rows * patch, columns * patch, colours))
    patches = to_patches(frames, patch)
    for y, x, colour in np.ndindex(frames.shape[1:]):
        channel = (y % patch * patch + x % patch) * colours + colour
        assert patches[1, y // patch, x // patch, channel] == frames[1, y, x, colour]
    np.testing.assert_array_equal(from_patches(patches, patch), frames)
