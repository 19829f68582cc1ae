"""`custom_root` and `custom_linear_solve`: any solver, differentiated by the implicit function theorem.

The gradient of either is a linear solve with the adjoint operator, and that has the same rule, so every order follows.
No derivative looks inside a solver, so each solution is checked against its equation.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from eagercy._base.calls import check_callable
from eagercy._composite.closure_conversion import Converted, convert_closure
from eagercy._composite.solving import Leaves, Unknowns, checked, irregular
from eagercy._custom.closures import as_it_was, closure_of
from eagercy._ext.autodiff.tape import GradientTape
from eagercy._ext.autodiff.user_rule import with_rule
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.dispatch.recorder import UserRule, should_record
from eagercy._ext.dispatch.thread import Suspension
from eagercy._ext.value.nest import map_structure
from eagercy._ext.value.precision import epsilon_of
from eagercy._ext.value.tensor import Tensor, is_inexact
from eagercy._ops.arithmetic import conj
from eagercy._ops.basic import IDENTITY, cast, constant, reshape, stop_gradient, zeros_like
from eagercy._ops.complex_parts import complex as complex_from
from eagercy._ops.complex_parts import imag, real
from eagercy._ops.joining import concat
from eagercy._ops.linalg.solvers import solve as solve_matrix
from eagercy._ops.reductions import reduce_any, reduce_max, reduce_sum
from eagercy._ops.selection import maximum, minimum, where
from eagercy._transforms.batching.api import vmap
from eagercy.errors import InvalidArgumentError

Linear = Callable[[Leaves], Leaves]
Solver = Callable[[Linear, Leaves], Leaves]

_TOLERANCE = 1e-3  # Of a solution. It tells a failure, and leaves the accuracy to the solver.
_MAX_DENSE = 1 << 13  # Unknowns. The matrix then takes 512 MB.


def _largest(leaves: Leaves) -> Tensor:
    """Return the largest magnitude, or a NaN if there is one."""
    sizes = [cast(reduce_max(abs(x)), "float64") for x in leaves if x.size != 0]
    return functools.reduce(maximum, sizes) if sizes else constant(0, "float64")


def _epsilon(leaves: Leaves) -> float:
    return max(epsilon_of(x.dtype) for x in leaves)


def _pullback(function: Linear, at: Leaves, seeds: Leaves) -> Leaves:
    at = list(map(IDENTITY, at))
    with GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(at)
        results = function(at)
    return list(map(convert_to_tensor, tape.gradient(results, at, seeds, "zero")))


def _for_parameters(function: Converted, at: Leaves, parameters: Leaves, seeds: Leaves) -> list[Any]:
    """Return the parameters' gradients through a solution, given the solution of the adjoint equation."""
    sources = list(filter(is_inexact, parameters))
    with GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(sources)
        results = function(at, parameters)
    return list(tape.gradient(results, sources, [-seed for seed in seeds])) if sources else []


def _with_rule(name: str, solution: Leaves, sources: Leaves, backward: Callable[[Leaves, Leaves], list[Any]]) -> Leaves:
    """Give a solution its only history. `backward` takes its gradients and the solution itself."""
    outputs, sources = list(map(stop_gradient, solution)), list(filter(is_inexact, sources))
    if not sources or not should_record(sources):
        return outputs

    def rule(*grads: Any) -> list[Any]:
        return backward(list(map(convert_to_tensor, grads)), outputs)

    return with_rule(UserRule(name, rule, None, True), sources, outputs)


def _solve_densely(remedy: str, function: Linear, b: Leaves) -> Leaves:
    """Build the matrix. A complex element is two real ones, since the function need not be holomorphic."""
    if not all(x.shape.is_fully_defined() for x in b):
        raise InvalidArgumentError(f"A dense solve needs the sizes while tracing. Use ensure_shape, or give {remedy}")
    ends = [0, *itertools.accumulate(x.size * (1 + x.dtype.is_complex) for x in b)]
    if ends[-1] > _MAX_DENSE:
        raise InvalidArgumentError(f"A dense solve takes {_MAX_DENSE} unknowns at most, not {ends[-1]}. Give {remedy}")
    dtype = "float64" if any(x.dtype.real_dtype == "float64" for x in b) else "float32"

    def joined(leaves: Leaves) -> Tensor:
        parts = [part for x in leaves for part in ((real(x), imag(x)) if x.dtype.is_complex else (x,))]
        return concat([cast(reshape(part, [-1]), dtype) for part in parts], 0)

    def parted(vector: Tensor) -> Leaves:
        leaves = []
        for like, start, stop in zip(b, ends, ends[1:], strict=False):
            x = vector[start:stop]
            x = complex_from(x[: like.size], x[like.size :]) if like.dtype.is_complex else x
            leaves.append(cast(reshape(x, like.shape), like.dtype))
        return leaves

    if ends[-1] <= 1:
        return parted(joined(b) / joined(function(parted(constant(np.ones(ends[-1]), dtype)))))
    columns = vmap(lambda unit: joined(function(parted(unit))))(constant(np.eye(ends[-1]), dtype))
    return parted(solve_matrix(columns, joined(b)[:, None], adjoint=True)[:, 0])


