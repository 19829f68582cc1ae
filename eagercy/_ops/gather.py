"""Picking rows and elements by index, and the adjoint ops that add them back."""

from __future__ import annotations

from typing import Any

from eagercy._base.typing import Operand
from eagercy._define import batching, batching_indices
from eagercy._define.define import linear_op
from eagercy._ext.dispatch.opdef import OpDef
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.ops import gather as kernels
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import AbstractTensor, Sizes, checked_axis, merge_shapes
from eagercy._ops.basic import RESHAPE, given_shape, shape_of
from eagercy._ops.indexed_slices import IndexedSlices
from eagercy._ops.joining import concat, known_axis
from eagercy.errors import InvalidArgumentError, _BadIndexError

_INDICES = "Tindices: {integer} = int32"
_SHAPE = "Tshape: {index} = int32"


def picked_ints(x: AbstractTensor, indices: AbstractTensor, lowest: int = 0) -> list[int | None] | None:
    """Infer the elements that indices from `lowest` up pick from a small integer vector."""
    if x.ints is None or indices.ints is None or x.rank != 1:
        return None
    return [x.ints[i] if i is not None and lowest <= i < len(x.ints) else None for i in indices.ints]


def _infer_gather(
    x: AbstractTensor, indices: AbstractTensor, axis: AbstractTensor | None = None, *, batch_dims: int = 0
) -> AbstractTensor:
    position = checked_axis(0, x.rank) if axis is None else known_axis(axis, x.rank)
    batch = batch_dims + indices.rank if batch_dims < 0 else batch_dims
    if not 0 <= batch <= min(indices.rank, x.rank - 1 if position is None else position):
        raise InvalidArgumentError(f"Shape {x.shape} and indices {indices.shape} do not share {batch_dims} batch axes")
    if position is None:
        return AbstractTensor((None,) * (x.rank - 1 + indices.rank - batch), x.dtype)
    shared = merge_shapes(x.shape[:batch], indices.shape[:batch])
    sizes = (*shared, *x.shape[batch:position], *indices.shape[batch:], *x.shape[position + 1 :])
    return AbstractTensor(sizes, x.dtype, picked_ints(x, indices))


def _sparse_grad(g: Tensor, out: Tensor, params: Tensor, indices: Tensor) -> IndexedSlices:
    shape = shape_of(params)
    if indices.shape.rank != 1:
        indices = RESHAPE(indices, [-1])
        g = RESHAPE(g, concat([shape_of(indices), shape[1:]], 0))
    return IndexedSlices(g, indices, shape)


# A rule cannot read an axis, so the first axis, whose gradient is sparse, has an op of its own.
GATHER: OpDef = linear_op(
    "Gather",
    inputs=["params: Tparams", "indices: Tindices"],
    outputs=["output: Tparams"],
    attrs=["Tparams: type", _INDICES],
    kernel=kernels.Gather,
    infer=_infer_gather,
    batching=batching_indices.gather,
    grad=_sparse_grad,
)
SLICES_TO_DENSE: OpDef = linear_op(
    "SlicesToDense",
    inputs=["values: T", "indices: Tindices", "dense_shape: Tshape"],
    attrs=["T: {numeric}", _INDICES, _SHAPE],
    kernel=kernels.GatherGrad,
    infer=lambda values, indices, shape: given_shape(shape),
    batching=batching_indices.gather_grad,
    grad=lambda g, out, values, indices, shape: GATHER(g, indices),
)
GATHER_V2: OpDef = linear_op(
    "GatherV2",
    inputs=["params: Tparams", "indices: Tindices", "axis: Taxis"],
    outputs=["output: Tparams"],
    attrs=["batch_dims: int = 0", "Tparams: type", _INDICES, "Taxis: {index} = int32"],
    kernel=kernels.Gather,
    infer=_infer_gather,
    batching=batching_indices.gather,
    grad=lambda g, out, x, indices, axis, **attrs: GATHER_V2_GRAD(g, indices, shape_of(x), axis, **attrs),
)
GATHER_V2_GRAD: OpDef = linear_op(
    "GatherV2Grad",
    inputs=["values: T", "indices: Tindices", "shape: Tshape", "axis: Taxis"],
    attrs=["batch_dims: int = 0", "T: {numeric}", _INDICES, _SHAPE, "Taxis: {index} = int32"],
    kernel=kernels.GatherGrad,
    infer=lambda values, indices, shape, axis, batch_dims: given_shape(shape),
    batching=batching_indices.gather_grad,
    grad=lambda g, out, values, indices, shape, axis, **attrs: GATHER_V2(g, indices, axis, **attrs),
)


