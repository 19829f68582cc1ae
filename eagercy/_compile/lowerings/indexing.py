"""Reading and writing one row, at an index that only a run knows."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from eagercy._compile.arrays import Array, Unsupported, check_middling, shape_of
from eagercy._compile.emitter import Emitter, lowers
from eagercy._compile.ir import INT64, Scalar
from eagercy._compile.lowerings.elementwise import apply
from eagercy._compile.lowerings.moves import lower_move
from eagercy._ext.dispatch.opdef import Op, prepare
from eagercy._ext.program.interpreter import AddInPlace
from eagercy._graph.inference import AbstractTensor


def _row(emitter: Emitter, array: Array, indices: Sequence[Scalar], wraps: bool) -> Array:
    """Return a view of a row of an array in memory. The call gives up if an index is out of range."""
    if not 0 < len(indices) <= len(array.shape) or not all(i.dtype.is_integer and i.is_signed for i in indices):
        raise Unsupported("it has no lowering for these indices")
    builder, place = emitter.builder, emitter.builder.integer(0)
    for index, size in zip(indices, [emitter.memory.length(array), *array.shape[1:]], strict=False):
        index = index.to(INT64)
        if wraps:
            index = (index < 0).select(index + size, index)
        builder.require((index >= 0) & (index < size))
        place = place * size + index
    return emitter.memory.row(array, place, len(indices))


def _leading_scalars(op: Op, indices: Sequence[Array]) -> list[Scalar] | None:
    """Return the indices of a `Take` or its gradient, if they pick one row."""
    picks_row = op._attrs["axis"] == 0 and all(x.shape == () and not x.dtype.is_bool for x in indices)
    return [x.item for x in indices] if picks_row else None


def _view(emitter: Emitter, row: Array) -> Array:
    """A copy would cost more than the row, but a view would stop the next update of the whole from being in place."""
    check_middling(row.size)
    row = emitter.memory.settled(row)
    return row if row.storage is None else emitter.memory.copy_of(row)


def _add_to(emitter: Emitter, row: Array, term: Array) -> None:
    if term.size != row.size:
        raise Unsupported("the sizes of the operands disagree")
    terms = [emitter.memory.settled(row), term.reshaped(row.shape)]
    emitter.memory.write(row.pointer, apply(emitter, prepare("Add"), terms, row.dtype, row.shape))


@lowers("Take")
def _take(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> Sequence[Array]:
    x, indices = inputs[0], _leading_scalars(op, inputs[1:])
    if indices is None or (x.items is not None and all(index.constant is not None for index in inputs[1:])):
        return lower_move(emitter, op, inputs, specs)
    return [_view(emitter, _row(emitter, emitter.memory.in_memory(x), indices, wraps=True))]


def _add_taken(emitter: Emitter, op: Op, total: Array, inputs: list[Array]) -> Array:
    """Add a `TakeGrad` to an array of its shape."""
    memory, (term, shape, *arrays), indices = emitter.memory, inputs, _leading_scalars(op, inputs[2:])
    if indices is None or tuple(shape.known.tolist()) != total.shape or term.shape != total.shape[len(arrays) :]:
        raise Unsupported("it has no lowering for these indices")
    if total.items is None or any(x.constant is None for x in arrays):
        total = memory.writable(total, inputs)
        _add_to(emitter, _row(emitter, total, indices, wraps=True), term)
        return total
    try:
        places = np.arange(total.size).reshape(total.shape)[tuple(x.known for x in arrays)]
    except IndexError:
        raise Unsupported("it fails on these operands") from None
    items = list(total.items)
    for place, item in zip(places.ravel().tolist(), memory.items_of(term), strict=True):
        items[place] += item
    return Array(total.dtype, total.shape, items)


def _zeros(emitter: Emitter, spec: AbstractTensor) -> Array:
    shape = shape_of(spec)
    check_middling(math.prod(shape))
    out = emitter.memory.empty(spec.dtype, shape)
    emitter.builder.clear(out.pointer, out.nbytes)
    return emitter.memory.settled(out)


def _add_scattered(emitter: Emitter, op: Op, total: Array, inputs: list[Array]) -> Array:
    """Add a `ScatterNd` of one row to an array of its shape."""
    indices, term, shape = inputs
    index = _one_index(indices)
    if tuple(shape.known.tolist()) != total.shape or term.shape != indices.shape[:-1] + total.shape[len(index) :]:
        raise Unsupported("the sizes of the operands disagree")
    total = emitter.memory.writable(total, inputs)
    _add_to(emitter, _row(emitter, total, index, wraps=False), term)
    return total


_ADDERS = {"TakeGrad": _add_taken, "ScatterNd": _add_scattered, "ScatterNdLast": _add_scattered}


@lowers(*_ADDERS)
def _mostly_zeros(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    return [_ADDERS[op._definition.name](emitter, op, _zeros(emitter, specs[0]), inputs)]


@lowers("AddInPlace")
def _add_in_place(emitter: Emitter, step: AddInPlace, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    total, dtype, shape = inputs[0], specs[0].dtype, shape_of(specs[0])
    if step.op._definition.name in _ADDERS and total.shape == shape:
        return [_ADDERS[step.op._definition.name](emitter, step.op, total, inputs[1:])]
    # The sum's spec stands in for the term's. A lowering that finds the two shapes differ declines.
    (term,) = emitter.lower(step.op, inputs[1:], specs)
    return [apply(emitter, step.add, [total, emitter.memory.settled(term)], dtype, shape)]


def _one_index(indices: Array) -> Sequence[Scalar]:
    if indices.items is None or not indices.shape or indices.size != indices.shape[-1]:
        raise Unsupported("it has no lowering for these indices")
    return indices.items


@lowers("TensorScatterUpdate", "TensorScatterAdd")
def _scatter(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> Sequence[Array]:
    (x, indices, update), adds = inputs, op._definition.name == "TensorScatterAdd"
    if not adds and indices.constant is not None and (x.items is not None or math.prod(indices.shape[:-1]) != 1):
        return lower_move(emitter, op, inputs, specs)
    index = _one_index(indices)
    if update.shape != indices.shape[:-1] + x.shape[len(index) :]:
        raise Unsupported("the sizes of the operands disagree")
    x = emitter.memory.writable(x, inputs[1:])
    row = _row(emitter, x, index, wraps=False)
    if adds:
        _add_to(emitter, row, update)
    else:
        emitter.memory.write(row.pointer, update)
    return [x]


@lowers("GatherNd", "GatherNdLast")
def _gather_nd(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> Sequence[Array]:
    x, indices = inputs
    if indices.constant is not None or op._attrs.get("batch_dims"):
        return lower_move(emitter, op, inputs, specs)
    row = _row(emitter, emitter.memory.in_memory(x), _one_index(indices), wraps=False)
    return [_view(emitter, row).reshaped(shape_of(specs[0]))]
