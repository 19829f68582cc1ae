"""`numpy.linalg`, which orders and names its results differently from `eagercy.linalg`."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from eagercy._base.typing import DTypeLike, Operand
from eagercy._ext.dispatch.operands import convert_to_tensor, convert_together
from eagercy._ext.value.tensor import Tensor
from eagercy._numpy import reductions
from eagercy._numpy.arguments import Axes, matrices
from eagercy._numpy.shaping import moveaxis
from eagercy._ops import contraction, sequences
from eagercy._ops.arithmetic import conj
from eagercy._ops.basic import broadcast_to, cast, expand_dims, shape_of, zeros
from eagercy._ops.complex_parts import real
from eagercy._ops.linalg import decompositions, solvers
from eagercy._ops.linalg.eigen import EIG
from eagercy._ops.linalg.matrices import adjoint, diag_part
from eagercy._ops.linalg.matrices import cross as signed_cross
from eagercy._ops.matmul import numpy_matmul
from eagercy._ops.norms import norm
from eagercy._ops.reductions import reduce_max, reduce_min, reduce_sum
from eagercy._ops.selection import SELECT, maximum
from eagercy._ops.sizes import sizes_of
from eagercy.errors import InvalidArgumentError

_FAR = 2**62  # A diagonal that lies outside every matrix, and fits in int64.


class Eigen(NamedTuple):
    """The result of `eig` and `eigh`."""

    eigenvalues: Tensor
    eigenvectors: Tensor


class QR(NamedTuple):
    """The result of `qr`."""

    Q: Tensor
    R: Tensor


class SlogDet(NamedTuple):
    """The result of `slogdet`."""

    sign: Tensor
    logabsdet: Tensor


class SVD(NamedTuple):
    """The result of `svd`."""

    U: Tensor
    S: Tensor
    Vh: Tensor


def heights(sizes: list[Any], k: int) -> Tensor:
    """Return how far above diagonal `k` each element lies, in a matrix of the last two sizes."""
    *_, rows, columns = sizes
    k = max(min(k, _FAR), -_FAR)
    return sequences.range(columns, dtype="int64") - k - sequences.range(rows, dtype="int64")[:, None]


def tril(m: Operand, k: int = 0) -> Tensor:
    """Zero each matrix above diagonal `k`."""
    x = matrices(m)
    return SELECT(heights(sizes_of(x), k) <= 0, x, zeros((), x.dtype))


def triu(m: Operand, k: int = 0) -> Tensor:
    """Zero each matrix below diagonal `k`."""
    x = matrices(m)
    return SELECT(heights(sizes_of(x), k) >= 0, x, zeros((), x.dtype))


def tensordot(a: Operand, b: Operand, axes: Any = 2) -> Tensor:
    """Contract the last `axes` axes of `a` with the first of `b`, or else the axes `axes[0]` with `axes[1]`."""
    return contraction.tensordot(a, b, axes)


def vecdot(x1: Operand, x2: Operand, /, *, axis: int = -1) -> Tensor:
    """Return the dot products of the vectors along an axis, conjugating `x1`. The other axes broadcast."""
    a, b = (moveaxis(each, axis, -1) for each in convert_together(x1, x2))
    if not a.shape[-1:].is_compatible_with(b.shape[-1:]):
        raise InvalidArgumentError(f"Vectors of sizes {a.shape[-1]} and {b.shape[-1]} have no dot product")
    return reduce_sum(conj(a) * b, -1)


def outer(x1: Operand, x2: Operand, /) -> Tensor:
    """Return the matrix of products of two vectors' elements."""
    a, b = convert_together(x1, x2)
    if a.ndim != 1 or b.ndim != 1:
        raise InvalidArgumentError(f"outer takes two vectors, not shapes {a.shape} and {b.shape}")
    return expand_dims(a, 1) * b


def cross(x1: Operand, x2: Operand, /, *, axis: int = -1) -> Tensor:
    """Return the cross products of the 3-vectors along an axis. The other axes broadcast."""
    a, b = (moveaxis(each, axis, -1) for each in convert_together(x1, x2))
    # The op takes no unsigned dtype, but signed arithmetic wraps to the same bits.
    signed = a.dtype.name.removeprefix("u")
    return moveaxis(cast(signed_cross(cast(a, signed), cast(b, signed)), a.dtype), -1, axis)


def diagonal(x: Operand, /, *, offset: int = 0) -> Tensor:
    """Return diagonal `offset` of each matrix, counted upward. One that lies outside is empty."""
    tensor = matrices(x)
    return diag_part(tensor[..., offset:] if offset >= 0 else tensor[..., -offset:, :])


def trace(x: Operand, /, *, offset: int = 0, dtype: DTypeLike = None) -> Tensor:
    """Return the sum of each matrix's diagonal `offset`."""
    return reductions.sum(diagonal(x, offset=offset), axis=-1, dtype=dtype)


def cholesky(x: Operand, /, *, upper: bool = False) -> Tensor:
    """Return the lower or upper Cholesky factor. A matrix that is not positive definite raises."""
    return adjoint(solvers.cholesky(adjoint(x))) if upper else solvers.cholesky(x)


def eig(x: Operand, /) -> Eigen:
    """Return the complex eigenvalues of square matrices, and unit eigenvectors as columns."""
    return Eigen(*EIG(x))


