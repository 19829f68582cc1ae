"""The batching rules of ops that pick or place elements by index. See `batching.py` for the form of a rule."""

from __future__ import annotations

from typing import Any

from eagercy._define.attributes import with_attrs
from eagercy._define.batching import (
    entries,
    example_rank,
    known_entries,
    leading_axis,
    move_axis,
    require,
    reshape,
    shifted,
    sizes,
    vector_of,
    with_batch,
    with_example_rank,
)
from eagercy._ext.dispatch.apply import dispatch
from eagercy._ext.dispatch.opdef import Op, op_def, prepare
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.value.tensor import Tensor


def _example_numbers(size: Any, rank: int) -> Tensor:
    """Return each example's number, as a batched input of this rank."""
    return reshape(op_def("Range")(0, size, 1, Tidx="int64"), [size, *[1] * rank])


def one_more_batch_axis(rank: int, batch_dims: int) -> dict[str, int]:
    """Return the attributes of a gather or scatter whose inputs share one more leading axis."""
    require(batch_dims >= 0)
    return {"batch_dims": batch_dims + 1}


_gather_alike = leading_axis("data1 data axis", one_more_batch_axis)
_gather_by_shared = leading_axis("data1 shared axis")
_gather_nd_alike = leading_axis("data data1", one_more_batch_axis)


def gather(op: Op, inputs: list[Tensor], batched: list[bool], size: Any) -> Any:
    """The rule of `Gather` and `GatherV2`. Shared values or indices are never repeated."""
    if len(inputs) == 2:
        if not batched[0]:
            return dispatch(op, inputs)
        op, inputs, batched = prepare("GatherV2"), [*inputs, convert_to_tensor(0)], [*batched, False]
    if op._attrs["batch_dims"] < 0:
        batch_dims = op._attrs["batch_dims"] + example_rank(inputs[1], batched[1])
        op = with_attrs(op, batch_dims=batch_dims) if batch_dims >= 0 else op
    if op._attrs["batch_dims"] or (batched[0] and batched[1]):
        return _gather_alike(op, inputs, batched, size)
    if batched[0]:
        return _gather_by_shared(op, inputs, batched, size)
    axes = known_entries(inputs[2], batched[2])
    require(len(axes) == 1)
    return move_axis(dispatch(op, inputs), shifted(axes[0], example_rank(inputs[0], False)) - 1, 0)


_gather_grad_alike = leading_axis("data data shape axis", one_more_batch_axis)
_gather_grad_by_shared = leading_axis("data shared shape axis")


def gather_grad(op: Op, inputs: list[Tensor], batched: list[bool], size: Any) -> Any:
    """The rule of `SlicesToDense` and `GatherV2Grad`."""
    if len(inputs) == 3:
        op, inputs, batched = prepare("GatherV2Grad"), [*inputs, convert_to_tensor(0)], [*batched, False]
    if op._attrs["batch_dims"] < 0:
        op = with_attrs(op, batch_dims=op._attrs["batch_dims"] + example_rank(inputs[1], batched[1]))
    rule = _gather_grad_alike if op._attrs["batch_dims"] or batched[1] else _gather_grad_by_shared
    return rule(op, inputs, batched, size)


def gather_nd(op: Op, inputs: list[Tensor], batched: list[bool], size: Any) -> Any:
    """The rule of `GatherNd`."""
    if batched[0] or op._attrs["batch_dims"]:
        return _gather_nd_alike(op, inputs, batched, size)
    require(example_rank(inputs[1], True) >= 1)
    return dispatch(op, inputs)


def by_coordinates(op: Op, inputs: list[Tensor], batched: list[bool], size: Any) -> Any:
    """The rule of an op whose input `indices` holds coordinates. Each gets its example's number as a first one."""
    changed = []
    for arg, x, flag in zip(op._definition.inputs, inputs, batched, strict=True):
        if arg.name == "shape":
            changed.append(vector_of([size, *entries(x, flag)]))
        elif arg.name == "indices":
            require(example_rank(x, flag) >= 1 and x.dtype.name != "uint64")
            x = op_def("Cast")(with_batch(x, flag, size), DstT="int64")
            numbers = op_def("BroadcastTo")(_example_numbers(size, x.ndim - 1), vector_of([*sizes(x)[:-1], 1]))
            changed.append(op_def("ConcatV2")([numbers, x], -1))
        else:
            changed.append(with_batch(x, flag, size))
    return dispatch(op, changed)


