"""Linear systems, inverses, Cholesky factors and determinants."""

from __future__ import annotations

from typing import Any, NamedTuple

from eagercy._base.typing import Operand
from eagercy._define import batching
from eagercy._define.define import define_op
from eagercy._ext.dispatch.entry import fast
from eagercy._ext.dispatch.opdef import OpDef
from eagercy._ext.ops import linalg as kernels
from eagercy._ext.ops import multilinear
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import AbstractTensor, Sizes, broadcast_shapes
from eagercy._ops.arithmetic import ZERO_MUL, conj
from eagercy._ops.basic import EXPAND_DIMS, SUM_TO, cast, shape_of
from eagercy._ops.exponential import log
from eagercy._ops.linalg.matrices import BAND_PART, DIAG_PART, adjoint, matrix_transpose, split_shape, trace
from eagercy._ops.matmul import ZERO_WINS, zero_matmul
from eagercy._ops.reductions import SUM
from eagercy.errors import InvalidArgumentError

INEXACT = "T: {inexact}"
_ADJOINT = "adjoint: bool = False"


def square_shape(a: AbstractTensor, *_: AbstractTensor, **__: Any) -> Sizes:
    """Infer a result in the shape of square matrices."""
    batch, m, n = split_shape(a, square=True)
    return (*batch, m, n)


def _batch_shape(a: AbstractTensor) -> Sizes:
    return split_shape(a, square=True)[0]


def _solution_shape(a: AbstractTensor, b: AbstractTensor, **_: Any) -> Sizes:
    batch, _m, n = split_shape(a, square=True)
    if b.rank < 2 or len({n, b.shape[-2]} - {None}) > 1:
        raise InvalidArgumentError(f"Cannot solve matrices of shape {a.shape} for right-hand sides of shape {b.shape}")
    return (*broadcast_shapes(batch, b.shape[:-2]), b.shape[-2] if n is None else n, b.shape[-1])


def _system_grads(gb: Tensor, x: Tensor, a: Tensor, b: Tensor, adjoint: bool) -> tuple[Tensor, Tensor]:
    """Finish the rule of a solver, given the right-hand side's gradient before broadcasting is undone."""
    ga = zero_matmul(-x, gb, adjoint_b=True) if adjoint else zero_matmul(-gb, x, adjoint_b=True)
    return ga if b.shape.rank == 2 else SUM_TO(ga, shape_of(a)), gb if a.shape.rank == 2 else SUM_TO(gb, shape_of(b))


def _solve_grad(g: Tensor, x: Tensor, a: Tensor, b: Tensor, adjoint: bool, zero_wins: bool) -> tuple[Tensor, Tensor]:
    return _system_grads(SOLVE(a, g, adjoint=not adjoint, zero_wins=True), x, a, b, adjoint)


def zero_triangular_solve(a: Tensor, b: Tensor, **flags: bool) -> Tensor:
    """Return the solution for rules, in which zero wins over inf and NaN."""
    return TRIANGULAR_SOLVE(a, b, zero_wins=True, **flags)


def divided_by_upper(x: Tensor, upper: Tensor) -> Tensor:
    """Return `x @ inv(upper)` in the same way, reading only the upper triangle."""
    return adjoint(zero_triangular_solve(upper, adjoint(x), lower=False, adjoint=True))


def _triangular_grad(
    g: Tensor, x: Tensor, a: Tensor, b: Tensor, lower: bool, adjoint: bool, zero_wins: bool
) -> tuple[Tensor, Tensor]:
    ga, gb = _system_grads(zero_triangular_solve(a, g, lower=lower, adjoint=not adjoint), x, a, b, adjoint)
    return BAND_PART(ga, -1, 0) if lower else BAND_PART(ga, 0, -1), gb


def _inverse_grad(g: Tensor, y: Tensor, a: Tensor, adjoint: bool) -> Tensor:
    return -zero_matmul(y, zero_matmul(g, y, adjoint_a=adjoint, adjoint_b=not adjoint), adjoint_a=not adjoint)


def _cholesky_grad(g: Tensor, factor: Tensor, a: Tensor) -> Tensor:
    inner = zero_matmul(factor, g, adjoint_a=True)
    lower = BAND_PART(inner, -1, 0) - 0.5 * BAND_PART(inner, 0, 0)
    half = zero_triangular_solve(factor, adjoint(zero_triangular_solve(factor, lower, adjoint=True)), adjoint=True)
    return 0.5 * (half + adjoint(half))


SOLVE: OpDef = define_op(
    "MatrixSolve",
    inputs=["matrix: T", "rhs: T"],
    attrs=[_ADJOINT, ZERO_WINS, INEXACT],
    kernel=kernels.Solve,
    infer=_solution_shape,
    batching=batching.stacks(2),
    grad=_solve_grad,
)
TRIANGULAR_SOLVE: OpDef = define_op(
    "MatrixTriangularSolve",
    inputs=["matrix: T", "rhs: T"],
    attrs=["lower: bool = True", _ADJOINT, ZERO_WINS, INEXACT],
    kernel=kernels.TriangularSolve,
    infer=_solution_shape,
    batching=batching.stacks(2),
    grad=_triangular_grad,
)
INVERSE = define_op(
    "MatrixInverse",
    attrs=[_ADJOINT, INEXACT],
    kernel=kernels.Inverse,
    infer=square_shape,
    batching=batching.leading_axis("data2"),
    grad=_inverse_grad,
)
CHOLESKY = define_op(
    "Cholesky",
    attrs=[INEXACT],
    kernel=kernels.Cholesky(),
    infer=square_shape,
    batching=batching.leading_axis("data2"),
    grad=_cholesky_grad,
)


