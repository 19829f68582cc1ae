"""Reductions over axes. The product is among the scans, and logsumexp is with softmax."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from eagercy._base.typing import DTypeLike, Operand
from eagercy._define import batching
from eagercy._define.define import define_op, linear_op
from eagercy._define.elementwise import elementwise_op
from eagercy._ext.dispatch.elementwise import Elementwise
from eagercy._ext.dispatch.entry import fast
from eagercy._ext.dispatch.opdef import Op, OpDef
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.ops import moments
from eagercy._ext.ops import reduce as kernels
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import AbstractTensor, Sizes, checked_axis, same_shape
from eagercy._ops.arithmetic import DIV_NO_NAN, ZERO_MUL, conj, nan_for_inf
from eagercy._ops.basic import cast, given_shape, shape_of, zeros
from eagercy._ops.complex_parts import COMPLEX, imag, real

INDEX = "Tidx: {index} = int32"
_SHAPE = "Tshape: {index} = int32"


def reduced_shape(x: AbstractTensor, axis: AbstractTensor | None = None, *, keep_dims: bool) -> Sizes:
    """Infer the shape of a reduction."""
    if axis is None:
        return (1,) * x.rank if keep_dims else ()
    if keep_dims and (axis.ints is None or None in axis.ints):
        return (None,) * x.rank
    if None in axis.sizes():
        return (None,) * (x.rank - len(axis.sizes()))
    axes = {checked_axis(each, x.rank) for each in axis.sizes()}
    return tuple(1 if i in axes else size for i, size in enumerate(x.shape) if keep_dims or i not in axes)


def reduction(name: str, dtypes: str, kernel: Any = kernels.Reduce, **rule: Any) -> OpDef:
    """Define an op that reduces the axes in its optional second input, or all."""
    return define_op(
        name,
        inputs=["input: T", "axis: Tidx?"],
        attrs=["keep_dims: bool = False", "T: {bool} = bool" if dtypes == "bool" else f"T: {{{dtypes}}}", INDEX],
        kernel=kernel,
        infer=reduced_shape,
        batching=batching.leading_axis("data axis"),
        **rule,
    )


def weighted_rule(slopes: Any) -> dict[str, Any]:
    """Return both rules of a reduction, from `slopes(x, *axis)`: the result's slope in each element."""

    def grad(g: Tensor, out: Tensor, x: Tensor, *axis: Tensor, keep_dims: bool) -> Tensor:
        slope = conj(slopes(x, *axis))
        return ZERO_MUL(SPREAD(g, shape_of(x), *axis, keep_dims=keep_dims) if axis else g, slope)

    def jvp(tangents: list[Tensor], out: Tensor, x: Tensor, *axis: Tensor, keep_dims: bool) -> Tensor:
        return SUM(ZERO_MUL(tangents[0], slopes(x, *axis)), *axis, keep_dims=keep_dims)

    return {"grad": grad, "jvp": jvp}


SUM = reduction(
    "Sum",
    "numeric",
    grad=lambda g, out, x, *axis, keep_dims: SPREAD(g, shape_of(x), *axis, keep_dims=keep_dims),
    linear=True,
)
MEAN = reduction(
    "Mean",
    "numeric",
    grad=lambda g, out, x, *axis, keep_dims: SPREAD(g, shape_of(x), *axis, keep_dims=keep_dims, mean=True),
    linear=True,
)
SPREAD: OpDef = linear_op(
    "Spread",
    inputs=["input: T", "shape: Tshape", "axis: Tidx?"],
    attrs=["keep_dims: bool = False", "mean: bool = False", "T: {numeric}", _SHAPE, INDEX],
    kernel=kernels.Spread,
    infer=lambda x, shape, axis=None, **_: given_shape(shape),
    batching=batching.leading_axis("data shape axis"),
    grad=lambda g, out, x, shape, *axis, keep_dims, mean: (MEAN if mean else SUM)(g, *axis, keep_dims=keep_dims),
)
MAX = reduction("Max", "real", **weighted_rule(lambda x, *axis: EXTREMUM_SHARES(x, *axis, largest=True)))
MIN = reduction("Min", "real", **weighted_rule(lambda x, *axis: EXTREMUM_SHARES(x, *axis, largest=False)))
EXTREMUM_SHARES: OpDef = define_op(
    "ExtremumShares",
    inputs=["input: T", "axis: Tidx?"],
    attrs=["largest: bool", "T: {floating}", INDEX],
    kernel=kernels.ExtremumShares,
    infer=same_shape,
    batching=batching.leading_axis("data axis"),
    differentiable=False,
)
ANY = reduction("Any", "bool", differentiable=False)
ALL = reduction("All", "bool", differentiable=False)


