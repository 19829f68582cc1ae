"""`numpy.linalg`, which orders and names its results differently from `eagercy.linalg`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from eagercy._base.typing import DTypeLike, Operand
from eagercy._composite import linalg as composite
from eagercy._ext.dispatch.entry import fast
from eagercy._ext.value.precision import double_of
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import checked_axis
from eagercy._numpy import matrices as diagonals
from eagercy._numpy import products, reductions
from eagercy._numpy.arguments import (
    Axes,
    Unsupported,
    array,
    inexact,
    known_value,
    listed,
    matrices,
    positions,
    promote,
)
from eagercy._numpy.arithmetic import dot
from eagercy._numpy.selection import take_along_axis
from eagercy._numpy.shaping import moveaxis, ravel, reshape
from eagercy._numpy.sorting import argsort
from eagercy._ops import norms, sequences
from eagercy._ops.arithmetic import conj
from eagercy._ops.basic import broadcast_to, cast, expand_dims, shape_of, stop_gradient
from eagercy._ops.complex_parts import real
from eagercy._ops.linalg import decompositions, solvers
from eagercy._ops.linalg.eigen import EIG
from eagercy._ops.linalg.matrices import adjoint, band_part
from eagercy._ops.reductions import EUCLIDEAN_NORM, reduce_max, reduce_min, reduce_sum, widened
from eagercy._ops.selection import SELECT, maximum
from eagercy._ops.sizes import sizes_of
from eagercy.errors import InvalidArgumentError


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


def matmul(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 @ x2`."""
    a, b = promote(x1, x2)
    return a @ b


def matrix_transpose(x: Operand, /) -> Tensor:
    """Swap the last two axes."""
    return diagonals.matrix_transpose(x)


def tensordot(x1: Operand, x2: Operand, /, *, axes: Any = 2) -> Tensor:
    """Contract the last `axes` axes of `x1` with the first of `x2`, or else the axes `axes[0]` with `axes[1]`."""
    return products.tensordot(x1, x2, axes)


def vecdot(x1: Operand, x2: Operand, /, *, axis: int = -1) -> Tensor:
    """Return the dot products of the vectors along an axis, conjugating `x1`. The other axes broadcast."""
    a, b = (moveaxis(each, axis, -1) for each in promote(x1, x2))
    if not a.shape[-1:].is_compatible_with(b.shape[-1:]):
        raise InvalidArgumentError(f"Vectors of sizes {a.shape[-1]} and {b.shape[-1]} have no dot product")
    return reduce_sum(conj(a) * b, -1)


def outer(x1: Operand, x2: Operand, /) -> Tensor:
    """Return the matrix of products of two vectors' elements."""
    a, b = promote(x1, x2)
    if a.ndim != 1 or b.ndim != 1:
        raise InvalidArgumentError(f"outer takes two vectors, not shapes {a.shape} and {b.shape}")
    return products.outer(a, b)


def cross(x1: Operand, x2: Operand, /, *, axis: int = -1) -> Tensor:
    """Return the cross products of the 3-vectors along an axis. The other axes broadcast."""
    a, b = promote(x1, x2)
    if any(each.shape[checked_axis(axis, each.ndim)] == 2 for each in (a, b)):
        raise InvalidArgumentError(f"cross takes vectors of size 3, not shapes {a.shape} and {b.shape}")
    return products.cross(a, b, axis=axis)


def diagonal(x: Operand, /, *, offset: int = 0) -> Tensor:
    """Return diagonal `offset` of each matrix, counted upward. One that lies outside is empty."""
    return diagonals.diagonal(x, offset, -2, -1)


def trace(x: Operand, /, *, offset: int = 0, dtype: DTypeLike = None) -> Tensor:
    """Return the sum of each matrix's diagonal `offset`."""
    return diagonals.trace(x, offset, -2, -1, dtype)


