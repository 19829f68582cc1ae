import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import eagercy as ec
from tests.custom.derivatives import f64, gradient, second, tangent

X = f64([0.3, -1.2, 2.0])


@pytest.fixture(params=["tensors", "arrays"])
def softclip(request):
    module = np if request.param == "arrays" else ec

    @ec.custom_op(numpy=module is np)
    def softclip(x, *, limit=1.0):
        return limit * module.tanh(x / limit)

    return softclip


def slope(g, out, x, *, limit):
    return g * (1 - (out / limit) ** 2)


def test_attributes_and_one_rule_for_every_order(softclip):
    assert softclip.defgrad(slope) is slope
    assert_allclose(softclip(X, limit=2.0), 2 * np.tanh(X.numpy() / 2))
    assert_array_equal(ec.execute("softclip", X, limit=2.0), softclip(x=X, limit=2.0))
    assert_array_equal(ec.execute("softclip", X), softclip(X))
    ec.check_gradients(softclip, [X], order=2)
    ec.check_gradients(lambda x: softclip(x, limit=2.0), [X], order=2)


def test_bad_calls(softclip):
    for call, pattern in [
        (lambda: softclip(), "inputs"),
        (lambda: softclip(X, X), "inputs"),
        (lambda: softclip(X, limt=2), "no attribute 'limt'"),
        (lambda: softclip(X, limit=ec.Variable(1.0)), "positional"),
        (lambda: softclip(object()), "convert"),
    ]:
        with pytest.raises(TypeError, match=pattern + r".*\[Op:softclip\]"):
            call()
    with pytest.raises(ec.errors.AlreadyExistsError):
        ec.custom_op(np.add, name="Add")


def test_without_a_rule():
    ec.check_gradients(ec.custom_op(ec.sin), [X], order=2)
    for op in (
        ec.custom_op(lambda x: np.sin(x), numpy=True, name="Bare"),
        ec.custom_op(lambda x: x.numpy(), name="Bare"),
    ):
        with pytest.raises(LookupError, match=r"Bare at .*defgrad"):
            gradient(op, X)


def test_not_differentiable(softclip):
    assert_array_equal(gradient(lambda x: x + softclip.not_differentiable()(x), X), [1, 1, 1])


def test_jvp_alone_gives_both_modes(softclip):
    softclip.defjvp(lambda tangents, out, x: tangents[0] * (1 - out * out))
    ec.check_gradients(softclip, [X], order=2)


def test_each_mode_uses_its_own_rule(softclip):
    softclip.defgrad(lambda g, out, x: 2 * g)
    softclip.defjvp(lambda tangents, out, x: 3 * tangents[0])
    assert (gradient(softclip, X).tolist(), tangent(softclip, X).tolist()) == ([2] * 3, [3] * 3)


def test_numpy_rule_is_first_order(softclip):
    @softclip.defgrad(numpy=True)
    def _(g, out, x, *, limit):
        assert isinstance(g, np.ndarray) and x.flags.writeable
        return slope(g, out, x, limit=limit)

    ec.check_gradients(softclip, [X], modes="reverse")
    for derivative in (second, tangent):
        with pytest.raises(LookupError, match="softclip is NumPy code"):
            derivative(softclip, X)
    with pytest.raises(ec.errors.GradientCheckError, match=r"(?s)first order.*modes=\['reverse'\]"):
        ec.check_gradients(softclip, [X])
    softclip.defjvp(lambda tangents, out, x: tangents[0] * (1 - out * out), numpy=True)
    ec.check_gradients(softclip, [X])
    with pytest.raises(LookupError, match="order=1"):
        ec.check_gradients(softclip, [X], order=2)


@pytest.mark.parametrize("numpy", [False, True])
@pytest.mark.parametrize(
    ("rule", "pattern"),
    [
        (lambda g, out, x: (g, g), "2 gradients for 1 inputs"),
        (lambda g, out, x: g[:2], "input 0 has shape"),
        (lambda g, out, x: g * 1j, "input 0 has dtype complex128"),
    ],
)
def test_results_of_a_rule_are_checked(softclip, rule, pattern, numpy):
    softclip.defgrad(rule, numpy=numpy)
    with pytest.raises(ValueError, match=pattern + r".*\[Op:softclip\]"):
        gradient(softclip, X)


