"""What the names of recordings and directories say about cameras, takes and splits."""

import collections
import posixpath
import re
from collections.abc import Collection, Hashable

from cpl_jax.errors import folded

MAX_CAMERAS = 8
"""More recordings than this are taken for separate takes, unless their names say otherwise."""
TRAIN_NAMES = frozenset({"train", "training"})
TEST_NAMES = frozenset({"test", "testing"})
VALIDATION_NAMES = frozenset({"val", "valid", "validation"})

_CAMERA_WORD = re.compile(
    r"(?<![a-z])(?:(?:cam(?:era)?|view|exterior|external|ext|image)[\W_]?\d{1,2}(?!\d)|"
    r"cam(?:era)?|view|left|right|top|bottom|front|back|rear|side|high|low|cent(?:er|re)|overhead|"
    r"wrist|hand|gripper|head|ego|static|exterior|external|stereo|rgb|colou?r|depth)(?![a-z])"
)
_TAKE_NUMBER = re.compile(
    r"(?<![a-z])(take|ep(?:isode)?|demo|traj(?:ectory)?|trial|rollout)[\W_]?(\d+)"
)
_SPLIT_WORD = re.compile(
    rf"(?<![a-z])({'|'.join(sorted(TRAIN_NAMES | TEST_NAMES | VALIDATION_NAMES))})(?![a-z])"
)
_SERIES_NAME = re.compile(r"\D*(\d\d?|0\d+)")
_DATE = re.compile(r"(19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d")
_SUFFIX = re.compile(r"\.[a-z][a-z0-9]{1,3}$|\.3gp$", re.IGNORECASE)


def split_words(name: str) -> set[str]:
    """Returns the lower-case words of a name in snake case or camel case."""
    return set(re.findall("[a-z]+", _to_snake_case(name)))


def remove_split_words(name: str) -> str:
    """Returns a name in snake case, without the words that name a split."""
    return _SPLIT_WORD.sub("", _to_snake_case(name))


def find_split_directories(names: Collection[str], words: frozenset[str]) -> list[str]:
    """Returns the sibling `names` that are one of `words`; `my_test` counts beside `my_train`."""
    families = collections.defaultdict(list)
    for name in names:
        families[remove_split_words(name)].append(name)
    paired = {
        name
        for family in families.values()
        if len(family) > 1 and any(split_words(name) & TRAIN_NAMES for name in family)
        for name in family
    }
    return [n for n in names if n.lower() in words or (n in paired and split_words(n) & words)]


def remove_camera_words(name: str) -> str:
    """Returns a file name in lower case, without its suffix and the words that name a camera."""
    stem = _get_stem(name)
    return re.sub(r"([\W_])[\W_]+", r"\1", _CAMERA_WORD.sub("", stem)).strip("._- ")


def has_camera_word(name: str) -> bool:
    """Returns whether a file name has a word that names a camera."""
    return bool(_CAMERA_WORD.search(_get_stem(name)))


def find_take_number(name: str) -> str:
    """Returns `take 3` for a name such as `Take_03b.mp4`, and `""` for a name of another kind."""
    matches = _TAKE_NUMBER.findall(folded(name))
    return f"{matches[-1][0]} {int(matches[-1][1])}" if matches else ""


def get_take_name(episode_name: str) -> str:
    """Returns what the paths of all cameras and encodings of one take have in common."""
    parts = (re.sub(r"[\W_]frames$", "", part) for part in episode_name.split("/"))
    return posixpath.join("", *filter(None, map(remove_camera_words, parts)))


def get_probable_keys(episode_name: str) -> list[Hashable]:
    """Returns keys that the cameras of a take probably share, also if no word names a camera."""
    *directories, file_name = episode_name.split("/")
    keys: list[Hashable] = []
    if number := find_take_number(file_name):  # As in take1_zed and take1_d435.
        keys.append(("number", *directories, number))
    # As in zed/001 and realsense/001 inside a task, but not in day1/001 and day2/001.
    if len(directories) > 1 and not is_numbered(directories[-1]):
        keys.append(("stem", *directories[:-1], number or remove_camera_words(file_name)))
    return keys


def get_possible_keys(episode_name: str) -> list[Hashable]:
    """Returns keys that the cameras of a take may share, on weaker evidence."""
    directory, file_name = posixpath.split(episode_name)
    # As in kitchen_zed and kitchen_realsense; and in zed_run1 and realsense_run1.
    prefix = re.fullmatch(r"(.+)[\W_][a-z][a-z\d]*", remove_camera_words(file_name))
    numbers = re.findall(r"\d+", remove_camera_words(file_name))
    keys: list[Hashable] = [("prefix", directory, prefix[1])] if prefix else []
    return keys + [("numbers", directory, *numbers)] * bool(numbers)


def is_numbered(name: str) -> bool:
    """Returns whether a name is one of a series, as `day2`, `7` or a date is, and `d435` is not."""
    return is_take_name(name) or bool(_SERIES_NAME.fullmatch(_get_stem(name)))


def is_take_name(name: str) -> bool:
    """Returns whether a file name has the number or the date of a take, and so is no camera's."""
    return bool(find_take_number(name) or _DATE.search(name))


def _get_stem(name: str) -> str:
    return _to_snake_case(_SUFFIX.sub("", name))


def _to_snake_case(name: str) -> str:
    return folded(re.sub("(?<=[a-z])(?=[A-Z])", "_", name))
