"""What is particular to the mutable array: its cost, its limits, and how it meets tensors, tapes and traces."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import eagercy as ec
import eagercy.numpy as enp
from eagercy._ext.value.storage import live_tensors

P = np.array([0.3, 0.5, 2.0])


def tracked(f):
    """Run `f` on a tracked array."""
    return ec.grad(lambda p: (f(enp.array(p)), ec.reduce_sum(p))[1])(P)


def address(array):
    return ec.convert_to_tensor(array).data_ptr()


def test_a_write_changes_no_tensor_and_no_earlier_value():
    tensor = ec.constant(np.ones(100))
    a = enp.asarray(tensor)
    a[0] = 2
    before, twin = ec.convert_to_tensor(a), a.copy()
    a[:2] = 3
    assert (tensor[0], before[0], twin[0], a[0]) == (1, 2, 2, 3)

    def f(p):
        a = enp.exp(p)
        y = enp.sum(a * a)
        a[0] = 100
        return y

    assert_allclose(ec.grad(f)(P), 2 * np.exp(2 * P))


WRITES = {
    "element": lambda a, i, p: a.__setitem__((i, 0), a[i - 1, 0] * p),
    "row": lambda a, i, p: a.__setitem__(i, a[i - 1] * p),
    "slice": lambda a, i, p: a[i, 1:].__iadd__(a[i - 1, 1:] * p),
    "transposed": lambda a, i, p: a.T.__setitem__((0, i), a.T[0, i - 1] * p),
    "flattened": lambda a, i, p: a.ravel().__setitem__(i, a.ravel()[i - 1] * p),
    "index array": lambda a, i, p: a.__setitem__(([i, i], [0, 1]), a[[i - 1, i - 1], [0, 1]] * p),
    "view's index array": lambda a, i, p: a[1:].__setitem__(([i - 1], [0]), a[1:][[i - 2], [0]] * p),
    "at": lambda a, i, p: np.add.at(a, (i, [0, 0]), a[i - 1, 0] * p),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_loop_of_writes_works_in_place_and_keeps_no_old_array(write):
    size, seen = 200, []

    def f(p, xp=enp):
        a, p = xp.ones((size, size)), xp.asarray(p)[()]
        for i in range(1, size):
            write(a, i, p)
            seen.append(xp is enp and (address(a), live_tensors()[1]))
        return a.sum()

    start = live_tensors()[1]
    slope = ec.grad(f)(np.float64(0.4))
    assert len({place for place, _ in seen[1:]}) == 1
    assert seen[-1][1] - start < 4 * 8 * size**2
    assert_allclose(slope, (f(0.4 + 1e-6, np) - f(0.4 - 1e-6, np)) / 2e-6, rtol=1e-5)


@pytest.mark.parametrize(
    "wrap", [ec.function, ec.vmap, lambda f: lambda x: ec.function(ec.cond)(x[0] > 0, lambda: f(x), lambda: x)]
)
def test_traced_or_batched_code_cannot_write_to_an_array_from_outside(wrap):
    outside = enp.zeros(3)

    def f(x):
        outside[0] = 1
        return x

    with pytest.raises(TypeError, match="made outside"):
        wrap(f)(ec.constant(P))
    assert not outside.any()


def test_constants_keep_their_values_in_a_trace():
    @ec.function
    def f(x):
        counts = enp.zeros(3, int)
        counts[[0, 1]] = 1
        np.add.at(counts, [1, 1], 1)
        counts[counts > 2] += 1
        counts[::2] += counts.max() - enp.sum(counts > 0)
        return x * len(range(counts[0])) if counts.sum() == 9 else x

    assert f(ec.constant(1.0)) == 3


def test_a_tensor_that_a_trace_closes_over_can_be_watched_later():
    w = ec.constant(P)
    f = ec.function(lambda: ec.convert_to_tensor(enp.sum(enp.sin(w) + enp.asarray(w)[0])))
    f()
    with ec.GradientTape() as tape:
        tape.watch(w)
        y = f()
    assert_allclose(tape.gradient(y, w), np.cos(P) + np.array([3, 0, 0]))


def test_arrays_are_arguments_and_results_of_transforms_and_ops():
    def f(x):
        return enp.sin(x) * 2

    a = enp.array(P)
    traced = ec.function(f)
    for found in (traced(a), ec.vmap(f)(a), 2 * ec.sin(a), ec.jvp(f, [a], [a])[0], ec.map_fn(f, a)):
        assert_allclose(found, 2 * np.sin(P))
    a[0] = 1
    assert_allclose(traced(a)[0], 2 * np.sin(1))
    assert traced.trace_count == 1
    assert_allclose(ec.while_loop(lambda x: x[0] < 4, lambda x: [enp.asarray(x) * 2], [a])[0], 4 * np.asarray(a))


def test_a_tape_takes_an_array_as_its_target():
    variable = ec.Variable(P)
    with ec.GradientTape() as tape:
        a = enp.array(variable)
        a[0] *= a[1]
        y = a.sum()
    assert_allclose(ec.convert_to_tensor(tape.gradient(y, variable)), [0.5, 1.3, 1])


def test_a_tensor_on_the_left_gives_an_array_with_numpys_dtype():
    result = ec.constant([1, 2, 3]) * enp.array(P)
    assert type(result) is enp.ndarray and result.dtype == np.float64


def test_a_python_float_keeps_its_digits():
    value, slope = ec.value_and_grad(lambda x: enp.exp(x) * enp.asarray(x))(0.1)
    assert value == np.exp(0.1) * 0.1 and np.isclose(slope, 1.1 * np.exp(0.1))


@pytest.mark.parametrize(
    "lose",
    [
        lambda a: np.zeros(3).__iadd__(a),
        lambda a: np.sin(a, out=np.zeros(3)),
        lambda a: np.sum(a, out=np.zeros(())),
        lambda a: np.add.at(np.zeros(3), [0], a[0]),
        lambda a: np.copyto(np.zeros(3), a),
    ],
)
def test_a_tracked_value_is_not_written_into_one_of_numpys_arrays(lose):
    lose(enp.array(P))
    with pytest.raises(TypeError, match="lose its gradient"):
        tracked(lose)


@pytest.mark.parametrize(
    "lose", [np.asarray, lambda a: np.array([a]), lambda a: np.zeros(3).__setitem__(..., a), pickle.dumps]
)
def test_a_conversion_warns(lose):
    with pytest.warns(ec.errors.GradientWarning):
        tracked(lose)


def test_an_element_stored_in_one_of_numpys_arrays_warns():
    def f(a):
        np.zeros(3)[0] = a[0]

    with pytest.warns(ec.errors.GradientWarning):
        tracked(f)


def test_a_function_with_no_op_refuses_a_gradient():
    with pytest.raises(LookupError, match=r"numpy\.histogram"):
        ec.grad(lambda p: enp.histogram(p, 2)[1].sum())(P)


@pytest.mark.parametrize(
    ("statement", "error"),
    [
        ("a[3]", IndexError),
        ("a[0, 0] = 1", IndexError),
        ("a[[3]] = 1", IndexError),
        ("a[0.5]", IndexError),
        ("a[a[0]]", IndexError),
        ("a[2**70]", IndexError),
        ("a[np.array([True, False])] = 1", IndexError),
        ("a[::0]", ValueError),
        ("a[:2] = a", ValueError),
        ("a[[0, 1]] = a", ValueError),
        ("a[0] = a", ValueError),
        ("a[0] = 'x'", ValueError),
        ("a[0] = 1j", TypeError),
        ("a += a[:, None]", ValueError),
        ("a += 1j", TypeError),
        ("a + a[:2]", ValueError),
        ("a + 'x'", TypeError),
        ("a @ a[:2]", ValueError),
        ("a.reshape(2, -1)", ValueError),
        ("a.sum(1)", np.exceptions.AxisError),
        ("np.broadcast_to(a, (2, 3))[0] = 1", ValueError),
        ("np.array([a, a[:2]])", ValueError),
        ("np.add(a, 1, out=a[:2])", ValueError),
        ("np.linalg.inv(np.outer(a, [0, 0, 0]))", np.linalg.LinAlgError),
        ("bool(a)", ValueError),
        ("len(a[0])", TypeError),
        ("list(a[0])", TypeError),
        ("a[0][()] = 1", TypeError),
        ("{a}", TypeError),
    ],
)
def test_bad_code_raises_what_numpy_does_and_changes_nothing(statement, error):
    def check(a, xp=enp):
        with pytest.raises(error):
            exec(statement, {"np": xp, "a": a})
        assert a.tolist() == P.tolist()

    check(P.copy(), np)
    check(enp.array(P))
    tracked(check)


def test_text_and_python_protocols():
    a = enp.array(P)
    assert (repr(a), str(a), f"{a[0]:.2f}", repr(a[0])) == (repr(P), str(P), "0.30", repr(P[0]))
    assert 0.5 in a and {a[1]: 1}[0.5] == 1 and [7, 8][enp.argmax(a) - 1] == 8 and [0] * enp.argmax(a) == [0, 0]
    assert (a[::2].strides, a[::2].base is a, a.base, a.nbytes, a[::2].flags.c_contiguous) == (
        (16,),
        True,
        None,
        24,
        False,
    )
    assert enp.shares_memory(a, a[1:]) and not enp.shares_memory(a, a.copy()) and not enp.shares_memory(a[0:1], a[1:])
    assert enp.array(["x"]).dtype.kind == "U" and enp.zeros(1, object).dtype == object
    with pytest.raises(TypeError, match="unhashable"):
        tracked(lambda a: hash(a[0]))


def test_the_shape_can_be_set():
    a = enp.arange(6.0)
    view = a[1:]
    a.shape = 2, 3
    a[1, 0] = 9
    assert a.shape == (2, 3) and view[2] == 9


def test_pickles_use_public_names():
    values = [enp.array(P)[::-1], enp.array(P)[0], enp.array(2), enp.sin, enp.sum, enp.linalg.norm]
    data = pickle.dumps(values)
    array, scalar, point, *functions = pickle.loads(data)
    assert b"eagercy._" not in data and functions == values[3:]
    assert (type(array), type(scalar), type(point)) == (enp.ndarray, enp.generic, enp.ndarray)
    assert_array_equal(array, P[::-1])


def test_threads_that_write_to_different_parts_lose_no_write():
    a = enp.zeros((4, 100_000))

    def count(row):
        for turn in range(1, 30):
            a[row, 1:] += 1
            assert a[row, -1] == turn

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, range(4)))
    assert (a[:, 1:] == 29).all()


def test_numpy_may_be_told_to_overwrite_its_input():
    assert enp.median(enp.array(P), overwrite_input=True) == 0.5


def test_pandas():
    series = pd.Series([1.0, 2.0, 3.0])
    assert type(series * enp.array(P)) is pd.Series and type(enp.array(P) * series) is pd.Series
    assert_allclose(ec.grad(lambda p: (series * enp.array(p) + enp.array(p) * series).sum())(P), 2 * series)


@pytest.mark.parametrize("name", ["", "linalg", "fft"])
def test_numpys_names_are_there(name):
    ours, theirs = (getattr(module, name, module) for module in (enp, np))
    missing = {each for each in theirs.__all__ if not hasattr(ours, each) and not each.startswith("_")}
    assert missing <= {"test", "core", "f2py", "get_include", "show_config", "show_runtime", "info"}
