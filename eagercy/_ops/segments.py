"""Reductions over the slices that share a segment id."""

from __future__ import annotations

from typing import Any

from eagercy._base.typing import Operand
from eagercy._define import batching
from eagercy._define.define import define_op, linear_op
from eagercy._ext.dispatch.opdef import OpDef
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.ops import segment as kernels
from eagercy._ext.value.tensor import Tensor, is_inexact
from eagercy._graph.inference import AbstractTensor, Sizes
from eagercy._ops.arithmetic import DIV_NO_NAN, ZERO_MUL
from eagercy._ops.basic import cast, given_shape, ones_like, reshape, shape_of, unstack
from eagercy._ops.exponential import RSQRT
from eagercy._ops.gather import GATHER, GATHER_V2
from eagercy._ops.joining import concat
from eagercy._ops.reductions import widened
from eagercy._ops.selection import maximum
from eagercy.errors import _BadTypeError

_IDS = "Tindices: {index} = int32"


def _segmented_shape(data: AbstractTensor, ids: AbstractTensor, count: AbstractTensor | None = None) -> Sizes:
    if count is None:
        last = None if ids.ints is None else ids.ints[-1] if ids.ints else -1
        return (None if last is None or last < -1 else last + 1, *tuple(data.shape)[1:])
    return (*(given_shape(count) if count.ints else (None,)), *tuple(data.shape)[ids.rank :])


def leading_size(x: Tensor) -> Tensor:
    """Return the size of the first axis, for a rule, in which the rank is known."""
    return unstack(shape_of(x), x.ndim)[0]


def _extremum_shares(x: Tensor, out: Tensor, ids: Tensor) -> Tensor:
    """Return 1 / k for each of the k entries that reach their segment's extremum, or that are NaN."""
    ties = cast((x == SEGMENT_SPREAD(out, ids)) | (x != x), "float64" if x.dtype.size == 8 else "float32")
    counts = SEGMENT_SPREAD(UNSORTED_SUM(ties, ids, leading_size(out)), ids)
    return cast(DIV_NO_NAN(ties, counts), x.dtype)


def _linear_rule(mean: bool) -> dict[str, Any]:
    return {"grad": lambda g, out, x, ids, *_: SEGMENT_SPREAD(g, ids, mean=mean), "linear": True}


_EXTREMUM_RULE = {"grad": lambda g, out, x, ids, *_: ZERO_MUL(SEGMENT_SPREAD(g, ids), _extremum_shares(x, out, ids))}


def _sorted_and_unsorted(name: str, dtypes: str, rule: dict[str, Any]) -> list[OpDef]:
    return [
        define_op(
            f"{prefix}Segment{name}",
            inputs=["data: T", "segment_ids: Tindices", *(["num_segments: Tnumsegments"] if prefix else [])],
            attrs=[f"T: {{{dtypes}}}", _IDS, *(["Tnumsegments: {index} = int32"] if prefix else [])],
            kernel=kernels.SegmentReduce(),
            infer=_segmented_shape,
            batching=batching.trailing_axis,
            **rule,
        )
        for prefix in ("", "Unsorted")
    ]


SORTED_SUM, UNSORTED_SUM = _sorted_and_unsorted("Sum", "numeric", _linear_rule(mean=False))
SORTED_MEAN, UNSORTED_MEAN = _sorted_and_unsorted("Mean", "numeric", _linear_rule(mean=True))
SORTED_MAX, UNSORTED_MAX = _sorted_and_unsorted("Max", "real", _EXTREMUM_RULE)
SORTED_MIN, UNSORTED_MIN = _sorted_and_unsorted("Min", "real", _EXTREMUM_RULE)
SEGMENT_SPREAD: OpDef = linear_op(
    "SegmentSpread",
    inputs=["data: T", "segment_ids: Tindices"],
    attrs=["mean: bool = False", "T: {inexact}", _IDS],
    kernel=kernels.SegmentSpread,
    infer=lambda x, ids, mean: (*ids.shape, *tuple(x.shape)[1:]),
    batching=batching.trailing_axis,
    grad=lambda g, out, x, ids, mean: (UNSORTED_MEAN if mean else UNSORTED_SUM)(g, ids, leading_size(x)),
)


def segment_sum(data: Operand, segment_ids: Operand, name: str | None = None) -> Tensor:
    """Sum the rows that share an id. The ids must be sorted, and a segment with no rows gives 0."""
    return SORTED_SUM(data, segment_ids)


def segment_mean(data: Operand, segment_ids: Operand, name: str | None = None) -> Tensor:
    """Average the rows that share an id. The ids must be sorted, and a segment with no rows gives 0."""
    return SORTED_MEAN(data, segment_ids)


def segment_max(data: Operand, segment_ids: Operand, name: str | None = None) -> Tensor:
    """Take the maximum of the rows that share an id. The ids must be sorted, and a segment with no rows gives 0."""
    return SORTED_MAX(data, segment_ids)


