"""Small image sets and configs for tests."""

import numpy as np
from etils import epath
from PIL import Image

from cpl_jax.config import load
from cpl_jax.data.images.stream import ImageStream

COLOURS = {
    "blue": (40, 40, 215),
    "green": (40, 215, 40),
    "red": (215, 40, 40),
    "yellow": (215, 215, 40),
}
TINY = {
    "data.height": 16,
    "data.width": 16,
    "clts.vae_layers": 2,
    "clts.labelled": 10,
    "clts.encoder_side": 16,
    "train.log_every": 1,
}


def config(path, preset="debug", **overrides):
    values = {key.replace("__", "."): value for key, value in overrides.items()}
    return load(f"images:{preset}", TINY | {"data.path": path} | values)


def pictures(train=12, test=4, side=16):
    """Noisy squares of colour, as {(split, class, number): pixels}."""
    rng = np.random.default_rng(0)
    return {
        (split, name, number): np.uint8(colour + rng.integers(-40, 40, (side, side, 3)))
        for name, colour in COLOURS.items()
        for split, count in (("train", train), ("test", test))
        for number in range(count)
    }


def write(root, images, name="{0}/{1}/{1}{2}.png"):
    for key, pixels in images.items():
        path = root / name.format(*key)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)
    return root


def opened(config, cache, known=None, learned=0):
    stream = ImageStream(config, epath.Path(cache), known)
    stream.add_tasks(learned)
    stream.prepare(learned)
    return stream
