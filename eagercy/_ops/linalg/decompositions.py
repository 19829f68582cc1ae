"""Eigenvalue, singular value and QR decompositions.

Their rules are written forward, and the engine transposes them. Every division by a gap or by a singular value is a
`ZeroMul`, so that vectors which go unused bring no NaN into the gradient of the values.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from eagercy._base.typing import Operand
from eagercy._define import batching
from eagercy._define.define import define_op
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.ops import linalg as kernels
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import AbstractTensor, Sizes
from eagercy._ops.arithmetic import ZERO_MUL
from eagercy._ops.basic import EXPAND_DIMS, cast, shape_of, zeros_like
from eagercy._ops.linalg.matrices import BAND_PART, CROP_OR_PAD, DIAG, DIAG_PART, SET_DIAG, adjoint, split_shape
from eagercy._ops.linalg.solvers import INEXACT, TRIANGULAR_SOLVE
from eagercy._ops.matmul import MAT_MUL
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


def _divide(x: Tensor, divisor: Tensor) -> Tensor:
    return ZERO_MUL(x, cast(1 / divisor, x.dtype))


def _divide_by_gaps(x: Tensor, values: Tensor) -> Tensor:
    """Divide element (i, j) by `values[j] - values[i]`, and zero the diagonal. That fixes the vectors' phases."""
    gaps = SET_DIAG(EXPAND_DIMS(values, -2) - EXPAND_DIMS(values, -1), zeros_like(values) + 1)
    return _divide(SET_DIAG(x, cast(zeros_like(values), x.dtype)), gaps)


def _extend_to_full(tangent: Tensor, leading: Tensor, full: Tensor) -> Tensor:
    """Extend the tangent of a basis's leading columns. The others move only to stay orthogonal to those."""
    shape = shape_of(full)
    return CROP_OR_PAD(tangent, shape) - leading @ MAT_MUL(tangent, full - CROP_OR_PAD(leading, shape), adjoint_a=True)


def _eigh_jvp(tangents: list[Tensor], out: list[Tensor], a: Tensor, compute_v: bool) -> list[Any]:
    values, v = out if compute_v else EIGH(a)
    lower = BAND_PART(tangents[0], -1, 0) - 0.5 * BAND_PART(tangents[0], 0, 0)
    projected = MAT_MUL(v, (lower + adjoint(lower)) @ v, adjoint_a=True)
    return [DIAG_PART(projected), v @ _divide_by_gaps(projected, _real(values)) if compute_v else None]


def _svd_jvp(tangents: list[Tensor], out: list[Tensor], a: Tensor, compute_uv: bool, full_matrices: bool) -> list[Any]:
    (da,), (s, u, v) = tangents, out if compute_uv else SVD(a)
    if compute_uv and full_matrices:
        u, v = (CROP_OR_PAD(each, sizes_of(s)[-1:]) for each in (u, v))
    da_v = da @ v
    projected = MAT_MUL(u, da_v, adjoint_a=True)
    ds = _real(DIAG_PART(projected))
    if not compute_uv:
        return [ds, None, None]
    projected_h, row = adjoint(projected), EXPAND_DIMS(s, -2)
    hermitian = _divide_by_gaps(0.5 * (projected + projected_h), s)
    skew = _divide(0.5 * (projected - projected_h), row + EXPAND_DIMS(s, -1))
    du = u @ (hermitian + skew) + _divide(da_v - u @ projected, row)
    dv = v @ (hermitian - skew) + _divide(MAT_MUL(da, u, adjoint_a=True) - v @ projected_h, row)
    return [ds, _extend_to_full(du, u, out[1]), _extend_to_full(dv, v, out[2])] if full_matrices else [ds, du, dv]


def _qr_jvp(tangents: list[Tensor], out: list[Tensor], a: Tensor, full_matrices: bool) -> list[Tensor]:
    (da,), (q, r) = tangents, out
    k, n = sizes_of(DIAG_PART(r))[-1], sizes_of(a)[-1]
    q, r = CROP_OR_PAD(q, [k]), CROP_OR_PAD(r, [k, n])
    solved = adjoint(TRIANGULAR_SOLVE(CROP_OR_PAD(r, [k]), adjoint(CROP_OR_PAD(da, [k])), lower=False, adjoint=True))
    projected = MAT_MUL(q, solved, adjoint_a=True)
    # The skew-Hermitian rotation of Q that keeps R triangular, with a real diagonal.
    lower = BAND_PART(projected, -1, 0) - 0.5 * DIAG(DIAG_PART(projected))
    rotation = lower - adjoint(lower)
    dq, dr = solved - q @ (projected - rotation), BAND_PART(MAT_MUL(q, da, adjoint_a=True) - rotation @ r, 0, -1)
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
    jvp=_eigh_jvp,
)
SVD: Any = define_op(
    "Svd",
    outputs=["s: real(T)", "u: T", "v: T"],
    attrs=["compute_uv: bool = True", _FULL, INEXACT],
    kernel=kernels.Svd,
    infer=_svd_shapes,
    batching=_batch_spectrum,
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
