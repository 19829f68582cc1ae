import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import eagercy as ec
from eagercy.optimizers import SGD, Adam

MAKERS = [lambda: SGD(0.1), lambda: SGD(0.1, 0.9), lambda: SGD(0.1, 0.9, nesterov=True), lambda: Adam(0.1)]


def descend(optimizer, x):
    with ec.GradientTape() as tape:
        loss = ec.reduce_sum(ec.square(x - 3))
    optimizer.apply_gradients([(tape.gradient(loss, x), x)])


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_convergence_is_the_same_traced(make, dtype):
    ends = []
    for step in (descend, ec.function(descend)):
        optimizer, x = make(), ec.Variable([0.0, 5.0], dtype=dtype)
        for _ in range(200):
            step(optimizer, x)
        assert int(optimizer.iterations) == 200
        ends.append(x.numpy())
    assert_allclose(ends[0], 3, atol=0.02)
    assert_allclose(*ends, rtol=1e-3)


def test_the_first_steps_by_hand():
    x, y = ec.Variable(np.float64(1)), ec.Variable(np.float64(1))
    momentum, adam = SGD(0.1, 0.5), Adam(0.1, epsilon=0)
    for _ in range(2):
        momentum.apply([2.0], [x])
        adam.apply({"y": 50.0}, {"y": y})
    assert_allclose([x.item(), y.item()], [1 - 0.2 - 0.3, 1 - 0.1 - 0.1])


def sparse_steps(optimizer, convert):
    table = ec.Variable(np.ones((4, 2)))
    for rows in ([1, 1, 3], [0, 3]):
        with ec.GradientTape() as tape:
            loss = ec.reduce_sum(ec.square(ec.gather(table, rows)))
        optimizer.apply([convert(tape.gradient(loss, table))], [table])
    return table.numpy()


@pytest.mark.parametrize("make", MAKERS)
def test_a_sparse_gradient_steps_like_a_dense_one(make):
    assert_allclose(sparse_steps(make(), lambda g: g), sparse_steps(make(), ec.convert_to_tensor))


def test_lazy_adam_moves_only_the_rows_that_it_is_given():
    lazy, dense = sparse_steps(Adam(0.1, lazy=True), lambda g: g), sparse_steps(Adam(0.1), lambda g: g)
    assert_allclose(lazy[[0, 2, 3]], dense[[0, 2, 3]])
    assert_allclose(lazy[1], 0.9, rtol=1e-5)


def test_learning_rates():
    x, fixed, scheduled = ec.Variable(0.0), SGD(1.0), SGD(lambda step: 10 ** ec.cast(step, ec.float32))
    step = ec.function(lambda: fixed.apply([-1.0], [x]))
    step()
    fixed.learning_rate = 0.5
    step()
    for _ in range(3):
        scheduled.apply([-1.0], [x])
    assert x.item() == 112.5
    with pytest.raises(TypeError, match="schedule"):
        scheduled.learning_rate = 1.0


@pytest.mark.parametrize(
    "bad", [ec.ones([3]), ec.ones([2], ec.float64), ec.IndexedSlices([1.0], [2]), ec.IndexedSlices([1.0], [0, 1])]
)
@pytest.mark.parametrize("make", MAKERS[::3])
def test_a_bad_gradient_changes_nothing(bad, make):
    optimizer, a, b = make(), ec.Variable([1.0, 1.0]), ec.Variable([1.0, 1.0])
    with pytest.raises(ec.errors.InvalidArgumentError):
        optimizer.apply([ec.ones([2]), bad], [a, b])
    assert (a.tolist(), b.tolist(), int(optimizer.iterations)) == ([1, 1], [1, 1], 0)


def test_bad_arguments():
    with pytest.raises(ValueError, match="No variable has a gradient"):
        SGD().apply([None], [ec.Variable(1.0)])
    with pytest.raises(TypeError, match="floating-point variables"):
        SGD().apply([1.0], [ec.constant(1.0)])
    with pytest.raises(ValueError, match="beta_2"):
        Adam(beta_2=1)


def test_a_copy_goes_on_as_the_original_does():
    pair = Adam(0.1), ec.Variable([0.0])
    descend(*pair)
    twin = copy.deepcopy(pair)
    descend(*pair)
    descend(*twin)
    assert_array_equal(pair[1], twin[1])
