import copy
import pickle
import threading

import numpy as np
import pytest

import eagercy as ec
from eagercy.errors import InvalidArgumentError


def test_construction():
    v = ec.Variable(initial_value=lambda: [1, 2], dtype=ec.float64, name="w", trainable=False)
    assert (v.shape, v.dtype, v.name, v.trainable, v.numpy().tolist()) == ((2,), ec.float64, "w:0", False, [1, 2])
    assert repr(v) == "<ec.Variable 'w:0' shape=(2,) dtype=float64, numpy=array([1., 2.])>"
    with pytest.raises(ValueError, match="initial value"):
        ec.Variable()


@pytest.mark.parametrize("size", [2, 100_000])
def test_a_value_once_read_never_changes(size):
    first = ec.zeros([size])
    v = ec.Variable(first)
    readers = [ec.Variable.read_value, np.asarray, ec.convert_to_tensor, lambda v: ec.reshape(v, [1, -1]), copy.copy]
    for step, read in enumerate([*readers, lambda v: ec.py_func(lambda a: a, [v])]):
        held = read(v)
        v.assign_add(ec.ones([size]))
        assert (np.asarray(held) == step).all()
    assert not first.numpy().any()


def test_updates_are_in_place_when_nothing_holds_the_value():
    v = ec.Variable(np.zeros(1000))
    address = v.data_ptr()
    v.assign_add(np.ones(1000)).assign_sub(np.full(1000, 0.25))
    assert (v.data_ptr(), v.numpy()[0]) == (address, 0.75)


def test_augmented_assignment_changes_the_variable():
    v = same = ec.Variable([[4.0, 6.0]] * 2)
    v -= 1
    v += [1, 3]
    v *= 2
    v /= 4
    assert v is same
    assert v.tolist() == [[2, 4]] * 2


@pytest.mark.parametrize("method", ["assign", "assign_add", "assign_sub"])
@pytest.mark.parametrize("value", [[1, 2, 3], [[1, 2]], [1.5, 2.5], ec.ones([2], ec.int64), None])
def test_a_bad_assignment_changes_nothing(method, value):
    v = ec.Variable([7, 8])
    with pytest.raises(InvalidArgumentError):
        getattr(v, method)(value)
    assert v.tolist() == [7, 8]


def test_read_dtype():
    v = ec.Variable([1.0001], read_dtype=ec.float16)
    with ec.GradientTape() as tape:
        y = v * v
    gradient = tape.gradient(y, v)
    assert (v.dtype, v.read_value().dtype, y.dtype, gradient.dtype) == (ec.float32, ec.float16, ec.float16, ec.float32)
    for _ in range(100):
        v.assign_add([1e-4])
    assert v.item() == pytest.approx(1.01, abs=1e-3)
    with pytest.raises(TypeError, match="cannot be read as int32"):
        ec.Variable(1.0, read_dtype=ec.int32)


def test_pickling_gives_an_independent_variable():
    v = ec.Variable([1.0], trainable=False, name="w", read_dtype=ec.float64)
    twin = pickle.loads(pickle.dumps(v))
    v.assign([2.0])
    assert (twin.tolist(), twin.name, twin.trainable, twin.dtype, (+twin).dtype) == (
        [1],
        "w:0",
        False,
        v.dtype,
        ec.float64,
    )


def test_an_uninitialised_variable_is_an_error():
    bare = ec.Variable.__new__(ec.Variable)
    uses = [ec.exp, ec.constant, np.asarray, len, ec.GradientTape().watch, lambda v: v.assign(1), lambda v: v + v]
    for use in uses:
        with pytest.raises(TypeError):
            use(bare)


@pytest.mark.parametrize("size", [1, 50_000])
def test_threads_lose_no_update(size):
    v, one = ec.Variable(ec.zeros([size])), ec.ones([size])

    def work():
        for _ in range(200):
            held = v.read_value()
            v.assign_add(one)
            torn.append(np.ptp(held.numpy()))

    torn = []
    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert set(v.tolist()) == {800}
    assert set(torn) == {0}