def multi_dot(arrays: Sequence[Operand]) -> Tensor:
    """Multiply a chain of matrices, whose ends may be vectors, in an order that needs little arithmetic."""
    chain = promote(*map(array, arrays))
    if len(chain) == 2:
        return dot(chain[0], chain[1])
    ranks = [each.ndim for each in chain]
    if len(chain) < 2 or set(ranks[1:-1]) != {2} or not {ranks[0], ranks[-1]} <= {1, 2}:
        raise InvalidArgumentError(f"Cannot multiply a chain of the shapes {[each.shape for each in chain]}")
    while len(chain) > 1:
        # Greedily take the product with the smallest result. An unknown size counts as 1.
        sizes = [math.prod(n or 1 for n in (*a.shape[:-1], *b.shape[1:])) for a, b in itertools.pairwise(chain)]
        i = sizes.index(min(sizes))
        chain[i : i + 2] = [chain[i] @ chain[i + 1]]
    return chain[0]


def matrix_power(a: Operand, n: int) -> Tensor:
    """Raise square matrices to an integer power, by repeated squaring."""
    base = matrices(a)
    if not base.shape[-1:].is_compatible_with(base.shape[-2:-1]):
        raise InvalidArgumentError(f"Expected square matrices in the last two axes, but the shape is {base.shape}")
    if n == 0:
        return broadcast_to(sequences.eye(sizes_of(base)[-1], dtype=base.dtype), shape_of(base))
    result = base = inv(base) if n < 0 else base
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


@fast(solvers.INVERSE, "inexact")
def inv(a: Operand) -> Tensor:
    """Return the inverse of each matrix. A singular matrix raises."""
    return solvers.inv(inexact(a))


@fast(solvers.DETERMINANT, "inexact")
def det(a: Operand) -> Tensor:
    """Return each matrix's determinant."""
    return solvers.det(inexact(a))


def slogdet(a: Operand) -> SlogDet:
    """Return the sign of each determinant and the log of its magnitude."""
    sign, log = solvers.slogdet(inexact(a))
    return SlogDet(sign, real(log))


def solve(a: Operand, b: Operand) -> Tensor:
    """Solve `a @ x = b`, where `b` is one vector or a stack of matrices. A singular matrix raises."""
    matrix, rhs = promote(inexact(array(a)), inexact(array(b)))
    return solvers.solve(matrix, expand_dims(rhs, 1))[..., 0] if rhs.ndim == 1 else solvers.solve(matrix, rhs)


def tensorsolve(a: Operand, b: Operand, axes: Axes = None) -> Tensor:
    """Solve `tensordot(a, x, x.ndim) = b`, after moving the axes `axes` of `a` to its end."""
    x, rhs = array(a), array(b)
    x = x if axes is None else moveaxis(x, axes, range(-len(listed(axes)), 0))
    shape = sizes_of(x)[rhs.ndim :]
    return reshape(solve(reshape(x, [math.prod(shape)] * 2), ravel(rhs)), shape)


def tensorinv(a: Operand, ind: int = 2) -> Tensor:
    """Return the inverse for `tensordot` over `ind` axes."""
    if ind <= 0:
        raise InvalidArgumentError(f"ind must be positive, not {ind}")
    sizes = sizes_of(x := array(a))
    return reshape(inv(reshape(x, [math.prod(sizes[ind:]), -1])), sizes[ind:] + sizes[:ind])


def _hermitian(a: Operand) -> Tensor:
    """Mirror the lower triangle, which is all that NumPy reads, so that only it gets a gradient."""
    x = matrices(inexact(a))
    half = band_part(x, -1, 0) - 0.5 * band_part(x, 0, 0)
    if not x.shape[-1:].is_compatible_with(x.shape[-2:-1]):
        raise InvalidArgumentError(f"Expected square matrices in the last two axes, but the shape is {x.shape}")
    return half + adjoint(half)


def cholesky(a: Operand, /, *, upper: bool = False) -> Tensor:
    """Return the lower or upper Cholesky factor, from that triangle. A matrix that is not positive definite raises."""
    return adjoint(cholesky(adjoint(a))) if upper else solvers.cholesky(_hermitian(a))


def qr(a: Operand, mode: str = "reduced") -> Any:
    """Return `Q` with orthonormal columns and upper triangular `R`. "complete" makes `Q` square; "r" leaves it out."""
    if mode not in ("reduced", "complete", "r"):
        raise Unsupported(f"mode must be 'reduced', 'complete' or 'r', not {mode!r}")
    factors = QR(*decompositions.qr(inexact(a), full_matrices=mode == "complete"))
    return factors.R if mode == "r" else factors


