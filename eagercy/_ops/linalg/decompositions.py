"""Eigenvalue, singular value and QR decompositions.

Their rules are written forward, and transposed. `ties.py` says what they do where values are equal.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from eagercy._base.typing import Operand
from eagercy._define import batching
from eagercy._define.define import define_op
from eagercy._ext.autodiff.transposition import transpose
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.ops import linalg as kernels
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import AbstractTensor, Sizes
from eagercy._ops.basic import EXPAND_DIMS, cast, shape_of
from eagercy._ops.linalg import ties
from eagercy._ops.linalg.matrices import BAND_PART, CROP_OR_PAD, DIAG, DIAG_PART, adjoint, split_shape
from eagercy._ops.linalg.solvers import INEXACT, divided_by_upper
from eagercy._ops.matmul import zero_matmul
from eagercy._ops.selection import SELECT
from eagercy._ops.sizes import sizes_of

_FULL = "full_matrices: bool = False"


def _smaller(m: int | None, n: int | None) -> int | None:
    return None if m is None or n is None else min(m, n)


def _eigh_shapes(a: AbstractTensor, compute_v: bool) -> list[Sizes]:
    batch, _, n = split_shape(a, square=True)
    return [(*batch, n), (*batch, n, n) if compute_v else (0,)]


def _svd_shapes(a: AbstractTensor, compute_uv: bool, full_matrices: bool) -> list[Sizes]:
    batch, m, n = split_shape(a)
    k = _smaller(m, n)
    return [(*batch, k), *((*batch, size, size if full_matrices else k) if compute_uv else (0,) for size in (m, n))]


def _qr_shapes(a: AbstractTensor, full_matrices: bool) -> list[Sizes]:
    batch, m, n = split_shape(a)
    k = m if full_matrices else _smaller(m, n)
    return [(*batch, m, k), (*batch, k, n)]


def _real(x: Tensor) -> Tensor:
    return cast(x, x.dtype.real_dtype)


def _extend_to_full(tangent: Tensor, leading: Tensor, full: Tensor) -> Tensor:
    """Extend the tangent of a basis's leading columns. The others move only to stay orthogonal to those."""
    shape = shape_of(full)
    overlaps = zero_matmul(tangent, full - CROP_OR_PAD(leading, shape), adjoint_a=True)
    return CROP_OR_PAD(tangent, shape) - zero_matmul(leading, overlaps)


def _transposed(jvp: Callable[..., Any], g: list[Tensor], out: list[Tensor], a: Tensor, **attrs: Any) -> Tensor:
    gradient: Tensor = transpose(lambda tangents: jvp(tangents, out, a, **attrs), g, [a])[0]
    return gradient


def _gaps(values: Tensor) -> ties.Divisors:
    return ties.Divisors(ties.gaps(_real(values)), ties.rounding_error(values), ties.off_diagonal(values))


def _eigh_jvp(tangents: list[Tensor], out: list[Tensor], a: Tensor, compute_v: bool) -> list[Any]:
    values, v = out if compute_v else EIGH(a)
    lower = BAND_PART(tangents[0], -1, 0) - 0.5 * BAND_PART(tangents[0], 0, 0)
    projected = zero_matmul(v, zero_matmul(lower + adjoint(lower), v), adjoint_a=True)
    # The zeros on the quotients' diagonal fix the vectors' phases.
    return [DIAG_PART(projected), zero_matmul(v, _gaps(values).divide(projected)) if compute_v else None]


def _eigh_grad(g: list[Tensor], out: list[Tensor], a: Tensor, compute_v: bool) -> Tensor:
    undefined = _gaps(out[0]).undefined_slope(ties.gaps(g[0]))
    return BAND_PART(_transposed(_eigh_jvp, g, out, a, compute_v=compute_v) + undefined, -1, 0)


def _pair_sums(x: Tensor) -> Tensor:
    return EXPAND_DIMS(x, -2) + EXPAND_DIMS(x, -1)


def _svd_divisors(s: Tensor, a: Tensor) -> tuple[ties.Divisors, ...]:
    """Return the values' gaps and sums, and the values themselves for a tall and for a wide matrix."""
    error, row, (m, n) = ties.rounding_error(s), EXPAND_DIMS(s, -2), sizes_of(a)[-2:]
    # The terms that go unused are zero but for rounding, which a small value would magnify.
    sums = ties.Divisors(_pair_sums(s), error, ties.off_diagonal(s) | a.dtype.is_complex)
    return _gaps(s), sums, ties.Divisors(row, error, m > n), ties.Divisors(row, error, m < n)


def _svd_jvp(tangents: list[Tensor], out: list[Tensor], a: Tensor, compute_uv: bool, full_matrices: bool) -> list[Any]:
    (da,), (s, u, v) = tangents, out if compute_uv else SVD(a)
    if compute_uv and full_matrices:
        u, v = (CROP_OR_PAD(each, sizes_of(s)[-1:]) for each in (u, v))
    da_v = zero_matmul(da, v)
    projected = zero_matmul(u, da_v, adjoint_a=True)
    ds = _real(DIAG_PART(projected))
    if not compute_uv:
        return [ds, None, None]
    projected_h, (gaps, sums, tall, wide) = adjoint(projected), _svd_divisors(s, a)
    hermitian, skew = gaps.divide(0.5 * (projected + projected_h)), sums.divide(0.5 * (projected - projected_h))
    du = zero_matmul(u, hermitian + skew) + tall.divide(da_v - zero_matmul(u, projected))
    dv = zero_matmul(v, hermitian - skew)
    dv += wide.divide(zero_matmul(da, u, adjoint_a=True) - zero_matmul(v, projected_h))
    return [ds, _extend_to_full(du, u, out[1]), _extend_to_full(dv, v, out[2])] if full_matrices else [ds, du, dv]


