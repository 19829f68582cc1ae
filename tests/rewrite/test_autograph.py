"""`function(autograph=True)` gives what the function gives eagerly, with one trace for all values."""

import contextlib
import functools
import itertools
import logging
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import eagercy as ec
from tests.differentiable.checks import size_of

POINTS = (-2.0, 0.25, 0.75, 1.5, 7.0)
CASES = []


def case(function):
    CASES.append(function)
    return function


@case
def chain_of_branches(x):
    if x < 0:
        y = -x
    elif x < 1:
        y = 0
    elif x < 2:
        y = 0.1
    else:
        y = x * x
    return y * x


@case
def early_returns(x):
    if x < 0:
        return x**3
    y = x + 1
    if y > 2:
        if y > 5:
            return 1.0
        y = y * x
    return y * y


@case
def break_continue_and_else(x):
    for i in range(6):
        if x > 5:
            break
        if x < 0.5:
            x = x + 0.3
            continue
        x = x * 1.2 + i
    else:
        x = -x
    return x


@case
def return_from_nested_loops(x):
    while x < 50:
        for _ in range(3):
            x = x * x + 1.1
            if x > 20:
                return 1 / x
    return x


@case
def endless_loop(x):
    while True:
        x = 0.5 * x
        if abs(x) < 0.1:
            return x


@case
def counting_without_end(x):
    for n in itertools.count(1):
        x = x + 1 / n
        if x > 1:
            break
    return x * n


@case
def boolean_operators(x):
    if (x > 0 and not x > 1) or x > 5:
        x = x * 3
    return x * x if 0.5 < x <= 2 else (x - 7.0 or 2.0)


@case
def walrus_in_a_test(x):
    while (half := x / 2) > 0.2:
        x = half
        if x < 0.5:
            break
    return x + half


@case
def traced_range(x):
    total = 0.0
    for i in range(1, ec.cast(x * x, ec.int32), 2):
        total += x / i
    return total + x


@case
def rows_of_a_tensor(x):
    total = x
    for i, (a, b) in enumerate(zip(ec.range(200.0) * x, range(5, 400), strict=False), 3):
        total = 0.5 * total + ec.sin(a / 100) * i / b
    return total


@case
def closures_and_nonlocals(x):
    count = 0.0

    def bump(amount):
        nonlocal count
        if amount > 1:
            count += amount

    while x > 0.3:
        bump(x)
        x = x / 2
    return count + x


@case
def containers(x):
    state, pair = {"a": x, "n": 0}, [x, (1.0, "tag")]
    while state["a"] < 5:
        state["a"] = state["a"] * state["a"] + 1
        state["n"] += 1
        pair = [pair[1][0], (pair[0] * x, "tag")]
    return state["a"] * state["n"] + pair[0]


class Base:
    def scaled(self, x):
        return 2 * x if x > 1 else x


class Derived(Base):
    def __init__(self):
        self.__total = 0.0

    def scaled(self, x):
        if x > 0:
            self.__total += super().scaled(x)
        return self.__total + x


@case
def methods(x):
    return Derived().scaled(x)


@case
def tensor_array(x):
    values = ec.TensorArray(ec.float32, size=0, dynamic_size=True).write(0, x)
    while x < 3:
        x = x + 1
        if x > 0:
            values = values.write(values.size(), x * x)
    return ec.reduce_sum(values.stack())


@case
def growing_tensor(x):
    values = x[None]
    while ec.reduce_sum(values * values) < 9:
        values = ec.concat([values, values[-1:] + 1], 0)
    return ec.reduce_sum(values**2)


@case
def blocks_with_jumps(x):
    for _ in range(3):
        with contextlib.nullcontext():
            try:
                if x > 2:
                    break
            except KeyError:
                x = x * 0
            else:
                x = x * 2
            finally:
                x = x + 0.1
    return x


@case
def functions_given_to_transforms(x):
    def inner(y):
        return y**3 if y > 1 else y * x

    folded = ec.foldl(lambda total, y: total + (y if y > x else -y * x), ec.constant([0.5, 1.0]), 0.0)
    return ec.grad(inner)(x) + ec.reduce_sum(ec.vmap(inner)(ec.stack([x, 2 * x]))) + folded


@case
def partials_and_callbacks(x):
    clipped = functools.partial(lambda top, y: top if y > top else y, 1.0)
    return sum(map(clipped, [x, 2 * x]))


@pytest.mark.parametrize("function", CASES, ids=lambda f: f.__name__)
def test_values_and_gradients_are_those_of_eager_code(function):
    both = ec.value_and_grad(function)
    traced = ec.function(both, autograph=True)
    for x in map(ec.constant, POINTS):
        if function is functions_given_to_transforms:
            with pytest.raises(TypeError, match="vmap"):
                both(x)
            value = float(x) ** 2 * 3 if x > 1 else float(x)
            value += sum(y**3 if y > 1 else y * float(x) for y in (float(x), 2 * float(x)))
            assert_allclose(traced(x)[0], value + sum(y if y > x else -y * float(x) for y in (0.5, 1)), rtol=1e-5)
        else:
            assert_allclose(traced(x), both(x), rtol=2e-5, atol=1e-6)
    assert traced.trace_count == 1


