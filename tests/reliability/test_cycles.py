"""Outputs that their own nodes hold are freed, and nothing else is."""

import gc
import math
import random
import types
import weakref

import numpy as np
import pytest

import eagercy as ec
from eagercy._ext.value.tensor import host_array
from eagercy.errors import FailedPreconditionError
from tests.reliability.children import isolated
from tests.reliability.random_programs import array_pair, array_tanh, free_cycles, sine_and_cosine


def sine(x):
    """Return sin(x), and its rule, which holds it."""
    rules = []

    @ec.custom_gradient
    def run(x):
        y = ec.sin(x)
        rules.append(lambda g: g * ec.cos(x) + 0 * y)
        return y, rules[0]

    return run(x), rules.pop()


def recorded_sine(x):
    y = ec.sin(ec.stop_gradient(x))
    ec.record_operation("Sine", [y], [x], lambda g: [g * ec.cos(x) + 0 * y])
    return y


def by_spectrum(x):
    return ec.linalg.eigh(ec.reshape(ec.sin(x), [1, 1]))[0][0]


def in_a_generator(y):
    def hold(y):
        while True:
            yield y

    return hold(y).__next__


def in_a_ring(y):
    ring = types.SimpleNamespace(y=y)
    ring.self = ring
    return lambda: ring.y


def closure_of(rule):
    return lambda: rule.__closure__[rule.__code__.co_freevars.index("y")].cell_contents


def through_an_array(y):
    view = host_array(y)
    return lambda: view.base


SINES = [
    ec.sin,
    recorded_sine,
    by_spectrum,
    lambda x: sine(x)[0],
    lambda x: sine_and_cosine(x)[0],
    lambda x: array_pair(x)[0],
    lambda x: ec.py_func(lambda v: sine(v)[0], [x]),
    lambda x: ec.math.log(ec.exp(ec.sin(x))),
    lambda x: ec.math.atanh(array_tanh(ec.sin(x))),
]
HOLDERS = [lambda y: lambda: y, lambda y: y.ref().deref, in_a_generator, in_a_ring, through_an_array]


def shuffle_histories(seed, steps=60):
    """Make and drop values at random under three recorders. Each that is left has the derivatives that it should.

    Return whether all were freed in the end.
    """
    choose = random.Random(seed)
    x, one = ec.constant(0.7, "float64"), ec.constant(1.0, "float64")
    with ec.GradientTape(persistent=True) as outer, ec.GradientTape(persistent=True) as inner:
        outer.watch(x)
        inner.watch(x)
        with ec.autodiff.ForwardAccumulator(x, one) as accumulator:
            before = ec.debugging.live_tensors()
            held = [(lambda: x, 1.0, 0.0)]  # How to get a value, and its two derivatives.

            def grow():
                get, slope, curve = choose.choice(held)
                value = get().item()
                slopes = math.cos(value) * slope, math.cos(value) * curve - math.sin(value) * slope**2
                if (kind := choose.random()) < 0.15:
                    held.append((closure_of(sine(get())[1]), *slopes))
                elif kind < 0.35:
                    other, other_slope, other_curve = choose.choice(held)
                    held.append((choose.choice(HOLDERS)(get() - other()), slope - other_slope, curve - other_curve))
                else:
                    held.append((choose.choice(HOLDERS)(choose.choice(SINES)(get())), *slopes))

            def verify():
                get, slope, curve = choose.choice(held)
                y = get()
                tangent, gradient = accumulator.jvp(y), inner.gradient(y, x)
                seconds = [outer.gradient(each, x, unconnected_gradients="zero") for each in (tangent, gradient)]
                found = [each.item() for each in (tangent, gradient, *seconds)]
                assert found == pytest.approx([slope, slope, curve, curve], abs=1e-9), seed

            for _ in range(steps):
                grow()
                while len(held) > 1 and choose.random() < 0.42:
                    del held[choose.randrange(1, len(held))]
                if choose.random() < 0.5:
                    free_cycles()
                if choose.random() < 0.1:
                    verify()
            for _ in range(5):
                verify()
            held.clear()
            # A ring goes in one collection, and what it held in the next.
            gc.collect()
            gc.collect()
            return ec.debugging.live_tensors() == before


@isolated
def test_random_histories_are_kept_while_needed_and_no_longer(count=40):
    gc.freeze()
    for seed in range(count):
        # Rules keep a few constants from their first use.
        assert shuffle_histories(seed) or shuffle_histories(seed), seed


@pytest.mark.parametrize("step", SINES)
def test_dropped_values_cost_nothing_even_without_collections(step):
    x = ec.constant(0.7, "float64")
    gc.collect()
    gc.disable()
    try:
        with ec.GradientTape() as tape, ec.autodiff.ForwardAccumulator(x, 1.0):
            tape.watch(x)
            step(x)
            before = ec.debugging.live_tensors()[0]
            for _ in range(500):
                step(step(x))
            assert ec.debugging.live_tensors()[0] - before < 100
    finally:
        gc.enable()


def test_large_dropped_values_go_at_once():
    x = ec.ones([100_000], "float64")
    gc.collect()
    with ec.GradientTape() as tape:
        tape.watch(x)
        before = ec.debugging.live_tensors()[1]
        for _ in range(20):
            sine(x)
            assert ec.debugging.live_tensors()[1] - before < 3 * x.nbytes + before // 4


def test_one_output_keeps_the_history_of_all():
    x = ec.constant(0.7, "float64")
    with ec.GradientTape() as tape:
        tape.watch(x)
        cosine = sine_and_cosine(x)[1]
        free_cycles()
    assert float(tape.gradient(cosine, x)) == pytest.approx(-math.sin(0.7))


def test_a_rule_that_frees_cycles_does_not_free_the_sweep():
    @ec.custom_gradient
    def collecting(x):
        y = ec.identity(x)
        return y, lambda g: (free_cycles(), g + 0 * y)[1]

    x = ec.constant(0.0)
    with ec.GradientTape() as tape:
        tape.watch(x)
        y = collecting(sine(collecting(sine(x)[0]))[0])
    assert float(tape.gradient(y, x)) == 1


def test_a_tensor_that_a_finaliser_brings_back_has_no_wrong_derivative():
    revived = []

    class Rule:
        def __call__(self, g):
            return 2 * g

        def __del__(self):
            revived.append(self.y)

    @ec.custom_gradient
    def double(x):
        rule = Rule()
        rule.y = 2 * x
        return rule.y, rule

    x = ec.constant(1.0)
    with ec.GradientTape() as tape, ec.autodiff.ForwardAccumulator(x, 1.0) as accumulator:
        tape.watch(x)
        reference = weakref.ref(double(x))
        free_cycles()
        assert len(revived) == 1 and revived[0] is reference()
        y = revived[0] * x
    assert "digraph" in tape.to_dot()
    with pytest.raises(FailedPreconditionError, match="history was freed"):
        tape.gradient(y, x)
    with pytest.raises(LookupError, match="history was freed"):
        accumulator.jvp(y)


def test_a_long_chain_of_cycles_goes_in_one_collection():
    x = ec.constant(np.float64(0.1))
    with ec.GradientTape() as tape:
        tape.watch(x)
        gc.collect()
        before, y = ec.debugging.live_tensors(), x
        for _ in range(5000):
            y = recorded_sine(y)
        del y
        gc.collect()
        assert ec.debugging.live_tensors() == before
