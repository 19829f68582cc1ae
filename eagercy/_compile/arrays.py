"""Where the values of compiled code live: a tiny tensor in registers, and any other in memory."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from eagercy._compile.ir import INT64, TYPES, Builder, Pointer, Scalar
from eagercy._ext.value.dtype import DType
from eagercy._ext.value.spec import TensorSpec
from eagercy._ext.value.tensor import Tensor, host_array, proxy_of

TINY = 16  # Elements. Up to this many are scalars in registers.
MIDDLING = 1 << 14  # Elements. An op on more is left to its kernel, which may use threads.
SLOT_BYTES = 16
_ALIGNMENT = 64

Shape = tuple[int, ...]


class Unsupported(Exception):
    """An op has no lowering for these operands. The message is the reason that `fallbacks` gives."""


@dataclasses.dataclass(eq=False)
class Storage:
    """A part of the arena. It is free again once no value that is still needed lies in it."""

    offset: int | None
    nbytes: int
    users: int = 0
    pins: int = 0  # Loops that keep their state in it. It stays theirs, but an op may still update it in place.


@dataclasses.dataclass(frozen=True, eq=False)
class Array:
    """A tensor of compiled code: its `items` in row-major order if it is tiny, and else a `pointer` to them.

    If the size of the first axis is known only in a run, `rows` has it, and `shape` has 0 in its place.
    """

    dtype: DType
    shape: Shape
    items: Sequence[Scalar] | None = None
    pointer: Pointer = ""
    storage: Storage | None = None  # None outside the arena.
    rows: Scalar | None = None
    constant: np.ndarray[Any, Any] | None = None

    @property
    def size(self) -> int:
        """The number of elements, which must be known."""
        if self.rows is not None:
            raise Unsupported("the size of an operand is not known")
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The number of bytes, which must be known."""
        return self.size * self.dtype.size

    @property
    def item(self) -> Scalar:
        """The only element."""
        if self.items is None or len(self.items) != 1:
            raise Unsupported("an operand is not a scalar")
        return self.items[0]

    @property
    def known(self) -> np.ndarray[Any, Any]:
        """The value, which must be a constant."""
        if self.constant is None:
            raise Unsupported("an index, an axis or a shape is not a constant")
        return self.constant

    def reshaped(self, shape: Shape) -> Array:
        """Return the same elements in another shape."""
        if math.prod(shape) != self.size:
            raise Unsupported("the sizes of the operands disagree")
        constant = None if self.constant is None else self.constant.reshape(shape)
        return dataclasses.replace(self, shape=shape, constant=constant)


def shape_of(spec: TensorSpec, any_rows: bool = False) -> Shape:
    """Return the shape that an array of this spec has. With `any_rows`, its first size need not be known."""
    if spec.dtype not in TYPES:
        raise Unsupported(f"it works on {spec.dtype.name}")
    if spec.shape.rank is None or None in (sizes := tuple(spec.shape))[any_rows:]:
        raise Unsupported("the size of an operand is not known")
    return tuple([size or 0 for size in sizes])


def check_middling(*sizes: int) -> None:
    """Leave an op to its kernel if it works on more than a middling number of elements."""
    if max(sizes) > MIDDLING:
        raise Unsupported("it is large, so its kernel runs it")


