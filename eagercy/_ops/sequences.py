"""Ranges, grids, one-hot codes and identity matrices."""

from __future__ import annotations

import builtins
import contextlib
from typing import Any

import numpy as np

from eagercy._base.typing import DTypeLike, Operand
from eagercy._define import batching
from eagercy._define.define import define_op, linear_op
from eagercy._ext.dispatch.opdef import OpDef, op_def
from eagercy._ext.dispatch.operands import convert_to_tensor, convert_together
from eagercy._ext.dispatch.thread import Suspension
from eagercy._ext.ops import sequences as kernels
from eagercy._ext.value.dtype import DEFAULT_FLOAT, as_dtype
from eagercy._ext.value.tensor import Tensor, proxy_of
from eagercy._graph.inference import AbstractTensor, Sizes, Symbol, checked_axis
from eagercy._ops.basic import broadcast_to, cast, constant, expand_dims, reshape, shape_of, stack
from eagercy._ops.joining import concat
from eagercy._ops.shaping import ensure_shape, size
from eagercy.errors import InvalidArgumentError, OpError, _BadTypeError

_MAX_KEPT = 1 << 16  # Elements. A trace would keep a longer range for life.


def _infer_range(*bounds: AbstractTensor) -> AbstractTensor:
    values = [each.only_int for each in bounds]
    if None in values or values[2] == 0:
        return AbstractTensor((None,), bounds[0].dtype)
    items = builtins.range(*values)  # type: ignore[arg-type]
    return AbstractTensor((max(0, -((items.start - items.stop) // items.step)),), bounds[0].dtype, items)


def _weighted_sum(g: Tensor, weights: Tensor) -> Tensor:
    return op_def("Sum")(op_def("ZeroMul")(weights, g))


RANGE: OpDef = define_op(
    "Range",
    inputs=["start: Tidx", "limit: Tidx", "delta: Tidx"],
    outputs=["output: Tidx"],
    attrs=["Tidx: {signed, uint8, uint16, uint32, floating} = int32"],
    kernel=kernels.Range(),
    infer=_infer_range,
    batching=batching.per_example,
    grad=lambda g, out, *_: (op_def("Sum")(g), None, _weighted_sum(g, cast(range(size(g, "int64")), g.dtype))),
)


def _range_dtype(bounds: tuple[Operand, ...]) -> DTypeLike:
    if all(type(each) is int and abs(each) < 2**31 for each in bounds):
        return "int32"
    dtypes = [convert_to_tensor(each).dtype for each in bounds]
    # Python numbers follow a floating-point tensor or array.
    typed = [dtype for each, dtype in zip(bounds, dtypes, strict=True) if dtype.is_floating and hasattr(each, "dtype")]
    return max(typed or dtypes, key=lambda dtype: (dtype.is_floating, dtype.size))


def _range(bounds: tuple[Operand, ...], dtype: DTypeLike) -> Tensor:
    return RANGE(*[constant(each, dtype) if type(each) is int else cast(each, dtype) for each in bounds])


def range(
    start: Operand, limit: Operand = None, delta: Operand = 1, dtype: DTypeLike = None, name: str | None = None
) -> Tensor:
    """Return the numbers from `start` up to but not including `limit`, `delta` apart. One argument is the limit.

    >>> ec.range(2, 10, 3).tolist()
    [2, 5, 8]
    """
    bounds = (0, start, delta) if limit is None else (start, limit, delta)
    dtype = _range_dtype(bounds) if dtype is None else dtype
    result = _range(bounds, dtype)
    if not isinstance(proxy_of(result), Symbol) or not result.dtype.is_floating:
        return result
    # Inference follows only integers, so in a trace the length comes from a run.
    if all(isinstance(each, int | float | np.number) for each in bounds):
        with contextlib.suppress(OpError):  # The range may be in a branch that is never taken.
            with Suspension(recording=True, handling=True, observing=True):
                values = _range(bounds, dtype)
            return values if values.size <= _MAX_KEPT else ensure_shape(result, values.shape)
    return result


def linspace(start: Operand, stop: Operand, num: Operand, name: str | None = None, axis: int = 0) -> Tensor:
    """Return `num` evenly spaced values from `start` to exactly `stop`, along a new axis. Integers give float64.

    >>> ec.linspace(0.0, 1.0, 5).tolist()
    [0.0, 0.25, 0.5, 0.75, 1.0]
    """
    start, stop = convert_together(start, stop)
    if start.dtype.is_integer:
        start, stop = cast(start, "float64"), cast(stop, "float64")
    num = convert_to_tensor(num)
    if not num.dtype.is_integer:
        raise _BadTypeError(f"linspace needs an integer num, not one of dtype {num.dtype.name}")
    intervals, span = op_def("Maximum")(num - 1, 1), stop - start
    axis = checked_axis(axis, len(span.shape) + 1)
    steps = reshape(cast(range(intervals), span.dtype), [-1] + [1] * (len(span.shape) - axis))
    first, last = (expand_dims(broadcast_to(end, shape_of(span)), axis) for end in (start, stop))
    points = concat([first + steps * expand_dims(span / cast(intervals, span.dtype), axis), last], axis)
    # There is a point too many if num is under 2.
    return op_def("Take")(points, [range(num)], axis=axis)


def meshgrid(*args: Operand, indexing: str = "xy", name: str | None = None) -> list[Tensor]:
    """Broadcast vectors over the grid that they span. With "xy" indexing its first two axes swap; with "ij" not."""
    if indexing not in ("xy", "ij"):
        raise InvalidArgumentError(f"indexing must be 'xy' or 'ij', not {indexing!r}")
    vectors, axes = [convert_to_tensor(each) for each in args], list(builtins.range(len(args)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    shape = stack([size(vectors[axis], "int64") for axis in axes])
    return [
        broadcast_to(reshape(vector, [-1] + [1] * (len(axes) - 1 - axis)), shape)
        for vector, axis in zip(vectors, axes, strict=True)
    ]


def _one_hot_shape(indices: AbstractTensor, depth: AbstractTensor, *_: AbstractTensor, axis: int) -> Sizes:
    place, length = checked_axis(axis, indices.rank + 1), depth.only_int
    if (length or 0) < 0:
        raise InvalidArgumentError(f"The depth cannot be negative: {length}")
    return (*indices.shape[:place], length, *indices.shape[place:])


def _one_hot_grad(g: Tensor, out: Tensor, indices: Tensor, depth: Tensor, *_: Tensor, axis: int) -> tuple[Any, ...]:
    on = ONE_HOT(indices, depth, 1, 0, axis=axis, T=g.dtype)
    return None, None, _weighted_sum(g, on), _weighted_sum(g, 1 - on)


ONE_HOT: OpDef = linear_op(
    "OneHot",
    inputs=["indices: TI", "depth: Tdepth", "on_value: T", "off_value: T"],
    attrs=["axis: int = -1", "T: type", "TI: {integer} = int32", "Tdepth: {index} = int32"],
    kernel=kernels.OneHot,
    infer=_one_hot_shape,
    batching=batching.leading_axis(
        "data shared shared shared", lambda rank, axis: {"axis": batching.shifted(axis, rank + 1)}
    ),
    grad=_one_hot_grad,
)


def one_hot(
    indices: Operand,
    depth: Operand,
    on_value: Operand = None,
    off_value: Operand = None,
    axis: int | None = None,
    dtype: DTypeLike = None,
    name: str | None = None,
) -> Tensor:
    """Add an axis of size `depth` that holds `on_value` (1) at each index and `off_value` (0) elsewhere.

    An index outside the axis gives only `off_value`. The dtype is by default that of the values, or a float.

    >>> ec.one_hot([2, 0], depth=3).tolist()
    [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
    """
    if dtype is None:
        given = [value for value in (on_value, off_value) if value is not None]
        dtype = convert_together(*given)[0].dtype if given else DEFAULT_FLOAT
    on = convert_to_tensor(1 if on_value is None else on_value, dtype)
    off = convert_to_tensor(0 if off_value is None else off_value, dtype)
    return ONE_HOT(indices, depth, on, off) if axis is None else ONE_HOT(indices, depth, on, off, axis=axis)


def eye(
    num_rows: Operand,
    num_columns: Operand = None,
    batch_shape: Operand = None,
    dtype: DTypeLike = DEFAULT_FLOAT,
    name: str | None = None,
) -> Tensor:
    """Return an identity matrix, or a stack of them whose leading sizes are `batch_shape`.

    >>> ec.eye(2, 3).tolist()
    [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]
    """
    matrix = one_hot(range(num_rows), num_rows if num_columns is None else num_columns, dtype=as_dtype(dtype))
    return matrix if batch_shape is None else broadcast_to(matrix, concat([batch_shape, shape_of(matrix)], 0))
