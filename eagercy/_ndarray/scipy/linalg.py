"""`scipy.linalg`. The options that only save time or memory, such as `overwrite_a`, change nothing."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from scipy import linalg

from eagercy._composite.linalg import expm
from eagercy._custom.python_ops import numpy_func
from eagercy._ext.array.ndarray import unwrap, wrap
from eagercy._ndarray.creation import asarray, full
from eagercy._ndarray.scipy import solvers
from eagercy._ndarray.scipy.define import by_ops, inexact, replaces, require
from eagercy._numpy.arguments import known_value
from eagercy._ops.linalg import factors
from eagercy._ops.linalg.solvers import triangular_solve
from eagercy._ops.shaping import ensure_shape


def _adjoint(a: Any) -> Any:
    return a.mT.conj()


def _square(a: Any) -> Any:
    (x,) = inexact(a)
    require(x.ndim >= 2 and x.shape[-1] == x.shape[-2], "expected square matrices")
    return x


def _identity(a: Any) -> Any:
    return np.eye(a.shape[-1], dtype=a.dtype)


def _mirrored(a: Any, lower: bool, conjugate: bool = True) -> Any:
    """Return the symmetric or Hermitian matrix that one triangle stands for."""
    strict = np.tril(a, -1) if lower else np.triu(a, 1)
    return strict + (_adjoint(strict) if conjugate else strict.mT) + _identity(a) * (a.real if conjugate else a)


def _for_columns(solve: Any, a: Any, b: Any, **options: Any) -> Any:
    """Run a solver of tensors on a right-hand side that may be a vector."""
    a, b = inexact(a, b)
    return by_ops(solve, a, b[:, None], **options)[..., 0] if b.ndim == 1 else by_ops(solve, a, b, **options)


def _transposed(a: Any, trans: Any) -> Any:
    require(trans in (0, 1, 2, "N", "T", "C"), "trans must be 0, 1, 2, 'N', 'T' or 'C'")
    return a if trans in (0, "N") else a.mT if trans in (1, "T") else _adjoint(a)


def _assumed(a: Any, structure: str | None, lower: bool) -> Any:
    """Return the matrix that SciPy reads, given what it is told to assume."""
    if structure in (None, "gen", "general", "banded"):
        return a
    if structure in ("sym", "symmetric", "her", "hermitian", "pos", "positive definite"):
        mirrored = _mirrored(a, lower, not structure.startswith("sym"))
        if structure.startswith("pos") and (value := known_value(unwrap(mirrored))) is not None:
            np.linalg.cholesky(value)  # It raises unless the assumption holds.
        return mirrored
    bands = {"diagonal": (0, 0), "tridiagonal": (-1, 1), "upper triangular": (0, None), "lower triangular": (None, 0)}
    require(structure in bands, f"{structure!r} is not a matrix structure")
    first, last = bands[structure]
    return np.tril(a if first is None else np.triu(a, first), a.shape[-1] if last is None else last)


@replaces(linalg.solve)
def _solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Any:
    matrix, rhs = inexact(np.atleast_2d(asarray(a)), np.atleast_1d(asarray(b)))
    matrix = _assumed(_square(matrix), assume_a, lower)
    return np.linalg.solve(matrix.mT if transposed else matrix, rhs)


@replaces(linalg.inv)
def _inv(
    a: Any, overwrite_a: bool = False, check_finite: bool = True, *, assume_a: str | None = None, lower: bool = False
) -> Any:
    return np.linalg.inv(_assumed(_square(a), assume_a, lower))


@replaces(linalg.det)
def _det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    result = np.linalg.det(_square(a))
    return result.astype(np.result_type(result.dtype, float))


@replaces(linalg.solve_triangular)
def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    """Solve with one triangle of `a`."""
    matrix = _square(a)
    if unit_diagonal:
        matrix = np.where(np.eye(matrix.shape[-1], dtype=bool), 1, matrix)
    return _for_columns(triangular_solve, _transposed(matrix, trans), b, lower=bool(lower) == (trans in (0, "N")))


@replaces(linalg.cholesky)
def _cholesky(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return np.linalg.cholesky(_square(np.atleast_2d(asarray(a))), upper=not lower)


@functools.cache
def _clears_other_triangle() -> bool:
    """Return whether this version's `cho_factor` does. Older ones leave what the triangle held."""
    return not linalg.cho_factor(np.eye(2) + 1)[0][1, 0]


