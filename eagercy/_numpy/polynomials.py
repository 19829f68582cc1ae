"""Polynomials, as vectors of coefficients with the highest power first."""

from __future__ import annotations

import operator
import warnings
from typing import Any

import numpy as np

from eagercy._base.source import user_stack_level
from eagercy._base.typing import Operand
from eagercy._ext.value.tensor import Tensor
from eagercy._numpy import linalg
from eagercy._numpy.arguments import (
    Unsupported,
    array,
    inexact,
    known_shape,
    known_value,
    promote,
    tensors_in,
)
from eagercy._numpy.joining import atleast_1d, concatenate
from eagercy._numpy.matrices import vander
from eagercy._numpy.products import convolve
from eagercy._numpy.shaping import transpose
from eagercy._ops import sequences
from eagercy._ops.basic import ones, zeros_like
from eagercy._ops.slicing import pad
from eagercy.errors import InvalidArgumentError


def _coefficients(p: Operand) -> Tensor:
    if isinstance(p, np.poly1d):
        raise Unsupported("the result would be a poly1d")
    x: Tensor = atleast_1d(p)
    if x.ndim != 1:
        raise Unsupported(f"the coefficients must be a vector, not of shape {x.shape}")
    known_shape(x)
    return x


def _trimmed(p: Operand) -> Tensor:
    """Drop leading zeros that are constants. Those of a tensor stay, since their derivatives need not be zero."""
    x = _coefficients(p)
    values = None if list(tensors_in(p)) else known_value(x)
    return x if values is None else x[np.argmax(values != 0) if values.any() else -1 :]


def polyval(p: Operand, x: Operand) -> Tensor:
    """Return the polynomial's value at `x`, by Horner's rule."""
    if isinstance(x, np.poly1d):
        raise Unsupported("the result would be a poly1d")
    coefficients, at = promote(array(p), array(x))
    result = zeros_like(at)
    for coefficient in coefficients:
        result = result * at + coefficient
    return result


def polyadd(a1: Operand, a2: Operand) -> Tensor:
    """Return the sum of two polynomials."""
    p, q = promote(_coefficients(a1), _coefficients(a2))
    length = max(len(p), len(q))
    return pad(p, [[length - len(p), 0]]) + pad(q, [[length - len(q), 0]])


def polysub(a1: Operand, a2: Operand) -> Tensor:
    """Return the difference of two polynomials."""
    p, q = promote(_coefficients(a1), _coefficients(a2))
    return polyadd(p, -q)


def polymul(a1: Operand, a2: Operand) -> Tensor:
    """Return the product of two polynomials."""
    return convolve(_trimmed(a1), _trimmed(a2))


def polydiv(u: Operand, v: Operand) -> tuple[Tensor, Tensor]:
    """Return the quotient and the remainder, which has one coefficient fewer than `v`, and at least one."""
    remainder, divisor = map(inexact, promote(_coefficients(u), _coefficients(v)))
    quotient = []
    while len(remainder) >= len(divisor):
        quotient.append(remainder[:1] / divisor[0])
        remainder = remainder[1:] - pad(quotient[-1] * divisor[1:], [[0, len(remainder) - len(divisor)]])
    zero = zeros_like(divisor[:1])
    return concatenate(quotient or [zero]), remainder if len(remainder) else zero


def polyder(p: Operand, m: int = 1) -> Tensor:
    """Return the `m`th derivative."""
    if m < 0:
        raise InvalidArgumentError(f"The order of a derivative cannot be negative: {m}")
    result = _coefficients(p)
    for _ in range(min(int(m), len(result))):
        result = operator.mul(*promote(result[:-1], np.arange(len(result) - 1, 0, -1)))
    return result


def polyint(p: Operand, m: int = 1, k: Operand = None) -> Tensor:
    """Return the `m`th antiderivative, with one constant `k` or with one for each integration."""
    result, constants = _coefficients(p), _coefficients(0.0 if k is None else k)
    if m < 0 or 1 != len(constants) < m:
        raise InvalidArgumentError(f"Cannot integrate {m} times with {len(constants)} constants")
    powers = np.arange(len(result) + int(m), 0, -1, dtype=float)
    for i in range(int(m)):
        terms = operator.truediv(*promote(result, powers[int(m) - i :]))
        result = concatenate([terms, constants[i % len(constants), None]])
    return result


def poly(seq_of_zeros: Operand) -> Tensor:
    """Return the polynomial that has these roots, or a square matrix's characteristic polynomial."""
    given = inexact(atleast_1d(seq_of_zeros))
    zeros = linalg.eigvals(given) if given.ndim == 2 else _coefficients(given)
    result = ones([1], zeros.dtype)
    for zero in zeros:
        result = pad(result, [[0, 1]]) - zero * pad(result, [[1, 0]])
    # Complex roots in conjugate pairs give real coefficients.
    values = known_value(given)
    return result if given.dtype.is_complex and (values is None or np.iscomplexobj(np.poly(values))) else result.real


def roots(p: Operand) -> Tensor:
    """Return the roots, as the eigenvalues of the companion matrix."""
    x = inexact(_coefficients(p))
    if len(x) < 2 or known_value(x[0]) == 0:
        raise Unsupported("there must be two coefficients or more, and the first cannot be 0")
    shifts = sequences.eye(len(x) - 2, len(x) - 1, dtype=x.dtype)
    return linalg.eigvals(concatenate([-x[None, 1:] / x[0], shifts]))


def polyfit(
    x: Operand,
    y: Operand,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: Operand = None,
    cov: Any = False,
) -> Any:
    """Return the polynomial that fits by least squares, and on request the solver's results or the covariance."""
    points, targets = inexact(array(x)), inexact(array(y))
    if deg < 0:
        raise InvalidArgumentError(f"The degree cannot be negative: {deg}")
    count, unknowns = known_shape(points)[0], int(deg) + 1
    rcond = count * np.finfo(points.dtype.as_numpy_dtype).eps if rcond is None else rcond
    design = vander(points, unknowns)
    if w is not None:
        weights = inexact(array(w))
        if weights.shape != (count,):
            raise InvalidArgumentError(f"There are {count} points, but weights of shape {weights.shape}")
        design, targets = design * weights[:, None], transpose(transpose(targets) * weights)
    # Columns of length 1 make the problem better conditioned.
    lengths = linalg.norm(design, axis=0)
    design = design / lengths
    solution, residuals, rank, values = linalg.lstsq(design, targets, rcond)
    solution = transpose(transpose(solution) / lengths)
    if full:
        return solution, residuals, rank, values, rcond
    if np.any(known_value(rank < unknowns)):
        warnings.warn("The fit may be poorly conditioned", np.exceptions.RankWarning, user_stack_level())
    if not cov:
        return solution
    if cov != "unscaled" and count <= unknowns:
        raise InvalidArgumentError("Scaling the covariance needs more points than coefficients")
    covariance = linalg.inv(transpose(design) @ design) / (lengths[:, None] * lengths)
    covariance = covariance if targets.ndim == 1 else covariance[..., None]
    return solution, covariance if cov == "unscaled" else covariance * (residuals / (count - unknowns))
