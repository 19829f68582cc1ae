"""In bfloat16, 256 + 1 is 256, so every long sum must be taken in float32."""

import ml_dtypes
import numpy as np
import pytest

import eagercy as ec
from tests.scripts import run_script

N = 1000  # Exact in bfloat16.


def ones(*shape):
    return ec.ones(shape, ec.bfloat16)


def gradient(function, *shape):
    x = ones(*shape)
    with ec.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return ec.convert_to_tensor(tape.gradient(y, x))


def many_uses(x):
    return [x + 1 for _ in range(N)]


ZEROS = np.zeros(N, np.int32)
SUMS = {
    "sum": lambda: ec.reduce_sum(ones(N)),
    "sum of rows": lambda: ec.reduce_sum(ones(3, N), 1),
    "sum of columns": lambda: ec.reduce_sum(ones(N, 3), 0),
    "sum of axes apart": lambda: ec.reduce_sum(ones(500, 3, 2), [0, 2]),
    "mean": lambda: ec.reduce_mean(ones(N, 3), 0) * N,
    "np.sum": lambda: np.sum(ones(N)),
    "np.add.reduce": lambda: np.add.reduce(ones(N, 3)),
    "array_api.sum": lambda: ec.array_api.sum(ones(N)),
    "matmul": lambda: ones(2, N) @ ones(N, 3),
    "dot": lambda: ones(N) @ ones(N),
    "einsum": lambda: ec.einsum("ij,ik->jk", ones(N, 2), ones(N, 3)),
    "cumsum": lambda: ec.cumsum(ones(N, 3))[-1],
    "reversed cumsum": lambda: ec.cumsum(ones(N), reverse=True)[0],
    "add_n": lambda: ec.add_n([ones(3)] * N),
    "segment sum": lambda: ec.math.unsorted_segment_sum(ones(N), ZEROS, 1),
    "scatter": lambda: ec.scatter_nd(ZEROS[:, None], ones(N), [1]),
    "gradient of a scalar's broadcast": lambda: gradient(lambda x: x * ones(N)),
    "gradient of a row's broadcast": lambda: gradient(lambda x: x + ones(N, 3), 3),
    "gradient of a column's broadcast": lambda: gradient(lambda x: ones(3, N) * x, 3, 1),
    "gradient of broadcast_to": lambda: gradient(lambda x: ec.broadcast_to(x, [N, 3]), 3),
    "gradient of tile": lambda: gradient(lambda x: ec.tile(x, [N]), 3),
    "gradient of bias_add": lambda: gradient(lambda x: ec.nn.bias_add(ones(N, 3), x), 3),
    "gradient of matmul": lambda: gradient(lambda x: ones(N, 2) @ x, 2, 3),
    "gradient of gather": lambda: gradient(lambda x: ec.gather(x, ZEROS), 1),
    "gradient of indexing": lambda: gradient(lambda x: x[ZEROS], 1),
    "gradient of many uses": lambda: gradient(many_uses, 3),
    "gradient of a result's many uses": lambda: gradient(lambda x: many_uses(abs(x)), 3),
}


@pytest.mark.parametrize("name", SUMS)
def test_a_thousand_ones_add_up(name):
    total = SUMS[name]()
    assert total.dtype == ec.bfloat16
    assert set(np.ravel(ec.cast(total, ec.float32).numpy())) == {N}


def test_arrays_keep_their_dtype_both_ways():
    array = np.array([1.5, 3e38], ml_dtypes.bfloat16)
    result = (array * ones(2)).numpy()
    assert result.dtype == array.dtype
    assert result.tolist() == array.tolist()
    assert ec.array_api.finfo(ec.bfloat16).eps == 2**-7


WITHOUT_THE_EXTRA = """
import sys

sys.modules["ml_dtypes"] = None
import eagercy as ec

print(ec.reduce_sum(ec.ones([3])).numpy())
try:
    ec.ones([3], ec.bfloat16).numpy()
except ImportError as error:
    print(error)
"""


def test_a_missing_ml_dtypes_names_the_extra(tmp_path):
    script = tmp_path / "without.py"
    script.write_text(WITHOUT_THE_EXTRA)
    total, message = run_script(script, tmp_path).splitlines()
    assert total == "3.0"
    assert "needs ml_dtypes" in message
    assert '".[bfloat16]"' in message
