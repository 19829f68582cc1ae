"""The methods whose arguments differ from those of NumPy's function of the same name."""

from __future__ import annotations

from eagercy._base.typing import DTypeLike, Operand
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.value.tensor import Tensor, TensorLike
from eagercy._numpy import arithmetic, shaping
from eagercy._numpy.arguments import operand


def astype(self: TensorLike, dtype: DTypeLike, *, copy: bool = True) -> Tensor:
    """Convert to a dtype, as `cast` does."""
    return operand(self, "float64" if dtype is None else dtype)


def reshape(self: TensorLike, *shape: Operand, order: str = "C", copy: bool | None = None) -> Tensor:
    """Return the elements in another shape, given as one argument or as several."""
    return shaping.reshape(self, shape[0] if len(shape) == 1 else shape, order)


def transpose(self: TensorLike, *axes: Operand) -> Tensor:
    """Reorder the axes as one argument or several say, or else reverse them."""
    return shaping.transpose(self, axes[0] if len(axes) == 1 else axes or None)


def dot(self: TensorLike, other: Operand, out: None = None) -> Tensor:
    """Return the sum of products over the last axis and the last but one of `other`, or its only one."""
    return arithmetic.dot(self, convert_to_tensor(other, dtype_hint=self.dtype), out)


def copy(self: TensorLike, order: str = "C") -> Tensor:
    """Return a new tensor with the present value."""
    return shaping.copy(self)


def flatten(self: TensorLike, order: str = "C") -> Tensor:
    """Return the elements as a vector."""
    return shaping.ravel(self, order)


def __round__(self: TensorLike, ndigits: int | None = None) -> Tensor:
    return arithmetic.round(self, ndigits or 0)


mT = property(lambda self: shaping.swapaxes(self, -2, -1), doc="The tensor with its last two axes swapped.")