@dataclasses.dataclass(frozen=True)
class _Operator:
    """A linear function that has parameters, and solvers for it and for its adjoint. Each solver has a name."""

    name: str
    apply: Converted
    solvers: tuple[tuple[str, Solver], tuple[str, Solver]]
    known_adjoint: Converted | None = None

    def adjoint(self) -> _Operator:
        def by_tape(v: Leaves, parameters: Leaves) -> Leaves:
            return _pullback(lambda x: self.apply(x, parameters), list(map(zeros_like, v)), v)

        return _Operator(self.name, self.known_adjoint or by_tape, self.solvers[::-1], self.apply)

    def solve(self, b: Leaves, parameters: Leaves) -> Leaves:
        """Solve for a derivative, which may be zero or tiny. The solver sees neither, since it may have an `atol`."""
        with Suspension(recording=True):
            size = _largest(b)
            scale = where(size > 0, size, 1)
            # Where the solution is known, any other right-hand side will do.
            is_plain = (size > 0) & (size < np.inf)
            units = [where(is_plain, x / cast(scale, x.dtype), 1) for x in b]
            x = self.verified(self.solvers[0][1](lambda v: self.apply(v, parameters), units), units, parameters)
            x = [each * cast(size, each.dtype) for each in x]
        return self.differentiable(x, b, parameters)

    def verified(self, x: Leaves, b: Leaves, parameters: Leaves) -> Leaves:
        """Return a solution that raises unless its residual is small beside `b`, or is only rounding."""
        residual = _largest([left - right for left, right in zip(self.apply(x, parameters), b, strict=True)])
        # This is about the size of the terms that cancel in the product.
        terms = _largest(self.apply([each * irregular(each, i) for i, each in enumerate(x)], parameters))
        size = _largest(b)
        holds = (residual <= _TOLERANCE * size + 256 * _epsilon(b) * terms) & (residual < np.inf)
        message = (
            f"The {self.solvers[0][0]} of {self.name} did not solve the linear equation that it was given. It has not "
            "converged, or the matrix is singular, or it uses another matrix"
        )
        return checked(x, ~holds & (size < np.inf), message)

    def differentiable(self, x: Leaves, b: Leaves, parameters: Leaves) -> Leaves:
        """Return a solution with its rule."""

        def backward(grads: Leaves, solution: Leaves) -> list[Any]:
            for_b = self.adjoint().solve(grads, parameters)
            return [*for_b, *_for_parameters(self.apply, solution, parameters, for_b)]

        return _with_rule(self.name, x, [*b, *parameters], backward)


def _split(result: Any, has_aux: bool) -> tuple[Any, Any]:
    if not has_aux:
        return result, None
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TypeError(f"With has_aux=True the solver must return a pair, not {result!r:.80}")
    return result[0], map_structure(lambda x: stop_gradient(x) if isinstance(x, Tensor) else x, result[1])


def _for_later(function: Callable[..., Any], before: list[Any] | None = None) -> Callable[..., Any]:
    """Return what calls a function with the closure that it has now, as a rule must in a Python loop."""
    after = closure_of(function)
    return lambda *arguments: as_it_was(function, after if before is None else before, after)(*arguments)


def _flat_solver(unknowns: Unknowns, name: str, solve: Callable[..., Any], has_aux: bool) -> tuple[str, Solver]:
    def flat(function: Linear, b: Leaves) -> Leaves:
        result = solve(lambda v: unknowns.pack(function(unknowns.unpack(v, name))), unknowns.pack(b))
        return unknowns.unpack(_split(result, has_aux)[0], name)

    return name, flat