class Memory:
    """Makes, reads and writes arrays, and lays out the arena."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.arena_bytes = 0
        self.recent: list[Storage] = []  # What the op in progress may be the last to use.
        self._free: dict[int, list[int]] = defaultdict(list)

    def allocate(self, nbytes: int) -> tuple[Pointer, Storage]:
        """Return memory that lasts until the op in progress is done, and after that while a value lies in it."""
        nbytes = -(-nbytes // _ALIGNMENT) * _ALIGNMENT
        if not self._free[nbytes]:
            self._free[nbytes].append(self.arena_bytes)
            self.arena_bytes += nbytes
        offset = self._free[nbytes].pop()
        self.recent.append(Storage(offset, nbytes))
        return self.builder.offset("%arena", offset), self.recent[-1]

    def release(self, storages: Iterable[Storage]) -> None:
        """Free those that nothing uses."""
        for storage in storages:
            if not storage.users and not storage.pins and storage.offset is not None:
                self._free[storage.nbytes].append(storage.offset)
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

    def empty(self, dtype: DType, shape: Shape) -> Array:
        """Return memory to fill, even for a tiny shape. `settled` then makes an ordinary array of it."""
        pointer, storage = self.allocate(math.prod(shape) * dtype.size)
        return Array(dtype, shape, None, pointer, storage)

    def settled(self, array: Array) -> Array:
        """Load an array into registers if it is tiny."""
        if array.items is not None or array.rows is not None or array.size > TINY:
            return array
        return Array(array.dtype, array.shape, self.items_of(array))

    def items_of(self, array: Array) -> Sequence[Scalar]:
        """Return all the elements."""
        if array.items is not None:
            return array.items
        return [self.builder.load(array.dtype, array.pointer, i) for i in range(array.size)]

    def element(self, array: Array, index: int) -> Scalar:
        """Return one element, by its place in row-major order."""
        return self.builder.load(array.dtype, array.pointer, index) if array.items is None else array.items[index]

    def in_memory(self, array: Array) -> Array:
        """Return an array that has a pointer."""
        if array.items is None:
            return array
        if array.constant is not None:
            return Array(array.dtype, array.shape, None, self.builder.data_of(array.constant))
        return self.copy_of(array)

    def copy_of(self, array: Array) -> Array:
        """Return a copy in memory."""
        copy = self.empty(array.dtype, array.shape)
        self.write(copy.pointer, array)
        return copy

    def is_spare(self, array: Array, others: Iterable[Array]) -> bool:
        """Return whether the op in progress, which also reads `others`, may overwrite an array."""
        storage = array.storage
        return storage is not None and not storage.users and all(other.storage is not storage for other in others)

    def writable(self, array: Array, others: Iterable[Array]) -> Array:
        """Return the array itself if it is spare, and else a copy."""
        if self.is_spare(array, others):
            return array
        check_middling(array.size)
        return self.copy_of(array)

    def write(self, pointer: Pointer, array: Array) -> None:
        """Store all the elements."""
        if array.items is None:
            self.builder.copy(pointer, array.pointer, array.nbytes)
        for index, item in enumerate(array.items or ()):
            self.builder.store(item, pointer, index)

    def row(self, array: Array, index: Scalar | int, axes: int = 1) -> Array:
        """Return a view of what follows the first `axes`, in memory, by its place among its like."""
        shape = array.shape[axes:]
        pointer = self.builder.offset(array.pointer, index, math.prod(shape) * array.dtype.size)
        return Array(array.dtype, shape, None, pointer, array.storage)

    def length(self, array: Array) -> Scalar:
        """Return the size of the first axis."""
        if not array.shape:
            raise Unsupported("an operand is a scalar")
        return self.builder.integer(array.shape[0]) if array.rows is None else array.rows

    def constant(self, tensor: Tensor) -> Array:
        """Return the array of a tensor whose value is at hand."""
        if proxy_of(tensor) is not None or tensor.dtype not in TYPES:
            raise Unsupported(f"it works on {tensor.dtype.name} that is not a real number in host memory")
        value = host_array(tensor)
        if value.size > TINY:
            return Array(tensor.dtype, value.shape, None, self.builder.data_of(value), constant=value)
        items = [self.builder.constant(tensor.dtype, number) for number in value.ravel().tolist()]
        return Array(tensor.dtype, value.shape, items, constant=value)

    def slot(self, index: int) -> Pointer:
        """Return where a slot of the call is."""
        return self.builder.offset("%slots", index, SLOT_BYTES)

    def given(self, index: int, spec: TensorSpec) -> Array:
        """Return the input in a slot."""
        shape, slot = shape_of(spec, any_rows=True), self.slot(index)
        rows = None if spec.shape.is_fully_defined() else self.builder.load(INT64, slot, 1)
        return self.settled(Array(spec.dtype, shape, None, self.builder.load_pointer(slot), rows=rows))

    def give(self, index: int, array: Array) -> None:
        """Put an output in its slot."""
        slot = self.slot(index)
        if array.rows is None:
            self.write(self.builder.load_pointer(slot), array)
        else:
            self.builder.store_pointer(array.pointer, slot)
            self.builder.store(array.rows, slot, 1)

    def conformed(self, array: Array, spec: TensorSpec) -> Array:
        """Return an array that knows just as much of its first size as a spec does."""
        shape, is_known = shape_of(spec, any_rows=True), spec.shape.is_fully_defined()
        if array.dtype is not spec.dtype or len(array.shape) != len(shape) or array.shape[1:] != shape[1:]:
            raise Unsupported("the sizes of the operands disagree")
        if not is_known:
            return dataclasses.replace(self.in_memory(array), shape=shape, rows=self.length(array), constant=None)
        if array.rows is not None:
            self.builder.require(array.rows.equals(shape[0]))
            array = dataclasses.replace(array, shape=shape, rows=None)
        if array.shape != shape:
            raise Unsupported("the sizes of the operands disagree")
        return self.settled(array)
