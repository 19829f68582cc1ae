"""The operators that take bools as NumPy's do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from eagercy._base.typing import Operand
from eagercy._ext.dispatch.entry import fast
from eagercy._ext.dispatch.opdef import op_def
from eagercy._ext.dispatch.operands import convert_to_tensor, convert_together
from eagercy._ext.dispatch.weak import is_weak
from eagercy._ext.value.tensor import Tensor, TensorLike
from eagercy._ops import arithmetic, bitwise, exponential
from eagercy._ops.basic import cast
from eagercy._ops.matmul import MATMUL_OPERATOR, numpy_matmul


def _is_mask(value: Operand) -> bool:
    return isinstance(value, TensorLike) and value.dtype.is_bool


def _as_float64_if_number(value: Operand) -> Operand:
    """Integer and floating-point tensors do not mix, so `1 - mask` is float64 for the sake of `(1 - mask) * x`."""
    return cast(value, "float64") if type(value) is int or is_weak(value) else value


def _taking_masks(op: Any, function: Callable[..., Tensor], on_masks: Any = None) -> Callable[..., Tensor]:
    """Make an operator in which a bool tensor counts as 0 and 1. `on_masks` takes two of them."""

    @fast(op)
    def operator(x: Operand, y: Operand) -> Tensor:
        if not (_is_mask(x) or _is_mask(y)):
            return function(x, y)
        from eagercy._numpy.arguments import promote

        x, y = promote(*map(_as_float64_if_number, (x, y)))
        return (on_masks if on_masks and x.dtype.is_bool else function)(x, y)

    return operator


add = _taking_masks(op_def("Add"), arithmetic.add, bitwise.logical_or)
subtract = _taking_masks(op_def("Sub"), arithmetic.subtract)
multiply = _taking_masks(op_def("Mul"), arithmetic.multiply, bitwise.logical_and)
divide = _taking_masks(arithmetic.REAL_DIV, arithmetic.divide)
power = _taking_masks(op_def("Pow"), exponential.pow)
matmul = _taking_masks(MATMUL_OPERATOR, numpy_matmul)


@fast(op_def("LogicalAnd"))
def bitwise_and(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 & x2`, of bools or integers."""
    x, y = convert_together(x1, x2)
    return (bitwise.logical_and if x.dtype.is_bool else bitwise.bitwise_and)(x, y)


@fast(op_def("LogicalOr"))
def bitwise_or(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 | x2`, of bools or integers."""
    x, y = convert_together(x1, x2)
    return (bitwise.logical_or if x.dtype.is_bool else bitwise.bitwise_or)(x, y)


@fast(op_def("LogicalXor"))
def bitwise_xor(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 ^ x2`, of bools or integers."""
    x, y = convert_together(x1, x2)
    return (bitwise.logical_xor if x.dtype.is_bool else bitwise.bitwise_xor)(x, y)


@fast(op_def("LogicalNot"))
def bitwise_invert(x: Operand, /) -> Tensor:
    """Return `~x`, of bools or integers."""
    tensor = convert_to_tensor(x)
    return (bitwise.logical_not if tensor.dtype.is_bool else bitwise.invert)(tensor)