def eig(a: Operand) -> Eigen:
    """Return the eigenvalues, and unit eigenvectors as columns. They are real where NumPy's are, unless traced."""
    x = inexact(a)
    values, vectors = EIG(x)
    found = known_value(values)
    # Whether NumPy narrows the result depends on its version.
    if x.dtype.is_complex or found is None or found.imag.any() or np.iscomplexobj(np.linalg.eigvals([[1.0]])):
        return Eigen(values, vectors)
    return Eigen(real(values), real(vectors))


def eigvals(a: Operand) -> Tensor:
    """Return the eigenvalues of `eig` alone."""
    return eig(a).eigenvalues


def _lower(a: Operand, UPLO: str) -> Tensor:
    if UPLO.upper() not in ("L", "U"):
        raise InvalidArgumentError(f"UPLO must be 'L' or 'U', not {UPLO!r}")
    return inexact(a) if UPLO.upper() == "L" else adjoint(inexact(a))


def eigh(a: Operand, UPLO: Any = "L") -> Eigen:
    """Return the real, ascending eigenvalues of Hermitian matrices, and the eigenvectors, from one triangle."""
    values, vectors = decompositions.eigh(_lower(a, UPLO))
    given = known_value(inexact(a)) if UPLO.upper() == "U" else None
    if given is not None:
        # From the upper triangle LAPACK picks other signs for the vectors.
        overlaps = np.sum(np.conj(known_value(vectors)) * np.linalg.eigh(given, "U")[1], -2, keepdims=True)
        vectors = (
            vectors * np.exp(1j * np.angle(overlaps))
            if vectors.dtype.is_complex
            else vectors * np.copysign(1, overlaps)
        )
    return Eigen(real(values), vectors)


def eigvalsh(a: Operand, UPLO: str = "L") -> Tensor:
    """Return the eigenvalues of `eigh` alone."""
    return real(decompositions.eigvalsh(_lower(a, UPLO)))