def per_matrix(x: Tensor) -> Tensor:
    """Make one value for each matrix broadcast against the matrices."""
    return EXPAND_DIMS(EXPAND_DIMS(x, -1), -1)


def _third_derivative(a: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """Return the cofactors' second derivative in two directions. It raises at a singular matrix."""
    inverse = INVERSE(a)
    p, q = zero_matmul(inverse, first), zero_matmul(inverse, second)
    trace_p, trace_q, pq = per_matrix(trace(p)), per_matrix(trace(q)), zero_matmul(p, q)
    terms = zero_matmul(pq + zero_matmul(q, p) - ZERO_MUL(trace_p, q) - ZERO_MUL(trace_q, p), inverse)
    terms += ZERO_MUL(ZERO_MUL(trace_p, trace_q) - per_matrix(trace(pq)), inverse)
    return ZERO_MUL(per_matrix(DETERMINANT(a)), matrix_transpose(terms))


def _cofactor_grad(g: Tensor, out: Tensor, a: Tensor, direction: Tensor | None = None) -> Any:
    # The determinant's higher derivatives are symmetric in their directions, so each is its own transpose.
    along = conj(COFACTORS(a, conj(g)))
    return along if direction is None else (conj(_third_derivative(a, direction, conj(g))), along)


def _log_determinant_grad(g: list[Tensor], out: list[Tensor], a: Tensor) -> Tensor:
    weight = g[1]
    if a.dtype.is_complex:
        phase_term = ZERO_MUL(g[0], conj(out[0]))
        weight = 0.5 * (weight + conj(weight) + phase_term - conj(phase_term))
    return ZERO_MUL(per_matrix(weight), INVERSE(a, adjoint=True))


DETERMINANT = define_op(
    "MatrixDeterminant",
    attrs=[INEXACT],
    kernel=kernels.Determinant(),
    infer=_batch_shape,
    batching=batching.leading_axis("data2"),
    grad=lambda g, out, a: ZERO_MUL(per_matrix(g), conj(COFACTORS(a))),
)
COFACTORS: OpDef = define_op(
    "MatrixCofactors",
    inputs=["input: T", "direction: T?"],
    attrs=[INEXACT],
    kernel=multilinear.cofactors,
    numpy=True,
    infer=square_shape,
    batching=batching.leading_axis("data2 data2"),
    grad=_cofactor_grad,
)
LOG_DETERMINANT: Any = define_op(
    "LogMatrixDeterminant",
    outputs=["sign: T", "log_abs_determinant: T"],
    attrs=[INEXACT],
    kernel=kernels.LogDeterminant(),
    infer=lambda a: [_batch_shape(a)] * 2,
    batching=batching.leading_axis("data2"),
    grad=_log_determinant_grad,
)


class LogMatrixDeterminant(NamedTuple):
    """The result of `slogdet`."""

    sign: Tensor
    log_abs_determinant: Tensor


@fast(SOLVE)
def solve(matrix: Operand, rhs: Operand, adjoint: bool = False, name: str | None = None) -> Tensor:
    """Solve `matrix @ x = rhs` for the columns of `rhs`; batch axes broadcast. A singular matrix raises.

    >>> ec.linalg.solve([[2.0, 0.0], [1.0, 1.0]], [[4.0], [5.0]]).tolist()
    [[2.0], [3.0]]
    """
    return SOLVE(matrix, rhs, adjoint=adjoint)


@fast(TRIANGULAR_SOLVE)
def triangular_solve(
    matrix: Operand, rhs: Operand, lower: bool = True, adjoint: bool = False, name: str | None = None
) -> Tensor:
    """Solve `matrix @ x = rhs`, reading only one triangle of `matrix`. A zero on its diagonal raises."""
    return TRIANGULAR_SOLVE(matrix, rhs, lower=lower, adjoint=adjoint)


@fast(INVERSE)
def inv(input: Operand, adjoint: bool = False, name: str | None = None) -> Tensor:
    """Return the inverse of each matrix, or of its adjoint. A singular matrix raises.

    >>> ec.linalg.inv([[1.0, 2.0], [0.0, 4.0]]).tolist()
    [[1.0, -0.5], [0.0, 0.25]]
    """
    return INVERSE(input, adjoint=adjoint)


@fast(CHOLESKY)
def cholesky(input: Operand, name: str | None = None) -> Tensor:
    """Return the lower Cholesky factor, reading only the lower triangle. A matrix that is not positive definite raises.

    Derivatives take the input to be Hermitian, and so the gradient is Hermitian.

    >>> ec.linalg.cholesky([[4.0, 2.0], [2.0, 10.0]]).tolist()
    [[2.0, 0.0], [1.0, 3.0]]
    """
    return CHOLESKY(input)


def cholesky_solve(chol: Operand, rhs: Operand, name: str | None = None) -> Tensor:
    """Solve `a @ x = rhs`, given `chol = cholesky(a)`."""
    return TRIANGULAR_SOLVE(chol, TRIANGULAR_SOLVE(chol, rhs), adjoint=True)


@fast(DETERMINANT)
def det(input: Operand, name: str | None = None) -> Tensor:
    """Return each matrix's determinant. Its first and second derivatives hold at singular matrices too."""
    return DETERMINANT(input)


def slogdet(input: Operand, name: str | None = None) -> LogMatrixDeterminant:
    """Return the sign of each determinant and the log of its magnitude: 0 and -inf for a singular matrix."""
    return LogMatrixDeterminant(*LOG_DETERMINANT(input))


def logdet(matrix: Operand, name: str | None = None) -> Tensor:
    """Return the log determinant of Hermitian positive definite matrices, as a real number. Any other raises."""
    diagonal = DIAG_PART(CHOLESKY(matrix))
    return 2 * SUM(log(cast(diagonal, diagonal.dtype.real_dtype)), -1)