def custom_root(
    f: Callable[[Any], Any],
    initial_guess: Any,
    solve: Callable[[Callable[[Any], Any], Any], Any],
    tangent_solve: Callable[[Callable[[Any], Any], Any], Any] | None = None,
    has_aux: bool = False,
) -> Any:
    """Return `solve(f, initial_guess)`, a root of `f`, with derivatives of every order in what `f` closes over.

    A result that is not a root raises `InvalidArgumentError`.

    It is a root if, in each equation, the residual is no larger than the change in `f` when the root moves either way
    by a few thousandths of its size. The linear systems of its derivatives are checked as in `custom_linear_solve`.
    `tangent_solve` must work from `g` and not from a Jacobian of its own, since `g` may be the transpose.

    Args:
        f: Maps a value like `initial_guess`, which may be nested, to another.
        initial_guess: Where the solver starts. The root has no derivative in it.
        solve: Any root finder. It is not differentiated.
        tangent_solve: `tangent_solve(g, y)` returns the `x` for which `g(x) = y`. The linear function `g` is the
            derivative of `f` at the root, or its transpose. By default its matrix is built, and solved directly.
        has_aux: `solve` returns `(root, aux)`, and so does this.

    >>> def root(a):
    ...     return ec.custom_root(lambda x: x * x - a, 1.0, lambda f, guess: np.sqrt(a.item()))
    >>> ec.grad(root)(4.0).item()
    0.25
    """
    check_callable(f=f, solve=solve, tangent_solve=solve if tangent_solve is None else tangent_solve)
    unknowns, later = Unknowns("custom_root", initial_guess, f), _for_later(f)
    with Suspension(recording=True):
        found, aux = _split(solve(f, unknowns.pack(unknowns.leaves)), has_aux)
        root = unknowns.unpack(found, "solve")
    function, parameters = convert_closure(
        "the function of custom_root", lambda x: unknowns.unpack(later(unknowns.pack(x))), root
    )
    with Suspension(recording=True):
        root = _verified_root(lambda x: function(x, parameters), root, unknowns.leaves)
    solver: tuple[str, Solver] = "dense solver", functools.partial(_solve_densely, "custom_root a tangent_solve")
    if tangent_solve is not None:
        solver = _flat_solver(unknowns, "tangent_solve", _for_later(tangent_solve), False)

    def adjoint_of_slope(v: Leaves, values: Leaves) -> Leaves:
        return _pullback(lambda x: function(x, values[len(v) :]), values[: len(v)], v)

    def backward(grads: Leaves, solution: Leaves) -> list[Any]:
        seeds = _Operator("custom_root", adjoint_of_slope, (solver, solver)).solve(grads, [*solution, *parameters])
        return _for_parameters(function, solution, parameters, seeds)

    result = unknowns.pack(_with_rule("custom_root", root, parameters, backward))
    return (result, aux) if has_aux else result


def _verified_root(function: Linear, root: Leaves, guess: Leaves) -> Leaves:
    """Return a root that raises unless its residual is less than what a small move changes, whatever the units."""
    epsilon, distances = _epsilon(root), []
    for x, start in zip(root, guess, strict=True):
        # A root at zero has no size of its own, so there the guess tells what is small.
        size = _largest([start])
        least = _TOLERANCE**2 * where(size > 0, minimum(size, 1), _TOLERANCE) + 4 * epsilon
        distances.append(max(_TOLERANCE, 16 * epsilon) * abs(x) + cast(least, x.dtype.real_dtype))
    residuals = function(root)
    residual = _largest(residuals)

    def after(moves: Leaves, seed: int) -> tuple[Leaves, Leaves]:
        """Return the function's values after moves of about these sizes, and by how much they have changed."""
        pairs = enumerate(zip(root, moves, strict=True), seed * len(root))
        moved = function([x + cast(move, x.dtype) * (1 + irregular(x, i) / 2) for i, (x, move) in pairs])
        return moved, [abs(a - b) for a, b in zip(moved, residuals, strict=True)]

    # The function's domain may end at zero, so no move goes down across that.
    backwards = [where(abs(x) > 4 * d, -d, 3 * d) for x, d in zip(root, distances, strict=True)]
    (ahead, change_ahead), (behind, change_behind) = after(distances, 0), after(backwards, 1)
    # At the edge of the domain a change is a NaN, which tells nothing. At a jump only one side changes much.
    fails = (residual > 2 * _largest(change_ahead)) | (residual > 6 * _largest(change_behind)) | ~(residual < np.inf)
    fails |= residual > 8 * maximum(_largest(ahead), _largest(behind))  # A pole.
    if len(root) > 1 or root[0].size != 1:
        # Each equation has units of its own, but a solver's error is small only beside the largest unknown. So long a
        # move might take a small one out of the domain, so the change is scaled up from that of a short move.
        factor = _largest([cast(_largest([d]), d.dtype) / d for d in distances])
        short = [cast(_largest([d]) / factor, d.dtype) for d in distances]
        for r, a, b, c in zip(residuals, change_ahead, change_behind, after(short, 2)[1], strict=True):
            fails |= reduce_any(abs(r) > 8 * maximum(maximum(a, b), c * cast(factor, c.dtype)))
    return checked(
        root, fails, "The solve of custom_root did not return a root of f. It has not converged, or there is none"
    )


