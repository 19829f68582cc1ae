import array
import collections
import enum

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import eagercy as ec
from eagercy.errors import InvalidArgumentError
from tests.ops.rows import NUMERIC, numpy_dtype


class Colour(enum.IntEnum):
    RED = 3


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (1.5, "float32"),
        (2**31 - 1, "int32"),
        (-(2**31), "int32"),
        (2**31, "int64"),
        ([1, 2**40], "int64"),
        ([[1], [2.5]], "float32"),
        ([True, 2], "int32"),
        ([1, 2j], "complex128"),
        (((True,), (False,)), "bool"),
        ([[], []], "float32"),
        (range(3), "int32"),
        (collections.deque([1.0]), "float32"),
        (array.array("i", [1, 2]), "int32"),
        (Colour.RED, "int32"),
        (np.float64(0.1), "float64"),
        (np.uint8(3), "uint8"),
        ([np.float64(0.1), 0.1], "float64"),
        ([0.1, np.float64(0.1)], "float64"),
        ([1, np.int8(2)], "int8"),
        ([np.int8(2), 2.5], "float32"),
        ([np.ones(2, np.float16), [1, 2]], "float16"),
        ([np.ones(2, np.float32), np.ones(2)], "float64"),
        (np.array([1, 2], object), "int32"),
        (ec.TensorShape([2, 3]), "int32"),
    ],
)
def test_inferred_dtype_and_value(value, dtype):
    tensor = ec.constant(value)
    assert_array_equal(np.asarray(tensor), np.array(value, dtype), strict=True)


@pytest.mark.parametrize("dtype", ["bool", *NUMERIC])
def test_arrays_of_any_layout(dtype):
    base = np.arange(120).reshape(4, 5, 6).astype(numpy_dtype(dtype))
    unaligned = np.frombuffer(b"x" + base.tobytes(), base.dtype, offset=1)
    layouts = [base, base.T, base[::-1, 1::2, ::-3], np.broadcast_to(base[0, 0], (3, 6)), base[:0], unaligned]
    if dtype != "bfloat16":
        layouts.append(base.astype(base.dtype.newbyteorder()))
    for layout in layouts:
        tensor = ec.constant(layout)
        assert tensor.dtype.name == dtype
        assert tensor.tolist() == layout.tolist()


@pytest.mark.parametrize(
    "value",
    ["é\0", "é\0".encode(), ["é\0"], np.array(["é\0"], object), np.array(["é\0"], "T"), [np.array("é\0", object)]],
)
def test_text_becomes_utf8_bytes(value):
    tensor = ec.constant(value)
    assert tensor.dtype == ec.string
    assert tensor.item() == b"\xc3\xa9\0"


def test_fixed_width_text_arrays():
    for kind in "SU":
        assert ec.constant(np.array([["a"], ["bc"]], kind)).tolist() == [[b"a"], [b"bc"]]
        assert ec.constant(np.zeros((0, 2), kind)).shape == (0, 2)
    assert ec.constant([np.str_("a"), np.bytes_(b"b")]).tolist() == [b"a", b"b"]


@pytest.mark.parametrize("dtype", [name for name in NUMERIC if "int" in name])
def test_integers_must_fit(dtype):
    limits = np.iinfo(dtype)
    assert ec.constant([limits.min, limits.max], dtype).tolist() == [limits.min, limits.max]
    for value in (limits.min - 1, limits.max + 1, 10**30):
        with pytest.raises(InvalidArgumentError, match=f"does not fit in {dtype}"):
            ec.constant(value, dtype)
        with pytest.raises(InvalidArgumentError, match=f"does not fit in {dtype}.*Op:Add"):
            ec.ones([], dtype) + value


@pytest.mark.parametrize(("values", "dtype"), [(np.array([2**40]), "int32"), (np.array([-1]), "uint64")])
def test_integer_arrays_must_fit(values, dtype):
    with pytest.raises(InvalidArgumentError, match="do not fit"):
        ec.ones([], dtype) + values


@pytest.mark.parametrize(
    ("value", "dtype", "pattern"),
    [
        (None, None, "NoneType"),
        ([1, None], None, "NoneType"),
        ({"a": 1}, None, "dict"),
        ({1}, None, "set"),
        ([1, "a"], None, "int32 and string"),
        (1.5, "int32", "1.5 to int32"),
        (1j, "float32", "1j to float32"),
        ("1", "int32", "int32"),
        (1, "string", "string"),
        (np.ones(2, complex), "float32", "float32"),
        (np.zeros(1, "datetime64[s]"), None, "datetime64"),
        (np.longdouble(1), None, "longdouble|float128"),
        (np.array([None]), None, "objects"),
        (1, "float33", "not a dtype"),
    ],
)
def test_unconvertible_values(value, dtype, pattern):
    with pytest.raises(TypeError, match=pattern):
        ec.constant(value, dtype)


