"""SciPy's solvers for structured linear systems, as ops. Each rule solves the adjoint system with the same op."""

from __future__ import annotations

from typing import Any

import scipy.linalg

from eagercy._custom.ops import custom_op
from eagercy._ext.value.spec import TensorSpec
from eagercy._ext.value.tensor import Tensor
from eagercy._ops.arithmetic import ZERO_MUL, conj
from eagercy._ops.basic import stack
from eagercy._ops.linalg.matrices import adjoint
from eagercy._ops.reductions import reduce_sum
from eagercy._ops.slicing import pad


def like_last(*inputs: Any, **_: Any) -> TensorSpec:
    """Infer a solution, which has the shape of the right-hand side."""
    return TensorSpec(inputs[-1].shape, inputs[-1].dtype)


def shifted(x: Tensor, by: int) -> Tensor:
    """Return `x[i + by]` for each `i` of the first axis, with zeros beyond its ends."""
    padded = pad(x, [[max(-by, 0), max(by, 0)]] + [[0, 0]] * (x.ndim - 1))
    return padded[by:] if by >= 0 else padded[:by]


@custom_op(name="scipy.linalg.solve_banded", numpy=True, infer=like_last)
def solve_banded(bands: Any, rhs: Any, *, lower: int, upper: int) -> Any:
    """Solve for the columns of `rhs`. Element `(i, j)` of the matrix is `bands[upper + i - j, j]`."""
    return scipy.linalg.solve_banded((lower, upper), bands, rhs, check_finite=False)


@solve_banded.defgrad
def _solve_banded_grad(g: Tensor, x: Tensor, bands: Tensor, rhs: Tensor, *, lower: int, upper: int) -> Any:
    offsets = range(-upper, lower + 1)
    transposed = stack([shifted(bands[upper + offset], -offset) for offset in reversed(offsets)])
    pulled = solve_banded(conj(transposed), g, lower=upper, upper=lower)
    return stack([-reduce_sum(ZERO_MUL(shifted(pulled, offset), conj(x)), 1) for offset in offsets]), pulled


@custom_op(name="scipy.linalg.solve_sylvester", numpy=True, infer=like_last)
def solve_sylvester(a: Any, b: Any, q: Any) -> Any:
    """Solve `a @ x + x @ b = q`."""
    return scipy.linalg.solve_sylvester(a, b, q)


@solve_sylvester.defgrad
def _solve_sylvester_grad(g: Tensor, x: Tensor, a: Tensor, b: Tensor, q: Tensor) -> Any:
    pulled = solve_sylvester(adjoint(a), adjoint(b), g)
    return -pulled @ adjoint(x), -adjoint(x) @ pulled, pulled


@custom_op(name="scipy.linalg.solve_discrete_lyapunov", numpy=True, infer=like_last)
def solve_discrete_lyapunov(a: Any, q: Any) -> Any:
    """Solve `x = a @ x @ adjoint(a) + q`."""
    return scipy.linalg.solve_discrete_lyapunov(a, q)


@solve_discrete_lyapunov.defgrad
def _solve_discrete_lyapunov_grad(g: Tensor, x: Tensor, a: Tensor, q: Tensor) -> Any:
    pulled = solve_discrete_lyapunov(adjoint(a), g)
    return pulled @ a @ adjoint(x) + adjoint(pulled) @ a @ x, pulled
