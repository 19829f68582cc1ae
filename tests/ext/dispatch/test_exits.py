"""A tracked value that leaves for Python or NumPy is never lost in silence."""

import cmath
import math
import tracemalloc
import warnings

import numpy as np
import pytest
import scipy.integrate

import eagercy as ec
from eagercy.errors import GradientWarning, ScalarWarning

X = np.float64(0.7)


def by_tape(f):
    def slope(x):
        v = ec.Variable(x)
        with ec.GradientTape() as tape:
            y = f(v)
        return tape.gradient(y, v)

    return slope


def forward(f):
    return lambda x: ec.jvp(f, [x], [1.0])[1]


def pulled_back(f):
    return lambda x: ec.vjp(f, x)[1](1.0)[0]


def recomputed(f):
    return ec.grad(ec.recompute_grad(f))


TRANSFORMS = [ec.grad, ec.jacobian, forward, pulled_back]
each_transform = pytest.mark.parametrize("slope", TRANSFORMS)
each_way = pytest.mark.parametrize("slope", [*TRANSFORMS, by_tape, ec.hessian, recomputed])


def stored(x):
    array = np.zeros(1)
    array[0] = x
    return array[0]


EXITS = [
    (lambda x: float(x), ScalarWarning),
    (lambda x: math.sin(x), ScalarWarning),
    (lambda x: cmath.exp(x).real, ScalarWarning),
    (lambda x: scipy.integrate.quad(np.sin, 0, x)[0], ScalarWarning),
    (lambda x: np.asarray(x) * 2, GradientWarning),
    (stored, GradientWarning),
]
each_exit = pytest.mark.parametrize(("leave", "category"), EXITS)


@each_way
@each_exit
def test_a_partial_loss_warns_at_the_line_of_the_exit(slope, leave, category):
    with pytest.warns(category, match="differentiable") as caught:
        slope(lambda x: x * x * leave(x))(X)
    lines = {line for _, _, line in leave.__code__.co_lines()}
    assert all(w.category is category and w.filename == __file__ and w.lineno in lines for w in caught)


def test_a_program_that_made_gradient_warnings_errors_still_runs():
    assert not issubclass(ScalarWarning, GradientWarning)


@each_transform
@each_exit
def test_a_total_loss_is_an_error(slope, leave, category):
    with pytest.warns(category), pytest.raises(LookupError, match=r"whole gradient.*test_exits\.py:\d+"):
        slope(leave)(X)


@each_transform
@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda x: math.exp(x), 1e-12),
        (lambda x: math.exp(-((x / 1e-9) ** 2)), np.float64(1e-9)),
        (lambda x: 1e9 + float(x), 1.0),
        (lambda x: math.floor(x) + float(x), 2.0),
        (lambda x: math.sqrt(x), 0.0),
    ],
)
def test_a_difference_is_not_fooled_by_scale_or_edges(slope, f, x):
    with pytest.warns(ScalarWarning), pytest.raises(LookupError):
        slope(f)(x)


@each_transform
@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda x: float(math.floor(x)), 2.5),
        (lambda x: float(math.floor(x)), 2.0),
        (lambda x: math.cos(x), 0.0),
        (lambda x: float(x) ** 3, np.float64(0)),
        (lambda x: math.copysign(1, x), -3.0),
    ],
)
def test_a_slope_that_really_is_zero_is_returned(slope, f, x):
    with pytest.warns(ScalarWarning):
        assert slope(f)(x).item() == 0


def test_a_lost_gradient_is_found_among_nested_and_complex_arguments():
    arguments = {"n": 3, "a": np.ones(2), "z": 1 + 1j}
    with pytest.warns(ScalarWarning), pytest.raises(LookupError):
        ec.grad(lambda p: complex(p["z"]).imag, allow_int=True)(arguments)


@each_way
@pytest.mark.parametrize(
    "read",
    [lambda x: x.numpy(), lambda x: x.item(), lambda x: x.tolist(), lambda x: f"{x:.2f}", lambda x: bool(x > 0), int],
)
def test_explicit_reads_are_silent(slope, read):
    def f(x):
        read(x)
        float(ec.stop_gradient(x))
        return x * x

    assert slope(f)(X).item() in (2 * X, 2)


