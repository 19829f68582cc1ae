"""Entering a function of arrays in the table, in the place of one of SciPy's."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from eagercy._ext.array.ndarray import unwrap, wrap
from eagercy._ext.array.values import is_followed, map_leaves, results, run_on_values, tensor_argument
from eagercy._ndarray.calls import implements
from eagercy._ndarray.creation import asarray
from eagercy._numpy.arguments import Unsupported
from eagercy._numpy.fallback import run_without_op
from eagercy.errors import InvalidArgumentError

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _writable(value: Any) -> Any:
    return value.copy("K") if type(value) is np.ndarray and not value.flags.writeable else value


def _on_copies(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Told to `overwrite_a`, LAPACK would write even to a read-only array, and so into a tensor."""
    return original(*map_leaves(_writable, args), **{key: map_leaves(_writable, x) for key, x in kwargs.items()})


def answer(original: Any, name: str, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Call `function` if anything follows the arguments, and else SciPy's own.

    SciPy also gets a call that `function` refuses. It then raises its own error, or gives values without a gradient.
    """
    original = functools.partial(_on_copies, original)
    if not is_followed([args, list(kwargs.values())]):
        return run_on_values(original, args, kwargs)
    try:
        return function(*args, **kwargs)
    except InvalidArgumentError as error:
        reason = error.message
    except TypeError:
        try:
            inspect.signature(function).bind(*args, **kwargs)
        except TypeError as error:
            reason = str(error)
        else:
            raise
    named = {key: map_leaves(tensor_argument, value) for key, value in kwargs.items()}
    return results(run_without_op(original, name, map_leaves(tensor_argument, args), named, reason))


def replaces(*originals: Any) -> Callable[[_Function], _Function]:
    """Return a decorator that enters a function in the table. It gets only calls with an argument that is followed."""

    def enter(function: _Function) -> _Function:
        for original in originals:
            name = f"{'.'.join(original.__module__.split('.')[:2])}.{original.__name__}"
            implements(original)(functools.partial(_answer, original, name, function))
        return function

    return enter


def _answer(original: Any, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return answer(original, name, function, args, kwargs)


def require(condition: object, reason: str) -> None:
    """Leave a call to SciPy unless a condition holds."""
    if not condition:
        raise Unsupported(reason)


def inexact(*values: Any) -> list[Any]:
    """Convert to arrays of one floating-point or complex dtype, which for integers is float64."""
    arrays = [asarray(each) for each in values]
    dtype = np.result_type(np.float32, *[each.dtype if each.dtype.kind in "fc" else float for each in arrays])
    return [each if each.dtype == dtype else each.astype(dtype) for each in arrays]


def by_ops(function: Callable[..., Any], *arrays: Any, **options: Any) -> Any:
    """Call a function of tensors on arrays."""
    return map_leaves(wrap, function(*map(unwrap, arrays), **options))
