"""Operators, and the values that random rows do not reach."""

import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from numpy.testing import assert_array_equal

import eagercy as ec
from tests.ops.rows import INTEGER

INF, NAN = np.inf, np.nan
COMPARISONS = ["lt", "le", "eq", "ne", "gt", "ge"]
OPERANDS = {
    "float64": ([-7.5, 2.0, 3.0], [2.0, 2.0, -4.0], ["floordiv", "mod", "pow", *COMPARISONS]),
    "int32": (
        [-7, 2, 9],
        [2, 2, 4],
        ["floordiv", "mod", "pow", "and_", "or_", "xor", "lshift", "rshift", *COMPARISONS],
    ),
    "bool": ([True, False, True], [True, False, False], ["and_", "or_", "xor", "eq", "ne"]),
}


@pytest.mark.parametrize(("dtype", "name"), [(dtype, name) for dtype in OPERANDS for name in OPERANDS[dtype][2]])
def test_binary_operators_agree_with_numpy(dtype, name):
    function = getattr(operator, name)
    a, b = (np.array(values, dtype) for values in OPERANDS[dtype][:2])
    x, y, first = ec.constant(a), ec.Variable(b), b[0].item()
    for left, right, expected in [
        (x, y, function(a, b)),
        (a, y, function(a, b)),
        (x, b.tolist(), function(a, b)),
        (x, first, function(a, first)),
        (first, y, function(first, b)),
    ]:
        assert_array_equal(function(left, right).numpy(), expected, strict=True)


def test_unary_operators():
    assert (~ec.constant([True, False])).numpy().tolist() == [False, True]
    assert (~ec.Variable([0, 5])).numpy().tolist() == [-1, -6]
    assert_array_equal(abs(ec.constant([3 - 4j], ec.complex64)).numpy(), np.float32([5]), strict=True)
    with pytest.raises(TypeError, match=r"float32.*Op:BitwiseAnd"):
        ec.constant(1.0) & ec.constant(1.0)


def test_equality_operators_answer_for_unlike_operands():
    x = ec.constant([1, 2])
    assert not operator.eq(x, [1, 2, 3])
    assert operator.ne(x, [1, 2, 3])
    assert operator.eq(x, None) is False
    with pytest.raises(ValueError, match="do not broadcast"):
        ec.equal(x, [1, 2, 3])
    with pytest.raises(TypeError, match="Op:Equal"):
        operator.eq(x, 0.5)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64", "complex128"])
def test_zero_wins_in_the_guarded_ops(dtype):
    wild, zero = ec.cast([0.0, -1.0, INF, NAN], dtype), ec.zeros([4], dtype)
    for function in (ec.math.xlogy, ec.math.xlog1py, ec.math.xdivy):
        assert_array_equal(function(zero, wild).numpy(), np.zeros(4))
    for function in (ec.math.multiply_no_nan, ec.math.divide_no_nan):
        assert_array_equal(function(wild, zero).numpy(), np.zeros(4))
    assert np.isnan(ec.math.multiply_no_nan(zero, wild).numpy()).tolist() == [False, False, True, True]
    assert np.isinf(ec.math.xdivy(1, zero).numpy()).all()