def gather(
    params: Operand,
    indices: Operand,
    validate_indices: Any = None,
    axis: Operand = None,
    batch_dims: int = 0,
    name: str | None = None,
) -> Tensor:
    """Pick slices along `axis` by indices that are not negative. The indices are always checked.

    `params` and `indices` share their first `batch_dims` axes, and `axis` is by default the next. The gradient for the
    first axis is an `IndexedSlices`.

    >>> ec.gather([10, 20, 30], [2, 0, 2]).tolist()
    [30, 10, 30]
    """
    if batch_dims:
        if axis is None:
            indices = convert_to_tensor(indices, dtype_hint="int64")
            axis = batch_dims + len(indices.shape) if batch_dims < 0 else batch_dims
        return GATHER_V2(params, indices, axis, batch_dims=batch_dims)
    if axis is None or (type(axis) is int and axis == 0):
        return GATHER(params, indices)
    return GATHER_V2(params, indices, axis)


def gathered_nd_shape(x: AbstractTensor, indices: AbstractTensor, batch_dims: int = 0) -> Sizes | None:
    """Infer the shape of what coordinates pick."""
    if indices.rank <= batch_dims or (indices.shape[-1] or 0) + batch_dims > x.rank:
        raise _BadIndexError(f"Indices of shape {indices.shape} do not fit shape {x.shape}")
    depth = indices.shape[-1]
    return None if depth is None else (*indices.shape[:-1], *x.shape[batch_dims + depth :])


GATHER_ND: OpDef = linear_op(
    "GatherNd",
    inputs=["params: Tparams", "indices: Tindices"],
    outputs=["output: Tparams"],
    attrs=["batch_dims: int = 0", "Tparams: type", _INDICES],
    kernel=kernels.GatherNd,
    infer=gathered_nd_shape,
    batching=batching_indices.gather_nd,
    grad=lambda g, out, x, indices, batch_dims: SCATTER_ND(indices, g, shape_of(x), batch_dims=batch_dims),
)
SCATTER_ND: OpDef = linear_op(
    "ScatterNd",
    inputs=["indices: Tindices", "updates: T", "shape: Tshape"],
    attrs=["batch_dims: int = 0", "T: {numeric, bool}", _INDICES, _SHAPE],
    kernel=kernels.ScatterNd,
    infer=lambda indices, updates, shape, batch_dims: given_shape(shape),
    batching=batching.leading_axis("data1 data shape", batching_indices.one_more_batch_axis),
    grad=lambda g, out, indices, updates, shape, batch_dims: (None, GATHER_ND(g, indices, batch_dims=batch_dims)),
)


def gather_nd(params: Operand, indices: Operand, batch_dims: int = 0, name: str | None = None) -> Tensor:
    """Pick the slices whose coordinates lie along the last axis of `indices`, after `batch_dims` shared axes."""
    return GATHER_ND(params, indices, batch_dims=batch_dims) if batch_dims else GATHER_ND(params, indices)


def scatter_nd(indices: Operand, updates: Operand, shape: Operand, name: str | None = None) -> Tensor:
    """Return zeros of `shape` with `updates` added at the coordinates that lie along the last axis of `indices`."""
    return SCATTER_ND(indices, updates, shape)
