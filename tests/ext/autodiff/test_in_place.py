"""Reading or writing one row costs one row. The cost is the bytes that are allocated."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import eagercy as ec
from eagercy._ext.value.memory import allocated_bytes

ROWS, WIDTH = 200, 300  # A row is large enough to share its source's memory.
X = np.random.default_rng(0).uniform(0.5, 1, (ROWS, WIDTH))

READS = {
    "row": lambda x, i: x[i],
    "element": lambda x, i: x[i, 1],
    "tensor index": lambda x, i: x[ec.constant(i)],
    "rows": lambda x, i: x[i : i + 2],
    "slice": lambda x, i: ec.slice(x, [i, 1], [1, -1]),
    "gather": lambda x, i: ec.gather(x, i),
    "gather and row": lambda x, i: ec.gather(x, [i, 0]) * x[i],
    "column": lambda x, i: ec.gather(x, i, axis=1),
    "gather_nd": lambda x, i: ec.gather_nd(x, [[i], [0], [i]]),
    "list": lambda x, i: x[[i, 0]],
    "list and slice": lambda x, i: x[[i, 0], 1:3],
    "slice and list": lambda x, i: x[1:, [i]],
    "list and ellipsis": lambda x, i: x[np.array([i]), None, ...],
}


def dense(gradient):
    return ec.convert_to_tensor(gradient)


def gradient_of(f, x):
    with ec.GradientTape() as tape:
        tape.watch(x)
        y = f(x)
    return dense(tape.gradient(y, x))


def tangent_of(f, x):
    with ec.autodiff.ForwardAccumulator(x, ec.ones_like(x)) as accumulator:
        y = f(x)
    return accumulator.jvp(y)


def under_another_tape(f, x):
    with ec.GradientTape():
        return gradient_of(f, x)


def on_an_open_persistent_tape(f, x):
    with ec.GradientTape(persistent=True) as tape:
        tape.watch(x)
        first = dense(tape.gradient(f(x), x))
    return dense(tape.gradient(first, x))


def nested(*modes):
    return lambda f, x: modes[0](f if len(modes) == 1 else lambda x: nested(*modes[1:])(f, x), x)


MODES = {
    "reverse": gradient_of,
    "unrelated tape": under_another_tape,
    "persistent": on_an_open_persistent_tape,
    "reverse of reverse": nested(gradient_of, gradient_of),
    "forward of reverse": nested(tangent_of, gradient_of),
    "reverse of forward": nested(gradient_of, tangent_of),
    "third reverse": nested(gradient_of, gradient_of, gradient_of),
    "twice forward of reverse": nested(tangent_of, tangent_of, gradient_of),
    "reverse of forward of reverse": nested(gradient_of, tangent_of, gradient_of),
}


def cost(work):
    """Return the bytes that `work` allocates, in copies of X."""
    before = allocated_bytes()
    work()
    return (allocated_bytes() - before) / X.nbytes


def without_shortcuts(work):
    """A callback must hear of every op, so nothing runs in place under it."""

    def ignore(*_):
        pass

    ec.debugging.add_op_callback(ignore)
    try:
        return work()
    finally:
        ec.debugging.remove_op_callback(ignore)


@pytest.mark.parametrize("source", [ec.constant, ec.Variable], ids=["tensor", "variable"])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("read", READS)
def test_a_read_costs_no_copy_of_its_source(read, mode, source):
    def run(count, copies=1):
        x = source(np.tile(X, (copies, 1)) if "column" not in read and "slice and" not in read else np.tile(X, copies))
        return MODES[mode](lambda x: sum(ec.reduce_sum(ec.sin(READS[read](x, i))) for i in range(count)), x)

    assert_allclose(run(5).numpy(), without_shortcuts(lambda: run(5)).numpy(), rtol=1e-12, atol=1e-12)
    # What ten more reads cost must not depend on the size of the source.
    extra = [cost(lambda n=n: run(15, n)) - cost(lambda n=n: run(5, n)) for n in (1, 2)]
    assert extra[1] - extra[0] < 0.5


def test_a_copy_for_each_read_would_show():
    x = ec.constant(X)
    assert cost(lambda: without_shortcuts(lambda: gradient_of(lambda x: sum(x[i, 0] for i in range(20)), x))) > 20


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("read", ["element", "gather_nd"])
def test_reads_of_16_bit_floats_are_summed_in_float32(read, dtype):
    x = ec.ones([ROWS, WIDTH], dtype)

    def run():
        return gradient_of(lambda x: ec.stack([READS[read](x, 1) for _ in range(1024)]), x)

    assert run().dtype.name == dtype
    assert float(run()[1, 1]) == (1024 if read == "element" else 2048)
    assert cost(run) < 100


UPDATES = [ec.tensor_scatter_nd_update, ec.tensor_scatter_nd_add, ec.tensor_scatter_nd_sub]


def recurrence(update, count):
    def f(x):
        for i in range(count):
            x = update(x, [[i + 1], [0], [i + 1]], ec.sin(x[i]) * ec.constant([[1.0], [2.0], [3.0]], x.dtype))
        return ec.reduce_sum(x * x)

    return f


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("update", UPDATES)
def test_updates_in_place_give_the_same_derivatives(update, mode):
    def run():
        return MODES[mode](recurrence(update, 4), ec.constant(X[:20])).numpy()

    assert_allclose(run(), without_shortcuts(run), rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("outer", [None, "tape", "accumulator"])
@pytest.mark.parametrize("update", UPDATES)
def test_the_backward_pass_of_updates_copies_nothing(update, outer):
    x = ec.constant(X)
    recorder = ec.autodiff.ForwardAccumulator(x, x) if outer == "accumulator" else ec.GradientTape()
    with recorder:
        if outer == "tape":
            recorder.watch(x)
        with ec.GradientTape() as tape:
            tape.watch(x)
            y = recurrence(update, 40)(x)
        assert cost(lambda: tape.gradient(y, x)) < 20


def test_gradients_that_others_hold_are_left_alone():
    x, seed = ec.constant(X), ec.ones([ROWS, WIDTH], "float64")
    with ec.GradientTape() as tape:
        tape.watch(x)
        middle = ec.tensor_scatter_nd_update(x, [[0]], x[1:2])
        y = ec.tensor_scatter_nd_update(middle, [[2]], middle[3:4])
    of_middle, of_x = tape.gradient(y, [middle, x], seed)
    assert_array_equal(seed.numpy(), 1)
    assert of_middle[:4, 0].tolist() == [1, 1, 0, 2]
    assert of_x[:4, 0].tolist() == [0, 2, 0, 2]


def test_a_sum_that_an_outer_rule_needs_is_left_alone():
    @ec.custom_gradient
    def exp_of_gradient(x):
        return ec.identity(x), lambda g: ec.exp(g * x)

    def f(x):
        # Whichever order the sweep takes, a row is added to the result of Exp, whose rule reads it.
        return x[0, 0] ** 2 + ec.reduce_sum(exp_of_gradient(x)) + x[1, 1] ** 2

    expected = np.exp(X)
    expected[[0, 1], [0, 1]] += 2
    assert_allclose(MODES["reverse of reverse"](f, ec.constant(X)).numpy(), expected)


WRITES = {
    "row": lambda v, i: v[i].assign(2 * v[i - 1]),
    "element": lambda v, i: v[i, 0].assign(1.0),
    "NumPy integer": lambda v, i: v[np.int64(i)].assign(1.0),
    "tensor": lambda v, i: v[ec.constant(i)].assign(1.0),
    "rows": lambda v, i: v[i : i + 2].assign(v[i + 1 : i + 3]),
    "column": lambda v, i: v[:, i].assign(0.0),
    "scatter_nd_update": lambda v, i: v.scatter_nd_update([[i, 0]], [1.0]),
    "scatter_nd_add": lambda v, i: v.scatter_nd_add([[i]], v[i : i + 1]),
    "scatter_nd_sub": lambda v, i: v.scatter_nd_sub([[i, 0]], ec.ones([1])),
}


@pytest.mark.parametrize("write", WRITES)
def test_a_write_costs_no_copy_of_its_variable(write):
    v = ec.Variable(X)
    held = v.read_value()
    with ec.GradientTape():
        assert cost(lambda: [WRITES[write](v, i) for i in range(50)]) < 4
    assert_array_equal(held.numpy(), X)


@pytest.mark.parametrize("write", WRITES)
def test_a_traced_write_does_what_an_eager_one_does(write):
    eager, traced = ec.Variable(X), ec.Variable(X)
    function = ec.function(lambda i: WRITES[write](traced, i) is None)
    for i in range(3):
        WRITES[write](eager, i)
        function(ec.constant(i) if write in ("row", "element", "rows", "scatter_nd_add") else i)
    assert (eager.numpy() != X).any()
    assert_array_equal(traced.numpy(), eager.numpy())


@pytest.mark.parametrize("write", ["element", "scatter_nd_update"])
def test_no_write_is_lost_between_threads(write):
    v = ec.Variable(ec.zeros([2000, 50], "float64"))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda start: [WRITES[write](v, i) for i in range(start, 2000, 4)], range(4)))
    assert v.numpy().sum() == 2000


def test_repeated_16_bit_updates_are_rounded_once():
    v = ec.Variable(ec.zeros([3], "float16"))
    v.scatter_nd_add([[1]] * 4096 + [[2]], ec.ones([4097], "float16"))
    assert v.tolist() == [0, 4096, 1]


def test_a_sweep_does_not_search_past_its_sources():
    x = ec.constant(1.0)
    with ec.GradientTape(persistent=True) as tape:
        tape.watch(x)
        for _ in range(5000):
            x = x + 0.0
        y = x * x
    tracemalloc.start()
    try:
        assert tape.gradient(y, x) == 2
        assert tracemalloc.get_traced_memory()[1] < 50_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("source", [ec.constant, ec.Variable])
def test_many_live_recorders_share_a_source(source):
    w, tapes, accumulators = source(3.0), [], []
    for k in range(40):
        with ec.GradientTape() as tape, ec.autodiff.ForwardAccumulator(w, float(k)) as accumulator:
            tape.watch([w, w])
            y = w * w
        tapes.append((tape, y))
        accumulators.append(accumulator)
    assert [accumulator.jvp(w).item() for accumulator in accumulators] == list(range(40))
    del accumulators, accumulator
    # The first go first, so that only latecomers are left to keep the source tracked.
    assert [tape.gradient(y, w).item() for tape, y in tapes[:-1]] == [6] * 39
    with tapes[-1][0] as tape:
        y = y * w
    assert tape.gradient(y, w) == 27
    with ec.GradientTape(watch_accessed_variables=False) as tape:
        y = w * w
    assert tape.gradient(y, w) is None


AROUND = {
    "plain": lambda write, i, table: write(table),
    "branch": lambda write, i, table: ec.cond(i >= 0, lambda: write(table), lambda: table),
    "loop": lambda write, i, table: ec.while_loop(lambda j, _: j < 1, lambda j, t: (j + 1, write(t)), (0, table))[1],
}


@pytest.mark.parametrize("update", [ec.tensor_scatter_nd_update, ec.tensor_scatter_nd_add])
@pytest.mark.parametrize("around", AROUND)
@pytest.mark.parametrize("order", [1, 2])
def test_a_traced_loop_under_an_accumulator_writes_rows_in_place(around, update, order):
    def f(x):
        def step(i, table):
            return i + 1, AROUND[around](lambda t: update(t, [[i + 1, 0]], [ec.sin(t[i, 0])]), i, table)

        return ec.while_loop(lambda i, _: i < 60, step, (0, x))[1]

    def tangent(f, order=order):
        return f if order == 0 else lambda x: ec.jvp(tangent(f, order - 1), [x], [x])[1]

    x, traced = ec.constant(X), tangent(ec.function(f))
    assert_allclose(traced(x), tangent(f)(x))
    assert cost(lambda: traced(x)) < 15
    assert_array_equal(x, X)


def test_a_replay_overwrites_nothing_that_a_tape_has_kept():
    def f(x):
        y = ec.tensor_scatter_nd_update(ec.exp(x), [[0]], [x[1]])
        return ec.tensor_scatter_nd_add(y * y, [[1]], [x[0]]) + ec.tensor_scatter_nd_add(y, [[1]], [x[0]])

    def slope(f):
        return ec.grad(lambda x: ec.reduce_sum(f(x) ** 2))(ec.constant(X[:3]))

    assert_allclose(slope(ec.function(f)), slope(f))
