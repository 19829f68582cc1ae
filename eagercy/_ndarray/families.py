"""Entering SciPy's functions in the table when the first of a family is met, so that nothing imports SciPy sooner."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

from eagercy._numpy.functions import FUNCTIONS, OnArrays

_UNLOADED = {"fft", "linalg", "signal", "sparse", "special", "stats"}


def load_family(module: Any) -> None:
    """Enter the replacements for a part of SciPy, now that one of its functions has been met."""
    if type(module) is str and module.startswith("scipy.") and (family := module.split(".")[1]) in _UNLOADED:
        importlib.import_module(f"eagercy._ndarray.scipy.{family}")
        _UNLOADED.discard(family)


def method_of(owner: Any, name: str) -> Callable[..., Any] | None:
    """Find a method. Its key is the exact class and the name, since a subclass may compute something else."""
    load_family(type(owner).__module__)
    entry = FUNCTIONS.get((type(owner), name))
    return functools.partial(entry.function, owner) if isinstance(entry, OnArrays) else None
