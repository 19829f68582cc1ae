"""Ops that describe and rearrange a tensor."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from eagercy._base.shape import TensorShape
from eagercy._base.typing import DTypeLike, Operand
from eagercy._define import batching
from eagercy._define.attributes import with_attrs
from eagercy._define.define import define_op, linear_op
from eagercy._ext.dispatch.apply import dispatch
from eagercy._ext.dispatch.entry import fast
from eagercy._ext.dispatch.opdef import Op, OpDef, op_def
from eagercy._ext.ops import shaping as kernels
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import AbstractTensor, Sizes, checked_axis, merge_shapes, same_shape
from eagercy._ops.basic import IDENTITY, PACK, RESHAPE, SUM_TO, cast, ones_like, shape_of
from eagercy.errors import InvalidArgumentError

SIZE: OpDef = define_op(
    "Size",
    outputs=["output: out_type"],
    attrs=["T: type", "out_type: {index} = int32"],
    kernel=kernels.Size,
    infer=lambda x, out_type: AbstractTensor((), out_type, [x.shape.num_elements()]),
    batching=batching.of_shape(math.prod),
    differentiable=False,
    kind="shape",
)
RANK: OpDef = define_op(
    "Rank",
    outputs=["output: int32"],
    attrs=["T: type"],
    kernel=kernels.Rank(),
    infer=lambda x: AbstractTensor((), "int32", [x.shape.rank]),
    batching=batching.of_shape(len),
    differentiable=False,
    kind="shape",
)


def size(input: Operand, out_type: DTypeLike = None, name: str | None = None) -> Tensor:
    """Return the number of elements as an int32 scalar, or as `out_type`."""
    return SIZE(input) if out_type is None else SIZE(input, out_type=out_type)


@fast(RANK)
def rank(input: Operand, name: str | None = None) -> Tensor:
    """Return the number of dimensions as an int32 scalar."""
    return RANK(input)


def _infer_ensure_shape(x: AbstractTensor, shape: TensorShape) -> AbstractTensor:
    if not x.shape.is_compatible_with(shape):
        raise InvalidArgumentError(f"The shape {x.shape} is not compatible with the expected {shape}")
    shapes = [each for each in (x.shape, TensorShape(shape)) if each.rank is not None]
    return AbstractTensor(merge_shapes(*shapes) if shapes else None, x.dtype, x.ints)


ENSURE_SHAPE: OpDef = linear_op(
    "EnsureShape",
    attrs=["shape: shape", "T: type"],
    kernel=kernels.EnsureShape(),
    infer=_infer_ensure_shape,
    batching=batching.leading_axis(
        "data", lambda rank, shape: {"shape": shape if TensorShape(shape).rank is None else (None, *shape)}
    ),
    grad=lambda g, out, x, shape: g,
    kind="reshape",
)


def ensure_shape(x: Operand, shape: Iterable[Any] | None, name: str | None = None) -> Tensor:
    """Return `x` after checking its shape, in which None matches any size. A trace then knows that shape."""
    return ENSURE_SHAPE(x, shape=TensorShape(shape))


def _infer_squeeze(x: AbstractTensor, squeeze_dims: tuple[int, ...]) -> AbstractTensor | None:
    if not squeeze_dims:
        return None if None in tuple(x.shape) else AbstractTensor([n for n in x.shape if n != 1], x.dtype, x.ints)
    axes = {checked_axis(axis, x.rank) for axis in squeeze_dims}
    if any(x.shape[axis] not in (1, None) for axis in axes):
        raise InvalidArgumentError(f"Cannot squeeze the axes {list(squeeze_dims)} of shape {x.shape}")
    return AbstractTensor([n for i, n in enumerate(x.shape) if i not in axes], x.dtype, x.ints)


def _batch_squeeze(op: Op, inputs: list[Tensor], batched: list[bool], size: Any) -> Any:
    rank, shape = batching.example_rank(inputs[0], True), tuple(inputs[0].shape)[1:]
    batching.require(op._attrs["squeeze_dims"] or None not in shape)
    axes = op._attrs["squeeze_dims"] or [axis for axis in range(rank) if shape[axis] == 1]
    if not axes:
        return IDENTITY(inputs[0])
    return dispatch(with_attrs(op, squeeze_dims=[batching.shifted(axis, rank) for axis in axes]), inputs)


SQUEEZE: OpDef = linear_op(
    "Squeeze",
    attrs=["T: type", "squeeze_dims: list(int) = []"],
    kernel=kernels.Squeeze,
    infer=_infer_squeeze,
    batching=_batch_squeeze,
    grad=lambda g, out, x, squeeze_dims: RESHAPE(g, shape_of(x)),
    kind="reshape",
)


@fast(SQUEEZE)
def squeeze(input: Operand, axis: Any = None, name: str | None = None) -> Tensor:
    """Remove the axes `axis`, which must have size 1, or every axis of size 1.

    >>> ec.squeeze([[[1], [2]]]).tolist()
    [1, 2]
    """
    if axis is None:
        return SQUEEZE(input)
    several = isinstance(axis, list | tuple) or getattr(axis, "ndim", 0) > 0
    return SQUEEZE(input, squeeze_dims=list(axis) if several else [axis])


def _infer_transpose(x: AbstractTensor, perm: AbstractTensor | None = None) -> Sizes:
    if perm is None:
        return tuple(x.shape)[::-1]
    if perm.ints is None or x.shape.rank is None:
        return (None,) * (x.rank if perm.ints is None else len(perm.ints))
    axes = [checked_axis(axis, x.rank) for axis in perm.ints if axis is not None]
    if len(perm.ints) != x.rank or len(set(axes)) != len(axes):
        raise InvalidArgumentError(f"{list(perm.ints)} does not list each axis of shape {x.shape}")
    return tuple(None if axis is None else x.shape[axis] for axis in perm.ints)


def _batch_transpose(op: Op, inputs: list[Tensor], batched: list[bool], size: Any) -> Any:
    batching.require(not any(batched[1:]))
    rank = batching.example_rank(inputs[0], True)
    order = batching.entries(inputs[1]) if len(inputs) > 1 else range(rank)[::-1]
    batching.require(all(type(axis) is int for axis in order))
    return dispatch(op, [inputs[0], batching.vector_of([0, *(batching.shifted(axis, rank) for axis in order)])])


TRANSPOSE: OpDef = linear_op(
    "Transpose",
    inputs=["x: T", "perm: Tperm?"],
    outputs=["y: T"],
    attrs=["T: type", "Tperm: {index} = int32"],
    kernel=kernels.Transpose(),
    infer=_infer_transpose,
    batching=_batch_transpose,
    grad=lambda g, out, x, *perm: TRANSPOSE(g, *map(INVERT_PERMUTATION, perm)),
)
INVERT_PERMUTATION: OpDef = define_op(
    "InvertPermutation",
    inputs=["x: T"],
    outputs=["y: T"],
    attrs=["T: {index} = int32"],
    kernel=kernels.InvertPermutation(),
    infer=same_shape,
    batching=batching.per_example,
    differentiable=False,
)


@fast(TRANSPOSE)
def transpose(a: Operand, perm: Operand = None, conjugate: bool = False, name: str | None = None) -> Tensor:
    """Reorder the axes, so that axis `i` of the result is axis `perm[i]` of `a`. By default, reverse them.

    >>> ec.transpose([[1, 2, 3], [4, 5, 6]]).tolist()
    [[1, 4], [2, 5], [3, 6]]
    """
    result = TRANSPOSE(a) if perm is None else TRANSPOSE(a, perm)
    return op_def("Conj")(result) if conjugate and result.dtype.is_complex else result


def invert_permutation(x: Operand, name: str | None = None) -> Tensor:
    """Return the permutation that undoes `x`."""
    return INVERT_PERMUTATION(x)


REVERSE: OpDef = linear_op(
    "ReverseV2",
    inputs=["tensor: T", "axis: Tidx"],
    attrs=["T: type", "Tidx: {index} = int32"],
    kernel=kernels.Reverse(),
    infer=same_shape,
    batching=batching.leading_axis("data axis"),
    grad=lambda g, out, x, axis: REVERSE(g, axis),
)
ROLL: OpDef = linear_op(
    "Roll",
    inputs=["input: T", "shift: Tshift", "axis: Taxis"],
    attrs=["T: type", "Tshift: {index} = int32", "Taxis: {index} = int32"],
    kernel=kernels.Roll(),
    infer=same_shape,
    batching=batching.leading_axis("data shared axis"),
    grad=lambda g, out, x, shift, axis: ROLL(g, -cast(shift, "int64"), axis),
)


def reverse(tensor: Operand, axis: Operand, name: str | None = None) -> Tensor:
    """Reverse the order of the elements along the axes `axis`."""
    return REVERSE(tensor, axis)


def roll(input: Operand, shift: Operand, axis: Operand, name: str | None = None) -> Tensor:
    """Move the elements `shift` places along `axis`, wrapping around. Both may be lists of one length."""
    return ROLL(input, shift, axis)


def _infer_tile(x: AbstractTensor, multiples: AbstractTensor) -> Sizes:
    times = (None,) * x.rank if multiples.ints is None else multiples.ints
    if x.shape.rank not in (None, len(times)) or any(n is not None and n < 0 for n in times):
        raise InvalidArgumentError(f"Cannot tile shape {x.shape} by the multiples {times}")
    return tuple(None if n is None or x.shape[i] is None else n * x.shape[i] for i, n in enumerate(times))


def _tile_grad(g: Tensor, out: Tensor, x: Tensor, multiples: Tensor) -> Tensor:
    sizes = shape_of(x)

    def interleaved_with_sizes(counts: Tensor) -> Tensor:
        return RESHAPE(PACK([counts, sizes], axis=1), [-1])

    tiles = RESHAPE(g, interleaved_with_sizes(RESHAPE(cast(multiples, "int64"), [-1])))
    return RESHAPE(SUM_TO(tiles, interleaved_with_sizes(ones_like(sizes))), sizes)


TILE: OpDef = linear_op(
    "Tile",
    inputs=["input: T", "multiples: Tmultiples"],
    attrs=["T: type", "Tmultiples: {index} = int32"],
    kernel=kernels.Tile(),
    infer=_infer_tile,
    batching=batching.leading_axis("data multiples"),
    grad=_tile_grad,
)


def tile(input: Operand, multiples: Operand, name: str | None = None) -> Tensor:
    """Repeat the whole of `input` `multiples[i]` times along each axis `i`.

    >>> ec.tile([[1, 2]], [2, 2]).tolist()
    [[1, 2, 1, 2], [1, 2, 1, 2]]
    """
    return TILE(input, multiples)
