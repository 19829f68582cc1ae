import numba
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import eagercy as ec
from tests.custom.derivatives import f64, gradient

X = f64([0.3, 1.2, 2.0])


@pytest.mark.parametrize("shape", [(), (0,), (3,), (200, 100)])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("ufunc", [scipy.special.gammaln, scipy.special.wrightomega, np.cbrt], ids=lambda u: u.__name__)
def test_values_keep_the_dtype(ufunc, dtype, shape):
    x = np.random.default_rng(0).uniform(3, 4, shape).astype(dtype)
    y = ec.custom_op(ufunc)(x)
    assert y.dtype == dtype
    assert_allclose(y.numpy(), ufunc(x.astype(float)), rtol=4 * np.finfo(dtype).eps)


def test_mixed_dtypes_and_several_outputs():
    assert ec.custom_op(np.ldexp)(X, 2).tolist() == [1.2, 4.8, 8.0]
    fraction, exponent = ec.custom_op(np.frexp)(X)
    assert (fraction.tolist(), exponent.tolist(), exponent.dtype) == ([0.6, 0.6, 0.5], [-1, 1, 2], ec.int32)
    assert_allclose(ec.custom_op(scipy.special.jv)(ec.constant([0, 1, 2]), X), scipy.special.jv([0, 1, 2], X.numpy()))
    assert ec.custom_op(np.signbit)(X).dtype == ec.bool


@pytest.mark.parametrize("numpy", [False, True])
def test_rule_need_not_undo_broadcasting_or_promotion(numpy):
    op = ec.custom_op(np.hypot)
    op.defgrad(lambda g, out, x, y: (g * x / out, g * y / out), numpy=numpy)
    column = f64([[1.0], [2.0]])
    ec.check_gradients(op, [X, column], order=1 if numpy else 2, modes=["reverse", "forward"][: 2 - numpy])
    assert gradient(op, X, ec.cast(column, ec.float32))[1].dtype == ec.float32


def test_broadcasting_with_a_loop_that_moves_its_pointers():
    rows = np.linspace(1, 2, 5)[:, None]
    assert_allclose(ec.custom_op(scipy.special.beta)(X, rows), scipy.special.beta(X.numpy(), rows))


def test_numeric_grad_and_rules_for_several_outputs():
    ec.check_gradients(ec.custom_op(scipy.special.beta).numeric_grad(), [X, f64([[1.0], [2.0]])])
    ec.check_gradients(ec.custom_op(scipy.special.erf).numeric_grad(), [ec.constant([0.3 + 1j], ec.complex128)])
    sici = ec.custom_op(scipy.special.sici)
    sici.defgrad(lambda g, out, x: (g[0] * ec.sin(x) + g[1] * ec.cos(x)) / x)
    ec.check_gradients(sici, [X], order=2)


@pytest.mark.parametrize("x", [f64(-1), ec.constant([-1.0], ec.float16)])
def test_error_that_the_loop_sets(x):
    with scipy.special.errstate(all="raise"), pytest.raises(scipy.special.SpecialFunctionError, match="op gammaln"):
        ec.custom_op(scipy.special.gammaln)(x)


@pytest.mark.parametrize("dtype", ["float64", "float16"])
def test_a_loop_does_not_report_the_errors_of_an_earlier_op(dtype):
    op, x = ec.custom_op(scipy.special.expit), ec.constant([1.0], dtype)
    op(x)
    with scipy.special.errstate(all="raise"):
        assert f64(1) / f64(0) == np.inf
        assert_allclose(op(x), scipy.special.expit(1.0), rtol=1e-3)


def test_bad_operands():
    op = ec.custom_op(np.hypot)
    with pytest.raises(ValueError, match=r"do not broadcast \[Op:hypot\]"):
        op(X, X[:2])
    with pytest.raises(TypeError, match=r"no loop for \(complex128, complex128\)"):
        op(ec.constant(1j), 1.0)
    with pytest.raises(TypeError, match="no loop for .string"):
        op("a", "b")


def test_ufuncs_without_an_elementwise_numeric_loop():
    assert_array_equal(ec.custom_op(np.frompyfunc(lambda v: 2 * v, 1, 1))(X), 2 * X.numpy())
    assert_allclose(ec.custom_op(np.matmul)(X, X), X.numpy() @ X.numpy())


def test_numba():
    for signatures in ([], ["float64(float64)"]):
        op = ec.custom_op(numba.vectorize(signatures)(lambda v: v * v))
        op.defgrad(lambda g, out, x: 2 * g * x)
        assert op(ec.constant([3.0])).dtype == ec.float32
        ec.check_gradients(op, [X], order=2)
