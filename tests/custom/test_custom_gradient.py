import gc
import traceback
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose

import eagercy as ec
from tests.custom.derivatives import f64, gradient, second, tangent

X = f64(0.5)
T = np.tanh(0.5)


def test_rule_replaces_the_gradient_of_the_body():
    @ec.custom_gradient
    def op(x):
        """Words."""
        return x * x, lambda g: 7 * g

    assert (op(X).numpy(), gradient(op, X).numpy(), tangent(op, X).numpy()) == (0.25, 7, 7)
    assert (op.__name__, op.__doc__) == ("op", "Words.")


def test_returning_the_input_leaves_its_other_uses_alone():
    op = ec.custom_gradient(lambda x: (x, lambda g: -g))
    assert gradient(lambda x: op(x) + 3 * x, X).numpy() == 2


@pytest.mark.parametrize("through", ["output", "intermediate", "intermediate of the output"])
def test_second_order(through):
    @ec.custom_gradient
    def op(x):
        y = ec.numpy_func(np.tanh, [x], ec.float64)
        if through == "output":
            return y, lambda g: g * (1 - y * y)
        slope = 1 / ec.cosh(x) ** 2 if through == "intermediate" else 1 - y * y
        return y, lambda g: g * slope

    assert_allclose(second(op, X), -2 * T * (1 - T * T))
    ec.check_gradients(op, [X], order=3, modes="reverse")
    if through != "intermediate of the output":
        ec.check_gradients(op, [X], order=3)


def test_rule_that_is_itself_custom():
    @ec.custom_gradient
    def slope(x):
        return 2 * x, lambda g: 7 * g

    op = ec.custom_gradient(lambda x: (x * x, lambda g: g * slope(x)))
    assert second(op, X).numpy() == tangent(lambda x: gradient(op, x), X).numpy() == 7


def test_several_outputs_some_unused_repeated_or_integer():
    @ec.custom_gradient
    def op(x):
        y = 2 * x
        return {"a": y, "b": y, "n": ec.constant(1), "z": None}, lambda a, b, n: 10 * a + 100 * b

    assert gradient(lambda x: op(x)["b"], X).numpy() == 100
    assert tangent(lambda x: op(x)["a"], X).numpy() == 10
    assert op(X)["z"] is None


@pytest.mark.parametrize("flat", [False, True])
def test_nested_and_plain_arguments(flat):
    @ec.custom_gradient
    def op(pair, label, p):
        def rule(g):
            return [g, 2 * g, None, 3 * g] if flat else ((g, 2 * g), None, {"w": 3 * g})

        return pair[0] + pair[1] + p["w"], rule

    assert [g.numpy() for g in gradient(lambda a, b, c: op([a, b], "label", {"w": c}), X, X + 1, X + 2)] == [1, 2, 3]


def test_keyword_arguments():
    scaled = ec.custom_gradient(lambda x, scale=1.0: (x * scale, lambda g: g * scale))
    assert gradient(lambda x: scaled(x, scale=3.0), X).numpy() == 3
    assert gradient(lambda x: scaled(x, scale=f64(3)), X).numpy() == 3
    with pytest.raises(LookupError, match="keyword argument 'scale'"):
        gradient(lambda x: scaled(X + 1, scale=x), X)
    both = ec.custom_gradient(lambda x, y=2.0: (x * y, lambda g: (g * y, g * x)))
    assert [g.numpy() for g in gradient(lambda x, y: both(y=y, x=x), X, f64(3))] == [3, 0.5]


def test_variables_read_inside():
    w, b, frozen = (ec.Variable(v, trainable=v < 5, dtype=ec.float64) for v in (2.0, 3.0, 5.0))

    @ec.custom_gradient
    def op(x):
        def rule(g, variables):
            assert [id(v) for v in variables] == [id(w), id(b)]
            return g, [10 * g, 20 * g]

        return b + w * x * frozen, rule

    with ec.GradientTape() as tape:
        y = op(X)
    assert [g.numpy() for g in tape.gradient(y, [w, b])] == [10, 20]
    with ec.autodiff.ForwardAccumulator(b, f64(1)) as accumulator:
        assert accumulator.jvp(op(X)).numpy() == 20
    with pytest.raises(TypeError, match="keyword `variables`"):
        ec.custom_gradient(lambda x: (w * x, lambda g: g))(X)


def test_rule_may_answer_for_no_variables():
    op = ec.custom_gradient(lambda x: (x * x, lambda g, variables=None: (7 * g, [])))
    assert [gradient(op, X).numpy(), tangent(op, X).numpy(), gradient(lambda x: op(x=x), X).numpy()] == [7, 7, 7]


def test_variable_as_an_argument_is_an_input():
    w = ec.Variable(2.0)
    with ec.GradientTape() as tape:
        y = ec.custom_gradient(lambda v: (v * v, lambda g: 7 * g))(w)
    assert tape.gradient(y, w).numpy() == 7


def test_method():
    class Layer:
        @ec.custom_gradient
        def apply(self, x):
            return x * x, lambda g: 7 * g

    assert gradient(Layer().apply, X).numpy() == 7


@pytest.mark.parametrize("derivative", [gradient, tangent])
def test_closing_over_a_tracked_tensor_is_an_error_only_if_its_gradient_is_wanted(derivative):
    def scale(x, c):
        return ec.custom_gradient(lambda v: (v * c, lambda g: g * c))(x)

    with pytest.raises(LookupError, match="closes over"):
        derivative(lambda c: scale(f64(2), c), X)
    assert derivative(lambda x: scale(x, ec.stop_gradient(x)), X).numpy() == 0.5
    with ec.GradientTape() as tape:
        tape.watch([X, c := f64(3)])
        y = scale(X, c)
    assert tape.gradient(y, X).numpy() == 3


