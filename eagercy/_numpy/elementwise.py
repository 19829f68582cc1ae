"""Elementwise functions that are not ufuncs, and new tensors in the shape of another."""

from __future__ import annotations

import importlib.util
import math
from typing import Any

import numpy as np

from eagercy._base.typing import DTypeLike, Operand
from eagercy._ext.value.tensor import Tensor
from eagercy._numpy import arithmetic, reductions
from eagercy._numpy.arguments import (
    Unsupported,
    array,
    inexact,
    known_value,
    listed,
    operand,
    promote,
)
from eagercy._ops import complex_parts
from eagercy._ops.arithmetic import polyval
from eagercy._ops.basic import broadcast_to, cast, shape_of
from eagercy._ops.comparison import equal, is_finite, is_nan
from eagercy._ops.numpy_math import signbit
from eagercy._ops.scipy_special.bessel import bessel_i0
from eagercy._ops.selection import SELECT
from eagercy._ops.trigonometric import sin

# The Taylor series of sin(x) / x in x**2, highest power first. Below the limit it is exact to rounding.
_SINC_SERIES = [(-1) ** k / math.factorial(2 * k + 1) for k in range(7, -1, -1)]
_SINC_LIMIT = 0.5


def real(val: Operand) -> Tensor:
    """Return the real part."""
    return complex_parts.real(val)


def imag(val: Operand) -> Tensor:
    """Return the imaginary part."""
    return complex_parts.imag(val)


def angle(z: Operand, deg: bool = False) -> Tensor:
    """Return the angle to the positive real axis, in radians or degrees."""
    x = inexact(z)
    radians = complex_parts.angle(x) if x.dtype.is_complex else SELECT(signbit(x), cast(math.pi, x.dtype), 0)
    radians = SELECT(is_nan(x), math.nan, radians)
    return radians * (180 / math.pi) if deg else radians


def real_if_close(a: Operand, tol: float = 100) -> Tensor:
    """Return the real part if every imaginary part is under `tol`, which from 1 up counts rounding errors."""
    x = operand(a)
    if not x.dtype.is_complex:
        return x
    limit = tol * float(np.finfo(x.dtype.as_numpy_dtype).eps) if tol > 1 else tol
    close = known_value(reductions.all(abs(imag(x)) < limit))
    if close is None:
        raise Unsupported("the result's dtype depends on the values")
    return real(x) if close else x


def sinc(x: Operand) -> Tensor:
    """Return `sin(pi * x) / (pi * x)`, which is 1 at 0."""
    angles = inexact(x) * math.pi
    # Near 0 the quotient's derivatives would cancel.
    near = abs(angles) < _SINC_LIMIT
    small, large = SELECT(near, angles, 0), SELECT(near, 1, angles)
    return SELECT(near, polyval(_SINC_SERIES, small * small), sin(large) / large)


def i0(x: Operand) -> Tensor:
    """Return the modified Bessel function of the first kind and order 0."""
    values = inexact(x)
    if values.dtype.is_complex or importlib.util.find_spec("scipy") is None:
        raise Unsupported("its op needs real numbers, and SciPy")
    return bessel_i0(values)


def nan_to_num(
    x: Operand, copy: bool = True, nan: Operand = 0.0, posinf: Operand = None, neginf: Operand = None
) -> Tensor:
    """Replace NaN, and infinities by default with the largest finite numbers."""
    values = operand(x)
    if not copy:
        raise Unsupported("tensors are immutable, so copy=False cannot be used")
    if values.dtype.is_complex:
        parts = [nan_to_num(part, copy, nan, posinf, neginf) for part in (real(values), imag(values))]
        return complex_parts.complex(parts[0], parts[1])
    if not values.dtype.is_floating:
        return values
    result = SELECT(is_nan(values), nan, values)
    result = SELECT(values == math.inf, values.dtype.max if posinf is None else posinf, result)
    return SELECT(values == -math.inf, values.dtype.min if neginf is None else neginf, result)


def fix(x: Operand) -> Tensor:
    """Round toward zero."""
    return arithmetic.trunc(x)


def isclose(a: Operand, b: Operand, rtol: Operand = 1e-05, atol: Operand = 1e-08, equal_nan: bool = False) -> Tensor:
    """Return where `abs(a - b) <= atol + rtol * abs(b)`."""
    x, y = map(inexact, promote(a, b))
    close: Tensor = ((abs(x - y) <= atol + rtol * abs(y)) & is_finite(y)) | equal(x, y)
    return close | (is_nan(x) & is_nan(y)) if equal_nan else close


def astype(x: Operand, dtype: DTypeLike, /, *, copy: bool = True) -> Tensor:
    """Convert to a dtype, as `cast` does."""
    return operand(x, "float64" if dtype is None else dtype)


def full_like(
    a: Operand, fill_value: Operand, dtype: DTypeLike = None, order: str = "K", subok: bool = True, shape: Any = None
) -> Tensor:
    """Return `fill_value`, by default in the shape and dtype of `a`."""
    x = array(a)
    value = array(fill_value, x.dtype if dtype is None else dtype)
    return broadcast_to(value, shape_of(x) if shape is None else listed(shape))


def zeros_like(a: Operand, dtype: DTypeLike = None, order: str = "K", subok: bool = True, shape: Any = None) -> Tensor:
    """Return zeros, by default in the shape and dtype of `a`."""
    return full_like(a, 0, dtype, shape=shape)


def ones_like(a: Operand, dtype: DTypeLike = None, order: str = "K", subok: bool = True, shape: Any = None) -> Tensor:
    """Return ones, by default in the shape and dtype of `a`."""
    return full_like(a, 1, dtype, shape=shape)
