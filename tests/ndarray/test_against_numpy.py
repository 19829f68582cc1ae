"""The same code gives the same values and dtypes with `eagercy.numpy` as with NumPy, and the right derivatives."""

import copy
import itertools
import operator
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import eagercy as ec
import eagercy.numpy as enp
from tests.numpy.table import CALLS
from tests.numpy.test_functions import Call, leaves

pytestmark = pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.4.0", reason="the table has newer arguments")
RNG = np.random.default_rng(0)
P, V = RNG.uniform(-1, 1, (2, 3, 4))

# Statements that leave their result in `r`, or else change `a`, which is a new matrix of 3 by 4. `i` is 1.
STATEMENTS = """
r = np.array([a[0, 0], 1, True]), np.array([[a[0], range(4)]], np.float32, ndmin=4), np.array(a[0, 0]), np.sum([a, a])
r = np.full((2, 4), a[0]), np.full_like(a, a[0, 0]), np.zeros_like(a, int), np.ones_like(a[0, 0]), np.ones((i, 2))
r = np.fromiter((x * 2 for x in a[0]), float), np.arange(a[0, 0], 3, 0.5 + a[0, 1] ** 2), np.arange(i + 2)
r = np.r_[a[0], 1, 2:4], np.c_[a, a[:, 0]], np.r_['0,2', a[0], a[1]]
r = np.mean([a[0, 0], 1.5]), np.dot([a[0, 0], 2], [1.1, 2]), np.outer([a[0, 0], 0.1], a[0]), np.where(a > 0, 0.1, 2)
r = np.clip(np.zeros(4, np.float32), a[0], 0.5), np.linspace(0.1, a[0, 0], 3), np.linalg.norm([a[0, 0], 0.1])
r = np.maximum.reduce(a, 1), np.add.accumulate(a), np.multiply.outer(a[0], [1, 2]), np.add.reduce(a, None)
r = np.add.reduceat(a[0], [0, 2, 1]), np.add.reduceat(a, [1, 1], 1), np.add.reduceat(a > 0, [0, 2])
r = divmod(a, 0.3), a // 0.3, a % 0.3, -a, +a, abs(a), 2**a, (a > 0) & (a < 0.5), ~(a > 0), a == None, [1, 2, 3, 4] * a
r = a.sum(0), a.mean(), a.std(ddof=1), a.max(1), a.argmin(), a.cumsum(), a.trace(), a.clip(0), a.dot(a.T), a.round(1)
r = a.take([0, 5]), a.repeat(2, 0), a.flatten('F'), a.swapaxes(0, 1), a.mT, a.compress([1, 0, 1], 0), a.flat[5]
r = a[True], a[..., None], a[[]], a[np.array(1)], a[i, [0, 0]], a[a[:, 0] > 0, 1:], a[range(2), (1, 2)], a[0, 0][None]
r = copy.copy(a), copy.deepcopy([a])[0], a.view(), a.conj(), a.imag, a[0, 0].real; a[0] = 0
r = np.apply_along_axis(lambda x: np.array([x[0], 1]), 1, a), np.apply_along_axis(lambda x: x * a[0, 0], 0, [[1]])
r = np.piecewise(a, [a > 0], [np.sin, lambda x: x * x]), np.broadcast_arrays(a[0], a), np.atleast_2d(a[0], 1)
r = np.lib.stride_tricks.sliding_window_view(a, 2, 1), np.diag(a), np.diag(a, 5); a[0, 0] = 3
r = np.linalg.solve(a[:, :3], [1, 2, 3]), np.fft.rfft(a), np.sort(a), np.argsort(a), np.einsum('ij->j', a)
r = np.add(a, 1, dtype=np.float32), np.float_power(abs(a), 2), np.modf(a), np.ldexp(a, 2), np.heaviside(a, 1)
r = (a > 0) + 1, (a > 0) * a, (a > 0).sum() / 2, (a > 0).astype(np.uint8) < -1, (a > 0).astype(np.uint8) < 300
r = np.array(round(a[0, 0] * 10)), round(a[0, 0], 1), np.float32(2) * a[0, 0], a[0, 0].astype(np.float32) * 2.5
z = a + 1j * a[::-1]; z.real *= 2; z.imag[0] = a[1]; z.real[1:, i] = 0; z[2].imag = 3; r = z
a[a > 0] *= 2; a[:, a[0] > 0] = a[1, 1]; a[a[:, 0] > 0] = a[0]
a[i] = a[i - 2]; a[i, i] += a[0, 0]; a[:, i] *= 2; a[i][0] = a[2, i]; a.T[i, 1:] = 7; a[None, ..., i] += 1
a[i:] = a[:-i] * 2; a[i : i + 1] += 1; a[1:, 1][i] = a[1:, 2][i - 1]
a[[0, 0, 1], [1, 1, i]] = a[2, :3]; a[np.ix_([0, 2], [1, 3])] += a[:2, :2]; a[0] = [a[1, 1], 1, 2, 3]; a[1] = a[None, 2]
a[0], a[1] = a[1], a[0]; a[2, 0], a[2, 1] = a[2, 1], a[2, 0]; x = a[0, 0]; x += 1
for row in a: row *= row[0]
b = np.zeros((3, 4), int); b[:] = a * 10; c = np.zeros(4, np.float32); c += a[0]; c[i] = a[1, 1]; r = b, c
a @= a.T @ a; a **= 2; a /= 3; a -= a[0]; a %= 0.7
np.add.at(a, ([0, 0, i], [1, 1, 2]), a[2, :3]); np.subtract.at(a[1], [i, i], a[0, 0])
np.maximum.at(a, ([0, 0, 0, 1], [1, 1, 1, 2]), a[2]); np.negative.at(a, [0, 0, 1]); np.multiply.at(a.T, [1, 1], a[:, 0])
np.maximum.at(a[0], np.array([0, 0, 1]) + i, a[2, :3]); np.minimum.at(a, (i, [0, 0]), a[2, :2])
np.divide(a, a * (a > 0), out=a, where=a > 0); np.sin(a[0], a[1]); np.modf(a[2] * 3, out=(a[0], None))
np.sum(a[1:], 0, out=a[0]); np.clip(a, 0, 0.5, a); a.cumsum(1, out=a); np.dot(a[:, :3].copy(), a.copy(), a)
np.matmul(a[:, :3].copy(), a.copy(), out=a); np.add.reduce(a, 0, out=a[0])
np.concatenate([a[1:] + 0, a[:1] + 0], out=a)
np.put(a, [0, 13], a[2], 'wrap'); a.put([-1], 3); np.putmask(a, a > 0, a[0, :3]); np.place(a, a < 0, a[1, :2].copy())
np.put_along_axis(a, a.argmax(1)[:, None], a[:, :1] * 2, 1); np.copyto(a, a[0, 0], where=a < 0)
np.fill_diagonal(a.T, a[0, 1], True); a.T.flat[[1, 2]] = a[2, :2]; a[1].flat = a[0, :2].copy()
a.sort(0); a[0].fill(a[1, 1]); np.nan_to_num(a, False)
b = a.T * 2; c = b.ravel(); c[0] = 5; d = b.T.ravel(); d[1] = a[0, 0]; r = b, c, d, b.ravel('K'), b.ravel('A')
b = np.zeros((2, 3), order='F'); b.reshape(-1)[0] = 1; b.reshape(-1, order='F')[1] = a[0, 0]; r = b
""".strip().splitlines()


