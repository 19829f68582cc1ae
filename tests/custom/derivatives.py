"""Short ways to take derivatives in tests."""

import eagercy as ec


def f64(value):
    return ec.constant(value, ec.float64)


def gradient(function, *inputs):
    """The gradient for one input, or the list of them for several."""
    with ec.GradientTape() as tape:
        tape.watch(inputs)
        result = function(*inputs)
    gradients = tape.gradient(result, list(inputs))
    return gradients[0] if len(inputs) == 1 else gradients


def second(function, x):
    return gradient(lambda v: gradient(function, v), x)


def tangent(function, x):
    with ec.autodiff.ForwardAccumulator(x, ec.ones_like(x)) as accumulator:
        result = function(x)
    return accumulator.jvp(result)
