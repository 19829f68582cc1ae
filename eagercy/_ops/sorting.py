"""Sorting, searching and distinct values. NaN counts as the largest value, and equal values keep their order."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from eagercy._base.typing import DTypeLike, Operand
from eagercy._define import batching
from eagercy._define.define import define_op, linear_op
from eagercy._ext.dispatch.apply import dispatch
from eagercy._ext.dispatch.entry import fast
from eagercy._ext.dispatch.opdef import Op, OpDef
from eagercy._ext.ops import sort as kernels
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import AbstractTensor, Sizes, same_shape
from eagercy._ops.basic import given_shape, shape_of
from eagercy._ops.reductions import INDEX
from eagercy._ops.segments import SEGMENT_SPREAD, UNSORTED_MEAN, leading_size
from eagercy.errors import InvalidArgumentError


class TopK(NamedTuple):
    """The result of `top_k`."""

    values: Tensor
    indices: Tensor


class Unique(NamedTuple):
    """The result of `unique`."""

    y: Tensor
    idx: Tensor


PICK = linear_op(
    "PickAlongAxis",
    inputs=["input: T", "indices: Tindices", "axis: Tidx"],
    attrs=["T: {floating}", "Tindices: {index} = int32", INDEX],
    kernel=kernels.Reorder(),
    infer=lambda x, indices, axis: indices.shape,
    batching=batching.leading_axis("data data axis"),
    grad=lambda g, out, x, indices, axis: PLACE(g, indices, axis, shape_of(x)),
)
PLACE: OpDef = linear_op(
    "PlaceAlongAxis",
    inputs=["input: T", "indices: Tindices", "axis: Tidx", "shape: Tshape"],
    attrs=["T: {floating}", "Tindices: {index} = int32", INDEX, "Tshape: {index} = int32"],
    kernel=kernels.Reorder(),
    infer=lambda x, indices, axis, shape: given_shape(shape),
    batching=batching.leading_axis("data data axis shape"),
    grad=lambda g, out, x, indices, axis, shape: PICK(g, indices, axis),
)
ARG_SORT = define_op(
    "ArgSort",
    inputs=["values: T", "axis: Tidx"],
    outputs=["output: out_type"],
    attrs=["descending: bool = False", "T: {real, bool, string}", INDEX, "out_type: {index} = int32"],
    kernel=kernels.ArgSort,
    infer=same_shape,
    batching=batching.leading_axis("data axis"),
    differentiable=False,
)
SORT = define_op(
    "Sort",
    inputs=["values: T", "axis: Tidx"],
    attrs=["descending: bool = False", "T: {real, bool, string}", INDEX],
    kernel=kernels.Sort,
    infer=same_shape,
    batching=batching.leading_axis("data axis"),
    grad=lambda g, out, x, axis, **order: PLACE(g, ARG_SORT(x, axis, out_type="int64", **order), axis, shape_of(x)),
    jvp=lambda t, out, x, axis, **order: PICK(t[0], ARG_SORT(x, axis, out_type="int64", **order), axis),
)


def _top_shapes(x: AbstractTensor, k: AbstractTensor, **_: Any) -> list[Sizes]:
    return [(*tuple(x.shape)[:-1], given_shape(k)[0] if k.ints else None)] * 2


TOP_K: Any = define_op(
    "TopKV2",
    inputs=["input: T", "k: Tk"],
    outputs=["values: T", "indices: index_type"],
    attrs=["sorted: bool = True", "T: {real}", "Tk: {index} = int32", "index_type: {index} = int32"],
    kernel=kernels.TopK,
    infer=_top_shapes,
    batching=batching.leading_axis("data1 shared"),
    grad=lambda g, out, x, k, **_: PLACE(g[0], out[1], -1, shape_of(x)),
    jvp=lambda t, out, x, k, **_: [PICK(t[0], out[1], -1), None],
)


def _batch_search(op: Op, inputs: list[Tensor], batched: list[bool], size: Any) -> Any:
    sequence, values = inputs
    if batching.example_rank(sequence, batched[0]) != 1:
        batching.require(batching.example_rank(sequence, batched[0]) == batching.example_rank(values, batched[1]))
        return batching.leading_axis("data1 data1")(op, inputs, batched, size)
    if not batched[0]:
        return dispatch(op, inputs)
    shape = batching.sizes(values)[batched[1] :]
    rows = batching.reshape(batching.with_batch(values, batched[1], size), [size, math.prod(shape)])
    return batching.reshape(dispatch(op, [sequence, rows]), [size, *shape])


SEARCH_SORTED = define_op(
    "SearchSorted",
    inputs=["sorted_inputs: T", "values: T"],
    outputs=["output: out_type"],
    attrs=["side: {'left', 'right'} = 'left'", "T: {real}", "out_type: {index} = int32"],
    kernel=kernels.SearchSorted,
    infer=lambda sequence, values, **_: values.shape,
    batching=_batch_search,
    differentiable=False,
)
UNIQUE: Any = define_op(
    "Unique",
    inputs=["x: T"],
    outputs=["y: T", "idx: out_idx"],
    attrs=["T: type", "out_idx: {index} = int32"],
    kernel=kernels.unique,
    numpy=True,
    infer=lambda x, out_idx: [(None,), (x.shape[0] if x.shape.rank else None,)],
    batching=batching.per_example,
    grad=lambda g, out, x, out_idx: SEGMENT_SPREAD(g[0], out[1], mean=True),
    jvp=lambda t, out, x, out_idx: [UNSORTED_MEAN(t[0], out[1], leading_size(out[0])), None],
)


def _is_descending(direction: str) -> bool:
    if direction not in ("ASCENDING", "DESCENDING"):
        raise InvalidArgumentError(f"direction must be 'ASCENDING' or 'DESCENDING', not {direction!r}")
    return direction == "DESCENDING"


@fast(SORT)
def sort(values: Operand, axis: Operand = -1, direction: str = "ASCENDING", name: str | None = None) -> Tensor:
    """Sort along an axis, in the `direction` "ASCENDING" or "DESCENDING". The gradient follows each element.

    >>> ec.sort([3, 1, 2], direction="DESCENDING").tolist()
    [3, 2, 1]
    """
    return SORT(values, axis, descending=True) if _is_descending(direction) else SORT(values, axis)


@fast(ARG_SORT)
def argsort(
    values: Operand, axis: Operand = -1, direction: str = "ASCENDING", stable: bool = False, name: str | None = None
) -> Tensor:
    """Return the int32 positions that would sort along an axis. The sort is stable, whatever `stable` says."""
    return ARG_SORT(values, axis, descending=True) if _is_descending(direction) else ARG_SORT(values, axis)


def top_k(
    input: Operand, k: Operand = 1, sorted: bool = True, index_type: DTypeLike = "int32", name: str | None = None
) -> TopK:
    """Return the `k` largest `values` along the last axis, largest first, and their `indices`.

    >>> values, indices = ec.math.top_k([1, 9, 4], k=2)
    >>> values.tolist(), indices.tolist()
    ([9, 4], [1, 2])
    """
    return TopK(*(TOP_K(input, k) if index_type == "int32" else TOP_K(input, k, index_type=index_type)))


def searchsorted(
    sorted_sequence: Operand,
    values: Operand,
    side: str = "left",
    out_type: DTypeLike = "int32",
    name: str | None = None,
) -> Tensor:
    """Return where each value would go in the same row of `sorted_sequence`: before its equals, or to their "right"."""
    return SEARCH_SORTED(sorted_sequence, values, side=side, out_type=out_type)


def unique(x: Operand, out_idx: DTypeLike = "int32", name: str | None = None) -> Unique:
    """Return a vector's distinct elements `y`, in order of first appearance, and `idx` such that `y[idx]` is `x`."""
    return Unique(*UNIQUE(x, out_idx=out_idx))