def svd(a: Operand, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    """Return `U`, `S` and `Vh` such that `a = U @ diag(S) @ Vh`, or only `S`."""
    if not compute_uv:
        return svdvals(_hermitian(a) if hermitian else a)
    if not hermitian:
        s, u, v = decompositions.svd(inexact(a), full_matrices=bool(full_matrices))
        return SVD(u, s, adjoint(v))
    values, vectors = eigh(a)
    order = argsort(abs(values))[..., ::-1]
    values, vectors = take_along_axis(values, order), take_along_axis(vectors, order[..., None, :])
    return SVD(vectors, abs(values), adjoint(SELECT(values[..., None, :] < 0, -vectors, vectors)))


def svdvals(x: Operand, /) -> Tensor:
    """Return the singular values, which descend."""
    values: Tensor = decompositions.svd(inexact(x), compute_uv=False)
    return values


def _tolerance(x: Tensor, rtol: Operand) -> Tensor:
    """Convert a relative tolerance, which by default is `eps` times the longer side."""
    dtype = x.dtype.real_dtype
    if rtol is not None:
        return cast(rtol, dtype)
    return cast(maximum(*sizes_of(x)[-2:]), dtype) * float(np.finfo(dtype.as_numpy_dtype).eps)


def matrix_rank(A: Operand, tol: Operand = None, hermitian: bool = False, *, rtol: Operand = None) -> Tensor:
    """Count the singular values over `tol`, or over `rtol` times the largest."""
    if tol is not None and rtol is not None:
        raise InvalidArgumentError("Give either tol or rtol, not both")
    x = matrices(stop_gradient(inexact(A)))
    values = svd(x, compute_uv=False, hermitian=hermitian)
    limit = _tolerance(x, rtol) * reduce_max(values, -1) if tol is None else cast(tol, values.dtype)
    return reductions.count_nonzero(values > expand_dims(limit, -1), -1)


def pinv(a: Operand, rcond: Operand = None, hermitian: bool = False, *, rtol: Operand = 1e-15) -> Tensor:
    """Return the pseudo-inverse, without the singular values up to `rcond`, or `rtol`, times the largest."""
    x = _hermitian(a) if hermitian else matrices(inexact(a))
    return composite.pinv(x, _tolerance(x, rtol if rcond is None else rcond))


def lstsq(a: Operand, b: Operand, rcond: float | None = None) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the least-squares solution of least norm, the squared residuals, the rank and the singular values."""
    matrix, rhs = promote(inexact(array(a)), inexact(array(b)))
    if matrix.ndim != 2 or rhs.ndim not in (1, 2):
        raise InvalidArgumentError(f"lstsq takes a matrix and a vector or matrix, not {matrix.shape} and {rhs.shape}")
    # NumPy solves in double precision, and takes a negative tolerance for that precision.
    wide = cast(matrix, double_of(matrix.dtype))
    rtol = np.finfo(float).eps / 2 if rcond is not None and rcond < 0 else rcond
    solution, rank = pinv(wide, rtol=rtol) @ rhs, matrix_rank(wide, rtol=rtol)
    errors = wide @ solution - rhs
    residuals = ravel(reduce_sum(real(errors * conj(errors)), 0))
    rows, columns = sizes_of(matrix)
    # There are residuals only for a tall matrix of full rank.
    residuals = residuals[: cast((rank == columns) & (rows > columns), "int64") * sizes_of(residuals)[0]]
    parts = cast(solution, matrix.dtype), cast(residuals, matrix.dtype.real_dtype)
    return *parts, cast(rank, "int32"), svdvals(matrix)


def vector_norm(x: Operand, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Tensor:
    """Return the `ord`-norm over some axes, or over all. Order 0 counts the elements that are not zero."""
    tensor = inexact(x)
    if ord == 2:
        return cast(norms.euclidean_norm(tensor, axis, keepdims), tensor.dtype.real_dtype)
    magnitudes = abs(tensor)
    if ord == 0:
        return cast(reductions.count_nonzero(magnitudes, axis=axis, keepdims=keepdims), magnitudes.dtype)
    if math.isinf(ord):
        return maximum(reduce_max(magnitudes, axis, keepdims), 0) if ord > 0 else reduce_min(magnitudes, axis, keepdims)
    if ord == 1:
        return reduce_sum(magnitudes, axis, keepdims)
    return cast(norms.power_norm(widened(magnitudes), ord, axis, keepdims), magnitudes.dtype)


def matrix_norm(x: Operand, /, *, keepdims: bool = False, ord: Any = "fro") -> Tensor:
    """Return each matrix's norm: "fro", "nuc", or of order 1, 2 or inf, whose negatives take the least instead."""
    tensor = matrices(inexact(x))
    if ord in ("fro", "f", None):
        result = norms.norm(tensor, axis=(-2, -1))
    elif ord == "nuc":
        result = reduce_sum(svdvals(tensor), -1)
    elif ord in (1, -1, 2, -2, math.inf, -math.inf):
        sizes = svdvals(tensor) if abs(ord) == 2 else reduce_sum(abs(tensor), -2 if abs(ord) == 1 else -1)
        result = vector_norm(sizes, axis=-1, ord=ord * math.inf)
    else:
        raise InvalidArgumentError(f"ord must be 'fro', 'nuc', or plus or minus 1, 2 or inf, not {ord!r}")
    return result[..., None, None] if keepdims else result


def norm(x: Operand, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return the norm of the vectors along one axis, of the matrices in two, or by default of all the elements."""
    if ord is None and axis is None and not keepdims and type(x) is Tensor and x.dtype.name == "float64":
        return EUCLIDEAN_NORM(x)
    tensor = inexact(x)
    if ord is None and axis is None:
        return vector_norm(tensor, keepdims=keepdims)
    axes = positions(axis, tensor.ndim)
    if len(axes) == 1 and not isinstance(ord, str):
        return vector_norm(tensor, axis=axes[0], keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise InvalidArgumentError(f"There is no norm of order {ord!r} over {len(axes)} axes")
    result = matrix_norm(moveaxis(tensor, axes, (-2, -1)), keepdims=keepdims, ord=ord)
    return moveaxis(result, (-2, -1), axes) if keepdims else result


def cond(x: Operand, p: Any = None) -> Tensor:
    """Return the condition number for a `matrix_norm`, by default that of order 2."""
    if p not in (None, 2, -2):
        return matrix_norm(x, ord=p) * matrix_norm(inv(x), ord=p)
    values = svdvals(x)
    largest, least = values[..., 0], values[..., -1]
    return SELECT(largest == 0, math.inf, least / largest if p == -2 else largest / least)
