"""Cross products and the derivatives of the determinant, on arrays. Only NumPy's compiled functions are called."""

import numpy as np
from numpy.linalg import _umath_linalg as lapack

from eagercy.errors import InvalidArgumentError

cdef object SVD = lapack.svd_s if hasattr(lapack, "svd_s") else lapack.svd_n_s
cdef object NEXT = np.array([1, 2, 0]), PREVIOUS = np.array([2, 0, 1])
cdef object SIGNS = np.array([[1, -1], [-1, 1]], np.int8)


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


def cofactors(a, direction=None):
    """The slopes of the determinant, or their derivative along `direction`.

    With a = u s vh, both are those of the diagonal matrix s, transformed by u and vh. That holds at any rank.
    """
    if a.ndim < 2 or a.shape[a.ndim - 1] != a.shape[a.ndim - 2] or direction is not None and direction.shape != a.shape:
        raise InvalidArgumentError(f"Expected square matrices and a direction of their shape, but it is {a.shape}")
    if a.size == 0:
        return np.zeros(a.shape, a.dtype)
    if direction is None and a.shape[a.ndim - 1] <= 2 and np.logical_and.reduce(np.isfinite(a), None):
        return a[..., ::-1, ::-1] * SIGNS if a.shape[a.ndim - 1] == 2 else np.zeros(a.shape, a.dtype) + 1
    finite = np.logical_and.reduce(np.isfinite(a), (-2, -1))
    wide = a.astype(np.complex128 if a.dtype.kind == "c" else np.float64)
    wide[~finite] = 0
    u, s, vh = SVD(wide)
    scale = np.asarray(lapack.det(u) * lapack.det(vh))
    scale[~finite] = np.nan
    u, vh = u.conjugate(), vh.conjugate()
    if direction is None:
        return scale[..., None, None] * ((u * products_of_others(s)[..., None, :]) @ vh)
    scale[np.logical_and.reduce(direction == 0, (-2, -1))] = 0  # Zero wins over a matrix that is not finite.
    diagonal = np.arange(s.shape[s.ndim - 1])
    pairs = s[..., None, :].repeat(len(diagonal), -2)
    pairs[..., diagonal, diagonal] = 1
    pairs = products_of_others(pairs)
    pairs[..., diagonal, diagonal] = 0
    projected = u.mT @ direction @ vh.mT
    slopes = -pairs * projected.mT
    slopes[..., diagonal, diagonal] = np.add.reduce(pairs * projected[..., diagonal, diagonal][..., None, :], -1)
    return scale[..., None, None] * (u @ slopes @ vh)
