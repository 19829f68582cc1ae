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


@VERSIONED
@pytest.mark.parametrize("shape", [(), (0,), (2,), (1, 2), (1, 1, 2)])
def test_small_exports_are_aligned(shape):
    for x in (ec.ones(shape, "complex128"), ec.ones(shape), ec.ones([9, *shape], "complex128")[1]):
        assert np.from_dlpack(x, copy=False).ctypes.data % x.dtype.size == 0
        assert np.from_dlpack(Old(x)).ctypes.data % 64 == np.from_dlpack(x, copy=True).ctypes.data % 64 == 0


@VERSIONED
def test_the_arrays_of_eagercy_numpy_are_aligned_too():
    for size in range(1, 17):
        x = ec.numpy.arange(size + 1.0)[:0:-1]
        for exported in np.from_dlpack(Old(x)), np.from_dlpack(x):
            assert (exported.ctypes.data % 64, exported.tolist()) == (0, x.tolist())


@VERSIONED
def test_borrowed_memory_that_is_unaligned_is_exported_as_a_copy():
    parts = np.arange(6.0)
    start = 1 - parts.ctypes.data // 8 % 2
    x = ec.from_dlpack(parts[start : start + 4].view(complex), copy=False)
    assert (np.from_dlpack(x).ctypes.data % 16, np.from_dlpack(x).tolist()) == (0, x.tolist())
    with pytest.raises(BufferError, match="unaligned"):
        np.from_dlpack(x, copy=False)


def test_a_producer_hears_that_it_must_not_copy():
    class Computed(Old):
        def __dlpack__(self, *, max_version=None, copy=None):
            if copy is False:
                raise BufferError("there is no memory to share")
            return self.value.__dlpack__()

    assert ec.from_dlpack(Computed(np.ones(1))).tolist() == [1]
    with pytest.raises(BufferError, match="no memory"):
        ec.from_dlpack(Computed(np.ones(1)), copy=False)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32"])
@pytest.mark.parametrize("size", [2, 100])
def test_jax(dtype, size):
    jnp = pytest.importorskip("jax.numpy")
    x = ec.cast(ec.range(size), dtype)
    back = ec.from_dlpack(jnp.from_dlpack(x) + 1)
    assert (back.dtype, back.tolist()) == (x.dtype, (x + 1).tolist())
