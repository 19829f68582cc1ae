"""The table that drives every op's tests. Each module in `table/` lists the rows of one family as `ROWS`."""

import dataclasses
import importlib
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
INTEGER = SIGNED + UNSIGNED
FLOATING = ("float16", "bfloat16", "float32", "float64")
COMPLEX = ("complex64", "complex128")
INEXACT = FLOATING + COMPLEX
REAL = INTEGER + FLOATING
NUMERIC = INTEGER + INEXACT
EVERY = ("bool", *NUMERIC, "string")


def numpy_einsum(equation, *arrays):
    """NumPy's einsum reads an element of an empty operand, so that a sum of nothing can come out as NaN."""
    result = np.einsum(equation, *arrays)
    return result if all(np.size(array) for array in arrays) else np.zeros_like(result)


@dataclasses.dataclass(frozen=True)
class Draw:
    """A random input in the dtype under test. Floats lie in [low, high); integers in 1 to 4."""

    shape: tuple
    low: float = -2.0
    high: float = 2.0
    then: Callable | None = None  # Applied to the drawn array, for instance to make it positive definite.

    def array(self, dtype, rng):
        if dtype == "string":
            return np.array([b"s%d" % i for i in rng.integers(0, 9, np.prod(self.shape, dtype=int))], object).reshape(
                self.shape
            )
        if dtype == "bool":
            return np.asarray(rng.random(self.shape) < 0.5)
        values = rng.integers(1, 5, self.shape) if dtype in INTEGER else rng.uniform(self.low, self.high, self.shape)
        if dtype in COMPLEX:
            values = values + 1j * rng.uniform(0.2, 0.9, self.shape)
        values = np.asarray(values)
        return np.asarray(self.then(values) if self.then else values).astype(numpy_dtype(dtype))


@dataclasses.dataclass(frozen=True)
class Row:
    """One use of an op.

    `ops` names the registered ops that the row stands for, which `function` or its derivatives must run. `function`
    takes a tensor for each of `inputs`, which are a `Draw` or a fixed array; `reference` takes the same as arrays, with
    16-bit floats widened. Both return one value or a list. `errors` holds `(call, exception, pattern)`.
    """

    ops: str
    function: Callable
    reference: Callable
    inputs: tuple
    dtypes: tuple = INEXACT
    errors: tuple = ()
    out_dtype: Callable | None = None  # From the dtype under test, if the results' is not the reference's kind of it.
    order: int = 2  # Of the derivatives to check; 0 for an op that is not differentiable.
    tolerance: float = 1.0  # Scales every tolerance.
    label: str = ""

    @property
    def name(self):
        return "-".join([*self.ops.split(), self.label]).strip("-")

    def arrays(self, dtype):
        rng = np.random.default_rng(zlib.crc32(self.name.encode()))
        return [each.array(dtype, rng) if isinstance(each, Draw) else np.asarray(each) for each in self.inputs]


def numpy_dtype(name):
    return importlib.import_module("ml_dtypes").bfloat16 if name == "bfloat16" else name


def all_rows():
    names = sorted(path.stem for path in Path(__file__).with_name("table").glob("[a-z]*.py"))
    return [row for name in names for row in importlib.import_module(f"tests.ops.table.{name}").ROWS]
