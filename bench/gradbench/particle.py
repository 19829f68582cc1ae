"""Move a charge so that it steers a particle to the origin. The force on the particle is itself a gradient."""

from functools import partial

import eagercy as ec
from bench.gradbench.descent import NESTINGS, argmin
from bench.gradbench.task import compiled, doubles

DT = 0.1


def squared_miss(differentiate, w):
    """Return the square of where the particle's path, in Euler steps, crosses the x axis."""
    charges = ec.convert_to_tensor([[10, 10 - w], [10, 0]])
    field = differentiate(lambda x: ec.reduce_sum(1 / ec.norm(x - charges, axis=1)))
    x, velocity = ec.while_loop(
        lambda x, velocity: (x + DT * velocity)[1] > 0,
        lambda x, velocity: (x + DT * velocity, velocity - DT * field(x)),
        (doubles([0, 8]), doubles([0.75, 0])),
    )
    return ec.square(x[0] - x[1] / velocity[1] * velocity[0])


def best_control(outer, inner, start):
    return argmin(outer, partial(squared_miss, inner), start)


def task(modes, given):
    return compiled(partial(best_control, *modes), doubles(given["w"]))


FUNCTIONS = {name: partial(task, modes) for name, modes in NESTINGS.items()}