# x - mean(x), which is exactly zero for constant data.
DEVIATIONS: OpDef = linear_op(
    "Deviations",
    inputs=["input: T", "axis: Tidx?"],
    attrs=["T: {floating}", INDEX],
    kernel=moments.Deviations(),
    infer=same_shape,
    batching=batching.leading_axis("data axis"),
    grad=lambda g, out, x, *axis: g - MEAN(g, *axis, keep_dims=True),
)


def _variance_grad(g: Tensor, out: Tensor, x: Tensor, *axis: Tensor, keep_dims: bool) -> Tensor:
    return ZERO_MUL(SPREAD(g + g, shape_of(x), *axis, keep_dims=keep_dims, mean=True), DEVIATIONS(x, *axis))


def _variance_jvp(tangents: list[Tensor], out: Tensor, x: Tensor, *axis: Tensor, keep_dims: bool) -> Tensor:
    return 2 * MEAN(ZERO_MUL(tangents[0], DEVIATIONS(x, *axis)), *axis, keep_dims=keep_dims)


VARIANCE = reduction("Variance", "floating", moments.Variance, grad=_variance_grad, jvp=_variance_jvp)
# A square root with the slope 0 at 0. Only `raw_ops` reaches it.
elementwise_op("StdFromVariance", Elementwise(np.sqrt), "floating", lambda out, x: DIV_NO_NAN(0.5, out))


def _root_of_squares(name: str, mean: bool) -> OpDef:
    """Define the root of a sum or mean of squares. No square overflows, and at zero every derivative is zero."""

    def spread(y: Tensor, x: Tensor, axis: tuple[Tensor, ...], keep_dims: bool, mean: bool = False) -> Tensor:
        y = SPREAD(y, shape_of(x), *axis, keep_dims=keep_dims, mean=mean) if axis or mean else y
        return cast(y, x.dtype)

    def grad(g: Tensor, out: Tensor, x: Tensor, *axis: Tensor, keep_dims: bool) -> Tensor:
        length = spread(nan_for_inf(out), x, axis, keep_dims)
        return ZERO_MUL(spread(g, x, axis, keep_dims, mean), DIV_NO_NAN(x, length))

    return reduction(name, "inexact", moments.RootOfSquares, outputs=["output: real(T)"], grad=grad)


EUCLIDEAN_NORM = _root_of_squares("EuclideanNorm", mean=False)
ROOT_MEAN_SQUARE = _root_of_squares("RootMeanSquare", mean=True)


def widened(x: Tensor) -> Tensor:
    """Return 16-bit floats in float32, and anything else as it is."""
    return cast(x, "float32") if x.dtype.is_floating and x.dtype.size == 2 else x


def _rows_shape(x: AbstractTensor, axis: AbstractTensor | None = None) -> Sizes:
    if x.shape.rank is None or (axis is not None and (axis.ints is None or None in axis.ints)):
        return (None, None)
    axes = range(x.rank) if axis is None else {checked_axis(each, x.rank) for each in axis.sizes()}
    sides = [[size for i, size in enumerate(x.shape) if (i in axes) == side] for side in (False, True)]
    return tuple(None if None in sizes else math.prod(sizes) for sizes in sides)