@replaces(linalg.cho_factor)
def _cho_factor(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    matrix = np.atleast_2d(asarray(a))
    factor = _cholesky(matrix, lower)
    if _clears_other_triangle():
        return factor, lower
    return factor + (np.triu(matrix, 1) if lower else np.tril(matrix, -1)).astype(factor.dtype), lower


@replaces(linalg.cho_solve)
def _cho_solve(c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True) -> Any:
    factor, lower = c_and_lower
    vector = asarray(b).ndim == 1
    half = solve_triangular(factor, asarray(b)[:, None] if vector else b, "N" if lower else "C", lower)
    result = solve_triangular(factor, half, "C" if lower else "N", lower)
    return result[..., 0] if vector else result


def _of_integers(function: Any, x: Any) -> Any:
    """Run a function from a vector of integers to another of that length."""
    tensor = unwrap(asarray(x, np.int32))
    if (value := known_value(tensor)) is not None:
        return wrap(function(value))
    return wrap(ensure_shape(numpy_func(function, [tensor], tensor.dtype, stateful=False), tensor.shape))


def _order_of(swaps: Any) -> Any:
    order = np.arange(len(swaps), dtype=np.int32)
    for i, j in enumerate(swaps):
        order[[i, j]] = order[[j, i]]
    return order


def _swaps_for(wanted: Any) -> Any:
    order, swaps = list(range(len(wanted))), np.empty(len(wanted), np.int32)
    for i, row in enumerate(wanted):
        j = swaps[i] = order.index(row, i)
        order[i], order[j] = order[j], order[i]
    return swaps


def _factored(a: Any) -> Any:
    matrix = _square(a)
    require(matrix.ndim == 2, "expected one matrix")
    return by_ops(factors.lu, matrix)


@replaces(linalg.lu_factor)
def _lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    packed, order = _factored(a)
    return packed, _of_integers(_swaps_for, order)


@replaces(linalg.lu)
def _lu(
    a: Any, permute_l: bool = False, overwrite_a: bool = False, check_finite: bool = True, p_indices: bool = False
) -> Any:
    packed, order = _factored(a)
    lower, upper, places = np.tril(packed, -1) + _identity(packed), np.triu(packed), np.argsort(order)
    if permute_l:
        return lower[places], upper
    return places.astype(np.int32) if p_indices else asarray(_identity(packed.real))[places], lower, upper


@replaces(linalg.lu_solve)
def _lu_solve(lu_and_piv: Any, b: Any, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True) -> Any:
    packed, swaps = lu_and_piv
    require(asarray(packed).ndim == 2 and asarray(b).ndim <= 2, "expected one system")
    order = _of_integers(_order_of, swaps)
    if trans == 0:
        return solve_triangular(packed, solve_triangular(packed, asarray(b)[order], 0, True, True))
    return solve_triangular(packed, solve_triangular(packed, b, trans), trans, True, True)[np.argsort(order)]


@replaces(linalg.solve_banded)
def _solve_banded(
    l_and_u: Any, ab: Any, b: Any, overwrite_ab: bool = False, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    lower, upper = map(int, l_and_u)
    require(asarray(ab).ndim == 2 and asarray(b).ndim <= 2, "expected one system")
    return _for_columns(solvers.solve_banded, ab, b, lower=lower, upper=upper)


@replaces(linalg.solveh_banded)
def _solveh_banded(
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    lower: bool = False,
    check_finite: bool = True,
) -> Any:
    (bands,) = inexact(ab)
    require(bands.ndim == 2, "expected one system")
    if (value := known_value(unwrap(bands))) is not None:
        linalg.cholesky_banded(value, lower=lower)  # It raises unless the matrix is positive definite.
    diagonal, *given = bands if lower else bands[::-1]
    others = [by_ops(solvers.shifted, band.conj(), by=-k if lower else k) for k, band in enumerate(given, 1)]
    above, below = (others, given) if lower else (given, others)
    return _solve_banded((len(given),) * 2, np.stack([*above[::-1], diagonal.real, *below]), b)


def _matrices(*values: Any) -> list[Any]:
    arrays = inexact(*values)
    require(all(each.ndim == 2 for each in arrays), "expected single matrices")
    return arrays


@replaces(linalg.solve_sylvester)
def _solve_sylvester(a: Any, b: Any, q: Any) -> Any:
    return by_ops(solvers.solve_sylvester, *_matrices(a, b, q))


@replaces(linalg.solve_continuous_lyapunov)
def _solve_continuous_lyapunov(a: Any, q: Any) -> Any:
    a, q = _matrices(a, q)
    return _solve_sylvester(a, _adjoint(a), q)


@replaces(linalg.solve_discrete_lyapunov)
def _solve_discrete_lyapunov(a: Any, q: Any, method: str | None = None) -> Any:
    return by_ops(solvers.solve_discrete_lyapunov, *_matrices(a, q))


@replaces(linalg.solve_toeplitz)
def _solve_toeplitz(c_or_cr: Any, b: Any, check_finite: bool = True) -> Any:
    return _solve(_toeplitz(*c_or_cr) if isinstance(c_or_cr, tuple) else _toeplitz(c_or_cr), b)


@replaces(linalg.norm)
def _norm(a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True) -> Any:
    return np.linalg.norm(asarray(a), ord, axis, keepdims)


@replaces(linalg.pinv)
def _pinv(a: Any, *, atol: Any = None, rtol: Any = None, return_rank: bool = False, check_finite: bool = True) -> Any:
    (x,) = inexact(a)
    rtol = max(x.shape[-2:]) * np.finfo(x.dtype).eps if rtol is None else rtol
    rtol = rtol + atol / np.linalg.svdvals(x)[..., 0] if atol else rtol
    result = np.linalg.pinv(x, rtol=rtol)
    return (result, np.linalg.matrix_rank(x, rtol=rtol)) if return_rank else result


@replaces(linalg.pinvh)
def _pinvh(
    a: Any, atol: Any = None, rtol: Any = None, lower: bool = True, return_rank: bool = False, check_finite: bool = True
) -> Any:
    return _pinv(_mirrored(_square(a), lower), atol=atol, rtol=rtol, return_rank=return_rank)


@replaces(linalg.lstsq)
def _lstsq(
    a: Any, b: Any, cond: Any = None, overwrite_a: bool = False, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    a, b = inexact(a, b)
    solution, residues, rank, values = np.linalg.lstsq(a, b, np.finfo(a.dtype).eps if cond is None else cond)
    return solution, residues[0] if b.ndim == 1 and residues.size == 1 else residues, rank.astype(np.int64), values


def _aligned(vectors: Any, theirs: Any) -> Any:
    """Give unit vectors the signs that SciPy's driver chooses."""
    ours = known_value(unwrap(vectors))
    largest = np.argmax(np.abs(ours), -2, keepdims=True)
    return vectors * np.sign(np.take_along_axis(theirs, largest, -2) / np.take_along_axis(ours, largest, -2))


@replaces(linalg.eigh)
def _eigh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    subset_by_index: Any = None,
    driver: str | None = None,
) -> Any:
    given = inexact(a) if b is None else inexact(a, b)
    matrix = _mirrored(_square(given[0]), lower)
    if b is not None:
        factor = np.linalg.cholesky(_mirrored(_square(given[1]), lower))
        matrix = solve_triangular(factor, _adjoint(solve_triangular(factor, matrix, lower=True)), lower=True)
    first, last = (0, matrix.shape[-1] - 1) if subset_by_index is None else map(int, subset_by_index)
    require(0 <= first <= last < matrix.shape[-1], "the subset is out of range")
    if eigvals_only:
        return np.linalg.eigvalsh(matrix)[..., first : last + 1]
    values, vectors = (each[..., first : last + 1] for each in np.linalg.eigh(matrix))
    if vectors.dtype.kind == "c":
        # LAPACK makes one element of each vector real, and the derivatives must keep it so.
        fixed = vectors[..., [0 if lower else -1], :]
        vectors = vectors / np.sign(np.where(fixed == 0, 1, fixed))
    if b is not None:
        vectors = solve_triangular(factor, vectors, "C", lower=True)
    known = [known_value(unwrap(each)) for each in given]
    if all(each is not None for each in known):
        vectors = _aligned(vectors, linalg.eigh(*known, lower=lower, subset_by_index=subset_by_index, driver=driver)[1])
    return values, vectors


replaces(linalg.eigvalsh)(functools.partial(_eigh, eigvals_only=True))


@replaces(linalg.eig)
def _eig(a: Any, b: None = None, *, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    require(b is None, "a generalized problem has no op")
    values, vectors = np.linalg.eig(matrix := _square(a))
    found = known_value(unwrap(values))
    if matrix.dtype.kind != "c" and found is not None and not found.imag.any():
        vectors = vectors.real  # From version 2.5 on, NumPy's stay complex.
    return values.astype(np.result_type(values.dtype, np.complex64)), vectors


@replaces(linalg.eigvals)
def _eigvals(a: Any, b: None = None, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return _eig(a, b)[0]


@replaces(linalg.svd)
def _svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    return tuple(np.linalg.svd(asarray(a), full_matrices)) if compute_uv else _svdvals(a)


@replaces(linalg.svdvals)
def _svdvals(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return np.linalg.svdvals(asarray(a))


@replaces(linalg.qr)
def _qr(a: Any, overwrite_a: bool = False, lwork: Any = None, mode: str = "full", *, check_finite: bool = True) -> Any:
    require(mode in ("full", "r", "economic"), f"mode {mode!r} has no op")
    q, r = np.linalg.qr(asarray(a), "reduced" if mode == "economic" else "complete")
    return (r,) if mode == "r" else (q, r)


@replaces(linalg.expm)
def _expm(A: Any) -> Any:
    return by_ops(expm, _square(np.atleast_2d(asarray(A))))


@replaces(linalg.sqrtm)
def _sqrtm(A: Any) -> Any:
    x = _square(A)
    root = by_ops(factors.sqrtm, x)
    value = known_value(unwrap(root))
    # A real matrix with a negative eigenvalue has only complex roots.
    is_complex = x.dtype.kind == "f" and value is not None and np.isnan(value).any()
    return by_ops(factors.sqrtm, x + 0j) if is_complex else root


def _by_exponentials(unit: complex, sign: int) -> Any:
    def function(A: Any) -> Any:
        x = _square(A)
        result = (_expm(unit * x) + sign * _expm(-unit * x)) / (2 * unit if sign < 0 else 2)
        return result if x.dtype.kind == "c" else result.real

    return function


replaces(linalg.cosm)(_by_exponentials(1j, 1))
replaces(linalg.sinm)(_by_exponentials(1j, -1))
replaces(linalg.coshm)(_by_exponentials(1, 1))
replaces(linalg.sinhm)(_by_exponentials(1, -1))


@replaces(linalg.block_diag)
def _block_diag(*arrs: Any) -> Any:
    blocks = [np.atleast_2d(asarray(each)) for each in arrs]
    require(all(each.ndim == 2 for each in blocks), "expected single matrices")
    result = full(np.sum([each.shape for each in blocks], 0), 0, np.result_type(*[each.dtype for each in blocks]))
    row = column = 0
    for block in blocks:
        result[row : row + block.shape[0], column : column + block.shape[1]] = block
        row, column = row + block.shape[0], column + block.shape[1]
    return result


def _vectors(*values: Any) -> list[Any]:
    arrays = [np.atleast_1d(asarray(each)) for each in values]
    require(all(each.ndim == 1 for each in arrays), "expected vectors")
    return arrays


@replaces(linalg.toeplitz)
def _toeplitz(c: Any, r: Any = None) -> Any:
    column, row = _vectors(c, asarray(c).conj() if r is None else r)
    return np.concatenate([column, row[:0:-1]])[np.subtract.outer(np.arange(len(column)), np.arange(len(row)))]


@replaces(linalg.hankel)
def _hankel(c: Any, r: Any = None) -> Any:
    column, row = _vectors(c, np.zeros_like(asarray(c)) if r is None else r)
    return np.concatenate([column, row[1:]])[np.add.outer(np.arange(len(column)), np.arange(len(row)))]


@replaces(linalg.circulant)
def _circulant(c: Any) -> Any:
    (column,) = _vectors(c)
    return column[np.subtract.outer(np.arange(len(column)), np.arange(len(column)))]


@replaces(linalg.khatri_rao)
def _khatri_rao(a: Any, b: Any) -> Any:
    a, b = asarray(a), asarray(b)
    require(a.ndim == b.ndim == 2 and a.shape[1] == b.shape[1], "expected matrices with as many columns")
    return (a[:, None] * b).reshape(-1, a.shape[1])
