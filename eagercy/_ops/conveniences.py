"""Small functions of TensorFlow's that are a few other ops: masks, counts and shapes."""

from __future__ import annotations

from typing import Any, NamedTuple

from eagercy._base.shape import TensorShape
from eagercy._base.typing import DTypeLike, Operand
from eagercy._ext.batch.level import Batched
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.value.tensor import Tensor, VariableBase, proxy_of
from eagercy._graph.inference import Symbol, broadcast_shapes
from eagercy._ops import sequences
from eagercy._ops.basic import cast, ones_like, reshape, stack
from eagercy._ops.gather import scatter_nd
from eagercy._ops.norms import euclidean_norm
from eagercy._ops.reductions import reduce_max
from eagercy._ops.scipy_special.gamma import lbeta  # noqa: F401  (Released pickles look for it here.)
from eagercy._ops.segments import unsorted_segment_sum
from eagercy._ops.selection import maximum, minimum
from eagercy._ops.shaping import size
from eagercy._ops.sorting import unique
from eagercy.errors import UnimplementedError


class UniqueWithCounts(NamedTuple):
    """The distinct values, the place of each element among them, and how often each occurs."""

    y: Tensor
    idx: Tensor
    count: Tensor  # type: ignore[assignment]


def unique_with_counts(x: Operand, out_idx: DTypeLike = "int32", name: str | None = None) -> UniqueWithCounts:
    """Return what `unique` does, and how often each value occurs."""
    y, idx = unique(x, out_idx)
    return UniqueWithCounts(y, idx, unsorted_segment_sum(ones_like(idx), idx, size(y)))


def sequence_mask(
    lengths: Operand, maxlen: Operand = None, dtype: DTypeLike = "bool", name: str | None = None
) -> Tensor:
    """Return a mask with a new last axis, true in the first `lengths` of `maxlen` places, by default the longest."""
    lengths = cast(lengths, "int64")
    count = maximum(reduce_max(lengths), 0) if maxlen is None else cast(maxlen, "int64")
    return cast(sequences.range(count) < lengths[..., None], dtype)


def _scatter_sum(indices: list[Tensor], weights: Tensor, sizes: list[Tensor]) -> Tensor:
    # Unlike a segment sum, this refuses a negative place.
    return scatter_nd(stack([reshape(each, [-1]) for each in indices], 1), reshape(weights, [-1]), stack(sizes))


def bincount(
    arr: Operand,
    weights: Operand = None,
    minlength: Operand = None,
    maxlength: Operand = None,
    dtype: DTypeLike = "int32",
    name: str | None = None,
    axis: int | None = None,
    binary_output: bool = False,
) -> Tensor:
    """Count each integer from 0 up, or sum its `weights`. Those from `maxlength` up are left out."""
    if axis not in (None, 0):
        raise UnimplementedError(f"bincount counts over all elements, so axis cannot be {axis}")
    if binary_output and weights is not None:
        raise ValueError("Give either weights or binary_output, not both")
    values = convert_to_tensor(arr, dtype_hint="int64")
    weights = ones_like(values, dtype) if weights is None else convert_to_tensor(weights)
    weights.shape.assert_is_compatible_with(values.shape)
    length = maximum(reduce_max(values), -1) + 1
    length = length if minlength is None else maximum(length, minlength)
    length = length if maxlength is None else minimum(length, maxlength)
    counts = _scatter_sum([minimum(values, length)], weights, [length + 1])[:-1]
    return minimum(counts, 1) if binary_output else counts


def confusion_matrix(
    labels: Operand,
    predictions: Operand,
    num_classes: Operand = None,
    weights: Operand = None,
    dtype: DTypeLike = "int32",
    name: str | None = None,
) -> Tensor:
    """Count the pairs of a label, which picks the row, and a prediction, or sum their `weights`."""
    indices = [cast(labels, "int64"), cast(predictions, "int64")]
    classes = reduce_max(indices) + 1 if num_classes is None else cast(num_classes, "int64")
    return _scatter_sum(
        indices, ones_like(indices[0], dtype) if weights is None else cast(weights, dtype), [classes] * 2
    )


def reduce_euclidean_norm(
    input_tensor: Operand, axis: Operand = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """Return the root of the sum of squared magnitudes over any axes, in the input's dtype."""
    x = convert_to_tensor(input_tensor)
    return cast(euclidean_norm(cast(x, "float64") if x.dtype.is_integer else x, axis, keepdims), x.dtype)


def broadcast_static_shape(shape_x: Any, shape_y: Any) -> TensorShape:
    """Return the shape to which two shapes broadcast, as far as it is known."""
    x, y = TensorShape(shape_x), TensorShape(shape_y)
    return TensorShape(None if x.rank is None or y.rank is None else broadcast_shapes(x, y))


def get_static_value(tensor: Any, partial: bool = False) -> Any:
    """Return a tensor's value as NumPy has it, or None for a variable or a traced value. Anything else is returned."""
    if not isinstance(tensor, Tensor):
        return None if isinstance(tensor, VariableBase) else tensor
    return None if isinstance(proxy_of(tensor), Symbol | Batched) else tensor.numpy()
