"""NumPy's ufuncs and functions, given tensors."""

import sys

import numpy as np
import pytest
import scipy.special

import eagercy as ec
from eagercy._numpy.ufunc_table import CALLS
from eagercy.errors import GradientWarning, InvalidArgumentError
from tests.numpy.checks import X, Y, assert_like_numpy


@pytest.mark.parametrize("ufunc", [each for each in CALLS if each.nout == 1], ids=lambda each: each.__name__)
def test_every_built_in_ufunc(ufunc):
    if "d" not in "".join(ufunc.types):
        arrays = np.array([5, 12, 7]), np.array([1, 2, 3])
    else:
        special = {"arccosh": (X + 1,), "matmul": (X, Y.T), "matvec": (X, Y[0]), "vecmat": (X[:, 0], Y)}
        arrays = special.get(ufunc.__name__, (X, Y + 0.013))
    assert_like_numpy(ufunc, *arrays[: ufunc.nin])


USES = {
    "array + x": lambda x: Y + x,
    "array - x": lambda x: Y[0] - x,
    "array / x": lambda x: Y / x,
    "array ** x": lambda x: Y**x,
    "array @ x": lambda x: Y.T @ x,
    "vector @ x": lambda x: Y[:, 0] @ x,
    "array < x": lambda x: Y < x,  # noqa: SIM300
    "float64 * x": lambda x: np.float64(2) * x,
    "float32 - x": lambda x: np.float32(2) - x,
    "int64 / x": lambda x: np.int64(2) / x,
    "list": lambda x: np.add([1.0, 2.0, 3.0], x),
    "divmod": lambda x: np.divmod(x, 0.13)[1],
    "reduce": np.add.reduce,
    "reduce all": lambda x: np.multiply.reduce(x, axis=None, keepdims=True),
    "reduce initial": lambda x: np.maximum.reduce(x, 1, initial=0.8),
    "reduce where": lambda x: np.minimum.reduce(x, where=Y > 0.3, initial=2),
    "reduce scalar": lambda x: np.add.reduce(x[0, 0]),
    "reduce logaddexp": lambda x: np.logaddexp.reduce(x, axis=1),
    "reduce bools": lambda x: np.add.reduce(x > 0.4),
    "reduce logical": lambda x: np.logical_and.reduce(x),
    "accumulate": lambda x: np.multiply.accumulate(x, axis=1),
    "outer": lambda x: np.subtract.outer(x, Y[0]),
    "outer of an array": lambda x: np.subtract.outer(Y[0], x),
    "sum": np.sum,
    "sum axis": lambda x: np.sum(x, axis=1, keepdims=True),
    "sum where": lambda x: np.sum(x, where=Y > 0.3),
    "sum initial": lambda x: np.sum(x, initial=2.0),
    "mean": lambda x: np.mean(x, 0),
    "prod": np.prod,
    "max": lambda x: np.max(x, axis=1),
    "max initial": lambda x: np.max(x, axis=1, initial=0.8),
    "min": np.min,
    "ptp": np.ptp,
    "std": lambda x: np.std(x, ddof=1),
    "var": lambda x: np.var(x, axis=0),
    "any": lambda x: np.any(x > 0.8, axis=1),
    "all": np.all,
    "argmax": np.argmax,
    "argmin": lambda x: np.argmin(x, axis=1),
    "cumsum": np.cumsum,
    "cumprod": lambda x: np.cumprod(x, 1),
    "clip": lambda x: np.clip(x, 0.25, 0.65),
    "reshape": lambda x: np.reshape(x, (3, 2)),
    "transpose": np.transpose,
    "squeeze": lambda x: np.squeeze(x[:1]),
    "swapaxes": lambda x: np.swapaxes(x, 0, 1),
    "moveaxis": lambda x: np.moveaxis(x, 0, 1),
    "flip": np.flip,
    "real": np.real,
    "isposinf": np.isposinf,
}


@pytest.mark.parametrize("name", USES)
def test_stays_on_the_tape(name):
    assert_like_numpy(USES[name], X)


def test_a_variable_is_an_operand():
    v = ec.Variable([1.0, 2.0])
    with ec.GradientTape() as tape:
        loss = np.sum(np.array([3.0, 4.0]) * v + np.exp(v))
    assert loss.dtype == ec.float32
    np.testing.assert_allclose(tape.gradient(loss, v), [3 + np.e, 4 + np.e**2], rtol=1e-6)


def test_common_calls_enter_no_python_function():
    x, scalar, calls = ec.constant(X), np.float64(2), []
    np.sin(x), x.sum(), x.mean()  # The first use imports them.
    sys.setprofile(lambda frame, event, _: calls.append(frame.f_code.co_name) if event == "call" else None)
    try:
        np.sin(x), scalar * x, Y * x, Y / x, np.add(x, 1), x.sum(), x.mean(axis=0, out=None, keepdims=True)
    finally:
        sys.setprofile(None)
    assert calls == []


def test_functions_cast_as_numpy_does_and_operators_do_not():
    integers = ec.constant([1, 4])
    assert np.sqrt(integers).dtype == ec.float64
    assert np.maximum(integers, 2.5).tolist() == [2.5, 4.0]
    assert np.add(integers, 0.5, dtype=np.float32).dtype == ec.float32
    assert np.less(integers, 2, dtype=bool).tolist() == [True, False]
    assert np.add.reduce(integers, dtype=np.int8).dtype == ec.int8
    with pytest.raises(InvalidArgumentError, match="float64 cannot be used as int32"):
        np.array([0.5, 1.5]) * integers


