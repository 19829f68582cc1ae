"""Makes, views, reads and writes the arrays of compiled code, and lays out its arena."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from eagercy._compile.arrays import TINY, Array, Shape, Storage, Unsupported, check, check_sizes_known, shape_of
from eagercy._compile.ir import FLOAT32, FLOAT64, HALVES, INT32, INT64, TYPES, Builder, Pointer, Scalar, half_bits
from eagercy._compile.nests import coalesce, each_element
from eagercy._ext.dispatch.opdef import prepare
from eagercy._ext.dispatch.thread import Suspension
from eagercy._ext.dispatch.weak import is_weak
from eagercy._ext.program.machine_code import Place
from eagercy._ext.program.services import address_of
from eagercy._ext.value.dtype import DType
from eagercy._ext.value.spec import TensorSpec
from eagercy._ext.value.tensor import Tensor, host_array, proxy_of

SLOT_BYTES = 16
_ALIGNMENT = 64
_LARGE_ARENA = 1 << 24  # Bytes.
_MAX_ARENA = 1 << 36  # Bytes. Every call allocates it whole, even for the branches that it does not take.
_BYTE = np.zeros(1, np.int8)


class Memory:
    """The memory of one function. Its slots are described in `machine_code.pyx`."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.arena_bytes = self.allocations = 0
        self.recent: list[Storage] = []  # What the op in progress may be the last to use.
        self.overwritten: set[int] = set()  # The inputs that the code updates in place.
        self._free: dict[int, list[int]] = defaultdict(list)

    def empty(self, dtype: DType, shape: Shape) -> Array:
        """Return memory to fill, even for a tiny shape. `settled` then makes an ordinary array of it.

        It lasts until the op in progress is done, and after that while a value lies in it.
        """
        nbytes = math.prod(shape) * dtype.size
        # Only a part of the same size is reused. In a large arena, sizes are rounded so that few of them differ.
        unit = _ALIGNMENT if self.arena_bytes < _LARGE_ARENA else max(_ALIGNMENT, 1 << nbytes.bit_length() >> 3)
        room = -(-nbytes // unit) * unit
        if not self._free[room]:
            if self.arena_bytes + room > _MAX_ARENA:
                raise Unsupported("its tensors may not fit in memory")
            self._free[room].append(self.arena_bytes)
            self.arena_bytes += room
        offset = self._free[room].pop()
        pointer, move = self.builder.movable("%arena", offset)
        self.recent.append(Storage(pointer, nbytes, room, offset, move, self.allocations))
        self.allocations += 1
        return Array(dtype, shape, None, pointer, self.recent[-1])

    def zeros(self, dtype: DType, shape: Shape) -> Array:
        """Return memory that is cleared."""
        out = self.empty(dtype, shape)
        self.builder.clear(out.pointer, out.nbytes)
        return out

    def release(self, storages: Iterable[Storage]) -> None:
        """Free the parts of the arena that nothing uses."""
        for storage in storages:
            if not storage.users and not storage.pins and storage.offset is not None:
                self._free[storage.room].append(storage.offset)
                storage.offset = None

    @contextlib.contextmanager
    def holding(self, arrays: Iterable[Array], how: str = "users") -> Iterator[None]:
        """Count the arrays among the `users` or `pins` of their memory for a while."""
        storages = [array.storage for array in arrays if array.storage is not None]
        for storage in storages:
            setattr(storage, how, getattr(storage, how) + 1)
        yield
        for storage in storages:
            setattr(storage, how, getattr(storage, how) - 1)

    def settled(self, array: Array) -> Array:
        """Load an array into registers if it is tiny."""
        if array.items is not None or array.rows is not None or array.size > TINY:
            return array
        return Array(array.dtype, array.shape, self.items_of(array))

    def items_of(self, array: Array) -> Sequence[Scalar]:
        """Return all the elements."""
        return [self.element(array, i) for i in range(array.size)] if array.items is None else array.items

    def grid(self, array: Array) -> Any:
        """Return all the elements in a NumPy array of the same shape."""
        return np.array(self.items_of(array), object).reshape(array.shape)

    def element(self, array: Array, index: int) -> Scalar:
        """Return one element, by its place in row-major order."""
        if array.items is not None:
            return array.items[index]
        if array.constant is not None:
            return self.builder.constant(array.dtype, array.constant.flat[index].item())
        if array.strides is not None:
            index = int(np.dot(np.unravel_index(index, array.shape), array.strides))
        return self.builder.load(array.dtype, array.pointer, index)

    def in_memory(self, array: Array) -> Array:
        """Return an array that has a pointer."""
        if array.items is None:
            return array
        if array.constant is not None:
            return Array(array.dtype, array.shape, None, self.builder.data_of(np.array(array.constant, order="C")))
        return self.copy_of(array)

    def contiguous(self, array: Array) -> Array:
        """Return an array that has a pointer and no strides."""
        return self.in_memory(array) if array.strides is None else self.copy_of(array)

    def copy_of(self, array: Array) -> Array:
        """Return a contiguous copy in memory."""
        copy = self.empty(array.dtype, array.shape)
        self.write(copy, array)
        return copy

    def claim(self, array: Array, others: Iterable[Array]) -> bool:
        """Take an array's memory for the op in progress, which also reads `others`, to overwrite; if that is safe."""
        storage = array.storage
        if storage is None or storage.users or array.rows is not None or not _fills(array, storage):
            return False
        if any(other.storage is storage for other in others):
            return False
        if storage.input is not None:
            self.overwritten.add(storage.input)
        return True

    def writable(self, array: Array, others: Iterable[Array]) -> Array:
        """Return the array itself if the op in progress can claim it, and else a copy."""
        return array if self.claim(array, others) else self.copy_of(array)

    def write(self, target: Array, source: Array) -> None:
        """Store the elements of an array, which is broadcast, in memory that it does not overlap."""
        builder = self.builder
        if source.items is not None and source.shape == target.shape:
            places = range(target.size) if target.strides is None else _places(target)
            for place, item in zip(places, source.items, strict=True):
                builder.store(item, target.pointer, place)
        elif target.strides is None and source.strides is None and source.shape == target.shape:
            builder.copy(target.pointer, source.pointer, source.nbytes)
        elif target.strides is None and source.constant is not None and not source.constant.tobytes().strip(b"\0"):
            builder.clear(target.pointer, target.nbytes)
        else:
            source = source if source.items and source.size == 1 else self.in_memory(source)
            sizes, strides = coalesce(target.shape, [target, source])
            if target.size <= TINY or source.items or (strides[0][-1] == 1 and strides[1][-1] in (0, 1)):
                each_element(builder, lambda x: [x], [source], [target])
                return
            size, rank = source.dtype.size, builder.constant(INT32, len(sizes))
            to, origin = (builder.table([step * size for step in steps]) for steps in strides)
            builder.call(
                address_of("copy"), size, rank, builder.table(sizes), target.pointer, to, source.pointer, origin
            )

    def view(self, array: Array, transform: Callable[[Any], Any]) -> Array:
        """Return what a NumPy function that only changes strides makes of an array in memory."""
        before = as_strided(_BYTE, array.shape, array.steps)  # It has no elements to read.
        after = transform(before)
        pointer = self.builder.offset(array.pointer, after.ctypes.data - before.ctypes.data, array.dtype.size)
        return array.strided(pointer, after.shape, after.strides)

    def rearranged(self, array: Array, transform: Callable[[Any], Any]) -> Array:
        """The same for any array, with a result that is in registers if it is tiny."""
        if array.constant is not None and array.items is not None:
            value = transform(array.constant)
            if value.size <= TINY:
                return self.constant_array(array.dtype, value)
        elif array.items is not None and (grid := transform(self.grid(array))).size <= TINY:
            return Array(array.dtype, grid.shape, grid.ravel().tolist())
        check_sizes_known(array)
        return self.settled(self.view(self.in_memory(array), transform))

    def reshaped(self, array: Array, shape: Shape) -> Array:
        """Return the same elements in another shape."""
        check(math.prod(shape) == array.size)
        if array.strides is None:
            constant = None if array.constant is None else array.constant.reshape(shape)
            return Array(array.dtype, shape, array.items, array.pointer, array.storage, None, constant)
        sizes, (steps,) = coalesce(array.shape, [array])
        strides = []
        for size in reversed(shape):
            # Each new axis must be a part of one old axis.
            if size != 1 and sizes[-1] == 1:
                sizes.pop(), steps.pop()
            if sizes[-1] % size:
                return self.reshaped(self.copy_of(array), shape)
            strides.append(steps[-1])
            sizes[-1], steps[-1] = sizes[-1] // size, steps[-1] * size
        return array.strided(array.pointer, shape, strides[::-1])

    def detached(self, view: Array) -> Array:
        """Copy a small part of an array. As a view it could make the next update of the whole copy all of that."""
        view = self.settled(view)
        return self.copy_of(view) if view.storage is not None and 4 * view.nbytes < view.storage.nbytes else view

    def row(self, array: Array, index: Scalar | int) -> Array:
        """Return a view of what follows the first axis of an array in memory."""
        step, *steps = array.steps
        return array.strided(
            self.builder.offset(array.pointer, self.builder.integer(index) * step, array.dtype.size),
            array.shape[1:],
            steps,
        )

    def length(self, array: Array) -> Scalar:
        """Return the size of the first axis."""
        check(bool(array.shape))
        return self.builder.integer(array.shape[0]) if array.rows is None else array.rows

    def constant(self, tensor: Tensor) -> Array:
        """Return the array of a tensor whose value is at hand."""
        if proxy_of(tensor) is not None or tensor.dtype not in TYPES:
            raise Unsupported(f"it works on {tensor.dtype.name} that is not a real number in host memory")
        array = self.constant_array(tensor.dtype, _in_double(tensor) if tensor.dtype in HALVES else host_array(tensor))
        if is_weak(tensor):
            array.digits, array.is_weak = self.builder.constant(FLOAT64, float(_in_double(tensor))), True
        return array

    def constant_array(self, dtype: DType, value: Any) -> Array:
        """Return the array of a NumPy array."""
        is_half = dtype in HALVES  # NumPy has no bfloat16 of its own.
        value = np.asarray(value, np.float32 if is_half else dtype.as_numpy_dtype, order="C")
        array = Array(dtype, value.shape, constant=None if is_half else value)
        if value.size > TINY:
            array.pointer = self.builder.data_of(half_bits(dtype, value) if is_half else value)
        else:
            array.items = [self.builder.constant(dtype, x) for x in value.ravel().tolist()]
        return array

    def slot(self, index: int) -> Pointer:
        """Return where a slot of the call is."""
        return self.builder.offset("%slots", index, SLOT_BYTES)

    def given(self, index: int, spec: TensorSpec) -> Array:
        """Return the input in a slot."""
        shape, slot = shape_of(spec, any_rows=True), self.slot(index)
        pointer = self.builder.load_pointer(slot)
        if not spec.shape.is_fully_defined():
            return Array(spec.dtype, shape, None, pointer, rows=self.builder.load(INT64, slot, 1))
        storage = Storage(pointer, math.prod(shape) * spec.dtype.size, input=index)
        array = self.settled(Array(spec.dtype, shape, None, pointer, storage))
        if spec.dtype is FLOAT32 and not shape:
            array.digits = self.builder.load(FLOAT64, slot, 1)
        return array

    def give(self, index: int, array: Array) -> int:
        """Put an output in its slot, and return its `Place`."""
        builder, slot, storage = self.builder, self.slot(index), array.storage
        if array.rows is not None:
            builder.store_pointer(array.pointer, slot)
            builder.store(array.rows, slot, 1)
            return Place.ROWS
        if array.is_weak and array.digits is not None:
            builder.store(array.digits, slot, 1)
            return Place.DIGITS
        if storage and storage.input is not None and storage.input in self.overwritten and _fills(array, storage):
            return storage.input
        with builder.at_entry() if storage else contextlib.nullcontext():
            pointer = builder.load_pointer(self.slot(index))
        self.deliver(Array(array.dtype, array.shape, None, pointer), array, 0)
        return Place.NEW_TENSOR

    def deliver(self, target: Array, source: Array, since: int) -> None:
        """Write a result to memory that nothing else has used since some number of `allocations`.

        A result that was allocated since then is computed there in the first place.
        """
        storage = source.storage
        if storage is None or storage.move is None or storage.serial < since or not _fills(source, storage):
            self.write(target, source)
        else:
            storage.move(target.pointer)
            storage.move = None

    def conformed(self, array: Array, spec: TensorSpec) -> Array:
        """Return an array that knows just as much of its first size as a spec does."""
        shape, is_known = shape_of(spec, any_rows=True), spec.shape.is_fully_defined()
        check(array.dtype is spec.dtype and len(array.shape) == len(shape) and array.shape[1:] == shape[1:])
        if not is_known:
            return dataclasses.replace(self.contiguous(array), shape=shape, rows=self.length(array), constant=None)
        if array.rows is not None:
            self.builder.require(array.rows.equals(shape[0]))
            array = dataclasses.replace(array, shape=shape, rows=None)
        check(array.shape == shape)
        return self.settled(array)


def _in_double(tensor: Tensor) -> Any:
    with Suspension(recording=True, handling=True, observing=True):
        return host_array(prepare("Cast", DstT=FLOAT64)(tensor))


def _fills(array: Array, storage: Storage) -> bool:
    return array.strides is None and array.pointer == storage.pointer and array.nbytes == storage.nbytes


def _places(view: Array) -> list[int]:
    return [int(np.dot(index, view.steps)) for index in np.ndindex(view.shape)]


class Cell:
    """A value that is set in more than one place."""

    def __init__(self, memory: Memory, dtype: DType, shape: Shape, taken: Array | None = None) -> None:
        self.memory, self.dtype, self.shape = memory, dtype, shape
        size = math.prod(shape)
        self.locals = [memory.builder.local() for _ in range(size if size <= TINY else 0)]
        self.array = None if size <= TINY else taken or memory.empty(dtype, shape)

    def get(self) -> Array:
        """Return the value. One in memory changes when the cell is next set."""
        load = self.memory.builder.load
        return self.array or Array(self.dtype, self.shape, [load(self.dtype, each) for each in self.locals])

    def holds(self, array: Array) -> bool:
        """Return whether an array is the cell's own memory."""
        return self.array is not None and array.strides is None and array.pointer == self.array.pointer

    def set(self, array: Array) -> None:
        """Store a value of the cell's shape."""
        if self.array is None:
            for item, local in zip(self.memory.items_of(array), self.locals, strict=True):
                self.memory.builder.store(item, local)
        elif not self.holds(array):
            self.memory.write(self.array, array)
