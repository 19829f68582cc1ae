"""Whose code a callable is, and whether a call hands it a value that has to be followed."""

from __future__ import annotations

import enum
import functools
import gc
import os
import sys
import sysconfig
from collections.abc import Callable, Iterable
from types import FunctionType, ModuleType
from typing import Any

_PLAIN = {bool, int, float, complex, str, bytes, type(None), range, slice, type, ModuleType}
_MAX_SEARCHED = 200  # Objects.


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
        return origin_in(str(value.__globals__.get("__name__")), value.__code__.co_filename)
    name = module_of(value)
    return origin_in(name, getattr(sys.modules.get(name), "__file__", None) or "")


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
def origin_in(module: str, path: str) -> Origin:
    """Return the origin of the code in a module."""
    package = module.partition(".")[0]
    if package == "eagercy":
        return Origin.OWN
    if package in ("numpy", "scipy"):
        return Origin.NUMERIC
    if package != "pandas" and not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep)):
        return Origin.LIBRARY
    is_standard = not path or path.startswith(("<frozen", sysconfig.get_path("stdlib")))
    return Origin.OPAQUE if package == "pandas" or (is_standard and package in sys.stdlib_module_names) else Origin.USER


def reaches(value: Any, is_wanted: Callable[[Any], bool | None]) -> bool:
    """Return whether a value, or one that it holds or closes over, is wanted. None says to look inside.

    The search is short, nearest first. What it misses is an error when it is converted, and never a lost gradient.
    """
    pending, seen = [value], set[int]()
    for item in pending:
        if type(item) in _PLAIN or id(item) in seen:
            continue
        if answer := is_wanted(item):
            return True
        if answer is None and len(seen) < _MAX_SEARCHED:
            seen.add(id(item))
            pending += _parts(item)
    return False


def _parts(value: Any) -> Iterable[Any]:
    if isinstance(value, list | tuple):
        return () if set(map(type, value)) <= _PLAIN else value
    if isinstance(value, dict):
        return value.values()
    if type(value) is FunctionType:
        cells = (each for cell in value.__closure__ or () for each in gc.get_referents(cell))
        return [*(value.__defaults__ or ()), *cells]
    if isinstance(value, type | ModuleType) or type(value).__module__.startswith("pandas"):
        return ()
    return gc.get_referents(value)
