"""Eigenvalues and singular values that tie, where a decomposition has no derivative.

Rounding splits a tie, and dividing by what is left of the gap would give a finite, wrong result. So a gap that is
within rounding has the reciprocal NaN. Rules multiply by it with `ZeroMul`, and unused vectors then do no harm.
"""

from __future__ import annotations

import math

from eagercy._ext.value.tensor import Tensor
from eagercy._ops.arithmetic import ZERO_MUL
from eagercy._ops.basic import EXPAND_DIMS, cast, stop_gradient, zeros_like
from eagercy._ops.linalg.matrices import SET_DIAG
from eagercy._ops.reductions import MAX, SUM
from eagercy._ops.selection import SELECT

# Relative to the largest value. A 16-bit matrix is decomposed in float32, so only its own rounding counts.
_ROUNDING = {"float16": 2 * 2.0**-10, "bfloat16": 2 * 2.0**-7, "float32": 16 * 2.0**-23, "float64": 64 * 2.0**-52}


def rounding_error(values: Tensor) -> Tensor:
    """Return how far rounding may have moved the values in the last axis, as a real 1 by 1 matrix for each set."""
    largest = EXPAND_DIMS(MAX(abs(values), -1, keep_dims=True), -1)
    return largest * _ROUNDING[largest.dtype.name]


def reciprocal_or_nan(x: Tensor, error: Tensor) -> Tensor:
    """Return `1 / x`, or NaN where `x` is zero to within `error`."""
    return 1 / SELECT(abs(x) <= error, math.nan, x)


def gaps(values: Tensor) -> Tensor:
    """Return the matrix of `values[j] - values[i]`."""
    return EXPAND_DIMS(values, -2) - EXPAND_DIMS(values, -1)


def reciprocal_gaps(values: Tensor, error: Tensor) -> Tensor:
    """Return the reciprocals of `gaps`, with NaN for ties and zeros on the diagonal."""
    return SET_DIAG(reciprocal_or_nan(gaps(values), error), zeros_like(values))


def undefined_slope(numerators: Tensor, reciprocals: Tensor) -> Tensor:
    """Return a zero for each matrix, whose slope in a numerator is NaN where the reciprocal is.

    The second derivatives of the values divide differences of their gradient by the gaps. At a tie that is 0 / 0 if
    the gradient is zero there, and zero would win. Added to the first derivative, this makes it NaN unless that
    gradient stays zero.
    """
    is_tied = reciprocals != reciprocals
    slopes = cast(SELECT(is_tied, math.nan, 0.0), numerators.dtype)
    return SUM(ZERO_MUL(numerators - stop_gradient(numerators), slopes), [-2, -1], keep_dims=True)