def test_a_result_from_an_explicit_read_has_no_slope():
    assert ec.grad(lambda x: x.item() ** 2)(X).item() == 0


@pytest.mark.parametrize("slope", [*TRANSFORMS, by_tape, ec.hessian, lambda f: forward(ec.grad(f))])
def test_logging_the_target_is_silent(slope):
    log = []

    def f(x):
        loss = x * x
        log.append(float(loss))
        return loss

    assert slope(f)(X).item() in (2 * X, 2)
    assert log == [X * X]


def test_a_read_that_came_after_the_target_cannot_have_gone_into_it():
    v = ec.Variable(2.0)
    with ec.GradientTape(persistent=True) as tape:
        first = v * v
        logged = float(first / 2)
        second = first * logged
        third = v * 3
    assert tape.gradient(first, v).item() == 4
    with pytest.warns(ScalarWarning) as caught:
        tape.jacobian(ec.stack([second, third]), v)
        tape.gradient(second, v)
    assert len(caught) == 1


def test_several_targets_may_each_be_logged():
    v = ec.Variable(2.0)
    with ec.GradientTape() as tape:
        losses = []
        for power in (2, 3):
            losses.append(v**power)
            float(losses[-1])
    assert tape.gradient(losses, v).item() == 16


def test_nothing_warns_until_a_gradient_is_taken_or_after_a_reset():
    v = ec.Variable(2.0)
    with ec.GradientTape() as tape:
        math.sin(v)
        tape.reset()
        with tape.stop_recording():
            math.sin(v)
        y = v * v
    assert tape.gradient(y, v).item() == 4


def test_a_warning_that_is_an_error_leaves_the_tape_usable():
    v = ec.Variable(2.0)
    with ec.GradientTape() as tape:
        y = v * float(v)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.filterwarnings("error", category=ScalarWarning, module=__name__)
        with pytest.raises(ScalarWarning):
            tape.gradient(y, v)
    with pytest.warns(ScalarWarning):
        assert tape.gradient(y, v).item() == 2


def test_many_reads_on_one_line_take_bounded_memory():
    v = ec.Variable(2.0)
    with ec.GradientTape():
        tracemalloc.start()
        for _ in range(20_000):
            float(v * v)
        grown = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    assert grown < 100_000


@pytest.mark.parametrize("slope", [ec.grad, forward])
@pytest.mark.parametrize(("leave", "category"), [(math.sin, ScalarWarning), (np.asarray, GradientWarning)])
def test_an_exit_while_tracing_warns(slope, leave, category):
    with pytest.warns(category):
        slope(lambda w: w * ec.function(lambda x: x * leave(w))(X))(X)


@each_exit
def test_a_rule_answers_for_the_exits_of_its_function(leave, category):
    @ec.custom_gradient
    def f(x):
        return ec.constant(leave(x), x.dtype), lambda g: 5 * g

    assert ec.grad(f)(X).item() == 5


@each_exit
def test_a_rule_does_not_answer_for_a_tape_inside_its_function(leave, category):
    @ec.custom_gradient
    def f(x):
        return ec.grad(lambda y: y * leave(y))(x), lambda g: g

    with pytest.warns(category):
        f(ec.constant(X))


def test_a_variable_that_is_its_own_target_has_slope_one():
    v, other, frozen = ec.Variable([1.0, 2.0]), ec.Variable(3.0), ec.Variable(1.0, trainable=False)
    with ec.GradientTape(persistent=True) as tape:
        square = other * other
    assert [g.tolist() for g in tape.gradient([v, square, other], [v, other])] == [[1, 1], 7]
    assert tape.jacobian(v, v).tolist() == [[1, 0], [0, 1]]
    assert tape.gradient(v, other) is tape.gradient(frozen, frozen) is None
    with ec.GradientTape(watch_accessed_variables=False) as tape:
        pass
    assert tape.gradient(v, v) is None


def test_a_variable_is_its_own_target_in_a_trace():
    v = ec.Variable(3.0)

    @ec.function
    def slope():
        with ec.GradientTape() as tape:
            pass
        return tape.gradient(v, v)

    assert slope().item() == 1
