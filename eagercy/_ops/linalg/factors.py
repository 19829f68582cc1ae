"""LU factors and square roots. NumPy has neither, so their kernels need SciPy."""

from __future__ import annotations

from typing import Any, NamedTuple

from eagercy._base.typing import DTypeLike, Operand
from eagercy._define import batching
from eagercy._define.define import define_op
from eagercy._ext.dispatch.opdef import OpDef
from eagercy._ext.ops import scipy_linalg as kernels
from eagercy._ext.value.tensor import Tensor
from eagercy._ops.basic import ones_like, zeros_like
from eagercy._ops.gather import GATHER_V2
from eagercy._ops.linalg.matrices import BAND_PART, DIAG_PART, SET_DIAG, adjoint
from eagercy._ops.linalg.solvers import divided_by_upper, square_shape, zero_triangular_solve
from eagercy._ops.matmul import zero_matmul

_DTYPES = "T: {float32, float64, complex}"


def _lu_jvp(tangents: list[Tensor], out: list[Tensor], a: Tensor, output_idx_type: Any) -> list[Any]:
    factors, order = out
    diagonal = DIAG_PART(factors)
    lower, upper = SET_DIAG(BAND_PART(factors, -1, 0), ones_like(diagonal)), BAND_PART(factors, 0, -1)
    permuted = GATHER_V2(tangents[0], order, -2, batch_dims=a.ndim - 2)
    inner = divided_by_upper(zero_triangular_solve(lower, permuted), upper)
    below = SET_DIAG(BAND_PART(inner, -1, 0), zeros_like(diagonal))
    return [zero_matmul(lower, below) + zero_matmul(BAND_PART(inner, 0, -1), upper), None]


def _sylvester_grad(g: Tensor, y: Tensor, a: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    gc = SYLVESTER(adjoint(a), g)
    return -zero_matmul(gc, y, adjoint_b=True) - zero_matmul(y, gc, adjoint_a=True), gc


LU: Any = define_op(
    "Lu",
    outputs=["lu: T", "p: output_idx_type"],
    attrs=[_DTYPES, "output_idx_type: {index} = int32"],
    kernel=kernels.lu,
    numpy=True,
    infer=lambda a, output_idx_type: [square_shape(a), square_shape(a)[:-1]],
    batching=batching.leading_axis("data2"),
    jvp=_lu_jvp,
)
SQUARE_ROOT = define_op(
    "MatrixSquareRoot",
    attrs=[_DTYPES],
    kernel=kernels.square_root,
    numpy=True,
    infer=square_shape,
    batching=batching.leading_axis("data2"),
    grad=lambda g, out, a: SYLVESTER(adjoint(out), g),
)
# Solves a @ y + y @ a = c for y.
SYLVESTER: OpDef = define_op(
    "Sylvester",
    inputs=["a: T", "c: T"],
    attrs=[_DTYPES],
    kernel=kernels.sylvester,
    numpy=True,
    infer=square_shape,
    batching=batching.leading_axis("data2 data2"),
    grad=_sylvester_grad,
)


class Lu(NamedTuple):
    """The result of `lu`."""

    lu: Tensor
    p: Tensor


def lu(input: Operand, output_idx_type: DTypeLike = "int32", name: str | None = None) -> Lu:
    """Return `(lu, p)` such that the rows `p` of each square matrix are `l @ u`. A singular matrix raises.

    `lu` holds `u` in its upper triangle and `l` below that. The diagonal of `l` is ones. This needs SciPy.
    """
    return Lu(*LU(input, output_idx_type=output_idx_type))


def sqrtm(input: Operand, name: str | None = None) -> Tensor:
    """Return the principal square root of each matrix, or NaN where it has none. This needs SciPy.

    A real matrix with a negative eigenvalue gives NaN; cast it to a complex dtype first.
    """
    return SQUARE_ROOT(input)
