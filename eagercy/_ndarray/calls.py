"""Calls of NumPy's functions on arrays, through the functions of tensors that `__array_function__` has."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from eagercy._ext.array import functions
from eagercy._ext.array.ndarray import Array, ndarray, new_array, unwrap, wrap
from eagercy._ext.array.values import is_followed, map_leaves, results, run_on_values, tensor_argument
from eagercy._ndarray.guards import GUARDS
from eagercy._ndarray.ufuncs import store_exactly
from eagercy._ndarray.views import VIEWING, view
from eagercy._numpy.functions import FUNCTIONS, READS_NO_ELEMENT, OnArrays, on_tensors, run_function

# What these call may close over a value that is followed, even if no argument is.
_CALLING_BACK = {np.apply_along_axis, np.apply_over_axes, np.piecewise}
_ARRAY_NAMES = {"a", "A", "arr", "array", "f", "m", "v", "val", "x", "y", "z"}
_OF_EACH = {np.atleast_1d, np.atleast_2d, np.atleast_3d}


def implements(*originals: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return a decorator that enters a function of arrays in the table, as the one for these."""

    def enter(function: Callable[..., Any]) -> Callable[..., Any]:
        for original in originals:
            FUNCTIONS[original] = OnArrays(function, on_tensors(original))
        return function

    return enter


@functools.cache
def _parameters(function: Any) -> list[str]:
    """Return the names of the parameters that can be given by position."""
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # Before NumPy 2.4, a function in C has no signature.
        found = inspect.signature(on_tensors(function) or (lambda: None)).parameters.values()
    return [each.name for each in found if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]


@functools.cache
def takes_list_first(function: Any) -> bool:
    """Return whether a list that comes first is no array to the function, or is one that it converts itself."""
    return _ARRAY_NAMES.isdisjoint(_parameters(function)[:1])


def on_arrays(original: Any) -> Any:
    """Return a function with the name and the signature of NumPy's, whose results are our arrays."""
    names = _parameters(original)
    is_special = "overwrite_input" in names or any(
        original in each for each in (VIEWING, _CALLING_BACK, GUARDS, READS_NO_ELEMENT)
    )
    found = functions.function(original, -1 if is_special else names.index("out") if "out" in names else sys.maxsize)
    return functools.update_wrapper(found, original, updated=())


def _for_tensors(value: Any) -> Any:
    if not callable(value) or isinstance(value, type):
        return tensor_argument(value)
    return lambda *args, **kwargs: map_leaves(unwrap, value(*results(args), **kwargs))


def compute(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call a function that only reads its arguments: NumPy's own if nothing follows them, and else its ops."""
    if function in _CALLING_BACK:
        named = {name: map_leaves(_for_tensors, value) for name, value in kwargs.items()}
        return results(on_tensors(function)(*map_leaves(_for_tensors, args), **named))
    if not is_followed([args, list(kwargs.values())]):
        if "overwrite_input" in _parameters(function) and args and isinstance(args[0], ndarray):
            return run_on_values(lambda a, *rest, **named: function(a.copy(), *rest, **named), args, kwargs)
        return run_on_values(function, args, kwargs)
    # Few functions of tensors give nested lists NumPy's dtypes.
    if args and type(args[0]) in (list, tuple) and not takes_list_first(function):
        args = (new_array(args[0]), *args[1:])
    named = {name: map_leaves(tensor_argument, value) for name, value in kwargs.items()}
    return results(run_function(function, map_leaves(tensor_argument, args), named))


def call_function(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call one of NumPy's or SciPy's functions, with arrays for its results."""
    if function in GUARDS:
        args, kwargs = GUARDS[function](args, kwargs)
    entry = FUNCTIONS.get(function)
    if type(entry) is OnArrays:
        return entry.function(*args, **kwargs)
    if function in VIEWING:
        if function in _OF_EACH and len(args) > 1:
            return tuple(call_function(function, (each,), kwargs) for each in args)
        if not args and (names := _parameters(function)) and names[0] in kwargs:
            kwargs = dict(kwargs)
            args = (kwargs.pop(names[0]),)
        array = wrap(args[0]) if args else None
        if (
            isinstance(array, ndarray)
            and (found := view(function, on_tensors(function), array, args[1:], kwargs)) is not None
        ):
            return found
    if any(isinstance(each, Array | np.ndarray) for each in args[2:]) and "out" in _parameters(function)[: len(args)]:
        names = _parameters(function)
        place = names.index("out")
        args, kwargs = args[:place], dict(**dict(zip(names[place:], args[place:], strict=False)), **kwargs)
    if kwargs.get("out") is None:
        return compute(function, args, kwargs)
    return store_exactly(kwargs["out"], compute(function, args, {k: v for k, v in kwargs.items() if k != "out"}))
