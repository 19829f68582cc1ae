import copy
import pickle
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import eagercy as ec
from tests.ops.rows import EVERY, Draw


def test_description():
    x = ec.zeros([2, 3], ec.float64)
    assert (x.shape, x.ndim, x.size, x.nbytes, len(x), x.dtype) == ((2, 3), 2, 6, 48, 2, ec.float64)
    assert (x.shape.as_list(), x.shape.rank, x.shape.ndims, x.shape.num_elements()) == ([2, 3], 2, 2, 6)
    assert x.shape == [2, 3]
    assert (x.shape[1:] + [4]).as_list() == [3, 4]  # noqa: RUF005


def test_shapes_join_with_what_reshape_takes():
    x = ec.zeros([2, 3, 4])
    for shape in (x.shape[:1] + (-1,), [-1] + x.shape[1:2], (ec.constant(6),) + x.shape[2:]):  # noqa: RUF005
        assert ec.reshape(x, shape).ndim == 2


def test_ids_are_never_reused():
    assert len({ec.tensor_id(ec.constant(1.0)) for _ in range(100)}) == 100


@pytest.mark.parametrize("size", [2, 1000])
def test_nothing_can_change_a_tensor(size):
    x = ec.zeros([size])
    x.numpy()[:] = 1
    view = np.asarray(x)
    assert view.ctypes.data == x.data_ptr()
    with pytest.raises(ValueError, match="read-only"):
        view[0] = 1
    with pytest.raises(ValueError, match="WRITEABLE"):
        view.setflags(write=True)
    with pytest.raises(TypeError):
        x[0] = 1
    np.array(x)[:] = 1
    assert not x.numpy().any()


def test_a_view_outlives_its_tensor():
    view = np.asarray(ec.constant([1.0, 2.0]))
    others = [ec.constant([9.0, 9.0]) for _ in range(10)]
    assert (view.tolist(), others[0].tolist()) == ([1, 2], [9, 9])


def test_large_reshapes_share_aligned_memory():
    x = ec.ones([100])
    assert ec.reshape(x, [10, 10]).data_ptr() == x.data_ptr()
    assert x.data_ptr() % 64 == 0


def test_python_scalars():
    assert (float(ec.constant([[1.5]])), int(ec.constant(-2.7)), complex(ec.constant(1j))) == (1.5, -2, 1j)
    assert "abc"[ec.constant(1)] == "b"
    assert type(ec.constant(1.0).numpy()) is np.float32
    assert f"{ec.constant(0.126):.2f} {ec.constant([1, 2])}" == "0.13 [1 2]"
    with pytest.raises(TypeError, match=r"shape \(2,\)"):
        float(ec.ones([2]))
    with pytest.raises(TypeError, match="integer scalar"):
        "abc"[ec.constant(1.0)]
    with pytest.raises(ValueError, match="ambiguous"):
        bool(ec.ones([2]))


@pytest.mark.parametrize("rows", [0, 3, 100])
def test_iteration(rows):
    values = np.arange(rows * 2).reshape(rows, 2)
    assert [row.tolist() for row in ec.constant(values)] == values.tolist()
    with pytest.raises(TypeError, match="scalar"):
        iter(ec.constant(1))


def test_text_obeys_print_options():
    with np.printoptions(precision=2, threshold=4, edgeitems=1):
        assert str(ec.constant([1 / 3])) == "ec.Tensor([0.33], shape=(1,), dtype=float32)"
        assert str(ec.constant(1 / 3)) == "ec.Tensor(0.33, shape=(), dtype=float32)"
        assert "numpy=array([0, ..., 9]" in repr(ec.constant(range(10)))
    assert repr(ec.constant("a")) == "<ec.Tensor: shape=(), dtype=string, numpy=b'a'>"


def test_references_stand_in_for_hashing():
    x, y = ec.constant(1), ec.constant(1)
    with pytest.raises(TypeError, match="ref"):
        hash(x)
    assert len({x.ref(), x.ref(), y.ref()}) == 2
    assert x.ref().deref() is x


def test_weak_references():
    x, fired = ec.constant(1.0), []
    reference = weakref.ref(x, fired.append)
    assert reference() is x
    del x
    assert fired == [reference]


@pytest.mark.parametrize("dtype", EVERY)
@pytest.mark.parametrize("shape", [(), (0, 2), (30, 2)])
def test_pickling(dtype, shape):
    x = ec.constant(Draw(shape).array(dtype, np.random.default_rng(0)))
    twin = pickle.loads(pickle.dumps(x))
    assert (twin.dtype, twin.shape) == (x.dtype, shape)
    assert ec.tensor_id(twin) != ec.tensor_id(x)
    assert_array_equal(twin.numpy(), x.numpy())


def test_a_copy_keeps_its_gradient():
    v = ec.Variable(3.0)
    with ec.GradientTape() as tape:
        y = copy.deepcopy([copy.copy(v * v)])
    assert tape.gradient(y, v).item() == 6


def test_dtypes_functions_and_shapes_pickle():
    for value in (ec.float32, ec.exp, ec.TensorShape([None, 2]), ec.TensorShape(None), ec.TensorSpec([1])):
        assert pickle.loads(pickle.dumps(value)) == value


def test_dtype_interface():
    assert ec.as_dtype(np.float32) is ec.as_dtype("float32") is ec.as_dtype(np.dtype(">f4")) is ec.float32
    assert ec.float32 == np.float32
    assert ec.float32 != "nonsense"
    assert (ec.int8.min, ec.uint8.max, ec.complex64.real_dtype, ec.float16.size) == (-128, 255, ec.float32, 2)
    assert np.zeros(1, ec.float64.as_numpy_dtype).dtype == np.float64


def test_other_classes_get_their_turn_at_operators():
    class Other:
        def __radd__(self, left):
            return "mine"

    x = ec.constant([1.0])
    assert x + Other() == "mine"
    assert (x == None) is False  # noqa: E711
    with pytest.raises(TypeError, match="unsupported operand"):
        x * object()


@pytest.mark.parametrize("cls", [ec.Tensor, ec.DType, type(ec.op_def("Add")), type(ec.prepare("Add"))])
def test_core_types_cannot_be_made_bare(cls):
    with pytest.raises(TypeError):
        cls.__new__(cls)
