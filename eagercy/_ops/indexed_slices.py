"""Sparse gradients as Python sees them."""

from __future__ import annotations

from typing import Any

from eagercy._base.shape import TensorShape
from eagercy._base.typing import Operand
from eagercy._ext.batch.level import Batched
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.dispatch.sparse import SlicesBase, set_public_class
from eagercy._ext.value.dtype import DType
from eagercy._ext.value.tensor import Tensor, proxy_of
from eagercy._graph.inference import Symbol, abstract_of
from eagercy._ops.joining import concat
from eagercy.errors import InvalidArgumentError, _BadTypeError


def _integers(value: Operand, name: str) -> Tensor:
    tensor = convert_to_tensor(value)
    if tensor.size == 0 and not hasattr(value, "dtype"):
        return convert_to_tensor(value, "int32")
    if not tensor.dtype.is_integer:
        raise _BadTypeError(f"The {name} of IndexedSlices must be integers, not {tensor.dtype.name}")
    return tensor


class IndexedSlices(SlicesBase):
    """A tensor that is zero but for some rows, such as the gradient of `gather`. Rows with one index add up.

    Scaling by a scalar, negating and adding two of these keep the result sparse. Any op takes one as a dense tensor.

    Args:
        values: The rows.
        indices: A vector with the position of each row.
        dense_shape: The shape of the whole. Without it the value cannot be made dense.

    >>> rows = ec.IndexedSlices(ec.constant([[1.0, 2.0]]), ec.constant([1]), ec.constant([3, 2]))
    >>> ec.convert_to_tensor(rows).tolist()
    [[0.0, 0.0], [1.0, 2.0], [0.0, 0.0]]
    """

    __array_priority__ = 100
    _literal: Operand = None  # Values given as Python numbers, which may yet take a variable's dtype.

    def __init__(self, values: Operand, indices: Operand, dense_shape: Operand = None) -> None:
        shape = None if dense_shape is None else _integers(dense_shape, "dense_shape")
        if shape is not None and shape.dtype.name not in ("int32", "int64"):
            shape = shape.astype("int64")
        self._set(convert_to_tensor(values), _integers(indices, "indices"), shape)
        if not hasattr(values, "dtype"):
            self._literal = values

    @property
    def dtype(self) -> DType:
        """The element type."""
        return self.values.dtype

    @property
    def shape(self) -> TensorShape:
        """The shape of the whole, as far as it is known."""
        if self.dense_shape is None or isinstance(proxy_of(self.dense_shape), Symbol | Batched):
            return self._known_shape()
        return TensorShape(self.dense_shape.tolist())

    def _known_shape(self) -> TensorShape:
        """Return as much of the shape as can be had without waiting."""
        return TensorShape(None if self.dense_shape is None else abstract_of(self.dense_shape).ints)

    @property
    def device(self) -> Any:
        """The device of `values`."""
        return self.values.device

    def numpy(self) -> Any:
        """Return the whole as a dense array."""
        return convert_to_tensor(self).numpy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return convert_to_tensor(self).__array__(dtype, copy)

    def _values_as(self, dtype: DType) -> Tensor:
        literal = self._literal is not None and dtype != self.dtype
        return convert_to_tensor(self._literal, dtype_hint=dtype) if literal else self.values

    def _with(self, values: Tensor) -> IndexedSlices:
        return IndexedSlices(values, self.indices, self.dense_shape)

    def __neg__(self) -> IndexedSlices:
        return self._with(-self.values)

    def __mul__(self, other: Operand) -> Any:
        return self._with(self.values * other) if _is_scalar(other) else convert_to_tensor(self) * other

    __rmul__ = __mul__

    def __truediv__(self, other: Operand) -> Any:
        return self._with(self.values / other) if _is_scalar(other) else convert_to_tensor(self) / other

    def __pow__(self, other: Operand) -> Any:
        return convert_to_tensor(self) ** other

    def __add__(self, other: Operand) -> Any:
        if not isinstance(other, IndexedSlices):
            # The built-in sum starts from 0.
            return self if type(other) is int and other == 0 else convert_to_tensor(self) + other
        if not self._known_shape().is_compatible_with(other._known_shape()):
            raise InvalidArgumentError(f"Cannot add IndexedSlices of shapes {self.shape} and {other.shape}")
        shape = other.dense_shape if self.dense_shape is None else self.dense_shape
        return IndexedSlices(concat([self.values, other.values], 0), concat([self.indices, other.indices], 0), shape)

    __radd__ = __add__

    def __sub__(self, other: Operand) -> Any:
        return self + -other if isinstance(other, IndexedSlices) else convert_to_tensor(self) - other

    def __rsub__(self, other: Operand) -> Any:
        return other - convert_to_tensor(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return IndexedSlices, (self.values, self.indices, self.dense_shape)

    def __repr__(self) -> str:
        return f"IndexedSlices(indices={self.indices}, values={self.values}, dense_shape={self.dense_shape})"


def _is_scalar(value: Operand) -> bool:
    return isinstance(value, int | float | complex) or getattr(value, "ndim", None) == 0


set_public_class(IndexedSlices)
