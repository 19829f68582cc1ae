"""Our side of the calls to CuPy. NumPy stands in, with only the names, arguments and formulas of CuPy 13.3."""

import contextlib
import itertools
import types

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import eagercy as ec
from eagercy._devices.array_api_ops import LOWERINGS
from eagercy._devices.cuda import CudaDevice
from tests.devices.test_table import ROWS, Counting
from tests.ops import checks

MISSING = (
    "acos acosh asin asinh astype atan atan2 atanh bitwise_invert bool concat cumulative_sum permute_dims pow unstack"
)


class Cupy:
    cuda = types.SimpleNamespace(Device=lambda number: contextlib.nullcontext())

    def __getattr__(self, name):
        if name in MISSING.split():
            raise AttributeError(name)
        return getattr(np, name)

    def asarray(self, a, dtype=None, order=None, *, blocking=False):
        return np.asarray(a, dtype)

    asnumpy = asarray

    def floor_divide(self, x, y):
        return np.floor(x / y)

    def remainder(self, x, y):
        return x - np.floor(x / y) * y

    def sign(self, x):
        return (x.real > 0).astype(x.dtype) - (x.real < 0)


class Card(CudaDevice):
    def __init__(self):
        super().__init__(Cupy(), 0)
        self.ran = set()

    def _run_translated(self, op, inputs):
        outputs = super()._run_translated(op, inputs)
        if outputs is not NotImplemented:
            self.ran.add(op._definition.name)
        return outputs


def test_a_card_runs_all_that_is_translated():
    card, standard = Card(), Counting()
    for row in ROWS:
        if set(row.ops.split()) & LOWERINGS.keys():
            dtype = (checks.gradient_dtypes(row) or [d for d in row.dtypes if "16" not in d and d != "string"][::-1])[0]
            for device in (card, standard):

                def wrap(function, device=device):
                    return lambda *inputs: function(*(x.to_device(device) for x in inputs))

                checks.check_values(row, dtype, wrap)
    assert {"Acos", "Cumsum", "GatherV2", "Unpack"} <= standard.ran <= card.ran


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("call", [ec.math.floormod, ec.math.floordiv, lambda x, y: ec.sign(x * y) + 0.0])
def test_edges_agree_with_the_host(strict, call, dtype):
    values = [0.0, -0.0, 0.1, -0.1, 1.0, -1.0, 5.0, 1e30, np.inf, -np.inf, np.nan]
    x, y = (ec.constant(column, dtype) for column in zip(*itertools.product(values, values), strict=True))
    with ec.device(Card()):
        got = call(x, y).numpy()
    wanted = call(x, y).numpy()
    assert_array_equal(got, wanted, strict=True)
    assert_array_equal(np.signbit(got[wanted == 0]), np.signbit(wanted[wanted == 0]))
