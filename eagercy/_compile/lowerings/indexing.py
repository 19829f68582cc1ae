"""Gathers and scatters. They follow `_ext/ops/selection.pyx`: indices select rows, which are taken or put."""

from __future__ import annotations

import dataclasses
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from eagercy._compile.arrays import (
    TINY,
    UNKNOWN_SIZE,
    Array,
    Shape,
    Unsupported,
    axis_of,
    check,
    check_sizes_known,
    row_major,
    shape_of,
)
from eagercy._compile.emitter import Emitter, lowers
from eagercy._compile.ir import BOOL, FLOAT32, FLOAT64, HALVES, INT64, Scalar
from eagercy._compile.lowerings import slices
from eagercy._compile.lowerings.elementwise import add, broadcast_shape, by_formula, update
from eagercy._compile.lowerings.formulas import Formula, maximum, minimum
from eagercy._compile.lowerings.moves import moved, sources_of
from eagercy._compile.lowerings.slices import checked_index
from eagercy._ext.dispatch.opdef import Op, prepare
from eagercy._ext.program.interpreter import AddInPlace
from eagercy._graph.inference import AbstractTensor

_MAX_PLAIN_SUM = 255  # Rows. More could make a float32 sum drift.


@dataclasses.dataclass
class Selection:
    """Rows of a tensor: `positions` stand for the axes from `start` to `stop`, and share the first `batch` axes."""

    emitter: Emitter
    whole: Shape
    positions: Array
    batch: int
    start: int
    stop: int

    @property
    def shape(self) -> Shape:
        """That of all the rows."""
        return self.whole[: self.start] + self.positions.shape[self.batch :] + self.whole[self.stop :]

    def rows(self, whole: Array) -> Iterator[tuple[Array, Scalar]]:
        """Yield a view of each row of a contiguous array, and its place in `shape`: in a loop, unless they are few."""
        builder, positions, inner = self.emitter.builder, self.positions, self.whole[self.stop :]
        batch, outer = math.prod(self.whole[: self.batch]), math.prod(self.whole[self.batch : self.start])
        count, size = math.prod(positions.shape[self.batch :]), math.prod(self.whole[self.start : self.stop])

        def row(block: Scalar, position: Scalar) -> Array:
            pointer = builder.offset(whole.pointer, block * size + position, math.prod(inner) * whole.dtype.size)
            return whole.strided(pointer, inner, row_major(inner))

        if not math.prod(self.shape):
            return
        if math.prod(self.shape) <= TINY or batch * outer * count == 1:
            items = self.emitter.memory.items_of(positions)
            for place, (b, o, i) in enumerate(np.ndindex(batch, outer, count)):
                yield row(builder.integer(b * outer + o), items[b * count + i]), builder.integer(place)
            return
        pointer = self.emitter.memory.contiguous(positions).pointer
        with builder.loop(batch) as b, builder.loop(outer) as o, builder.loop(count) as i:
            block = b * outer + o
            yield row(block, builder.load(INT64, pointer, b * count + i)), block * count + i

    def _by_rows(self, part: Array) -> Array:
        inner = self.whole[self.stop :]
        return self.emitter.memory.reshaped(part, (math.prod(self.shape[: len(self.shape) - len(inner)]), *inner))

    def _part(self, rows: Array, place: Scalar) -> Array:
        memory = self.emitter.memory
        if rows.items is None:
            return memory.settled(memory.row(rows, place))
        return memory.rearranged(rows, lambda x: x[place.number, ...])

    def take(self, whole: Array) -> Array:
        """Return the rows."""
        memory = self.emitter.memory
        whole = memory.contiguous(whole)
        if math.prod(self.shape) <= TINY:
            return Array(whole.dtype, self.shape, [x for row, _ in self.rows(whole) for x in memory.items_of(row)])
        if math.prod(self.shape) == math.prod(self.whole[self.stop :]):
            ((row, _),) = self.rows(whole)
            return memory.detached(memory.reshaped(row, self.shape))
        out = memory.empty(whole.dtype, self.shape)
        for row, place in self.rows(whole):
            memory.write(memory.row(self._by_rows(out), place), memory.settled(row))
        return out

    def put(self, whole: Array, part: Array, combine: Formula | None) -> None:
        """Merge rows into a contiguous array in order, or overwrite it. A scalar stands for every element."""
        memory = self.emitter.memory
        check(part.shape in (self.shape, ()))
        rows = self._by_rows(part) if part.shape == self.shape else None
        for row, place in self.rows(whole):
            source = part if rows is None else self._part(rows, place)
            if combine is None:
                memory.write(row, source)
            else:
                update(self.emitter, row, combine, source)

    def changed(self, whole: Array, part: Array, combine: Formula | None, others: Sequence[Array]) -> Array:
        """Return an array with these rows merged in, which is the same one if nothing else needs that."""
        emitter, memory, known = self.emitter, self.emitter.memory, self.positions.constant
        check(part.shape == self.shape)
        if whole.items is not None and part.items is not None and known is not None and not self.batch:
            parts = self.whole[: self.start], self.whole[self.start : self.stop], self.whole[self.stop :]
            grid = memory.grid(whole).reshape(list(map(math.prod, parts)))
            rows = memory.grid(part).reshape(len(grid), known.size, grid.shape[2])
            for i, position in enumerate(known.ravel().tolist()):
                old, new = grid[:, position], rows[:, i]
                old[...] = new if combine is None else np.frompyfunc(combine, 2, 1)(old, new)
            return Array(whole.dtype, whole.shape, grid.ravel().tolist())
        count = math.prod(self.positions.shape[self.batch :])
        may_drift = combine in (operator.add, operator.sub) and whole.dtype is FLOAT32 and count > _MAX_PLAIN_SUM
        if may_drift and whole.size <= 8 * part.size:  # Converting a larger whole would cost more than the rows do.
            wide = memory.contiguous(emitter.cast(whole, FLOAT64))
            self.put(wide, emitter.cast(part, FLOAT64), combine)
            return emitter.cast(wide, FLOAT32)
        whole = memory.writable(whole, others)
        self.put(whole, part, combine)
        return whole


