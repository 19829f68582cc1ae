"""Eigenvalues and eigenvectors of general square matrices."""

from __future__ import annotations

from typing import Any

from eagercy._define import batching
from eagercy._define.define import define_op
from eagercy._ext.ops import eigen as kernels
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import AbstractTensor, Sizes
from eagercy._ops.arithmetic import ZERO_DIV, conj
from eagercy._ops.basic import EXPAND_DIMS, cast, ones_like
from eagercy._ops.complex_parts import COMPLEX, IMAG, REAL
from eagercy._ops.linalg.matrices import SET_DIAG, split_shape
from eagercy._ops.linalg.solvers import SOLVE
from eagercy._ops.matmul import MAT_MUL
from eagercy._ops.reductions import EXTREMUM_SHARES, SUM
from eagercy._ops.selection import SELECT


def _shapes(x: AbstractTensor) -> list[Sizes]:
    batch, n, _ = split_shape(x, square=True)
    return [(*batch, n), (*batch, n, n)]


def _grad(g: list[Tensor], out: list[Tensor], x: Tensor) -> Tensor:
    values, vectors = out
    # LAPACK scales each vector to length 1 and picks the phase that makes its largest element real. So the parts of
    # the gradient that would change its length or that element's phase are projected out.
    overlap = SUM(conj(vectors) * g[1], -2, keep_dims=True)
    largest = EXTREMUM_SHARES(SELECT(IMAG(vectors) == 0, abs(REAL(vectors)), 0), -2, largest=True)
    phase_term = COMPLEX(0, ZERO_DIV(largest, REAL(vectors)) * IMAG(overlap))
    inner = MAT_MUL(vectors, g[1] - vectors * REAL(overlap) - phase_term, adjoint_a=True)
    gaps = SET_DIAG(conj(EXPAND_DIMS(values, -2) - EXPAND_DIMS(values, -1)), ones_like(values))
    inner = SET_DIAG(ZERO_DIV(inner, gaps), g[0])
    return cast(SOLVE(vectors, MAT_MUL(inner, vectors, adjoint_b=True), adjoint=True), x.dtype)


EIG: Any = define_op(
    "Eig",
    outputs=["e: complex(T)", "v: complex(T)"],
    attrs=["T: {float32, float64, complex}"],
    kernel=kernels.eig,
    numpy=True,
    infer=_shapes,
    batching=batching.leading_axis("data2"),
    grad=_grad,
)