@pytest.mark.parametrize("where", ["body", "rule"])
def test_slope_from_numpy_is_first_order(where):
    @ec.custom_gradient
    def op(x):
        slope = np.cos(np.asarray(x))
        return np.sin(np.asarray(x)), lambda g: g * (slope if where == "body" else np.cos(x.numpy()))

    assert_allclose([gradient(op, X), tangent(op, X)], np.cos(0.5))
    for outer in (gradient, tangent):
        for inner in (gradient, tangent):
            with pytest.raises(LookupError, match="first order"):
                outer(lambda x: inner(lambda v: v * op(v), x), X)  # noqa: B023


def test_rule_that_reads_its_gradient_has_no_forward_mode():
    op = ec.custom_gradient(lambda x: (2 * x, lambda g: 2 * g.numpy()))
    assert gradient(op, X).numpy() == 2
    with pytest.raises(LookupError, match="reverse mode only"):
        tangent(op, X)


def test_logging_in_body_and_rule_keeps_higher_orders():
    log = []

    @ec.custom_gradient
    def op(x):
        log.append(x.numpy())
        return x * x * x, lambda g: log.append(float(g)) or 3.0 * g * x * x

    assert second(op, X).numpy() == tangent(lambda x: tangent(op, x), X).numpy() == 3


@pytest.mark.parametrize(
    ("rule", "error", "pattern"),
    [
        (lambda g: g, ValueError, "1 gradients for 2 inputs"),
        (lambda g: (g, ec.ones([2], ec.float64)), ValueError, r"input 1 has shape \(2,\)"),
        (lambda g: (ec.cast(g, ec.float32), g), TypeError, "input 0 has dtype float32"),
    ],
)
def test_results_of_a_rule_are_checked(rule, error, pattern):
    @ec.custom_gradient
    def plus(a, b):
        return a + b, rule

    with pytest.raises(error, match=pattern + r".*\[Op:plus\]"):
        gradient(plus, X, X + 1)


def test_body_must_return_a_pair():
    with pytest.raises(TypeError, match="result and a gradient function"):
        ec.custom_gradient(lambda x: x)(X)


def test_exceptions_keep_type_and_traceback_and_leave_the_tape_usable():
    failures = [KeyError("rule"), KeyError("body")]

    @ec.custom_gradient
    def op(x):
        def fragile(g):
            if failures:
                raise failures.pop()
            return 7 * g

        if len(failures) == 2:
            raise failures.pop()
        return x * x, fragile

    with ec.GradientTape() as tape:
        tape.watch(X)
        with pytest.raises(KeyError, match="body"):
            op(X)
        y = op(X)
    with pytest.raises(KeyError, match="rule of op") as caught:
        tape.gradient(y, X)
    assert traceback.extract_tb(caught.tb)[-1].name == "fragile"
    assert tape.gradient(y, X).numpy() == 7


def test_nothing_outlives_the_tape():
    rules = []

    @ec.custom_gradient
    def op(x):
        y = ec.exp(x)
        half = y / 2

        def rule(g):
            return g * (y / 2 + half)

        rules.append(weakref.ref(rule))
        return y, rule

    second(op, X)
    gc.collect()
    before = ec.debugging.live_tensors()
    assert_allclose(second(op, X), np.exp(0.5))
    with ec.GradientTape() as tape:
        tape.watch(X)
        op(X)
    del tape
    gc.collect()
    assert ec.debugging.live_tensors() == before
    assert not any(rule() for rule in rules)


@ec.custom_gradient
def exp_by_its_own_tape(x):
    with ec.GradientTape(persistent=True) as tape:
        tape.watch(x)
        y = ec.exp(2 * x)
        unused = y * y
    return y, lambda g: tape.gradient([y, unused], x, [g, ec.zeros_like(g)])


@pytest.mark.parametrize(
    "slope",
    [
        ec.grad,
        ec.jacfwd,
        lambda f: ec.function(ec.grad(f)),
        lambda f: ec.grad(ec.function(f)),
        lambda f: ec.function(ec.jacfwd(f), jit_compile=True),
    ],
)
def test_a_rule_may_ask_the_tape_of_its_own_function(slope):
    x = ec.constant(0.5, "float64")
    assert float(slope(exp_by_its_own_tape)(x)) == pytest.approx(2 * np.e)
    assert float(ec.grad(slope(exp_by_its_own_tape))(x)) == pytest.approx(4 * np.e)


def test_the_tape_of_a_rule_serves_only_inside_its_vmap():
    x = ec.constant([0.5], "float64")
    assert ec.vmap(ec.grad(exp_by_its_own_tape))(x).item() == pytest.approx(2 * np.e)
    with pytest.raises(ec.errors.InvalidArgumentError, match="vmap"):
        ec.grad(lambda x: ec.vmap(exp_by_its_own_tape)(x)[0])(x)


def test_a_rule_that_holds_its_own_tape_is_freed():
    ec.grad(exp_by_its_own_tape)(1.0)
    gc.collect()
    warm = ec.debugging.live_tensors()
    for _ in range(20):
        ec.grad(exp_by_its_own_tape)(1.0)
    gc.collect()
    assert ec.debugging.live_tensors() == warm
