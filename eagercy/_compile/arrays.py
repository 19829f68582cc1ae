"""The values of compiled code: a tiny tensor in registers, and any other in memory."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from eagercy._compile.ir import TYPES, Pointer, Scalar
from eagercy._ext.value.dtype import DType
from eagercy._ext.value.spec import TensorSpec

TINY = 16  # Elements. Up to this many are scalars in registers.
UNKNOWN_SIZE = "the size of an operand is not known"

Shape = tuple[int, ...]


class Unsupported(Exception):
    """An op has no lowering for these operands. The message is the reason that `fallbacks` gives."""

    place = ""  # Which op and line, if those are inside a loop or a branch.


def check(fits: bool) -> None:
    """Leave an op to its kernel, which will raise, if its operands do not fit together."""
    if not fits:
        raise Unsupported("it fails on these operands")


@dataclasses.dataclass(eq=False, slots=True)
class Storage:
    """Memory that values lie in: a part of the arena at `offset`, or else that of an input or a variable."""

    pointer: Pointer
    nbytes: int
    room: int = 0  # The bytes of the arena that it takes.
    offset: int | None = None  # None too once the part is free again.
    move: Callable[[Pointer], None] | None = None  # Puts a part of the arena elsewhere, from its first use on.
    serial: int = -1  # Parts of the arena are numbered as they are allocated.
    input: int | None = None
    users: int = 0  # Values in it that are still needed.
    pins: int = 0  # Loops that keep their state in it. It stays theirs, but an op may still update it in place.


@dataclasses.dataclass(eq=False, slots=True)
class Array:
    """A tensor of compiled code: its `items` in row-major order if it is tiny, and else a `pointer` to them.

    A view has `strides`, in elements. If the size of the first axis is known only in a run, `rows` has it, and `shape`
    has 0 in its place. A float32 scalar may have its `digits` as a double too, and a weak one always does.
    """

    dtype: DType
    shape: Shape
    items: Sequence[Scalar] | None = None
    pointer: Pointer = ""
    storage: Storage | None = None  # None for a constant, or for memory that grows.
    rows: Scalar | None = None
    constant: np.ndarray[Any, Any] | None = None
    strides: Shape | None = None
    digits: Scalar | None = None
    is_weak: bool = False

    @classmethod
    def of(cls, item: Scalar) -> Array:
        """Return a scalar as an array."""
        return cls(item.dtype, (), [item])

    @property
    def size(self) -> int:
        """The number of elements, which must be known."""
        check_sizes_known(self)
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

    @property
    def steps(self) -> Shape:
        """The stride of each axis, in elements."""
        return row_major(self.shape) if self.strides is None else self.strides

    def steps_in(self, shape: Shape) -> Shape:
        """Return the strides within a shape that it broadcasts to."""
        extra = len(shape) - len(self.shape)
        check_sizes_known(self)
        check(extra >= 0)
        check(all(own in (1, size) for own, size in zip(self.shape, shape[extra:], strict=True)))
        return (0,) * extra + tuple([0 if own == 1 else step for own, step in zip(self.shape, self.steps, strict=True)])

    def strided(self, pointer: Pointer, shape: Shape, steps: Sequence[int]) -> Array:
        """Return another view of the same memory."""
        plain = not math.prod(shape) or all(
            size == 1 or step == own for size, step, own in zip(shape, steps, row_major(shape), strict=True)
        )
        return Array(self.dtype, shape, None, pointer, self.storage, strides=None if plain else tuple(steps))


def check_sizes_known(*arrays: Array) -> None:
    """Leave an op to its kernel if the size of an array is known only in a run."""
    for array in arrays:
        if array.rows is not None:
            raise Unsupported(UNKNOWN_SIZE)


def row_major(shape: Shape) -> Shape:
    """Return the strides of a contiguous array, in elements."""
    return tuple([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


def around(shape: Shape, axis: int) -> tuple[int, int, int]:
    """Return the number of elements before an axis, along it, and after it."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def shape_of(spec: TensorSpec, any_rows: bool = False) -> Shape:
    """Return the shape that an array of this spec has. With `any_rows`, its first size need not be known."""
    if spec.dtype not in TYPES:
        raise Unsupported(f"it works on {spec.dtype.name}")
    if spec.shape.rank is None or None in (sizes := tuple(spec.shape))[any_rows:]:
        raise Unsupported(UNKNOWN_SIZE)
    return tuple([size or 0 for size in sizes])


def axis_of(given: Any, rank: int) -> int:
    """Return the position of an axis, given as an int or a constant array, that may count from the end."""
    if isinstance(given, Array):
        check(given.size == 1)
        given = given.known.item()
    check(-rank <= given < rank)
    return int(given % rank)
