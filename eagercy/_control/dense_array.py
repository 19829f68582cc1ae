"""What a `TensorArray` is in a graph: a buffer with a row for each element, and ordinary ops on that.

A loop updates a state that nothing else holds in place, so reading or writing an element costs one row.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from eagercy._base.shape import TensorShape
from eagercy._control.branch import either, trace_if
from eagercy._custom.python_ops import numpy_func
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.value.tensor import Tensor, known_shape, proxy_of
from eagercy._graph.inference import AbstractTensor, Symbol, abstract_of
from eagercy._ops import sequences
from eagercy._ops.basic import cast, constant, reshape, shape_of, stack, zeros
from eagercy._ops.gather import gather, gather_nd
from eagercy._ops.joining import concat
from eagercy._ops.reductions import reduce_all, reduce_any, reduce_max, reduce_sum
from eagercy._ops.scans import reduce_prod
from eagercy._ops.scatter import tensor_scatter_nd_update
from eagercy._ops.selection import maximum, where
from eagercy._ops.shaping import ensure_shape
from eagercy.errors import InvalidArgumentError, _BadTypeError

UNWRITTEN = "An element was never written and its shape is not known. Write it first, or give an element_shape"


class UnwrittenError(InvalidArgumentError):
    """Traced code reads an array that nothing has written, so it would fail on every run that came to it.

    A branch or loop that meets this leaves the code out, and checks that no run needs it. A loop around them traces
    its body again once that has written the array.
    """


class Layout(NamedTuple):
    """All that a trace knows of an array, besides its tensors."""

    dtype: Any
    dynamic: bool
    ragged: bool  # Whether the elements may differ in shape.
    element_shape: TensorShape
    size: int | None  # If it is known and cannot change.
    allocated: bool  # Whether there is a buffer yet.

    def join(self, other: Layout) -> Layout:
        """Return a layout that can hold either array. One that has no buffer learns its shape from the other."""
        if self.dtype != other.dtype:
            raise _BadTypeError(
                f"A TensorArray must keep its dtype, but is {self.dtype.name} and then {other.dtype.name}"
            )
        shapes = [each.element_shape for each in (self, other) if each.allocated >= (self.allocated or other.allocated)]
        shape = either(AbstractTensor(shapes[0], self.dtype), AbstractTensor(shapes[-1], self.dtype)).shape
        dynamic = self.dynamic or other.dynamic
        size = self.size if self.size == other.size and not dynamic else None
        return Layout(self.dtype, dynamic, self.ragged or other.ragged, shape, size, self.allocated or other.allocated)

    @property
    def is_full(self) -> bool:
        """Whether the buffer always has just one row for each element."""
        return self.allocated and not self.dynamic and not self.ragged and self.element_shape.is_fully_defined()


@dataclasses.dataclass(frozen=True, eq=False)
class DenseArray:
    """`values` has at least `size` rows, or none while only a run can tell their shape and nothing has been written.

    If the array is ragged, a row of `values` is an element flattened and padded, and that row of `shapes` is 1 followed
    by its shape, or zeros if it was never written.
    """

    layout: Layout
    size: Tensor  # An int64 scalar.
    values: Tensor | None = None
    shapes: Tensor | None = None

    @classmethod
    def empty(cls, dtype: Any, dynamic: bool, ragged: bool, element_shape: TensorShape, size: Tensor) -> DenseArray:
        """Return an array to which nothing has been written."""
        known = None if dynamic else known_int(size)
        array = cls(Layout(dtype, dynamic, ragged, element_shape, known, False), size)
        return array.converted(array.layout._replace(allocated=element_shape.is_fully_defined()))

    @classmethod
    def from_parts(cls, layout: Layout, parts: Iterator[Tensor]) -> DenseArray:
        """Undo `parts`, taking as many tensors as that gives."""
        size = next(parts) if layout.size is None else convert_to_tensor(layout.size, "int64")
        return cls(layout, size, *[next(parts) for _ in range(layout.allocated * (1 + layout.ragged))])

    def parts(self) -> list[Tensor]:
        """Return the tensors that the layout does not tell."""
        size = self.size if self.layout.size is None else None
        return [part for part in (size, self.values, self.shapes) if part is not None]

    def converted(self, layout: Layout) -> DenseArray:
        """Return the same elements in a layout that was joined with this one."""
        values, shapes, shape = self.values, self.shapes, layout.element_shape
        if values is None and layout.allocated:
            if layout.ragged:
                values = _no_rows(TensorShape([None]), layout.dtype)
                shapes = _no_rows(TensorShape([None if shape.rank is None else 1 + shape.rank]), "int64")
            elif shape.is_fully_defined():
                values = zeros(stack([self.size, *shape]), layout.dtype)
            else:
                values = _no_rows(shape, layout.dtype)
        elif values is not None and layout.ragged and shapes is None:
            values, shapes = _flattened(values)
        return DenseArray(layout, self.size, values, shapes)

    def with_elements(self, elements: Sequence[Tensor | None]) -> DenseArray:
        """Return a ragged array of eager tensors, with None for each that was never written."""
        written = [x for x in elements if x is not None]
        if len({x.ndim for x in written}) > 1:
            raise InvalidArgumentError("The elements of a TensorArray that enters a trace must have one rank")
        rank, width, nothing = written[0].ndim, max(x.size for x in written), zeros([0], self.layout.dtype)
        rows = [nothing if x is None else reshape(x, [-1]) for x in elements]
        values = stack([concat([row, zeros([width - row.size], row.dtype)], 0) for row in rows])
        shapes = constant([[0] * (1 + rank) if x is None else [1, *x.shape] for x in elements], "int64")
        shape = self.layout.element_shape.with_rank(rank)
        return DenseArray(self.layout._replace(element_shape=shape, allocated=True), self.size, values, shapes)

    def is_written(self, index: int) -> bool:
        """Return whether an element of an eager array has a value, which may be zeros."""
        if self.values is None or index >= min(int(self.size), len(self.values)):
            return False
        return self.shapes is None or bool(self.shapes[index, 0])

    def scatter(self, indices: Tensor, rows: Tensor, shape: TensorShape) -> DenseArray:
        """Write rows at a vector of indices. `shape` is what is known of every element from then on."""
        size, values, shapes = self.size, self.values, self.shapes
        if self.layout.dynamic:
            size = maximum(size, reduce_max(concat([indices + 1, [0]], 0)))
        places = reshape(indices if self.layout.is_full else _checked(indices, size), [-1, 1])
        if self.layout.ragged:
            rows, row_shapes = _flattened(rows)
            shapes = tensor_scatter_nd_update(self._reserved(shapes, size, row_shapes), places, row_shapes)
            if values is not None:
                values = _widened(values, shape_of(rows)[1], doubling=True)
                rows = _widened(rows, shape_of(values)[1], doubling=False)
        values = tensor_scatter_nd_update(self._reserved(values, size, rows), places, rows)
        return DenseArray(self.layout._replace(element_shape=shape, allocated=True), size, values, shapes)

    def _reserved(self, buffer: Tensor | None, size: Tensor, rows: Tensor) -> Tensor:
        """Return the buffer with room for `size` rows like these. It at least doubles, so growing is linear in all."""

        def blank(count: Tensor) -> Tensor:
            return zeros(concat([count[None], shape_of(rows)[1:]], 0), rows.dtype)

        if buffer is None:
            return blank(size)
        if self.layout.is_full:
            return buffer
        old, capacity = buffer, shape_of(buffer)[0]

        def doubled() -> Tensor:
            return concat([old, blank(maximum(size - capacity, capacity))], 0)

        return _choose(capacity < size, lambda: _choose(capacity < 1, lambda: blank(size), doubled), lambda: old)

    def read(self, index: Tensor) -> Tensor:
        """Return one element."""
        if self.values is None:
            raise UnwrittenError(f"{UNWRITTEN} [Op:TensorArray]")
        place = reshape(index if self.layout.is_full else _checked(index, self.size), [1])
        row = gather_nd(self.values, place)
        if self.shapes is not None:
            shape = gather_nd(self.shapes, place)
            require(shape[0] > 0, UNWRITTEN)
            row = reshape(row[: reduce_prod(shape)], shape[1:])
        return _refined(row, self.layout.element_shape)

    def gather(self, indices: Tensor) -> Tensor:
        """Return the elements at a vector of indices, stacked."""
        if self.values is None:
            return self._nothing(shape_of(indices)[0], self.layout.element_shape)
        places = reshape(indices if self.layout.is_full else _checked(indices, self.size), [-1, 1])
        rows = gather_nd(self.values, places)
        if self.shapes is not None:
            shapes = self._written_shapes(places)
            shape = self._common_shape(shapes, 1, "The elements must have one shape to be stacked")
            rows = reshape(rows[:, : reduce_prod(shape)], concat([shape_of(indices), shape], 0))
        return _refined(rows, TensorShape([None]).concatenate(self.layout.element_shape))

    def stack(self) -> Tensor:
        """Return all the elements, stacked."""
        if self.values is None or not self.layout.is_full:
            return self.gather(sequences.range(self.size))
        return _refined(self.values, TensorShape([self.layout.size, *self.layout.element_shape]))

    def concat(self) -> Tensor:
        """Return all the elements, joined along their first axis."""
        if self.values is None:
            return self._nothing(self.size, self.layout.element_shape[1:])
        if self.shapes is None:
            rows = self.stack()
            shape = shape_of(rows)
            return reshape(rows, concat([shape[:1] * shape[1:2], shape[2:]], 0))
        places = sequences.range(self.size)[:, None]
        rows, shapes = gather_nd(self.values, places), self._written_shapes(places)
        rest = self._common_shape(shapes, 2, "The elements may differ only in their first size to be joined")
        used = sequences.range(shape_of(rows)[1]) < reduce_prod(shapes, 1)[:, None]
        joined = reshape(rows[used], concat([reduce_sum(shapes[:, 1:2])[None], rest], 0))
        known = self.layout.element_shape
        return joined if known.rank is None else _refined(joined, TensorShape([None, *known[1:]]))

    def split(self, value: Tensor, lengths: Tensor, shape: TensorShape) -> DenseArray:
        """Return a ragged array of consecutive pieces of a tensor."""
        size, rest = shape_of(lengths)[0], shape_of(value)[1:]
        fits = reduce_all(lengths >= 0) & (reduce_sum(lengths) == shape_of(value)[0])
        require(fits, "The lengths must not be negative, and must add up to the value's first size")
        counts = lengths * reduce_prod(rest)
        used = sequences.range(reduce_max(concat([counts, [0]], 0))) < counts[:, None]
        values = tensor_scatter_nd_update(zeros(shape_of(used), value.dtype), where(used), reshape(value, [-1]))
        blank = lengths[:, None] * 0
        shapes = concat([blank + 1, lengths[:, None], blank + rest], 1)
        layout = self._resized(size)._replace(ragged=True, element_shape=shape)
        return DenseArray(layout, size, values, shapes)

    def unstack(self, rows: Tensor, shape: TensorShape) -> DenseArray:
        """Return an array of the rows of a tensor."""
        size = shape_of(rows)[0]
        layout = self._resized(size)._replace(element_shape=shape)
        return DenseArray(layout, size, *_flattened(rows)) if layout.ragged else DenseArray(layout, size, rows)

    def _resized(self, size: Tensor) -> Layout:
        return self.layout._replace(size=None if self.layout.dynamic else known_int(size), allocated=True)

    def _nothing(self, count: Tensor, shape: TensorShape) -> Tensor:
        """Return `count` rows of an array that has no buffer, which only works for none."""
        known = known_int(count)
        if known == 0:
            return zeros([0, *(size or 0 for size in shape or ())], self.layout.dtype)
        if known is not None:
            raise UnwrittenError(f"{UNWRITTEN} [Op:TensorArray]")
        require(count < 1, UNWRITTEN)
        return _no_rows(shape, self.layout.dtype)

    def _written_shapes(self, places: Tensor) -> Tensor:
        shapes = gather_nd(self.shapes, places)
        require(reduce_all(shapes[:, :1] > 0), UNWRITTEN)
        return shapes

    def _common_shape(self, shapes: Tensor, start: int, message: str) -> Tensor:
        """Return the columns from `start` on, which all rows must share. With no rows, unknown sizes are 0."""
        known = self.layout.element_shape
        if known.rank is None:
            least = zeros(shape_of(shapes)[1:], "int64")
        else:
            least = constant([1, *(size or 0 for size in known)], "int64")
            shapes = reshape(shapes, [-1, 1 + known.rank])
        shape = reduce_max(concat([least[None], shapes], 0), 0)[start:]
        require(reduce_all(shapes[:, start:] == shape), message)
        return shape


def known_int(scalar: Tensor) -> int | None:
    """Return the value of an integer scalar, or None if only a run can tell it."""
    if isinstance(proxy_of(scalar), Symbol):
        value: int | None = (abstract_of(scalar).ints or (None,))[0]
        return value
    return int(scalar)


def _choose(predicate: Tensor, true_fn: Callable[[], Tensor], false_fn: Callable[[], Tensor]) -> Tensor:
    if not isinstance(proxy_of(predicate), Symbol):
        return true_fn() if predicate else false_fn()
    return trace_if(predicate, lambda: [true_fn()], lambda: [false_fn()])[0]


def require(condition: Tensor, message: str) -> None:
    """Raise on each run in which the condition is false."""

    def check(holds: Any) -> None:
        if not holds:
            raise InvalidArgumentError(f"{message} [Op:TensorArray]")

    numpy_func(check, [condition], [])


def _checked(indices: Tensor, size: Tensor) -> Tensor:
    """Return the indices by way of an op that refuses any outside `[0, size)`, since a buffer may have spare rows."""
    # The rows are empty, so this costs nothing. Were they integers, the tracer would know the result and skip the op.
    return indices + cast(reduce_any(gather(zeros(stack([size, 0]), "bool"), indices)), "int64")


def _no_rows(shape: TensorShape, dtype: Any) -> Tensor:
    """Return an empty buffer, of which the trace knows only that its rows are to have this shape."""

    def empty() -> list[Tensor]:
        return [zeros([0, *(size or 0 for size in shape or ())], dtype)]

    spec = AbstractTensor(TensorShape([None]).concatenate(shape), dtype)
    return trace_if(constant(True), empty, empty, [spec])[0]


def _refined(x: Tensor, shape: TensorShape) -> Tensor:
    known = known_shape(x)
    return x if known.merge_with(shape) == known else ensure_shape(x, shape)


def _flattened(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return the `values` and `shapes` of a ragged array of these rows."""
    sizes = shape_of(rows)
    values = reshape(rows, stack([sizes[0], reduce_prod(sizes[1:])]))
    return values, zeros(stack([sizes[0], 1]), "int64") + concat([[1], sizes[1:]], 0)


def _widened(matrix: Tensor, width: Tensor, doubling: bool) -> Tensor:
    count, old = shape_of(matrix)[0], shape_of(matrix)[1]
    extra = maximum(width - old, old) if doubling else width - old
    return _choose(old < width, lambda: concat([matrix, zeros(stack([count, extra]), matrix.dtype)], 1), lambda: matrix)