def _aligned(indices: list[Tensor], batched: list[bool], size: Any) -> list[Tensor]:
    """Return the examples' numbers and then the index arrays, which broadcast to a block with the examples first."""
    require(not any(index.dtype.is_bool for index in indices))
    rank = max(map(example_rank, indices, batched))
    aligned = [with_example_rank(index, rank) if flag else index for index, flag in zip(indices, batched, strict=True)]
    return [_example_numbers(size, rank), *aligned]


def _colons(op: Op, rank: int) -> int:
    axis: int = op._attrs["axis"]
    require(-rank <= axis <= rank)
    return axis + rank if axis < 0 else axis


def take(op: Op, inputs: list[Tensor], batched: list[bool], size: Any) -> Any:
    """The rule of `Take`."""
    x, *indices = inputs
    axis = _colons(op, example_rank(x, batched[0]))
    if not any(batched[1:]):
        return dispatch(with_attrs(op, axis=axis + 1), inputs)
    indices = _aligned(indices, batched[1:], size)
    operands = [move_axis(x, 0, axis), *indices] if batched[0] else [x, *indices[1:]]
    return move_axis(dispatch(with_attrs(op, axis=axis), operands), axis, 0)


def take_grad(op: Op, inputs: list[Tensor], batched: list[bool], size: Any) -> Any:
    """The rule of `TakeGrad`."""
    values, shape, indices = with_batch(inputs[0], batched[0], size), entries(inputs[1], batched[1]), inputs[2:]
    axis = _colons(op, len(shape))
    if not any(batched[2:]):
        return dispatch(with_attrs(op, axis=axis + 1), [values, vector_of([size, *shape]), *indices])
    require(example_rank(values, True) >= axis)
    shape.insert(axis, size)
    operands = [move_axis(values, 0, axis), vector_of(shape), *_aligned(indices, batched[2:], size)]
    return move_axis(dispatch(with_attrs(op, axis=axis), operands), axis, 0)


def _whole_first_axis(rank: int, **masks: int) -> dict[str, int]:
    return {name: mask << 1 | (name in ("begin_mask", "end_mask")) for name, mask in masks.items()}


_slice_alike = leading_axis("data begin begin multiples", _whole_first_axis)
strided_slice_update = leading_axis("data begin begin multiples data", _whole_first_axis)
_slice_grad_alike = leading_axis("shape begin begin multiples data", _whole_first_axis)


def _as_index_arrays(op: Op, bounds: list[Tensor], batched: list[bool]) -> tuple[int, list[Tensor]]:
    """Return the colons and the index arrays for a key of batched integers that stand together among colons."""
    masks, steps = op._attrs, known_entries(bounds[2], batched[2])
    picked = [i for i in range(len(steps)) if masks["shrink_axis_mask"] >> i & 1]
    whole = masks["begin_mask"] & masks["end_mask"]
    require(batched[0] and picked and picked[-1] - picked[0] < len(picked) and example_rank(bounds[0], True) == 1)
    require(not masks["ellipsis_mask"] and not masks["new_axis_mask"] and set(steps) == {1})
    require(all(i in picked or whole >> i & 1 for i in range(len(steps))))
    return picked[0], [bounds[0][:, i] for i in picked]


def strided_slice(op: Op, inputs: list[Tensor], batched: list[bool], size: Any) -> Any:
    """The rule of `StridedSlice`."""
    if not any(batched[1:]):
        return _slice_alike(op, inputs, batched, size)
    axis, indices = _as_index_arrays(op, inputs[1:], batched[1:])
    require(len(known_entries(inputs[3])) <= example_rank(inputs[0], batched[0]))
    return take(prepare("Take", axis=axis), [inputs[0], *indices], [batched[0]] + [True] * len(indices), size)


def strided_slice_grad(op: Op, inputs: list[Tensor], batched: list[bool], size: Any) -> Any:
    """The rule of `StridedSliceGrad`."""
    if not any(batched[1:4]):
        return _slice_grad_alike(op, inputs, batched, size)
    axis, indices = _as_index_arrays(op, inputs[1:4], batched[1:4])
    flags = [batched[4], batched[0]] + [True] * len(indices)
    return take_grad(prepare("TakeGrad", axis=axis), [inputs[4], inputs[0], *indices], flags, size)
