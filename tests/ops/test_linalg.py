import itertools

import numpy as np
import pytest
import scipy.linalg
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import eagercy as ec
from eagercy import linalg as la
from eagercy._ext.dispatch.thread import callbacks, set_callbacks
from eagercy.errors import InvalidArgumentError
from tests.ops.rows import numpy_einsum


def slope(function, x):
    return ec.grad(lambda x: ec.reduce_sum(function(x)))(x).numpy()


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
def test_triangular_solve_across_blocks_ignores_the_other_triangle(dtype):
    rng = np.random.default_rng(0)
    for n, width, lower, adjoint in itertools.product([17, 50], [1, 30], [True, False], [True, False]):
        a = rng.normal(size=(n, n)) + (1j * rng.normal(size=(n, n)) if dtype == "complex128" else 0) + n * np.eye(n)
        a, b = a.astype(dtype), rng.normal(size=(n, width)).astype(dtype)
        expected = scipy.linalg.solve_triangular(a, b, 2 * adjoint, lower)
        a[np.triu_indices(n, 1) if lower else np.tril_indices(n, -1)] = np.nan
        assert_allclose(la.triangular_solve(a, b, lower, adjoint), expected, atol=100 * np.finfo(dtype).eps)


def test_cholesky_and_eigh_read_the_lower_triangle():
    a = np.array([[4.0, np.nan], [2.0, 5.0]])
    assert_array_equal(la.cholesky(a), [[2, 0], [1, 2]])
    assert_allclose(la.eigvalsh(a), np.linalg.eigvalsh([[4, 2], [2, 5]]))
    assert_allclose(slope(la.logdet, a), np.linalg.inv([[4, 2], [2, 5]]))
    assert slope(lambda x: la.eigvalsh(x)[0], a)[0, 1] == 0


def test_an_earlier_invalid_operation_is_no_failure():
    assert np.isnan(ec.constant(np.inf) - np.inf)
    assert_array_equal(la.inv([[2.0]]), [[0.5]])
    assert np.isnan(la.solve([[2.0]], [[np.nan]]))


@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (0, 2, 3), (2, 3, 0)])
@pytest.mark.parametrize("full", [False, True])
def test_empty_decompositions_match_numpy(shape, full):
    x = np.zeros(shape)
    u, s, vh = np.linalg.svd(x, full)
    expected = [s, u, vh.swapaxes(-1, -2), *np.linalg.qr(x, "complete" if full else "reduced")]
    for found, wanted in zip([*la.svd(x, full), *la.qr(x, full)], expected, strict=True):
        assert_array_equal(found.numpy(), wanted, strict=True)
    assert slope(lambda x: sum(ec.reduce_sum(y) for y in (*la.svd(x, full), *la.qr(x, full))), x).shape == shape


@pytest.mark.parametrize("shape", [(0, 0), (2, 0, 0), (0, 2, 2)])
def test_empty_square_matrices(shape):
    x = np.zeros(shape)
    for function in (la.inv, la.cholesky, lambda x: la.eigh(x)[1], lambda x: la.triangular_solve(x, x)):
        assert function(x).shape == slope(function, x).shape == shape
    assert_array_equal(la.slogdet(x), np.linalg.slogdet(x))


def test_determinant_at_singular_matrices():
    assert_allclose(slope(la.det, np.array([[1.0, 2], [2, 4]])), [[4, -2], [-2, 1]])
    curvature = np.fliplr(np.diag([1.0, -1, -1, 1])).reshape(2, 2, 2, 2)
    assert_allclose(ec.hessian(la.det)(np.zeros((2, 2))), curvature, atol=1e-15)
    assert [float(x) for x in la.slogdet(np.zeros((2, 2)))] == [0, -np.inf]
    for derivative in (ec.jacobian(ec.hessian(la.det)), ec.grad(lambda x: la.slogdet(x)[1])):
        with pytest.raises(InvalidArgumentError, match="singular"):
            derivative(np.zeros((3, 3)))


def test_a_nan_matrix_spoils_only_its_own_determinant_gradient():
    x = np.stack([np.eye(2), np.full((2, 2), np.nan)])
    assert_allclose(slope(la.det, x), x)
    assert_allclose(slope(lambda x: la.det(x)[0], x), [np.eye(2), np.zeros((2, 2))])


@pytest.mark.parametrize(
    "values",
    [
        la.eigvalsh,
        lambda x: la.eigh(x)[0],
        lambda x: la.svd(x)[0],
        lambda x: la.svd(x, True)[0],
        lambda x: la.svd(x, compute_uv=False),
    ],
)
@pytest.mark.parametrize("diagonal", [(2.0, 2.0, 2.0), (3.0, 0.0, 0.0)])
def test_repeated_values_have_finite_derivatives_when_vectors_are_unused(values, diagonal):
    x = np.diag(diagonal)
    assert_allclose(slope(lambda x: values(x) ** 2, x), 2 * x)
    assert_allclose(ec.jvp(lambda x: ec.reduce_sum(values(x) ** 2), [x], [np.ones((3, 3))])[1], 2 * sum(diagonal))


def test_vectors_of_repeated_values_have_no_finite_gradient():
    assert not np.isfinite(slope(lambda x: la.eigh(x)[1][:, 0], np.eye(2))).all()
    assert not np.isfinite(slope(lambda x: la.svd(x)[1][:, 0], np.eye(2))).all()


