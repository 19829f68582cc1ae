"""Whose code a callable is, and whether a call hands it a value that has to be followed."""

from __future__ import annotations

import enum
import functools
import os
import sys
import sysconfig
from collections.abc import Callable
from types import FunctionType, MethodType, ModuleType
from typing import Any

_PLAIN = {bool, int, float, complex, str, bytes, type(None), range, slice, type, ModuleType}
_MAX_DEPTH = 4


class Origin(enum.Enum):
    """Where code comes from."""

    USER = enum.auto()
    LIBRARY = enum.auto()  # An installed package.
    NUMERIC = enum.auto()  # NumPy or SciPy.
    OPAQUE = enum.auto()  # The standard library, or pandas. It is never rewritten.
    OWN = enum.auto()


def origin_of(value: Any) -> Origin:
    """Return the origin of a function or a class, or else of an object's class."""
    if type(value) is FunctionType:
        return _origin(str(value.__globals__.get("__name__")), value.__code__.co_filename)
    name = module_of(value)
    return _origin(name, getattr(sys.modules.get(name), "__file__", None) or "")


def module_of(value: Any) -> str:
    """Return the name of the module that defines a callable."""
    if type(value) is FunctionType:
        return str(value.__globals__.get("__name__"))
    owner = getattr(value, "__self__", None)
    if owner is not None and not isinstance(owner, ModuleType):
        return str((owner if isinstance(owner, type) else type(owner)).__module__)
    is_plain = isinstance(value, type) or "function" in type(value).__name__.lower()
    is_plain = is_plain and not type(value).__module__.startswith("eagercy")
    return str((is_plain and getattr(value, "__module__", None)) or type(value).__module__)


@functools.lru_cache(maxsize=4096)
def _origin(module: str, path: str) -> Origin:
    package = module.partition(".")[0]
    if package == "eagercy":
        return Origin.OWN
    if package in ("numpy", "scipy"):
        return Origin.NUMERIC
    if package != "pandas" and not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep)):
        return Origin.LIBRARY
    is_standard = not path or path.startswith(("<frozen", sysconfig.get_path("stdlib")))
    return Origin.OPAQUE if package == "pandas" or (is_standard and package in sys.stdlib_module_names) else Origin.USER


def reaches(value: Any, is_wanted: Callable[[Any], bool | None], depth: int = _MAX_DEPTH) -> bool:
    """Return whether a value, or one that it holds or closes over, is wanted. None says to look inside."""
    if type(value) in _PLAIN:
        return False
    if (answer := is_wanted(value)) is not None or not depth:
        return bool(answer)
    parts: Any
    if isinstance(value, list | tuple):
        parts = () if set(map(type, value)) <= _PLAIN else value
    elif isinstance(value, dict):
        parts = value.values()
    elif type(value) is FunctionType:
        parts = [*(value.__defaults__ or ()), *filter(None, map(_contents, value.__closure__ or ()))]
    elif type(value) is MethodType:
        parts = (value.__self__,)
    elif type(value) is functools.partial:
        parts = (value.func, *value.args, *value.keywords.values())
    else:
        parts = () if isinstance(value, type) else getattr(value, "__dict__", {}).values()
    return any(reaches(part, is_wanted, depth - 1) for part in parts)


def _contents(cell: Any) -> tuple[Any] | None:
    try:
        return (cell.cell_contents,)
    except ValueError:
        return None
