"""Random sequences of views and writes give NumPy's values, and their derivatives, under every transform."""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose

import eagercy as ec
import eagercy.numpy as enp
from tests.ndarray.programs import SIZE, program

SCALE = int(os.environ.get("EAGERCY_PROGRAM_SCALE", "1"))
P, V = np.random.default_rng(0).uniform(-1, 1, (2, SIZE))
ZERO = ec.constant(0, ec.int64)


class Program:
    def __init__(self, seed):
        self.source, names = program(seed), {"np": np}
        exec(self.source, names)
        self.f = names["f"]
        print(self.source)

    def total(self, xp, p, zero):
        parts = self.f(xp, xp.asarray(p), xp.asarray(zero)[()])
        # Each element has its own weight, so that one in the wrong place shows.
        flat = xp.concatenate([xp.ravel(part) for part in parts])
        return xp.sum(xp.sin(flat + xp.cumsum(xp.ones_like(flat))))

    def plain(self, p):
        return self.total(np, p.copy(), 0)

    def ours(self, p, zero=ZERO):
        return ec.convert_to_tensor(self.total(enp, p, zero))

    def slope(self, p=P):
        return (self.plain(p + 1e-6 * V) - self.plain(p - 1e-6 * V)) / 2e-6

    def check(self, value, gradient):
        assert_allclose(value, self.plain(P), rtol=1e-12, atol=1e-12)
        assert_allclose(np.dot(gradient, V), self.slope(), rtol=1e-5, atol=1e-6)


def batches(count):
    """Many programs to a test, which saves pytest's own time."""
    return pytest.mark.parametrize("seeds", [range(i * count, (i + 1) * count) for i in range(SCALE)], ids=str)


@batches(150)
def test_constants_have_numpys_values_and_share_memory_as_its_arrays_do(seeds):
    for each in map(Program, seeds):
        expected, found = each.f(np, P.copy(), np.int64(0)), each.f(enp, enp.array(P), np.int64(0))
        for theirs, ours in zip(expected, found, strict=True):
            assert isinstance(ours, enp.ndarray) == isinstance(theirs, np.ndarray), each.source
            assert_allclose(np.asarray(ours), theirs, rtol=1e-13, atol=1e-15, strict=True, err_msg=each.source)


@batches(150)
def test_gradients(seeds):
    for each in map(Program, seeds):
        each.check(*ec.value_and_grad(each.ours)(P))


@batches(40)
def test_forward_mode_and_second_order(seeds):
    for each in map(Program, seeds):
        assert_allclose(ec.jvp(each.ours, [P], [V])[1], each.slope(), rtol=1e-5, atol=1e-6)
        gradient = ec.grad(each.ours)
        expected = (gradient(P + 1e-6 * V) - gradient(P - 1e-6 * V)) / 2e-6
        assert_allclose(ec.jvp(gradient, [P], [V])[1], expected, rtol=1e-4, atol=1e-5)
        assert_allclose(ec.grad(lambda p, g=gradient: ec.reduce_sum(g(p) * V))(P), expected, rtol=1e-4, atol=1e-5)


@batches(40)
def test_traces(seeds):
    for each in map(Program, seeds):
        each.check(*ec.function(ec.value_and_grad(each.ours))(ec.constant(P), ZERO))


@batches(4)
def test_machine_code(seeds):
    for each in map(Program, seeds):
        each.check(*ec.function(ec.value_and_grad(each.ours), jit_compile=True)(ec.constant(P), ZERO))


@batches(40)
def test_batches(seeds):
    for each in map(Program, seeds):
        # How many elements such a mask picks differs between examples.
        if "0.1] = xp.cos" not in each.source and not any(
            f"0.1]{rest}" in each.source for rest in (",", " +", " -", " *")
        ):
            values, gradients = ec.vmap(ec.value_and_grad(each.ours))(np.stack([V, P]), ec.zeros([2], ec.int64))
            each.check(values[1], gradients[1])
