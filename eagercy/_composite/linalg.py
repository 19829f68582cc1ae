"""Functions of matrices that are made of the solvers and decompositions."""

from __future__ import annotations

import math
from typing import Any

from eagercy._base.typing import Operand
from eagercy._control.api import cond, while_loop
from eagercy._custom.gradients import custom_gradient
from eagercy._ext.dispatch.operands import convert_to_tensor, convert_together
from eagercy._ext.value.precision import double_of, epsilon_of
from eagercy._ext.value.tensor import Tensor
from eagercy._ops.arithmetic import ZERO_MUL
from eagercy._ops.basic import cast, ones_like, shape_of, stop_gradient
from eagercy._ops.comparison import is_finite
from eagercy._ops.exponential import log
from eagercy._ops.linalg.decompositions import svd
from eagercy._ops.linalg.matrices import adjoint, diag, diag_part
from eagercy._ops.linalg.solvers import cholesky, cholesky_solve, solve
from eagercy._ops.matmul import matmul
from eagercy._ops.norms import norm, shrinkage
from eagercy._ops.reductions import reduce_all, reduce_max, reduce_min, reduce_sum, widened
from eagercy._ops.rounding import ceil
from eagercy._ops.selection import maximum, minimum, where
from eagercy.errors import InvalidArgumentError, _BadTypeError

# The diagonal Padé approximant of degree 7 to exp, whose error is below float64's rounding up to a norm of 0.95.
_DEGREE, _MAX_NORM = 7, 0.95
_PADE = [math.comb(_DEGREE, k) / math.perm(2 * _DEGREE, k) for k in range(_DEGREE + 1)]


def _matrices(value: Operand, op: str) -> Tensor:
    x = convert_to_tensor(value)
    if x.dtype.name not in ("float32", "float64", "complex64", "complex128"):
        raise _BadTypeError(f"The input needs float32, float64 or a complex dtype, not {x.dtype.name} [Op:{op}]")
    if x.shape.rank in (0, 1):
        raise InvalidArgumentError(f"The input must hold matrices, not shape {x.shape} [Op:{op}]")
    return x


def _in_double(x: Tensor) -> Tensor:
    return cast(x, double_of(x.dtype))


def _identity_like(square: Tensor) -> Tensor:
    return diag(ones_like(diag_part(square)))


def _squared(ones: Tensor, rest: Tensor) -> tuple[Tensor, Tensor]:
    """Square `diag(ones) + rest`, where `ones` holds 0 or 1, and return it in the same form.

    After scaling, a slow rate is a tiny offset from a 1 on the diagonal, which adding the 1 would round away. So the 1
    stays apart until the element has decayed, from when on it is the offset that would lose digits.
    """
    rest = rest @ rest + ZERO_MUL(ones[..., :, None] + ones[..., None, :], rest)
    merged = where(abs(ones + diag_part(rest)) < 0.5, ones, 0)
    return ones - merged, rest + diag(merged)


def expm(input: Operand, name: str | None = None) -> Tensor:
    """Return the exponential of each square matrix, by scaling and squaring. One with an inf or a NaN gives NaN."""
    x = _matrices(input, "Expm")
    if not x.shape[-1:].is_compatible_with(x.shape[-2:-1]):
        raise InvalidArgumentError(f"The input must hold square matrices, not shape {x.shape} [Op:Expm]")
    # Each squaring doubles the rounding error, which float32 has no room for.
    a = _in_double(x)
    norms = maximum(reduce_max(reduce_sum(abs(stop_gradient(a)), -2, True), -1, True), 0)
    finite = is_finite(norms)
    squarings = where(finite, maximum(ceil(log(norms / _MAX_NORM) / math.log(2)), 0), 0)
    a = a * cast(where(finite, 0.5**squarings, math.nan), a.dtype)
    one, a2 = _identity_like(a), a @ a
    a4 = a2 @ a2
    powers = [one, a2, a4, a4 @ a2]
    even, odd = (sum(c * power for c, power in zip(_PADE[i::2], powers, strict=True)) for i in (0, 1))
    odd = a @ odd
    max_squarings = reduce_max(squarings)

    def step(done: Tensor, ones: Tensor, rest: Tensor) -> tuple[Tensor, ...]:
        goes_on, (next_ones, next_rest) = done < squarings, _squared(ones, rest)
        return done + 1, where(goes_on[..., 0], next_ones, ones), where(goes_on, next_rest, rest)

    start = convert_to_tensor(0, "float64"), diag_part(one), solve(even - odd, 2 * odd)
    _, ones, rest = while_loop(lambda done, *_: done < max_squarings, step, start)
    return cast(diag(ones) + rest, x.dtype)