def segment_min(data: Operand, segment_ids: Operand, name: str | None = None) -> Tensor:
    """Take the minimum of the rows that share an id. The ids must be sorted, and a segment with no rows gives 0."""
    return SORTED_MIN(data, segment_ids)


def unsorted_segment_sum(data: Operand, segment_ids: Operand, num_segments: Operand, name: str | None = None) -> Tensor:
    """Sum the slices that share an id, dropping negative ids. A segment with none gives 0."""
    return UNSORTED_SUM(data, segment_ids, num_segments)


def unsorted_segment_mean(
    data: Operand, segment_ids: Operand, num_segments: Operand, name: str | None = None
) -> Tensor:
    """Average the slices that share an id, dropping negative ids. A segment with none gives 0.

    Integers give floats, as they do in `divide`.
    """
    x = convert_to_tensor(data)
    if x.dtype.is_integer:
        x = cast(x, "float32" if x.dtype.size <= 2 else "float64")
    return UNSORTED_MEAN(x, segment_ids, num_segments)


def unsorted_segment_max(data: Operand, segment_ids: Operand, num_segments: Operand, name: str | None = None) -> Tensor:
    """Take the maximum of the slices of each id that is not negative. An empty segment gives `dtype.min`."""
    return UNSORTED_MAX(data, segment_ids, num_segments)


def unsorted_segment_min(data: Operand, segment_ids: Operand, num_segments: Operand, name: str | None = None) -> Tensor:
    """Take the minimum of the slices of each id that is not negative. An empty segment gives `dtype.max`."""
    return UNSORTED_MIN(data, segment_ids, num_segments)


def _divide_by_sqrt_count(totals: Tensor, ids: Operand) -> Tensor:
    """Divide each segment's total by the square root of its size."""
    wide = "float64" if totals.dtype.real_dtype.size == 8 else "float32"
    shape = shape_of(totals)
    counts = UNSORTED_SUM(ones_like(ids, wide), ids, shape[0])
    factors = cast(RSQRT(maximum(counts, 1)), totals.dtype)
    return totals * reshape(factors, concat([shape[:1], ones_like(shape[1:])], 0))


def unsorted_segment_sqrt_n(
    data: Operand, segment_ids: Operand, num_segments: Operand, name: str | None = None
) -> Tensor:
    """Return `unsorted_segment_sum` divided by the square root of each segment's size."""
    x = _inexact(data)
    return cast(_divide_by_sqrt_count(UNSORTED_SUM(widened(x), segment_ids, num_segments), segment_ids), x.dtype)


def _inexact(data: Operand) -> Tensor:
    x = convert_to_tensor(data)
    if not is_inexact(x):
        raise _BadTypeError(f"The data must be floating-point or complex, not {x.dtype.name} [Op:SegmentSqrtN]")
    return x


def _sparse(
    ops: tuple[OpDef, OpDef],
    data: Operand,
    indices: Operand,
    ids: Operand,
    count: Operand,
    sparse: bool,
    widens: bool = False,
) -> Tensor:
    rows = GATHER(data, indices) if sparse else GATHER_V2(data, indices, 0)
    rows = widened(rows) if widens else rows
    return ops[0](rows, ids) if count is None else ops[1](rows, ids, count)


def sparse_segment_sum(
    data: Operand,
    indices: Operand,
    segment_ids: Operand,
    num_segments: Operand = None,
    name: str | None = None,
    sparse_gradient: bool = False,
) -> Tensor:
    """Sum the rows `data[indices]` that share an id. Without `num_segments` the ids must be sorted.

    The gradient is `IndexedSlices` if `sparse_gradient`, and otherwise dense.
    """
    return _sparse((SORTED_SUM, UNSORTED_SUM), data, indices, segment_ids, num_segments, sparse_gradient)


def sparse_segment_mean(
    data: Operand,
    indices: Operand,
    segment_ids: Operand,
    num_segments: Operand = None,
    name: str | None = None,
    sparse_gradient: bool = False,
) -> Tensor:
    """Average the rows that `sparse.segment_sum` would sum."""
    return _sparse((SORTED_MEAN, UNSORTED_MEAN), data, indices, segment_ids, num_segments, sparse_gradient)


def sparse_segment_sqrt_n(
    data: Operand,
    indices: Operand,
    segment_ids: Operand,
    num_segments: Operand = None,
    name: str | None = None,
    sparse_gradient: bool = False,
) -> Tensor:
    """Return `sparse.segment_sum` divided by the square root of each segment's size."""
    x = _inexact(data)
    totals = _sparse((SORTED_SUM, UNSORTED_SUM), x, indices, segment_ids, num_segments, sparse_gradient, widens=True)
    return cast(_divide_by_sqrt_count(totals, segment_ids), x.dtype)