def _positions(emitter: Emitter, indices: Sequence[Array], sizes: Sequence[Any], wraps: bool) -> Array:
    """Return the row-major positions of some coordinates, which are broadcast. They are all checked before any use."""
    check(all(x.dtype.is_integer for x in indices))
    shape = broadcast_shape(*indices)
    if all(x.constant is not None for x in indices) and all(isinstance(size, int) for size in sizes):
        positions = np.zeros(shape, np.int64)
        for x, size in zip(indices, sizes, strict=True):
            index = x.known.astype(np.int64)
            check(bool(((-size * wraps <= index) & (index < size)).all()))
            positions = positions * size + index % max(size, 1)
        return emitter.memory.constant_array(INT64, positions)

    def position(*items: Scalar) -> Scalar:
        total = emitter.builder.integer(0)
        for item, size in zip(items, sizes, strict=True):
            total = total * size + checked_index(emitter, item, size, wraps)
        return total

    return by_formula(emitter, position, indices, INT64, shape, vectors=False)


def _select(
    emitter: Emitter, whole: Array, indices: Sequence[Array], start: int, batch: int = 0, wraps: bool = False
) -> Selection:
    """Select by one array of indices for each of the axes from `start` on."""
    stop = start + len(indices)
    check(stop <= len(whole.shape))
    sizes: list[Scalar | int] = list(whole.shape[start:stop])
    if whole.rows is not None:
        if start or not sizes:
            raise Unsupported(UNKNOWN_SIZE)
        sizes[0] = whole.rows
    positions = _positions(emitter, indices, sizes, wraps)
    check(0 <= batch <= min(start, len(positions.shape)) and positions.shape[:batch] == whole.shape[:batch])
    return Selection(emitter, whole.shape, positions, batch, start, stop)


def along_axis(emitter: Emitter, op: Op, whole: Array, indices: Array, axis: Sequence[Array] = ()) -> Selection:
    """Select as `gather` does."""
    batch = op._attrs.get("batch_dims", 0)
    start = axis_of(axis[0] if axis else 0, len(whole.shape))
    return _select(emitter, whole, [indices], start, batch + len(indices.shape) if batch < 0 else batch)


def by_coordinates(emitter: Emitter, op: Op, whole: Array, indices: Array) -> Selection:
    """Select as `gather_nd` does."""
    check(bool(indices.shape) and indices.shape[-1] <= len(whole.shape))
    batch = op._attrs.get("batch_dims", 0)
    if not indices.shape[-1]:
        positions = emitter.memory.constant_array(INT64, np.zeros(indices.shape[:-1]))
        check(whole.rows is None and 0 <= batch < len(indices.shape) and positions.shape[:batch] == whole.shape[:batch])
        return Selection(emitter, whole.shape, positions, batch, batch, batch)
    columns = [
        emitter.memory.rearranged(indices, operator.itemgetter((..., i)))
        if indices.constant is None
        else emitter.memory.constant_array(indices.dtype, indices.constant[..., i])
        for i in range(indices.shape[-1])
    ]
    check(batch >= 0)
    return _select(emitter, whole, columns, batch, batch)