def _rank_tolerance(x: Tensor) -> Tensor:
    """Return the size, relative to the largest, up to which a singular value is rounding error."""
    dtype = x.dtype.real_dtype
    return cast(reduce_max(shape_of(x)[-2:]), dtype) * epsilon_of(dtype)


def _product(x: Tensor, y: Tensor, z: Tensor) -> Tensor:
    """Return `x @ y @ z`, where `x` and `z` have one shape, without a square matrix of the longer side."""
    rows, columns = z.shape[-2], z.shape[-1]
    return (x @ y) @ z if rows is not None and columns is not None and rows < columns else x @ (y @ z)


@custom_gradient
def _with_truncation(g: Tensor, dropped: Tensor, p: Tensor, a: Tensor, kept: Tensor) -> Any:
    """Add to a gradient the rotation of the kept singular vectors of `a` towards dropped ones of nonzero value.

    With `h` for the adjoint, the result solves `y = g + dropped @ h(y) @ h(p) + h(p) @ h(y) @ dropped`. The SVD only
    solves that equation, and the derivatives are the equation's, so they hold at equal singular values too.
    """
    s, u, v = svd(stop_gradient(a))
    rows, columns = s[..., :, None], s[..., None, :]
    across = kept[..., :, None] != kept[..., None, :]
    ratio = cast(where(across, minimum(rows, columns) / maximum(rows, columns), 0), a.dtype)
    inner = matmul(u, g, adjoint_a=True) @ v
    result = g + matmul(u @ ((ratio * inner + adjoint(inner)) * (ratio / (1 - ratio * ratio))), v, adjoint_b=True)

    def backward(upstream: Tensor) -> Any:
        y, z = (_with_truncation(each, dropped, p, a, kept) for each in (g, upstream))
        yh, zh = adjoint(y), adjoint(z)
        in_dropped, in_p = _product(z, p, y) + _product(y, p, z), _product(zh, dropped, yh) + _product(yh, dropped, zh)
        return z, in_dropped, in_p, None, None

    return result, backward


@custom_gradient
def _pseudo_inverse(a: Tensor, rcond: Tensor) -> Any:
    # Differentiating the SVD would fail at equal singular values, where the result itself is smooth.
    s, u, v = svd(a)
    largest = reduce_max(s, -1, True)
    kept = s > rcond[..., None] * largest
    result = matmul(v * cast(where(kept, 1 / s, 0), a.dtype)[..., None, :], u, adjoint_b=True)

    def backward(g: Tensor) -> Any:
        p = _pseudo_inverse(a, rcond)
        gh, u_kept, v_kept = adjoint(g), *(where(kept[..., None, :], stop_gradient(each), 0) for each in (u, v))
        # These are `gh - a @ p @ gh` and `gh - gh @ p @ a`, whose rounding error would grow with the condition number.
        # So the singular vectors give the values, and differences that are zero carry the derivatives.
        fixed = stop_gradient(a)
        da, dp = a - fixed, p - stop_gradient(p)
        left = gh - u_kept @ matmul(u_kept, gh, adjoint_a=True) - (_product(da, p, gh) + _product(fixed, dp, gh))
        right = gh - matmul(gh @ v_kept, v_kept, adjoint_b=True) - (_product(gh, p, da) + _product(gh, dp, fixed))
        # At full rank one of them or both are exactly zero.
        rank, shape = reduce_sum(cast(kept, "int32"), -1, True)[..., None], shape_of(a)
        left, right = where(rank == shape[-2], 0, left), where(rank == shape[-1], 0, right)
        # The square of `p` may not fit, where the gradient does.
        scale = cast(where(largest > 0, stop_gradient(largest), 1), a.dtype)[..., None]
        scaled, ph = p * scale, adjoint(p)
        grad = (_product(left, scaled, ph) + _product(ph, scaled, right)) / scale - _product(ph, g, ph)

        def truncated() -> Any:
            return _with_truncation(grad, a - _product(a, p, a), p, a, kept)

        return cond(reduce_all(kept), lambda: grad, truncated), None

    return result, backward


