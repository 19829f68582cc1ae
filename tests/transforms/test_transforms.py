import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import eagercy as ec

X = np.array([0.5, -1.0, 2.0])


def forward(function):
    return lambda x: ec.jvp(function, (x,), (1.0,))[1]


def pulled(function):
    return lambda x: ec.vjp(function, x)[1](1.0)[0]


MODES = [ec.grad, forward, pulled, ec.jacobian]


def test_grad_keeps_the_nesting_and_fills_in_zeros():
    def loss(params, x, *, scale):
        return scale * ec.reduce_sum(params["w"] * x) + params["b"][0]

    params = {"w": X, "b": (np.float64(1), np.ones(2)), "absent": None}
    value, (found, dx) = ec.value_and_grad(loss, (0, -1))(params, 2 * X, scale=3.0)
    assert_allclose(value, 6 * X @ X + 1)
    assert_allclose([found["w"], dx], [6 * X, 3 * X])
    assert (found["b"][0].numpy(), found["b"][1].numpy().tolist(), found["absent"]) == (1, [0, 0], None)


def test_aux_comes_back_from_every_transform():
    def f(x):
        return x * x, "note"

    (value, aux), slope = ec.value_and_grad(f, has_aux=True)(3.0)
    assert (float(value), aux, float(slope)) == (9, "note", 6)
    for transform, expected in [(ec.grad, 6), (ec.jacobian, 6), (ec.hessian, 2)]:
        result, aux = transform(f, has_aux=True)(3.0)
        assert (float(result), aux) == (expected, "note")
    assert ec.vjp(f, 3.0, has_aux=True)[2] == ec.jvp(f, [3.0], [1.0], has_aux=True)[2] == "note"


@pytest.mark.parametrize(("outer", "inner"), list(itertools.product(MODES, repeat=2)))
def test_no_perturbation_confusion(outer, inner):
    assert float(outer(lambda x: x * inner(lambda y: x + y)(x))(1.0)) == 1
    assert float(outer(lambda x: x * inner(lambda y: x * y * y)(x))(2.0)) == 24


def test_third_derivatives_in_every_mix_of_modes():
    for a, b, c in itertools.product(MODES, repeat=3):
        assert_allclose(a(b(c(lambda x: x * ec.exp(x))))(np.float64(0.5)), 3.5 * np.exp(0.5))


def test_a_tensor_passed_twice_is_two_arguments():
    x = ec.constant(2.0)
    assert [float(g) for g in ec.grad(lambda a, b: a * b * b, (0, 1))(x, x)] == [4, 8]
    assert float(ec.grad(lambda a, b: a * b * b)(x, x)) == 4
    assert float(ec.jvp(lambda a, b: a * b * b, (x, x), (1.0, 0.0))[1]) == 4


def test_a_tape_sees_variables_through_a_transform():
    v = ec.Variable(3.0)
    with ec.GradientTape() as tape:
        slope = ec.grad(lambda x: v * x * x)(v)
    assert (float(slope), float(tape.gradient(slope, v))) == (18, 12)


def test_pullback_can_be_reused_and_differentiated():
    out, pullback = ec.vjp(lambda x, y: {"p": x * y, "q": x}, X, 2 * X)
    assert_allclose(out["p"], 2 * X * X)
    for weight in (1.0, 2.0):
        assert_allclose(pullback({"p": np.full(3, weight), "q": X}), [2 * weight * X + X, weight * X])
    assert_allclose(ec.jacobian(lambda g: pullback({"p": g, "q": X})[1])(X), np.diag(X))


def test_jacobian_and_hessian_nest_results_outside_arguments():
    found = ec.jacobian(lambda p: [p["a"] * p["b"], ec.reduce_sum(p["a"])])({"a": X, "b": np.float64(2)})
    assert_allclose(found[0]["a"], 2 * np.eye(3))
    assert_allclose([found[0]["b"], found[1]["a"]], [X, np.ones(3)])
    (aa, ab), (ba, bb) = ec.hessian(lambda a, b: ec.reduce_sum(a * a) * b, (0, 1))(X, np.float64(2))
    assert_allclose(aa, 4 * np.eye(3))
    assert_allclose([ab, ba], [2 * X, 2 * X])
    assert bb.numpy() == 0
    assert_array_equal(ec.hessian(ec.reduce_sum)(X), np.zeros((3, 3)))


def test_holomorphic_gives_the_complex_derivative():
    z = np.complex128(1 + 2j)
    assert_allclose(ec.grad(lambda z: z * z, holomorphic=True)(z), 2 * z)
    assert_allclose(ec.hessian(lambda z: z * z * z, holomorphic=True)(z), 6 * z)


def test_integer_arguments_on_request():
    assert ec.grad(lambda n: ec.cast(n, "float32"), allow_int=True)(2).numpy() == 0


@pytest.mark.parametrize(
    ("call", "error", "pattern"),
    [
        (lambda: ec.grad(ec.exp)(X), TypeError, r"scalar result, not one of shape \(3,\)"),
        (lambda: ec.grad(lambda x: (x, x))(1.0), TypeError, "has_aux"),
        (lambda: ec.grad(lambda x: None)(1.0), TypeError, "not None"),
        (lambda: ec.grad(ec.exp, has_aux=True)(1.0), TypeError, "pair"),
        (lambda: ec.grad(ec.exp)(1), TypeError, "int32"),
        (lambda: ec.grad(ec.exp)(1j), TypeError, "holomorphic=True"),
        (lambda: ec.grad(ec.exp, holomorphic=True)(1.0), TypeError, "complex"),
        (lambda: ec.grad(ec.exp, 1)(1.0), TypeError, "1 positional"),
        (lambda: ec.grad(ec.add, (0, -2))(1.0, 2.0), ValueError, "twice"),
        (lambda: ec.grad(ec.exp, 0.5), TypeError, "argnums"),
        (lambda: ec.grad(3), TypeError, "function"),
        (lambda: ec.jvp(ec.exp, X, X), TypeError, "tuple or list"),
        (lambda: ec.jvp(ec.add, (X, X), (X,)), ValueError, "tangents must be nested"),
        (lambda: ec.jvp(ec.exp, (X,), (X[:2],)), ValueError, "shape"),
        (lambda: ec.vjp(ec.exp, X)[1](None), TypeError, "None"),
    ],
)
def test_errors(call, error, pattern):
    with pytest.raises(error, match=pattern):
        call()
