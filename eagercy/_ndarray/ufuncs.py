"""The general path of operators and ufuncs on arrays: options, methods, `out` and `at`."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from eagercy._base.calls import NUMBERS
from eagercy._ext.array.ndarray import (
    Array,
    is_python_number,
    ndarray,
    new_array,
    plain_key,
    store,
    strided_view,
    to_array,
    to_assigned,
    to_numpy,
    unwrap,
    wrap,
)
from eagercy._ext.array.ufuncs import set_ufuncs, ufunc_for
from eagercy._ext.array.values import is_followed, map_leaves, numpy_value, results, run_on_values, tensor_argument
from eagercy._ext.value.tensor import Tensor, TensorLike
from eagercy._ndarray.families import method_of
from eagercy._ndarray.indexing import broadcast_value, check_writable, known_size, numbered, positions_in_root, scatter
from eagercy._numpy.ufunc_table import CALLS
from eagercy._numpy.ufuncs import COMPARISONS, run_in_numpy, run_plain_call, run_ufunc
from eagercy._ops.basic import RESHAPE, cast, shape_of
from eagercy._ops.joining import concat
from eagercy._ops.scatter import TENSOR_ADD
from eagercy._ops.segments import unsorted_segment_max, unsorted_segment_min, unsorted_segment_sum
from eagercy._ops.shaping import size
from eagercy.errors import InvalidArgumentError, _BadTypeError

_OPERATORS: dict[Any, Callable[..., Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.floor_divide: operator.floordiv,
    np.remainder: operator.mod,
    np.power: operator.pow,
    np.matmul: operator.matmul,
    np.bitwise_and: operator.and_,
    np.bitwise_or: operator.or_,
    np.bitwise_xor: operator.xor,
    np.left_shift: operator.lshift,
    np.right_shift: operator.rshift,
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.equal: operator.eq,
    np.not_equal: operator.ne,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
    np.negative: operator.neg,
    np.absolute: operator.abs,
    np.invert: operator.invert,
    np.square: np.square,
}
_DATA = (Array, TensorLike, np.ndarray, np.generic, list, tuple, range, *NUMBERS)
_PARAMETERS = {
    "reduce": ("array", "axis", "dtype", "out", "keepdims", "initial", "where"),
    "accumulate": ("array", "axis", "dtype", "out"),
    "reduceat": ("array", "indices", "axis", "dtype", "out"),
}
_scipy_ufuncs: set[np.ufunc] = set()
PLAIN_TARGET = (
    "A value that is tracked or traced cannot be written into a NumPy array, which would lose its gradient. Make the "
    "array with eagercy.numpy, or write `a = a + x` for `a += x`."
)


def _is_operand(value: Any) -> bool:
    return isinstance(value, _DATA) or hasattr(type(value), "__pandas_priority__")


def as_python_would(ufunc: np.ufunc, a: Any, b: Any, result: Any) -> Any:
    """Answer an operator on Python's numbers whose result is not finite. Python may raise, or give a complex number."""
    found = _OPERATORS[ufunc](*(to_numpy(x).item() if isinstance(x, Array) else x for x in (a, b)))
    return (a + 0j) ** b if type(found) is complex else result


def operate(ufunc: np.ufunc, operands: Sequence[Any]) -> Any:
    """Answer an operator."""
    operands = [wrap(each) if isinstance(each, TensorLike) else each for each in operands]
    if not is_followed(operands):
        return run_on_values(_OPERATORS[ufunc], operands, {})
    if all(map(_is_operand, operands)):
        return call_ufunc(ufunc, "__call__", operands, {})
    if ufunc in (np.equal, np.not_equal) and any(each is None or isinstance(each, str) for each in operands):
        return np.full_like(next(x for x in operands if isinstance(x, Array)), ufunc is np.not_equal, bool)[()]
    # A sparse matrix's own reflected method would convert the array.
    reflected = method_of(operands[-1], f"__r{_OPERATORS[ufunc].__name__}__")
    return NotImplemented if reflected is None else reflected(operands[0])


def store_result(target: Any, result: Any, casting: Any = "same_kind", where: Any = True) -> Any:
    """Write a result where `out` or an in-place operator asks for it, and return that array."""
    if not isinstance(target, ndarray | np.ndarray):
        raise TypeError(f"out must be an array, not a {type(target).__name__}")
    if not isinstance(result, Array):
        result = np.asarray(result)
    if not np.can_cast(result.dtype, target.dtype, casting):
        raise _BadTypeError(f"Cannot cast a result from {result.dtype} to {target.dtype} with casting rule {casting!r}")
    if result.ndim > target.ndim:
        raise InvalidArgumentError(f"An output of shape {target.shape} cannot hold a result of shape {result.shape}")
    if isinstance(target, np.ndarray):
        if is_followed([result, where]):
            raise _BadTypeError(PLAIN_TARGET)
        np.copyto(target, numpy_value(result), casting, map_leaves(numpy_value, where))
    else:
        target[...] = result if where is True else np.where(where, result.astype(target.dtype), target)
    return target


