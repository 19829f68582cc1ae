"""Forward mode through a rule that has `stop_gradient` on its incoming gradient, inside an op that holds graphs."""

import pytest
from numpy.testing import assert_allclose

import eagercy as ec
from tests.control.test_nesting import VECTOR, X, padded, repeat, slope, tangent

stop = ec.stop_gradient
stopping = ec.custom_gradient(lambda x: (x * 1, stop))


def branch(f, g, x):
    return ec.cond(x[0] > 0, lambda: f(g), lambda: g)


def python(f, g):
    return ec.py_func(f, [g], VECTOR)


def gradient_of(f, g, x):
    with ec.GradientTape() as tape:
        tape.watch(x)
        y = f(x)
    return tape.gradient(y, x, g)


# Each has the value of `g`.
PLACES = {
    "branch": lambda g, x: branch(stop, g, x),
    "part": lambda g, x: branch(lambda g: (g + stop(g)) / 2, g, x),
    "twice": lambda g, x: stop(branch(stop, stop(g), x)),
    "loop": lambda g, x: repeat(stop, g),
    "later state": lambda g, x: repeat(lambda s: (x * 0, stop(s[0]), stop(s[1])), (g, x, x))[2],
    "branch in loop": lambda g, x: repeat(lambda g: branch(stop, g, x), g),
    "map": lambda g, x: ec.map_fn(stop, g),
    "py_func": lambda g, x: python(stop, g),
    "py_func in branch": lambda g, x: branch(lambda g: python(stop, g), g, x),
    "rule in py_func": lambda g, x: gradient_of(lambda x: python(stopping, x), g, x),
    "rule in branch": lambda g, x: gradient_of(lambda x: branch(stopping, x, x), g, x),
    "large function": lambda g, x: ec.function(padded(stop))(g),
    "loop in function": lambda g, x: ec.function(lambda g: repeat(stop, g))(g),
    "recompute_grad": lambda g, x: ec.recompute_grad(stop)(g),
}
MODES = {
    "eager": tangent,
    "inside": lambda f: ec.function(tangent(f)),
    "outside": lambda f: tangent(ec.function(f)),
    "in a loop": lambda f: ec.function(tangent(lambda x: repeat(f, x, 1))),
    "batched": lambda f: lambda x: ec.function(ec.vmap(tangent(f)))(ec.stack([x, x]))[0],
}


def sine_with(place):
    return ec.custom_gradient(lambda x: (ec.sin(x), lambda g: place(g, x) * ec.cos(x)))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("place", PLACES)
def test_the_tangent_passes(place, mode):
    assert_allclose(MODES[mode](sine_with(PLACES[place]))(X), ec.cos(X))


@pytest.mark.parametrize("around", [branch, lambda f, g, x: python(f, g)])
@pytest.mark.parametrize("second", [slope, tangent])
def test_a_stop_on_anything_else_still_holds(around, second):
    f = sine_with(lambda g, x: around(lambda g: stop(g) * stop(x) * x, g, x))
    assert_allclose(ec.function(second(tangent(f)))(X), X * ec.cos(X) - X * X * ec.sin(X))


def test_a_stop_that_the_rules_own_tape_needs_is_an_error():
    op = ec.custom_op(lambda x: x * x, name="NeedsItsStop")
    op.defgrad(lambda g, out, x: slope(lambda v: branch(lambda u: stop(u * g) * u * 2, v, x))(x))
    assert_allclose(tangent(op)(X), 2 * X)
    with pytest.raises(LookupError, match="own tape records a stop_gradient"):
        ec.function(tangent(op))(X)