def eigvals(x: Operand, /) -> Tensor:
    """Return the eigenvalues of `eig` alone."""
    return eig(x).eigenvalues


def eigh(x: Operand, /) -> Eigen:
    """Return the real, ascending eigenvalues of Hermitian matrices, and the eigenvectors as columns."""
    values, vectors = decompositions.eigh(x)
    return Eigen(real(values), vectors)


def eigvalsh(x: Operand, /) -> Tensor:
    """Return the eigenvalues of `eigh` alone."""
    return real(decompositions.eigvalsh(x))


def qr(x: Operand, /, *, mode: str = "reduced") -> QR:
    """Return `Q` with orthonormal columns and upper triangular `R`. In the "complete" mode, `Q` is square."""
    if mode not in ("reduced", "complete"):
        raise InvalidArgumentError(f"mode must be 'reduced' or 'complete', not {mode!r}")
    return QR(*decompositions.qr(x, full_matrices=mode == "complete"))


def slogdet(x: Operand, /) -> SlogDet:
    """Return the sign of each determinant and the log of its magnitude."""
    sign, log = solvers.slogdet(x)
    return SlogDet(sign, real(log))


def solve(x1: Operand, x2: Operand, /) -> Tensor:
    """Solve `x1 @ x = x2`, where `x2` is one vector or a stack of matrices. A singular matrix raises."""
    matrix, rhs = convert_together(x1, x2)
    return solvers.solve(matrix, expand_dims(rhs, 1))[..., 0] if rhs.ndim == 1 else solvers.solve(matrix, rhs)


def svd(x: Operand, /, *, full_matrices: bool = True) -> SVD:
    """Return `U`, `S` and `Vh` such that `x = U @ diag(S) @ Vh`."""
    s, u, v = decompositions.svd(x, full_matrices=full_matrices)
    return SVD(u, s, adjoint(v))


def svdvals(x: Operand, /) -> Tensor:
    """Return the singular values, which descend."""
    values: Tensor = decompositions.svd(x, compute_uv=False)
    return values


def _significant(x: Tensor, values: Tensor, rtol: Operand) -> Tensor:
    """Return which singular values exceed `rtol` times the largest."""
    if rtol is None:
        rtol = cast(maximum(*sizes_of(x)[-2:]), values.dtype) * float(np.finfo(values.dtype.as_numpy_dtype).eps)
    return values > expand_dims(cast(rtol, values.dtype), -1) * reduce_max(values, -1, keepdims=True)


def matrix_rank(x: Operand, /, *, rtol: Operand = None) -> Tensor:
    """Count the singular values over `rtol` times the largest. By default that is `eps` times the longer side."""
    tensor = matrices(x)
    return reductions.count_nonzero(_significant(tensor, svdvals(tensor), rtol), axis=-1)


def pinv(x: Operand, /, *, rtol: Operand = None) -> Tensor:
    """Return the pseudo-inverse, which treats as zero the singular values that `matrix_rank` does not count."""
    tensor = matrices(x)
    s, u, v = decompositions.svd(tensor)
    return numpy_matmul(v * expand_dims(SELECT(_significant(tensor, s, rtol), 1 / s, 0), -2), adjoint(u))


def matrix_power(x: Operand, n: int, /) -> Tensor:
    """Raise square matrices to an integer power, by repeated squaring."""
    base = matrices(x)
    if not base.shape[-1:].is_compatible_with(base.shape[-2:-1]):
        raise InvalidArgumentError(f"Expected square matrices in the last two axes, but the shape is {base.shape}")
    if n == 0:
        return broadcast_to(sequences.eye(sizes_of(base)[-1], dtype=base.dtype), shape_of(base))
    result = base = solvers.inv(base) if n < 0 else base
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


def vector_norm(x: Operand, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Tensor:
    """Return the `ord`-norm over some axes, or over all. Order 0 counts the elements that are not zero."""
    magnitudes = abs(convert_to_tensor(x))
    if ord == 0:
        return cast(reductions.count_nonzero(magnitudes, axis=axis, keepdims=keepdims), magnitudes.dtype)
    if math.isinf(ord):
        return maximum(reduce_max(magnitudes, axis, keepdims), 0) if ord > 0 else reduce_min(magnitudes, axis, keepdims)
    if ord == 2 and (axis is None or isinstance(axis, int)):
        return norm(x, axis=axis, keepdims=keepdims)
    return reduce_sum(magnitudes**ord, axis, keepdims) ** (1 / ord)


def matrix_norm(x: Operand, /, *, keepdims: bool = False, ord: Any = "fro") -> Tensor:
    """Return each matrix's norm: "fro", "nuc", or of order 1, 2 or inf, whose negatives take the least instead."""
    tensor = matrices(x)
    if ord == "fro":
        result = norm(tensor, axis=(-2, -1))
    elif ord == "nuc":
        result = reduce_sum(svdvals(tensor), -1)
    elif ord in (1, -1, 2, -2, math.inf, -math.inf):
        sizes = svdvals(tensor) if abs(ord) == 2 else reduce_sum(abs(tensor), -2 if abs(ord) == 1 else -1)
        result = vector_norm(sizes, axis=-1, ord=ord * math.inf)
    else:
        raise InvalidArgumentError(f"ord must be 'fro', 'nuc', or plus or minus 1, 2 or inf, not {ord!r}")
    return result[..., None, None] if keepdims else result
