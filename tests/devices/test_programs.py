"""Whole programs give the same results in every scope."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import eagercy as ec
from tests.devices.test_functions import SCOPES

DATA = np.random.default_rng(0).normal(size=(4, 3))


def fit():
    table, optimizer = ec.Variable(DATA), ec.optimizers.Adam(0.1)
    for _ in range(2):
        with ec.GradientTape() as tape:
            loss = ec.reduce_sum(ec.gather(table, [0, 2, 0]) ** 2)
        optimizer.apply_gradients([(tape.gradient(loss, table), table)])
    return table


def traced_fit():
    w, optimizer = ec.Variable(DATA), ec.optimizers.SGD(0.1, momentum=0.5)

    @ec.function
    def step():
        with ec.GradientTape() as tape:
            loss = ec.reduce_sum(ec.scan(lambda a, b: ec.tanh(a) * b, w))
        optimizer.apply_gradients([(tape.gradient(loss, w), w)])

    step()
    step()
    return w


def hessian():
    return ec.hessian(lambda x: ec.reduce_sum(ec.sin(x) * x[0]))(ec.constant(DATA[0]))


def through_traced_control_flow():
    @ec.function
    def function(x):
        y = ec.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * x), (0, x))[1]
        return ec.cond(y[0] > 0, lambda: ec.py_func(ec.sin, [y], ec.float64), lambda: y)

    return ec.grad(lambda x: ec.reduce_sum(function(x)))(ec.constant(DATA[0]))


def custom_rules():
    @ec.custom_op(numpy=True)
    def cube(x):
        return x**3

    cube.defgrad(lambda g, out, x: g * 3 * x * x)
    doubled = ec.custom_gradient(lambda x: (ec.identity(x), lambda g: 2 * g))
    return ec.grad(lambda x: ec.reduce_sum(doubled(cube(x)) @ ec.transpose(x)))(ec.constant(DATA))


def sizes_that_depend_on_values():
    def function(x):
        picked = x[x > 0]
        return ec.reduce_sum(ec.stack([row * i for i, row in enumerate(ec.concat([picked, picked], 0))]))

    return ec.grad(function)(ec.constant(DATA))


@pytest.mark.parametrize("scope", [*SCOPES, "parallel"])
@pytest.mark.parametrize(
    "program", [fit, traced_fit, hessian, through_traced_control_flow, custom_rules, sizes_that_depend_on_values]
)
def test_program(program, scope):
    if scope == "parallel":
        with ec.runtime.ParallelDevice(["CPU:0", "CPU:1"]) as device:
            results = device.unpack(program())
    else:
        with SCOPES[scope]():
            results = [program()]
    for result in results:
        assert_allclose(result.numpy(), program().numpy(), rtol=1e-10)
