"""Choose a ufunc's loop for the dtypes that a custom op is given."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from eagercy._base.lists import private_copy
from eagercy._ext.foreign.ufunc_kernel import UfuncKernel
from eagercy._ext.value.dtype import DType, as_dtype
from eagercy._ext.value.precision import complex_of
from eagercy.errors import _BadTypeError

_NUMERIC = set("?bBhHiIlLqQefdFD")
_KINDS = {"b": 0, "i": 1, "u": 1, "f": 2, "V": 2, "c": 3}  # The kind of bfloat16 is V.
_Loop = tuple[list[np.dtype[Any]], list[np.dtype[Any]]]


def find_ufunc(function: Any) -> np.ufunc | None:
    """Return the ufunc that a callable is or, as with Numba's `vectorize`, wraps."""
    inner = function if isinstance(function, np.ufunc) else getattr(function, "ufunc", None)
    return inner if isinstance(inner, np.ufunc) else None


def _loops(ufunc: np.ufunc) -> list[_Loop]:
    sides = [text.split("->") for text in ufunc.types if set(text) - set("->") <= _NUMERIC]
    return [([np.dtype(c) for c in inputs], [np.dtype(c) for c in outputs]) for inputs, outputs in sides]


def integer_inputs(ufunc: np.ufunc) -> frozenset[int]:
    """Return the positions at which no loop takes a float, such as the exponent of `ldexp`."""
    loops = _loops(ufunc)
    return frozenset(i for i in range(ufunc.nin) if loops and all(inputs[i].kind in "biu" for inputs, _ in loops))


def _narrowed(result: np.dtype[Any], inputs: tuple[DType, ...]) -> DType:
    """A loop that is wider than the inputs does not widen the result."""
    reals = [x.real_dtype for x in inputs if x.is_floating or x.is_complex]
    if result.kind not in "fc" or not reals:
        return as_dtype(result)
    widest = max(reals, key=lambda x: x.size)
    if result.kind == "c":
        return as_dtype(complex_of(widest))
    return widest if all(x == widest or x.size < widest.size for x in reals) else as_dtype("float32")


def _choose(function: Any, ufunc: np.ufunc, *dtypes: DType) -> tuple[list[Any] | None, list[DType]]:
    given = [np.dtype("float32" if x.name == "bfloat16" else x.as_numpy_dtype) for x in dtypes]
    fitting = [loop for loop in _loops(ufunc) if all(map(np.can_cast, given, loop[0]))]
    if function is not ufunc and not any(inputs == given for inputs, _ in fitting):
        # Numba compiles a loop when it first meets these dtypes.
        function(*(np.empty(0, x) for x in given))
        fitting = [loop for loop in _loops(ufunc) if all(map(np.can_cast, given, loop[0]))]
    if fitting:
        inputs, outputs = next((loop for loop in fitting if loop[0] == given), fitting[0])
        return list(inputs), [_narrowed(x, dtypes) for x in outputs]
    if any(set(text) == set("O->") for text in ufunc.types) and not _loops(ufunc):
        return None, [_narrowed(np.result_type(*given, 1.0), dtypes)] * ufunc.nout
    names = ", ".join(x.name for x in dtypes)
    raise _BadTypeError(f"The ufunc has no loop for ({names}); it has {ufunc.types}")


def declared_dtypes(ufunc: np.ufunc, given: Sequence[np.dtype[Any]]) -> _Loop:
    """Return the dtypes of a ufunc's only loop, if these convert to them as in C without losing a part."""
    (loop,) = _loops(ufunc)
    for i, (dtype, declared) in enumerate(zip(given, loop[0], strict=True)):
        if _KINDS.get(dtype.kind, 4) > _KINDS[declared.kind]:
            raise _BadTypeError(f"Input {i} is {dtype}, but the kernel takes {declared}; cast it if that is meant")
    return loop


def _choose_declared(ufunc: np.ufunc, *dtypes: DType) -> tuple[list[Any] | None, list[DType]]:
    inputs, outputs = declared_dtypes(ufunc, [np.dtype(x.as_numpy_dtype) for x in dtypes])
    return inputs, [_narrowed(x, dtypes) for x in outputs]


def declared_kernel(ufunc: np.ufunc, needs_gil: bool) -> UfuncKernel:
    """Return the kernel that converts its inputs to the dtypes of a ufunc's only loop."""
    return UfuncKernel(ufunc, ufunc, functools.partial(_choose_declared, ufunc), needs_gil)


def _call(function: Any, *arrays: Any) -> list[Any]:
    results = private_copy(function(*arrays))
    results = results if isinstance(results, tuple) else (results,)
    return [np.array(r.tolist()).reshape(r.shape) if r.dtype == object else r for r in map(np.asarray, results)]


def ufunc_kernel(function: Any, ufunc: np.ufunc) -> UfuncKernel:
    """Return the kernel that runs a ufunc's loops."""
    return UfuncKernel(ufunc, functools.partial(_call, function), functools.partial(_choose, function, ufunc))
