"""Eigenvalues and singular values that tie, where a decomposition has no derivative.

Rounding splits a tie, and dividing by what is left of the gap would give a finite, wrong result. So dividing by a gap
that is within rounding gives NaN. Zero still wins, so vectors that go unused do no harm.
"""

from __future__ import annotations

import math

from eagercy._ext.value.tensor import Tensor
from eagercy._ops.arithmetic import DIV_NO_NAN, ZERO_DIV, ZERO_MUL
from eagercy._ops.basic import EXPAND_DIMS, cast, ones_like, stop_gradient, zeros_like
from eagercy._ops.linalg.matrices import DIAG, DIAG_PART
from eagercy._ops.reductions import MAX, SUM
from eagercy._ops.selection import SELECT

# Relative to the largest value. A 16-bit matrix is decomposed in float32, so only its own rounding counts.
_ROUNDING = {"float16": 2 * 2.0**-10, "bfloat16": 2 * 2.0**-7, "float32": 16 * 2.0**-23, "float64": 64 * 2.0**-52}


def rounding_error(values: Tensor) -> Tensor:
    """Return how far rounding may have moved the values in the last axis, as a real 1 by 1 matrix for each set."""
    largest = EXPAND_DIMS(MAX(abs(values), -1, keep_dims=True), -1)
    return largest * _ROUNDING[largest.dtype.name]


def without_noise_pivots(r: Tensor) -> Tensor:
    """Return a square R of `qr`, with NaN for a pivot that is only the rounding error of a dependent column."""
    pivots = abs(DIAG_PART(stop_gradient(r)))
    is_noise = (pivots > 0) & (pivots <= MAX(abs(stop_gradient(r)), -2) * _ROUNDING[pivots.dtype.name])
    return r + DIAG(cast(SELECT(is_noise, math.nan, zeros_like(pivots)), r.dtype))


def gaps(values: Tensor) -> Tensor:
    """Return the matrix of `values[j] - values[i]`."""
    return EXPAND_DIMS(values, -2) - EXPAND_DIMS(values, -1)


def off_diagonal(values: Tensor) -> Tensor:
    """Return the mask of the pairs of two different positions."""
    return DIAG(ones_like(values)) == 0


class Divisors:
    """Matrices to divide by where `is_used` holds. An element within `error` of zero is a tie."""

    def __init__(self, values: Tensor, error: Tensor, is_used: Tensor) -> None:
        self.values, self.is_tied = SELECT(is_used, values, 0), is_used & (abs(values) <= error)

    def divide(self, x: Tensor) -> Tensor:
        """Return the quotients, with zeros where the divisor is not used."""
        return ZERO_MUL(x, cast(DIV_NO_NAN(1, SELECT(self.is_tied, math.nan, self.values)), x.dtype))

    def undefined_slope(self, numerators: Tensor) -> Tensor:
        """Return a zero for each matrix, whose slope in a numerator is NaN at a tie and otherwise zero.

        The second derivatives of the values divide differences of their gradient by the gaps. At a tie that is 0 / 0
        if the gradient is zero there, and zero would win. Added to the first derivative, this makes the second NaN
        unless that gradient stays zero. The NaN is inf - inf, so that the first derivative meets none.
        """
        zeros, divisors = numerators - stop_gradient(numerators), cast(~self.is_tied, numerators.dtype)
        return SUM(ZERO_DIV(zeros, divisors) + ZERO_DIV(-zeros, divisors), [-2, -1], keep_dims=True)
