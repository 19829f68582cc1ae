"""Ops that only move elements. Run once on numbered elements, such an op's own kernel tells where each one goes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from eagercy._compile.arrays import TINY, Array, Unsupported, check_middling, shape_of
from eagercy._compile.emitter import Emitter, lowers
from eagercy._compile.ir import INT64
from eagercy._compile.lowerings.elementwise import by_formula
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.dispatch.thread import Suspension
from eagercy._ext.value.dtype import DType
from eagercy._ext.value.tensor import host_array
from eagercy._graph.inference import AbstractTensor
from eagercy.errors import OpError

_MAX_COPIES = 8  # A move of more pieces than this follows a table.

# Which inputs hold the elements. The others say how they move, and must be constants.
_FIRST, _ALL = slice(1), slice(None)
_MOVED = {
    **dict.fromkeys(("Transpose", "ReverseV2", "Roll", "Tile", "BroadcastTo", "MirrorPad", "CropOrPad"), _FIRST),
    **dict.fromkeys(("Slice", "StridedSlice", "Take", "Gather", "GatherV2", "PickAlongAxis"), _FIRST),
    **dict.fromkeys(("GatherNd", "GatherNdLast"), _FIRST),
    **dict.fromkeys(("Unpack", "SplitV", "SplitLike", "MatrixDiag", "MatrixDiagPart", "MatrixBandPart"), _FIRST),
    **dict.fromkeys(("Fill", "Split", "SliceGrad", "StridedSliceGrad"), slice(-1, None)),
    **dict.fromkeys(("PadV2", "TensorScatterUpdate"), slice(None, None, 2)),
    "TensorStridedSliceUpdate": slice(None, None, 4),
    "Pack": _ALL,
    "ConcatV2": slice(-1),
    "MatrixSetDiag": slice(2),
}


def sources_of(op: Op, inputs: Sequence[Array], moved: slice, **changed: Any) -> list[Any]:
    """Return, for each element of each output, its place among all those of the `moved` inputs, or -1 for a zero."""
    positions = range(len(inputs))[moved]
    check_middling(*(inputs[i].size for i in positions))
    arguments, start = [], 1
    for i, array in enumerate(inputs):
        if i in positions:
            arguments.append(np.arange(start, start + array.size, dtype=np.float64).reshape(array.shape))
            start += array.size
        else:
            arguments.append(array.known)
    try:
        with Suspension(recording=True, handling=True, observing=True):
            tensors = op._group(list(map(convert_to_tensor, arguments)))
            result = op._definition(*tensors, **op._attrs | changed)
    except OpError:
        raise Unsupported("it fails on these operands") from None
    return [host_array(x).astype(np.int64) - 1 for x in (result if isinstance(result, list) else [result])]


def _pieces(places: Any, starts: Sequence[int]) -> list[tuple[int, int, int]]:
    """Return the start, source and length of each stretch that is one copy from one input, or all zeros."""
    zeros = places < 0
    goes_on = np.where(zeros[1:], zeros[:-1], (np.diff(places) == 1) & ~zeros[:-1] & ~np.isin(places[1:], starts))
    bounds = [0, *(np.flatnonzero(~goes_on) + 1)[: _MAX_COPIES + len(starts)].tolist(), len(places)]
    return [(start, int(places[start]), end - start) for start, end in itertools.pairwise(bounds)]


def move(emitter: Emitter, sources: Sequence[Array], places: Any, dtype: DType) -> Array:
    """Return the array that has the elements of `sources` at these places."""
    memory, builder, shape, places = emitter.memory, emitter.builder, places.shape, places.ravel()
    starts = [0, *itertools.accumulate(source.size for source in sources)]

    def find(place: int) -> tuple[int, int]:
        index = int(np.searchsorted(starts, place, "right")) - 1
        return index, place - starts[index]

    def element(place: int) -> Any:
        index, offset = find(place)
        return builder.constant(dtype, 0) if place < 0 else memory.element(sources[index], offset)

    if places.size <= TINY:
        return Array(dtype, shape, list(map(element, places.tolist())))
    if places.min() == places.max() >= 0:
        return by_formula(emitter, lambda x: x, [Array(dtype, (), [element(int(places[0]))])], dtype, shape)
    out, pieces = memory.empty(dtype, shape), _pieces(places, starts)
    sources = list(map(memory.in_memory, sources))
    if len(pieces) <= _MAX_COPIES + len(starts):
        for start, place, length in pieces:
            target, (index, offset) = builder.offset(out.pointer, start, dtype.size), find(place)
            if place < 0:
                builder.clear(target, length * dtype.size)
            else:
                builder.copy(target, builder.offset(sources[index].pointer, offset, dtype.size), length * dtype.size)
        return out
    if places.min() < 0:
        builder.clear(out.pointer, out.nbytes)
    for source, (start, end) in zip(sources, itertools.pairwise(starts), strict=True):
        targets = np.flatnonzero((start <= places) & (places < end))
        to, origins = builder.table(targets), builder.table(places[targets] - start)
        with builder.loop(len(targets)) as i:
            item = builder.load(dtype, source.pointer, builder.load(INT64, origins, i))
            builder.store(item, out.pointer, i if len(targets) == places.size else builder.load(INT64, to, i))
    return out


@lowers(*_MOVED)
def lower_move(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    """Emit one of the ops in `_MOVED`."""
    check_middling(0, *(math.prod(shape_of(spec)) for spec in specs))
    moved = _MOVED[op._definition.name]
    found = sources_of(op, inputs, moved)
    return [move(emitter, inputs[moved], places, spec.dtype) for places, spec in zip(found, specs, strict=True)]


@lowers("Spread")
def _spread(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    x, size = inputs[0], math.prod(shape_of(specs[0]))
    check_middling(size)
    (places,) = sources_of(op, inputs, _FIRST, mean=False)
    if op._attrs["mean"] and size:
        if not x.dtype.is_floating:
            raise Unsupported("it has no lowering")
        x = by_formula(emitter, lambda item: item / (size // inputs[0].size), [x], x.dtype, x.shape)
    return [move(emitter, [x], places, x.dtype)]


@lowers("Reshape", "ExpandDims", "Squeeze")
def _reshape(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    x, shape = inputs[0], shape_of(specs[0], any_rows=True)
    if specs[0].shape.is_fully_defined() and all(other.constant is not None for other in inputs[1:]):
        return [x.reshaped(shape)]
    # What is left is a reshape that keeps each row, as a loop's derivative makes.
    if op._definition.name != "Reshape" or not shape or x.shape[1:] != shape[1:] or inputs[1].shape != (len(shape),):
        raise Unsupported("the size of an operand is not known")
    sizes = [emitter.memory.length(x), *shape[1:]]
    for item, size in zip(emitter.memory.items_of(inputs[1]), sizes, strict=True):
        emitter.builder.require(item.to(INT64).equals(size))
    return [x]


@lowers("Identity", "StopGradient", "EnsureShape")
def _same(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    return inputs[:1]  # The emitter checks that it has the output's shape.


@lowers("ZerosLike", "OnesLike")
def _filled(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    dtype, shape = specs[0].dtype, shape_of(specs[0])
    value = Array(dtype, (), [emitter.builder.constant(dtype, op._definition.name == "OnesLike")])
    return [by_formula(emitter, lambda x: x, [value], dtype, shape)]


@lowers("Shape")
def _shape(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    (x,), dtype = inputs, specs[0].dtype
    sizes = [emitter.memory.length(x), *map(emitter.builder.integer, x.shape[1:])] if x.shape else []
    if len(sizes) > TINY:
        raise Unsupported("it has no lowering")
    for size in sizes:
        emitter.builder.require(size <= dtype.max)
    return [Array(dtype, (len(sizes),), [size.to(dtype) for size in sizes])]