def _loop_operands(ufunc: np.ufunc, inputs: Sequence[Any], options: dict[str, Any]) -> list[Any]:
    """Convert the inputs to the dtypes of the loop that NumPy would choose."""
    values = [each if type(each) in NUMBERS[1:] else to_array(each) for each in inputs]
    given: list[Any] = [
        type(value)
        if not isinstance(value, Tensor)
        else {"i": int, "f": float, "c": complex}.get(each.dtype.kind, each.dtype)
        if is_python_number(each)
        else np.dtype(value.dtype.as_numpy_dtype)
        for each, value in zip(inputs, values, strict=True)
    ]
    if (
        ufunc in COMPARISONS
        and any(each is int for each in given)
        and all(each is int or (isinstance(each, np.dtype) and each.kind in "iu") for each in given)
    ):
        # A Python integer that the other operand's dtype cannot hold still compares.
        fits = all(type(each) is not int or -(2**63) <= each < 2**63 for each in values)
        return [cast(each, "int64" if fits and np.dtype("uint64") not in given else "float64") for each in values]
    dtype, signature = options.get("dtype"), options.get("signature")
    if dtype is not None:
        signature = (None,) * ufunc.nin + (np.dtype(dtype),) * ufunc.nout
    fixed: Any = {"casting": options.get("casting", "same_kind")} | ({"signature": signature} if signature else {})
    loop = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout), **fixed)[: ufunc.nin]
    if ufunc in COMPARISONS and loop[0] != loop[1]:
        loop = (np.dtype(float),) * 2
    return [to_assigned(each, dtype) for each, dtype in zip(inputs, loop, strict=True)]


def _add_reduceat(x: Any, indices: Any, axis: int = 0, dtype: Any = None) -> Any:
    known_size(x)
    rows, starts = np.moveaxis(x, axis, 0), map_leaves(numpy_value, indices)
    # NumPy checks the indices, and tells how many rows each sum has, and the dtype.
    counts = np.add.reduceat(np.ones(len(rows), int), starts)
    dtype = np.add.reduceat(np.zeros(1, x.dtype), [0], dtype=dtype).dtype
    segments = np.repeat(np.arange(len(counts)), counts)
    picks = np.arange(len(segments)) + (np.asarray(starts, int) - np.cumsum(counts) + counts)[segments]
    return np.moveaxis(wrap(unsorted_segment_sum(unwrap(rows[picks].astype(dtype)), segments, len(counts))), 0, axis)


