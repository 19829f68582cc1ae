"""Cross products and the derivatives of the determinant, on arrays. Only NumPy's compiled functions are called."""

import numpy as np
from numpy.linalg import _umath_linalg as lapack

from eagercy.errors import InvalidArgumentError

cdef object SVD = lapack.svd_s if hasattr(lapack, "svd_s") else lapack.svd_n_s
cdef object NEXT = np.array([1, 2, 0]), PREVIOUS = np.array([2, 0, 1])
cdef object SIGNS = np.array([[1, -1], [-1, 1]], np.int8)
cdef object HARMLESS_SPREAD = 16.0  # Of the sizes of a matrix's rows and columns.
cdef object NO_UNDERFLOW = np.finfo(float).tiny / np.finfo(float).eps


cdef object zero_multiply(a, b):
    return np.where((a == 0) | (b == 0), 0, a * b)


def cross(a, b, zero_wins):
    cdef bint fits = a.ndim > 0 and b.ndim > 0 and a.shape[a.ndim - 1] == b.shape[b.ndim - 1] == 3
    for left, right in zip(reversed(a.shape), reversed(b.shape)):
        fits = fits and (left == right or left == 1 or right == 1)
    if not fits:
        raise InvalidArgumentError(f"The shapes {a.shape} and {b.shape} must end in 3 and broadcast")
    a_next, a_previous, b_next, b_previous = [x.take(order, -1) for x in (a, b) for order in (NEXT, PREVIOUS)]
    result = a_next * b_previous - a_previous * b_next
    if not zero_wins or np.logical_and.reduce(np.isfinite(result), None):
        return result
    return zero_multiply(a_next, b_previous) - zero_multiply(a_previous, b_next)


cdef object products_of_others(values):
    """For each element, the product of the others along the last axis. It does not divide, since some may be zero."""
    before, after = np.empty(values.shape, values.dtype), np.empty(values.shape, values.dtype)
    before[..., 0] = after[..., 0] = 1
    before[..., 1:], after[..., 1:] = values[..., :-1], values[..., :0:-1]
    return np.multiply.accumulate(before, -1) * np.multiply.accumulate(after, -1)[..., ::-1]


cdef object largest(values, axis=(-2, -1)):
    return np.maximum.reduce(np.absolute(values), axis, keepdims=True)


cdef object shifted(values, exponents):
    """`values * 2 ** exponents`, where the power alone may not fit."""
    if values.dtype.kind != "c":
        return np.ldexp(values, exponents)
    result = np.empty(values.shape, values.dtype)
    result.real, result.imag = np.ldexp(values.real, exponents), np.ldexp(values.imag, exponents)
    return result


cdef object exponents_of(sizes):
    """A row or column of zeros gets the exponent of the smallest other, so that it adds no rounding error."""
    smallest = np.minimum.reduce(sizes, (-2, -1), keepdims=True, where=sizes > 0, initial=np.inf)
    return np.frexp(np.maximum(sizes, smallest))[1]


cdef tuple by_svd(a, direction):
    """The slopes, and for those along a direction the size that their rounding errors are relative to.

    With a = u s vh, the slopes are those of the diagonal matrix s, transformed by u and vh. That holds at any rank.
    """
    u, s, vh = SVD(a)
    sign = np.asarray(lapack.det(u) * lapack.det(vh))[..., None, None]
    u, vh = u.conjugate(), vh.conjugate()
    if direction is None:
        return sign * ((u * products_of_others(s)[..., None, :]) @ vh), None
    diagonal = np.arange(s.shape[s.ndim - 1])
    pairs = s[..., None, :].repeat(len(diagonal), -2)
    pairs[..., diagonal, diagonal] = 1
    pairs = products_of_others(pairs)
    pairs[..., diagonal, diagonal] = 0
    projected = u.mT @ direction @ vh.mT
    slopes = -pairs * projected.mT
    slopes[..., diagonal, diagonal] = np.add.reduce(pairs * projected[..., diagonal, diagonal][..., None, :], -1)
    # Each singular value is only known to within a rounding of the largest.
    factors = s[..., None, np.maximum(diagonal[2:] - 3, 0)]
    return sign * (u @ slopes @ vh), np.multiply.reduce(factors, -1, keepdims=True) * largest(direction)


cdef object equilibrated(a, direction):
    """The slopes, from the matrix with its rows and columns scaled to one size. An SVD would lose the small ones."""
    sizes = largest(a, -1)
    if np.logical_and.reduce(np.minimum(sizes, largest(a, -2).mT) * HARMLESS_SPREAD >= largest(sizes), None):
        return by_svd(a, direction)[0]
    rows = exponents_of(sizes)
    columns = exponents_of(largest(shifted(a, -rows), -2))
    down = -rows - columns
    up = down + np.add.reduce(rows + columns.mT, -2, np.intc, keepdims=True)
    if direction is None:
        return shifted(by_svd(shifted(a, down), None)[0], up)
    # Scaling spoils a direction that is not scaled like the matrix, so each element takes the more accurate way.
    (scaled, scaled_size), (plain, size) = by_svd(shifted(a, down), shifted(direction, down)), by_svd(a, direction)
    is_better = (scaled_size > NO_UNDERFLOW) & (shifted(scaled_size, up) < size)
    plain[is_better] = shifted(scaled, up)[is_better]
    return plain


def cofactors(a, direction=None):
    """The slopes of the determinant, or their derivative along `direction`."""
    if a.ndim < 2 or a.shape[a.ndim - 1] != a.shape[a.ndim - 2] or direction is not None and direction.shape != a.shape:
        raise InvalidArgumentError(f"Expected square matrices and a direction of their shape, but it is {a.shape}")
    if a.size == 0:
        return np.zeros(a.shape, a.dtype)
    if direction is None and a.shape[a.ndim - 1] <= 2 and np.logical_and.reduce(np.isfinite(a), None):
        return a[..., ::-1, ::-1] * SIGNS if a.shape[a.ndim - 1] == 2 else np.zeros(a.shape, a.dtype) + 1
    bad = ~np.logical_and.reduce(np.isfinite(a), (-2, -1))
    wide = a.astype(np.complex128 if a.dtype.kind == "c" else np.float64)
    wide[bad] = 0
    result = equilibrated(wide, direction if direction is None else direction.astype(wide.dtype))
    result[bad] *= np.nan
    if direction is not None:
        result[np.logical_and.reduce(direction == 0, (-2, -1))] = 0  # Zero wins over a matrix that is not finite.
    return result
