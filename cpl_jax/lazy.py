"""Entries of tables that can be listed before JAX, which takes seconds, is imported."""

import pkgutil
from collections.abc import Callable
from typing import Any


def lazy(name: str, **keywords: Any) -> Callable[..., Any]:
    """Stands for the class or function `module:attribute`, and imports it when it is called."""
    return lambda *arguments: pkgutil.resolve_name(name)(*arguments, **keywords)