def pinv(a: Operand, rcond: Operand = None, validate_args: bool = False, name: str | None = None) -> Tensor:
    """Return the pseudo-inverse of each matrix. Its derivatives are those for as many kept singular values.

    Singular values up to `rcond` times the largest count as zero. The default is `10 * max(rows, columns) * eps`.
    """
    x = _matrices(a, "Pinv")
    limit = 10 * _rank_tolerance(x) if rcond is None else stop_gradient(cast(rcond, x.dtype.real_dtype))
    result: Tensor = _pseudo_inverse(x, limit)
    return result


def matrix_rank(a: Operand, tol: Operand = None, validate_args: bool = False, name: str | None = None) -> Tensor:
    """Count the singular values above `tol`, by default `max(rows, columns) * eps` times the largest."""
    x = stop_gradient(_matrices(a, "MatrixRank"))
    s = svd(x, compute_uv=False)
    return reduce_sum(cast(s > (_rank_tolerance(x) * reduce_max(s, -1, True) if tol is None else tol), "int32"), -1)


def lstsq(
    matrix: Operand, rhs: Operand, l2_regularizer: Operand = 0.0, fast: bool = True, name: str | None = None
) -> Tensor:
    """Return the `x` of least norm that minimizes `|matrix @ x - rhs|^2 + l2_regularizer * |x|^2`.

    `fast` solves the normal equations, which need full rank. Otherwise `pinv` does it, without the regularizer.
    Both work in double precision.

    Without `fast`, it drops the singular values below the largest times `min(m, n) * eps` for input of single
    precision, or times `max(m, n) * eps` for double.
    """
    x, b = convert_together(matrix, rhs)
    a, b = _in_double(_matrices(x, "MatrixSolveLs")), _in_double(b)
    if not fast:
        # Unlike the SVD's own rounding, that of the input does not grow with the longer side.
        rounding = cast(reduce_min(shape_of(x)[-2:]), "float64") * epsilon_of(x.dtype)
        return cast(matmul(pinv(a, maximum(rounding, _rank_tolerance(a))), b), x.dtype)

    def solved(gram: Tensor, y: Tensor) -> Tensor:
        return cholesky_solve(cholesky(gram + cast(l2_regularizer, a.dtype) * _identity_like(gram)), y)

    rows, columns = a.shape[-2], a.shape[-1]
    result: Tensor = cond(
        shape_of(a)[-2] >= shape_of(a)[-1] if None in (rows, columns) else rows >= columns,
        lambda: solved(matmul(a, a, adjoint_a=True), matmul(a, b, adjoint_a=True)),
        lambda: matmul(a, solved(matmul(a, a, adjoint_b=True), b), adjoint_a=True),
    )
    return cast(result, x.dtype)


def normalize(
    tensor: Operand, ord: Any = "euclidean", axis: Any = None, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """Return `tensor` divided by its `norm`, and that norm with its axes kept."""
    x = convert_to_tensor(tensor)
    length = norm(widened(x), ord, axis, keepdims=True)
    fitting = widened(x) * shrinkage(length)
    return cast(fitting / norm(fitting, ord, axis, keepdims=True), x.dtype), cast(length, x.dtype)
