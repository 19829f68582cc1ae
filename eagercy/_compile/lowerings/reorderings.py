"""Ops that keep a tensor's shape, and move or clear its elements by amounts that may be known only in a run."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from eagercy._compile.arrays import TINY, Array, around, axis_of, check
from eagercy._compile.emitter import Emitter, lowers
from eagercy._compile.ir import INT64, Scalar
from eagercy._compile.lowerings.elementwise import by_formula, computed, holds_for_all
from eagercy._compile.lowerings.formulas import total
from eagercy._compile.lowerings.indexing import Selection
from eagercy._compile.lowerings.moves import moved
from eagercy._compile.lowerings.slices import checked_index
from eagercy._ext.dispatch.opdef import Op
from eagercy._graph.inference import AbstractTensor


def _are_constant(arrays: Sequence[Array]) -> bool:
    return all(x.constant is not None for x in arrays)


def _axes(emitter: Emitter, given: Array, rank: int) -> list[Scalar]:
    check(len(given.shape) <= 1 and given.size <= TINY)
    return [checked_index(emitter, item, rank, wraps=True) for item in emitter.memory.items_of(given)]


def _rolled(emitter: Emitter, x: Array, axis: int, shifts: Sequence[Scalar]) -> Array:
    builder, memory, (outer, size, inner) = emitter.builder, emitter.memory, around(x.shape, axis)
    shift = total(*(each % size + size for each in shifts)) % size
    x, out = memory.contiguous(x), memory.empty(x.dtype, x.shape)
    line_bytes, head_bytes = size * inner * x.dtype.size, shift * (inner * x.dtype.size)
    tail_bytes = line_bytes - head_bytes
    with builder.loop(outer) as line:
        source, target = (builder.offset(each.pointer, line, line_bytes) for each in (x, out))
        builder.copy(builder.offset(target, head_bytes), source, tail_bytes)
        builder.copy(target, builder.offset(source, tail_bytes), head_bytes)
    return out


@lowers("Roll", halves=True)
def _roll(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    x, shifts, given = inputs
    if x.size <= TINY and _are_constant(inputs[1:]):
        return moved(emitter, op, inputs, specs, slice(1))
    axes = _axes(emitter, given, len(x.shape))
    check(len(shifts.shape) <= 1 and shifts.size == len(axes))
    for axis, size in enumerate(x.shape if x.size else ()):
        own = [
            other.equals(axis).select(shift.to(INT64), 0)
            for other, shift in zip(axes, emitter.memory.items_of(shifts), strict=True)
            if other.number in (None, axis)
        ]
        x = _rolled(emitter, x, axis, own) if own and size > 1 else x
    return [x]


@lowers("ReverseV2", halves=True)
def _reverse(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    memory, (x, given) = emitter.memory, inputs
    if given.constant is not None:
        flipped = [axis_of(axis, len(x.shape)) for axis in given.constant.ravel().tolist()]
        check(len(given.shape) <= 1 and len(set(flipped)) == len(flipped))
        return [memory.rearranged(x, lambda x: np.flip(x, tuple(flipped))) if flipped else x]
    axes = _axes(emitter, given, len(x.shape))
    for axis, size in enumerate(x.shape if axes else ()):
        mentions = total(*(other.equals(axis).to(INT64) for other in axes))
        emitter.builder.require(mentions <= 1)
        forward, backward = (memory.constant_array(INT64, np.arange(size)[::step]) for step in (1, -1))
        positions = by_formula(emitter, Scalar.select, [Array.of(mentions > 0), backward, forward], INT64, (size,))
        x = Selection(emitter, x.shape, positions, 0, axis, axis + 1).take(x)
    return [x]


@lowers("MatrixBandPart", halves=True)
def _band_part(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    memory, (x, *counts) = emitter.memory, inputs
    if x.size <= TINY and _are_constant(counts):
        return moved(emitter, op, inputs, specs, slice(1))
    check(len(x.shape) >= 2 and not any(count.shape for count in counts))
    places = [memory.constant_array(INT64, each) for each in np.indices(x.shape[-2:], sparse=True)]

    def keep(item: Scalar, row: Scalar, column: Scalar, lower: Scalar, upper: Scalar) -> Scalar:
        return (((lower < 0) | (row - column <= lower)) & ((upper < 0) | (column - row <= upper))).select(item, 0)

    return [computed(emitter, keep, x, *places, *(emitter.cast(count, INT64) for count in counts))]


@lowers("InvertPermutation")
def _invert_permutation(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    builder, memory, x = emitter.builder, emitter.memory, emitter.memory.contiguous(inputs[0])
    check(len(x.shape) <= 1)
    out = memory.copy_of(memory.constant_array(INT64, np.full(x.shape, -1)))
    with builder.loop(x.size) as i:
        builder.store(i, out.pointer, checked_index(emitter, builder.load(x.dtype, x.pointer, i), x.size, wraps=True))
    builder.require(holds_for_all(emitter, lambda place: place >= 0, out))
    return [emitter.cast(memory.settled(out), x.dtype)]
