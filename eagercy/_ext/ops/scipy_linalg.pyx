"""The linear algebra that NumPy lacks, on arrays, through SciPy's LAPACK."""

import numpy as np

from eagercy._base.extras import require
from eagercy.errors import InvalidArgumentError

cdef object loaded = None


cdef object lapack():
    global loaded
    if loaded is None:
        loaded = require("scipy.linalg.lapack", "scipy")
    return loaded


cdef object stack_of(x):
    """The square matrices along one batch axis, of which empty ones are left out."""
    if x.ndim < 2 or x.shape[x.ndim - 1] != x.shape[x.ndim - 2]:
        raise InvalidArgumentError(f"Expected square matrices in the last two axes, but the shape is {x.shape}")
    n = x.shape[x.ndim - 1]
    return x.reshape(-1, n, n) if x.size else x.reshape(0, 0, 0)


cdef bint is_finite(x) except -1:
    return np.logical_and.reduce(np.isfinite(x), None)


cdef double largest(x) except? -1:
    return np.maximum.reduce(abs(x), None)


def lu(x, output_idx_type):
    """Return both factors in one matrix, and the order of the rows. A matrix with a NaN gives NaN."""
    matrices = stack_of(x)
    getrf = getattr(lapack(), {"f": "sgetrf", "d": "dgetrf", "F": "cgetrf", "D": "zgetrf"}[x.dtype.char])
    factors, orders = np.empty(matrices.shape, x.dtype), np.empty(matrices.shape[:2], np.int64)
    cdef Py_ssize_t i, k
    cdef list order
    for i in range(len(matrices)):
        order = list(range(matrices.shape[1]))
        if np.logical_or.reduce(np.isnan(matrices[i]), None):
            factors[i] = np.nan
        else:
            factors[i], swaps, zero_pivot = getrf(matrices[i])
            if zero_pivot:
                raise InvalidArgumentError(f"A matrix in shape {x.shape} is singular, so not invertible")
            for k, other in enumerate(swaps.tolist()):
                order[k], order[other] = order[other], order[k]
        orders[i] = order
    return [factors.reshape(x.shape), orders.reshape(x.shape[:x.ndim - 1])]


cdef tuple schur(x):
    """Return a complex upper triangle `t` and a unitary `q` such that `x = q @ t @ adjoint(q)`."""
    t, _, _, q, _, failed = lapack().zgees(bool, x.astype(np.complex128))
    if failed:
        raise InvalidArgumentError(f"A matrix of shape {x.shape} has eigenvalues that did not converge")
    return t, q


cdef object triangle_root(t):
    cdef Py_ssize_t half = len(t) // 2
    if not half:
        return np.sqrt(t)
    root = np.zeros(t.shape, t.dtype)
    root[:half, :half], root[half:, half:] = triangle_root(t[:half, :half]), triangle_root(t[half:, half:])
    corner, scale, _ = lapack().ztrsyl(root[:half, :half], root[half:, half:], t[:half, half:])
    root[:half, half:] = corner / scale
    return root


cdef object principal_root(x):
    """Return NaN where there is none of the input's kind, real or complex."""
    cdef double size = largest(x) if is_finite(x) else np.nan, eps = np.finfo(x.dtype).eps
    if not size > 0:
        return size
    x = x.astype(np.complex128 if x.dtype.kind == "c" else np.float64) / size
    t, q = schur(x)
    values, noise = t.diagonal().copy(), 16 * eps * np.linalg.norm(x)
    is_zero = abs(values) <= noise
    is_negative = (values.real < 0) & (abs(values.imag) <= noise)
    if x.dtype.kind != "c" and (is_negative & ~is_zero).any():
        return np.nan
    # Rounding must not put equal eigenvalues on both sides of the cut, nor couple those that are zero.
    t[is_zero[:, None] & is_zero & (abs(t) <= noise)] = 0
    np.fill_diagonal(t, np.where(is_negative, values.real, values))
    root = q @ triangle_root(t) @ q.conjugate().T
    root = root if x.dtype.kind == "c" else root.real
    # A zero eigenvalue that lacks eigenvectors has no root, and leaves a huge matrix whose square is something else.
    return root * size ** 0.5 if abs(root @ root - x).max() <= noise + eps ** 0.5 else np.nan


def square_root(x):
    """Return each matrix's principal square root."""
    matrices = stack_of(x)
    roots = np.empty(matrices.shape, x.dtype)
    for i in range(len(matrices)):
        roots[i] = principal_root(matrices[i])
    return roots.reshape(x.shape)


cdef object solve_sylvester(a, c):
    if not largest(c):
        return 0  # Zero wins over a matrix that is not finite, or singular.
    if not is_finite(a) or not is_finite(c):
        return np.nan
    t, q = schur(a)
    q_adjoint = q.conjugate().T
    y, scale, singular = lapack().ztrsyl(t, t, q_adjoint @ c @ q)
    if singular:
        return np.nan
    y = q @ (y / scale) @ q_adjoint
    return y if a.dtype.kind == "c" else y.real


def sylvester(a, c):
    """Return the `y` for which `a @ y + y @ a = c`, or NaN where there is not just one."""
    matrices = stack_of(a)
    if a.shape != c.shape:
        raise InvalidArgumentError(f"The shapes {a.shape} and {c.shape} must be equal")
    sides, solutions = stack_of(c), np.empty(matrices.shape, a.dtype)
    for i in range(len(matrices)):
        solutions[i] = solve_sylvester(matrices[i], sides[i])
    return solutions.reshape(a.shape)
