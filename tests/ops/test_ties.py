"""At eigenvalues or singular values that tie, exactly or up to rounding, a derivative is right or NaN."""

import contextlib

import numpy as np
import pytest
from numpy.testing import assert_allclose

import eagercy as ec
from eagercy import linalg as la

RNG = np.random.default_rng(0)
WEIGHTS = RNG.normal(size=(3, 3))


def rotations(count, n=3, dtype=float):
    noise = RNG.normal(size=(count, n, n)) + (1j * RNG.normal(size=(count, n, n)) if dtype is complex else 0)
    return np.linalg.qr(noise)[0]


def rotated(values, count=20, dtype=float):
    q = rotations(count, len(values), dtype)
    return (q * values) @ q.conj().mT


def slopes(f, x):
    return ec.grad(lambda x: ec.reduce_sum(ec.math.real(f(x))))(x).numpy()


def difference(f, x, direction, step=1e-5):
    return (np.asarray(f(x + step * direction)) - np.asarray(f(x - step * direction))) / (2 * step)


def symmetric(x):
    return (x + la.adjoint(x)) / 2


VECTORS = {
    "eigh": lambda x: la.eigh(symmetric(x))[1],
    "svd_u": lambda x: la.svd(x)[1],
    "svd_v": lambda x: la.svd(x, True)[2],
    "eig": lambda x: la.eig(x)[1],
}
VALUES = {
    "eigh": lambda x: la.eigvalsh(symmetric(x)),
    "svd": lambda x: la.svd(x, compute_uv=False),
    "eig": lambda x: ec.math.real(la.eigvals(x)),
}


@pytest.mark.parametrize("name", VECTORS)
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
def test_tied_vectors_have_the_derivative_nan(name, dtype):
    x = (1e3 * rotated([2, 2, 5], 200, complex if dtype == "complex128" else float)).astype(dtype)
    assert np.isnan(slopes(lambda x: abs(VECTORS[name](x)) ** 2 * WEIGHTS, x)).any((1, 2)).all()
    assert np.isnan(ec.jvp(VECTORS[name], [x], [RNG.normal(size=x.shape).astype(dtype)])[1]).any((1, 2)).all()


@pytest.mark.parametrize(
    ("f", "values"),
    [
        (lambda x: VECTORS["eigh"](x)[..., 2] ** 2, [2, 2, 5]),
        (lambda x: VECTORS["svd_u"](x)[..., 0] ** 2, [0, 0, 5]),
        (lambda x: VECTORS["svd_v"](x)[..., 2] ** 2, [0, 2, 5]),
        (lambda x: VECTORS["svd_v"](ec.concat([x, x], 1))[..., 2] ** 2, [0, 2, 5]),
        (lambda x: VECTORS["eigh"](x)[..., 0] ** 2, [2, 2.01, 5]),
    ],
)
def test_a_vector_that_is_not_tied_keeps_its_derivative(f, values):
    x, direction = rotated(values), RNG.normal(size=(20, 3, 3))
    expected = difference(f, x, direction, 1e-7)
    assert_allclose(ec.jvp(f, [x], [direction])[1], expected, atol=1e-5)
    assert_allclose((slopes(lambda x: f(x) * WEIGHTS[0], x) * direction).sum((1, 2)), expected @ WEIGHTS[0], atol=1e-5)


def test_the_left_vector_of_a_zero_value_of_a_tall_matrix_is_arbitrary():
    x = rotated([0, 2, 5])
    assert np.isnan(slopes(lambda x: la.svd(x)[1][..., 2] ** 3, np.concatenate([x, x], 1))).any((1, 2)).all()


@pytest.mark.parametrize("name", VALUES)
def test_tied_values_keep_their_first_derivatives(name):
    x = rotated([2, 2, 5])
    assert_allclose(slopes(lambda x: VALUES[name](x) ** 2, x), 2 * x, atol=1e-9)
    assert_allclose(ec.jvp(lambda x: ec.reduce_sum(VALUES[name](x) ** 2, 1), [x], [x])[1], 66)


@pytest.mark.parametrize("name", VALUES)
@pytest.mark.parametrize("centre", [0, 2])
def test_second_derivatives_of_tied_values_are_nan(name, centre):
    slope = ec.grad(lambda x: ec.reduce_sum((VALUES[name](x) - centre) ** 2))
    for x in (np.diag([2.0, 2, 5]), *rotated([2, 2, 5], 5)):
        assert np.isnan(ec.jvp(slope, [x], [WEIGHTS])[1]).any()
        assert np.isnan(slopes(lambda x: slope(x) * WEIGHTS, x)).any()


