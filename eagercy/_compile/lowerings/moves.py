"""Ops that only move elements. Run once on numbered elements, such an op's own kernel tells where each one goes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from eagercy._compile.arrays import TINY, UNKNOWN_SIZE, Array, Shape, Unsupported, axis_of, check, shape_of
from eagercy._compile.emitter import Emitter, lowers
from eagercy._compile.ir import INT64
from eagercy._compile.lowerings.elementwise import by_formula, computed
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.dispatch.thread import Suspension
from eagercy._ext.value.dtype import DType
from eagercy._ext.value.tensor import Tensor, host_array
from eagercy._graph.inference import AbstractTensor
from eagercy.errors import OpError

_MIN_RUN = 8  # Elements. If fewer move together on average, each is moved by itself.

# Which inputs hold the elements. The others say how they move, and must be constants.
_FIRST = slice(1)
_MOVED = {
    **dict.fromkeys(("Tile", "MirrorPad", "CropOrPad", "AxesToRows", "RowsToAxes"), _FIRST),
    **dict.fromkeys(("Unpack", "SplitV", "SplitLike", "MatrixDiag", "MatrixDiagPart"), _FIRST),
    "Split": slice(-1, None),
    "PadV2": slice(None, None, 2),
    "MatrixSetDiag": slice(2),
}


def _run_now(op: Op, arguments: Sequence[Any]) -> list[Tensor]:
    """Run an op on NumPy arrays."""
    try:
        with Suspension(recording=True, handling=True, observing=True):
            result = op._definition(*op._group(list(map(convert_to_tensor, arguments))), **op._attrs)
    except OpError:
        raise Unsupported("it fails on these operands") from None
    return result if isinstance(result, list) else [result]


def sources_of(op: Op, inputs: Sequence[Array], moved: slice) -> list[Any]:
    """Return, for each element of each output, its place among all those of the `moved` inputs, or -1 for a zero."""
    positions, start = range(len(inputs))[moved], 1
    arguments = [None if i in positions else array.known for i, array in enumerate(inputs)]
    for i in positions:
        arguments[i] = np.arange(start, start + inputs[i].size, dtype=np.float64).reshape(inputs[i].shape)
        start += inputs[i].size
    return [host_array(x).astype(np.int64) - 1 for x in _run_now(op, arguments)]


def _as_view(emitter: Emitter, array: Array, places: Any) -> Array | None:
    """Return the view of an array in memory that has the elements at these places, if strides can reach them."""
    if array.strides is not None:
        places = sum(map(np.multiply, np.unravel_index(places, array.shape), array.strides))
    first = int(places.flat[0])
    steps = [int(places.take(1, axis).flat[0]) - first if size > 1 else 0 for axis, size in enumerate(places.shape)]
    if not (places == sum(map(np.multiply, np.indices(places.shape, sparse=True), steps), first)).all():
        return None
    return array.strided(emitter.builder.offset(array.pointer, first, array.dtype.size), places.shape, steps)


def _copy_to(emitter: Emitter, out: Array, targets: Any, source: Array, origins: Any) -> None:
    """Copy elements between places in row-major order."""
    memory, builder, dtype = emitter.memory, emitter.builder, out.dtype
    if len(targets) == source.size:
        places = np.full(source.size, -1)
        places[origins] = targets
        if places.min() >= 0 and (view := _as_view(emitter, out, places.reshape(source.shape))):
            memory.write(view, source)
            return
    source, order = memory.contiguous(source), np.argsort(targets, kind="stable")
    targets, origins = targets[order], origins[order]
    starts = np.flatnonzero((np.diff(targets, prepend=-2) != 1) | (np.diff(origins, prepend=-2) != 1))
    by_runs = len(starts) * _MIN_RUN <= len(targets)
    columns = (
        [targets[starts], origins[starts], np.diff(starts, append=len(targets))] if by_runs else [targets, origins]
    )
    table = builder.table(np.stack(columns, 1) * dtype.size)
    with builder.loop(len(columns[0])) as i:
        to, origin, *nbytes = (builder.load(INT64, table, i * len(columns) + k) for k in range(len(columns)))
        builder.copy(
            builder.offset(out.pointer, to),
            builder.offset(source.pointer, origin),
            nbytes[0] if by_runs else dtype.size,
        )


def _move(emitter: Emitter, sources: Sequence[Array], places: Any, dtype: DType) -> Array:
    """Return the array that has the elements of `sources` at these places."""
    memory, builder, flat = emitter.memory, emitter.builder, places.ravel()
    starts = np.array([0, *itertools.accumulate(source.size for source in sources)])
    owners = np.searchsorted(starts, flat, "right") - 1
    if places.size <= TINY:
        items = [
            builder.constant(dtype, 0) if owner < 0 else memory.element(sources[owner], place)
            for owner, place in zip(owners.tolist(), (flat - starts[owners]).tolist(), strict=True)
        ]
        return Array(dtype, places.shape, items)
    if owners.min() == owners.max() == 0 and (view := _as_view(emitter, memory.in_memory(sources[0]), places)):
        return memory.detached(view)
    out = memory.zeros(dtype, places.shape) if owners.min() < 0 else memory.empty(dtype, places.shape)
    # The last source goes first. If it is a scalar, such as a padding, it goes everywhere.
    for owner, source in reversed(list(enumerate(sources))):
        targets = np.flatnonzero(owners == owner)
        if owner == len(sources) - 1 and source.size == 1 and owners.min() >= 0:
            memory.write(out, memory.reshaped(source, ()))
        elif len(targets):
            _copy_to(emitter, out, targets, source, flat[targets] - starts[owner])
    return out


def moved(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor], which: slice) -> list[Array]:
    """Emit an op that moves the elements of some inputs, in a way that the others, which are constants, decide."""
    found = sources_of(op, inputs, which)
    return [_move(emitter, inputs[which], places, spec.dtype) for places, spec in zip(found, specs, strict=True)]


@lowers(*_MOVED, halves=True)
def _lower_move(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    return moved(emitter, op, inputs, specs, _MOVED[op._definition.name])


def _join(emitter: Emitter, parts: Sequence[Array], axis: int, spec: AbstractTensor) -> Array:
    memory, shape = emitter.memory, shape_of(spec)
    check(all(x.shape == (*shape[:axis], *x.shape[axis : axis + 1], *shape[axis + 1 :]) for x in parts))
    check(all(len(x.shape) == len(shape) for x in parts) and sum(x.shape[axis] for x in parts) == shape[axis])
    if math.prod(shape) <= TINY:
        return Array(spec.dtype, shape, np.concatenate(list(map(memory.grid, parts)), axis).ravel().tolist())
    out, start = memory.empty(spec.dtype, shape), 0
    for x in parts:
        pointer = emitter.builder.offset(out.pointer, start * out.steps[axis], out.dtype.size)
        memory.write(out.strided(pointer, x.shape, out.steps), x)
        start += x.shape[axis]
    return out


@lowers("ConcatV2", halves=True)
def _concat(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    return [_join(emitter, inputs[:-1], axis_of(inputs[-1], len(inputs[0].shape)), specs[0])]


@lowers("Pack", halves=True)
def _pack(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    axis = axis_of(op._attrs["axis"], len(inputs[0].shape) + 1)
    parts = [emitter.memory.reshaped(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in inputs]
    return [_join(emitter, parts, axis, specs[0])]


@lowers("Transpose", halves=True)
def _transpose(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    rank = len(inputs[0].shape)
    order = [axis_of(axis, rank) for axis in inputs[1].known.ravel().tolist()] if inputs[1:] else range(rank)[::-1]
    check(sorted(order) == list(range(rank)))
    return [emitter.memory.rearranged(inputs[0], lambda x: x.transpose(order))]


def broadcast_to(emitter: Emitter, x: Array, shape: Shape) -> Array:
    """Return an array that is repeated to fill a shape."""
    x.steps_in(shape)
    return x if x.shape == shape else emitter.memory.rearranged(x, lambda x: np.broadcast_to(x, shape))


@lowers("BroadcastTo", "Fill", halves=True)
def _broadcast_to(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    x, shape = inputs[::-1] if op._definition.name == "Fill" else inputs
    check(shape.known.ravel().tolist() == list(shape_of(specs[0])) and (op._definition.name != "Fill" or not x.shape))
    return [broadcast_to(emitter, x, shape_of(specs[0]))]


@lowers("ZerosLike", "OnesLike", halves=True)
def _filled(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    value = emitter.memory.constant_array(specs[0].dtype, op._definition.name == "OnesLike")
    return [broadcast_to(emitter, value, shape_of(specs[0]))]


@lowers("Spread")
def _spread(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    x, shape = inputs[0], shape_of(specs[0])
    axes = reduced_axes(inputs[2:], len(shape))
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    check(x.shape == (kept if op._attrs["keep_dims"] else tuple(np.delete(shape, axes))))
    if op._attrs["mean"] and math.prod(shape):
        check(x.dtype.is_floating)
        x = computed(emitter, lambda item: item / (math.prod(shape) // math.prod(kept)), x)
    return [broadcast_to(emitter, emitter.memory.reshaped(x, kept), shape)]


def reduced_axes(given: Sequence[Array], rank: int) -> list[int]:
    """Return, in order, the axes that a reduction's optional input names."""
    check(not given or len(given[0].shape) <= 1)
    axes = sorted(axis_of(axis, rank) for axis in given[0].known.ravel().tolist()) if given else list(range(rank))
    check(len(set(axes)) == len(axes))
    return axes