def _compute(ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    if not is_followed([inputs, list(options.values())]):
        return run_on_values(functools.partial(run_in_numpy, ufunc, method), inputs, options)
    if method == "outer" and len(inputs) == 2:
        x, y = map(new_array, inputs)
        method, inputs = "__call__", [x[(..., *[None] * y.ndim)], y]
    if method == "reduceat" and ufunc is np.add and len(inputs) == 2 and not is_followed(inputs[1]):
        return _add_reduceat(new_array(inputs[0]), inputs[1], **options)
    given = {name: map_leaves(tensor_argument, value) for name, value in options.items()}
    if method != "__call__":
        tensors = [to_array(inputs[0]), *map_leaves(tensor_argument, list(inputs[1:]))]
    elif ufunc in CALLS:
        tensors = _loop_operands(ufunc, inputs, options)
        given = {name: value for name, value in given.items() if name not in ("dtype", "signature")}
    else:
        own_ufunc(ufunc)
        tensors = [each if type(each) in NUMBERS else to_array(each) for each in inputs]
    return results(run_ufunc(ufunc, method, tensors, given))


def call_ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    """Call a ufunc or one of its methods."""
    if method == "at":
        return _at(ufunc, *inputs, **options)
    if method in _PARAMETERS:
        count = 2 if method == "reduceat" else 1
        if len(inputs) > len(_PARAMETERS[method]):
            raise TypeError(f"{method}() takes at most {len(_PARAMETERS[method])} arguments")
        options = dict(**dict(zip(_PARAMETERS[method], inputs, strict=False)), **options)
        inputs = [options.pop(name) for name in _PARAMETERS[method][:count] if name in options]
    elif not ufunc.nin <= len(inputs) <= ufunc.nargs:
        raise TypeError(f"{ufunc.__name__}() takes {ufunc.nin} inputs, but {len(inputs)} were given")
    elif len(inputs) > ufunc.nin:
        inputs, options = inputs[: ufunc.nin], dict(out=tuple(inputs[ufunc.nin :]), **options)
    options = {name: value for name, value in options.items() if value is not np._NoValue}
    out = options.pop("out", None)
    if out is Ellipsis:
        return map_leaves(new_array, _compute(ufunc, method, inputs, options))
    targets = [*out, *[None] * (ufunc.nout - len(out))] if type(out) is tuple else [out]
    if all(target is None for target in targets):
        return _compute(ufunc, method, inputs, options)
    if method in _PARAMETERS:
        result = _compute(ufunc, method, inputs, {"dtype": getattr(targets[0], "dtype", None)} | options)
        return store_exactly(targets[0], result)
    where = options.pop("where", True)
    with np.errstate(**({} if where is True else {"all": "ignore"})):  # type: ignore[arg-type]
        found = _compute(ufunc, method, inputs, options)
    stored = [
        each if target is None else store_result(target, each, options.get("casting", "same_kind"), where)
        for target, each in zip(targets, found if ufunc.nout > 1 else [found], strict=True)
    ]
    return tuple(stored) if ufunc.nout > 1 else stored[0]


def store_exactly(target: Any, result: Any) -> Any:
    """Do as `store_result` for a reduction or a function, whose result is never broadcast."""
    if isinstance(target, ndarray | np.ndarray) and target.shape != np.shape(result):
        raise InvalidArgumentError(f"out has shape {target.shape}, but the result has {np.shape(result)}")
    return store_result(target, result, "unsafe")


def _at(ufunc: np.ufunc, array: Any, indices: Any, *others: Any) -> None:
    if ufunc.nout != 1 or ufunc.signature or len(others) != ufunc.nin - 1:
        raise InvalidArgumentError(f"{ufunc.__name__}.at cannot take {len(others) + 1} operands")
    if not isinstance(array, ndarray):
        if is_followed([array, indices, others]):
            raise _BadTypeError(PLAIN_TARGET)
        ufunc.at(array, *map_leaves(numpy_value, [indices, *others]))
        return
    check_writable(array)
    key = plain_key(indices)
    if ufunc in (np.add, np.subtract) and array.dtype.kind != "b":
        terms = new_array(others[0])
        if np.can_cast(terms.dtype, array.dtype, "same_kind") or type(others[0]) is int:
            terms = terms.astype(array.dtype)
            scatter(array, TENSOR_ADD, key, unwrap(terms if ufunc is np.add else -terms))
            return
    if array.size is None or any(is_followed(entry) for entry in key):
        _traced_at(ufunc, array, key, *others)
        return
    root, positions = positions_in_root(array)
    picked = np.asarray(positions[map_leaves(numpy_value, key)])
    operands = [
        each if type(each) in NUMBERS else np.broadcast_to(new_array(each), picked.shape).ravel() for each in others
    ]
    flat = strided_view(root, 0, (root.size,), (1,))
    for turn in _turns(picked.ravel()):
        places = picked.ravel()[turn]
        flat[places] = ufunc(flat[places], *[each[turn] if isinstance(each, ndarray) else each for each in operands])


def _traced_at(ufunc: Any, array: ndarray, key: Any, *others: Any) -> None:
    reduce = {np.maximum: unsorted_segment_max, np.minimum: unsorted_segment_min}.get(ufunc)
    if reduce is None:
        raise _BadTypeError(f"{ufunc.__name__}.at needs indices and a shape that are known; add.at does not")
    whole = unwrap(array)
    own = numbered(whole)
    picked = unwrap(new_array(own)[key])
    values = broadcast_value(to_assigned(others[0], array.dtype), picked)
    data, places = (concat([RESHAPE(x, [-1]) for x in pair], 0) for pair in ((whole, values), (own, picked)))
    store(array, RESHAPE(reduce(data, places, size(whole, "int64")), shape_of(whole)))


def _turns(positions: Any) -> list[Any]:
    """Group indices into `positions`: the first occurrence of each value, then the second, and so on."""
    order = np.argsort(positions, kind="stable")
    ranks = np.arange(len(order)) - np.searchsorted(positions[order], positions[order])
    return np.split(order[np.argsort(ranks, kind="stable")], np.cumsum(np.bincount(ranks))[:-1])


def own_ufunc(ufunc: np.ufunc) -> Any:
    """Return the ufunc of arrays that stands for any ufunc. From then on C answers plain calls of one of SciPy's."""
    if ufunc not in CALLS and ufunc not in _scipy_ufuncs and "scipy.special" in sys.modules:
        from eagercy._ops.scipy_special.ufuncs import has_ops

        if has_ops(ufunc):
            _scipy_ufuncs.add(ufunc)
            set_ufuncs({ufunc: lambda *tensors: run_plain_call(ufunc, tensors)})
    return ufunc_for(ufunc)


def ufunc_method(ufunc: np.ufunc, method: str) -> Callable[..., Any]:
    """Return a method of a ufunc, as a function of arrays."""

    @functools.wraps(getattr(ufunc, method))
    def call(*inputs: Any, **options: Any) -> Any:
        return call_ufunc(ufunc, method, inputs, options)

    return call