def run(statement, xp, p, i=1):
    names = {"np": xp, "copy": copy, "a": xp.array(p), "i": xp.asarray(i)[()]}
    with np.errstate(all="ignore"):
        exec(statement, names)
    return leaves(names.get("r", names["a"]))


def total(statement, xp, p, i=1):
    parts = [xp.ravel(each) for each in run(statement, xp, p, i)]
    # Rounding to float32 would drown the differences.
    flat = xp.concatenate([each for each in parts if each.dtype in (float, complex)] + [xp.ravel(xp.asarray(p))])
    return xp.sum(xp.sin(flat + xp.cumsum(xp.ones_like(flat)))).real


def assert_same(found, expected, tolerance=1e-6):
    assert len(found) == len(expected)
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ec.convert_to_tensor(ours).numpy(), theirs, rtol=tolerance, atol=tolerance, strict=True)


def slope(statement):
    return (total(statement, np, P + 1e-6 * V) - total(statement, np, P - 1e-6 * V)) / 2e-6


@pytest.mark.parametrize("statement", STATEMENTS, ids=range(len(STATEMENTS)))
def test_statements(statement):
    expected = run(statement, np, P)
    for is_tracked in (False, True):
        with ec.GradientTape() as tape:
            p = ec.constant(P)
            tape.watch([p] * is_tracked)
            found = run(statement, enp, p)
        assert_same(found, expected)
        assert [type(each) is enp.ndarray for each in found] == [type(each) is np.ndarray for each in expected]
    gradient = ec.grad(lambda p: total(statement, enp, p))(P)
    assert_allclose(np.vdot(gradient, V), slope(statement), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("statement", STATEMENTS, ids=range(len(STATEMENTS)))
def test_statements_in_a_trace(statement):
    f = ec.function(ec.value_and_grad(lambda p, i: total(statement, enp, p, i)))
    value, gradient = f(ec.constant(P), ec.constant(1, ec.int64))
    assert_allclose(value, total(statement, np, P))
    assert_allclose(np.vdot(gradient, V), slope(statement), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("statement", STATEMENTS, ids=range(len(STATEMENTS)))
def test_statements_with_unknown_sizes_are_right_or_refused(statement):
    f = ec.function(lambda p: total(statement, enp, p) + ec.constant(0.0, ec.float64))
    try:
        value = f.get_concrete_function(ec.TensorSpec([None, None], ec.float64))(ec.constant(P))
    except TypeError as error:
        assert "known" in str(error) or "has no op" in str(error)
    else:
        assert_allclose(value, total(statement, np, P))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-11), (np.float32, 2e-4)])