def test_second_derivatives_at_a_singular_value_of_zero():
    slope = ec.grad(lambda x: ec.reduce_sum(VALUES["svd"](x) ** 2))
    assert_allclose(ec.jvp(slope, [np.diag([0.0, 2, 5])], [WEIGHTS])[1], 2 * WEIGHTS, atol=1e-12)
    assert np.isnan(ec.jvp(slope, [np.diag([0.0, 2, 5])[:, :2]], [WEIGHTS[:, :2]])[1]).any()


@pytest.mark.parametrize("name", ["eigh", "svd"])
def test_a_value_that_is_not_tied_keeps_its_second_derivative(name):
    slope = ec.grad(lambda x: ec.reduce_max(VALUES[name](x)) ** 2)
    for x in rotated([2, 2, 5], 3):
        expected = difference(slope, x, WEIGHTS)
        assert_allclose(ec.jvp(slope, [x], [WEIGHTS])[1], expected, atol=1e-7)
        assert_allclose(slopes(lambda x: slope(x) * WEIGHTS, x), expected, atol=1e-7)


def test_defective_eigenvalues_have_the_derivative_nan():
    q = np.concatenate([rotations(50, 2), np.eye(2)[None]])
    for diagonal in (0, 3):
        found = []
        for x in q @ np.array([[diagonal, 1.0], [0, diagonal]]) @ q.mT:
            with contextlib.suppress(ec.errors.InvalidArgumentError):  # The vectors may be exactly dependent.
                found.append(slopes(lambda x: (la.eigvals(x) + 1) ** 2, x))
        assert len(found) > 25
        assert np.isnan(found).any((1, 2)).all()


def test_a_badly_scaled_matrix_has_no_tie():
    x = np.array([[1, 1e10], [0, 2]])
    assert_allclose(slopes(lambda x: la.eigvals(x) ** 2, x), 2 * x.T)


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize(("values", "rcond"), [([1, 1, 1], None), ([2, 2, 0, 0], 0.1), ([2, 2, 0.5, 0.5], 0.5)])
def test_pinv_is_right_to_second_order(values, rcond, dtype):
    n = len(values)
    x = rotations(1, n + 1, dtype)[0, :, :n] * values @ rotations(1, n, dtype)[0]
    weights, direction = rotations(2, n + 1, dtype)[..., :n]

    def f(x):
        return ec.reduce_sum(ec.math.real(la.pinv(x, rcond) * weights.T))

    slope = ec.grad(f)
    assert_allclose(np.vdot(slope(x).numpy(), direction).real, difference(f, x, direction), atol=1e-7)
    expected = difference(slope, x, direction)
    assert_allclose(ec.jvp(slope, [x], [direction])[1], expected, atol=1e-7)
    curvature = ec.grad(lambda x: ec.reduce_sum(ec.math.real(slope(x) * direction.conj())))
    assert_allclose(curvature(x), expected, atol=1e-7)
    if dtype is float and values[-1] == 0.5:
        assert_allclose(ec.function(curvature)(x), expected, atol=1e-7)
        assert_allclose(ec.vmap(curvature)(x[None])[0], expected, atol=1e-7)


def test_sqrtm_is_smooth_at_tied_eigenvalues():
    for x in (np.eye(3), *rotated([2, 2, 5], 2)):
        slope = ec.grad(lambda x: ec.reduce_sum(la.sqrtm(x) * WEIGHTS))
        assert_allclose(ec.jvp(la.sqrtm, [x], [WEIGHTS])[1], difference(la.sqrtm, x, WEIGHTS), atol=1e-8)
        assert_allclose(ec.jvp(slope, [x], [WEIGHTS])[1], difference(slope, x, WEIGHTS), atol=1e-8)


@pytest.mark.parametrize("name", VALUES)
def test_checking_numerics_finds_no_nan_where_the_derivative_exists(name):
    ec.debugging.enable_check_numerics()
    try:
        assert_allclose(slopes(VALUES[name], np.diag([2.0, 3, 5])), np.eye(3))
        assert np.isfinite(slopes(lambda x: VECTORS["svd_u" if name == "svd" else name](x) ** 2, WEIGHTS)).all()
        if name != "eig":
            assert_allclose(slopes(VALUES[name], np.eye(3)), np.eye(3))
    finally:
        ec.debugging.disable_check_numerics()
