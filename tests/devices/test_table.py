"""The op table, under the async executor and on an Array API library."""

import contextlib

import array_api_strict
import numpy as np
import pytest
from numpy.testing import assert_allclose

import eagercy as ec
from eagercy._devices.array_api_ops import LOWERINGS
from tests.ops import checks
from tests.ops.rows import all_rows

ROWS = all_rows()
each_row = pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
EXECUTOR = ec.runtime.Executor(True)


class Counting(ec.runtime.ArrayApiDevice):
    """Notes which ops it ran itself, since soft placement would hide a translation that never works."""

    def __init__(self):
        super().__init__(array_api_strict)
        self.ran = set()

    def execute(self, op, inputs):
        outputs = super().execute(op, inputs)
        if outputs is not NotImplemented:
            self.ran.add(op.name)
        return outputs


@contextlib.contextmanager
def queued():
    with EXECUTOR:
        try:
            yield
        finally:
            with contextlib.suppress(Exception):
                EXECUTOR.wait()
            EXECUTOR.clear_error()


def check(row, scope, move):
    """Check values against the reference, and both modes' derivatives against those of the default path."""

    def wrap(function):
        def wrapped(*inputs):
            with scope():
                return function(*map(move, inputs))

        return wrapped

    for dtype in row.dtypes:
        checks.check_values(row, dtype, wrap)
    for dtype in checks.gradient_dtypes(row):
        function, xs = checks.restricted(row, dtype, checks.drawn(row))
        rng = np.random.default_rng(0)
        forward = checks.forward_derivative(function, checks.random_like(xs, rng))
        reverse = checks.reverse_derivative(function, checks.random_like(function(*xs), rng))
        for derivative in (forward, reverse):
            for got, wanted in zip(wrap(derivative)(*xs), derivative(*xs), strict=True):
                assert_allclose(got.numpy(), wanted.numpy(), rtol=1e-9, atol=1e-9, strict=True)


@each_row
def test_async(row):
    check(row, queued, ec.identity)
    for call, exception, _ in row.errors:
        with pytest.raises(exception), queued():
            call()
            EXECUTOR.wait()


@each_row
def test_array_api(row):
    device = Counting()
    check(row, lambda: ec.device(device), lambda x: x.to_device(device))
    for call, exception, _ in row.errors:
        with pytest.raises(exception), ec.device(device):
            call()


def test_every_translation_is_used():
    device = Counting()
    for row in ROWS:
        if not set(row.ops.split()) & LOWERINGS.keys() <= device.ran:
            dtype = (checks.gradient_dtypes(row) or [d for d in row.dtypes if "16" not in d and d != "string"][::-1])[0]
            with ec.device(device):
                row.function(*(ec.constant(a).to_device(device) for a in row.arrays(dtype)))
                if checks.gradient_dtypes(row):
                    function, xs = checks.restricted(row, dtype, checks.drawn(row))
                    checks.reverse_derivative(checks.reverse_derivative(function, None), None)(*xs)
    assert LOWERINGS.keys() - device.ran == set()