def _batch_to_rows(op: Op, inputs: list[Tensor], batched: list[bool], size: Any) -> Any:
    rows = batching.leading_axis("data axis")(op, inputs, batched, size)
    shape = batching.sizes(inputs[0])[1:]
    axes = {axis % len(shape) for axis in batching.known_entries(inputs[1])} if inputs[1:] else range(len(shape))
    count = math.prod(length for axis, length in enumerate(shape) if axis not in axes)
    return batching.reshape(rows, [size, count, batching.sizes(rows)[1]])


def _batch_from_rows(op: Op, inputs: list[Tensor], batched: list[bool], size: Any) -> Any:
    batching.require(batched[0] and inputs[0].ndim == 3)
    _, count, length = batching.sizes(inputs[0])
    rows = batching.reshape(inputs[0], [size * count, length])
    return batching.leading_axis("data shape axis")(op, [rows, *inputs[1:]], batched, size)


TO_ROWS = linear_op(
    "AxesToRows",
    inputs=["input: T", "axis: Tidx?"],
    attrs=["T: {numeric}", INDEX],
    kernel=kernels.ToRows(),
    infer=_rows_shape,
    batching=_batch_to_rows,
    grad=lambda g, out, x, *axis: FROM_ROWS(g, shape_of(x), *axis),
)
FROM_ROWS: OpDef = linear_op(
    "RowsToAxes",
    inputs=["input: T", "shape: Tshape", "axis: Tidx?"],
    attrs=["T: {numeric}", _SHAPE, INDEX],
    kernel=kernels.FromRows(),
    infer=lambda x, shape, axis=None: given_shape(shape),
    batching=_batch_from_rows,
    grad=lambda g, out, x, shape, *axis: TO_ROWS(g, *axis),
)


def by_rows(function: Any, x: Tensor, *axis: Operand) -> Tensor:
    """Apply a function of a matrix's rows over the axes `axis`, or over all."""
    return FROM_ROWS(function(TO_ROWS(x, *axis)), shape_of(x), *axis)


def _arg_reduction(name: str) -> OpDef:
    return define_op(
        name,
        inputs=["input: T", "dimension: Tidx"],
        outputs=["output: output_type"],
        attrs=["T: {real, bool}", INDEX, "output_type: {index} = int64"],
        kernel=kernels.ArgReduce,
        infer=lambda x, axis, output_type: reduced_shape(x, AbstractTensor((), axis.dtype, axis.ints), keep_dims=False),
        batching=batching.leading_axis("data axis"),
        differentiable=False,
    )


ARG_MAX, ARG_MIN = _arg_reduction("ArgMax"), _arg_reduction("ArgMin")


def reduce_with(definition: OpDef, x: Operand, axis: Operand, keepdims: bool) -> Tensor:
    """Run a reduction with the arguments of the public functions."""
    if keepdims:
        return definition(x, keep_dims=True) if axis is None else definition(x, axis, keep_dims=True)
    return definition(x) if axis is None else definition(x, axis)


@fast(SUM, keep_dims="keepdims")
def reduce_sum(input_tensor: Operand, axis: Operand = None, keepdims: bool = False, name: str | None = None) -> Tensor:
    """Return the sum over the axes `axis`, or over all.

    >>> x = ec.constant([[1, 2], [3, 4]])
    >>> ec.reduce_sum(x).item(), ec.reduce_sum(x, axis=0).tolist()
    (10, [4, 6])
    """
    return reduce_with(SUM, input_tensor, axis, keepdims)


@fast(MEAN, keep_dims="keepdims")
def reduce_mean(input_tensor: Operand, axis: Operand = None, keepdims: bool = False, name: str | None = None) -> Tensor:
    """Return the mean over the axes `axis`, or over all. A mean of integers is truncated.

    >>> ec.reduce_mean([[1.0, 2.0], [3.0, 4.0]], axis=1).tolist()
    [1.5, 3.5]
    """
    return reduce_with(MEAN, input_tensor, axis, keepdims)