@lowers("OneHot")
def _one_hot(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    memory, (indices, _, on, off), shape = emitter.memory, inputs, shape_of(specs[0])
    check(on.shape == off.shape == ())
    axis = axis_of(op._attrs["axis"], len(shape))
    places = memory.constant_array(INT64, np.arange(shape[axis]).reshape(-1, *[1] * len(shape[axis + 1 :])))
    indices = memory.reshaped(emitter.cast(indices, INT64), (*shape[:axis], 1, *shape[axis + 1 :]))
    return [
        by_formula(
            emitter, lambda i, j, *values: i.equals(j).select(*values), [indices, places, on, off], on.dtype, shape
        )
    ]


@lowers("Reshape", "ExpandDims", "Squeeze", halves=True, any_rows=True)
def _reshape(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    x, shape = inputs[0], shape_of(specs[0], any_rows=True)
    if specs[0].shape.is_fully_defined() and all(other.constant is not None for other in inputs[1:]):
        return [emitter.memory.reshaped(x, shape)]
    # What is left is a reshape that keeps each row, as a loop's derivative makes.
    if op._definition.name != "Reshape" or not shape or inputs[1].shape != (len(shape),):
        raise Unsupported(UNKNOWN_SIZE)
    sizes = emitter.memory.items_of(inputs[1])
    if x.shape[1:] != shape[1:] or 0 in shape[1:] or any(item.number is not None and item.number < 0 for item in sizes):
        raise Unsupported(UNKNOWN_SIZE)
    for item, size in zip(sizes, [emitter.memory.length(x), *shape[1:]], strict=True):
        emitter.builder.require(item.to(INT64).equals(size) | item.equals(-1))
    return [x]


@lowers("Range", "RepeatIndices", halves=True)
def _of_constants(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    """These are left when their results are too large for `simplify` to fold."""
    return [emitter.memory.constant(x) for x in _run_now(op, [x.known for x in inputs])]


@lowers("Identity", "StopGradient", "EnsureShape", halves=True, any_rows=True)
def _same(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    return inputs[:1]  # The emitter checks that it has the output's shape.


@lowers("Shape", halves=True, any_rows=True)
def _shape(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    (x,), dtype = inputs, specs[0].dtype
    check(max(x.shape, default=0) <= dtype.max)
    if x.rows is None:
        return [emitter.memory.constant_array(dtype, x.shape)]
    emitter.builder.require(x.rows <= dtype.max)
    sizes = [x.rows.to(dtype), *(emitter.builder.constant(dtype, size) for size in x.shape[1:])]
    return [Array(dtype, (len(sizes),), sizes)]


@lowers("Size", halves=True, any_rows=True)
def _size(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    (x,), dtype = inputs, specs[0].dtype
    size = emitter.builder.integer(x.size) if x.rows is None else x.rows * math.prod(x.shape[1:])
    emitter.builder.require(size <= dtype.max)
    return [Array.of(size.to(dtype))]
