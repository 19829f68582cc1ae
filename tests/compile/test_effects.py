"""Variables and random draws in machine code."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import eagercy as ec
from tests.compile.checks import compiled, normal


def repeat(count, step, state=0.0):
    return ec.foldl(step, ec.range(count), ec.convert_to_tensor(state, "float64"))


def old_reads(v, x):
    before, backwards = v.read_value(), v[::-1]
    v.assign(backwards * x)
    v.assign(v[::-1])
    return before, backwards, v.read_value()


def in_a_loop(v, x):
    first = v.read_value()

    def step(total, i):
        read = v.read_value()
        v.assign_sub(ec.sin(read) * x)
        return total + read * first + v

    return repeat(3, step, x), first


def in_a_branch(v, x):
    first = v.read_value()
    return ec.cond(x[0] < 9, lambda: v.assign_add(x) * 2, lambda: first), first


def by_rows(v, x):
    def step(total, i):
        v[i].assign(v[i - 1] + x[i])
        v.scatter_add(ec.IndexedSlices(ec.stack([total, total]), ec.stack([i, i])))
        v.scatter_nd_sub([[2 - i]], [v[i]])
        v[1:].assign(v[:-1])
        return total + v[i]

    return repeat(3, step)


@pytest.mark.parametrize("size", [3, 50])
@pytest.mark.parametrize("program", [old_reads, in_a_loop, in_a_branch, by_rows])
def test_variables(program, size):
    start, x = normal(size), normal(size)
    mine, theirs = ec.Variable(start), ec.Variable(start)
    held, fast = mine.read_value(), compiled(lambda x: program(mine, x))
    for _ in range(2):
        assert_allclose(fast(x), program(theirs, x), rtol=1e-12)
        assert_allclose(mine, theirs, rtol=1e-12)
    assert_array_equal(held, start)
    assert fast.get_concrete_function(x).fallbacks() == []


@pytest.mark.parametrize(
    "make", [lambda: ec.optimizers.SGD(0.1), lambda: ec.optimizers.SGD(0.1, 0.9, True), lambda: ec.optimizers.Adam(0.1)]
)
def test_a_training_loop(make):
    def trainer():
        w, optimizer = ec.Variable(start), make()

        def step(_, i):
            with ec.GradientTape() as tape:
                loss = ec.reduce_sum(ec.tanh(data @ w) ** 2)
            optimizer.apply_gradients([(tape.gradient(loss, w), w)])
            return loss

        step(0, 0)
        return lambda: (repeat(4, step), w.read_value())

    start, data = normal(20), normal(5, 20)
    fast = compiled(trainer())
    for found, expected in zip(fast(), trainer()(), strict=True):
        assert_allclose(found, expected, rtol=1e-10)
    assert fast.get_concrete_function().fallbacks() == []


def test_the_effects_before_an_error_happen_once_and_the_later_ones_never():
    counter, table = ec.Variable(0), ec.Variable([1.0, 2.0, 3.0], dtype="float64")

    def step(total, i):
        counter.assign_add(1)
        ec.random.normal([])
        table.scatter_nd_add(ec.stack([[0], [i]]), [10.0, 10.0])
        counter.assign_add(100)
        return total

    outcomes = []
    for run in (lambda: repeat(5, step), compiled(lambda: repeat(5, step))):
        counter.assign(0), table.assign([1.0, 2.0, 3.0]), ec.random.set_seed(3)
        with pytest.raises(IndexError, match="Index 3 is out of range"):
            run()
        outcomes.append((int(counter), table.numpy().tolist(), float(ec.random.normal([]))))
    assert outcomes[0] == outcomes[1]


def checked_by_an_op(x):
    ec.debugging.Assert(x < 3, ["too large:", x])
    return x + 1


def checked_by_python(x):
    if x >= 3:
        raise ValueError("too large: 3")
    return x + 1


@pytest.mark.parametrize("step", [checked_by_an_op, checked_by_python])
def test_assertions_compile(step):
    fast = compiled(lambda start: repeat(3, lambda x, _: step(x), start), autograph=True)
    zero = ec.zeros([], "float64")
    assert float(fast(zero)) == 3
    assert fast.get_concrete_function(zero).fallbacks() == []
    with pytest.raises(ValueError, match="too large: 3"):
        fast(zero + 1)


@pytest.mark.parametrize("shape", [(), (40,)])
def test_threads_lose_no_update(shape):
    total = ec.Variable(ec.zeros(shape, "int64"))
    fast = compiled(lambda: repeat(20_000, lambda state, _: (total.assign_add(1), state)[1]))
    fast()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: fast(), range(40)))
    assert_array_equal(total, np.full(shape, 41 * 20_000))


@pytest.mark.parametrize(
    ("change", "expected"), [("scatter_nd_update", [1, 5, np.inf]), ("scatter_nd_add", [3, 5, np.inf])]
)
def test_a_call_keeps_what_another_thread_writes_to_other_rows(change, expected):
    results, started, stop = ec.Variable([2.0, 0.0] + [np.inf] * 20), ec.Variable(False), ec.Variable(False)

    @compiled
    def chain():
        getattr(results, change)([[0]], [1.0])
        started.assign(True)
        ec.while_loop(lambda _: ~stop, lambda i: [i + 1], [0])

    worker = threading.Thread(target=chain, daemon=True)
    worker.start()
    while worker.is_alive() and not started.numpy():
        worker.join(0.01)
    results[1].assign(5.0)
    stop.assign(True)
    worker.join()
    assert_array_equal(results[:3], expected)


def test_a_loop_and_another_thread_see_each_others_small_variables():
    stop, turns = ec.Variable(False), ec.Variable(0, dtype="int64")
    spin = compiled(lambda: ec.while_loop(lambda _: ~stop, lambda _: [turns.assign_add(1).read_value()], [turns + 0]))
    assert spin.get_concrete_function().fallbacks() == []
    worker = threading.Thread(target=spin, daemon=True)
    worker.start()
    while worker.is_alive() and not int(turns):
        worker.join(0.01)
    stop.assign(True)
    worker.join()
    assert int(turns) > 0


DRAWS = {
    "normal": lambda x: ec.random.normal([3], x, dtype="float64"),
    "normal32": lambda x: ec.random.normal([21]),
    "uniform": lambda x: ec.random.uniform([2, 10], seed=4),
    "uniform16": lambda x: ec.random.uniform([20], dtype="float16"),
    "truncated": lambda x: ec.random.truncated_normal([50]),
    **{
        name: lambda x, name=name: ec.random.uniform([5], 3, ec.cast(x + 90, name), name)
        for name in ("int8", "uint16", "int32", "int64")
    },
    "negative": lambda x: ec.random.uniform([5], -100, 100, "int8"),
    "gamma": lambda x: ec.random.gamma([9], ec.stack([x, x + 3]), dtype="float64"),
    "poisson": lambda x: ec.random.poisson([4], ec.stack([x, 40 * x]), "int32"),
    "shuffle": lambda x: ec.random.shuffle(ec.range(20)),
    "categorical": lambda x: ec.random.categorical(x * ec.constant([[0, 1, 2.0], [2, -np.inf, 0]], "float64"), 9),
    "dropout": lambda x: ec.nn.dropout(x * ec.ones([30], "float64"), 0.3),
    "stateless": lambda x: ec.random.stateless_normal([5], ec.random.split(ec.stack([ec.cast(x, "int32"), 2]))[1]),
    "bounded": lambda x: ec.random.stateless_uniform([20], ec.stack([ec.cast(x, "int64"), 2]), -5, 9, "int32"),
}


@pytest.mark.parametrize("name", DRAWS)
def test_a_seed_gives_the_eager_draws(name):
    def run(rows):
        return ec.map_fn(lambda x: ec.cast(DRAWS[name](x), "float64") + ec.random.uniform([], dtype="float64"), rows)

    rows, fast, outcomes = ec.constant([0.5, 1.5, 2.5], "float64"), compiled(run), []
    for function in (run, fast):
        ec.random.set_seed(7)
        outcomes.append(np.concatenate([np.ravel(x) for x in (function(rows), function(rows), ec.random.normal([2]))]))
    assert_allclose(*outcomes, rtol=1e-12)
    assert fast.get_concrete_function(rows).fallbacks() == []


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda x: ec.random.gamma([2], -x), "positive"),
        (lambda x: ec.random.poisson([2], x * 1000, "int8"), "does not fit int8"),
        (lambda x: ec.random.uniform([2], 5, ec.cast(x, "int32"), "int32"), "minval"),
        (lambda x: ec.random.categorical(ec.fill([1, 2], -x / 0), 1), "nothing but -inf"),
    ],
)
def test_bad_parameters(draw, message):
    with pytest.raises(ec.errors.InvalidArgumentError, match=f"{message}.*traced at"):
        compiled(draw)(ec.constant(1.0))


def walker(normal):
    return compiled(lambda: ec.scan(lambda x, _: x + normal([], dtype="float64"), ec.zeros([200_000], "float64")))


def test_chains_with_their_own_generators_are_reproducible_in_threads():
    generators = [ec.random.Generator.from_seed(seed) for seed in range(3)]
    chains = [walker(generator.normal) for generator in generators]
    expected = [chain()[-1] for chain in chains]
    for seed, generator in enumerate(generators):
        generator.reset_from_seed(seed)
    with ThreadPoolExecutor(3) as pool:
        assert_array_equal(list(pool.map(lambda chain: chain()[-1], chains)), expected)


def test_chains_that_share_a_stream_never_repeat_each_other():
    chain = walker(ec.random.normal)
    chain()
    with ThreadPoolExecutor(4) as pool:
        steps = np.diff(list(pool.map(lambda _: chain()[:1000].numpy(), range(12))))
    assert len(np.unique(steps)) == steps.size


def test_a_row_of_a_variable_is_written_in_place():
    samples = ec.Variable(ec.zeros([1000, 20], "float64"))
    step = compiled(lambda i, x: (samples[i].assign(samples[i - 1] + x), x * 2)[1])
    places = set()
    for i in range(4):
        step(ec.constant(i), ec.ones(20, "float64"))
        places.add(np.asarray(samples.read_value()).ctypes.data)
    assert len(places) == 1
    assert_array_equal(samples[:5, 0], [1, 2, 3, 4, 0])
