"""Second derivatives of an op that has a NumPy rule, by differences of that rule.

The reverse rule `Jᵀg` and the forward rule `Jt` are each other's transposes. In the op's inputs, the gradient of either
is the slope of `Jᵀg` along `t`, since second derivatives are symmetric. So a row of a Hessian takes a few calls.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from eagercy._custom.numeric import Point, run_on_arrays, tangents_by_differences, units
from eagercy._custom.op_rules import ArrayRule, CustomRule, as_list, split_operands
from eagercy._custom.slopes import Array, is_inexact_array, widened
from eagercy._ext.autodiff.user_rule import Deferred
from eagercy._ext.foreign.custom_op import CustomOp
from eagercy._ext.value.tensor import Tensor, is_inexact
from eagercy._ops.basic import zeros_like

_Function = Callable[..., Any]


class NextOrder:
    """Both of an op's rules on arrays, of which the user has given at least one, and their own rules.

    `array_rule(op, function, reverse)` makes an `ArrayRule` of an op.
    """

    def __init__(
        self, op: CustomOp, grad: _Function | None, jvp: _Function | None, step: float | None, array_rule: _Function
    ) -> None:
        self.op, self.step = op, step
        self.grad: ArrayRule = array_rule(op, grad or functools.partial(self._transposed, True), True)
        self.jvp: ArrayRule = array_rule(op, jvp or tangents_by_differences(op, step), False)
        # Differences of differences would be too rough.
        exact_jvp = self.jvp if jvp else array_rule(op, functools.partial(self._transposed, False), False)
        self.slope_of_grad = self._differentiate(self.grad, self.grad, array_rule)
        self._differentiate(self.jvp, exact_jvp, array_rule)

    def _differentiate(self, rule: ArrayRule, exact: ArrayRule, array_rule: _Function) -> ArrayRule:
        inner = rule.op
        forward: ArrayRule = array_rule(inner, functools.partial(self._forward, exact), False)
        inner.definition._set_rule(CustomRule(inner._signature, False, functools.partial(self._reverse, rule), forward))
        return forward

    def _all(self, attrs: Any) -> dict[str, Any]:
        return dict(self.op._signature.defaults | attrs.current())

    def _transposed(self, reverse: bool, seeds: Any, out: Any, /, *inputs: Array, **attrs: Any) -> list[Any]:
        """Compute one rule from the other, on unit vectors."""
        other, outputs, elementwise = self.jvp if reverse else self.grad, as_list(out), self.op._elementwise
        inputs = tuple(map(np.array, np.broadcast_arrays(*inputs))) if elementwise else inputs
        receivers, total = inputs if reverse else outputs, np.asarray if elementwise else np.sum
        results: list[Any] = [np.zeros_like(widened(x)) if is_inexact_array(x) else None for x in receivers]
        for i, result in enumerate(results):
            for place in () if result is None else [...] if elementwise else np.ndindex(result.shape):
                for unit in units(receivers[i]):
                    basis: list[Any] = [np.zeros_like(x) if is_inexact_array(x) else None for x in receivers]
                    basis[i][place] = unit
                    found = other.on_arrays(basis, _copies(outputs), _copies(inputs), attrs)
                    pairs = [(a, b) for a, b in zip(as_list(seeds), found, strict=True) if a is not None]
                    results[i][place] += unit * sum(total(np.where(a == 0, 0, (np.conj(a) * b).real)) for a, b in pairs)
        return results

    def _forward(self, exact: ArrayRule, tangents: Any, out: Any, /, *arrays: Array, layout: Any, attrs: Any) -> Any:
        """Difference a rule. The op runs again at each step, since its outputs and what it saves move too."""
        seeds, _, inputs = split_operands(arrays, layout)
        present, every = [seed for seed in seeds if seed is not None], self._all(attrs)

        def function(values: list[Array]) -> list[Array]:
            given = iter(_copies(values))
            moved = [seed if seed is None else next(given) for seed in seeds]
            outputs = _copies(run_on_arrays(self.op, every, values[len(present) :]))
            return [each for each in exact.on_arrays(moved, outputs, list(given), every) if each is not None]

        with np.errstate(all="ignore"):
            point = Point(self.op.definition.name, function, [*present, *inputs], False, self.step)
            return point.tangents([*tangents[: len(present)], *tangents[len(arrays) - len(inputs) :]])

    def _reverse(self, rule: ArrayRule, g: Any, out: Any, /, *operands: Tensor, layout: Any, attrs: Any) -> list[Any]:
        seeds, outputs, inputs = split_operands(operands, layout)
        given, other = iter(as_list(g)), self.jvp if rule.reverse else self.grad
        incoming = [next(given) if is_inexact(x) else None for x in (inputs if rule.reverse else outputs)]
        grads, tangents = (seeds, incoming) if rule.reverse else (incoming, seeds)

        @functools.cache
        def for_seeds() -> list[Any]:
            return other(incoming, outputs, *inputs, **self._all(attrs))

        @functools.cache
        def for_inputs() -> list[Any]:
            present, own = [x for x in grads if x is not None], (tuple(x is not None for x in grads), len(outputs))
            still = [zeros_like(x) if is_inexact(x) else None for x in (*present, *outputs)]
            likes = list(filter(is_inexact, inputs))
            slopes = iter(
                self.slope_of_grad([*still, *tangents], likes, *present, *outputs, *inputs, layout=own, attrs=attrs)
            )
            return [next(slopes) if is_inexact(x) else None for x in inputs]

        def deferred(compute: Callable[[], list[Any]], index: int) -> Deferred:
            return Deferred(lambda: compute()[index])

        return [
            *(deferred(for_seeds, i) for i, seed in enumerate(seeds) if seed is not None),
            *[None] * len(outputs),
            *(deferred(for_inputs, i) for i in range(len(inputs))),
        ]


def _copies(arrays: Sequence[Array]) -> list[Array]:
    """A rule may write to its arrays."""
    return [x.copy() for x in arrays]
