"""The Array API namespace against NumPy's, with gradients. The official suite, run apart, covers dtypes and edges."""

import array
import ctypes

import numpy as np
import pytest

import eagercy as ec
from eagercy import array_api as xp
from eagercy.errors import InvalidArgumentError
from tests.numpy.checks import X, assert_like_numpy

WIDE = np.random.default_rng(1).normal(size=(3, 4))


def gram(xp, x):
    return x @ x.mT + xp.eye(3, dtype=x.dtype)


def rebuilt_from_eig(xp, x):
    values, vectors = xp.linalg.eig(x[:, :3])
    return xp.real((vectors * values**3) @ xp.linalg.inv(vectors))


def rebuilt_from_svd(xp, x):
    u, s, vh = xp.linalg.svd(x, full_matrices=False)
    return (u * s**2) @ vh


# Each takes a namespace and a 3 by 4 matrix.
USES = {
    "asarray": lambda xp, x: xp.asarray([x[0], x[2]], copy=True),
    "astype": lambda xp, x: xp.astype(x, xp.complex128),
    "full": lambda xp, x: xp.full((2,), x[0, 0]) + xp.full_like(x, 3)[0, :2],
    "like": lambda xp, x: xp.ones_like(x) * x + xp.zeros_like(x),
    "arange": lambda xp, x: xp.arange(7, -1, -2, dtype=xp.float64) * x,
    "linspace": lambda xp, x: xp.linspace(x[0, 0], 1 / 3, 5, dtype=xp.float64, endpoint=False),
    "eye": lambda xp, x: xp.eye(3, 4, k=1, dtype=xp.float64) * x,
    "triangles": lambda xp, x: xp.tril(x, k=-1) + 2 * xp.triu(x, k=2),
    "meshgrid": lambda xp, x: xp.stack(xp.meshgrid(x[0], x[:, 0])),
    "clip": lambda xp, x: xp.clip(x, -0.5, x[0]),
    "elementwise": lambda xp, x: xp.logaddexp(xp.log2(xp.hypot(x, 1)), xp.copysign(xp.positive(x), -1.0)) + xp.trunc(x),
    "bitwise": lambda xp, x: xp.bitwise_xor(xp.bitwise_or(xp.signbit(x), x > 1), xp.bitwise_invert(x > -1)),
    "broadcast": lambda xp, x: xp.stack(xp.broadcast_arrays(x[:, :1], x[0]), axis=-1),
    "concat": lambda xp, x: xp.concat([x, x[0]], axis=None),
    "expand_dims": lambda xp, x: xp.squeeze(xp.expand_dims(x, axis=(0, -2)), axis=0),
    "flip": lambda xp, x: xp.flip(x) + xp.flip(x, axis=-1),
    "moveaxis": lambda xp, x: xp.moveaxis(xp.reshape(x, (3, 2, 2)), (0, 1), (-1, 0)),
    "permute_dims": lambda xp, x: xp.permute_dims(x, (-1, 0)),
    "repeat": lambda xp, x: xp.repeat(x, xp.asarray([1, 0, 2], dtype=xp.uint8), axis=0),
    "roll": lambda xp, x: xp.roll(x, 5) + xp.roll(x, 1, axis=(0, 1)),
    "tile": lambda xp, x: xp.tile(xp.tile(x, (2,)), (2, 1, 1)),
    "unstack": lambda xp, x: xp.unstack(x, axis=1)[2] if hasattr(xp, "unstack") else x[:, 2],
    "take": lambda xp, x: xp.take(x, xp.asarray([-1, 0, 0]), axis=1),
    "take_along_axis": lambda xp, x: xp.take_along_axis(x, xp.argsort(x[:1] ** 2), axis=1),
    "sort": lambda xp, x: xp.sort(x, axis=0),
    "argmax": lambda xp, x: xp.argmax(x, keepdims=True) + xp.argmin(x, axis=1),
    "nonzero": lambda xp, x: x[xp.nonzero(x > 0)],
    "where": lambda xp, x: xp.where(x > 0, x, 0.5),
    "searchsorted": lambda xp, x: xp.searchsorted(x[0], x, side="right", sorter=xp.argsort(x[0])),
    "unique": lambda xp, x: xp.unique_all(xp.concat([x, x[:1]])).values,
    "unique_all": lambda xp, x: xp.concat(xp.unique_all(xp.astype(x * 2, xp.int64)), axis=None),
    "isin": lambda xp, x: xp.isin(x, x[1:, 1:], invert=True),
    "moments": lambda xp, x: xp.mean(x) + xp.var(x, axis=0, correction=1) + xp.std(x, axis=1, keepdims=True),
    "reductions": lambda xp, x: xp.sum(x, axis=0) * xp.prod(x) + xp.max(x, axis=0) - xp.min(x),
    "truth": lambda xp, x: xp.count_nonzero(xp.any(x > 0.6, axis=0) | xp.all(x > 0, axis=0), axis=0),
    "diff": lambda xp, x: xp.diff(x, n=2, prepend=x[:, 2:]),
    "tensordot": lambda xp, x: xp.tensordot(x, x, axes=((0,), (0,))),
    "vecdot": lambda xp, x: xp.vecdot(x * 1j, x[:, :1], axis=-2),
    "outer": lambda xp, x: xp.linalg.outer(x[0], x[:, 1]),
    "cross": lambda xp, x: xp.linalg.cross(x[:, :2], x[:, 2:], axis=-2),
    "diagonal": lambda xp, x: xp.linalg.diagonal(x, offset=2) + xp.linalg.trace(x, offset=-1),
    "cholesky": lambda xp, x: xp.linalg.cholesky(gram(xp, x), upper=True),
    "eig": rebuilt_from_eig,
    "eigvals": lambda xp, x: xp.max(xp.abs(xp.linalg.eigvals(x[:, :3]))),
    "eigh": lambda xp, x: xp.linalg.eigh(gram(xp, x)).eigenvectors ** 2 * xp.linalg.eigvalsh(gram(xp, x)),
    "qr": lambda xp, x: xp.linalg.qr(x.T).R,
    "slogdet": lambda xp, x: xp.linalg.slogdet(x[:, :3] + 1j).logabsdet,
    "solve": lambda xp, x: xp.linalg.solve(x[:, :3], x[:, 3]),
    "svd": rebuilt_from_svd,
    "pinv": lambda xp, x: xp.linalg.pinv(x),
    "matrix_rank": lambda xp, x: xp.linalg.matrix_rank(xp.stack([x.T @ x, x[:1].T @ x[:1]])),
    "matrix_power": lambda xp, x: sum(xp.linalg.matrix_power(gram(xp, x), n) for n in (-3, 0, 1, 2)),
    "vector_norm": lambda xp, x: xp.stack(
        [xp.linalg.vector_norm(x, axis=1, ord=order) for order in (0, 1, 2, 3.5, -2, xp.inf, -xp.inf)]
    ),
    "matrix_norm": lambda xp, x: xp.stack(
        [xp.linalg.matrix_norm(x, ord=order, keepdims=True) for order in ("fro", "nuc", 1, -1, 2, -2, xp.inf, -xp.inf)]
    ),
    "fftshift": lambda xp, x: xp.fft.fftshift(x) + xp.fft.ifftshift(x, axes=0),
}
for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    USES[name] = lambda xp, x, name=name: xp.concat(
        [
            getattr(xp.fft, name)(x * (1 + 1j) if name in ("irfft", "hfft") else x, n=n, axis=0, norm=norm)
            for n, norm in [(None, "ortho"), (2, "forward"), (5, "backward"), (7, "ortho")]
        ]
    )
