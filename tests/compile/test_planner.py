"""The optimised plan gives what the ops give one by one."""

import contextlib
import gc
import itertools
import platform
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import eagercy as ec
from eagercy._compile.sparse_sums import merge_sparse_sums
from eagercy._ext.program.interpreter import AddInPlace
from eagercy._ext.value.storage import live_tensors
from eagercy._graph.graph import graphs_of
from eagercy._graph.simplify import simplify

LARGE = (40, 13, 23)


def draw(*shapes, dtype="float32"):
    rng = np.random.default_rng(0)
    return [ec.cast(np.asarray(rng.normal(size=shape) * 3), dtype) for shape in shapes]


def assert_same(f, *args, signature=None):
    expected = ec.nest.flatten(f(*args))
    for jit_compile in (True, False):
        results = ec.nest.flatten(ec.function(f, signature, jit_compile)(*args))
        for result, reference in zip(results, expected, strict=True):
            assert_array_equal(result.numpy(), reference.numpy(), strict=True)


def tensors_made(f, *args):
    f(*args)
    before = ec.tensor_id(ec.constant(0))
    f(*args)
    return ec.tensor_id(ec.constant(0)) - before - 1


def test_dead_repeated_and_constant_ops_are_dropped():
    v = ec.Variable(1.0)

    def f(x):
        ec.exp(x) + v
        v.assign_add(1.0)
        return ec.identity(ec.sin(x * 2)) + ec.sin(x * 2) * ec.sqrt(ec.constant(4.0) + 5)

    graph = ec.function(f).get_concrete_function(ec.TensorSpec([2]))._graph
    assert [node.name for node in simplify(graph).nodes] == ["AssignAddVariableOp", "Mul", "Sin", "Mul", "Add"]


def test_only_stateless_python_ops_are_pruned():
    calls = []

    @ec.function
    def f():
        for stateful in (True, False):
            ec.numpy_func(lambda s=stateful: calls.append(s) or 1.0, [], ec.float32, stateful=stateful)

    f()
    assert calls == [True]


def test_equal_draws_and_unequal_zeros_are_not_merged():
    f = ec.function(lambda x: (ec.random.normal([]) - ec.random.normal([]), 1 / (x * 0.0), 1 / (x * -0.0)))
    difference, up, down = map(float, f(ec.constant(1.0)))
    assert (difference != 0, up, down) == (True, np.inf, -np.inf)
    assert float(f(ec.constant(1.0))[0]) != difference


def test_values_in_between_are_not_tensors():
    def small(x, w):
        for _ in range(10):
            x = ec.tanh(ec.reshape(ec.reshape(x @ w, [-1]) + 1, [2, 8]))
        return x

    assert tensors_made(ec.function(small), *draw((2, 8), (8, 8))) == 1
    chain = lambda x: ec.tanh(x * 2 + 1) * x**2  # noqa: E731
    made = [tensors_made(ec.function(chain, jit_compile=fuse), *draw(LARGE)) for fuse in (None, True, False)]
    assert made == [1, 1, 5]


def test_a_value_is_freed_after_its_last_use():
    sizes = []

    @ec.function(jit_compile=False)
    def f(x):
        for _ in range(10):
            x = x + 1
        ec.py_func(lambda _: sizes.append(live_tensors()[1]), [x], [])

    (x,) = draw(LARGE)
    before = live_tensors()[1]
    f(x)
    assert sizes[0] - before < 2 * x.nbytes


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8"])
@pytest.mark.parametrize("shape", [(), (23,), (13, 23), (13, 1), (40, 1, 1), (40, 1, 23), (1, 1, 1, 1), LARGE])
def test_chains_broadcast(shape, dtype):
    def f(x, y):
        z = ec.maximum(x * y, y) - x
        return z, ec.where(z > y, z * z, y) + ec.cast(ec.cast(y, ec.float64) + 1, dtype), -y

    args = draw(LARGE, shape, dtype=dtype)
    assert_same(f, *args)
    assert_same(f, *args, signature=[ec.TensorSpec(None, dtype)] * 2)


@pytest.mark.parametrize("shapes", [((700, 700), (700,)), ((3, 70_001), (3, 1)), ((0, 5), (5,)), ((2,), (3, 1))])
def test_chains_of_any_size(shapes):
    signature = [ec.TensorSpec(None)] * 2
    assert_same(lambda x, y: ec.nn.relu(ec.tanh(x * 2 + y) * x), *draw(*shapes), signature=signature)


