import signal
import threading

import numpy as np
import pytest

import eagercy as ec

both_ways = pytest.mark.parametrize("wrap", [lambda f: f, ec.function], ids=["eager", "traced"])


@both_ways
def test_cond_runs_one_branch(wrap):
    hits = ec.Variable([0, 0])

    def branch(i, value):
        hits.assign_add([1 - i, i])
        return {"value": value, "none": None}

    f = wrap(lambda x: ec.cond(x > 0, lambda: branch(0, x * 2), lambda: branch(1, ec.stack([x, x]))))
    assert [f(ec.constant(v))["value"].tolist() for v in (1.0, -1.0, 2.0)] == [2, [-1, -1], 4]
    assert hits.tolist() == [2, 1]


def test_cond_checks_its_branches_and_predicate():
    yes = ec.constant(True)
    for false_fn, text in [(lambda: ec.constant(1), "same dtypes"), (lambda: None, "None"), (dict, "convert|nested")]:
        with pytest.raises(ValueError, match=text):
            ec.function(lambda p, f=false_fn: ec.cond(p, lambda: 1.0, f))(yes)
    for run in (lambda f: f, ec.function):
        with pytest.raises(ValueError, match="one element"):
            run(lambda p: ec.cond(p, int, int))(ec.constant([True, False]))
    with pytest.raises(TypeError, match="callable"):
        ec.cond(yes, 1, 2)


def test_an_error_in_a_branch_waits_until_it_is_taken():
    f = ec.function(lambda p: ec.cond(p, lambda: ec.constant(1) // 0, lambda: 5))
    assert f(ec.constant(False)).numpy() == 5
    with pytest.raises(ValueError, match="division by zero"):
        f(ec.constant(True))


@both_ways
def test_while_loop_carries_structures_and_growing_shapes(wrap):
    def collect(n, limit):
        def body(i, state):
            return i + 1, {"all": ec.concat([state["all"], [i]], 0), "sum": state["sum"] + i}

        start = (0, {"sum": 0, "all": ec.zeros([0], ec.int32)})
        return ec.while_loop(lambda i, _: i < n, body, start, maximum_iterations=limit)

    f = wrap(collect)
    for n, limit, count in [(4, 9, 4), (0, 9, 0), (4, 2, 2)]:
        i, state = f(ec.constant(n), ec.constant(limit))
        assert (int(i), state["all"].tolist(), int(state["sum"])) == (count, list(range(count)), sum(range(count)))


@both_ways
def test_while_loop_checks_its_body(wrap):
    with pytest.raises(ValueError, match="nested alike"):
        wrap(lambda: ec.while_loop(lambda i: i < 1, lambda i: [i, i], [0]))()


def test_only_a_traced_loop_must_keep_its_dtypes():
    def loop():
        return ec.while_loop(lambda x: x < 1, lambda x: [ec.cast(x, ec.float64) + 1], [0])

    assert loop()[0].dtype == ec.float64
    with pytest.raises(TypeError, match="same dtypes"):
        ec.function(loop)()


def test_shape_invariants_are_followed():
    seen = []
    loop = lambda x: ec.while_loop(lambda y: seen.append(y.shape) or False, lambda y: y, [x], [[None, 2]])  # noqa: E731
    ec.function(loop)(ec.ones([1, 2]))
    assert seen == [(None, 2)]


@both_ways
def test_scan(wrap):
    x = ec.constant([1.0, 2.0, 3.0])
    assert wrap(lambda x: ec.scan(lambda a, b: a + b, x))(x).tolist() == [1, 3, 6]
    assert wrap(lambda x: ec.scan(lambda a, b: a * 2 + b, x, 1.0, reverse=True))(x).tolist() == [25, 12, 5]
    pair = wrap(lambda x: ec.scan(lambda s, r: (s[1], s[0] + r["a"] * r["b"]), {"a": x, "b": -x}, (0.0, 1.0)))(x)
    assert [part.tolist() for part in pair] == [[1, -1, -3], [-1, -3, -10]]
    assert wrap(lambda x: ec.scan(lambda a, b: a + b, x, ec.zeros([2])))(ec.zeros([0])).shape == (0, 2)


@both_ways
def test_map_fn(wrap):
    f = wrap(lambda x: ec.map_fn(lambda row: (ec.reduce_sum(row), row > 1), x))
    assert [part.tolist() for part in f(ec.constant([[1, 2], [3, 4]]))] == [[3, 7], [[False, True], [True, True]]]
    assert [part.shape for part in f(ec.zeros([0, 2]))] == [(0,), (0, 2)]
    with pytest.raises(TypeError, match="same dtypes"):
        wrap(lambda x: ec.map_fn(lambda row: row, x, fn_output_signature=ec.int32))(ec.ones([2]))
    for elems, text in [(ec.constant(1.0), "at least one axis"), ((ec.ones([2]), ec.ones([3])), "first size")]:
        with pytest.raises(ValueError, match=text):
            wrap(lambda x: ec.map_fn(lambda row: row, x))(elems)


def test_scan_over_an_unknown_length():
    f = ec.function(lambda x: ec.scan(lambda a, b: a + b, x), [ec.TensorSpec([None, 2])])
    for rows in (0, 1, 4):
        assert f(np.ones((rows, 2))).tolist() == np.ones((rows, 2)).cumsum(0).tolist()


def test_a_loop_lets_other_threads_run():
    going = ec.Variable(1)
    f = ec.function(lambda: ec.while_loop(lambda n: going > 0, lambda n: [n + 1.0], [0.0])[0]).get_concrete_function()
    timer = threading.Timer(0.05, going.assign, [0])
    timer.start()
    assert f().numpy() >= 0
    timer.join()
    assert going.numpy() == 0


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
def test_a_loop_answers_signals():
    f = ec.function(lambda: ec.while_loop(lambda x: True, lambda x: [x], [0])).get_concrete_function()
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            f()
    finally:
        signal.signal(signal.SIGVTALRM, before)
