"""A tape outside a traced function gives the eager gradients, also for what a run did not use."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import eagercy as ec
from eagercy._ext.value.storage import live_tensors
from tests.control.test_graph_ops import f64
from tests.control.test_nesting import padded, repeat

NAN = f64([[1, np.nan]])
SIZES = pytest.mark.parametrize("size", [lambda f: f, padded], ids=["small", "large"])


def gradients(f, x, sources, order=1):
    with ec.GradientTape() as tape:
        tape.watch(sources)
        y = f(x) if order == 1 else sum(ec.reduce_sum(g * g) for g in gradients(f, x, sources) if g is not None)
    return tape.gradient(y, sources)


def check(f, arguments, sources, order=1):
    """Compare one traced function with eager runs, and return the last gradients."""
    traced = ec.function(f)
    for x in arguments:
        expected = gradients(f, x, sources, order)
        found = gradients(traced, x, sources, order)
        assert list(map(type, found)) == list(map(type, expected))
        for a, b in zip(found, expected, strict=True):
            if b is not None:
                assert_allclose(a.numpy(), b.numpy())
    return found


# Each adds `value` to `y` if `n` is positive.
USES = {
    "branch": lambda n, y, value: ec.cond(n > 0, lambda: y + value, lambda: y),
    "loop": lambda n, y, value: repeat(lambda z: z + value, y, n),
    "map": lambda n, y, value: y + ec.reduce_sum(ec.map_fn(lambda i: i * value, ec.ones([n], "float64"))),
    "branch in fold": lambda n, y, value: ec.foldl(lambda z, _: USES["branch"](n, z, value), ec.range(3), y),
    "loop in fold": lambda n, y, value: ec.foldl(lambda z, _: USES["loop"](n, z, value), ec.range(3), y),
    "loop in branch": lambda n, y, value: ec.cond(n < 9, lambda: USES["loop"](n, y, value), lambda: y * value),
}
COUNTS = [ec.constant(n) for n in (2, 1, 0)]


@SIZES
@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("order", [1, 2])
def test_a_nan_that_the_run_did_not_use_stays_out_of_the_gradient(use, size, order):
    w = ec.Variable(f64([[1], [2]]))
    f = size(lambda n: USES[use](n, ec.reduce_sum(w * w), ec.reduce_sum(NAN @ w)))
    assert np.isfinite(check(f, COUNTS, [w], order)[0].numpy()).all()


@SIZES
@pytest.mark.parametrize("use", USES)
def test_a_variable_that_the_run_did_not_use_has_no_gradient(use, size):
    v, w = ec.Variable(f64(3)), ec.Variable(f64(2))
    assert check(size(lambda n: USES[use](n, v * v, w)), COUNTS, [v, w])[1] is None


@pytest.mark.parametrize("use", USES)
def test_an_op_that_the_run_did_not_use_needs_no_rule(use):
    w = ec.Variable(f64(2))
    f = ec.function(lambda n: USES[use](n, w * w, ec.reshape(ec.numpy_function(np.sin, [w * 1], "float64"), [])))
    assert float(gradients(f, ec.constant(0), [w])[0]) == 4
    with pytest.raises(LookupError):
        gradients(f, ec.constant(1), [w])


@SIZES
def test_a_lookup_stays_sparse_though_the_other_branch_is_dense(size):
    table = ec.Variable(np.ones([5, 2]))
    f = size(lambda n: ec.cond(n > 0, lambda: table[:1], lambda: ec.gather(table, [3])))
    assert isinstance(check(f, COUNTS, [table])[0], ec.IndexedSlices)


def test_branches_that_swap_their_results_are_told_apart():
    v, w = ec.Variable(f64(3)), ec.Variable(f64(2))
    assert check(lambda n: ec.cond(n > 0, lambda: (v * 2, w * 2), lambda: (w * 3, v * 3))[0], COUNTS, [v, w])[0] is None


def test_states_that_swap_places_are_told_apart():
    v, w = ec.Variable(f64(3)), ec.Variable(f64(2))

    def f(n):
        return repeat(lambda pair: (pair[1] * 2, pair[0] * 3), (v * 1, w * 1), n)[0]

    assert check(f, [ec.constant(6), ec.constant(7)], [v, w])[0] is None


def tripled(y):
    return y, 3 * y


def branch(n, f, x):
    return ec.cond(n > 0, lambda: f(ec.sin(x)), lambda: f(ec.cos(x)))


def loop(n, f, x):
    return repeat(lambda pair: f(ec.sin(pair[0])), (x * 1, x * 2), n)


def handed_on(n, pair):
    return ec.cond(n > 1, lambda: pair, lambda: (pair[0], pair[1] * 2))


LINKED = {
    "branch": lambda n, x: branch(n, tripled, x),
    "equal results": lambda n, x: branch(n, lambda y: (y, y), x),
    "loop": lambda n, x: loop(n, tripled, x),
    "fold": lambda n, x: ec.foldl(lambda pair, _: tripled(ec.sin(pair[0])), ec.range(3), (x, x)),
    "branch in loop": lambda n, x: loop(n, lambda y: branch(n, tripled, y), x),
    "loop in branch": lambda n, x: branch(n, lambda y: loop(n, tripled, y), x),
    "used later": lambda n, x: (lambda a, b: (a, b * b))(*branch(n, tripled, x)),
    "through a branch": lambda n, x: handed_on(n, branch(n, tripled, x)),
    "through a loop": lambda n, x: repeat(lambda pair: (pair[0] * 2, pair[1] * 2), branch(n, tripled, x), n),
    "earlier turn": lambda n, x: repeat(lambda s: (s[2], s[3], *branch(n, tripled, s[2])), (x, x, x * 2, x * 3), n)[:2],
    "argument": lambda n, x: (ec.cond(n > 0, lambda: x, lambda: x * 2), x * x),
    "inner function": lambda n, x: ec.function(lambda n, x: branch(n, tripled, x))(n, x),
}


@SIZES
@pytest.mark.parametrize("case", LINKED)
def test_one_result_has_its_gradient_in_another(case, size):
    def f(n, x):
        return LINKED[case](n, size(ec.exp)(x) if case != "argument" else x)

    def slopes(f, n):
        with ec.GradientTape() as tape:
            tape.watch(x := f64(0.5))
            a, b = f(n, x)
        return [g if g is None else round(float(g), 12) for g in tape.gradient(b, [a, x])]

    traced, expected = ec.function(f), [slopes(f, n) for n in COUNTS]
    assert any(first is not None for first, _ in expected)
    assert [slopes(traced, n) for n in COUNTS] == expected


def inner_slope(f, n, x):
    with ec.GradientTape() as tape:
        tape.watch(x)
        a, b = f(n, ec.exp(x))
        total = a + b
    return tape.gradient(total, a)


HIDDEN = {name: LINKED[name] for name in list(LINKED)[:7]} | {
    "constant state": lambda n, x: repeat(lambda s: (s[0], s[2], s[2] * s[0]), (x * 1, x * 2, x * 3), n)[:2]
}


@pytest.mark.parametrize("case", HIDDEN)
def test_a_tape_inside_refuses_a_path_between_outputs(case):
    with pytest.raises(LookupError, match="another of its outputs"):
        ec.function(inner_slope)(HIDDEN[case], ec.constant(2), f64(0.5))


@pytest.mark.parametrize(
    "f",
    [
        lambda n, x: branch(n, lambda y: (2 * y, 3 * y), x),
        lambda n, x: branch(n, lambda y: (y, ec.stop_gradient(3 * y)), x),
        lambda n, x: branch(n, tripled, x)[::-1],
        lambda n, x: repeat(lambda s: (ec.sin(s[0]), s[0] * s[1]), (x * 1, x * 2), n),
    ],
)
def test_a_tape_inside_takes_an_output_that_leads_to_no_other(f):
    arguments = f, ec.constant(2), f64(0.5)
    assert ec.function(inner_slope)(*arguments) == inner_slope(*arguments)


def test_a_tape_inside_may_watch_an_output_of_a_branch_that_it_did_not_record():
    def slope(n, x):
        with ec.GradientTape() as tape:
            a, b = branch(n, tripled, x)
            tape.watch(a)
            total = a + b
        return tape.gradient(total, a)

    assert ec.function(slope)(ec.constant(1), f64(0.5)) == slope(1, f64(0.5)) == 1


@pytest.mark.parametrize("returned", [lambda y, z: y, lambda y, z: z, lambda y, z: y + z])
def test_a_loop_whose_links_no_caller_can_see_is_one_op(returned):
    w = ec.Variable(f64(0.5))
    inner = ec.function(lambda rows: ec.foldl(lambda s, row: tripled(ec.sin(s[0] * w * row)), rows, (f64(1), f64(1))))
    f, rows = ec.function(lambda rows: returned(*inner(rows))), ec.ones([500], "float64")
    gradients(f, rows, [w])
    before = live_tensors()[0]
    with ec.GradientTape() as tape:
        y = f(rows)
    assert live_tensors()[0] - before < 100
    assert tape.gradient(y, w) is not None


def loop_over(kind, step, rows, state, n):
    if kind == "while":
        return ec.while_loop(lambda i, _: i < n, lambda i, s: (i + 1, step(s, rows[i])), (0, state))[1]
    return ec.foldl(step, rows, state) if kind == "foldl" else ec.foldr(step, rows[::-1], state)


@SIZES
@pytest.mark.parametrize("kind", ["while", "foldl", "foldr"])
@pytest.mark.parametrize("turns", [1, 2, 3, 6])
@pytest.mark.parametrize(("order", "last_row"), [(1, NAN), (2, f64([[1, 2]]))], ids=["first order", "second order"])
def test_the_last_update_of_a_state_that_nothing_reads_is_skipped(kind, turns, size, order, last_row):
    w, first = ec.Variable(f64([[1, 2], [3, 4]]) / 9), f64([[0.5, 1]])
    rows = ec.concat([ec.reshape(ec.range(2 * turns - 2, dtype="float64"), [-1, 1, 2]), last_row[None]], 0)

    def step(state, row):
        h, delayed, loss = state
        return ec.tanh((h + row) @ w), h, loss + ec.reduce_sum(delayed * delayed)

    f = size(lambda n: loop_over(kind, step, rows, (first, first * 2, f64(0)), n)[2])
    found = check(f, [ec.constant(turns)], [w, first, rows], order)
    assert found[0] is None if turns < 3 else np.isfinite(found[0].numpy()).all()


@pytest.mark.parametrize("kind", ["while", "foldl", "foldr"])
def test_a_state_that_is_overwritten_has_no_gradient(kind):
    table, unused, rows = ec.Variable(np.arange(8.0).reshape(4, 2)), ec.Variable(f64([1, 2])), f64([1, 2, 3])

    def step(state, row):
        return state[0] * ec.gather(table, 1) * row, state[0] * ec.gather(table, 2)

    def f(n):
        return loop_over(kind, step, rows, (f64([1, 1]), unused * 1), n)[1]

    assert check(f, [ec.constant(3)], [table, unused, rows])[1] is None


@pytest.mark.parametrize("has_branch", [False, True])
def test_a_loop_that_always_uses_the_same_values_is_one_op(has_branch):
    w = ec.Variable(f64(0.5))

    def step(y, row):
        return ec.cond(row > 0, lambda: ec.sin(y * w), lambda: y * w) if has_branch else ec.sin(y * w)

    f, rows = ec.function(padded(lambda rows: ec.foldl(step, rows, f64(1)))), ec.ones([500], "float64")
    gradients(f, rows, [w])
    before = live_tensors()[0]
    with ec.GradientTape() as tape:
        y = f(rows)
    assert live_tensors()[0] - before < 100
    assert tape.gradient(y, w) is not None


@pytest.mark.parametrize("first_size", [None, 3])
@pytest.mark.parametrize(
    "loop",
    [
        lambda pair: ec.map_fn(lambda row: row[0] * 2, pair),
        lambda pair: ec.scan(lambda s, row: s + row[0], pair, 0.0),
        lambda pair: ec.foldl(lambda s, row: s + row[1], pair, 0.0),
    ],
    ids=["map_fn", "scan", "foldl"],
)
def test_a_sequence_of_another_length_raises_even_if_it_is_unused(loop, first_size):
    f = ec.function(lambda a, b: loop((a, b)), input_signature=[ec.TensorSpec([first_size]), ec.TensorSpec([None])])
    with pytest.raises(ec.errors.InvalidArgumentError, match=r"\(3,\) and \(2,\)"):
        f(ec.ones([3]), ec.ones([2]))


def test_an_error_in_a_fold_names_the_fold():
    def step(state, row):
        return state if row > 0 else -state

    with pytest.raises(TypeError, match="the function of Foldl"):
        ec.function(lambda rows: ec.foldl(step, rows, 0.0))(ec.ones([3]))
