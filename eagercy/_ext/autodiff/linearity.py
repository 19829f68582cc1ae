"""Checks that the transpose of a user's rule, which was taken at a tiny probe, stands for the rule.

A rule that clips is not linear, and by convention counts as its slope near zero. Three things are errors: a slope that
changes even there; a slope of zero where the rule gives something, as `sign` does; and a rule that is linear for
ordinary values but has another slope at the probe, as an iteration with an absolute tolerance has.
"""

from __future__ import annotations

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

from eagercy._ext.dispatch.opdef import op_def
from eagercy._ext.value.precision import double_of, epsilon_of
from eagercy._ext.value.tensor import Tensor, proxy_of

Derivatives = list[Any]  # A Tensor or None for each input or output.


def checked_transpose(
    name: str,
    results: Derivatives,
    tangents: Derivatives,
    ones: Derivatives,
    rule: Callable[[Derivatives], Derivatives],
    at_larger_probe: Callable[[], Derivatives] | None,
) -> Derivatives:
    """Return the `results` of transposing a rule along `tangents`, or raise. In a trace or a batch they become NaN.

    `ones` is a derivative that the rule takes. `at_larger_probe` transposes again, if the slope may depend on that.
    """
    faults = []
    # Some rules can run only once, as one does that asks a tape for a gradient.
    with contextlib.suppress(Exception):
        if at_larger_probe is not None:
            faults.append(_distance(results, at_larger_probe()) > 0.125 * _size(results))
        faults.append(_fails_dot_product_test(results, tangents, ones, rule))
    fault: Any = functools.reduce(operator.or_, faults, False)
    if isinstance(fault, Tensor) and proxy_of(fault) is not None:
        spoiled = [x if x is None else op_def("SelectV2")(fault, math.nan, 0.0, T=x.dtype) * x for x in ones]
        return [y if x is None else x + y for x, y in zip(results, spoiled, strict=True)]
    if fault:
        raise LookupError(
            f"The rule of {name} is not linear in the derivative that it is given, so the other mode cannot be derived "
            "from it. Make it linear, solve with custom_linear_solve, or give the op a rule for each mode."
        )
    return results


def _fails_dot_product_test(
    results: Derivatives, tangents: Derivatives, ones: Derivatives, rule: Callable[[Derivatives], Derivatives]
) -> Any:
    """Return whether `<rule(w), tangents>` is not `<w, results>` for an ordinary `w`, and clipping is no excuse."""
    weights = [x if x is None else _uneven(x) for x in ones]
    once, twice = rule(weights), rule([w if w is None else 2 * w for w in weights])
    precision = max(epsilon_of(x.dtype) for x in (*weights, *once) if x is not None)
    tolerance = max(1e-3, 100 * precision)
    scales = _distance(once, [x if x is None else x / 2 for x in twice]) <= 1e-6 * _size(once)
    left, right = _products(once, tangents), _products(weights, results)
    gap = abs(_total(left) - _total(right))
    return (scales | (_size(results) == 0)) & (gap * gap > tolerance**2 * _total(x * x for x in (*left, *right)))


def _uneven(ones: Tensor) -> Tensor:
    """Return numbers from 1 to 2 in no pattern. They are positive like the probe, as a rule may treat signs apart."""
    positions = op_def("Range")(0, op_def("Size")(ones, out_type="int64"), 1)
    values = 1.5 + 0.5 * op_def("Sin")(_cast(positions, "float64") ** 2 + 1)
    return ones * _cast(op_def("Reshape")(values, op_def("Shape")(ones, out_type="int64")), ones.dtype)


def _cast(x: Tensor, dtype: Any) -> Tensor:
    return op_def("Cast")(x, DstT=dtype)


def _pairs(xs: Derivatives, ys: Derivatives) -> list[list[Tensor]]:
    """Return the pairs that have both tensors, in double precision."""
    present = [(x, y) for x, y in zip(xs, ys, strict=True) if x is not None and y is not None]
    return [[_cast(each, double_of(each.dtype)) for each in pair] for pair in present]


def _total(tensors: Iterable[Tensor]) -> Any:
    return sum(map(op_def("Sum"), tensors))


def _size(xs: Derivatives) -> Any:
    return _total(abs(x) for x, _ in _pairs(xs, xs))


def _distance(xs: Derivatives, ys: Derivatives) -> Any:
    return _total(abs(x - y) for x, y in _pairs(xs, ys))


def _products(xs: Derivatives, ys: Derivatives) -> list[Tensor]:
    return [(x.conj() * y).real for x, y in _pairs(xs, ys)]
