"""Shapes, which may have unknown parts."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Iterator
from typing import Any, Self


class UnknownRankError(ValueError):
    """Code needed the rank of a traced tensor that has none declared."""


class TensorShape(tuple[Any, ...]):
    """A tuple of sizes. While tracing, a size may be None, and `TensorShape(None)` has an unknown rank.

    >>> shape = ec.TensorShape([None, 3])
    >>> shape.rank, shape.is_compatible_with([8, 3])
    (2, True)
    """

    __slots__ = ()

    def __new__(cls, dims: Iterable[Any] | int | None = ()) -> Self:
        """Check that each size is None or an integer that is not negative."""
        if dims is None or dims is UNKNOWN_RANK:
            return UNKNOWN_RANK  # type: ignore[return-value]
        listed: Iterable[Any] = dims if isinstance(dims, Iterable) and getattr(dims, "ndim", 1) != 0 else [dims]
        sizes = [None if d is None else operator.index(d) for d in listed]
        if any(d is not None and d < 0 for d in sizes):
            raise ValueError(f"A shape cannot have a negative size: {sizes}")
        return super().__new__(cls, sizes)

    @property
    def rank(self) -> Any:
        """The number of dimensions, or None if that is unknown."""
        return len(self)

    @property
    def ndims(self) -> Any:
        """The same as `rank`."""
        return self.rank

    def as_list(self) -> list[Any]:
        """Return the sizes as a list."""
        return list(self)

    def is_fully_defined(self) -> bool:
        """Return whether the rank and every size are known."""
        return self.rank is not None and None not in self

    def num_elements(self) -> int | None:
        """Return the product of the sizes, or None if one is unknown."""
        return math.prod(self) if self.is_fully_defined() else None

    def is_compatible_with(self, other: Iterable[Any] | None) -> bool:
        """Return whether one tensor could have both shapes."""
        shape = TensorShape(other)
        if self.rank is None or shape.rank is None:
            return True
        return len(self) == len(shape) and all(None in (a, b) or a == b for a, b in zip(self, shape, strict=True))

    def merge_with(self, other: Iterable[Any] | None) -> TensorShape:
        """Return all that the two shapes say together, or raise `ValueError` if they conflict."""
        shape = TensorShape(other)
        self.assert_is_compatible_with(shape)
        if self.rank is None or shape.rank is None:
            return shape if self.rank is None else self
        return TensorShape([b if a is None else a for a, b in zip(self, shape, strict=True)])

    def with_rank(self, rank: int) -> TensorShape:
        """Return this shape, or raise `ValueError` if it has another rank."""
        self.assert_has_rank(rank)
        return self.merge_with([None] * rank)

    def with_rank_at_least(self, rank: int) -> TensorShape:
        """Return this shape, or raise `ValueError` if it has a lower rank."""
        if self.rank is not None and self.rank < rank:
            raise ValueError(f"Shape {self} must have a rank of at least {rank}")
        return self

    def with_rank_at_most(self, rank: int) -> TensorShape:
        """Return this shape, or raise `ValueError` if it has a higher rank."""
        if self.rank is not None and self.rank > rank:
            raise ValueError(f"Shape {self} must have a rank of at most {rank}")
        return self

    def assert_has_rank(self, rank: int) -> None:
        """Raise `ValueError` if the shape has another rank."""
        if self.rank not in (None, rank):
            raise ValueError(f"Shape {self} must have rank {rank}")

    def assert_is_compatible_with(self, other: Iterable[Any] | None) -> None:
        """Raise `ValueError` unless one tensor could have both shapes."""
        if not self.is_compatible_with(other):
            raise ValueError(f"Shapes {self} and {TensorShape(other)} are incompatible")

    def assert_is_fully_defined(self) -> None:
        """Raise `ValueError` if the rank or a size is unknown."""
        if not self.is_fully_defined():
            raise ValueError(f"Shape {self} is not fully defined")

    def concatenate(self, other: Iterable[Any] | None) -> TensorShape:
        """Return this shape followed by `other`."""
        shape = TensorShape(other)
        return UNKNOWN_RANK if None in (self.rank, shape.rank) else TensorShape((*self, *shape))

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, list | tuple):
            return NotImplemented
        return self.concatenate(other) if _are_sizes(other) else (*self, *other)

    def __radd__(self, other: Any) -> Any:
        if not isinstance(other, list | tuple):
            return NotImplemented
        if isinstance(other, list) and self.rank is not None:
            return [*other, *self]
        return TensorShape(other).concatenate(self) if _are_sizes(other) else (*other, *self)

    def __getitem__(self, key: Any) -> Any:
        found = tuple.__getitem__(self, key)
        return tuple.__new__(TensorShape, found) if type(key) is slice else found

    def __eq__(self, other: object) -> bool:
        if other is UNKNOWN_RANK or self is UNKNOWN_RANK:
            return self is other
        return tuple.__eq__(self, tuple(other) if isinstance(other, list) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return TensorShape, (None if self.rank is None else tuple(self),)

    def __repr__(self) -> str:
        return f"TensorShape({None if self.rank is None else list(self)})"

    def __str__(self) -> str:
        return "<unknown>" if self.rank is None else tuple.__repr__(self)


def _are_sizes(items: Iterable[Any]) -> bool:
    # A -1 or a tensor is on its way to `reshape`, and belongs in a plain tuple.
    return isinstance(items, TensorShape) or all(d is None or (isinstance(d, int) and d >= 0) for d in items)


class _UnknownRank(TensorShape):
    __slots__ = ()

    @property
    def rank(self) -> None:
        return None

    def __len__(self) -> int:
        raise UnknownRankError("The rank of this tensor is not known while tracing; declare it with ensure_shape")

    def __iter__(self) -> Iterator[Any]:
        return iter(range(len(self)))

    def __bool__(self) -> bool:
        return False

    def __getitem__(self, key: Any) -> Any:
        return self if type(key) is slice else None


UNKNOWN_RANK: TensorShape = tuple.__new__(_UnknownRank)
