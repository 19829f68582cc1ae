"""Eigenvalues and eigenvectors of general square matrices."""

from __future__ import annotations

import math
from typing import Any

from eagercy._base.typing import Operand
from eagercy._define import batching
from eagercy._define.define import define_op
from eagercy._ext.autodiff.transposition import transpose
from eagercy._ext.ops import eigen as kernels
from eagercy._ext.value.precision import epsilon_of
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import AbstractTensor, Sizes
from eagercy._ops.arithmetic import ZERO_DIV, ZERO_MUL, conj
from eagercy._ops.basic import EXPAND_DIMS, cast, stop_gradient
from eagercy._ops.complex_parts import COMPLEX, IMAG, REAL
from eagercy._ops.exponential import sqrt
from eagercy._ops.linalg import ties
from eagercy._ops.linalg.matrices import SET_DIAG, matrix_transpose, split_shape
from eagercy._ops.linalg.solvers import INVERSE, SOLVE
from eagercy._ops.matmul import zero_matmul
from eagercy._ops.reductions import ANY, EUCLIDEAN_NORM, EXTREMUM_SHARES, MAX, SUM
from eagercy._ops.selection import SELECT, maximum, minimum


def _shapes(x: AbstractTensor) -> list[Sizes]:
    batch, n, _ = split_shape(x, square=True)
    return [(*batch, n), (*batch, n, n)]


def _gaps(out: list[Tensor], x: Tensor) -> tuple[ties.Divisors, Tensor]:
    """Return the conjugate gaps, and which values are defective: tied, and with too few vectors."""
    values, vectors = map(stop_gradient, out)
    # Rounding moves a value further by its condition number. The scale is one that balancing the matrix keeps.
    conditions = EUCLIDEAN_NORM(INVERSE(vectors), -1)
    roots = sqrt(abs(stop_gradient(x)))
    error = ties.rounding_error(maximum(abs(values), MAX(roots * matrix_transpose(roots), -1)))
    error *= minimum(EXPAND_DIMS(conditions, -1), EXPAND_DIMS(conditions, -2))
    gaps = ties.Divisors(ties.gaps(conj(out[0])), error, ties.off_diagonal(values))
    is_large = conditions > epsilon_of(conditions.dtype) ** (-1 / 3)
    return gaps, ANY(gaps.is_tied, -1) & is_large


def _linear_grad(g: list[Tensor], out: list[Tensor], x: Tensor, gaps: ties.Divisors, is_defective: Tensor) -> Tensor:
    vectors = out[1]
    # LAPACK scales each vector to length 1 and picks the phase that makes its largest element real. So the parts of
    # the gradient that would change its length or that element's phase are projected out.
    overlap = SUM(conj(vectors) * g[1], -2, keep_dims=True)
    largest = EXTREMUM_SHARES(SELECT(IMAG(vectors) == 0, abs(REAL(vectors)), 0), -2, largest=True)
    phase_term = COMPLEX(0, ZERO_DIV(largest, REAL(vectors)) * IMAG(overlap))
    inner = zero_matmul(vectors, g[1] - vectors * REAL(overlap) - phase_term, adjoint_a=True)
    diagonal = ZERO_MUL(g[0], cast(SELECT(is_defective, math.nan, 1.0), g[0].dtype))
    inner = SET_DIAG(gaps.divide(inner), diagonal)
    return cast(SOLVE(vectors, zero_matmul(inner, vectors, adjoint_b=True), adjoint=True), x.dtype)


def _grad(g: list[Tensor], out: list[Tensor], x: Tensor) -> Tensor:
    gaps, is_defective = _gaps(out, x)
    return _linear_grad(g, out, x, gaps, is_defective) + cast(gaps.undefined_slope(ties.gaps(g[0])), x.dtype)


def _jvp(tangents: list[Tensor], out: list[Tensor], x: Tensor) -> list[Any]:
    found = _gaps(out, x)
    return transpose(lambda g: _linear_grad(g, out, x, *found), tangents, out)


EIG: Any = define_op(
    "Eig",
    outputs=["e: complex(T)", "v: complex(T)"],
    attrs=["T: {float32, float64, complex}"],
    kernel=kernels.eig,
    numpy=True,
    infer=_shapes,
    batching=batching.leading_axis("data2"),
    grad=_grad,
    jvp=_jvp,
)


def eig(tensor: Operand, name: str | None = None) -> tuple[Tensor, Tensor]:
    """Return the complex eigenvalues of square matrices, in no set order, and unit eigenvectors as columns."""
    values, vectors = EIG(tensor)
    return values, vectors


def eigvals(tensor: Operand, name: str | None = None) -> Tensor:
    """Return the eigenvalues of `eig` alone."""
    return eig(tensor)[0]
