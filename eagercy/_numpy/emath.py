"""`numpy.emath`, whose results are complex if any element lies outside the real function's domain."""

from __future__ import annotations

import math

from eagercy._base.typing import Operand
from eagercy._ext.value.tensor import Tensor
from eagercy._numpy.arguments import Unsupported, array, inexact, known_value, promote
from eagercy._ops import exponential, numpy_math, trigonometric
from eagercy._ops.basic import cast


def _widened(value: Operand, low: float = 0, high: float = math.inf) -> Tensor:
    """Convert a value, to complex numbers unless all of it lies in a range."""
    x = inexact(array(value))
    if x.dtype.is_complex:
        return x
    found = known_value(x)
    if found is None:
        raise Unsupported("the result's dtype depends on the values")
    outside = ((found < low) | (found > high)).any()
    return cast(x, "complex64" if x.dtype.name == "float32" else "complex128") if outside else x


def sqrt(x: Operand) -> Tensor:
    """Return the square root."""
    return exponential.sqrt(_widened(x))


def log(x: Operand) -> Tensor:
    """Return the natural logarithm."""
    return exponential.log(_widened(x))


def log2(x: Operand) -> Tensor:
    """Return the logarithm to base 2."""
    return numpy_math.log2(_widened(x))


def log10(x: Operand) -> Tensor:
    """Return the logarithm to base 10."""
    return numpy_math.log10(_widened(x))


def logn(n: Operand, x: Operand) -> Tensor:
    """Return the logarithm to base `n`."""
    return log(x) / log(n)


def power(x: Operand, p: Operand) -> Tensor:
    """Return `x ** p`."""
    base, exponent = promote(_widened(x), array(p))
    return base**exponent


def arcsin(x: Operand) -> Tensor:
    """Return the inverse sine."""
    return trigonometric.asin(_widened(x, -1, 1))


def arccos(x: Operand) -> Tensor:
    """Return the inverse cosine."""
    return trigonometric.acos(_widened(x, -1, 1))


def arctanh(x: Operand) -> Tensor:
    """Return the inverse hyperbolic tangent."""
    return trigonometric.atanh(_widened(x, -1, 1))
