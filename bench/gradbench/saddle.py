"""The saddle point of |x|² - |y|², by a gradient descent whose every step runs and differentiates an ascent."""

from functools import partial

import eagercy as ec
from bench.gradbench.descent import NESTINGS, argmax, argmin
from bench.gradbench.task import compiled, doubles


def payoff(x, y):
    return ec.reduce_sum(ec.square(x)) - ec.reduce_sum(ec.square(y))


def saddle_point(outer, inner, start):
    x = argmin(outer, lambda x: payoff(x, argmax(inner, partial(payoff, x), start)), start)
    return ec.concat([x, argmax(outer, partial(payoff, x), start)], 0)


def task(modes, given):
    return compiled(partial(saddle_point, *modes), doubles(given["start"]))


FUNCTIONS = {name: partial(task, modes) for name, modes in NESTINGS.items()}