@fast(MAX, keep_dims="keepdims")
def reduce_max(input_tensor: Operand, axis: Operand = None, keepdims: bool = False, name: str | None = None) -> Tensor:
    """Return the maximum over the axes `axis`, or over all. Entries that tie share the gradient equally.

    >>> ec.reduce_max([[1, 5], [3, 4]], axis=1).tolist()
    [5, 4]
    """
    return reduce_with(MAX, input_tensor, axis, keepdims)


@fast(MIN, keep_dims="keepdims")
def reduce_min(input_tensor: Operand, axis: Operand = None, keepdims: bool = False, name: str | None = None) -> Tensor:
    """Return the minimum over the axes `axis`, or over all. Entries that tie share the gradient equally."""
    return reduce_with(MIN, input_tensor, axis, keepdims)


@fast(ANY, keep_dims="keepdims")
def reduce_any(input_tensor: Operand, axis: Operand = None, keepdims: bool = False, name: str | None = None) -> Tensor:
    """Return whether any element is true over the axes `axis`, or over all."""
    return reduce_with(ANY, input_tensor, axis, keepdims)


@fast(ALL, keep_dims="keepdims")
def reduce_all(input_tensor: Operand, axis: Operand = None, keepdims: bool = False, name: str | None = None) -> Tensor:
    """Return whether every element is true over the axes `axis`, or over all."""
    return reduce_with(ALL, input_tensor, axis, keepdims)


def reduce_variance(
    input_tensor: Operand, axis: Operand = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """Return the mean squared distance from the mean, which is real for complex input too."""
    x = convert_to_tensor(input_tensor)
    if not x.dtype.is_complex:
        return reduce_with(VARIANCE, x, axis, keepdims)
    return reduce_variance(real(x), axis, keepdims) + reduce_variance(imag(x), axis, keepdims)


def reduce_std(input_tensor: Operand, axis: Operand = None, keepdims: bool = False, name: str | None = None) -> Tensor:
    """Return the square root of `reduce_variance`. Where that is zero, so is every derivative."""
    x, axes = convert_to_tensor(input_tensor), () if axis is None else (axis,)
    if x.dtype.is_complex:
        deviations = COMPLEX(DEVIATIONS(real(x), *axes), DEVIATIONS(imag(x), *axes))
    else:
        deviations = DEVIATIONS(widened(x), *axes)
    return cast(reduce_with(ROOT_MEAN_SQUARE, deviations, axis, keepdims), x.dtype.real_dtype)


def count_nonzero(
    input: Operand,
    axis: Operand = None,
    keepdims: bool | None = None,
    dtype: DTypeLike = "int64",
    name: str | None = None,
) -> Tensor:
    """Count the elements that are not zero, False or the empty string, over the axes `axis`, or over all."""
    x = convert_to_tensor(input)
    return cast(reduce_sum(cast(x != zeros((), x.dtype), "int64"), axis, bool(keepdims)), dtype)


@fast(ARG_MAX)
def argmax(input: Operand, axis: Operand = None, output_type: DTypeLike = "int64", name: str | None = None) -> Tensor:
    """Return the position of the first maximum, or of the first NaN, along an axis, which by default is 0.

    >>> ec.argmax([[1, 9, 4], [7, 2, 3]], axis=1).tolist()
    [1, 0]
    """
    axis = 0 if axis is None else axis
    return ARG_MAX(input, axis) if output_type == "int64" else ARG_MAX(input, axis, output_type=output_type)


@fast(ARG_MIN)
def argmin(input: Operand, axis: Operand = None, output_type: DTypeLike = "int64", name: str | None = None) -> Tensor:
    """Return the position of the first minimum, or of the first NaN, along an axis, which by default is 0."""
    axis = 0 if axis is None else axis
    return ARG_MIN(input, axis) if output_type == "int64" else ARG_MIN(input, axis, output_type=output_type)
