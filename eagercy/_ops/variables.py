"""Variables, and the ops that read and change them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from eagercy._base.shape import TensorShape
from eagercy._base.typing import DTypeLike, Operand
from eagercy._define.define import define_op
from eagercy._ext.dispatch import variable as storage
from eagercy._ext.dispatch.elementwise import Elementwise
from eagercy._ext.dispatch.handler import wait_for_stateful_ops
from eagercy._ext.dispatch.opdef import OpDef
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.dispatch.thread import Suspension
from eagercy._ext.ops.subscript import slice_operands, slice_origin
from eagercy._ext.value.tensor import Tensor, VariableBase, host_array, proxy_of
from eagercy._ops.basic import broadcast_to, constant, shape_of
from eagercy._ops.gather import gather, gather_nd
from eagercy._ops.indexed_slices import IndexedSlices
from eagercy._ops.scatter import (
    SCATTER_ADD,
    SCATTER_ND_ADD,
    SCATTER_ND_SUB,
    SCATTER_ND_UPDATE,
    SCATTER_SUB,
    SCATTER_UPDATE,
    SLICE_ASSIGN,
    scatter,
)
from eagercy.errors import UnimplementedError, _BadTypeError

define_op(
    "ReadVariableOp",
    inputs=[],
    outputs=["value: dtype"],
    attrs=["variable: any", "dtype: type"],
    kernel=storage.Read(),
    infer=lambda variable, dtype: variable.shape,
    effect="read",
)


def _assigning(name: str, dtypes: str, combine: Elementwise | None) -> OpDef:
    return define_op(
        name,
        inputs=["value: T"],
        outputs=[],
        attrs=["variable: any", f"T: {dtypes}"],
        kernel=storage.Assign(combine),
        differentiable=False,
        effect="write",
    )


ASSIGN = _assigning("AssignVariableOp", "type", None)
ASSIGN_ADD = _assigning("AssignAddVariableOp", "{numeric}", Elementwise(np.add))
ASSIGN_SUB = _assigning("AssignSubVariableOp", "{numeric}", Elementwise(np.subtract))


class Variable(VariableBase):
    """A tensor that can be assigned to. A value that was read from it never changes.

    Args:
        value: The first value, or a function that returns it. It fixes the shape and dtype.
        trainable: Whether tapes watch the variable without being asked to.
        name: A label.
        dtype: The dtype to convert `value` to.
        read_dtype: A dtype to which every read is cast. The gradient has the stored dtype.
        initial_value: TensorFlow's name for `value`.
        shape: The shape, which must be that of `value`.
        constraint: A function that the optimizers apply to the value after each step.
        validate_shape: Changes nothing, as in eager TensorFlow.
        caching_device: The same.

    >>> v = ec.Variable([1.0, 2.0])
    >>> _ = v.assign_add([10.0, 10.0])
    >>> v.tolist()
    [11.0, 12.0]
    """

    _restored_as: int | None = None  # A checksum of the value that `load` gave it, by which an optimizer knows it.

    def __init__(
        self,
        value: Operand = None,
        trainable: bool | None = True,
        name: str | None = None,
        dtype: DTypeLike = None,
        read_dtype: DTypeLike = None,
        *,
        initial_value: Operand = None,
        shape: Any = None,
        constraint: Callable[[Tensor], Operand] | None = None,
        validate_shape: bool = True,
        caching_device: Any = None,
    ) -> None:
        if (value is None) == (initial_value is None):
            raise ValueError("A variable needs one initial value")
        value = initial_value if value is None else value
        self._trainable, self._name, self._read_dtype = trainable is None or bool(trainable), name, read_dtype
        if constraint is not None and not callable(constraint):
            raise _BadTypeError(f"constraint must be callable, not {constraint!r:.80}")
        self._constraint = constraint
        tensor = convert_to_tensor(value() if callable(value) else value, dtype)
        if shape is not None:
            if not TensorShape(shape).is_fully_defined():
                raise UnimplementedError(f"A variable's shape is fixed, so it cannot be {TensorShape(shape)}")
            tensor.set_shape(shape)
        storage.initialise(self, tensor, self._trainable, read_dtype)

    @property
    def name(self) -> str:
        """The label, in TensorFlow's form `name:0`."""
        return f"{self._name or 'Variable'}:0"

    @property
    def trainable(self) -> bool:
        """Whether tapes watch the variable without being asked to."""
        return self._trainable

    @property
    def constraint(self) -> Callable[[Tensor], Operand] | None:
        """The function that the optimizers apply to the value after each step, or None."""
        return self._constraint

    def sparse_read(self, indices: Operand, name: str | None = None) -> Tensor:
        """Return some rows, as `gather` does."""
        return gather(self, indices)

    def gather_nd(self, indices: Operand, name: str | None = None) -> Tensor:
        """Return some slices, as `gather_nd` does."""
        return gather_nd(self, indices)

    def read_value(self) -> Tensor:
        """Return the present value."""
        return storage.read(self)

    def value(self) -> Tensor:
        """Return the present value."""
        return storage.read(self)

    def assign(
        self, value: Operand, use_locking: bool = False, name: str | None = None, read_value: bool = True
    ) -> Any:
        """Replace the value with one of the same shape. Returns the variable, or None without `read_value`."""
        storage.change(ASSIGN, self, value)
        return self if read_value else None

    def assign_add(
        self, delta: Operand, use_locking: bool = False, name: str | None = None, read_value: bool = True
    ) -> Any:
        """Add a scalar, a value of the same shape or `IndexedSlices`, atomically. Returns as `assign` does."""
        if isinstance(delta, IndexedSlices):
            scatter(SCATTER_ADD, self, delta)
        else:
            storage.change(ASSIGN_ADD, self, delta)
        return self if read_value else None

    def assign_sub(
        self, delta: Operand, use_locking: bool = False, name: str | None = None, read_value: bool = True
    ) -> Any:
        """Subtract a scalar, a value of the same shape or `IndexedSlices`, atomically. Returns as `assign` does."""
        if isinstance(delta, IndexedSlices):
            scatter(SCATTER_SUB, self, delta)
        else:
            storage.change(ASSIGN_SUB, self, delta)
        return self if read_value else None

    def scatter_update(self, sparse_delta: IndexedSlices, use_locking: bool = False, name: str | None = None) -> Any:
        """Replace some rows, atomically. Of equal indices, the last wins. Returns the variable."""
        scatter(SCATTER_UPDATE, self, sparse_delta)
        return self

    def scatter_add(self, sparse_delta: IndexedSlices, use_locking: bool = False, name: str | None = None) -> Any:
        """Add to some rows, atomically. Returns the variable."""
        scatter(SCATTER_ADD, self, sparse_delta)
        return self

    def scatter_sub(self, sparse_delta: IndexedSlices, use_locking: bool = False, name: str | None = None) -> Any:
        """Subtract from some rows, atomically. Returns the variable."""
        scatter(SCATTER_SUB, self, sparse_delta)
        return self

    def scatter_nd_update(self, indices: Operand, updates: Operand, name: str | None = None) -> Any:
        """Replace the slices that `gather_nd` would pick, atomically. Returns the variable."""
        SCATTER_ND_UPDATE(indices, storage.promoted(self, updates), variable=self)
        return self

    def scatter_nd_add(self, indices: Operand, updates: Operand, name: str | None = None) -> Any:
        """Add to the slices that `gather_nd` would pick, atomically. Returns the variable."""
        SCATTER_ND_ADD(indices, storage.promoted(self, updates), variable=self)
        return self

    def scatter_nd_sub(self, indices: Operand, updates: Operand, name: str | None = None) -> Any:
        """Subtract from the slices that `gather_nd` would pick, atomically. Returns the variable."""
        SCATTER_ND_SUB(indices, storage.promoted(self, updates), variable=self)
        return self

    def _assign_slice(self, key: Any, value: Operand, name: str | None = None) -> Any:
        value = storage.promoted(self, convert_to_tensor(value, dtype_hint=self.dtype))
        if (operands := slice_operands(key)) is None:
            # A rare key, such as True, picks as an index array does.
            places = constant(np.arange(math.prod(self.shape)).reshape(self.shape))[key]
            steps = np.array([math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))], np.int64)
            coordinates = places[..., None] // steps % np.array(self.shape, np.int64)
            return self.scatter_nd_update(coordinates, broadcast_to(value, shape_of(places)))
        bounds, masks = operands
        SLICE_ASSIGN(*bounds, value, variable=self, **masks)
        return self

    def __iadd__(self, other: Operand) -> Any:
        self.assign_add(self._broadcast(other))
        return self

    def __isub__(self, other: Operand) -> Any:
        self.assign_sub(self._broadcast(other))
        return self

    def __imul__(self, other: Operand) -> Any:
        self.assign(storage.read_uncast(self) * other)
        return self

    def __itruediv__(self, other: Operand) -> Any:
        self.assign(storage.read_uncast(self) / other)
        return self

    def _broadcast(self, other: Operand) -> Tensor | IndexedSlices:
        if isinstance(other, IndexedSlices):
            return other
        tensor = convert_to_tensor(other, dtype_hint=self.dtype)
        return tensor if tensor.shape in ((), self.shape) else broadcast_to(tensor, self.shape)

    def _snapshot(self) -> Tensor:
        with Suspension(recording=True, observing=True):
            return storage.read_uncast(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Variable._unpickle, (type(self), self._snapshot(), self._trainable, self._read_dtype), self.__dict__

    @classmethod
    def _unpickle(cls, subclass: type[Variable], value: Tensor, trainable: bool, read_dtype: DTypeLike) -> Variable:
        # Pickles name this method.
        variable = subclass.__new__(subclass)
        storage.initialise(variable, value, trainable, read_dtype)
        return variable

    def __repr__(self) -> str:
        wait_for_stateful_ops()
        with Suspension(handling=True):
            tensor = self._snapshot()
        text = None if (proxy := proxy_of(tensor)) is None else proxy.describe()
        if text is None:
            value = host_array(tensor)
            text = repr(value) if value.ndim else str(value[()])
        text = f"\n{text}" if "\n" in text else text
        return f"<ec.Variable '{self.name}' shape={self.shape} dtype={self.dtype.name}, numpy={text}>"


def slice_assigner(tensor: Tensor) -> Any:
    """In `variable[key].assign(value)`, the function that writes to that slice and returns the variable."""
    origin = slice_origin(tensor)
    if origin is None:
        raise AttributeError("A tensor is immutable; use variable.assign(value) or variable[slices].assign(value)")
    return functools.partial(Variable._assign_slice, *origin)