@pytest.mark.parametrize(
    "value",
    [
        [[1], [1, 2]],
        [1, [2]],
        [[1], 2],
        [[], [1]],
        [np.ones(2), np.ones(3)],
        [np.ones(2), 1.0],
        [[1.0], np.ones((1, 1))],
    ],
)
def test_ragged_lists(value):
    with pytest.raises(ValueError, match="not rectangular"):
        ec.constant(value)


def test_rank_limit():
    assert ec.constant(np.ones((1,) * 32).tolist()).ndim == 32
    loop = [ec.constant(1.0)]
    loop.append(loop)
    for value in (np.ones((1,) * 33), np.ones((1,) * 33).tolist(), [np.ones((1,) * 32)], loop):
        with pytest.raises(InvalidArgumentError, match="limit of 32"):
            ec.constant(value)


@pytest.mark.parametrize("leaf", [1.0, ec.constant(1.0)])
def test_shared_sublists_that_cannot_fit_fail_quickly(leaf):
    value = leaf
    for _ in range(20):
        value = [value] * 8
    with pytest.raises(MemoryError, match="fit in memory"):
        ec.constant(value)


def test_lists_that_mix_tensors_and_numbers():
    x = ec.constant(2.0, ec.float64)
    mixed = ec.convert_to_tensor([[x, 0.1], np.ones(2, np.float32), [ec.Variable(3.0), 4]])
    assert_array_equal(mixed.numpy(), np.array([[2, 0.1], [1, 1], [3, 4]]), strict=True)
    with pytest.raises(TypeError, match="float64 and int32"):
        ec.convert_to_tensor([x, ec.constant(1)])


def test_constant_with_a_shape():
    assert ec.constant(7, shape=[2, 1]).tolist() == [[7], [7]]
    assert ec.constant([1, 2], ec.float64, (2, 1)).tolist() == [[1.0], [2.0]]
    with pytest.raises(InvalidArgumentError, match="Cannot reshape"):
        ec.constant([1, 2], shape=[3])


def test_convert_to_tensor_keeps_tensors_and_takes_hints():
    x = ec.constant([1.0])
    assert ec.convert_to_tensor(x) is x
    assert ec.convert_to_tensor(1, dtype_hint=ec.float64).dtype == ec.float64
    assert ec.convert_to_tensor(1.5, dtype_hint=ec.int32).dtype == ec.float32
    with pytest.raises(ValueError, match="float64.*float32"):
        ec.convert_to_tensor(x, ec.float64)


def test_cast_of_python_numbers_is_exact():
    assert ec.cast([1 / 3, 16777217.0], ec.float64).tolist() == [1 / 3, 16777217.0]
    assert ec.cast(16777217.0, ec.int32).item() == 16777217
    assert ec.cast(2**63, ec.uint64).item() == 2**63
    assert ec.cast(10**30, ec.float64).item() == 1e30
    with pytest.raises(InvalidArgumentError, match="300"):
        ec.cast(300, ec.uint8)


def test_registered_conversion():
    Metres = collections.namedtuple("Metres", ["length"])

    class Broken:
        pass

    ec.register_tensor_conversion_function(Metres, lambda value, **_: NotImplemented, priority=1)
    ec.register_tensor_conversion_function(Metres, lambda value, dtype, **_: ec.constant(value.length, dtype))
    ec.register_tensor_conversion_function(Broken, lambda value, **_: 1)
    assert (ec.constant(1.0, ec.float64) + Metres(0.1)).item() == 1.1
    assert ec.constant([Metres(1.0), 2.0]).tolist() == [1.0, 2.0]
    with pytest.raises(TypeError, match="not a Tensor"):
        ec.constant(Broken())
    with pytest.raises(TypeError, match="cannot be replaced"):
        ec.register_tensor_conversion_function(float, print)


def test_list_that_changes_during_conversion():
    class Shrinks:
        def __array__(self, dtype=None, copy=None):
            values.clear()
            return np.array(2.0, np.float32)

    values = [1.0, Shrinks(), 3.0]
    assert ec.constant(values).tolist() == [1.0, 2.0, 3.0]


def test_masked_arrays_are_refused():
    with pytest.raises(TypeError, match="mask"):
        ec.constant(np.ma.masked_array([1.0, 2.0], [True, False]))
