"""The methods and ufuncs of arithmetic that are more than one op."""

from __future__ import annotations

from eagercy._base.typing import Operand
from eagercy._ext.dispatch.entry import fast
from eagercy._ext.value.tensor import Tensor
from eagercy._numpy.arguments import array, inexact, operand, promote
from eagercy._ops import rounding
from eagercy._ops.basic import cast
from eagercy._ops.selection import maximum, minimum
from eagercy._ops.trigonometric import HYPOT


def positive(x: Operand, /) -> Tensor:
    """Return `+x`."""
    return operand(x)


@fast(HYPOT)
def hypot(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `sqrt(x1**2 + x2**2)`, without overflow."""
    return HYPOT(x1, x2)


@fast(rounding.TRUNC)
def trunc(x: Operand, /) -> Tensor:
    """Round toward zero."""
    tensor = operand(x)
    return tensor if tensor.dtype.is_integer else rounding.TRUNC(tensor)


def clip(a: Operand, min: Operand = None, max: Operand = None, out: None = None) -> Tensor:
    """Limit each element to a range. The ends broadcast, and either may be None or lie beyond an integer dtype."""
    x = operand(array(a), None, out)
    if not (x.dtype.is_floating or x.dtype.is_complex):
        limits = [array(each) for each in (min, max) if each is not None and type(each) is not int]
        if any(each.dtype.is_floating for each in limits):
            x = promote(x, *limits)[0]
    dtype = x.dtype
    if min is not None and not (dtype.is_integer and type(min) is int and min <= dtype.min):
        x = maximum(x, min)
    if max is not None and not (dtype.is_integer and type(max) is int and max >= dtype.max):
        x = minimum(x, max)
    return x


def round(a: Operand, decimals: int = 0, out: None = None) -> Tensor:
    """Round to a number of decimal places, and a half to the even neighbour."""
    x, scale = operand(a, None, out), 10.0 ** abs(decimals)
    if decimals == 0 or (decimals > 0 and x.dtype.is_integer):
        return rounding.round(x)
    if decimals > 0:
        return rounding.round(x * scale) / scale
    return cast(rounding.round(inexact(x) / scale) * scale, x.dtype)


def dot(a: Operand, b: Operand, out: None = None) -> Tensor:
    """Return the sum of products over the last axis of `a` and the last but one of `b`, or its only one."""
    x, y = promote(operand(array(a), None, out), array(b))
    if not len(x.shape) or not len(y.shape):
        return x * y
    if len(y.shape) <= 2:
        return x @ y
    # With an axis of size 1 for each of y's stacks, x is a stack of rows that broadcasts against y's matrices.
    return (x[(..., *[None] * (len(y.shape) - 1), slice(None))] @ y)[..., 0, :]
