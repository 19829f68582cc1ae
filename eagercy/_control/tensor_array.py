"""`TensorArray`: eagerly a list of tensors that changes in place, and in a trace a `DenseArray`."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from typing import Any

from eagercy._base.shape import TensorShape
from eagercy._base.typing import DTypeLike, Operand
from eagercy._control.dense_array import UNWRITTEN, DenseArray, Layout, known_int
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.program.signature import Composite
from eagercy._ext.value.dtype import as_dtype
from eagercy._ext.value.tensor import Tensor, known_shape
from eagercy._graph.inference import abstract_of
from eagercy._graph.tracer import current_tracer
from eagercy._ops.basic import cast, constant, reshape, shape_of, stack, unstack, zeros
from eagercy._ops.joining import concat, split
from eagercy._ops.shaping import ensure_shape
from eagercy.errors import InvalidArgumentError, OutOfRangeError, UnimplementedError, _BadTypeError

_OP = "[Op:TensorArray]"


class TensorArray(Composite):
    """A sequence of tensors of one dtype that a loop can fill, in which reading or writing one costs only that one.

    Always go on with the array that a write returns. Eagerly that is the same array, and in a trace it is a new one.

    A negative index is an error, and so is reading an unwritten element of unknown shape. Without `element_shape`, a
    loop or branch that holds the first write is traced again. With `infer_shape=False`, the elements in a trace must
    have one rank, and each takes the memory of the largest.

    Args:
        dtype: That of every element.
        size: How many elements there are at first.
        dynamic_size: Whether a write past the end grows the array.
        clear_after_read: Whether it is an error to `read` an element twice outside a trace. None means True.
        infer_shape: Whether every element must have the shape of the first that is written.
        element_shape: What every element's shape must fit. One that was never written reads as zeros once its shape
            is known.

    `handle` and `flow` must be None, and the other arguments change nothing.

    >>> array = ec.TensorArray(ec.float32, size=2)
    >>> array.write(0, 1.0).write(1, 5.0).stack().tolist()
    [1.0, 5.0]
    """

    def __init__(
        self,
        dtype: DTypeLike,
        size: Operand = None,
        dynamic_size: bool | None = None,
        clear_after_read: bool | None = None,
        tensor_array_name: str | None = None,
        handle: None = None,
        flow: None = None,
        infer_shape: bool = True,
        element_shape: Iterable[Any] | None = None,
        colocate_with_first_write_call: bool = True,
        name: str | None = None,
    ) -> None:
        if handle is not None or flow is not None:
            raise UnimplementedError(f"A TensorArray cannot be made from a handle or a flow {_OP}")
        if size is None:
            raise InvalidArgumentError(f"A TensorArray needs a size, which may be 0 with dynamic_size {_OP}")
        count = _integers(size, "size", 0)
        known = known_int(count)
        if known is not None and known < 0:
            raise InvalidArgumentError(f"The size must not be negative, but is {known} {_OP}")
        self._dtype, self._dynamic, self._shape = as_dtype(dtype), bool(dynamic_size), TensorShape(element_shape)
        self._ragged = not infer_shape and not self._shape.is_fully_defined()
        self._clears = clear_after_read is None or bool(clear_after_read)
        # The elements are those of `_base`, apart from the eager changes in the other three.
        self._base: DenseArray | None = None
        self._size: int | None = known
        self._written: dict[int, Tensor] = {}
        self._cleared: set[int] = set()
        if known is None:
            self._base, self._size = self._empty(count), None

    @property
    def dtype(self) -> Any:
        """The dtype of the elements."""
        return self._dtype

    @property
    def dynamic_size(self) -> bool:
        """Whether a write past the end grows the array."""
        return self._dynamic

    @property
    def element_shape(self) -> TensorShape:
        """What is known of the shape of every element."""
        tracer = current_tracer()
        if tracer is not None and tracer.scope.on_unknown is not None and not self._shape.is_fully_defined():
            tracer.scope.on_unknown(False)
        return self._shape

    def __repr__(self) -> str:
        return f"<ec.TensorArray dtype={self._dtype.name} element_shape={self._shape}>"

    def size(self, name: str | None = None) -> Tensor:
        """Return the number of elements, as an int32 scalar."""
        return cast(self._dense().size, "int32") if self._size is None else constant(self._size, "int32")

    def read(self, index: Operand, name: str | None = None) -> Tensor:
        """Return one element."""
        if current_tracer() is not None:
            return self._dense().read(_integers(index, "index", 0))
        position = _position(index)
        if position in self._cleared:
            raise InvalidArgumentError(
                f"Element {position} was cleared when it was read. Pass clear_after_read=False to read it again {_OP}"
            )
        element = self._element(position)
        if self._clears:
            self._cleared.add(position)
        return element

    def write(self, index: Operand, value: Operand, name: str | None = None) -> TensorArray:
        """Set one element, and return the array that has it."""
        element = self._converted(value)
        shape = self._fitted(known_shape(element))
        if current_tracer() is not None:
            return self._with(self._dense().scatter(_integers(index, "index", 0)[None], element[None], shape))
        return self._store([_position(index)], [element], shape)

    def gather(self, indices: Operand, name: str | None = None) -> Tensor:
        """Return the elements at a vector of indices, stacked."""
        positions = _integers(indices, "indices", 1)
        return self._stacked(positions.tolist()) if current_tracer() is None else self._dense().gather(positions)

    def scatter(self, indices: Operand, value: Operand, name: str | None = None) -> TensorArray:
        """Write the rows of `value` at a vector of indices, and return the array that has them."""
        positions, rows = _integers(indices, "indices", 1), self._rows(value)
        if not positions.shape.is_compatible_with([rows.shape[0]]):
            raise InvalidArgumentError(f"There are {positions.shape[0]} indices for {rows.shape[0]} rows {_OP}")
        shape = self._fitted(known_shape(rows)[1:])
        if current_tracer() is not None:
            return self._with(self._dense().scatter(positions, rows, shape))
        return self._store(positions.tolist(), unstack(rows), shape)

    def stack(self, name: str | None = None) -> Tensor:
        """Return all the elements, stacked along a new first axis."""
        if current_tracer() is None and self._size is not None:
            return self._stacked(range(self._size))
        return self._dense().stack()

    def unstack(self, value: Operand, name: str | None = None) -> TensorArray:
        """Make the rows of `value` the only elements, and return the array that has them."""
        rows = self._rows(value)
        count, size = rows.shape[0], self._fixed_size()
        if count is not None and size is not None and count > size:
            raise InvalidArgumentError(f"{count} rows do not fit an array of size {size} without dynamic_size {_OP}")
        shape = self._fitted(known_shape(rows)[1:])
        if current_tracer() is not None:
            return self._with(self._dense().unstack(rows, shape))
        return self._replace(unstack(rows), shape)

    def concat(self, name: str | None = None) -> Tensor:
        """Return all the elements, joined along their first axis."""
        if self._shape.rank == 0:
            raise InvalidArgumentError(f"The elements are scalars, which have no axis to be joined along {_OP}")
        if current_tracer() is None and self._size:
            return concat(list(map(self._element, range(self._size))), 0)
        return self._dense().concat()

    def split(self, value: Operand, lengths: Operand, name: str | None = None) -> TensorArray:
        """Make consecutive pieces of `value`, of these lengths, the only elements. Return the array that has them."""
        rows, sizes = self._rows(value), _integers(lengths, "lengths", 1)
        count, size = sizes.shape[0], self._fixed_size()
        if count is not None and size is not None and count != size:
            raise InvalidArgumentError(f"There are {count} lengths for an array of size {size} {_OP}")
        known = set(sizes.tolist() if current_tracer() is None else abstract_of(sizes).ints or [None])
        length = known.pop() if len(known) == 1 else None
        shape = self._fitted(TensorShape([length]).concatenate(known_shape(rows)[1:]))
        if length is None and shape.rank is not None:
            shape = TensorShape([None, *shape[1:]])
        if current_tracer() is None:
            pieces = split(rows, sizes) if count or len(rows) else []
            self._ragged |= length is None
            return self._replace(pieces, shape)
        if length is None:
            return self._with(self._dense().split(rows, sizes, shape))
        rows = ensure_shape(rows, TensorShape([count * length]).concatenate(known_shape(rows)[1:]))
        return self.unstack(reshape(rows, concat([[count, length], shape_of(rows)[1:]], 0)))

    def identity(self) -> TensorArray:
        """Return an array with the same elements, which is this one."""
        return self

    def close(self, name: str | None = None) -> None:
        """Release the elements of an eager array, which is then empty. In a trace this does nothing."""
        if current_tracer() is None:
            self._replace([], self._shape)

    def _converted(self, value: Operand) -> Tensor:
        tensor = convert_to_tensor(value, dtype_hint=self._dtype)
        if tensor.dtype != self._dtype:
            raise _BadTypeError(f"The array holds {self._dtype.name}, but the value is {tensor.dtype.name} {_OP}")
        return tensor

    def _rows(self, value: Operand) -> Tensor:
        rows = self._converted(value)
        if rows.shape.rank == 0:
            raise InvalidArgumentError(f"The value must have at least one axis {_OP}")
        return rows

    def _fitted(self, shape: TensorShape) -> TensorShape:
        """Return what is known of every element once one has this shape."""
        if not self._shape.is_compatible_with(shape):
            raise InvalidArgumentError(
                f"The elements have shape {self._shape}, but the value has shape {shape}. Pass infer_shape=False for "
                f"elements that differ {_OP}"
            )
        if not self._ragged:
            return self._shape.merge_with(shape)
        # A buffer needs one rank.
        return self._shape if shape.rank is None or current_tracer() is None else self._shape.with_rank(shape.rank)

    def _fixed_size(self) -> int | None:
        if self._dynamic:
            return None
        return known_int(self._dense().size) if self._size is None else self._size

    def _eager_size(self) -> int:
        return int(self._dense().size) if self._size is None else self._size

    def _stored(self, position: int) -> Tensor | None:
        if position in self._written or self._base is None or not self._base.is_written(position):
            return self._written.get(position)
        return self._base.read(constant(position, "int64"))

    def _element(self, position: int) -> Tensor:
        if not 0 <= position < self._eager_size():
            raise OutOfRangeError(f"Index {position} is out of range for an array of size {self._eager_size()} {_OP}")
        element = self._stored(position)
        if element is None and not self._shape.is_fully_defined():
            raise InvalidArgumentError(f"{UNWRITTEN} (index {position}) {_OP}")
        return zeros(self._shape, self._dtype) if element is None else element

    def _stacked(self, positions: Iterable[int]) -> Tensor:
        elements = list(map(self._element, positions))
        return stack(elements) if elements else zeros([0, *(size or 0 for size in self._shape or ())], self._dtype)

    def _store(self, positions: list[int], elements: list[Tensor], shape: TensorShape) -> TensorArray:
        size = self._eager_size()
        for position in positions:
            if position < 0 or (position >= size and not self._dynamic):
                hint = "" if position < 0 else ", which has no dynamic_size"
                raise OutOfRangeError(f"Index {position} is out of range for an array of size {size}{hint} {_OP}")
        self._written.update(zip(positions, elements, strict=True))
        self._cleared.difference_update(positions)
        self._size, self._shape = max(size, max(positions, default=-1) + 1), shape
        return self

    def _replace(self, elements: list[Tensor], shape: TensorShape) -> TensorArray:
        self._base, self._written, self._cleared = None, dict(enumerate(elements)), set()
        self._size, self._shape = len(elements), shape
        return self

    def _empty(self, size: Tensor) -> DenseArray:
        return DenseArray.empty(self._dtype, self._dynamic, self._ragged, self._shape, size)

    def _dense(self) -> DenseArray:
        """Return the elements as a buffer."""
        if self._size is None:
            assert self._base is not None
            return self._base
        size = constant(self._size, "int64")
        elements = list(map(self._stored, range(self._size))) if self._written or self._base else []
        if all(element is None for element in elements):
            return self._empty(size)
        fixed = None if self._dynamic else self._size
        array = DenseArray(Layout(self._dtype, self._dynamic, self._ragged, self._shape, fixed, False), size)
        if self._ragged:
            return array.with_elements(elements)
        blank = zeros(self._shape, self._dtype)
        return array.unstack(stack([blank if x is None else x for x in elements]), self._shape)

    def _with(self, dense: DenseArray) -> TensorArray:
        """Return a new array with these elements."""
        return _from_dense(type(self), dense, self._clears)

    def _mapped(self, function: Callable[[Tensor], Tensor]) -> TensorArray:
        """Return a new array with an elementwise function of the elements."""
        array, base = copy.copy(self), self._base
        if base is not None and base.values is not None:
            array._base = DenseArray(base.layout, base.size, function(base.values), base.shapes)
        array._written = {position: function(x) for position, x in self._written.items()}
        return array

    def __copy__(self) -> TensorArray:
        array = object.__new__(type(self))
        vars(array).update(vars(self), _written=dict(self._written), _cleared=set(self._cleared))
        return array

    def __getstate__(self) -> dict[str, Any]:
        """Return plain data, so that a pickle does not depend on how the elements are stored."""
        size = self._eager_size()
        stored = self._written if self._base is None else {i: self._stored(i) for i in range(size)}
        options = {
            "dtype": self._dtype,
            "size": size,
            "dynamic_size": self._dynamic,
            "clear_after_read": self._clears,
            "infer_shape": not self._ragged,
            "element_shape": None if self._shape.rank is None else list(self._shape),
        }
        elements = {i: x for i, x in stored.items() if x is not None}
        return {"options": options, "elements": elements, "cleared": sorted(self._cleared)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        TensorArray.__init__(self, **state["options"])
        self._written, self._cleared = dict(state["elements"]), set(state["cleared"])

    def _decomposed(self) -> tuple[tuple[Layout, bool], list[Tensor]]:
        dense = self._dense()
        return (dense.layout, self._clears), dense.parts()

    @classmethod
    def _composed(cls, form: tuple[Layout, bool], parts: list[Tensor]) -> TensorArray:
        return _from_dense(cls, DenseArray.from_parts(form[0], iter(parts)), form[1])


def _from_dense(cls: type[TensorArray], dense: DenseArray, clears: bool) -> TensorArray:
    array, layout = object.__new__(cls), dense.layout
    array._dtype, array._dynamic, array._ragged, array._shape = layout[:4]
    array._clears, array._base, array._size, array._written, array._cleared = clears, dense, None, {}, set()
    if dense.values is not None and not layout.ragged and (known := known_shape(dense.values))[0]:
        array._shape = array._shape.merge_with(known[1:])
    return array


def _integers(value: Operand, what: str, rank: int) -> Tensor:
    tensor = convert_to_tensor(value, dtype_hint="int64")
    if not tensor.dtype.is_integer or tensor.shape.rank not in (rank, None):
        kind = "a vector of integers" if rank else "an integer scalar"
        raise _BadTypeError(f"The {what} must be {kind}, not {value!r:.80} {_OP}")
    return cast(ensure_shape(tensor, [None] * rank) if tensor.shape.rank is None else tensor, "int64")


def _position(index: Operand) -> int:
    if type(index) is int or (type(index) is Tensor and index.dtype.is_integer and not index.ndim):
        return int(index)
    return int(_integers(index, "index", 0))
