"""Views, fused loops, updates in place and kernels, at sizes that the op table does not reach."""

import math
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import eagercy as ec
from eagercy._compile import native, planner
from eagercy._compile.sparse_sums import merge_sparse_sums
from eagercy._graph.simplify import simplify
from tests.compile.checks import check, compiled, normal


def random_key(choose, shape):
    steps = [choose.choice([1, 1, 2, -1]) for _ in shape]
    return tuple(slice(choose.choice([None, n // 3]), None, step) for n, step in zip(shape, steps, strict=True))


# Each takes a source of choices, a tensor of rank 3, and an index that only the run knows, which is 0 or -1.
STEPS = [
    lambda c, x, i: x[random_key(c, x.shape)],
    lambda c, x, i: ec.transpose(x, c.sample(range(3), 3)),
    lambda c, x, i: ec.reshape(x, c.sample(list(x.shape), 3)),
    lambda c, x, i: ec.reshape(x, [1, -1, x.shape[2]]),
    lambda c, x, i: ec.broadcast_to(x[:, :1], [x.shape[0], 3, x.shape[2]]),
    lambda c, x, i: ec.concat([x, ec.sin(x)[::-1]], c.randrange(3)),
    lambda c, x, i: ec.stack(ec.unstack(x, axis=0)[:3], c.randrange(3)),
    lambda c, x, i: ec.pad(x, [[0, 1], [2, 0], [1, 1]], constant_values=c.randrange(2)),
    lambda c, x, i: ec.roll(x, c.randrange(5), c.randrange(3)),
    lambda c, x, i: ec.tile(x[:2], [2, 1, 2]),
    lambda c, x, i: ec.linalg.band_part(x, 1, -1),
    lambda c, x, i: x * x[:, :1] + ec.maximum(x[::-1], x[i]) - 0.5,
    lambda c, x, i: ec.where(x > x[..., ::-1], x, ec.cast(x < 0, x.dtype)) / 3,
    lambda c, x, i: ec.tanh(x) + x[:, i][:, None],
    lambda c, x, i: x - c.choice([ec.reduce_mean, ec.reduce_max, ec.reduce_logsumexp])(x, c.sample(range(3), 2), True),
    lambda c, x, i: ec.cumsum(x, c.randrange(3), c.random() < 0.5, c.random() < 0.5) / 4,
    lambda c, x, i: ec.nn.softmax(x, c.randrange(3)),
    lambda c, x, i: ec.gather(x, ec.stack([-i * 0, i % x.shape[1], 0]), axis=1),
    lambda c, x, i: x[:, ec.stack([i, 0, i])],
    lambda c, x, i: ec.tensor_scatter_nd_update(x, ec.stack([[0], [i % x.shape[0]]]), ec.stack([x[i], -x[0]])),
    lambda c, x, i: ec.tensor_scatter_nd_add(x, [[0, 0]], [x[i, i]]) + x[::-1],
    lambda c, x, i: ec.matmul(x, x[:1], transpose_b=True) / x.shape[2],
    lambda c, x, i: ec.matmul(x[..., :3], x[::-1], transpose_a=True) / x.shape[1],
    lambda c, x, i: ec.cond(i < 0, lambda: ec.tensor_scatter_nd_add(x, [[0]], [x[i]]), lambda: x),
    lambda c, x, i: ec.foldl(lambda s, row: ec.sin(s[::-1]) + row, x[:3], x),
]


@pytest.mark.parametrize("seed", range(40))
def test_random_array_programs(seed, request):
    if seed % 4 == 3:
        request.getfixturevalue("baseline")

    def program(x, i):
        choose = random.Random(seed)
        values = [x]
        for _ in range(4):
            values.append(choose.choice(STEPS)(choose, choose.choice(values[-2:]), i))
        return ec.reduce_sum(ec.sin(values[-1])) + ec.reduce_sum(values[-2] ** 2)

    sizes = random.Random(seed).choices([1, 2, 3, 5, 9, 20], k=3)
    check(lambda x, i: ec.value_and_grad(program)(x, i), normal(*sizes), ec.constant(-(seed % 2)), rtol=1e-8)


def test_large_tensors_in_a_loop():
    def step(state, _):
        moved = ec.tanh(state @ weights) + ec.roll(state, 1, 0) * 0.5 - ec.transpose(state)[::-1] / 4
        return moved - ec.reduce_mean(moved, 0)

    weights = normal(520, 520) / 23
    check(ec.grad(lambda x: ec.reduce_sum(ec.foldl(step, ec.range(2), x) ** 2)), normal(520, 520), rtol=1e-7)


def test_large_and_unknown_sizes_go_to_their_kernels_and_are_not_fallbacks():
    def function(x):
        return ec.reduce_sum(ec.tanh(x * 2 + 1)[1:] * x[:-1])

    check(function, normal(native._LARGE + 2))
    check(function, normal(5), signature=[ec.TensorSpec([None], "float64")])


def test_large_elementwise_ops_outside_a_loop_are_fused(monkeypatch):
    chains, fused = [], planner.Fused
    monkeypatch.setattr(planner, "Fused", lambda calls, *rest: chains.append(len(calls)) or fused(calls, *rest))
    check(lambda x: ec.tanh(x * 2 + 1) * x, normal(native._LARGE + 1))
    assert chains == [4]


@pytest.mark.parametrize("order", ["aabb", "abab", "abbb", "aaaa", "abca"])
def test_the_gradients_of_one_slice_are_added_first(order):
    keys = {"a": slice(1, None), "b": slice(-1), "c": slice(None, None, -1)}
    gradient = ec.grad(lambda x: sum(ec.reduce_sum(ec.sin(x[keys[name]] * k)) for k, name in enumerate(order, 1)))
    check(gradient, normal(30))
    graph = merge_sparse_sums(simplify(ec.function(gradient).get_concrete_function(normal(30))._graph))
    steps = [getattr(node.op, "op", node.op) for node in graph.nodes]
    assert sum(step._kernel.adds_in_place for step in steps) == len(set(order))


def test_an_interpreted_loop_hands_its_state_to_machine_code_without_a_copy():
    addresses, scalar = set(), ec.TensorSpec([], "int32")

    def note(x, i):
        addresses.add(np.asarray(x).ctypes.data)
        return i

    def step(x, i):
        return ec.tensor_scatter_nd_add(x, [[ec.py_func(note, [x, i], scalar)]], [x[i - 1]])

    x = ec.ones([1000], "float64")
    assert_array_equal(compiled(lambda x: ec.foldl(step, ec.range(1, 50), x))(x)[:51], [*range(1, 51), 1])
    assert len(addresses) == 2  # The caller's, and its one copy.
    assert_array_equal(x, np.ones(1000))


@pytest.mark.parametrize("batch", [(), (3,)])
@pytest.mark.parametrize("order", [3, 7])
def test_solves_and_factorisations(order, batch):
    def loss(a, b):
        positive = a @ ec.linalg.matrix_transpose(a) + ec.eye(order, dtype="float64")
        root = ec.linalg.cholesky(positive)
        values, vectors = ec.linalg.eigh(positive)
        parts = [
            ec.linalg.solve(a, b, adjoint=True),
            ec.linalg.inv(a),
            ec.linalg.det(a),
            ec.linalg.slogdet(a)[1],
            *(ec.linalg.triangular_solve(root, b, adjoint=adjoint) for adjoint in (False, True)),
            vectors**2 * values[..., None, :],
        ]
        return sum(ec.reduce_sum(ec.sin(part)) for part in parts)

    check(ec.value_and_grad(loss, (0, 1)), normal(*batch, order, order), normal(order, 2), rtol=1e-7)


@pytest.mark.parametrize("order", [2, 6])
@pytest.mark.parametrize("corner", [0.0, 1e-17, math.nan, math.inf])
def test_the_kernel_judges_a_matrix_that_is_nearly_singular_or_not_finite(order, corner):
    a = np.eye(order)
    a[0, :2], a[1, :2] = [1, 1], [0, corner]
    check(lambda a: [ec.linalg.slogdet(a), ec.value_and_grad(ec.linalg.det)(a)], ec.constant(a))


@pytest.mark.parametrize("size", [3, 30])
def test_a_masked_row_spoils_no_gradient(size):
    def loss(w, x):
        return ec.reduce_sum(ec.where(ec.range(size)[:, None] > 0, x @ w, 0) ** 2)

    x = normal(size, size).numpy().copy()
    x[0] = math.nan
    assert np.isfinite(ec.grad(loss)(normal(size, size), ec.constant(x))).all()
    check(ec.grad(loss), normal(size, size), ec.constant(x))


@pytest.mark.parametrize("size", [2, 50])
@pytest.mark.parametrize("scale", [0.0, 1e-30, 1.0, 3e38])
def test_moments_at_the_ends_of_the_range(scale, size):
    def moments(x):
        return ec.reduce_mean(x), ec.math.reduce_std(x), ec.norm(x / size), ec.math.reduce_variance(x * 0 + 0.1)

    x = ec.constant(np.linspace(0.5, 1, size) * scale, "float32")
    assert_allclose(compiled(moments)(x), moments(x), rtol=1e-5)


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint32"])
def test_integer_division(dtype):
    limits = np.iinfo(dtype)
    numbers = [n for n in (limits.min, -7, -2, -1, 1, 3, 7, limits.max) if n >= limits.min and n]
    a, b = (ec.constant(grid) for grid in np.meshgrid(*[np.array(numbers, dtype)] * 2))
    results = compiled(lambda a, b: (a // b, a % b, ec.truncatemod(a, b)))(a, b)
    assert [x.tolist() for x in results] == [x.tolist() for x in (a // b, a % b, ec.truncatemod(a, b))]


@pytest.mark.parametrize("size", [6, 24])
@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64", "uint64"])
def test_a_cast_to_integers_saturates(dtype, size):
    x = ec.constant(np.resize([math.nan, math.inf, -1e30, -1.5, 2.9, 200.0], size))
    assert compiled(lambda x: ec.cast(x * 1, dtype))(x).tolist() == ec.cast(x, dtype).tolist()


def test_python_floats_keep_their_digits():
    fast, one = compiled(lambda a, x: (a * 3 + 0.1, (a + 0.1) * x)), ec.ones([], "float64")
    weak, product = fast(ec.multiply(0.1, 0.7), one)
    assert [float(weak * one), float(product)] == [0.1 * 0.7 * 3 + 0.1, 0.1 * 0.7 + 0.1]
    assert fast.get_concrete_function(ec.multiply(0.1, 0.7), one).fallbacks() == []


def test_a_failed_allocation_names_its_line():
    rows = compiled(
        lambda x: ec.cond(x > 0, lambda: ec.scan(lambda s, _: s + x, ec.range(2**20), big)[-1], lambda: big)
    )
    big = ec.zeros([2**24])
    with pytest.raises(ec.errors.ResourceExhaustedError) as caught:
        rows(ec.constant(1.0))
    assert "test_arrays.py" in str(caught.value) + "".join(getattr(caught.value, "__notes__", []))
