"""The general path of `__array_function__`, and the function of tensors that stands for each of NumPy's."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from eagercy._ext.value.tensor import TensorLike
from eagercy._numpy import (
    arithmetic,
    calculus,
    elementwise,
    emath,
    fft,
    joining,
    linalg,
    matrices,
    padding,
    polynomials,
    products,
    rearranging,
    reductions,
    selection,
    shaping,
    sorting,
    statistics,
)
from eagercy._numpy.arguments import array, is_tracked, needs_ops, tensors_in
from eagercy._numpy.fallback import has_value, run_without_op
from eagercy.errors import InvalidArgumentError

_FAMILIES = (
    *(arithmetic, calculus, elementwise, joining, matrices, padding, polynomials, products, rearranging, reductions),
    *(selection, shaping, sorting, statistics),
)
_NOT_GIVEN = np._NoValue


def _namesakes(namespace: ModuleType, *modules: ModuleType) -> Iterator[tuple[Any, Callable[..., Any]]]:
    """Pair each function that the modules define with NumPy's of that name, if that one asks tensors."""
    for module in modules:
        for name, function in vars(module).items():
            original = vars(namespace).get(name)
            if not isinstance(original, type(np.sum)):
                continue
            # A function that is public elsewhere has that `__module__`, so its globals tell where it was defined.
            if getattr(inspect.unwrap(function, stop=inspect.isfunction), "__globals__", None) is vars(module):
                yield original, function


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    if (a_min is not None or a_max is not None) and (min is not None or max is not None):
        raise InvalidArgumentError("Give either a_min and a_max, or min and max")
    return arithmetic.clip(a, min if a_min is None else a_min, max if a_max is None else a_max)


class OnArrays(NamedTuple):
    """The entry of a function that makes, views or writes to the arrays of `eagercy.numpy`, or is built on them."""

    function: Callable[..., Any]
    on_tensors: Callable[..., Any] | None


# The one table of replacements. `eagercy._ndarray` adds the entries that are `OnArrays`.
FUNCTIONS: dict[Any, Callable[..., Any] | OnArrays] = {
    **dict(_namesakes(np, *_FAMILIES)),
    **dict(_namesakes(np.linalg, linalg)),
    **dict(_namesakes(np.fft, fft)),
    **dict(_namesakes(np.emath, emath)),
    **dict(_namesakes(np.lib.stride_tricks, rearranging)),
    np.clip: _clip,
    np.amax: reductions.max,
    np.amin: reductions.min,
    np.around: arithmetic.round,
    np.empty_like: elementwise.zeros_like,
    # These ask only the tensor that is given as `like=`.
    np.array: array,
    np.asarray: array,
}
# These read no element, so they get arrays of the tensors' dtypes and shapes, and their results are NumPy's own.
_DTYPE_ONLY = {np.iscomplexobj, np.isrealobj, np.result_type, np.can_cast, np.common_type}
_SHAPE_ONLY = {
    *(np.size, np.empty_like, np.zeros_like, np.ones_like, np.full_like),
    *(np.diag_indices_from, np.tril_indices_from, np.triu_indices_from),
}
READS_NO_ELEMENT = _DTYPE_ONLY | _SHAPE_ONLY
# NumPy's own code for these uses only attributes and ufuncs, and so converts nothing.
_GENERIC = {np.shape, np.ndim, np.isreal, np.isposinf, np.isneginf}
# These write their argument into an array or a file, which is a conversion.
_WRITERS = {
    *(np.copyto, np.put, np.place, np.putmask, np.put_along_axis, np.fill_diagonal),
    *(np.save, np.savez, np.savez_compressed, np.savetxt),
}


def on_tensors(function: Any) -> Any:
    """Return the function of tensors that stands for one of NumPy's, or None."""
    entry = FUNCTIONS.get(function)
    return entry.on_tensors if isinstance(entry, OnArrays) else entry


def _stand_in(x: TensorLike, shape: Iterable[Any] = ()) -> Any:
    return np.broadcast_to(np.zeros((), x.dtype.as_numpy_dtype), tuple(shape))


def _mismatch(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
    """Return why a function cannot be called with these arguments, or None if it can."""
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        return str(error)
    return None


def run_function(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Answer `__array_function__` while a tape, an accumulator or a handler is active."""
    on_arrays = getattr(function, "_implementation", function)
    if function in _DTYPE_ONLY:
        args = tuple(_stand_in(each) if isinstance(each, TensorLike) else each for each in args)
    elif function in _SHAPE_ONLY and args and is_tracked(args[0]) and args[0].shape.is_fully_defined():
        args = (_stand_in(args[0], args[0].shape), *args[1:])
    if (
        not any(map(needs_ops, tensors_in([*args, *kwargs.values()])))
        or function in _WRITERS
        or function in _GENERIC
        or kwargs.get("out") is not None
    ):
        return on_arrays(*args, **kwargs)
    reason = None
    if (replacement := on_tensors(function)) is not None:
        given = {name: value for name, value in kwargs.items() if value is not _NOT_GIVEN and name != "out"}
        try:
            return replacement(*args, **given)
        except InvalidArgumentError as error:
            # Either NumPy raises too, in the way that its users catch, or it takes something that the ops do not.
            if not all(map(has_value, tensors_in([*args, *given.values()]))) and not isinstance(error, TypeError):
                raise
            reason = error.message
        except TypeError:
            if (reason := _mismatch(replacement, args, given)) is None:
                raise
    return run_without_op(on_arrays, f"{function.__module__}.{function.__name__}", args, kwargs, reason)