@pytest.mark.parametrize("full", [(3, 5, 7, 70), (3, 50, 40, 2), (6, 2, 3, 1100)])
def test_chains_broadcast_along_any_axes(full):
    chain = ec.function(lambda x, y: (x - y) * x + y, [ec.TensorSpec(None)] * 2)
    for has_axis in itertools.product([False, True], repeat=4):
        x, y = draw(full, np.where(has_axis, full, 1))
        assert_array_equal(chain(x, y).numpy(), ((x - y) * x + y).numpy(), strict=True)
    assert tensors_made(chain, *draw(full, (full[0], 1, *full[2:]))) == 1


def simplified(f, *args):
    return [node.name for node in simplify(ec.function(f).get_concrete_function(*args)._graph).nodes]


def test_the_gradient_of_a_square_takes_no_power():
    gradient, (x,) = ec.grad(lambda x: ec.reduce_sum(x**2)), draw(LARGE)
    assert_same(gradient, x)
    assert "Pow" not in simplified(gradient, x)


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("axis", [None, 0, 1, -1, [0, 2], [-1, 1]])
def test_the_gradient_of_a_sum_is_not_made_at_full_size(axis, keepdims):
    gradient = ec.grad(lambda x, y: ec.reduce_sum(ec.square(ec.reduce_sum(x * y, axis, keepdims))))
    args = draw(LARGE, LARGE)
    assert_same(gradient, *args)
    assert "Spread" not in simplified(gradient, *args)
    assert_same(ec.grad(lambda x, y: ec.reduce_sum(ec.square(ec.reduce_mean(x * y, axis, keepdims)))), *args)


@pytest.mark.parametrize("shape", [(), (1, 1), (23,), (40, 1, 1)])
def test_a_broadcast_is_dropped_only_beside_an_operand_of_its_shape(shape):
    def dropped(x, y):
        return ec.broadcast_to(y, LARGE) - x, x / ec.broadcast_to(y, LARGE)

    def kept(x, y):
        wide, other = ec.broadcast_to(y, LARGE), ec.broadcast_to(x[0, 0, 0], LARGE)
        return wide * wide, wide - x[0], wide / other, wide + 1

    args = draw(LARGE, shape)
    assert "BroadcastTo" not in simplified(dropped, *args)
    assert_same(dropped, *args)
    assert_same(kept, *args)


@pytest.mark.parametrize(("shape", "axes"), [((13, 40), [2]), ((40, 13), [2, 2]), ((40, 13), [5]), ((1,), [0, 1, 2])])
def test_a_bad_spread_still_fails(shape, axes):
    f = ec.function(lambda x, y: x * ec.raw_ops.Spread(input=y, shape=LARGE, axis=axes))
    with pytest.raises(ec.errors.InvalidArgumentError):
        f(*draw(LARGE, shape))


def test_a_long_chain_with_many_inputs():
    def f(*xs):
        parts = [x * (i + 2) for i, x in enumerate(xs)]
        return sum(reversed(parts)), parts[3]

    assert_same(f, *draw(*[LARGE] * 30, dtype="complex128"))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_blocks_of_products_and_views(dtype):
    def f(a, b, v):
        flat = ec.reshape(ec.matmul(a, b, transpose_b=True) + 1, [-1])
        wide = ec.matmul(a, ec.matmul(a, b, transpose_b=True), transpose_a=True)
        return flat, ec.reshape(flat, [4, 3]) * 2, (v @ wide) @ b @ v, wide @ (b @ v), ec.reshape(v, [1, 5])

    assert_same(f, *draw((3, 5), (4, 5), (5,), dtype=dtype))