@pytest.mark.parametrize(
    ("ord", "axis"),
    [("euclidean", None), *((p, 1) for p in (0.5, 1, 3, np.inf)), *((p, (0, 1)) for p in (1, 2, np.inf))],
)
def test_norms_are_zero_and_flat_at_the_origin(ord, axis):
    def norm(x):
        return ec.norm(x, ord, axis)

    for x in (np.zeros((2, 3)), np.zeros((2, 3), complex), np.zeros((2, 0))):
        assert_array_equal(norm(x), 0)
        assert_array_equal(slope(norm, x), x)
        assert_array_equal(ec.jvp(norm, [x], [x + 1])[1], 0)


def test_half_precision_norms_do_not_overflow():
    x = ec.fill([4], ec.constant(300, ec.float16))
    assert (ec.norm(x).dtype, float(ec.norm(x))) == (ec.float16, 600)
    assert_allclose(ec.clip_by_norm(x, 2), np.ones(4), rtol=1e-3)


def test_clipping_is_the_identity_near_the_origin():
    for clip in (lambda x: ec.clip_by_norm(x, 1.0), lambda x: ec.clip_by_global_norm([x], 1.0)[0][0]):
        assert_array_equal(ec.jacobian(clip)(np.zeros(2)), np.eye(2))
        assert_array_equal(ec.hessian(clip)(np.zeros(2)), np.zeros((2, 2, 2)))
    assert_array_equal(ec.clip_by_norm(np.zeros(2), 0.0), [0, 0])


def test_global_norm_skips_none_mixes_dtypes_and_flags_infinity():
    (a, none, b), norm = ec.clip_by_global_norm([ec.constant([3.0]), None, np.float64(4)], 1)
    assert (none, a.dtype, b.dtype, float(norm)) == (None, ec.float32, ec.float64, 5)
    assert_allclose([a[0], b], [0.6, 0.8], rtol=1e-6)
    assert_allclose(ec.clip_by_global_norm([[3.0]], 1, use_norm=6.0)[0][0], [0.5])
    assert np.isnan(ec.clip_by_global_norm([[1.0, np.inf]], 1)[0][0]).all()
    assert float(la.global_norm([None])) == 0


def test_slices_are_clipped_as_their_dense_value():
    slices = ec.IndexedSlices(ec.constant([[1.0], [4.0], [2.0]]), ec.constant([2, 0, 2]), ec.constant([3, 1]))
    for clipped in (ec.clip_by_norm(slices, 1), ec.clip_by_global_norm([slices], 1)[0][0]):
        assert isinstance(clipped, ec.IndexedSlices)
        assert_allclose(clipped.numpy(), [[0.8], [0], [0.6]], rtol=1e-6)


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(st.data())
def test_einsum_matches_numpy(data):
    sizes = {letter: data.draw(st.integers(0 if letter == "a" else 1, 3)) for letter in "abcdE"}
    terms = data.draw(st.lists(st.text("abcdE", max_size=4), min_size=1, max_size=4))
    batches = [data.draw(st.sampled_from([(), (1,), (2,), (3, 1), (3, 2)])) for _ in terms]
    rng = np.random.default_rng(0)
    xs = [rng.normal(size=(*batch, *map(sizes.get, term))) for batch, term in zip(batches, terms, strict=True)]
    equation = ",".join(f"...{term}" for term in terms)
    if data.draw(st.booleans()):
        letters = data.draw(st.permutations(sorted(set("".join(terms)))))
        equation += f"->{''.join(letters[: data.draw(st.integers(0, 5))])}..."
    assert_allclose(ec.einsum(equation, *xs).numpy(), numpy_einsum(equation, *xs), atol=1e-10, strict=True)


def test_einsum_keeps_intermediate_results_small():
    sizes, before = [], callbacks()
    set_callbacks((*before, lambda name, inputs, attrs, outputs, _: sizes.append(outputs[0].size)))
    try:
        ec.einsum("ij,kl,jk,l->i", *[np.ones((20, 20))] * 3, np.ones(20))
    finally:
        set_callbacks(before)
    assert max(sizes) == 20


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
def test_square_roots_of_singular_and_defective_matrices(dtype):
    tolerance = 4 * np.finfo(dtype).eps ** 0.5
    for n in range(1, 8):
        assert_allclose(la.sqrtm(np.ones((n, n), dtype)), n**-0.5, atol=tolerance)
    assert_array_equal(la.sqrtm(np.zeros((2, 2), dtype)), 0)
    assert_allclose(la.sqrtm(np.array([[4, 1], [0, 4]], dtype)), [[2, 0.25], [0, 2]], atol=1e-6)
    assert_allclose(la.sqrtm(np.diag([1e-20, 1e10]).astype(dtype)), np.diag([1e-10, 1e5]), rtol=1e-6)
    assert np.isnan(la.sqrtm(np.array([[0, 1], [0, 0]], dtype))).all()
    assert np.isnan(slope(lambda x: abs(la.sqrtm(x) + 1), np.diag([0, 1]).astype(dtype))).all()


def test_a_negative_eigenvalue_has_only_a_complex_root():
    x = np.array([[[-4.0, 0], [0, 1]], [[0, -2], [2, 0]]])
    assert_allclose(la.sqrtm(x), [np.full((2, 2), np.nan), [[1, -1], [1, 1]]])
    assert_allclose(la.sqrtm(x[0] + 0j), np.diag([2j, 1]))


@pytest.mark.parametrize("shape", [(0, 0), (2, 0, 0), (0, 2, 2)])
def test_empty_factors_and_roots(shape):
    x = np.zeros(shape)
    for function in (la.sqrtm, lambda x: la.lu(x).lu):
        assert function(x).shape == slope(function, x).shape == shape
    assert (la.lu(x, "int64").p.shape, la.lu(x, "int64").p.dtype) == (shape[:-1], ec.int64)
