"""The gradient descent of the evals particle and saddle, which nest it and differentiate through it."""

from collections.abc import Callable
from typing import NamedTuple

import eagercy as ec
from bench.gradbench.task import doubles

TOLERANCE = FIRST_RATE = 1e-5
STREAK = 10  # The rate doubles after this many steps in a row that lower the value, and halves after one that does not.

# Each function of those evals is named for the modes of its outer and its inner derivative.
_MODES = {"f": ec.jacfwd, "r": ec.grad}
NESTINGS = {outer + inner: (_MODES[outer], _MODES[inner]) for outer in _MODES for inner in _MODES}


class _State(NamedTuple):
    x: ec.Tensor
    value: ec.Tensor
    slope: ec.Tensor
    rate: ec.Tensor
    streak: ec.Tensor


def argmin(differentiate: Callable, f: Callable, start: ec.Tensor) -> ec.Tensor:
    gradient = differentiate(f)

    def is_moving(x, value, slope, rate, streak):
        return (ec.norm(slope) > TOLERANCE) & (ec.norm(rate * slope) > TOLERANCE)

    def step(x, value, slope, rate, streak):
        trial = x - rate * slope
        trial_value = f(trial)

        def accept():
            is_due = streak + 1 == STREAK
            return _State(trial, trial_value, gradient(trial), ec.where(is_due, 2 * rate, rate), (streak + 1) % STREAK)

        return ec.cond(trial_value < value, accept, lambda: _State(x, value, slope, rate / 2, ec.constant(0)))

    first = _State(start, f(start), gradient(start), doubles(FIRST_RATE), ec.constant(0))
    return ec.while_loop(is_moving, step, first).x


def argmax(differentiate: Callable, f: Callable, start: ec.Tensor) -> ec.Tensor:
    return argmin(differentiate, lambda x: -f(x), start)