UNARY = [
    ec.tanh,
    ec.sin,
    ec.negative,
    ec.stop_gradient,
    ec.identity,
    ec.nn.softmax,
    ec.transpose,
    lambda x: x**2,
    lambda x: x[::-1] * 0.5 + 1,
    lambda x: ec.reshape(ec.reshape(x, [-1]) * 2, x.shape),
    lambda x: ec.cast(ec.cast(x, ec.complex128) * (1 + 2j), x.dtype),
    lambda x: x - ec.reduce_mean(x, 1, keepdims=True),
    lambda x: ec.scan(lambda a, b: ec.sin(a) + b, x[:3])[-1] * x,
    lambda x: ec.reshape(ec.py_func(lambda a: a * ec.cos(a), [x], x.dtype), x.shape),
    ec.custom_gradient(lambda x: (x * 3, lambda g: g * x)),
]
BINARY = [
    ec.add,
    ec.subtract,
    ec.multiply,
    lambda x, y: ec.matmul(x, y, transpose_b=True) / len(x),
    lambda x, y: ec.nn.bias_add(x, y[0]),
    lambda x, y: ec.where(x > 0.1234, x, y * y),
    lambda x, y: ec.cond(x[0, 1] > 0.1234, lambda: x * y, lambda: ec.cos(y)),
    lambda x, y: ec.while_loop(lambda i, z: i < 2, lambda i, z: (i + 1, ec.sin(z) * y), (0, x))[1],
]


def random_program(rng, variable):
    steps = [(UNARY, 1) if rng.random() < 0.5 else (BINARY, 2) for _ in range(14)]
    steps = [(ops[rng.integers(len(ops))], rng.integers(0, 3 + i, n)) for i, (ops, n) in enumerate(steps)]
    chosen = rng.integers(0, len(steps) + 3, 2)

    def program(x, y):
        values = [x, y, variable.read_value()]
        for op, operands in steps:
            values.append(op(*(values[i] for i in operands)))
        return [values[-1], values[-2], *(values[i] for i in chosen)]

    return program


def with_gradients(f, variable):
    def run(x, y):
        with ec.GradientTape() as tape:
            tape.watch([x, y])
            results = f(x, y)
        return results + tape.gradient(results, [x, y, variable], unconnected_gradients="zero")

    return run


@pytest.mark.parametrize("seed", range(60))
def test_random_programs(seed):
    rng = np.random.default_rng(seed)
    size = 70 if seed % 3 == 0 else 4
    x, y, w = (ec.constant(rng.normal(size=(size, size))) for _ in range(3))
    variable = ec.Variable(w)
    program = random_program(rng, variable)
    expected = with_gradients(program, variable)(x, y)
    ways = [
        ec.function(program),
        with_gradients(ec.function(program), variable),
        ec.function(with_gradients(program, variable)),
        ec.function(with_gradients(ec.function(program), variable), jit_compile=False),
    ]
    for way in ways:
        for result, reference in zip(way(x, y), expected, strict=False):
            assert_allclose(result.numpy(), reference.numpy(), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("scope", [contextlib.nullcontext, ec.GradientTape])
def test_replays_leave_nothing_behind(scope):
    rng, variable = np.random.default_rng(1), ec.Variable(np.ones((4, 4)))
    functions = [ec.function(with_gradients(random_program(rng, variable), variable)) for _ in range(5)]
    counts = []
    for _ in range(3):
        with scope():
            for f in functions:
                f(*draw((4, 4), (4, 4), dtype="float64"))
        gc.collect()
        counts.append(live_tensors())
    assert counts[1] == counts[2]


def test_a_fused_chain_runs_on_a_small_stack():
    f, x, results = ec.function(lambda x: ec.sin(x) * 2 + 1), ec.ones([100_000]), []
    expected = f(x)
    usual = threading.stack_size(128 << 10 if platform.machine() == "aarch64" else 64 << 10)  # Arm allows no less.
    try:
        thread = threading.Thread(target=lambda: results.append(f(x)))
        thread.start()
    finally:
        threading.stack_size(usual)
    thread.join()
    assert_array_equal(results[0], expected)


def test_a_second_derivative_with_unknown_sizes_adds_each_row_in_place():
    def cubes(x):
        return ec.foldl(lambda total, i: total + ec.reduce_sum(x[i] ** 3), ec.range(ec.shape(x)[0]), 0.0)

    second = ec.function(ec.grad(lambda x: ec.reduce_sum(ec.grad(cubes)(x) ** 2)), [ec.TensorSpec([None, 4])])
    assert second(ec.ones([3, 4])).tolist() == [[36] * 4] * 3
    loops = simplify(second.get_concrete_function()._graph).nodes
    bodies = [simplify(body) for node in loops for body in graphs_of(node.op).values()]
    steps = [node.op for body in bodies for node in merge_sparse_sums(body).nodes]
    assert any(isinstance(step, AddInPlace) for step in steps)
    assert not [step for step in steps if not isinstance(step, AddInPlace) and step._kernel.adds_in_place]
