"""Slices, as views. Their single indices and their starts may be known only in a run."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from eagercy._compile.arrays import UNKNOWN_SIZE, Array, Shape, Unsupported, check, check_sizes_known
from eagercy._compile.emitter import Emitter, lowers
from eagercy._compile.ir import INT64, Scalar
from eagercy._compile.lowerings.elementwise import update
from eagercy._ext.dispatch.opdef import Op
from eagercy._graph.inference import AbstractTensor


def checked_index(emitter: Emitter, index: Scalar, size: Scalar | int, wraps: bool) -> Scalar:
    """Return an index as an int64 that is not negative. The op fails if it is out of range."""
    index = index.to(INT64)
    if index.number is not None and isinstance(size, int):
        check(-size * wraps <= index.number < size)
        return index.like(index.number % size)
    if wraps:
        index = (index < 0).select(index + size, index)
    emitter.builder.require((index >= 0) & (index < size))
    return index


class Window:
    """A part of an array: a NumPy key, and how far a run moves it along some axes."""

    def __init__(self, emitter: Emitter) -> None:
        self.emitter, self.key, self.shifts = emitter, list[Any](), dict[int, Scalar]()

    def view(self, whole: Array) -> Array:
        """Return it as a view of an array in memory."""
        view = self.emitter.memory.view(whole, self._index)
        for axis, shift in self.shifts.items():
            view.pointer = self.emitter.builder.offset(view.pointer, shift * whole.steps[axis], whole.dtype.size)
        return view

    def _index(self, array: Any) -> Any:
        return array[(*self.key, ...)]

    def read(self, whole: Array) -> Array:
        """Return its elements."""
        memory = self.emitter.memory
        return memory.detached(
            self.view(memory.in_memory(whole)) if self.shifts else memory.rearranged(whole, self._index)
        )

    def changed(self, whole: Array, part: Array, adds: bool, others: Sequence[Array]) -> Array:
        """Return an array with this part of it replaced, or with more added to it."""
        memory = self.emitter.memory
        if whole.items is not None and not self.shifts:
            grid = memory.grid(whole)
            view = self._index(grid)
            check(view.shape == part.shape)
            view[...] = view + memory.grid(part) if adds else memory.grid(part)
            return Array(whole.dtype, whole.shape, grid.ravel().tolist())
        whole = memory.writable(whole, others)
        view = self.view(whole)
        check(view.shape == part.shape)
        if adds:
            update(self.emitter, view, operator.add, part)
        else:
            memory.write(view, part)
        return whole


def _number(item: Scalar) -> int:
    if item.number is None:
        raise Unsupported(UNKNOWN_SIZE)
    return item.number


def strided_window(emitter: Emitter, op: Op, shape: Shape, bounds: Sequence[Array]) -> Window:
    """Return what `StridedSlice` takes of a shape."""
    check(all(x.shape == (bounds[0].size,) for x in bounds))
    begin, end, ellipsis, new_axis, shrink = (
        op._attrs[f"{name}_mask"] for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    )
    entries, window, axis = list(zip(*map(emitter.memory.items_of, bounds), strict=True)), Window(emitter), 0
    spare = len(shape) - sum(not (ellipsis | new_axis) >> i & 1 for i in range(len(entries)))
    check(spare >= 0 and sum(ellipsis >> i & 1 for i in range(len(entries))) <= 1)
    for i, (start, stop, step) in enumerate(entries):
        if ellipsis >> i & 1:
            window.key += [slice(None)] * spare
            axis += spare
            continue
        if new_axis >> i & 1:
            window.key.append(None)
            continue
        if shrink >> i & 1:
            index = checked_index(emitter, start, shape[axis], wraps=True)
            check(shape[axis] > 0)
            window.key.append(index.number or 0)
            if index.number is None:
                window.shifts[axis] = index
        else:
            check(_number(step) != 0)
            first, last = [None if mask >> i & 1 else _number(item) for mask, item in ((begin, start), (end, stop))]
            window.key.append(slice(first, last, step.number))
        axis += 1
    return window


def _block_window(emitter: Emitter, shape: Shape, begin: Array, sizes: Sequence[int]) -> Window:
    """Return what `Slice` takes of a shape."""
    check(begin.size == len(shape) == len(sizes) and len(begin.shape) <= 1)
    window = Window(emitter)
    for axis, (start, size) in enumerate(zip(emitter.memory.items_of(begin), sizes, strict=True)):
        size = shape[axis] - _number(start) if size == -1 else size
        check(0 <= size <= shape[axis])
        start = checked_index(emitter, start, shape[axis] - size + 1, wraps=False)
        window.key.append(slice(start.number or 0, (start.number or 0) + size))
        if start.number is None:
            window.shifts[axis] = start
    return window


@lowers("StridedSlice", halves=True, any_rows=True)
def _strided_slice(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    memory, (x, begin, *bounds), attrs = emitter.memory, inputs, op._attrs
    takes_one_row = attrs["shrink_axis_mask"] & ~attrs["ellipsis_mask"] & ~attrs["new_axis_mask"] & 1
    if x.rows is not None and takes_one_row and begin.size:
        first, *others = memory.items_of(begin)
        row = memory.row(x, checked_index(emitter, first, x.rows, wraps=True))
        x, begin = memory.reshaped(row, (1, *row.shape)), Array(begin.dtype, begin.shape, [first.like(0), *others])
    check_sizes_known(x)
    return [strided_window(emitter, op, x.shape, [begin, *bounds]).read(x)]


@lowers("Slice", halves=True)
def _slice(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    x, begin, size = inputs
    return [_block_window(emitter, x.shape, begin, list(map(_number, emitter.memory.items_of(size)))).read(x)]


@lowers("TensorStridedSliceUpdate", halves=True)
def _update_slice(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    x, *bounds, value = inputs
    return [strided_window(emitter, op, x.shape, bounds).changed(x, value, False, inputs[1:])]


# For the gradient of each kind of slice, where its last input goes in a shape.
WINDOWS: dict[str, Callable[[Emitter, Op, Shape, list[Array]], Window]] = {
    "StridedSliceGrad": lambda emitter, op, shape, inputs: strided_window(emitter, op, shape, inputs[1:4]),
    "SliceGrad": lambda emitter, op, shape, inputs: _block_window(emitter, shape, inputs[1], inputs[2].shape),
}


def put_part(emitter: Emitter, op: Op, total: Array, inputs: list[Array], adds: bool = True) -> Array:
    """Return an array with the gradient of a slice added to that slice, or in its place."""
    return WINDOWS[op._definition.name](emitter, op, total.shape, inputs).changed(total, inputs[-1], adds, inputs)