def custom_linear_solve(
    matvec: Callable[[Any], Any],
    b: Any,
    solve: Callable[[Callable[[Any], Any], Any], Any],
    transpose_solve: Callable[[Callable[[Any], Any], Any], Any] | None = None,
    symmetric: bool = False,
    has_aux: bool = False,
) -> Any:
    """Return the `x` for which `matvec(x) = b`, with derivatives of every order in `b` and what `matvec` closes over.

    A result that does not solve the equation raises `InvalidArgumentError`.

    A solution passes if its residual is below a thousandth of `b`, or is only rounding. A gradient takes one solve with
    the transposed matrix, which is checked too.

    Args:
        matvec: A linear function, from a value like `b`, which may be nested, to another.
        b: The right-hand side.
        solve: `solve(matvec, b)` returns `x` by any means. It is not differentiated, and gets other values of `b` too.
        transpose_solve: `transpose_solve(vecmat, b)` does the same for the transposed function `vecmat`. Derivatives
            need that, and without it they build the matrix.
        symmetric: Whether the function is its own transpose, so that `solve` serves for both.
        has_aux: The solvers return `(x, aux)`, and so does this.
    """
    check_callable(matvec=matvec, solve=solve, transpose_solve=solve if transpose_solve is None else transpose_solve)
    unknowns, later, before = Unknowns("custom_linear_solve", b, matvec), _for_later(matvec), closure_of(solve)
    with Suspension(recording=True):
        found, aux = _split(solve(matvec, unknowns.pack(unknowns.leaves)), has_aux)
        x = unknowns.unpack(found, "solve")
    apply, parameters = convert_closure(
        "the matvec of custom_linear_solve", lambda v: unknowns.unpack(later(unknowns.pack(v))), x
    )
    solver = _flat_solver(unknowns, "solve", _for_later(solve, before), has_aux)
    adjoint_solver: tuple[str, Solver] = (
        "dense solver",
        functools.partial(_solve_densely, "custom_linear_solve a transpose_solve, or symmetric=True"),
    )
    if transpose_solve is not None or symmetric:
        name, transposed = (
            solver
            if transpose_solve is None
            else _flat_solver(unknowns, "transpose_solve", _for_later(transpose_solve), has_aux)
        )

        def solve_adjoint(adjoint: Linear, v: Leaves) -> Leaves:
            x = _conj(transposed(lambda u: _conj(adjoint(_conj(u))), _conj(v)))
            return _if_symmetric(adjoint, x) if symmetric else x

        adjoint_solver = name, solve_adjoint
    adjoint = (lambda v, values: _conj(apply(_conj(v), values))) if symmetric else None
    operator = _Operator("custom_linear_solve", apply, (solver, adjoint_solver), adjoint)
    with Suspension(recording=True):
        x = operator.verified(x, unknowns.leaves, parameters)
    result = unknowns.pack(operator.differentiable(x, unknowns.leaves, parameters))
    return (result, aux) if has_aux else result


def _if_symmetric(function: Linear, x: Leaves) -> Leaves:
    """Return `x`, which raises unless `u·Av = v·Au` for two irregular vectors."""
    u, v = ([irregular(each, i) for i, each in enumerate(x, seed)] for seed in (0, len(x)))
    terms = [(a * av, b * au) for a, av, b, au in zip(u, function(v), v, function(u), strict=True)]
    gap = abs(sum(cast(reduce_sum(left - right), "complex128") for left, right in terms))
    # The terms' errors add up as random numbers do.
    squares = sum(reduce_sum(cast(abs(each), "float64") ** 2) for pair in terms for each in pair)
    fails = gap > max(_TOLERANCE, 256 * _epsilon(x)) * squares**0.5
    return checked(x, convert_to_tensor(fails), "custom_linear_solve has symmetric=True, but matvec is not symmetric")


def _conj(leaves: Leaves) -> Leaves:
    return [conj(x) if x.dtype.is_complex else x for x in leaves]
