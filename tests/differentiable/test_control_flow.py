"""Branches and loops over mutable arrays, in traces and under `vmap`."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import eagercy as ec
from tests.differentiable.checks import check, size_of

POINTS = ([0.3, 1.2], [1.7, -0.4], [2.5, 2.1])
CASES, LONG = [], []


def case(function):
    CASES.append(function)
    return function


def long(function):
    LONG.append(function)
    return case(function)


@case
def writes_in_branches(p):
    a = np.ones(3)
    view = a[1:]
    if p[0] > 1:
        view *= p[1]
    else:
        a[0] = p[0] ** 2
    return a @ [1, 2, 3] + view[0]


@case
def chosen_and_then_written(p):
    a = p * 2
    if p[0] > 1:
        a = a + p**2
    a[0] = p[1] ** 3
    return a.sum()


@case
def swapped_in_a_branch(p):
    a, b = p * 1, p**2
    if p[0] > p[1]:
        a, b = b, a
    a += 1
    return a @ b


@case
def best_so_far(p):
    x, best, lowest = p.copy(), np.zeros(2), math.inf
    for _ in range(5):
        x[:] = np.cos(3 * x[::-1])
        if x.sum() < lowest:
            best, lowest = x.copy(), x.sum()
    return best @ p


@case
def traced_indices(p):
    table = np.arange(12.0).reshape(4, 3) ** 2
    i = int(p[0])
    row = table[i]
    row[np.argmax(p)] += p[1] ** 2
    return table.sum() + [1.5, 2.5, 4.0][i] * p[0] + np.arange(5.0)[math.floor(p[0]) + 1] * (p[0] - i)


@case
def builtins_on_traced_values(p):
    flag = any(x < 0 for x in p) or all(p > 2)
    return min(p) * max(p[0], 1, p[1]) + sorted([p[0] ** 2, p[1]])[0] + flag * p[0] + round(p[0] + 0.1) + abs(p[1])


@case
def python_numbers_do_not_widen(p):
    scale = 1.0
    while scale < p[0]:
        scale *= 2
    assert (np.ones(2, np.float32) * scale).dtype == np.float32
    return scale * p[1]


@case
def powers_of_a_counter(p):
    total, k = 0.0, 0
    while k < 31 * p[0]:
        total += (-1) ** k * p[1] ** 2 / 2**k
        k += 1
    return total


@long
def recurrence(p):
    x = np.zeros(500)
    for i in range(1, len(x)):
        x[i] = 0.5 * np.sin(x[i - 1] * p[0]) + p[1]
    return x.mean()


@long
def triangle(p):
    total = 0
    for i in range(25):
        for j in range(i + 1, 25):
            total += np.exp(-abs(p[0] * i - p[1] * j) / 10.1)
    return total


@long
def backwards_with_steps(p):
    x = np.linspace(0, 1, 400) * p[0]
    for i in range(len(x) - 2, 0, -3):
        x[i] += p[1] * x[i + 1] * (i % 2)
    for value in reversed(x[::2]):
        p = 0.9 * p + value
    return p.sum()


@long
def rotating_buffers(p):
    old, now, new = np.zeros(5), np.linspace(*p, 5), np.zeros(5)
    for _ in range(100):
        new[1:-1] = 1.6 * now[1:-1] - 0.9 * old[1:-1] + 0.1 * (now[2:] + now[:-2])
        old, now, new = now, new, old
    return now @ now + old.sum()


@long
def history_in_lists(p):
    y, t = p, 0.0
    ys, pairs = [y], []
    for _ in range(200):
        y, t = y + 0.01 * np.sin(y[::-1] + t), t + 0.01
        ys.append(y)
        pairs.append((t, y[0]))
    return np.array(ys)[::10].sum() + pairs[50][0] * pairs[70][1]


@long
def constant_condition(p):
    t, steps = 0.0, 0
    while t < 3:
        p = p - 0.01 * np.tanh(p * t)
        t, steps = t + 0.01, steps + 1
    return np.sum(np.ones(steps)) * p.sum()


@long
def moving_windows(p):
    x = np.ones(200)
    for i in range(2, 198):
        x[i : i + 2] += 0.1 * np.tanh(x[i - 2 : i] * p)
    return x.sum()


@long
def comprehensions(p):
    data = np.linspace(0, 1, 150)
    curve = np.array([math.exp(-p[0] * x) if x > p[1] / 3.1 else i * p[1] for i, x in enumerate(data)])
    pairs = sum(curve[i] * curve[j] for i in range(30) for j in range(i) if curve[j] > 0.11 if i != 7)
    return curve.mean() + pairs + sum([sum(x * y for y in p) for x in data])


@long
def thinned_history(p):
    y, kept, odd, never = p, [], [], []
    for i in range(400):
        y = y + 0.01 * np.cos(y[::-1])
        if i >= 50 and not (i + 1) % 10:
            kept.append(y)
        elif i % 2:
            odd.append(y[0])
        if i > 1000:
            never.append(y)
        if i == 7 or i == 333:
            odd.append(y[1] * i)
    return (np.array(kept) ** 2).sum() + odd[4] * odd[-2] + len(odd) + len(never)


@case
def counts_what_it_appends(p):
    xs = [p[0]]
    for _ in range(60):
        xs.append(np.sin(xs[-1]) + (lambda *all: len(all))(*xs) * p[1])
    return xs[-1]


@case
def draws_from_scipy(p):
    from scipy.stats import norm, qmc

    points, generator, total = qmc.Halton(2, seed=0), np.random.default_rng(0), 0.0
    for _ in range(40):
        total += np.sin(points.random()[0] @ p) ** 2
    for _ in range(40):
        total += np.sin(norm.rvs(size=2, random_state=generator) @ p) ** 2
    return total


@case
def late_binding(p):
    functions, sum = [lambda: i for i in range(3)], np.prod  # noqa: B023
    return functions[0]() * sum([x for x in p])  # noqa: C416


@case
def appends_what_it_then_writes(p):
    y, ys = p.copy(), []
    for _ in range(60):
        y += 0.01 * np.sin(y)
        ys.append(y)
    return np.sum(ys)


@case
def reads_what_it_appends(p):
    xs = [p[0], p[1]]
    for i in range(80):
        xs.append(np.sin(xs[-2] + xs[i]) / len(xs))
    return sum(xs)


@case
def writes_under_another_name(p):
    first = u = p * 1
    v = np.zeros(2)
    for _ in range(61):
        v[:] = np.sin(u) + 0.01 * first
        u, v = v, u
    return u.sum()


@case
def large_integers(p):
    total, factorial = 0.0, 1
    for k in range(1, 70):
        factorial *= k
        total += p[0] ** k / float(factorial)
    return total


@pytest.mark.parametrize("way", ["eager", "traced", "batched"])
@pytest.mark.parametrize("function", CASES, ids=lambda f: f.__name__)
def test_each_way_gives_numpys_result(function, way):
    both = check(function, *POINTS[: 3 if way == "traced" else 1], way=way)
    if way == "traced":
        assert both.trace_count == 1
        assert function not in LONG or size_of(both, np.zeros(2)) < 600


@pytest.mark.parametrize("function", [writes_in_branches, best_so_far, traced_indices, powers_of_a_counter])
def test_each_example_takes_its_own_path(function):
    both = ec.value_and_grad(ec.differentiable(function))
    expected = [both(np.array(point)) for point in POINTS]
    for batched in (ec.vmap(both), ec.function(ec.vmap(both))):
        values, gradients = batched(np.array(POINTS))
        assert_allclose(values, [value for value, _ in expected])
        assert_allclose(gradients, [gradient for _, gradient in expected])
    summed = ec.grad(lambda points: ec.reduce_sum(ec.vmap(ec.differentiable(function))(points)))
    assert_allclose(summed(np.array(POINTS)), [gradient for _, gradient in expected])
    nested = ec.vmap(ec.vmap(both))(np.array([POINTS, POINTS[::-1]]))[1]
    assert_allclose(nested[1, ::-1], [gradient for _, gradient in expected])


@pytest.mark.parametrize("function", [best_so_far, recurrence, rotating_buffers, history_in_lists])
def test_forward_mode_second_order_and_compilation(function):
    f, x = ec.differentiable(function), np.array(POINTS[0])
    gradient = ec.grad(f)
    hessian = [(gradient(x + h) - gradient(x - h)) / 2e-6 for h in 1e-6 * np.eye(2)]
    assert_allclose(ec.function(ec.hessian(f))(x), hessian, rtol=1e-5, atol=1e-6)
    assert_allclose(ec.function(ec.jacfwd(f))(x), gradient(x))
    assert_allclose(ec.grad(ec.function(f))(x), gradient(x))
    check(function, x, way="compiled")


def test_a_tensor_from_outside_keeps_its_gradient_through_a_loop():
    weight = ec.constant(0.5, ec.float64)

    def f(x):
        total = np.zeros(1)
        for _ in range(300):
            total += weight
        return total[0] * x

    traced, x = ec.function(ec.differentiable(f)), ec.constant(2.0, ec.float64)
    traced(x)
    with ec.GradientTape() as tape:
        tape.watch(weight)
        y = traced(x)
    assert float(tape.gradient(y, weight)) == 600


def written_through_an_alias(p):
    a, b = p * 1, p * 2
    chosen = a if p[0] > 1 else b
    chosen[0] = 0
    return a.sum()


def written_under_an_alias(p):
    x = p * 1
    best = np.zeros(2)
    if p[0] > 1:
        best = x
    x += 1
    return best.sum()


def list_written_through_an_alias(p):
    a, b = [p[0]], [p[1]]
    chosen = a if p[0] > 1 else b
    chosen[0] = 0
    return a[0] + b[0]


def differs_in_shape(p):
    return np.sum((p if p[0] > 1 else 0.0) + 1)


def catches_the_lack_of_a_value(p):
    try:
        return {True: p[0], False: p[1]}[bool(np.array_equal(p, p)) and len([x for x in p if x > 1]) > 0]
    except Exception:
        return 0.0


class Particle:
    def __init__(self, x):
        self.x = x


def chosen_and_asked(ask):
    def f(p):
        a, b = Particle(p[0]), Particle(p[1])
        return p[0] * (2 if ask(a if p[0] > 1 else b, a) else 3)

    return f


def asks_which_array(p):
    a, b = p * 2, p * 3
    return p[0] * (3 if (a if p[0] > 1 else b) is not a else 2)


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (asks_which_array, "which ndarray a branch or loop chose"),
        (chosen_and_asked(lambda x, y: x is y), "which Particle"),
        (chosen_and_asked(lambda x, y: x == y), "which Particle"),
        (chosen_and_asked(lambda x, y: x in [y]), "which Particle"),
        (chosen_and_asked(lambda x, y: {y: True}.get(x)), "which Particle"),
        (written_through_an_alias, r"shares its memory.*\.copy\(\)"),
        (written_under_an_alias, r"shares its memory.*\.copy\(\)"),
        (list_written_through_an_alias, "which list this changes"),
        (differs_in_shape, "must keep its shape"),
        (catches_the_lack_of_a_value, "no value"),
    ],
)
def test_what_a_trace_cannot_keep_is_an_error_and_not_another_value(function, text):
    check(function, POINTS[1])
    with pytest.raises(TypeError, match=text) as caught:
        ec.function(ec.differentiable(function))(np.array(POINTS[1]))
    caught.match("test_control_flow.py:")


def test_the_trace_of_a_loop_does_not_grow_with_its_length():
    def f(p, n):
        x = np.zeros(n)
        for i in range(1, n):
            x[i] = p[0] * x[i - 1] + p[1]
        return x[-1]

    gradient, x = ec.function(ec.grad(ec.differentiable(f)), jit_compile=True), np.array([0.5, 1.0])
    assert size_of(gradient, x, 100_000) == size_of(gradient, x, 1000)
    assert "Scan" not in [each.op for each in gradient.get_concrete_function(x, 100_000).fallbacks()]
    assert_allclose(gradient(x, 100_000), [4, 2])


def test_an_error_of_math_that_the_program_would_catch_is_raised():
    def f(p):
        try:
            return math.log(p[0])
        except ValueError:
            return 0.0

    traced = check(f, [2.0], way="traced")
    with pytest.raises(ValueError, match="cannot catch"):
        traced(np.array([-2.0]))


def test_a_product_that_outgrows_int64_is_an_error():
    traced = ec.function(ec.differentiable(lambda x: int(x) * 10**14 / 1e14))
    assert traced(np.float64(5)).item() == 5
    with pytest.raises(OverflowError, match="too large"):
        traced(np.float64(1e6))


SCRATCH = np.zeros(4)


@pytest.mark.parametrize(
    "write",
    [
        lambda: SCRATCH.reshape(2, 2).fill(SCRATCH[0] + 1),
        lambda: np.dot(np.eye(4), SCRATCH + 1, SCRATCH),
        lambda: np.clip(SCRATCH + 1, 0, 1000, SCRATCH),
    ],
)
def test_a_loop_writes_to_an_outside_array_on_every_turn(write):
    def f(p):
        SCRATCH[:], total = 0, 0
        for _ in range(120):
            write()
            total += SCRATCH[0] * p[0]
        return total

    check(f, [0.3], way="traced")


def test_an_array_keeps_its_memory_order_through_a_loop():
    def f(p):
        a = np.outer(p, [1, 2]).T
        for _ in range(300):
            a = a * 0.999
        a.ravel()[0] = 50  # That is a copy.
        return a.sum()

    check(f, [0.3, 1.2], way="traced")
