"""The functions that are made of other ops, eagerly and traced with unknown sizes."""

import numpy as np
import pytest
import scipy.linalg
from scipy import special

import eagercy as ec
from eagercy.errors import InvalidArgumentError

RNG = np.random.default_rng(0)
SQUARES, TALL = RNG.normal(size=(2, 3, 3)) * [[[0.1]], [[4.0]]], RNG.normal(size=(4, 3))
COMPLEX = TALL + 1j * RNG.normal(size=(4, 3))
IDS = np.array([3, 1, 1, 0])
CASES = {
    "expm": (ec.linalg.expm, scipy.linalg.expm, SQUARES),
    "expm_complex": (ec.linalg.expm, scipy.linalg.expm, COMPLEX[:3]),
    "expm_zero": (ec.linalg.expm, scipy.linalg.expm, np.zeros((2, 2))),
    "pinv": (ec.linalg.pinv, np.linalg.pinv, COMPLEX),
    "pinv_equal_values": (ec.linalg.pinv, np.linalg.pinv, np.eye(2, 3)),
    "pinv_truncated": (lambda a: ec.linalg.pinv(a, 0.6), lambda a: np.linalg.pinv(a, 0.6), COMPLEX),
    "rank": (ec.linalg.matrix_rank, np.linalg.matrix_rank, (TALL @ TALL.T).astype("float32")),
    "lstsq_tall": (lambda a: ec.linalg.lstsq(a, a * a), lambda a: np.linalg.lstsq(a, a * a)[0], TALL),
    "lstsq_wide": (lambda a: ec.linalg.lstsq(a, a * a), lambda a: np.linalg.lstsq(a, a * a)[0], TALL.T),
    "lstsq_slow": (lambda a: ec.linalg.lstsq(a, a * a, fast=False), lambda a: np.linalg.lstsq(a, a * a)[0], TALL),
    "normalize": (lambda a: ec.linalg.normalize(a)[0], lambda a: a / np.linalg.norm(a), TALL),
    "fft2d": (ec.signal.fft2d, np.fft.fft2, COMPLEX),
    "ifft2d": (ec.signal.ifft2d, np.fft.ifft2, COMPLEX),
    "rfft2d": (lambda a: ec.signal.rfft2d(a, [5, 2]), lambda a: np.fft.rfft2(a, (5, 2)), TALL),
    "irfft2d": (lambda a: ec.signal.irfft2d(a, [3, 5]), lambda a: np.fft.irfft2(a, (3, 5)), COMPLEX),
    "fftshift": (ec.signal.fftshift, np.fft.fftshift, TALL),
    "ifftshift": (lambda a: ec.signal.ifftshift(a, -1), lambda a: np.fft.ifftshift(a, -1), TALL),
    "lbeta": (ec.math.lbeta, lambda a: special.betaln(*a.T), 1 + abs(TALL[:, :2])),
    "euclidean": (lambda a: ec.math.reduce_euclidean_norm(a, 0), lambda a: np.linalg.norm(a, axis=0), TALL),
    "bincount": (lambda a: ec.math.bincount(a, minlength=6), lambda a: np.bincount(a, minlength=6), IDS),
    "bincount_cut": (lambda a: ec.math.bincount(IDS, a, maxlength=2), lambda a: np.bincount(IDS, a)[:2], TALL[:, 0]),
    "confusion": (lambda a: ec.math.confusion_matrix(a % 2, a // 2), lambda a: [[1, 0], [2, 1]], IDS),
    "mask": (ec.sequence_mask, lambda a: np.arange(3) < a[:, None], IDS),
    "counts": (lambda a: ec.unique_with_counts(a).count, lambda a: [1, 2, 1], IDS),
}


@pytest.mark.parametrize("name", CASES)
def test_values(name):
    function, reference, x = CASES[name]
    traced = ec.function(lambda a: function(a), input_signature=[ec.TensorSpec([None] * x.ndim, x.dtype)])
    for each in (function, traced):
        np.testing.assert_allclose(each(ec.constant(x)).numpy(), reference(x), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", [name for name, (*_, x) in CASES.items() if x.dtype in ("float64", "complex128")])
def test_gradients(name):
    function, _, x = CASES[name]
    ec.check_gradients(function, [ec.constant(x)], order=2)


@pytest.mark.parametrize("name", ["expm", "pinv", "pinv_truncated", "lstsq_wide"])
def test_gradients_pass_through_traced_control_flow(name):
    function, _, x = CASES[name]
    ec.check_gradients(ec.function(lambda a: function(a)), [ec.constant(x)], order=1)


def test_expm_keeps_a_bad_matrix_to_itself():
    result = ec.linalg.expm([[[np.inf]], [[1.0]]]).numpy().ravel()
    np.testing.assert_allclose(result, [np.nan, np.e], rtol=1e-6)


def test_quantiles_are_accurate_into_the_tails():
    small = np.logspace(-300, -0.01, 500)
    points = np.concatenate([small, 1 - small, -small, np.linspace(-1, 1, 401), [2, np.nan]])
    np.testing.assert_allclose(ec.math.erfinv(points).numpy(), special.erfinv(points), rtol=1e-14)
    np.testing.assert_allclose(ec.math.ndtri(points).numpy(), special.ndtri(points), rtol=1e-14)


@pytest.mark.parametrize(
    "call",
    [
        lambda: ec.linalg.expm(TALL),
        lambda: ec.linalg.pinv([1.0]),
        lambda: ec.linalg.pinv([[1]]),
        lambda: ec.math.bincount([1, -1]),
        lambda: ec.math.confusion_matrix([0], [2], num_classes=2),
    ],
)
def test_bad_input_names_an_op(call):
    with pytest.raises(InvalidArgumentError, match=r"\[Op:\w+\]$"):
        call()
