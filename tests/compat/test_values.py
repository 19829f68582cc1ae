"""Shapes, variables, structures and errors, as TensorFlow programs use them."""

import collections
import pickle
import weakref

import numpy as np
import pytest

import eagercy as ec


def test_a_scalars_shape_converts_to_integers():
    shape = ec.constant(1.0).shape
    assert ec.reduce_prod(shape).dtype == ec.int32
    assert ec.zeros(ec.concat([shape, [2]], 0)).shape == (2,)


def test_shapes_merge_and_check():
    shape = ec.TensorShape([2, None])
    assert shape.merge_with([None, 3]) == (2, 3)
    assert ec.TensorShape(None).with_rank(2) == (None, None)
    assert shape.with_rank_at_least(2).with_rank_at_most(2) == shape
    assert ec.TensorShape(ec.constant(3)) == (3,)
    assert ec.broadcast_static_shape(shape, [4, 1, 3]) == (4, 2, 3)
    assert ec.TensorSpec.from_spec(ec.TensorSpec(shape), "x") == ec.TensorSpec(shape, name="x")
    assert ec.ensure_shape([1], None).shape == (1,)
    for call in (
        lambda: shape.merge_with([3, 3]),
        lambda: shape.with_rank(1),
        lambda: shape.with_rank_at_least(3),
        lambda: shape.with_rank_at_most(1),
        shape.assert_is_fully_defined,
        lambda: ec.ones([2]).set_shape([3]),
    ):
        with pytest.raises(ValueError, match="Shape"):
            call()


def test_scalars_print_all_their_digits_and_round():
    assert str(ec.constant(1 / 3, ec.float64)) == "ec.Tensor(0.3333333333333333, shape=(), dtype=float64)"
    assert str(ec.constant(1e-8)).startswith("ec.Tensor(1e-08,")
    assert (round(ec.constant(2.5)), round(ec.constant(0.26), 1)) == (2, 0.3)


def test_small_cases_of_the_array_functions():
    assert ec.pad([True], [[1, 0]]).tolist() == [False, True]
    assert ec.stack(np.ones((0, 3))).shape == (0, 3)
    assert ec.stack(range(2)).tolist() == [0, 1]
    assert ec.identity(ec.IndexedSlices([1.0], [4])).indices.tolist() == [4]
    with pytest.raises(TypeError, match="Cannot reshape"):
        ec.constant([1, 2], shape=[3])


@pytest.mark.parametrize("key", [-1, np.s_[:, 1], np.s_[::-2, 1:], np.s_[1, 2], np.s_[..., None], np.s_[:0]], ids=str)
def test_a_slice_of_a_variable_can_be_assigned(key):
    expected = np.arange(12.0).reshape(3, 4)
    variable = ec.Variable(expected)
    expected[key] = -expected[key]
    assert variable[key].assign(-variable[key]) is variable
    assert variable.tolist() == expected.tolist()


def test_slice_assignment_is_traced():
    variable = ec.Variable([1.0, 2.0, 3.0])

    @ec.function
    def double(i):
        variable[i].assign(2 * variable[i])

    for i in (0, 2, 2):
        double(ec.constant(i))
    assert variable.tolist() == [2, 2, 12]


def test_any_slice_of_a_live_variable_can_be_assigned():
    variable = ec.Variable([1.0, 2.0])
    first, second = variable[0], variable[1]
    reference = weakref.ref(variable)
    assert [hasattr(x, "assign") for x in (first, second, second + 1)] == [True, True, False]
    del variable
    assert reference() is None
    assert not hasattr(second, "assign")


def test_variables_scatter_and_gather_by_coordinates():
    variable = ec.Variable(ec.zeros([2, 2]))
    variable.scatter_nd_update([[0, 1]], [5]).scatter_nd_add([[1, 0], [1, 0]], [1, 2]).scatter_nd_sub([[0]], [[1, 1]])
    assert variable.tolist() == [[-1, 4], [3, 0]]
    assert (variable.sparse_read([1]).tolist(), variable.gather_nd([[0, 1]]).tolist()) == ([[3, 0]], [4])