def test_integer_division():
    x, y = ec.constant([7, -7, 7, -7, -(2**31)]), ec.constant([2, 2, -2, -2, -1])
    assert (x // y).numpy().tolist() == [3, -4, -4, 3, -(2**31)]
    assert (x % y).numpy().tolist() == [1, 1, -1, -1, 0]
    assert ec.truncatediv(x, y).numpy().tolist() == [3, -3, -3, 3, -(2**31)]
    assert ec.truncatemod(x, y).numpy().tolist() == [1, -1, 1, -1, 0]
    assert_array_equal(ec.math.divide_no_nan([1, 1], [2, 0]).numpy(), np.array([0.5, 0]), strict=True)
    assert ec.truediv(ec.constant(1, ec.int8), 2).dtype == ec.float32


def test_rounding():
    assert ec.round([0.5, 1.5, 2.5, -0.5]).numpy().tolist() == [0, 2, 2, 0]
    for function in (ec.round, ec.floor, ec.math.ceil, ec.math.rint):
        assert_array_equal(function(ec.constant([2**62 + 1])).numpy(), np.array([2**62 + 1]), strict=True)
    assert ec.math.nextafter(ec.constant(1, ec.float16), 2).numpy() == 1 + 2**-10


def test_nan_is_not_hidden():
    x = ec.constant([NAN] * 3)
    results = [ec.maximum(x, 0), ec.maximum(0, x), ec.minimum(x, 0), ec.clip_by_value(x, 0, 1), ec.sign(x)]
    assert all(np.isnan(y.numpy()).all() for y in [*results, ec.nn.relu(x), ec.nn.relu6(x), ec.nn.elu(x)])


@pytest.mark.parametrize("function", [ec.sigmoid, ec.math.rsqrt, ec.sqrt, ec.math.erf, ec.nn.silu])
def test_plain_numbers_are_floats_but_integer_tensors_are_not(function):
    assert function(1).dtype == function([1.0]).dtype == ec.float32
    assert function(np.ones(2)).dtype == function([np.ones(2)]).dtype == ec.float64
    with pytest.raises(TypeError, match="int32"):
        function(ec.constant(1))


def test_logistic_loss_of_certain_logits():
    loss = ec.nn.sigmoid_cross_entropy_with_logits(labels=[1, 0, 0, 1], logits=[INF, -INF, INF, -1e4])
    assert loss.numpy().tolist() == [0, 0, INF, 1e4]


def test_add_n_accumulates_half_floats_in_float32_and_keeps_its_inputs():
    terms = [ec.constant([2048], ec.float16)] + [ec.ones([1], ec.float16)] * 4
    assert ec.add_n(terms).numpy() == 2052
    x = ec.ones([100])
    assert_array_equal(ec.add_n([x, x, x]).numpy(), 3 * x.numpy())
    assert_array_equal(x.numpy(), np.ones(100))


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(mutually_broadcastable_shapes(num_shapes=3, min_side=0, max_side=3, max_dims=4))
def test_where_and_complex_broadcast(shapes):
    rng = np.random.default_rng(0)
    c, a, b = (np.asarray(rng.normal(size=shape)) for shape in shapes.input_shapes)
    x, y = ec.Variable(a), ec.Variable(b)
    with ec.GradientTape() as tape:
        z = ec.where(c > 0, ec.complex(x, y), 0)
    assert_array_equal(z.numpy(), np.where(c > 0, a + 1j * b, 0), strict=True)
    dx, dy = tape.gradient(z, [x, y], ec.ones_like(z) * (1 + 2j))
    taken = np.broadcast_to(c > 0, shapes.result_shape).sum()
    assert (dx.shape, dy.shape, dx.numpy().sum(), dy.numpy().sum()) == (a.shape, b.shape, taken, 2 * taken)


def test_sparse_gradients_stay_sparse():
    slices = ec.IndexedSlices(ec.constant([[1.0, -3.0]]), [2], [3, 2])
    for result, values in [(ec.scalar_mul(2, slices), [2, -6]), (ec.clip_by_value(slices, -2, 2), [1, -2])]:
        assert isinstance(result, ec.IndexedSlices)
        assert result.numpy().tolist() == [[0, 0], [0, 0], values]


def test_where_alone_gives_indices():
    assert ec.where([[False, True], [True, False]]).numpy().tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize("dtype", ["int32", "int64", "float32", "float64"])
@pytest.mark.parametrize("exponent", [1, 2, [2], [[1]], [[2]], [2, 1, 2]])
def test_short_cuts_of_pow(dtype, exponent):
    x, y = np.array([-3, 0, 5], dtype), np.array(exponent, dtype)
    assert_array_equal(ec.pow(x, y).numpy(), np.power(x, y), strict=True)


@pytest.mark.parametrize("dtype", INTEGER)
def test_integer_guards_read_whole_elements(dtype):
    info = np.iinfo(dtype)
    y = np.array([1, info.max // 2 + 1, info.max, 127 if info.bits == 8 else 128], dtype)
    assert (ec.constant(y) // y).numpy().tolist() == ec.pow(np.ones(4, dtype), y).numpy().tolist() == [1] * 4
    y[-1] = 0
    with pytest.raises(ValueError, match="division by zero"):
        ec.constant(y) % y
    if info.min < 0:
        y[-1] = info.min
        with pytest.raises(ValueError, match="negative powers"):
            ec.pow(y, y)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("rows", [1, 10_000])
def test_a_power_of_one_half_is_no_square_root(dtype, rows):
    x = ec.cast(np.tile([-INF, -0.0, -4.0, 4.0], (rows, 1)), dtype)
    for shape in [(), (rows, 1), x.shape]:
        for power in (ec.pow, ec.function(ec.pow)):
            result = ec.cast(power(x, ec.cast(np.full(shape, 0.5), dtype)), "float64").numpy()
            assert_array_equal(result, np.tile([INF, 0, NAN, 2], (rows, 1)))
            assert not np.signbit(result[:, 1]).any()
    assert [float(ec.pow(ec.cast(value, dtype), 0.5)) for value in (-INF, 4.0)] == [INF, 2]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_power_of_one_half_finds_one_minus_infinity_anywhere(dtype):
    for row in np.eye(19, dtype=bool):
        assert_array_equal(ec.constant(np.where(row, -INF, 4), dtype) ** 0.5, np.where(row, INF, 2))
