import numpy as np
import pytest
from numpy.testing import assert_array_equal

import eagercy as ec


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: ec.range(3), np.int32([0, 1, 2])),
        (lambda: ec.range(5, 0, -2), np.int32([5, 3, 1])),
        (lambda: ec.range(2, 2), np.int32([])),
        (lambda: ec.range(2**40, 2**40 + 2), np.int64([2**40, 2**40 + 1])),
        (lambda: ec.range(-(2**63), 2**63 - 1, 2**63 - 1), np.int64([-(2**63), -1, 2**63 - 2])),
        (lambda: ec.range(ec.constant(1, ec.int64), 2, 0.5), np.float32([1, 1.5])),
        (lambda: ec.range(0, 0.3, 0.1), np.float32([0, 0.1, 0.2])),
        (lambda: ec.range(0, 0.2, 0.1, ec.float64), np.array([0, 0.1])),
        (lambda: ec.linspace(0, 10, 11), np.arange(11.0)),
        (lambda: ec.linspace(0.1, 0.7, 7)[-1], np.float32(0.7)),
        (lambda: ec.linspace(2.0, 3.0, 1), np.float32([2])),
        (lambda: ec.linspace(2.0, 3.0, 0), np.float32([])),
        (lambda: ec.eye(2), np.eye(2, dtype=np.float32)),
        (lambda: ec.eye(0), np.eye(0, dtype=np.float32)),
        (lambda: ec.eye(3, 2, [ec.constant(2)], ec.bool), np.stack([np.eye(3, 2, dtype=bool)] * 2)),
        (lambda: ec.one_hot(np.uint8(1), 2), np.float32([0, 1])),
        (lambda: ec.one_hot([1], 2, on_value=5), np.int32([[0, 5]])),
        (lambda: ec.one_hot([1], 2, 1, 0.5), np.float32([[0.5, 1]])),
        (lambda: ec.meshgrid([1, 2], [3], indexing="ij")[1], np.int32([[3], [3]])),
        (lambda: ec.where([[0, 0.5], [1j, 0]]), np.int64([[0, 1], [1, 0]])),
        (lambda: ec.pad(["a"], [[1, 0]]), np.array([b"", b"a"], object)),
    ],
)
def test_values_and_default_dtypes(make, expected):
    assert_array_equal(make().numpy(), expected, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("bounds", [(5,), (0.0, 0.3, 0.1), (np.float64(1), -1, -0.3), (2.0, 2.0), (100_000,)])
def test_a_traced_range_of_floats_knows_its_length(bounds, dtype):
    expected = ec.range(*bounds, dtype=dtype)
    concrete = ec.function(lambda: ec.range(*bounds, dtype=dtype)).get_concrete_function()
    assert concrete.structured_outputs.shape == expected.shape
    np.testing.assert_array_equal(concrete().numpy(), expected.numpy(), strict=True)


def test_a_traced_range_fails_only_if_it_runs():
    f = ec.function(lambda taken: ec.cond(taken, lambda: ec.range(0.0, 1.0, -1.0), lambda: ec.range(2.0)))
    assert f(ec.constant(False)).tolist() == [0, 1]
    with pytest.raises(ec.errors.InvalidArgumentError, match="does not lead"):
        f(ec.constant(True))
