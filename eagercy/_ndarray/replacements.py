"""Finding, by identity, the function of arrays that stands for one of NumPy's or SciPy's."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any

import numpy as np

from eagercy._ext.array.ndarray import Array, wrap
from eagercy._ndarray import creation, general  # noqa: F401 (it installs the methods)
from eagercy._ndarray.calls import on_arrays
from eagercy._ndarray.families import load_family, method_of
from eagercy._ndarray.ufuncs import own_ufunc, ufunc_method
from eagercy._numpy.functions import FUNCTIONS

Function = Callable[..., Any]

_DISPATCHED = type(np.sum)
_SCALAR_TYPES = {np.dtype(code).type for code in "?bhilqBHILQefdFD"}
_MUTATORS = {"fill", "put", "sort", "partition", "resize", "setflags", "setfield"}
_MAX_FOUND = 4096
# By id, each function that has been found, which keeps that id in use, and its replacement.
_found: dict[int, tuple[Any, Function]] = {}
_displaced: dict[Any, Any] = {}  # The entries that `register` has replaced, or None for none.


def _is_entered(function: Any) -> bool:
    try:
        return function in FUNCTIONS
    except TypeError:
        return False


def _of_method(owner: Any, name: str) -> Function | None:
    if isinstance(owner, np.ufunc):
        return ufunc_method(owner, name) if name in ("reduce", "accumulate", "reduceat", "outer", "at") else None
    if isinstance(owner, np.ndarray | np.generic) and name not in _MUTATORS and not name.startswith("__"):
        array = wrap(owner)
        return getattr(array, name, None) if isinstance(array, Array) else None
    return None


def _find(function: Any) -> Any:
    if type(function) is FunctionType or type(function).__module__ == "uarray":  # The second are scipy.fft's.
        load_family(getattr(function, "__module__", None))
    if _is_entered(function) or type(function) is _DISPATCHED or any(function is f for f in creation.PLAIN_MAKERS):
        return on_arrays(function)
    if isinstance(function, np.ufunc):
        return own_ufunc(function)
    if type(function) is type and function in _SCALAR_TYPES:
        return functools.partial(creation.scalar_type, function)
    return None


def replacement(function: Any) -> Any:
    """Return what to call in place of a function, on arrays, or None if the table has nothing.

    For `np.r_` and `np.c_` it is an object to subscript.
    """
    known = _found.get(id(function))
    if known is not None:
        return known[1]
    if type(function) is BuiltinMethodType and (method := _of_method(function.__self__, function.__name__)):
        return method
    if type(function) is MethodType and not _is_entered(function):
        if method := method_of(function.__self__, getattr(function, "__name__", "")):
            return method
        method = replacement(function.__func__)
        return method and MethodType(method, function.__self__)
    if function is np.r_ or function is np.c_:
        return creation.Joiner(function)
    found = _find(function)
    if found is None:
        return method_of(function, "__call__")
    if type(function) is not MethodType:
        if len(_found) >= _MAX_FOUND:  # A program may make ufuncs without end.
            _found.clear()
        _found[id(function)] = function, found
    return found


def register(original: Any, function: Function | None) -> None:
    """Make a function of tensors stand for `original`, in `__array_function__` too. None undoes that."""
    load_family(getattr(original, "__module__", None))  # Loading it later would undo this.
    if function is not None:
        _displaced.setdefault(original, FUNCTIONS.get(original))
        FUNCTIONS[original] = function
    elif original in _displaced:
        del FUNCTIONS[original]
        if (entry := _displaced.pop(original)) is not None:
            FUNCTIONS[original] = entry
    _found.clear()
