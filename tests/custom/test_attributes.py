"""Mutable attributes of custom ops: rules and later runs see them as the call did."""

import numpy as np
import pytest

import eagercy as ec
from tests.custom.derivatives import f64, gradient, tangent

CONTAINERS = {
    "array": (lambda: np.array([1.0]), lambda k: k),
    "large array": (lambda: np.ones(5000), lambda k: k),
    "list": (lambda: [1.0], lambda k: k),
    "dict": (lambda: {0: 1.0}, lambda k: k),
    "nested": (lambda: ({"a": [np.array([1.0])]},), lambda k: k[0]["a"][0]),
}
MODES = {
    "eager": gradient,
    "tape inside": lambda f, x: ec.function(lambda x: gradient(f, x))(x),
    "tape outside": lambda f, x: gradient(ec.function(f), x),
    "branch": lambda f, x: ec.function(lambda x: gradient(lambda x: ec.cond(x > 0, lambda: f(x), lambda: x), x))(x),
}


def scaling(inner, rule):
    op = ec.custom_op(lambda x, *, k: x * inner(k)[0], numpy=True, name="scaling", infer=lambda x, k: x)
    if rule == "jvp":
        op.defjvp(lambda tangents, out, x, *, k: tangents[0] * inner(k)[0])
    else:
        op.defgrad(lambda g, out, x, *, k: g * inner(k)[0], numpy=rule == "numpy")
    return op


def two_calls(container, rule):
    make, inner = CONTAINERS[container]
    op = scaling(inner, rule)

    def f(x):
        k = make()
        first = op(x, k=k)
        inner(k)[0] = 5.0
        second = op(x, k=k)
        inner(k)[0] = 100.0
        return first + second

    return f


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("rule", ["grad", "numpy", "jvp"])
@pytest.mark.parametrize("container", CONTAINERS)
def test_a_rule_sees_the_attribute_of_its_call(container, rule, mode):
    assert float(MODES[mode](two_calls(container, rule), f64(1.0))) == 6


@pytest.mark.parametrize("container", CONTAINERS)
def test_later_runs_see_it_too(container):
    f = two_calls(container, "grad")
    traced = ec.function(f)
    with ec.runtime.Executor(True):
        queued = f(f64(1.0))
    assert [float(y) for y in (traced(f64(1.0)), traced(f64(1.0)), tangent(traced, f64(1.0)), queued)] == [6] * 4


def test_a_rule_can_write_to_an_attribute():
    tap, seen = ec.custom_op(lambda x, *, log: x, name="tap"), []
    tap.defgrad(lambda g, out, x, *, log: log.append(float(g)) or g)
    for _ in range(2):
        gradient(lambda x: 3 * tap(2 * tap(x, log=seen), log=seen), f64(1.0))
    assert seen == [3, 6, 3, 6]


@pytest.mark.parametrize("mode", MODES)
def test_a_kernel_can_leave_a_value_for_its_rule(mode):
    op, stash = ec.custom_op(lambda x, *, stash: stash.update(slope=2 * x) or x * x, numpy=True, name="stashing"), {}
    op.defgrad(lambda g, out, x, *, stash: g * stash["slope"], numpy=True)
    assert float(MODES[mode](lambda x: op(x, stash=stash) ** 2, f64(3.0))) == 108
    assert stash == {"slope": 6}


def test_a_mutable_default_can_be_left_out_of_a_traced_rule():
    op = ec.custom_op(lambda x, *, k=[2.0]: x * k[0], numpy=True, name="defaulted")
    op.defgrad(lambda g, out, x: 2 * g)
    assert [float(mode(op, f64(1.0))) for mode in MODES.values()] == [2] * len(MODES)