@pytest.mark.parametrize("how", ["ops", "numpy", "numeric"])
def test_several_outputs_and_integer_operands(how):
    @ec.custom_op(numpy=True)
    def spread(x, shift, y):
        return x * y, np.argmax(x), np.roll(x, shift).sum()

    if how == "numeric":
        spread.numeric_grad()
    else:
        spread.defgrad(lambda g, out, x, shift, y: (g[0] * y + g[2], None, g[0] * x), numpy=how == "numpy")
    assert spread(X, ec.constant(1), X)[1].numpy() == 2
    modes = ["reverse"] if how == "numpy" else ["reverse", "forward"]
    ec.check_gradients(spread, [X, ec.constant(1), X + 1], order=2 if how == "ops" else 1, modes=modes)


@pytest.mark.parametrize("x", [X, ec.cast(X, ec.float32), ec.constant([0.3 + 1j, 2 - 0.5j], ec.complex128)])
def test_numeric_grad(x):
    op = ec.custom_op(lambda v: np.cumsum(np.sin(v) * np.abs(v)), numpy=True).numeric_grad()
    ec.check_gradients(op, [x])
    with pytest.raises(LookupError, match="first order"):
        second(op, x)


def test_operands():
    op = ec.custom_op(lambda *values: values, numpy=True)
    results = op(ec.Variable(X), 2, [0.5], [1], np.float32(1))
    assert [y.dtype.name for y in results] == ["float64", "float64", "float64", "int32", "float32"]
    assert ec.custom_op(lambda x: float(x.sum()), numpy=True)(X).dtype == ec.float64
    assert_array_equal(ec.custom_op(np.cumsum, numpy=True)(ec.ones([2, 2]), axis=1), [[1, 2], [1, 2]])


def test_results_are_copied_and_inputs_may_be_written_to():
    kept = np.ones(30)
    y = ec.custom_op(lambda x: kept, numpy=True)(X)
    kept[:] = 0
    assert y.numpy().all()
    op = ec.custom_op(lambda x: np.exp(x, out=x), numpy=True)
    op.defgrad(lambda g, out, x: (x.fill(0), np.multiply(g, out, out=out))[1], numpy=True)
    ec.check_gradients(op.numeric_grad(), [X], order=2)
    assert X.tolist() == [0.3, -1.2, 2.0]


def test_rule_cannot_drop_a_variable_that_the_op_closes_over():
    w = ec.Variable(2.0, dtype=ec.float64)
    op = ec.custom_op(lambda x: x * w)
    op.defgrad(lambda g, out, x: g * w)
    with ec.GradientTape(persistent=True) as tape:
        tape.watch(X)
        y = op(X)
    assert tape.gradient(y, X).tolist() == [2, 2, 2]
    with pytest.raises(LookupError, match="closes over"):
        tape.gradient(y, w)


def test_tapes_keep_the_op_and_rule_that_they_recorded():
    def define(factor):
        op = ec.custom_op(lambda x: factor * x, numpy=True, name="Again")
        op.defgrad(lambda g, out, x: factor * g)
        return op

    with ec.GradientTape() as tape:
        tape.watch(X)
        first = define(2)
        y = ec.execute("Again", X)
        first.defgrad(lambda g, out, x: 100 * g)
        define(3)
        y += ec.execute("Again", X)
    assert tape.gradient(y, X).tolist() == [5, 5, 5]


def test_register_op():
    op = ec.register_op(
        "Scale",
        inputs=["x: T"],
        outputs=["y: T"],
        attrs=["T: {floating}", "by: float = 2.0"],
        kernel=lambda x, by: x * by,
        numpy=True,
        grad=lambda g, out, x, by: g * by,
    )
    assert_allclose(ec.raw_ops.Scale(x=X, by=3.0), 3 * X.numpy())
    ec.check_gradients(op, [X], order=2)
