import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import eagercy as ec
from eagercy.errors import InvalidArgumentError

DENSE = np.float32([[3, 4], [0, 0], [6, 8]])


@pytest.fixture
def slices():
    return ec.IndexedSlices([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]], [2, 0, 2], [3, 2])


def test_description(slices):
    assert (slices.shape, slices.dtype) == ((3, 2), ec.float32)
    for dense in (slices.numpy(), np.asarray(slices), pickle.loads(pickle.dumps(slices)).numpy()):
        assert_array_equal(dense, DENSE, strict=True)
    unshaped = ec.IndexedSlices([1.0], [0])
    assert unshaped.shape.rank is None
    with pytest.raises(ValueError, match="dense_shape"):
        unshaped.numpy()
    with pytest.raises(TypeError, match="integers"):
        ec.IndexedSlices([1.0], [0.5])


def test_arithmetic_stays_sparse_where_it_can(slices):
    for function in (
        lambda x: -x * 2,
        lambda x: np.float32(2) * x / 4,
        lambda x: x * ec.constant(3.0),
        lambda x: sum([x, x]) - 3 * x,
    ):
        assert isinstance(function(slices), ec.IndexedSlices)
        assert_array_equal(function(slices).numpy(), function(DENSE))
    for function in (lambda x: x + DENSE, lambda x: 1 - x, lambda x: ec.ones([2]) + x * DENSE, lambda x: x**2):
        assert isinstance(function(slices), ec.Tensor)
        assert_array_equal(function(slices).numpy(), function(DENSE))
    with pytest.raises(InvalidArgumentError, match=r"\(3, 2\) and \(4, 2\)"):
        slices + ec.IndexedSlices([[1.0, 1.0]], [3], [4, 2])


def test_training_step_touches_only_its_rows():
    table = ec.Variable(ec.ones([10_000, 4]))
    address = table.data_ptr()
    with ec.GradientTape() as tape:
        loss = ec.reduce_sum(ec.nn.embedding_lookup(table, [[7, 9]])) + ec.reduce_sum(ec.gather(table, 7))
    gradient = tape.gradient(loss, table)
    assert gradient.values.shape == (3, 4)
    table.assign_sub(0.25 * gradient)
    table -= gradient
    table.assign_add(gradient)
    assert table.data_ptr() == address
    assert table[6:10, 0].tolist() == [1, 0.5, 1, 0.75]


def test_sparse_and_dense_gradients_add_up():
    table = ec.Variable([1.0, 2.0, 3.0])
    with ec.GradientTape() as tape:
        loss = ec.reduce_sum(ec.gather(table, [1, 1])) + ec.reduce_sum(table * table)
    assert tape.gradient(loss, table).tolist() == [2, 6, 6]


@pytest.mark.parametrize("width", [1, 100])
def test_scatter_leaves_earlier_reads_alone(width):
    variable = ec.Variable(np.zeros((2, width)))
    before = variable.read_value()
    variable.scatter_add(ec.IndexedSlices(0.1, [1, 1])).scatter_update(ec.IndexedSlices(5, [0]))
    assert not before.numpy().any()
    assert_array_equal(variable.numpy(), [[5] * width, [0.2] * width])


def test_bad_scatter_changes_nothing():
    variable = ec.Variable([1.0, 2.0])
    for delta, pattern in [
        (ec.IndexedSlices([1.0, 1.0], [0, 2]), "Index 2"),
        (ec.IndexedSlices([1.0], [0, 1]), r"\(2,\).*\(1,\)"),
        (ec.IndexedSlices(np.ones(1, int), [0]), "float32.*int64"),
        (ec.IndexedSlices([1.0], [0], [3]), r"\(2,\).*\(3,\)"),
        ([1.0, 1.0], "IndexedSlices"),
    ]:
        with pytest.raises(InvalidArgumentError, match=pattern + r".*\[Op:ResourceScatterAdd\]"):
            variable.scatter_add(delta)
    assert variable.tolist() == [1, 2]


def test_embedding_lookup_joins_tables_and_limits_norms():
    rows = ec.nn.embedding_lookup([ec.constant(DENSE[:2]), ec.Variable(DENSE[2:])], [[2, 1, 0]], max_norm=7.5)
    assert_allclose(rows.numpy(), [[[4.5, 6], [0, 0], [3, 4]]], rtol=1e-6)


def test_sixteen_bit_gradients_add_up_in_float32():
    total = ec.IndexedSlices(ec.ones([4096], ec.float16), ec.zeros([4096], ec.int32), [1])
    assert total.numpy().tolist() == [4096]