for name in ("fftn", "ifftn", "rfftn", "irfftn"):
    USES[name] = lambda xp, x, name=name: getattr(xp.fft, name)(x, s=(5, 3), axes=(1, 0), norm="ortho")


@pytest.mark.parametrize("name", USES)
def test_values_and_gradients_match_numpy(name):
    assert_like_numpy(lambda x: USES[name](x.__array_namespace__(), x), WIDE)


@pytest.mark.parametrize("name", USES)
def test_runs_in_a_traced_function(name):
    x = ec.constant(WIDE)
    np.testing.assert_allclose(ec.function(lambda x: USES[name](xp, x))(x), USES[name](xp, x), rtol=1e-12)


def test_scans_may_start_from_their_identity():
    x = xp.asarray([2, 3], dtype=xp.int8)
    assert xp.cumulative_sum(x, include_initial=True).tolist() == [0, 2, 5]
    assert xp.cumulative_prod(x * 40, include_initial=True).tolist() == [1, 80, 9600]


def test_frequencies():
    np.testing.assert_allclose(xp.fft.fftfreq(5, d=0.1, dtype=xp.float64), np.fft.fftfreq(5, 0.1), rtol=1e-15)
    np.testing.assert_allclose(xp.fft.rfftfreq(6), np.fft.rfftfreq(6), rtol=1e-7)