def _by_arrays(emitter: Emitter, op: Op, whole: Array, arrays: Sequence[Array]) -> Selection:
    """Select as NumPy's index arrays and constant masks do."""
    start, indices = op._attrs["axis"], list[Array]()
    check(bool(arrays) and -len(whole.shape) <= start <= len(whole.shape))
    start += len(whole.shape) if start < 0 else 0
    for x in arrays:
        if x.dtype is not BOOL:
            indices.append(x)
            continue
        check(x.shape == whole.shape[start + len(indices) :][: len(x.shape)] != ())
        indices += [emitter.memory.constant_array(INT64, each) for each in x.known.nonzero()]
    return _select(emitter, whole, indices, start, wraps=True)


def _along_each_line(emitter: Emitter, whole: Array, indices: Array, axis: Array) -> Selection:
    """Select as `take_along_axis` does."""
    own, shape = axis_of(axis, len(whole.shape)), indices.shape
    check(len(shape) == len(whole.shape) and np.delete(shape, own).tolist() == np.delete(whole.shape, own).tolist())
    others = np.indices(shape, sparse=True)
    columns = [indices if i == own else emitter.memory.constant_array(INT64, each) for i, each in enumerate(others)]
    return _select(emitter, whole, columns, 0)


_GATHERS = {
    "Gather": lambda emitter, op, x, rest: along_axis(emitter, op, x, rest[0]),
    "GatherV2": lambda emitter, op, x, rest: along_axis(emitter, op, x, rest[0], rest[1:]),
    "GatherNd": lambda emitter, op, x, rest: by_coordinates(emitter, op, x, rest[0]),
    "PickAlongAxis": lambda emitter, op, x, rest: _along_each_line(emitter, x, *rest),
    "Take": _by_arrays,
}


