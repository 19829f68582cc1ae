"""Reductions, scans and their relatives at zeros, ties, masks, empty inputs and large sizes."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, valid_tuple_axes
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax

import eagercy as ec
from tests.ops.checks import check_derivatives, forward_derivative, reverse_derivative

INF = np.inf
quick = settings(max_examples=40, derandomize=True, deadline=None, database=None)


def in_reverse(function, x):
    return reverse_derivative(lambda x: [function(x)], None)(x)[0]


def in_forward(function, x):
    units = np.eye(x.size).reshape(-1, *x.shape)
    slopes = [forward_derivative(lambda x: [function(x)], [ec.constant(unit)])(x)[0] for unit in units]
    return ec.reshape(ec.stack([ec.reduce_sum(slope) for slope in slopes]), x.shape)


def assert_derivatives(function, x, gradient, hessian=0.0):
    """Of the sum of the function's result, in each mode and each pair of modes."""
    x = ec.constant(np.array(x, float))
    direction = np.arange(1.0, x.size + 1)
    product = np.broadcast_to(hessian, (x.size, x.size)) @ direction
    for inner in (in_reverse, in_forward):
        assert_allclose(inner(function, x).numpy(), gradient, atol=1e-12)
    for inner, outer in itertools.product((in_reverse, in_forward), repeat=2):
        along = outer(lambda x, inner=inner: ec.reshape(inner(function, x), [-1]) * direction, x)
        assert_allclose(along.numpy().ravel(), product, atol=1e-12)


def curvature(p):
    return np.diag(p) - np.outer(p, p)


@pytest.mark.parametrize("zeros", [[1], [0, 2], [1, 2, 3], [0, 1, 2, 3]])
@pytest.mark.parametrize(
    "function",
    [ec.reduce_prod, ec.math.cumprod, lambda x: ec.math.cumprod(x, exclusive=True, reverse=True)],
    ids=["prod", "cumprod", "exclusive"],
)
def test_products_with_zeros_match_differences_to_third_order(function, zeros):
    x = np.array([2.0, -3.0, 0.5, 1.5])
    x[zeros] = 0
    check_derivatives(lambda x: [function(x)], [ec.constant(x)], 3, 1e-6, np.random.default_rng(0), lambda f: f)


def test_product_with_two_zeros_has_an_exact_hessian():
    assert_derivatives(ec.reduce_prod, [0, 5, 0], [0, 0, 0], [[0, 0, 5], [0, 0, 0], [5, 0, 0]])


@pytest.mark.parametrize(("function", "sign"), [(ec.reduce_max, 1), (ec.reduce_min, -1)])
def test_ties_share(function, sign):
    x = sign * np.array([[4, 1, 4], [-INF, -INF, -INF], [1, np.nan, 2]])
    assert_derivatives(lambda x: function(x, 1), x, [[0.5, 0, 0.5], [1 / 3] * 3, [0, 1, 0]])
    assert_derivatives(lambda x: function(x) * function(x), [sign, sign], [sign, sign], 0.5)


@pytest.mark.parametrize(("function", "sign"), [(ec.math.unsorted_segment_max, 1), (ec.math.unsorted_segment_min, -1)])
def test_ties_in_a_segment_share_and_dropped_rows_get_nothing(function, sign):
    x = sign * np.array([4, 0, 4, 1, -INF])
    assert_derivatives(lambda x: function(x, [0, -1, 0, 0, 2], 4), x, [0.5, 0, 0.5, 0, 1])
    lowest = np.finfo(float).min
    assert_array_equal(function(x, [0, -1, 0, 0, 2], 4).numpy(), sign * np.array([4, lowest, -INF, lowest]))


def test_segment_means_of_integers():
    assert ec.math.segment_mean([-1, -2, 4], [0, 0, 2]).numpy().tolist() == [-1, 0, 4]
    assert ec.math.unsorted_segment_mean([-1, -2, 4], [0, 0, 2], 3).numpy().tolist() == [-1.5, 0, 4]


def test_an_empty_list_is_all_true_and_none_true():
    assert (ec.reduce_all([]).numpy(), ec.reduce_any([]).numpy()) == (True, False)


def test_repeats_share_the_gradient_of_unique():
    assert_derivatives(lambda x: ec.unique(x).y, [3, 1, 3], [0.5, 1, 0.5])


