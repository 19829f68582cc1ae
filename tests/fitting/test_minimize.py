import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import eagercy as ec

METHODS = "L-BFGS-B BFGS CG Newton-CG trust-ncg trust-krylov trust-exact trust-constr dogleg Nelder-Mead".split()  # noqa: SIM905


@pytest.mark.parametrize("method", METHODS)
def test_nested_parameters(method):
    def valley(p, depth):
        x, (y,) = p["x"], p["y"]
        return (1 - x) ** 2 + depth * ec.reduce_sum((y - x * x) ** 2)

    result = ec.minimize(valley, {"x": 0.5, "y": (np.zeros((1, 1)),)}, method, args=(5,), tol=1e-8)
    assert (result.x["x"].dtype, result.x["y"][0].shape) == (ec.float64, (1, 1))
    assert_allclose([result.x["x"].item(), result.x["y"][0].item()], 1, atol=1e-3)


def test_modules_variables_and_complex_parameters():
    model, z = ec.Module(), ec.Variable(np.zeros(2, complex))
    model.w, model.unused = ec.Variable(np.float64(0)), ec.Variable([4.0])

    def loss(p):
        return (p[0].w - 2) ** 2 + ec.reduce_sum(ec.abs(p[1] - [1j, 2]) ** 2)

    assert ec.minimize(loss, [model, z], "trust-ncg").x[0] is model
    assert_allclose([model.w.item(), model.unused.item(), *z.numpy()], [2, 4, 1j, 2], atol=1e-5)


def test_bounds_reach_scipy():
    assert ec.minimize(lambda x: (x - 2) ** 2, 0.0, bounds=[(-1, 1)]).x.item() == 1


def test_variables_are_put_back_when_the_objective_raises():
    def fragile(v):
        if v != 0:
            raise KeyError("moved")
        return (v - 1) ** 2

    v = ec.Variable(0.0)
    with pytest.raises(KeyError, match="moved"):
        ec.minimize(fragile, v)
    assert v.item() == 0


@pytest.mark.parametrize(
    ("objective", "pattern"), [(lambda x: x * [1, 2], "one real number"), (lambda x: x.numpy() ** 2, "no gradient")]
)
def test_bad_objectives(objective, pattern):
    with pytest.raises(ValueError, match=pattern):
        ec.minimize(objective, 1.0)


@pytest.mark.parametrize("method", ["L-BFGS-B", "Newton-CG"])
@pytest.mark.parametrize(
    "loss",
    [
        lambda p: (math.exp(p[0]) - 2) ** 2 + (p[1] - 1) ** 2,
        # The lost term has no slope at the start.
        lambda p: (p[0] - 1) ** 2 + (p[1] - 1) ** 2 + float(p[0]) ** 4,
    ],
)
def test_a_lost_gradient_is_never_a_success(loss, method):
    p = ec.Variable(np.zeros(2))
    with pytest.warns(ec.errors.ScalarWarning), pytest.raises(LookupError, match=r"test_minimize\.py:\d+"):
        ec.minimize(loss, p, method)
    assert p.numpy().tolist() == [0, 0]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("penalty", "bounds", "least"),
    [(lambda p: 0.0, None, [1, -1]), (lambda p: ec.reduce_sum(p**1.5) * 0, [(0, 5)] * 2, [1, 0])],
)
def test_a_logged_term_passes_the_check(penalty, bounds, least, dtype):
    def loss(p):
        misfit = ec.reduce_sum((p - [1, -1]) ** 2)
        float(misfit)
        return misfit + penalty(p)

    p = ec.Variable([2.0, 2.0], dtype=dtype)
    with pytest.warns(ec.errors.ScalarWarning):
        assert ec.minimize(loss, p, bounds=bounds).success
    assert_allclose(p.numpy(), least, atol=1e-4)
