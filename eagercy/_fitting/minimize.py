"""`minimize`: SciPy's minimizers over nested parameters, with exact derivatives."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eagercy._base.extras import require
from eagercy._ext.autodiff.tape import GradientTape
from eagercy._ext.dispatch.exits import lost_at
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.dispatch.thread import Suspension
from eagercy._ext.value.nest import flatten, pack_sequence_as
from eagercy._ext.value.tensor import Tensor
from eagercy._fitting.module import Module
from eagercy._ops.basic import constant
from eagercy._ops.variables import Variable
from eagercy._transforms.differences import confirms

_Vector = NDArray[np.float64]

_WITHOUT_GRADIENT = {"nelder-mead", "powell", "cobyla", "cobyqa"}
_WITH_HESSIAN_PRODUCTS = {"newton-cg", "trust-ncg", "trust-krylov", "trust-constr"}
_WITH_HESSIAN = {"dogleg", "trust-exact"}


class _Problem:
    """The objective as a function of one float64 vector. A complex parameter takes two entries."""

    def __init__(self, function: Callable[..., Any], params: Any, args: tuple[Any, ...]) -> None:
        self.function, self.params, self.args = function, params, args
        self.leaves = [_parameter(each) for leaf in flatten(params) for each in _parameters_in(leaf)]
        if not self.leaves:
            raise ValueError("There are no parameters to minimize over")
        self.start = self.pack([leaf._snapshot() if isinstance(leaf, Variable) else leaf for leaf in self.leaves])
        self.hessian_point: _Vector | None = None
        self.exit_line: str | None = None  # Where a tracked value first left for Python or NumPy, if one has.

    def pack(self, tensors: list[Any]) -> _Vector:
        arrays = [np.ravel(convert_to_tensor(tensor).numpy()) for tensor in tensors]
        return np.concatenate([a.astype(complex if a.dtype.kind == "c" else float).view(float) for a in arrays])

    def unpack(self, vector: _Vector) -> list[Tensor]:
        ends = np.cumsum([2 * leaf.size if leaf.dtype.is_complex else leaf.size for leaf in self.leaves])
        return [
            constant(part.view(complex if leaf.dtype.is_complex else float).reshape(leaf.shape), leaf.dtype)
            for leaf, part in zip(self.leaves, np.split(np.array(vector, float), ends[:-1]), strict=True)
        ]

    def set_parameters(self, vector: _Vector) -> tuple[list[Any], Any]:
        """Assign the variables, and return the flat parameters and the same nested as they were given."""
        values = zip(self.leaves, self.unpack(vector), strict=True)
        sources = [leaf.assign(value) if isinstance(leaf, Variable) else value for leaf, value in values]
        remaining = iter(sources)
        leaves = []
        for leaf in flatten(self.params):
            own = [next(remaining) for _ in _parameters_in(leaf)]
            leaves.append(leaf if isinstance(leaf, Module) else own[0])
        return sources, pack_sequence_as(self.params, leaves)

    def evaluate(self, params: Any) -> Tensor:
        loss = convert_to_tensor(self.function(params, *self.args), dtype_hint="float64")
        if loss.size != 1 or not loss.dtype.is_floating:
            raise ValueError(f"The objective must be one real number, not {loss.dtype.name} of shape {loss.shape}")
        return loss

    def differentiate(self, sources: list[Any], params: Any) -> tuple[Tensor, list[Tensor]]:
        with GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(sources)
            loss = self.evaluate(params)
        self.exit_line = self.exit_line or lost_at(tape, [loss])
        gradients = tape.gradient(loss, sources)
        if all(gradient is None for gradient in gradients):
            raise ValueError("The objective has no gradient in any parameter. Does it leave the tape through NumPy?")
        zeros = self.unpack(np.zeros_like(self.start)) if any(g is None for g in gradients) else gradients
        return loss, [convert_to_tensor(z if g is None else g) for g, z in zip(gradients, zeros, strict=True)]

    def value(self, vector: _Vector) -> float:
        return float(self.evaluate(self.set_parameters(vector)[1]))

    def value_and_gradient(self, vector: _Vector) -> tuple[float, _Vector]:
        trusted = self.exit_line is None
        loss, gradients = self.differentiate(*self.set_parameters(vector))
        if trusted and self.exit_line is not None:
            self.check(vector, loss, gradients)
        return float(loss), self.pack(gradients)

    def check(self, vector: _Vector, loss: Tensor, gradients: list[Tensor]) -> None:
        """Raise unless a difference confirms the gradients at a point. This changes the variables."""

        def function(values: list[Tensor]) -> list[Tensor]:
            return [self.evaluate(self.set_parameters(self.pack(values))[1])]

        if np.isfinite(loss.item()) and not confirms(function, self.unpack(vector), [loss], gradients):
            raise LookupError(
                "The objective's gradient disagrees with a finite difference, since a tracked value became a Python "
                f"number or a NumPy array at {self.exit_line}. Use differentiable ops, eagercy's or a custom_op, or a "
                "method that needs no gradient, such as 'Nelder-Mead'."
            )

    def hessian_product(self, vector: _Vector, direction: _Vector) -> _Vector:
        # SciPy asks for many products at one point, and one recording of the gradient serves them all.
        if self.hessian_point is None or not np.array_equal(vector, self.hessian_point):
            self.sources, params = self.set_parameters(vector)
            with GradientTape(persistent=True, watch_accessed_variables=False) as self.tape:
                self.tape.watch(self.sources)
                self.gradients = self.differentiate(self.sources, params)[1]
            self.hessian_point = np.array(vector)
        return self.pack(self.tape.gradient(self.gradients, self.sources, self.unpack(direction), "zero"))

    def hessian(self, vector: _Vector) -> _Vector:
        return np.stack([self.hessian_product(vector, direction) for direction in np.eye(len(vector))])


def _parameters_in(leaf: Any) -> tuple[Any, ...]:
    return leaf.trainable_variables if isinstance(leaf, Module) else (leaf,)


def _parameter(leaf: Any) -> Any:
    if isinstance(leaf, int | float) and not isinstance(leaf, np.generic):
        return constant(leaf, "float64")
    value = leaf if isinstance(leaf, Variable) else convert_to_tensor(leaf)
    if not value.dtype.is_floating and not value.dtype.is_complex:
        raise TypeError(f"A parameter must be floating-point or complex, not {value.dtype.name}")
    return value


def minimize(
    f: Callable[..., Any], params: Any, method: str = "L-BFGS-B", *, args: tuple[Any, ...] = (), **options: Any
) -> Any:
    """Minimize `f(params, *args)` with `scipy.optimize.minimize`, giving it the derivatives that `method` uses.

    `params` is a nested structure of tensors, arrays, numbers, variables and modules; Python numbers become float64.
    Variables end at the minimum, or as they were if `f` raises. The result is SciPy's, with `x` nested like `params`.
    Other `options` go to SciPy, whose bounds, constraints and callbacks see one flat vector in `nest.flatten` order.

    If a tracked value leaves for Python or NumPy, a difference must confirm the gradient, or this raises `LookupError`.

    >>> result = ec.minimize(lambda p: (p["a"] - 2) ** 2 + (p["b"] + 1) ** 2, {"a": 0.0, "b": 0.0})
    >>> round(result.x["a"].item(), 3), round(result.x["b"].item(), 3)
    (2.0, -1.0)
    """
    optimize = require("scipy.optimize", "scipy")
    with Suspension(recording=True):
        problem, name = _Problem(f, params, args), str(method).lower()
        objective = problem.value if name in _WITHOUT_GRADIENT else problem.value_and_gradient
        derivatives: dict[str, Any] = {} if name in _WITHOUT_GRADIENT else {"jac": True}
        if name in _WITH_HESSIAN_PRODUCTS and "hess" not in options:
            derivatives["hessp"] = problem.hessian_product
        if name in _WITH_HESSIAN:
            derivatives["hess"] = problem.hessian
        try:
            result = optimize.minimize(objective, problem.start, method=method, **(derivatives | options))
            if problem.exit_line is not None:
                # What was lost may have had no slope at the first check.
                problem.check(result.x, *problem.differentiate(*problem.set_parameters(result.x)))
        except BaseException:
            problem.set_parameters(problem.start)
            raise
        result.x = problem.set_parameters(result.x)[1]
    return result
