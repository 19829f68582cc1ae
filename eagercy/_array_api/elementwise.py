"""The standard's elementwise functions that have no public twin in `eagercy.math`."""

from __future__ import annotations

from eagercy._base.typing import Operand
from eagercy._ext.dispatch.entry import fast
from eagercy._ext.dispatch.operands import convert_to_tensor, convert_together
from eagercy._ext.value.tensor import Tensor
from eagercy._ops.basic import cast
from eagercy._ops.numpy_math import COPY_SIGN, LOG2, LOG10, LOG_ADD_EXP, SIGN_BIT
from eagercy._ops.rounding import TRUNC
from eagercy._ops.selection import maximum, minimum
from eagercy._ops.trigonometric import HYPOT


def bitwise_and(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 & x2`, of bools or integers."""
    first, second = convert_together(x1, x2)
    return first & second


def bitwise_or(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 | x2`, of bools or integers."""
    first, second = convert_together(x1, x2)
    return first | second


def bitwise_xor(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 ^ x2`, of bools or integers."""
    first, second = convert_together(x1, x2)
    return first ^ second


def bitwise_invert(x: Operand, /) -> Tensor:
    """Return `~x`, of bools or integers."""
    return ~convert_to_tensor(x)


def clip(x: Operand, /, min: Operand = None, max: Operand = None) -> Tensor:
    """Limit each element to a range, keeping the dtype of `x`. The ends broadcast, and either may be None."""
    tensor = convert_to_tensor(x)
    result, dtype = tensor, tensor.dtype
    if min is not None and not (dtype.is_integer and type(min) is int and min <= dtype.min):
        result = maximum(result, min)
    if max is not None and not (dtype.is_integer and type(max) is int and max >= dtype.max):
        result = minimum(result, max)
    return cast(result, dtype)


@fast(COPY_SIGN)
def copysign(x1: Operand, x2: Operand, /) -> Tensor:
    """Return the magnitude of `x1` with the sign of `x2`."""
    return COPY_SIGN(x1, x2)


@fast(HYPOT)
def hypot(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `sqrt(x1**2 + x2**2)`, without overflow."""
    return HYPOT(x1, x2)


@fast(LOG2)
def log2(x: Operand, /) -> Tensor:
    """Return the logarithm to base 2."""
    return LOG2(x)


@fast(LOG10)
def log10(x: Operand, /) -> Tensor:
    """Return the logarithm to base 10."""
    return LOG10(x)


@fast(LOG_ADD_EXP)
def logaddexp(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `log(exp(x1) + exp(x2))`, without overflow."""
    return LOG_ADD_EXP(x1, x2)


def positive(x: Operand, /) -> Tensor:
    """Return `+x`."""
    return convert_to_tensor(x)


@fast(SIGN_BIT)
def signbit(x: Operand, /) -> Tensor:
    """Return where the sign bit is set, as it is in -0."""
    return SIGN_BIT(x)


@fast(TRUNC)
def trunc(x: Operand, /) -> Tensor:
    """Round toward zero."""
    tensor = convert_to_tensor(x)
    return tensor if tensor.dtype.is_integer else TRUNC(tensor)