def test_masked_logsumexp():
    p = np.array([0.25, 0, 0.75])
    assert_derivatives(ec.reduce_logsumexp, [0, -INF, np.log(3)], p, curvature(p))
    assert_derivatives(ec.reduce_logsumexp, [-INF, -INF], [0, 0])
    assert_derivatives(ec.reduce_logsumexp, [1, INF], [0, 1])
    assert_derivatives(ec.reduce_logsumexp, [1e300, 1e300], [0.5, 0.5], curvature([0.5, 0.5]))


def test_nested_logsumexp_ignores_an_impossible_row():
    def total(x):
        return ec.reduce_logsumexp(ec.reduce_logsumexp(x + np.array([[0, 0], [-INF, -INF]]), 1))

    assert_derivatives(total, [0, np.log(3)], [0.25, 0.75], curvature([0.25, 0.75]))


LOSSES = {
    "sparse": lambda x: ec.nn.sparse_softmax_cross_entropy_with_logits(np.full(x.shape[:-1], 2), x),
    "dense": lambda x: ec.nn.softmax_cross_entropy_with_logits([0, 0, 1], x),
    "log_softmax": lambda x: -ec.nn.log_softmax(x)[..., 2],
    "softmax": lambda x: -ec.math.log(ec.nn.softmax(x))[..., 2],
}


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_cross_entropy_with_masked_classes_and_rows(loss):
    x, p = [0, -INF, np.log(3)], np.array([0.25, 0, 0.75])
    assert_allclose(loss(ec.constant(x, "float64")).numpy(), -np.log(0.75))
    assert_derivatives(loss, x, [0.25, 0, -0.25], curvature(p))
    padded = np.array([[0, 0, 0], [-INF] * 3])
    assert_derivatives(lambda x: ec.where([True, False], loss(x + padded), 0), x, [0.25, 0, -0.25], curvature(p))


def test_spread_at_the_origin():
    assert_derivatives(ec.math.reduce_std, [2, 2, 2], [0, 0, 0])
    assert_derivatives(ec.math.reduce_variance, [2, 2], [0, 0], [[0.5, -0.5], [-0.5, 0.5]])
    assert_derivatives(lambda x: ec.nn.l2_normalize(x, epsilon=0.25), [0, 0], [2, 2])


def test_a_large_mean_costs_the_variance_no_precision():
    assert ec.math.reduce_variance([1e6 - 1, 1e6 + 1]).numpy() == 1


def test_16_bit_floats_accumulate_in_float32():
    x = ec.Variable(np.ones(70_000, np.float16))
    assert ec.reduce_mean(x).numpy() == 1
    assert ec.cumsum(x)[4095].numpy() == 4096
    assert_allclose(ec.nn.l2_normalize(x).numpy(), 70_000**-0.5, rtol=1e-3)
    for function in (ec.reduce_mean, ec.reduce_max):
        assert_allclose(in_reverse(function, x).numpy(), 1 / 70_000, rtol=1e-2)


@pytest.mark.parametrize(
    ("function", "identity"),
    [
        (ec.reduce_mean, np.nan),
        (ec.reduce_prod, 1),
        (ec.reduce_max, -INF),
        (ec.reduce_min, INF),
        (ec.reduce_logsumexp, -INF),
        (ec.math.reduce_std, np.nan),
    ],
)
def test_empty_reductions(function, identity):
    x = ec.zeros([2, 0])
    assert_array_equal(function(x, 1).numpy(), np.full(2, identity, np.float32), strict=True)
    assert function(x, 0).shape == (0,)
    for axis in (0, 1, None):
        assert in_reverse(lambda x, axis=axis: function(x, axis), x).shape == (2, 0)