def test_variable_keywords():
    variable = ec.Variable([1.0, 3.0], shape=[2], constraint=ec.nn.relu, validate_shape=True)
    ec.optimizers.SGD(1.0).apply_gradients([(ec.constant([2.0, 2.0]), variable)])
    assert variable.tolist() == [0, 1]
    with pytest.raises(ValueError, match="incompatible"):
        ec.Variable([1.0], shape=[2])
    with pytest.raises(ec.errors.UnimplementedError, match="fixed"):
        ec.Variable([1.0], shape=[None])
    with pytest.raises(TypeError, match="callable"):
        ec.Variable(1.0, constraint=1)


def test_nest_expands_indexed_slices():
    slices = [ec.IndexedSlices([1], [2], [3]), ec.IndexedSlices([4], [5])]
    assert len(ec.nest.flatten(slices)) == 2
    leaves = ec.nest.flatten(slices, expand_composites=True)
    assert [leaf.item() for leaf in leaves] == [1, 2, 3, 4, 5]
    for first, second in (
        ec.nest.pack_sequence_as(slices, [2 * leaf for leaf in leaves], expand_composites=True),
        ec.nest.map_structure(lambda leaf: 2 * leaf, slices, expand_composites=True),
    ):
        assert (first.dense_shape.item(), second.indices.item(), second.dense_shape) == (6, 10, None)


def test_nest_takes_dict_values_and_like_named_tuples():
    assert ec.nest.map_structure(abs, {"b": -1, "a": -2}.values()) == [1, 2]
    first, second = (collections.namedtuple("Pair", "a b")(1, 2) for _ in range(2))
    assert ec.nest.map_structure(max, first, second) == first
    with pytest.raises(TypeError, match="dict against a list"):
        ec.nest.assert_same_structure({"a": 1}, [1])


def test_errors_take_tensorflows_keywords():
    error = pickle.loads(pickle.dumps(ec.errors.ResourceExhaustedError(node_def=None, op="op", message="full")))
    assert (error.node_def, error.op, error.message) == (None, "op", "full")


def test_an_unknown_size_beside_a_zero_ignores_the_zeros():
    def flattened(x):
        return ec.reshape(x, [ec.shape(x)[0], -1])

    for function in (flattened, ec.function(flattened), ec.function(flattened, [ec.TensorSpec([None, 3, 2])])):
        assert function(ec.zeros([0, 3, 2])).shape == (0, 6)
    assert ec.vmap(flattened)(ec.zeros([4, 0, 3, 2])).shape == (4, 0, 6)
    with pytest.raises(ec.errors.InvalidArgumentError, match="Cannot reshape"):
        ec.reshape([1.0], [0, -1])


@pytest.mark.parametrize(
    ("call", "blamed"),
    [
        (lambda i: ec.multiply(x=i, y=0.5), "y"),
        (lambda i: ec.multiply(x=0.5, y=i), "x"),
        (lambda i: ec.raw_ops.Atan2(y=1, x=i), "x"),
        (lambda i: ec.where(True, i, ec.constant(0.5)), "e"),
    ],
)
def test_a_dtype_error_names_the_operand_at_fault(call, blamed):
    with pytest.raises(TypeError, match=f"^Input '{blamed}'"):
        call(ec.constant([1]))


def test_references_can_be_weak_keys():
    for value in (ec.constant(1.0), ec.Variable(1.0)):
        key = value.ref()
        slots = weakref.WeakKeyDictionary({key: 1})
        assert slots[value.ref()] == 1
        del key
        assert not slots


@pytest.mark.parametrize("run", [ec.py_function, ec.numpy_function])
@pytest.mark.parametrize("declared", [{}, [[]], [{}]])
def test_only_an_empty_list_discards_a_result(run, declared):
    assert run(lambda x: x, [1.0], []) == []
    assert run(lambda x: None, [1.0], declared) == declared
    for call in (run, ec.function(run)):
        with pytest.raises(TypeError, match="holds no dtype"):
            call(lambda x: x, [ec.constant(1.0)], declared)


def test_physical_devices_leave_out_the_logical_ones():
    assert ec.config.list_physical_devices("CPU") == [("/physical_device:CPU:0", "CPU")]
    assert ec.config.list_physical_devices("TPU") == []
    assert ec.config.list_physical_devices()[1:] == ec.config.list_physical_devices("GPU")