def _svd_grad(g: list[Tensor], out: list[Tensor], a: Tensor, **attrs: bool) -> Tensor:
    gaps, sums, tall, wide = _svd_divisors(out[0], a)
    undefined = gaps.undefined_slope(ties.gaps(g[0])) + sums.undefined_slope(_pair_sums(g[0]))
    undefined += tall.undefined_slope(EXPAND_DIMS(g[0], -2)) + wide.undefined_slope(EXPAND_DIMS(g[0], -2))
    return _transposed(_svd_jvp, g, out, a, **attrs) + cast(undefined, a.dtype)


def _qr_jvp(tangents: list[Tensor], out: list[Tensor], a: Tensor, full_matrices: bool) -> list[Tensor]:
    (da,), (q, r) = tangents, out
    k, n = sizes_of(DIAG_PART(r))[-1], sizes_of(a)[-1]
    q, r = CROP_OR_PAD(q, [k]), CROP_OR_PAD(r, [k, n])
    solved = divided_by_upper(CROP_OR_PAD(da, [k]), ties.without_noise_pivots(CROP_OR_PAD(r, [k])))
    projected = zero_matmul(q, solved, adjoint_a=True)
    # The skew-Hermitian rotation of Q that keeps R triangular, with a real diagonal.
    lower = BAND_PART(projected, -1, 0) - 0.5 * DIAG(DIAG_PART(projected))
    rotation = lower - adjoint(lower)
    if not a.dtype.is_complex:  # The diagonal is zero even where the last column is dependent, so R keeps its slope.
        rotation = SELECT(ties.off_diagonal(DIAG_PART(projected)), rotation, 0)
    dq = solved - zero_matmul(q, projected - rotation)
    dr = BAND_PART(zero_matmul(q, da, adjoint_a=True) - zero_matmul(rotation, r), 0, -1)
    return [_extend_to_full(dq, q, out[0]), CROP_OR_PAD(dr, shape_of(a))] if full_matrices else [dq, dr]


def _batch_spectrum(op: Op, inputs: list[Tensor], batched: list[bool], size: Any) -> Any:
    values, *vectors = batching.leading_axis("data2")(op, inputs, batched, size)
    # Vectors that were not asked for are empty, with no batch axes.
    return [values, *(batching.with_batch(x, x.ndim != 1, size) for x in vectors)]


EIGH: Any = define_op(
    "SelfAdjointEigV2",
    outputs=["e: T", "v: T"],
    attrs=["compute_v: bool = True", INEXACT],
    kernel=kernels.Eigh,
    infer=_eigh_shapes,
    batching=_batch_spectrum,
    grad=_eigh_grad,
    jvp=_eigh_jvp,
)
SVD: Any = define_op(
    "Svd",
    outputs=["s: real(T)", "u: T", "v: T"],
    attrs=["compute_uv: bool = True", _FULL, INEXACT],
    kernel=kernels.Svd,
    infer=_svd_shapes,
    batching=_batch_spectrum,
    grad=_svd_grad,
    jvp=_svd_jvp,
)
QR: Any = define_op(
    "Qr",
    outputs=["q: T", "r: T"],
    attrs=[_FULL, INEXACT],
    kernel=kernels.Qr,
    infer=_qr_shapes,
    batching=batching.leading_axis("data2"),
    jvp=_qr_jvp,
)


class Qr(NamedTuple):
    """The result of `qr`."""

    q: Tensor
    r: Tensor


def eigh(tensor: Operand, name: str | None = None) -> tuple[Tensor, Tensor]:
    """Return the ascending eigenvalues of Hermitian matrices, in the input's dtype, and the eigenvectors as columns.

    Only the lower triangle is read, and only it gets a gradient.
    """
    values, vectors = EIGH(tensor)
    return values, vectors


def eigvalsh(tensor: Operand, name: str | None = None) -> Tensor:
    """Return the eigenvalues of `eigh` alone."""
    values: Tensor = EIGH(tensor, compute_v=False)[0]
    return values


def svd(tensor: Operand, full_matrices: bool = False, compute_uv: bool = True, name: str | None = None) -> Any:
    """Return `(s, u, v)` such that `tensor = u @ diag(s) @ adjoint(v)`, or only `s`, which is real and descends."""
    s, u, v = SVD(tensor, compute_uv=compute_uv, full_matrices=full_matrices)
    return (s, u, v) if compute_uv else s


def qr(input: Operand, full_matrices: bool = False, name: str | None = None) -> Qr:
    """Return `(q, r)` such that `input = q @ r`, where `q` has orthonormal columns and `r` is upper triangular."""
    return Qr(*QR(input, full_matrices=full_matrices))
