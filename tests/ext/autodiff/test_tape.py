import gc
import threading
import weakref

import numpy as np
import pytest

import eagercy as ec
from eagercy._ext.value.storage import live_tensors
from eagercy.errors import InvalidArgumentError


def values(structure):
    return ec.nest.map_structure(lambda g: None if g is None else g.tolist(), structure)


def test_nested_sources_targets_and_output_gradients():
    a, b, unused = ec.Variable([1.0, 2.0]), ec.constant(3.0), ec.Variable([[1.0]])
    with ec.GradientTape(persistent=True) as tape:
        tape.watch({"b": [b]})
        targets = {"q": a * b, "p": b * b}
    sources = {"x": (a, a), "y": [b, unused]}
    assert values(tape.gradient(targets, sources)) == {"x": ([3, 3], [3, 3]), "y": [9, None]}
    weighted = tape.gradient(targets, sources, {"p": None, "q": [1, 10]}, ec.UnconnectedGradients.ZERO)
    assert values(weighted) == {"x": ([3, 30], [3, 30]), "y": [27, [[0]]]}


@pytest.mark.parametrize("given", [[2, 3], np.array([2, 3]), [ec.constant([2.0, 3.0])], [np.array([2, 3])]])
def test_forms_of_one_output_gradient(given):
    v = ec.Variable([1.0, 1.0])
    with ec.GradientTape() as tape:
        y = v * 2
    assert values(tape.gradient(y, v, given)) == [4, 6]


def test_intermediate_sources_and_a_target_that_is_a_source():
    v = ec.Variable(2.0)
    with ec.GradientTape() as tape:
        a = v * v
        b = a * a
    assert values(tape.gradient([b, a, v], [v, a, b])) == [37, 9, 1]


def test_a_gradient_that_is_shared_is_never_added_to_in_place():
    x, seed = ec.Variable(np.ones(100)), ec.constant(np.ones(100))
    with ec.GradientTape() as tape:
        a = ec.reshape(x, [100]) + 0.0
        y = a + x + x
    gradients = tape.gradient(y, [x, a], seed)
    assert [set(g.tolist()) for g in [*gradients, seed]] == [{3}, {1}, {1}]


def test_integers_are_not_recorded():
    n, x = ec.constant(2), ec.Variable(1.5)
    with ec.GradientTape(persistent=True) as tape:
        tape.watch(n)
        y = ec.cast(n * n, ec.float32) * ec.cast(ec.cast(x, ec.int32), ec.float32)
        assert not ec.should_record([n, y])
    assert tape.gradient(y, [n, x]) == [None, None]


def test_watched_variables():
    first, second, frozen = ec.Variable(1.0), ec.Variable(1.0), ec.Variable(1.0, trainable=False)
    with ec.GradientTape() as tape:
        y = second * first * second * frozen
        tape.watch(frozen)
    assert tape.gradient(y, frozen) is None
    assert [id(v) for v in tape.watched_variables()] == [id(first), id(second), id(frozen)]


def test_third_derivative_on_one_persistent_tape():
    x = ec.Variable(0.5, dtype=ec.float64)
    with ec.GradientTape(persistent=True) as tape:
        y = ec.exp(2 * x)
        for _ in range(3):
            y = tape.gradient(y, x)
    assert y.item() == pytest.approx(8 * np.e)


def test_stop_recording_affects_one_tape():
    x = ec.Variable(3.0)
    with ec.GradientTape() as outer, ec.GradientTape() as inner:
        with outer.stop_recording():
            y = x * x
        z = y * x
    assert values([outer.gradient(z, x), inner.gradient(z, x)]) == [9, 27]


def test_reset_and_reentry():
    x, tape = ec.Variable(3.0), ec.GradientTape()
    with tape:
        old = x * x
        tape.reset()
        y = old * x
        with pytest.raises(ValueError, match="already recording"), tape:
            pass
    with tape:
        z = y * 2
    assert tape.gradient(z, x).item() == 18


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (lambda y, x: (None, x), TypeError),
        (lambda y, x: (y, [x, 1.0]), TypeError),
        (lambda y, x: (y, x, ec.ones([3])), InvalidArgumentError),
        (lambda y, x: (y, x, ec.ones([2], ec.float64)), InvalidArgumentError),
        (lambda y, x: ([y, y], x, [y]), InvalidArgumentError),
        (lambda y, x: (y, x, None, "zeros"), ValueError),
    ],
)
def test_bad_arguments_do_not_use_up_the_tape(arguments, error):
    x = ec.Variable([1.0, 2.0])
    with ec.GradientTape() as tape:
        y = x * x
    with pytest.raises(error):
        tape.gradient(*arguments(y, x))
    assert values(tape.gradient(y, x)) == [2, 4]


def recorded(x, backward):
    y = ec.stop_gradient(x)
    ec.record_operation("Mine", [y], [x], backward)
    return y


