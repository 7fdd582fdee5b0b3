"""Choosing among a data set's cameras."""

import re
from collections.abc import Sequence

from cpl_jax.config import DataConfig
from cpl_jax.errors import UserError, folded

_NOT_COLOR = re.compile(r"depth|mask|segmentation|normal|goal")
_ON_ROBOT = re.compile(r"wrist|hand|gripper")


def rank_camera(name: str) -> tuple[bool, bool, bool]:
    """A sort key: `image`, other colour cameras, those on the robot's hand, and then depth."""
    last_part = folded(name).rpartition("/")[2]
    is_on_robot = bool(_ON_ROBOT.search(folded(name)))
    return bool(_NOT_COLOR.search(last_part)), is_on_robot, last_part != "image"


def find_requested_camera(cameras: Sequence[str], config: DataConfig) -> str | None:
    """Returns the first camera in `data.camera`, which names them in full or by suffix."""
    for name in filter(None, (folded(name.strip()) for name in config.camera.split(","))):
        for camera in cameras:
            if f".{folded(camera)}".replace("/", ".").endswith(f".{name}".replace("/", ".")):
                return camera
    return None


def choose_camera(cameras: Sequence[str], config: DataConfig, source: object) -> str:
    """Returns the requested camera, or by default the first of `cameras`."""
    if not cameras:
        raise UserError(f"{source} has no camera")
    camera = find_requested_camera(cameras, config)
    if camera is None and config.camera.strip(", ") and len(cameras) > 1:
        raise UserError(
            f"{source} has no camera that data.camera={config.camera} names; "
            f"add one of these, after a comma: {', '.join(cameras)}"
        )
    return cameras[0] if camera is None else camera