@pytest.mark.parametrize(
    ("function", "jit_compile"),
    [(early_returns, True), (break_continue_and_else, None), (return_from_nested_loops, None)],
)
def test_every_transform_goes_through(function, jit_compile):
    def everything(x):
        return ec.jvp(function, [x], [ec.ones_like(x)])[1], ec.grad(ec.grad(function))(x)

    points = np.array(POINTS)
    batched = ec.function(ec.vmap(everything), autograph=True, jit_compile=jit_compile)
    assert_allclose(np.transpose(batched(points)), [everything(ec.constant(x)) for x in points])


def test_without_autograph_a_branch_is_still_an_error():
    with pytest.raises(TypeError, match="has no value"):
        ec.function(early_returns)(ec.constant(1.0))


def test_the_decorator_form_and_methods():
    class Model:
        @ec.function(autograph=True)
        def __call__(self, x):
            return x if x > 0 else -x

    assert [float(Model()(ec.constant(x))) for x in (2.0, -3.0)] == [2, 3]


def test_a_long_range_stays_a_loop_and_its_counters_keep_their_values():
    @ec.function(autograph=True)
    def decay(x):
        count, time = 0, 0.0
        for i in range(5000):
            x = ec.multiply(x, 0.999) + 1e-6 * i * ec.exp(-ec.reduce_sum(x))
            count += 1
            time += 0.1
        assert (type(count), count, i, time) == (int, 5000, 4999, sum([0.1] * 5000, np.float64(0)))
        return x

    x = ec.constant(1.0, ec.float64)
    assert size_of(decay, x) < 50
    assert_allclose(decay(x), decay.__wrapped__(x), rtol=1e-12)


def appends(x, log):
    for i in range(300):
        x = x + 1
        log.append(i)
    return x


def prints(x, log):
    for i in range(300):
        x = x + 1
        print(i, file=sys.stderr)
    return x


def draws(x, log):
    generator = np.random.default_rng(0)
    for _ in range(300):
        x = x + generator.normal()
    return x


def fills_a_dict(x, log):
    found = {}
    for i in range(300):
        found[i] = x = x + 1
    return found[7]


def takes_from_an_iterator(x, log):
    numbers = iter(range(300))
    for _ in range(300):
        x = x + next(numbers)
    return x


def indexes_a_list(x, log):
    layers = [ec.sin, ec.cos] * 150
    for i in range(300):
        x = layers[i](x)
    return x


def writes_to_numpy(x, log):
    seen = np.zeros(1)
    for _ in range(300):
        seen += 1
        x = x + float(seen[0])
    return x


def outgrows_integers(x, log):
    a, b = 0, 1
    for _ in range(300):
        a, b = b, a + b
        x = x + a / b
    return x


def catches(x, log):
    for i in range(300):
        try:
            x = x + [1.0, 2.0][i]
        except IndexError:
            x = x * 0.99
    return x


def asks_for_types(x, log):
    for i in range(300):
        x = x + isinstance(i, int)
    return x


def formats(x, log):
    for i in range(300):
        x = x + {"w7": 1.0}.get(f"w{i}", 0.0)
    for i in range(300):
        x = x + len("%s" % (i,))  # noqa: UP031
    for i in range(300):
        x = x + len(str(i))
    return x


def calls_python_ops(x, log):
    for i in range(300):
        x = x + ec.py_func(lambda y, i=i: (log.append(type(i)), y * 0)[1], [x], x.dtype)
    return x


def has_a_custom_gradient(x, log):
    @ec.custom_gradient
    def counted(y):
        log.append(None)
        return y + 1, lambda g: g

    for _ in range(300):
        x = counted(x)
    return x


def slices(x, log):
    values = ec.range(300.0)
    for i in range(300):
        x = x + values[:i].shape[0]
    return x


@pytest.mark.parametrize(
    "function",
    [
        *(appends, prints, draws, fills_a_dict, takes_from_an_iterator, indexes_a_list, writes_to_numpy),
        *(outgrows_integers, catches, asks_for_types, formats, calls_python_ops, has_a_custom_gradient, slices),
    ],
)
def test_a_loop_that_needs_python_on_each_turn_traces_as_before(function, capsys):
    results = []
    for autograph in (False, True):
        log = []
        value = ec.function(lambda x: function(x, log), autograph=autograph)(ec.constant(1.0))  # noqa: B023
        results.append((float(value), log, capsys.readouterr().err))
    assert results[0] == results[1]


def test_the_reason_for_unrolling_is_logged(caplog):
    with caplog.at_level(logging.DEBUG, "eagercy.loops"):
        ec.function(lambda x: appends(x, []), autograph=True)(ec.constant(1.0))
    assert "is unrolled" in caplog.text and "list.append" in caplog.text