def test_record_operation():
    x, k = ec.Variable(2.0), ec.constant(1)
    assert not ec.should_record([x])
    with ec.GradientTape() as tape:
        assert ec.should_record([k, x])
        outputs = [x * 0, ec.constant(1), ec.constant([1.0, 1.0])]
        ec.record_operation("Mine", outputs, [x, k], lambda a, b, c: seen.append(values([b, c])) or [7 * a, None])
    seen = []
    assert tape.gradient(outputs[0], x).item() == 7
    assert seen == [[None, [0, 0]]]


def test_only_rules_between_the_sources_and_the_target_run():
    def fail(g):
        raise AssertionError

    a, b = ec.Variable(2.0), ec.Variable(3.0)
    with ec.GradientTape() as tape:
        start = recorded(a, fail)
        y = start * recorded(b, fail)
        beyond = recorded(y, fail)
    assert (tape.gradient(y, start).item(), beyond.item()) == (3, 6)


def test_an_exception_in_a_rule_leaves_the_tape_usable():
    x, calls = ec.Variable(2.0), iter([KeyError("once"), None])

    def flaky(g):
        if error := next(calls):
            raise error
        return g

    with ec.GradientTape() as tape:
        y = ec.exp(recorded(x * x, flaky))
    with pytest.raises(KeyError, match="once"):
        tape.gradient(y, x)
    assert tape.gradient(y, x).item() == pytest.approx(4 * np.exp(4))


def test_a_rule_may_sweep_its_own_tape_but_not_reset_it():
    x = ec.Variable(3.0)
    with ec.GradientTape(persistent=True) as tape:
        square = x * x
        y, z = recorded(square, lambda g: g * tape.gradient(square, x)), recorded(square, lambda g: tape.reset())
    assert tape.gradient(y, x).item() == 36
    with pytest.raises(RuntimeError, match="cannot be reset"):
        tape.gradient(z, x)


def test_what_is_kept_depends_on_what_is_tracked():
    v = ec.Variable(np.ones((3, 3)))
    with ec.GradientTape() as tape:
        tracked, constant = v + 1.0, ec.constant(np.ones((3, 3)))
        product = tracked @ constant
        y = ec.reduce_sum(product)
        references = [weakref.ref(t) for t in (tracked, constant, product)]
        del tracked, constant, product
        assert [r() is not None for r in references] == [False, True, False]
    tape.gradient(y, v)
    assert references[1]() is None


def test_dropped_values_cost_nothing_under_an_open_tape():
    v = ec.Variable(np.ones(100))
    with ec.GradientTape() as outer, ec.GradientTape() as inner:
        counts = []
        for _ in range(4):
            ec.unstack(ec.tanh(ec.exp(v * v)) / v)
            counts.append(live_tensors())
    assert (len(set(counts[1:])), len(outer.watched_variables()), len(inner.watched_variables())) == (1, 1, 1)


def test_a_cycle_through_a_rule_is_collected():
    def make():
        x = ec.constant(1.0)
        with ec.GradientTape(persistent=True) as tape:
            tape.watch(x)
            y = recorded(x, lambda g: (tape, y))
        return weakref.ref(tape), weakref.ref(y)

    references = make()
    gc.collect()
    assert [r() for r in references] == [None, None]


def test_code_that_runs_while_nodes_die():
    v = ec.Variable(2.0)
    with ec.GradientTape() as tape:
        kept = v * 3.0
        y = ec.exp(kept * kept)
        watcher = weakref.ref(kept, lambda _: (tape.reset(), results.append(v * v)))
        results = []
        del kept, y
    assert watcher() is None
    assert tape.gradient(results, v).item() == 4


def test_tapes_may_end_in_any_order():
    def suspended(x):
        with ec.GradientTape() as tape:
            yield
            y = x * x * x
        yield tape.gradient(y, x)

    x = ec.Variable(2.0)
    generator = suspended(x)
    next(generator)
    with ec.GradientTape() as tape:
        slope = next(generator)
    assert values([slope, tape.gradient(slope, x)]) == [12, 12]
    assert not ec.should_record(x)


def test_a_tape_sees_only_its_own_thread():
    x, results = ec.Variable(2.0), []
    with ec.GradientTape() as tape:
        tracked = x * 1.0
        thread = threading.Thread(target=lambda: results.append(tracked * x))
        thread.start()
        thread.join()
    assert tape.gradient(results, x) is None


def test_long_and_wide_graphs_do_not_recurse():
    x = ec.Variable(1.0, dtype=ec.float64)
    with ec.GradientTape(persistent=True) as tape:
        y = x * 1.0
        for _ in range(200_000):
            y = y * x
        wide = ec.stack([x * float(i) for i in range(2000)])
    assert values([tape.gradient(y, x), tape.gradient(wide, x)]) == [200_001, 1999 * 1000]
    before = live_tensors()[0]
    del y
    assert before - live_tensors()[0] >= 200_000
