import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import eagercy as ec
from tests.ops.rows import NUMERIC

VERSIONED = pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="NumPy 2.0 predates DLPack 1.0")


class Old:
    """A producer or consumer from before DLPack 1.0."""

    def __init__(self, value):
        self.value = value

    def __dlpack__(self, stream=None):
        return self.value.__dlpack__()

    def __dlpack_device__(self):
        return self.value.__dlpack_device__()


@pytest.mark.parametrize("dtype", ["bool", *(name for name in NUMERIC if name != "bfloat16")])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3), (40, 5)])
def test_round_trip_through_numpy(dtype, shape):
    array = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    for source in (array, array.T, Old(array)):
        expected = getattr(source, "value", source)
        assert_array_equal(np.from_dlpack(ec.from_dlpack(source)), expected, strict=True)


@VERSIONED
def test_export_shares_read_only_memory_and_keeps_it_alive():
    x = ec.ones([100])
    view, reference = np.from_dlpack(x), weakref.ref(x)
    assert (view.ctypes.data, view.flags.writeable) == (x.data_ptr(), False)
    assert np.from_dlpack(x, copy=True).flags.writeable
    del x
    assert reference() is not None
    del view
    assert reference() is None


def test_an_old_consumer_gets_a_copy():
    x = ec.ones([100])
    assert np.from_dlpack(Old(x)).ctypes.data != x.data_ptr()
    with pytest.raises(BufferError, match="read-only"):
        x.__dlpack__(copy=False)


def test_an_unused_capsule_lets_go():
    x = ec.ones([3])
    reference, capsule = weakref.ref(x), x.__dlpack__(max_version=(1, 0))
    del x, capsule
    assert reference() is None


def test_import_copies_unless_told_not_to():
    array = np.zeros(4)
    reference, copied, shared = weakref.ref(array), ec.from_dlpack(array), ec.from_dlpack(array, copy=False)
    array[0] = 1
    assert (copied.numpy()[0], shared.numpy()[0]) == (0, 1)
    ec.Variable(shared).assign_add(np.ones(4))
    assert array.tolist() == [1, 0, 0, 0]
    del array, shared
    assert reference() is None


def test_what_cannot_cross():
    capsule = np.ones(2).__dlpack__()
    ec.from_dlpack(capsule)
    for value in (capsule, [1.0]):
        with pytest.raises(TypeError, match="unused DLPack capsule"):
            ec.from_dlpack(value)
    with pytest.raises(BufferError, match="strided"):
        ec.from_dlpack(np.ones(4)[::2], copy=False)
    with pytest.raises(BufferError, match="string"):
        np.from_dlpack(ec.constant("a"))
    with pytest.raises(BufferError, match="host memory"):
        ec.ones([1]).__dlpack__(dl_device=(2, 0))


def test_exporting_a_tracked_value_warns():
    v = ec.Variable([1.0])
    with ec.GradientTape() as tape:
        y = ec.from_dlpack(v * 2)
        with pytest.warns(ec.errors.GradientWarning) as caught:
            np.from_dlpack(y)
    assert caught[0].filename == __file__
    assert tape.gradient(y, v).tolist() == [2]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32", "bool"])
def test_pytorch(dtype):
    torch = pytest.importorskip("torch")
    x = ec.cast(ec.reshape(ec.range(100), [10, 10]), dtype)
    theirs = torch.from_dlpack(x)
    assert (theirs.data_ptr(), theirs.tolist()) == (x.data_ptr(), x.tolist())
    assert ec.from_dlpack(theirs.T).tolist() == ec.transpose(x).tolist()
    assert ec.from_dlpack(theirs, copy=False).dtype == dtype


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32"])
@pytest.mark.parametrize("size", [2, 100])
def test_jax(dtype, size):
    jnp = pytest.importorskip("jax.numpy")
    x = ec.cast(ec.range(size), dtype)
    back = ec.from_dlpack(jnp.from_dlpack(x) + 1)
    assert (back.dtype, back.tolist()) == (x.dtype, (x + 1).tolist())
