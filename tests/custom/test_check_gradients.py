import numpy as np
import pytest

import eagercy as ec
from eagercy.errors import GradientCheckError
from tests.custom.derivatives import f64

X = f64([0.7, 2.5])
M = f64([[1.0, 2.0], [-3.0, 0.5]])
Z = ec.constant([0.3 + 1j, 2 - 0.5j], ec.complex128)


def ruled(function, rule):
    return ec.custom_gradient(lambda x: (function(x), lambda g: rule(g, x)))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "complex64", "complex128"])
def test_right_rule_passes_and_a_wrong_one_fails(dtype):
    x, off = ec.cast(X, dtype), 2 if "16" in dtype else 1.01
    ec.check_gradients(ec.sin, [x], order=2)
    with pytest.raises(GradientCheckError):
        ec.check_gradients(ruled(ec.exp, lambda g, v: g * ec.math.conj(ec.exp(v)) * off), [x])


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (ec.math.log, f64([1e-4, 1e5])),
        (lambda x: ec.sin(300 * x), X),
        (lambda x: x + 1e6, X),
        (lambda x: ec.exp(x) - 1 - x, f64(0)),
        (ec.nn.softmax, ec.constant([1.0, -2.0, 0.3])),
        (ec.linalg.inv, M),
        (lambda z: ec.abs(z) * ec.math.real(z * z), Z),
        (ec.exp, f64(np.zeros((0, 2)))),
    ],
)
def test_hard_but_right(function, x):
    ec.check_gradients(function, [x], order=2)


def test_nested_arguments_and_results_are_named():
    wrong = ruled(ec.square, lambda g, v: g * (2 * v + [0.0, 1.0]))

    def function(p, n, label):
        return {"right": p["a"] * n, "wrong": [wrong(p["b"])], "count": ec.constant(n)}

    with pytest.raises(GradientCheckError) as caught:
        ec.check_gradients(function, [{"a": ec.Variable(M), "b": X.numpy()}, 3, "label"])
    assert str(caught.value).splitlines()[1:] == [
        "  Input: args[0]['b'] = [0.7, 2.5] (float64)",
        "  Worst element: the slope of result['wrong'][0] at [1] in args[0]['b'] at [1]",
        "  From the rules:     6",
        "  Finite differences: 5",
    ]


@pytest.mark.parametrize(
    ("function", "rule", "x", "hint"),
    [
        (ec.square, lambda g, v: g * v, X, "constant factor.* 0.5 times"),
        (ec.cos, lambda g, v: g * ec.sin(v), X, "sign"),
        (lambda v: M @ v, lambda g, v: M @ g, X, "transpose"),
        (lambda v: ec.reduce_sum(M * v), lambda g, v: g * M.T, M, "transpose"),
        (ec.exp, lambda g, v: g * ec.exp(v), Z, "conjugate"),
        (ec.exp, lambda g, v: None, X, "zero or None"),
        (ec.exp, lambda g, v: g * np.nan, X, "inf or a NaN"),
        (ec.math.log, lambda g, v: g / v, -X, "not finite"),
    ],
)
@pytest.mark.parametrize("mode", ["reverse", "forward"])
def test_hints(function, rule, x, hint, mode):
    with pytest.raises(GradientCheckError, match=f"(?s){mode} mode.*Hint: .*{hint}"):
        ec.check_gradients(ruled(function, rule), [x], modes=mode)


def test_fault_of_the_second_order_only():
    op = ruled(ec.exp, lambda g, v: g * ec.stop_gradient(ec.exp(v)))
    ec.check_gradients(op, [X])
    with pytest.raises(GradientCheckError, match="order 2"):
        ec.check_gradients(op, [X], order=2)


def test_one_wrong_element_of_a_large_tensor():
    x, mask = f64(np.linspace(0, 1, 5000)), np.arange(5000) == 1234
    ec.check_gradients(ec.exp, [x])
    with pytest.raises(GradientCheckError, match="random direction"):
        ec.check_gradients(ruled(ec.exp, lambda g, v: g * ec.exp(v) * (1 + mask * 0.1)), [x])


def test_a_check_of_nothing_is_an_error():
    for args, options in [([X], {"order": 0}), ([X], {"modes": []}), ([X], {"modes": "both"}), ([ec.constant(1)], {})]:
        with pytest.raises(ValueError):
            ec.check_gradients(ec.identity, args, **options)
    with pytest.raises(ValueError, match="no result"):
        ec.check_gradients(ec.argmax, [X])


UNITS = {
    "microfarad": (lambda c: 1 / (1 + (1e6 * c) ** 2), 1e-6),
    "joule": (lambda e: ec.exp(-e / 4e-21), 1e-20),
    "astronomical": (ec.math.log, 1e11),
    "date": (lambda t: ec.sin(2 * np.pi * t / 3.5), 2459000.3),
    "small_result": (lambda x: 1e-30 * ec.sin(x), 0.7),
    "small_scale_at_zero": (lambda x: ec.exp(1e9 * x), 0.0),
    "mixed": (ec.math.log, [1e-9, 1e11]),
}


@pytest.mark.parametrize(("function", "x"), UNITS.values(), ids=UNITS)
def test_the_units_do_not_matter(function, x):
    ec.check_gradients(function, [f64(x)], order=2)
    error = f64(1.001 if np.ndim(x) == 0 else [1, 1.001])
    wrong = ruled(function, lambda g, v: error * ec.vjp(function, v)[1](g)[0])
    with pytest.raises(GradientCheckError):
        ec.check_gradients(wrong, [f64(x)])


def test_a_given_atol_is_absolute():
    ec.check_gradients(ruled(ec.math.log, lambda g, v: -2 * g / v), [f64(1e11)], atol=1e-10)
