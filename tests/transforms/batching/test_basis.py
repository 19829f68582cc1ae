"""Jacobians that batch their sweeps."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import eagercy as ec
from eagercy._ext.value.storage import live_tensors
from eagercy._transforms.batching import basis
from tests.ops.checks import observed

RNG = np.random.default_rng(0)
TRANSFORMS = pytest.mark.parametrize("transform", [ec.jacobian, ec.jacrev, ec.jacfwd])


def ops_in(function):
    names = []
    with observed(lambda name, *_: names.append(name)):
        function()
    return len(names)


@TRANSFORMS
@pytest.mark.parametrize("wrap", [lambda f: f, ec.function])
@pytest.mark.parametrize(("rows", "columns"), [(300, 2), (40, 40), (2, 300), (300, 20)])
def test_values_and_derivatives(transform, wrap, rows, columns, monkeypatch):
    monkeypatch.setattr(basis, "_CHUNK_ELEMENTS", 5000)
    a, x = RNG.normal(size=(rows, columns)), RNG.normal(size=columns)
    jacobian = transform(lambda x: ec.reshape(ec.sin(a @ ec.reshape(x, [-1])), [2, -1]))
    expected = np.cos(a @ x)[:, None] * a
    assert_allclose(wrap(jacobian)(x.reshape(-1, 2)), expected.reshape(2, rows // 2, -1, 2), atol=1e-12)
    gradient = ec.grad(lambda x: ec.reduce_sum(jacobian(x)))
    assert_allclose(wrap(gradient)(x), -(np.sin(a @ x) * a.sum(1)) @ a, atol=1e-9)
    assert_allclose(wrap(ec.vmap(jacobian))(np.stack([x, x]))[1], expected.reshape(2, -1, columns), atol=1e-12)


@TRANSFORMS
def test_nested_values(transform):
    t = np.arange(50.0)

    def f(p, k):
        return ({"y": p["a"] * t + k * p["b"][0], "z": p["b"] * 2}, k)

    blocks, aux = transform(f, has_aux=True)({"a": np.float64(2), "b": np.ones(2), "c": np.ones(1)}, 3)
    assert_allclose(blocks["y"]["a"], t)
    assert_allclose(blocks["y"]["b"], np.tile([3, 0], (50, 1)))
    assert_allclose(blocks["y"]["c"], np.zeros((50, 1)))
    assert_allclose(blocks["z"]["b"], 2 * np.eye(2))
    assert aux == 3


@TRANSFORMS
def test_holomorphic(transform):
    z = np.linspace(0, 1, 20) + 0.5j
    assert_allclose(transform(ec.exp, holomorphic=True)(z), np.diag(np.exp(z)))


@TRANSFORMS
def test_the_function_and_its_effects_run_once(transform):
    calls, counter = [], ec.Variable(0)

    def f(x):
        counter.assign_add(1)
        y = ec.py_func(lambda a: calls.append(1) or a * ec.random.normal([], dtype="float64"), [x], "float64")
        return y, y

    jacobian, value = transform(f, has_aux=True)(np.ones(20))
    assert_allclose(jacobian, np.diag(value))
    assert (len(calls), int(counter)) == (1, 1)


@TRANSFORMS
def test_the_number_of_ops_does_not_grow_with_the_rows(transform):
    assert ops_in(lambda: transform(lambda x: ec.cumsum(ec.sin(x)))(np.ones(200))) < 60


def test_a_tall_jacobian_keeps_a_users_rule_in_reverse():
    clip = ec.custom_gradient(lambda x: (x * 1.0, lambda g: ec.minimum(g, 0.5)))
    assert_allclose(ec.jacobian(lambda x: clip(x) * np.arange(40.0))(np.float64(1)), np.minimum(np.arange(40.0), 0.5))


def test_a_rule_that_reads_its_gradient_gets_the_loop():
    twice = ec.custom_gradient(lambda x: (2 * x, lambda g: 2 * g.numpy()))
    assert_allclose(ec.jacobian(twice)(np.ones(30)), 2 * np.eye(30))


@pytest.mark.parametrize("wrap", [lambda f: f, ec.function])
def test_a_rule_whose_shapes_depend_on_its_gradient_gets_the_loop(wrap):
    positive = ec.custom_gradient(lambda x: (x * 1.0, lambda g: ec.ones_like(x) * ec.reduce_sum(g[g > 0])))
    found = wrap(ec.jacobian(lambda x: ec.cumsum(positive(x))))(np.ones(20))
    assert_allclose(found, np.tile(np.arange(1.0, 21)[:, None], 20))


@pytest.mark.parametrize("rows", [20, 100])
def test_a_tape_gives_none_for_what_is_not_connected(rows):
    v, other, table = ec.Variable(np.ones(20)), ec.Variable(np.ones(2)), np.arange(rows) % 20
    with ec.GradientTape() as tape:
        y = ec.gather(v, table)
    found, missing = tape.jacobian(y, [v, other])
    assert_allclose(found, np.eye(20)[table])
    assert missing is None


def test_batch_jacobian():
    x = ec.constant(RNG.normal(size=(3, 4, 5)))
    with ec.GradientTape() as tape:
        tape.watch(x)
        y = x * x
    assert_allclose(
        tape.batch_jacobian(y, x).numpy().reshape(3, 20, 20), [np.diag(2 * row.ravel()) for row in x.numpy()]
    )


def test_a_hessian_needs_little_more_memory_than_its_result():
    before, peaks = live_tensors()[1], []
    watch = ec.custom_gradient(lambda x: (x * 1.0, lambda g: peaks.append(live_tensors()[1]) or g))
    hessian = ec.hessian(lambda x: ec.reduce_sum(ec.sin(watch(x)) ** 3))(np.ones(2000))
    assert len(peaks) < 200
    assert max(peaks) - before < 1.3 * hessian.nbytes


def jacobian_through(rule):
    through = ec.custom_gradient(lambda x: (x * 1.0, rule))
    return ec.jacobian(lambda x: ec.cumsum(through(x)))(np.ones(20))


def test_a_rule_may_keep_its_gradients():
    kept, latest = [], {}
    expected = jacobian_through(lambda g: kept.append(g) or g)
    assert_allclose(ec.stack(kept), expected)
    for _ in range(2):
        jacobian_through(lambda g: latest.update(g=g * 2) or g)
        assert_allclose(latest["g"], 2 * expected[-1])


@pytest.mark.parametrize("wrap", [lambda f: f, ec.function])
def test_a_rule_writes_and_draws_for_each_row(wrap):
    calls = ec.Variable(0)
    wrap(lambda: jacobian_through(lambda g: (calls.assign_add(1), g)[1]))()
    assert int(calls) == 20
    noise = wrap(lambda: jacobian_through(lambda g: ec.random.normal([20], dtype="float64")))()
    assert len(np.unique(noise)) == 400


@pytest.mark.parametrize("raises", [False, True])
def test_a_rule_that_catches_errors_gets_the_loop(raises):
    def rule(g):
        try:
            return np.asarray(g)
        except TypeError as error:
            if raises:
                raise RuntimeError("no value") from error
            return g * 0

    assert_allclose(jacobian_through(rule), np.tri(20))


def test_a_rule_gets_new_numpy_draws_for_each_row():
    assert len(np.unique(jacobian_through(lambda g: g * 0 + RNG.normal(size=20)))) == 400


@pytest.mark.parametrize("jit_compile", [False, True])
@pytest.mark.parametrize("kind", ["py_func", "custom_op", "custom_op with a rule"])
def test_a_traced_jacfwd_crosses_python_ops_on_tensors(kind, jit_compile):
    op = ec.custom_op(lambda x: ec.sin(x), infer=lambda x: x)
    if kind == "custom_op with a rule":
        op.defgrad(lambda g, out, x: g * ec.cos(x))

    def f(x):
        return ec.py_func(ec.sin, [x], ec.TensorSpec([2], x.dtype)) if kind == "py_func" else op(x)

    x = np.array([1.0, 2.0])
    assert np.allclose(ec.function(ec.jacfwd(f), jit_compile=jit_compile)(x), np.diag(np.cos(x)))
    second = ec.function(ec.jacfwd(ec.jacfwd(lambda x: ec.reduce_sum(f(x)))), jit_compile=jit_compile)
    assert np.allclose(second(x), np.diag(-np.sin(x)))