def test_every_function_that_tensors_have(dtype, tolerance):
    for text in CALLS:
        call = Call(text, dtype)
        with ec.GradientTape() as tape:
            tape.watch(call.tensors)
            found = leaves(call([enp.array(each) for each in call.tensors]))
        assert not any(isinstance(each, ec.Tensor | np.ndarray) for each in found), text
        for ours, theirs in zip(found, leaves(call.expected), strict=True):
            assert_allclose(np.asarray(ours), theirs, rtol=tolerance, atol=tolerance, strict=True, err_msg=text)


DTYPES = "? int8 int64 uint8 uint64 float16 float32 float64 complex64".split()  # noqa: SIM905


@pytest.mark.parametrize("name", ["add", "sub", "truediv", "floordiv", "mod", "pow", "lt", "eq", "and_", "iadd"])
def test_promotion(name):
    function = getattr(operator, name)
    operands = [np.array([1, 3], dtype) for dtype in DTYPES] + [np.float32(2), np.int64(2), True, 2, 300, 2.5, 1j]
    for x, y in itertools.product(operands, repeat=2):
        ours = [enp.array(each)[()] if isinstance(each, np.ndarray | np.generic) else each for each in (x, y)]
        if ours[0] is x and ours[1] is y:
            continue
        with warnings.catch_warnings(action="ignore"):
            try:
                expected = function(copy.copy(x), y)
            except (TypeError, OverflowError) as error:
                with pytest.raises(TypeError if isinstance(error, TypeError) else OverflowError):
                    function(*ours)
                continue
            found = function(*ours)
        assert_allclose(np.asarray(found), expected, rtol=1e-3, strict=True, err_msg=f"{x!r} {y!r}")