@lowers(*_GATHERS, halves=True, any_rows=True)
def _gather(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    x, *rest = inputs
    check_sizes_known(*rest)
    if x.items is not None and all(each.constant is not None for each in rest):
        return moved(emitter, op, inputs, specs, slice(1))
    return [_GATHERS[op._definition.name](emitter, op, x, rest).take(x)]


def _only_last(selection: Selection, part: Array) -> Array:
    """Return rows with zeros in place of each whose position comes again later."""
    emitter, memory, shape = selection.emitter, selection.emitter.memory, selection.positions.shape
    check(part.shape == selection.shape)
    if math.prod(shape) <= 1:
        return part
    # Only the places that are written here are read, so the table needs no clearing.
    marks = dataclasses.replace(selection, whole=selection.whole[: selection.stop])
    table, turns = (
        memory.empty(INT64, marks.whole),
        memory.constant_array(INT64, np.arange(math.prod(shape)).reshape(shape)),
    )
    marks.put(table, turns, None)
    column = shape + (1,) * (len(part.shape) - len(shape))
    inputs = [part, memory.reshaped(marks.take(table), column), memory.reshaped(turns, column)]
    return by_formula(emitter, lambda x, last, turn: last.equals(turn).select(x, 0), inputs, part.dtype, part.shape)


@lowers("GatherNdLast", halves=True)
def _gather_last(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    selection = by_coordinates(emitter, op, *inputs)
    return [_only_last(selection, selection.take(inputs[0]))]


_SCATTERS: dict[str, Formula] = {
    "TensorScatterAdd": operator.add,
    "TensorScatterSub": operator.sub,
    "TensorScatterMax": maximum,
    "TensorScatterMin": minimum,
}


@lowers("TensorScatterUpdate", halves=True)
def _scatter(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    (x, indices, part), combine = inputs, _SCATTERS.get(op._definition.name)
    return [by_coordinates(emitter, op, x, indices).changed(x, part, combine, inputs[1:])]


@lowers(*_SCATTERS)
def _scatter_merging(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> Sequence[Array]:
    return _scatter(emitter, op, inputs, specs)


def _add_rows(emitter: Emitter, op: Op, total: Array, inputs: list[Array]) -> Array:
    name, part = op._definition.name, inputs[0]
    if name == "TakeGrad":
        selection = _by_arrays(emitter, op, total, inputs[2:])
    elif name == "PlaceAlongAxis":
        selection = _along_each_line(emitter, total, *inputs[1:3])
    elif name in ("GatherV2Grad", "SlicesToDense"):
        selection = along_axis(emitter, op, total, inputs[1], inputs[3:])
    else:
        selection = by_coordinates(emitter, op, total, inputs[0])
        part = _only_last(selection, inputs[1]) if name == "ScatterNdLast" else inputs[1]
    return selection.changed(total, part, operator.or_ if total.dtype is BOOL else operator.add, inputs)


# The ops whose results are mostly zeros, and the function that adds the result of each to an array of its shape.
_ADDERS: dict[str, Callable[[Emitter, Op, Array, list[Array]], Array]] = {
    **dict.fromkeys(slices.WINDOWS, slices.put_part),
    **dict.fromkeys(("TakeGrad", "PlaceAlongAxis", "GatherV2Grad", "SlicesToDense"), _add_rows),
    **dict.fromkeys(("ScatterNd", "ScatterNdLast"), _add_rows),
}


def _shape_given(op: Op, inputs: Sequence[Array]) -> Shape:
    """Return the shape of the result of one of `_ADDERS`."""
    position = next(i for i, arg in enumerate(op._definition.inputs) if arg.name.endswith("shape"))
    return tuple(inputs[position].known.ravel().tolist())


@lowers(*_ADDERS)
def _mostly_zeros(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    memory, dtype, shape = emitter.memory, specs[0].dtype, _shape_given(op, inputs)
    check(min(shape, default=0) >= 0)
    zeros = memory.constant_array(dtype, np.zeros(shape)) if math.prod(shape) <= TINY else memory.zeros(dtype, shape)
    if op._definition.name in slices.WINDOWS:
        return [slices.put_part(emitter, op, zeros, inputs, adds=False)]
    return [_add_rows(emitter, op, zeros, inputs)]


@lowers("MirrorPadGrad")
def _fold_mirrors(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    memory, (padded, paddings), out = emitter.memory, inputs, emitter.memory.zeros(specs[0].dtype, shape_of(specs[0]))
    (places,) = sources_of(prepare("MirrorPad", mode=op._attrs["mode"]), [out, paddings], slice(1))
    origins = Selection(emitter, out.shape, memory.constant_array(INT64, places), 0, 0, len(out.shape))
    check(padded.shape == origins.shape)
    origins.put(out, padded, operator.add)
    return [out]


@lowers("AddInPlace", halves=True)
def _add_in_place(emitter: Emitter, step: AddInPlace, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    total, name = inputs[0], step.op._definition.name
    if name not in _ADDERS:
        raise Unsupported("it has no lowering")
    shape = _shape_given(step.op, inputs[1:])
    if total.shape == shape and total.dtype not in HALVES:
        return [_ADDERS[name](emitter, step.op, total, inputs[1:])]
    (term,) = emitter.lower(step.op, inputs[1:], [AbstractTensor(shape, total.dtype)])
    return [add(emitter, total, emitter.memory.settled(term))]


def bisect(start: Scalar, count: int, is_before: Callable[[Scalar], Scalar]) -> Scalar:
    """Return the first of some places that is not before what is sought, or the one after them all."""
    while count:
        start, count = is_before(start + count // 2).select(start + (count - count // 2), start), count // 2
    return start


@lowers("SearchSorted")
def _search_sorted(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    builder, memory, (rows, values), dtype = emitter.builder, emitter.memory, inputs, specs[0].dtype
    check(len(rows.shape) == 1 or rows.shape[:-1] == values.shape[:-1] != ())
    rows, size = memory.contiguous(rows), rows.shape[-1]
    check(size <= dtype.max)

    def before(a: Scalar, b: Scalar) -> Scalar:
        return (a < b) | (b.differs(b) & a.equals(a))

    def search(value: Scalar, start: Scalar) -> Scalar:
        def is_before(place: Scalar) -> Scalar:
            item = builder.load(rows.dtype, rows.pointer, place)
            return ~before(value, item) if op._attrs["side"] == "right" else before(item, value)

        return (bisect(start, size, is_before) - start).to(dtype)

    starts = np.arange(math.prod(rows.shape[:-1])).reshape(*rows.shape[:-1], 1) * size if rows.shape[1:] else 0
    return [
        by_formula(emitter, search, [values, memory.constant_array(INT64, starts)], dtype, shape_of(specs[0]), False)
    ]
