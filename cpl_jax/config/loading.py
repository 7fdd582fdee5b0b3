"""From a config file and flags to a checked `Config`."""

import dataclasses
import runpy
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from ml_collections import ConfigDict

from cpl_jax.config.presets import use_overrides
from cpl_jax.config.schema import Config
from cpl_jax.errors import UserError, look_up, unknown

_PACKAGE = Path(__file__).parents[1]
BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_TYPE_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def defaults() -> ConfigDict:
    """Returns every key at its default, for a config file to change."""
    return ConfigDict(dataclasses.asdict(Config()))


def load(spec: str, overrides: Mapping[str, Any] | None = None) -> Config:
    """Returns the config that `FILE[:PRESET]` or `NAME[:PRESET]` gives, with dotted overrides.

    In increasing precedence: the file's values before `with_preset`, the preset, the file's values
    after it, and the overrides. A value that the preset derives from a key uses its override.
    """
    (path, preset), overrides = locate(spec), _parse_values(overrides or {})
    try:
        get_config = runpy.run_path(str(path))["get_config"]
        with use_overrides(overrides):
            values = (get_config(preset) if preset else get_config()).to_dict()
    except UserError:
        raise
    except Exception as error:  # The file is the user's own program.
        raise UserError(
            f"{path}: get_config() gave no ConfigDict: {type(error).__name__}: {error}"
        ) from error
    return freeze(flatten(values) | overrides)


def locate(spec: str, subfolder: str = "") -> tuple[Path, str]:
    """Returns the file and the preset that `spec` names; the preset may be empty."""
    name, colon, preset = spec.rpartition(":")
    if not colon or spec.endswith(".py"):
        name, preset = spec, ""
    if Path(name).is_file():
        return Path(name), preset
    # A wheel holds the configs inside the package, and a checkout beside it.
    folder = next(f for f in (_PACKAGE / "configs", _PACKAGE.parent / "configs") if f.is_dir())
    shipped = {path.stem: path for path in sorted((folder / subfolder).glob("*.py"))}
    if name not in shipped:
        raise UserError(
            f"no config file {name!r}; the shipped {subfolder or 'configs'} are: "
            f"{', '.join(shipped)}"
        )
    return shipped[name], preset


def flatten(values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns nested values under dotted keys."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        if isinstance(value, Mapping):
            flat |= {f"{name}.{key}": leaf for key, leaf in flatten(value).items()}
        else:
            flat[name] = value
    return flat


def freeze(values: Mapping[str, Any]) -> Config:
    """Checks values under dotted keys, which may be spelled as on a command line."""
    return _build(Config, flatten(dataclasses.asdict(Config())) | _parse_values(values), "")


def get_key_types(section: Any = Config) -> dict[str, Any]:
    """Returns the type annotation of each dotted key of the dataclass `section`."""
    return flatten(
        {
            field.name: get_key_types(field.type)
            if dataclasses.is_dataclass(field.type)
            else field.type
            for field in dataclasses.fields(section)
        }
    )


def _parse_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """Converts each value to its key's type. Raises `UserError` for an invalid key or value."""
    key_types = get_key_types()
    for key in values:
        if key not in key_types:
            section = [k for k in key_types if k.split(".")[0] == key.split(".")[0]]
            raise unknown("config key", key, section or key_types)
    return {key: _check(key, value, key_types[key]) for key, value in values.items()}


def _build(section: Any, values: Mapping[str, Any], prefix: str) -> Any:
    return section(
        **{
            field.name: _build(field.type, values, f"{prefix}{field.name}.")
            if dataclasses.is_dataclass(field.type)
            else values[prefix + field.name]
            for field in dataclasses.fields(section)
        }
    )


def _check(key: str, value: Any, kind: Any) -> Any:
    if typing.get_origin(kind) is Literal:
        return look_up(key, str(value), {str(choice): choice for choice in typing.get_args(kind)})
    if typing.get_origin(kind) is Annotated:
        number, (low, high) = typing.get_args(kind)
        value = _check(key, value, number)
        if not low <= value <= high:
            raise UserError(f"{key}={value} is out of range; expected {low} to {high}")
        return value
    try:
        return BOOLEANS[str(value).lower()] if kind is bool else kind(str(value))
    except KeyError, ValueError:
        raise UserError(f"{key}={value!r} is not {_TYPE_NAMES[kind]}") from None
