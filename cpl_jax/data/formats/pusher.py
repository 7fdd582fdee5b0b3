"""A simulated robot that pushes objects over a table, in three labs or more.

The table runs from -1 to 1 on both axes. An episode is a function of its name alone, so the
stream is one fixed data set, whatever the run's seed.
"""

import dataclasses
import functools
import re
import zlib

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image

from cpl_jax.config import DataConfig
from cpl_jax.data.episode import Episode, Format, ScanResult, View

Colour = tuple[int, int, int]

_EPISODES = 300
_FRAMES = 30
_GRIPPER, _OBJECT = 0.22, 0.2  # Radii.
_REACH = 0.65
_SPEED = 0.11


@dataclasses.dataclass(frozen=True)
class Lab:
    """A look, a camera and dynamics."""

    table: tuple[Colour, Colour]
    robot: Colour
    objects: tuple[Colour, ...]
    turn: float  # The camera's rotation, in degrees.
    zoom: tuple[float, float]  # Unequal for a camera that looks from the side; negative mirrors.
    lag: float  # The share of its velocity that the robot keeps, whatever it is told.
    slide: float  # The share of its velocity that a free object keeps.
    units: float  # Actions are commanded velocities, in these units.
    grips: bool  # Whether a third action opens and closes the gripper.


LABS = {
    "workshop": Lab(
        table=((226, 196, 150), (186, 146, 100)),
        robot=(40, 44, 56),
        objects=((200, 50, 40), (40, 110, 190)),
        turn=0,
        zoom=(1, 1),
        lag=0,
        slide=0,
        units=1,
        grips=False,
    ),
    "rink": Lab(
        table=((22, 34, 74), (44, 72, 122)),
        robot=(250, 200, 60),
        objects=((225, 235, 245), (235, 100, 170)),
        turn=120,
        zoom=(1.1, 1.1),
        lag=0,
        slide=0.8,
        units=2,
        grips=False,
    ),
    "greenhouse": Lab(
        table=((60, 122, 74), (104, 150, 84)),
        robot=(240, 240, 232),
        objects=((240, 130, 30), (70, 30, 90)),
        turn=240,
        zoom=(-1.1, 0.85),
        lag=0.5,
        slide=0.3,
        units=0.5,
        grips=True,
    ),
}


def random_lab(number: int) -> Lab:
    """Returns the lab that a task named `lab<number>` stands for."""
    rng = np.random.default_rng(number)
    table = rng.integers(0, 216, 3)

    def colour(values: np.ndarray) -> Colour:
        red, green, blue = (values % 256).tolist()
        return red, green, blue

    # Far from the table's colour, so that every body shows.
    robot, *objects = (colour(table + rng.integers(80, 216, 3)) for _ in range(3))
    return Lab(
        table=(colour(table), colour(table + rng.integers(0, 40, 3))),
        robot=robot,
        objects=tuple(objects),
        turn=rng.uniform(0, 360),
        zoom=(rng.choice([-1, 1]) * rng.uniform(0.85, 1.1), rng.uniform(0.85, 1.1)),
        lag=rng.uniform(0, 0.5),
        slide=rng.uniform(0, 0.8),
        units=2 ** rng.uniform(-1, 1),
        grips=rng.random() < 0.5,
    )


def simulate(
    lab: Lab, rng: np.random.Generator, frames: int
) -> tuple[Float[np.ndarray, "frames bodies 3"], Float[np.ndarray, "frames action"]]:
    """Returns each body's position and radius, the gripper first, and the robot's actions."""
    angles = 2 * np.pi * (rng.random() + rng.permutation(3) / 3)
    places = rng.uniform(0.3, _REACH, (3, 1)) * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    radii, speeds = np.array([_GRIPPER, _OBJECT, _OBJECT]), np.zeros((3, 2))
    bodies, actions, goal = [], [], places[1].copy()
    for _ in range(frames):
        bodies.append(np.column_stack([places, radii]))
        if rng.random() < 0.15 or np.linalg.norm(goal - places[0]) < _SPEED:
            goal = rng.uniform(-_REACH, _REACH, 2)
        heading = goal - places[0]
        command = _SPEED * (heading / np.linalg.norm(heading) + rng.normal(0, 0.4, 2))
        grip = rng.uniform(-1, 1, int(lab.grips))
        actions.append(np.concatenate([command * lab.units, grip]))

        radii[0] += 0.3 * (_GRIPPER * (1 + 0.3 * grip.sum()) - radii[0])
        speeds[0] = lab.lag * speeds[0] + (1 - lab.lag) * command
        speeds[1:] *= lab.slide
        moved = places + speeds
        for pusher, pushed in ((0, 1), (0, 2), (1, 2)):
            apart = moved[pushed] - moved[pusher]
            distance = np.linalg.norm(apart) + 1e-9
            moved[pushed] += apart / distance * max(0, radii[pusher] + radii[pushed] - distance)
        moved = moved.clip(-0.8, 0.8)
        places, speeds = moved, moved - places
    return np.array(bodies), np.array(actions, np.float32)


def render(
    lab: Lab, bodies: Float[np.ndarray, "frames bodies 3"], height: int, width: int
) -> UInt8[np.ndarray, "frames height width 3"]:
    """Returns what the lab's camera sees, with edges smoothed over a pixel."""
    across, down = np.meshgrid(*(np.linspace(-1, 1, n, dtype=np.float32) for n in (width, height)))
    turn = np.exp(1j * np.radians(lab.turn))
    points = (across / lab.zoom[0] + 1j * down / lab.zoom[1]) * turn
    pattern = (0.5 + 0.5 * np.sin(3 * points.real) * np.cos(2 * points.imag))[..., None]
    image = pattern * lab.table[0] + (1 - pattern) * lab.table[1]
    for (x, y, radius), colour in zip(
        bodies.transpose(1, 2, 0)[..., None, None], (lab.robot, *lab.objects), strict=True
    ):
        depth = radius - np.abs(points - (x + 1j * y))
        cover = (0.5 + depth * min(height, width) / 2).clip(0, 1)[..., None]
        image = image + cover * (colour - image)
    return image.round().astype(np.uint8)


def _read_views(lab: Lab, name: str, config: DataConfig) -> list[View]:
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    bodies, actions = simulate(lab, rng, max(_FRAMES, config.span))
    frames = render(lab, bodies, config.height, config.width)
    return [View((Image.fromarray(frame) for frame in frames), actions)]


def _find(config: DataConfig) -> ScanResult:
    numbered = (re.fullmatch(r"lab([0-9]{1,9})", name) for name in config.task_names)
    labs = LABS | {name[0]: random_lab(int(name[1])) for name in numbered if name}
    tasks = {
        task: [
            Episode(name, (), functools.partial(_read_views, lab, name, config), has_actions=True)
            for name in (f"{task}/{index:03}" for index in range(_EPISODES))
        ]
        for task, lab in labs.items()
    }
    return ScanResult(tasks)


FORMAT = Format(_find, "The simulated labs need no files.", has_actions=True)
