"""Concatenating and splitting."""

from __future__ import annotations

from typing import Any

from eagercy._base.typing import Operand
from eagercy._define import batching
from eagercy._define.define import linear_op
from eagercy._ext.autodiff import list_derivatives
from eagercy._ext.dispatch.opdef import OpDef
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.ops import shaping as kernels
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import AbstractTensor, Sizes, checked_axis, merge_shapes
from eagercy._ops.basic import given_shape, identity, shape_of
from eagercy.errors import InvalidArgumentError


def known_axis(axis: AbstractTensor, rank: int) -> int | None:
    """Return the position of the axis that a scalar input names, or None if its value is not known."""
    if axis.only_int is None:
        return 0 if rank == 1 else None
    return checked_axis(axis.only_int, rank)


def _resized(shape: Sizes, axis: int | None, size: int | None) -> Sizes:
    return (None,) * len(shape) if axis is None else (*shape[:axis], size, *shape[axis + 1 :])


def _infer_concat(values: list[AbstractTensor], axis: AbstractTensor) -> AbstractTensor:
    shapes = [x.shape for x in values if x.shape.rank is not None] or [values[0].shape]
    if not len(shapes[0]) or len(set(map(len, shapes))) > 1:
        raise InvalidArgumentError(f"Cannot concatenate the shapes {' and '.join(map(str, shapes))}")
    position = known_axis(axis, len(shapes[0]))
    lengths = [None if position is None else x.shape[position] for x in values]
    others = merge_shapes(*(_resized(shape, position, None) for shape in shapes))
    # A known result is folded, and an axis that is not known yet would then never be checked.
    is_constant = position == 0 and axis.ints in ((0,), (-1,)) and all(x.ints is not None for x in values)
    ints = [i for x in values for i in x.ints or ()] if is_constant else None
    return AbstractTensor(_resized(others, position, None if None in lengths else sum(lengths)), values[0].dtype, ints)  # type: ignore[arg-type]


def _infer_split(axis: AbstractTensor, x: AbstractTensor, num_split: int) -> list[Sizes]:
    position = known_axis(axis, x.rank)
    length = None if position is None else x.shape[position]
    if length is not None and length % num_split:
        raise InvalidArgumentError(f"Cannot split axis {position} of shape {x.shape} into {num_split} equal parts")
    return [_resized(x.shape, position, None if length is None else length // num_split)] * num_split


def _infer_split_by_sizes(
    x: AbstractTensor, size_splits: AbstractTensor, axis: AbstractTensor, num_split: int
) -> list[Sizes]:
    position = known_axis(axis, x.rank)
    sizes: Sizes = size_splits.ints or (None,) * num_split
    length = None if position is None or None in sizes else x.shape[position]
    parts = [(None if length is None else length - sum(sizes) - 1) if size == -1 else size for size in sizes]
    if any(size is not None and size < 0 for size in parts) or (length is not None and sum(parts) != length):  # type: ignore[arg-type]
        raise InvalidArgumentError(f"Cannot split axis {position} of shape {x.shape} into the sizes {list(sizes)}")
    return [_resized(x.shape, position, size) for size in parts]


CONCAT: OpDef = linear_op(
    "ConcatV2",
    inputs=["values: N * T", "axis: Tidx"],
    attrs=["N: int", "T: type", "Tidx: {index} = int32"],
    kernel=kernels.Concat(),
    infer=_infer_concat,
    batching=batching.leading_axis("data axis"),
    grad=lambda g, out, values, axis: (SPLIT_LIKE(g, axis, [shape_of(x) for x in values]), None),
    list_derivative=list_derivatives.Joined,
)
SPLIT_LIKE: Any = linear_op(
    "SplitLike",
    inputs=["value: T", "axis: Tidx", "shapes: N * Tshape"],
    outputs=["output: N * T"],
    attrs=["N: int", "T: type", "Tidx: {index} = int32", "Tshape: {index} = int32"],
    kernel=kernels.SplitLike(),
    infer=lambda x, axis, shapes: [given_shape(shape) for shape in shapes],
    batching=batching.leading_axis("data axis shape"),
    grad=lambda g, out, x, axis, shapes: (CONCAT(g, axis), None, None),
    list_derivative=list_derivatives.Parted,
)
SPLIT: Any = linear_op(
    "Split",
    inputs=["axis: Tidx", "value: T"],
    outputs=["output: num_split * T"],
    attrs=["num_split: int", "T: type", "Tidx: {index} = int32"],
    kernel=kernels.Split,
    infer=_infer_split,
    batching=batching.leading_axis("axis data"),
    grad=lambda g, out, axis, x, num_split: (None, CONCAT(g, axis)),
    list_derivative=list_derivatives.Parted,
)
SPLIT_V: Any = linear_op(
    "SplitV",
    inputs=["value: T", "size_splits: Tlen", "axis: Tidx"],
    outputs=["output: num_split * T"],
    attrs=["num_split: int", "T: type", "Tlen: {index} = int32", "Tidx: {index} = int32"],
    kernel=kernels.SplitV,
    infer=_infer_split_by_sizes,
    batching=batching.leading_axis("data shared axis"),
    grad=lambda g, out, x, sizes, axis, num_split: CONCAT(g, axis),
    list_derivative=list_derivatives.Parted,
)


def concat(values: Operand, axis: Operand, name: str | None = None) -> Tensor:
    """Join tensors along an existing axis, the only one on which their shapes may differ.

    >>> ec.concat([[1, 2], [3]], axis=0).tolist()
    [1, 2, 3]
    """
    if not isinstance(values, list | tuple):
        return identity(values)
    return kernels.concat(CONCAT, values, axis)


def split(
    value: Operand, num_or_size_splits: Operand, axis: Operand = 0, num: int | None = None, name: str | None = None
) -> list[Tensor]:
    """Cut a tensor along an axis into a number of equal parts, or into parts of given sizes, one of which may be -1.

    `num`, the number of parts, is needed only if the length of the sizes is not known.

    >>> [part.tolist() for part in ec.split(ec.range(5), [2, 3])]
    [[0, 1], [2, 3, 4]]
    """
    sizes = None if type(num_or_size_splits) is int else convert_to_tensor(num_or_size_splits)
    if sizes is None or sizes.shape.rank == 0:
        return list(SPLIT(axis, value, num_split=num_or_size_splits))
    num = sizes.shape[0] if num is None else num
    if num is None:
        raise InvalidArgumentError(f"The sizes have shape {sizes.shape}, of no known length; give num [Op:SplitV]")
    return list(SPLIT_V(value, sizes, axis, num_split=num))
