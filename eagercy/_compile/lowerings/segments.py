"""Reductions over the rows that share a segment id, and their transpose. A negative id drops its row."""

from __future__ import annotations

import math
import operator

import numpy as np

from eagercy._compile.arrays import Array, check, shape_of
from eagercy._compile.emitter import Emitter, lowers
from eagercy._compile.ir import FLOAT64, INT64, Scalar
from eagercy._compile.lowerings.elementwise import by_formula, computed, holds_for_all
from eagercy._compile.lowerings.formulas import Formula, maximum, minimum
from eagercy._compile.lowerings.indexing import Selection
from eagercy._ext.dispatch.opdef import Op
from eagercy._graph.inference import AbstractTensor

_COMBINE: dict[str, Formula] = {"Sum": operator.add, "Mean": operator.add, "Max": maximum, "Min": minimum}


def _segments(emitter: Emitter, ids: Array, count: int, row: tuple[int, ...]) -> Selection:
    """Select from an array with one more row, to which the negative ids go."""
    ids = emitter.cast(ids, INT64)
    emitter.builder.require(holds_for_all(emitter, lambda i: i < count, ids))
    return Selection(emitter, (count + 1, *row), computed(emitter, lambda i: (i >= 0).select(i, count), ids), 0, 0, 1)


def _sizes(segments: Selection) -> Array:
    """Return how many ids name each segment, in a shape that broadcasts to theirs."""
    memory, (count, *row) = segments.emitter.memory, segments.whole
    sizes = memory.zeros(INT64, (count,))
    Selection(segments.emitter, (count,), segments.positions, 0, 0, 1).put(
        sizes, memory.constant_array(INT64, 1), operator.add
    )
    return memory.reshaped(sizes, (count, *[1] * len(row)))


def _mean(total: Scalar, size: Scalar) -> Scalar:
    return total / (size > 0).select(size, 1).to(total.dtype)


@lowers(*(f"{prefix}Segment{name}" for prefix in ("", "Unsorted") for name in _COMBINE))
def _reduce_segments(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    memory, (x, ids, *given), (count, *row) = emitter.memory, inputs, shape_of(specs[0])
    name = op._definition.name.rpartition("Segment")[2]
    check(x.shape == (*ids.shape, *row))
    if not given:
        check(len(ids.shape) == 1 and bool((np.diff(ids.known, prepend=0) >= 0).all()))
    segments = _segments(emitter, ids, count, tuple(row))
    if name in ("Sum", "Mean"):
        wide = FLOAT64 if x.dtype.is_floating else x.dtype if x.dtype.size == 8 else INT64
        totals, x = memory.zeros(wide, segments.whole), emitter.cast(x, wide)
    else:
        lowest, highest = (-math.inf, math.inf) if x.dtype.is_floating else (x.dtype.min, x.dtype.max)
        totals = memory.empty(x.dtype, segments.whole)
        memory.write(totals, memory.constant_array(x.dtype, lowest if name == "Max" else highest))
    segments.put(totals, x, _COMBINE[name])
    if name == "Mean":
        totals = by_formula(emitter, _mean, [totals, _sizes(segments)], totals.dtype, totals.shape, vectors=False)
    elif name != "Sum":
        empty = 0 if not given else x.dtype.min if name == "Max" else x.dtype.max
        totals = computed(emitter, lambda total, size: (size > 0).select(total, empty), totals, _sizes(segments))
    return [emitter.cast(memory.rearranged(totals, lambda rows: rows[:count]), specs[0].dtype)]


@lowers("SegmentSpread")
def _spread_segments(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    memory, (x, ids) = emitter.memory, inputs
    check(bool(x.shape))
    segments = _segments(emitter, ids, x.shape[0], x.shape[1:])
    padded = memory.zeros(x.dtype, segments.whole)
    memory.write(memory.view(padded, lambda rows: rows[:-1]), x)
    if op._attrs["mean"]:
        padded = by_formula(emitter, _mean, [padded, _sizes(segments)], x.dtype, padded.shape, vectors=False)
    return [segments.take(padded)]
