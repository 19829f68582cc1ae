"""Models in plain NumPy. eagercy computes the value and the gradient of each, and NumPy and Numba the value alone."""

import math
from functools import partial

import numpy as np

from bench.row import Row, Timed

ROWS = []


def model(point, data=lambda rng: np.zeros(0)):
    """Decorate `function(p, data)`, to make a row of it."""

    def register(function):
        def inputs(rng):
            return {"p": np.array(point), "data": data(rng)}

        row = Row(f"numpy_{function.__name__}", "unchanged", inputs, ("numpy",), subject="compiled", tolerance=1e-9)

        def with_gradient(wrap, ec, p, data):
            data = data.numpy()
            run = wrap(ec, ec.value_and_grad(ec.differentiable(lambda p: function(p, data))))
            return Timed("run(p)", {"run": run, "p": p}, view=lambda result: result[0])

        row.case("eagercy")(partial(with_gradient, lambda ec, f: f))
        row.case("compiled", library="eagercy")(partial(with_gradient, lambda ec, f: ec.function(f, jit_compile=True)))
        row.case("numpy")(lambda _, p, data: partial(function, p, data))
        row.case("numba")(lambda numba, p, data: partial(numba.njit(function), p, data))
        ROWS.append(row)
        return function

    return register


@model([1.2, 0.1], lambda rng: np.cos(0.03 * np.arange(1000)))
def pendulum(p, observed):
    length, damping = p
    angle, speed = np.ones(len(observed)), 0.0
    for t in range(1, len(angle)):
        speed -= 0.01 * (9.81 / length * math.sin(angle[t - 1]) + damping * speed)
        angle[t] = angle[t - 1] + 0.01 * speed
    return np.sum((angle - observed) ** 2)


@model([10.0, 28.0, 2.7], lambda rng: rng.normal(size=50))
def lorenz(p, observed):
    def slope(state):
        x, y, z = state
        return np.array([p[0] * (y - x), x * (p[1] - z) - y, x * y - p[2] * z])

    state, h, error = np.ones(3), 0.01, 0.0
    for target in observed:
        a = slope(state)
        b = slope(state + 0.5 * h * a)
        c = slope(state + 0.5 * h * b)
        state = state + h / 6 * (a + 2 * (b + c) + slope(state + h * c))
        error += (state[0] - target) ** 2
    return error


@model([0.2, 0.5], lambda rng: rng.normal(size=(40, 2)).cumsum(0))
def tracking(p, positions):
    move, see = np.eye(4) + np.eye(4, k=2), np.eye(2, 4)
    mean, cov, total = np.zeros(4), np.eye(4), 0.0
    for position in positions:
        mean, cov = move @ mean, move @ cov @ move.T + p[0] * np.eye(4)
        spread, surprise = see @ cov @ see.T + p[1] * np.eye(2), position - see @ mean
        gain = np.linalg.solve(spread, see @ cov).T
        total += np.log(np.linalg.det(spread)) + surprise @ np.linalg.solve(spread, surprise)
        mean, cov = mean + gain @ surprise, cov - gain @ see @ cov
    return total


@model(list(np.sin(np.arange(24.0) ** 2)))
def charges(p, _):
    points, energy = p.reshape(8, 3), 0.0
    for i in range(8):
        for j in range(i):
            energy += 1 / np.linalg.norm(points[i] - points[j])
    return energy


@model([0.8, 0.05])
def bouncing(p, _):
    state, bounces = np.array([1.0, 0.0]), 0
    while bounces < 3:
        state[1] -= 0.005 * (9.81 + p[1] * state[1] * abs(state[1]))
        state[0] += 0.005 * state[1]
        if state[0] < 0 and state[1] < 0:
            state[1] *= -p[0]
            bounces += 1
    return state[1]


@model([0.9, 0.1], lambda rng: rng.normal(size=100_000))
def filter_100k(p, signal):
    out = np.zeros(len(signal))
    for i in range(1, len(out)):
        out[i] = p[0] * out[i - 1] + p[1] * signal[i]
    return np.sum(out * out)