def test_where_without_out_gives_zeros_and_no_gradient_there():
    x = ec.constant([4.0, 0.0, -1.0])
    with ec.GradientTape() as tape:
        tape.watch(x)
        y = np.log(x, where=x > 0)
    assert y.tolist() == pytest.approx([np.log(4), 0, 0])
    assert tape.gradient(y, x).tolist() == [0.25, 0, 0]


def test_out_and_in_place_operators_write_into_the_array():
    x, array = ec.constant([1.0, 2.0]), np.ones(2)
    same = array
    array += x
    assert array is same
    assert np.multiply(x, 10, out=array, where=x > 1) is same
    assert array.tolist() == [2, 20]


@pytest.mark.parametrize("make", [ec.constant, ec.Variable])
def test_nothing_writes_into_a_tensor(make):
    x = make([1.0, 2.0])
    for write in (lambda: np.sin(np.ones(2), out=x), lambda: np.add.at(x, [0], 1)):
        with pytest.raises(TypeError, match="immutable"):
            write()
    assert x.numpy().tolist() == [1, 2]


def test_another_array_type_gets_its_turn():
    class Other:
        def __array_ufunc__(self, ufunc, method, *inputs):
            return "other"

    assert np.add(ec.constant(1.0), Other()) == "other"


def add_in_place(x):
    array = np.zeros((2, 3))
    array += x


def store_row(x):
    np.zeros((2, 2, 3))[0] = x


def store_slice(x):
    np.zeros((2, 3))[:] = x


def store_element(x):
    np.zeros(2)[0] = x[0, 0]


def store_complex_element(x):
    np.zeros(2, complex)[0] = x[0, 0]


LEAKS = {
    "asarray": lambda x: np.asarray(x),
    "list": lambda x: np.array([x, x]),
    "list of scalars": lambda x: np.array([x[0, 0], x[0, 1]]),
    "sum of a list": lambda x: np.sum([x, x]),
    "copyto": lambda x: np.copyto(np.empty((2, 3)), x),
    "function into out": lambda x: np.concatenate([x, x], out=np.empty((4, 3))),
    "function into positional out": lambda x: np.dot(x, Y.T, np.empty((2, 2))),
    "poly1d": lambda x: np.polyadd(x[0], np.poly1d([1, 2])),
    "at": lambda x: np.add.at(np.zeros((2, 3)), [0, 1], x),
    "out": lambda x: np.sin(x, out=np.empty((2, 3))),
    "reduce into out": lambda x: np.add.reduce(x, out=np.empty(3)),
    **{each.__name__: each for each in (add_in_place, store_row, store_slice, store_element, store_complex_element)},
}


@pytest.mark.parametrize("make", [ec.constant, ec.Variable])
@pytest.mark.parametrize("name", LEAKS)
def test_a_tracked_value_warns_at_the_users_line(name, make):
    leak, x = LEAKS[name], make(X)
    leak(x)  # Warnings are errors here, and without a tape there is none.
    with ec.GradientTape() as tape, pytest.warns(GradientWarning) as caught:
        if make is ec.constant:
            tape.watch(x)
        leak(x)
    last_line = max(line for *_, line in leak.__code__.co_lines() if line)
    assert {(each.filename, each.lineno) for each in caught} == {(__file__, last_line)}


def test_forward_mode_warns_too():
    x = ec.constant(X)
    with ec.autodiff.ForwardAccumulator(x, x), pytest.warns(GradientWarning):
        np.asarray(x * 2)


def test_explicit_conversions_and_untracked_values_are_silent():
    v, frozen, array, log = ec.Variable(2.0), ec.Variable(3.0, trainable=False), np.zeros(3), {}
    with ec.GradientTape() as tape:
        y = v * 2
        array[0] = float(y)
        array[1] = y.numpy()
        array[2] = ec.stop_gradient(y)
        log["y"] = y
        assert (y.item(), y.tolist(), f"{y:.0f}", np.asarray(frozen), np.asarray(y > 0)) == (4, 4, "4", 3, True)
        with tape.stop_recording():
            assert np.asarray(y) == 4
    assert array.tolist() == [4, 4, 4]


def test_a_ufunc_with_no_op_gives_numpys_result():
    result = scipy.special.j0(ec.constant(X))
    assert type(result) is np.ndarray
    np.testing.assert_array_equal(result, scipy.special.j0(X))


def test_a_registered_ufunc_runs_its_op_until_that_is_undone():
    j0 = ec.custom_op(scipy.special.j0)
    j0.defgrad(numpy=True)(lambda g, out, x: -g * scipy.special.j1(x))
    ec.register_ufunc(scipy.special.j0, j0)
    try:
        assert_like_numpy(scipy.special.j0, X)
        assert_like_numpy(lambda x: scipy.special.j0(x[0]), X)
    finally:
        ec.register_ufunc(scipy.special.j0, None)
    assert type(scipy.special.j0(ec.constant(X))) is np.ndarray


def test_registration_refuses_built_ins_and_bad_arguments():
    with pytest.raises(ValueError, match="sin already runs a built-in"):
        ec.register_ufunc(np.sin, ec.cos)
    with pytest.raises(TypeError, match="Expected a NumPy ufunc"):
        ec.register_ufunc(np.sum, ec.cos)
    with pytest.raises(TypeError, match=r"custom_op\(j0\)"):
        ec.register_ufunc(scipy.special.j0, scipy.special.j0)
    assert np.sin(ec.constant(0.0)) == 0