def test_a_tape_can_be_asked_about_the_last_turn():
    def last_slope(x):
        with ec.GradientTape() as tape:
            tape.watch(x)
            for _ in range(300):
                before, x = x, ec.sin(x)
        return tape.gradient(x, before)

    x = ec.constant(1.0)
    assert_allclose(ec.function(last_slope, autograph=True)(x), last_slope(x), rtol=1e-5)


def test_code_with_no_source_traces_as_before():
    namespace = {}
    exec("def f(x):\n    for _ in range(3):\n        x = x * 2\n    return x", namespace)
    assert float(ec.function(namespace["f"], autograph=True)(ec.constant(1.0))) == 8
    assert float(ec.function(lambda x: namespace["f"](x), autograph=True)(ec.constant(1.0))) == 8


def test_generators_and_frames_mean_what_they_did():
    def powers(x):
        for _ in range(3):
            x = x * 2
            yield x

    def f(x):
        y = sum(powers(x))
        if y is not None:
            found = eval("y + x")
        return found, sorted(locals()) == ["f", "found", "powers", "x", "y"][1:]

    value, same = ec.function(f, autograph=True)(ec.constant(1.0))
    assert (float(value), bool(same)) == (15, True)


def test_variables_change_only_in_the_branch_that_runs():
    steps = ec.Variable(0)

    @ec.function(autograph=True)
    def halve(x):
        while x > 1:
            steps.assign_add(1)
            x /= 2
        if steps > 3:
            steps.assign(0)
        return x

    halve(ec.constant(8.0))
    assert int(steps) == 3
    halve(ec.constant(2.0))
    assert int(steps) == 0


total = 0.0


def test_a_global_is_state():
    def f(x):
        global total
        total = 0.0
        while x > 1:
            total += x
            x -= 1
        result, total = total, 0.0
        return result

    assert float(ec.function(f, autograph=True)(ec.constant(3.0))) == 5


def test_raise_and_assert_are_checked_on_each_run():
    @ec.function(autograph=True)
    def root(x):
        if x < 0:
            raise ValueError("negative")
        assert x < 100, "large"
        return ec.sqrt(x)

    assert float(root(ec.constant(4.0))) == 2
    with pytest.raises(ValueError, match="negative"):
        root(ec.constant(-1.0))
    with pytest.raises(AssertionError, match="large"):
        root(ec.constant(101.0))


def appends_in_a_branch(x):
    found = []
    if x > 0:
        found.append(x)  # Here.
    return len(found)


def differs_in_type(x):
    y = x
    if x > 0:  # Here.
        y = "text"
    return y


def differs_in_dtype(x):
    while x > 0:  # Here.
        x = ec.cast(x, ec.float64) - 1
    return x


def returns_nothing(x):
    if x > 0:  # Here.
        return x


def draws_in_a_loop(x):
    while x > 0:
        x = x - np.random.default_rng().random()  # Here.
    return x


def catches_what_one_branch_raises(x):
    try:
        if x > 0:  # Here.
            x = {}["key"]
    except KeyError:
        x = 0.0
    return x


def recurses(x):
    return x if x < 1 else recurses(x - 1)  # Here.


@pytest.mark.parametrize(
    ("function", "error", "text"),
    [
        (appends_in_a_branch, TypeError, "list.append would happen once"),
        (differs_in_type, TypeError, "`y` is 'text' or"),
        (differs_in_dtype, TypeError, "`x` must keep its dtype"),
        (returns_nothing, TypeError, "the result is .* or None"),
        (draws_in_a_loop, TypeError, "would happen once"),
        (catches_what_one_branch_raises, KeyError, "tracing the branch"),
        (recurses, TypeError, "calls itself"),
    ],
)
def test_what_cannot_be_staged_is_an_error_that_names_the_line(function, error, text):
    with open(__file__) as file:
        lines = list(enumerate(file, 1))[function.__code__.co_firstlineno - 1 :]
    line = next(number for number, content in lines if "# Here." in content)
    with pytest.raises(error, match=text) as caught:
        ec.function(function, autograph=True)(ec.constant(1.0))
    caught.match(f"test_autograph.py:{line}")
    assert ec.executing_eagerly()


def test_an_integer_that_outgrows_a_trace_is_an_error():
    @ec.function(autograph=True)
    def factorial(n):
        result, k = 1, 1
        while k <= n:
            result *= k
            k += 1
        return result

    assert int(factorial(ec.constant(10))) == 3628800
    with pytest.raises(OverflowError, match="make it a float"):
        factorial(ec.constant(20))


@pytest.mark.parametrize(
    ("start", "step"), [(0, lambda i: i * i * i), (2**31 - 50, lambda i: 1), (0, lambda i: (i > 3) + (i > 5))]
)
def test_a_sum_of_integers_is_pythons(start, step):
    def f(x):
        total = start
        for i in range(400):
            total, x = total + step(i), x * 0.999
        return x * float(total)

    assert float(ec.function(f, autograph=True)(ec.constant(1.0))) == pytest.approx(f(1.0), rel=1e-4)