def test_tensors_and_variables_name_the_namespace():
    assert ec.constant(1).__array_namespace__(api_version="2025.12") is xp
    assert ec.Variable(1.0).__array_namespace__() is xp
    with pytest.raises(ValueError, match="2031.01"):
        ec.constant(1).__array_namespace__(api_version="2031.01")


def test_python_numbers_take_the_default_dtypes():
    info = xp.__array_namespace_info__()
    found = [xp.asarray(each).dtype for each in ([1, 2.0], 1j, [[1]], range(2))]
    assert found == list(info.default_dtypes().values()) == [ec.float32, ec.complex64, ec.int64, ec.int64]
    assert xp.asarray(1 / 3, dtype=xp.float64).item() == 1 / 3
    assert xp.asarray(X).dtype == ec.float64
    assert xp.zeros(1, device=info.devices()[0]).device == info.default_device()
    assert list(info.dtypes(kind=("bool", "complex floating"))) == ["bool", "complex64", "complex128"]


def test_questions_about_dtypes():
    assert xp.result_type(xp.int8, xp.zeros(1, dtype=xp.uint8), 1) == xp.int16
    assert xp.result_type(xp.float32, 1j) == xp.complex64
    assert xp.can_cast(xp.uint8, xp.int16)
    assert not xp.can_cast(xp.int8, xp.float64)
    assert (xp.finfo(xp.complex64).eps, xp.iinfo(xp.uint64).max) == (2**-23, 2**64 - 1)


def test_a_diagonal_may_lie_far_outside():
    assert xp.eye(2, k=2**70).tolist() == xp.tril(xp.ones((2, 2)), k=-(2**70)).tolist() == [[0, 0], [0, 0]]


def test_arange_is_exact_for_large_integers():
    assert xp.arange(2**64 - 1, 2**64 - 4, -2, dtype=xp.uint64).tolist() == [2**64 - 1, 2**64 - 3]


@pytest.mark.parametrize(
    ("call", "pattern"),
    [
        (lambda x: xp.asarray(X, copy=False), "copy=False"),
        (lambda x: xp.arange(300, dtype=xp.int8), "299 does not fit"),
        (lambda x: xp.arange(0, 3, 0), "step"),
        (lambda x: xp.cumulative_sum(x), "axis is required"),
        (lambda x: xp.flip(x, axis=(0, -2)), "repeated"),
        (lambda x: xp.moveaxis(x, (0, 1), 0), "Cannot move"),
        (lambda x: xp.take_along_axis(x, [0]), "rank"),
        (lambda x: xp.tril(x[0, 0]), "matrices"),
        (lambda x: xp.nonzero(x[0, 0]), "scalar"),
        (lambda x: xp.diff(x, n=-1), "negative"),
        (lambda x: xp.vecdot(x, x[:, :1]), "sizes 3 and 1"),
        (lambda x: xp.isdtype(x.dtype, "float"), "kinds are"),
        (lambda x: xp.finfo(xp.int8), "int8"),
        (lambda x: xp.result_type(1.0), "at least one"),
        (lambda x: xp.linalg.matrix_power(x, 1), "square"),
        (lambda x: xp.linalg.matrix_norm(x, ord=3), "ord"),
        (lambda x: xp.linalg.qr(x, mode="raw"), "mode"),
        (lambda x: xp.fft.fft(x, norm="unit"), "norm"),
        (lambda x: xp.fft.fftn(x, s=(2,), axes=(0, 1)), "do not match"),
    ],
)
def test_bad_arguments_are_named(call, pattern):
    with pytest.raises(InvalidArgumentError, match=pattern):
        call(ec.constant(X))


def test_assignment_says_why_it_fails():
    x = ec.constant(X)
    with pytest.raises(TypeError, match="immutable"):
        x[x > 0] = 0


def test_distinct_complex_values_stay_in_order_of_first_appearance():
    xp, x = ec.array_api, ec.constant([2j, 1j, 2j])
    assert [each.tolist() for each in xp.unique_all(x)] == [[2j, 1j], [0, 1], [0, 1, 0], [2, 1]]
    assert xp.unique_values(x).tolist() == xp.unique_counts(x).values.tolist() == [2j, 1j]


def test_asarray_takes_the_dtype_of_a_buffer():
    for buffer, dtype in [
        (array.array("d", [0.1, 1e300]), "float64"),
        (array.array("h", [1, -2]), "int16"),
        (array.array("Q", [2**63]), "uint64"),
        ((ctypes.c_double * 2)(0.1, 1e300), "float64"),
    ]:
        assert (xp.asarray(buffer).dtype, xp.asarray(buffer).tolist()) == (dtype, list(buffer))