@pytest.mark.parametrize("shape", [(2, 0), (0, 2)])
def test_empty_inputs_keep_their_shape(shape):
    for function in (ec.cumsum, ec.math.cumprod, ec.sort, ec.nn.softmax, ec.nn.log_softmax, ec.random.shuffle):
        assert function(ec.zeros(shape)).shape == in_reverse(function, ec.zeros(shape)).shape == shape
    assert ec.math.top_k(ec.zeros(shape), 0).values.shape == (shape[0], 0)
    assert ec.searchsorted(ec.zeros(shape), ec.zeros([shape[0], 3])).numpy().tolist() == [[0] * 3] * shape[0]
    assert ec.math.segment_max(ec.zeros(shape), [0] * shape[0]).shape == (shape[0] // 2, shape[1])


def test_nan_is_largest_and_ties_keep_their_order():
    x = [1.0, np.nan, 3.0, 3.0, np.nan]
    assert ec.math.top_k(x, 3).indices.numpy().tolist() == [1, 4, 2]
    assert ec.argsort(x, direction="DESCENDING").numpy().tolist() == [1, 4, 2, 3, 0]
    assert ec.argmax(x).numpy() == 1


def test_every_way_to_pass_axis_and_keepdims():
    x = ec.Variable(np.ones((2, 3)))
    assert ec.reduce_sum(x, None, True).shape == (1, 1)
    assert ec.reduce_sum(x, 0, keepdims=True, name="total").shape == (1, 3)
    assert ec.reduce_sum(keepdims=False, axis=ec.constant([1]), input_tensor=x).shape == (2,)
    assert ec.reduce_sum(x, []).shape == (2, 3)
    assert ec.reduce_sum([[1, 2]], axis=range(2)).numpy() == 3
    with pytest.raises(TypeError, match="axis"):
        ec.reduce_sum(x, 0, axis=1)


@quick
@given(st.data(), array_shapes(min_dims=0, max_dims=5, max_side=3), st.booleans())
def test_any_axes(data, shape, keepdims):
    axes = data.draw(valid_tuple_axes(len(shape)))
    x = np.asarray(np.random.default_rng(0).normal(size=shape))
    for function, reference in [(ec.reduce_max, np.max), (ec.reduce_prod, np.prod), (ec.math.reduce_variance, np.var)]:
        assert_allclose(function(x, axes, keepdims).numpy(), reference(x, axes, keepdims=keepdims), strict=True)
    whole = (x * 100).astype(np.int32)
    assert_array_equal(ec.reduce_mean(whole, axes).numpy(), np.trunc(whole.mean(axes)))
    weights = in_reverse(lambda x: ec.reduce_logsumexp(x, axes, keepdims), ec.constant(x))
    assert_allclose(weights.numpy(), np.exp(x) / np.exp(x).sum(axes, keepdims=True))


@quick
@given(st.data(), st.lists(st.integers(-5, 5), min_size=1, max_size=40))
def test_top_k_is_a_stable_sort(data, values):
    k = data.draw(st.integers(0, len(values)))
    assert ec.math.top_k(values, k).indices.numpy().tolist() == sorted(range(len(values)), key=lambda i: -values[i])[:k]


@quick
@given(st.lists(st.sampled_from([-INF, 0, 1, 2, np.nan]), max_size=20), st.sampled_from(["left", "right"]))
def test_searchsorted_with_repeats_and_nan(values, side):
    sequence, wanted = np.sort(np.array(values, float)), np.array([-INF, -1, 0, 0.5, 2, INF, np.nan])
    assert_array_equal(ec.searchsorted(sequence, wanted, side).numpy(), sequence.searchsorted(wanted, side))


def test_large_inputs():
    x, ids = np.random.default_rng(0).normal(size=(300, 200)), np.arange(300) % 3
    assert_allclose(ec.nn.softmax(x, 0).numpy(), softmax(x, 0))
    assert_allclose(ec.reduce_logsumexp(x, 0).numpy(), logsumexp(x, 0))
    assert_allclose(ec.cumsum(x).numpy(), x.cumsum(0))
    assert_allclose(ec.math.unsorted_segment_mean(x, ids, 3).numpy(), x.reshape(100, 3, 200).mean(0))
    assert_array_equal(ec.argmin(x, 1).numpy(), x.argmin(1))
    assert_array_equal(ec.math.top_k(x, 7).values.numpy(), -np.sort(-x)[:, :7])


@pytest.mark.parametrize("sparse", [False, True])
def test_sparse_gradient_on_request(sparse):
    table = ec.Variable(np.ones((3, 1)))
    with ec.GradientTape() as tape:
        y = ec.sparse.segment_mean(table, [2, 0], [0, 0], sparse_gradient=sparse)
    gradient = tape.gradient(y, table)
    assert isinstance(gradient, ec.IndexedSlices) == sparse
    assert gradient.numpy().tolist() == [[0.5], [0], [0.5]]
