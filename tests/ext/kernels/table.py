"""Calls the C kernel tables directly, through ctypes, so that one process can test every SIMD level."""

import ctypes as c
import re
from contextlib import contextmanager
from pathlib import Path

import ml_dtypes
import numpy as np

from eagercy._ext.kernels import native

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float32", "float64"]
COMPLEX = ["complex64", "complex128"]
DTYPES = [np.dtype(name) for name in ["bool", *INTEGERS, "float16", ml_dtypes.bfloat16, *FLOATS, *COMPLEX, "object"]]
KINDS = ["sum", "mean", "prod", "max", "min", "any", "all"]
MAX_RANK = 32

INT, SIZE, POINTER = c.c_int, c.c_ssize_t, c.c_void_p
Loop = c.CFUNCTYPE(None, POINTER, POINTER, POINTER, POINTER)
Task = c.CFUNCTYPE(None, POINTER, SIZE, SIZE)


def row_kernel(pointers):
    return c.CFUNCTYPE(None, INT, *[POINTER] * pointers, SIZE, SIZE)


MEMBERS = {
    "find_loop": c.CFUNCTYPE(POINTER, c.c_char_p, INT),
    "map": c.CFUNCTYPE(None, POINTER, POINTER, INT, INT, INT, POINTER, POINTER, INT, POINTER, POINTER),
    "cast": c.CFUNCTYPE(None, INT, INT, POINTER, POINTER, SIZE),
    "copy": c.CFUNCTYPE(None, SIZE, INT, POINTER, POINTER, POINTER, POINTER, POINTER),
    "reduce": c.CFUNCTYPE(INT, INT, INT, POINTER, POINTER, SIZE, SIZE, SIZE),
    "level": c.c_char_p,
    "parallel_for": c.CFUNCTYPE(None, SIZE, SIZE, Task, POINTER),
    "arg_reduce": c.CFUNCTYPE(None, INT, INT, POINTER, POINTER, SIZE, SIZE, SIZE),
    "softmax": row_kernel(2),
    "log_softmax": row_kernel(2),
    "logsumexp": row_kernel(2),
    "softmax_grad": row_kernel(3),
    "sparse_cross_entropy": row_kernel(4),
    "cross_entropy": row_kernel(4),
}


def member_names():
    """Read the order of ec_kernels from its header. Every member is a pointer."""
    header = (Path(__file__).parents[3] / "eagercy/_ext/kernels/kernels.h").read_text()
    body = re.sub(r"/\*.*?\*/", "", header, flags=re.S).split("struct ec_kernels {")[1].split("}")[0]
    return [re.search(r"\*(\w+)", member)[1] for member in body.split(";")[:-1]]


class Table(c.Structure):
    _fields_ = tuple((name, MEMBERS.get(name, POINTER)) for name in member_names())


def sizes(values):
    return (SIZE * len(values))(*values)


def addresses(arrays):
    return (POINTER * len(arrays))(*[array.ctypes.data for array in arrays])


def code(dtype):
    return DTYPES.index(np.dtype(dtype))


@contextmanager
def output(shape, dtype):
    """Yield an array to write to, and check that the bytes on both sides of it stay as they were."""
    memory = np.full(int(np.prod(shape)) * np.dtype(dtype).itemsize + 128, 0xA5, np.uint8)
    yield memory[64:-64].view(dtype).reshape(shape)
    assert (memory[:64] == 0xA5).all()
    assert (memory[-64:] == 0xA5).all()


@contextmanager
def threads(count):
    before = native.get_num_threads()
    native.set_num_threads(count)
    try:
        yield
    finally:
        native.set_num_threads(before)


class Kernels:
    """One level's kernels, on NumPy arrays."""

    def __init__(self, table):
        self.table = table

    def find(self, name, dtype):
        loop = self.table.find_loop(name.encode(), code(dtype))
        assert loop, f"no loop {name} for {dtype}"
        return loop

    def loop(self, name, *inputs, out=None):
        """Call a loop directly on 1-D arrays."""
        with output(inputs[0].shape, inputs[-1].dtype) as fresh:
            arrays = [*inputs, fresh if out is None else out]
            run = Loop(self.find(name, inputs[-1].dtype))
            run(addresses(arrays), sizes(fresh.shape), sizes([a.strides[0] for a in arrays]), None)
        return arrays[-1]

    def map(self, name, *inputs, out=None):
        inputs = np.broadcast_arrays(*inputs)
        with output(inputs[0].shape, inputs[-1].dtype) as fresh:
            arrays = [*inputs, fresh if out is None else out]
            strides = [s for a in arrays for s in a.strides + (0,) * (MAX_RANK - a.ndim)]
            layout = sizes([a.itemsize for a in arrays]), fresh.ndim, sizes(fresh.shape), sizes(strides)
            self.table.map(self.find(name, fresh.dtype), None, 1, len(inputs), 1, addresses(arrays), *layout)
        return arrays[-1]

    def cast(self, x, dtype):
        with output(x.shape, dtype) as out:
            self.table.cast(code(x.dtype), code(dtype), x.ctypes.data, out.ctypes.data, x.size)
        return out

    def copy(self, x, out):
        self.table.copy(
            x.itemsize, x.ndim, sizes(x.shape), out.ctypes.data, sizes(out.strides), x.ctypes.data, sizes(x.strides)
        )

    def reduce(self, kind, x):
        with output(x.shape[::2], x.dtype) as out:
            status = self.table.reduce(KINDS.index(kind), code(x.dtype), x.ctypes.data, out.ctypes.data, *x.shape)
        assert status == 0
        return out

    def arg_reduce(self, kind, x):
        with output(x.shape[::2], np.int64) as out:
            self.table.arg_reduce(KINDS.index(kind), code(x.dtype), x.ctypes.data, out.ctypes.data, *x.shape)
        return out

    def rows(self, name, x, *others):
        with output(x.shape[:1] if name == "logsumexp" else x.shape, x.dtype) as out:
            getattr(self.table, name)(code(x.dtype), *addresses([x, *others, out]), *x.shape)
        return out

    def loss(self, name, logits, labels, with_slope=True):
        with output(logits.shape[:1], logits.dtype) as loss, output(logits.shape, logits.dtype) as slope:
            pointers = *addresses([logits, labels, loss]), slope.ctypes.data if with_slope else None
            getattr(self.table, name)(code(logits.dtype), *pointers, *logits.shape)
        return loss, slope


def load_levels():
    """Return the kernels of the level in use and of each below it, by name."""
    capsule = native.__pyx_capi__["lib"]
    name = c.PYFUNCTYPE(c.c_char_p, c.py_object)(("PyCapsule_GetName", c.pythonapi))(capsule)
    variable = c.PYFUNCTYPE(POINTER, c.py_object, c.c_char_p)(("PyCapsule_GetPointer", c.pythonapi))(capsule, name)
    levels, address = {}, POINTER.from_address(variable).value
    while address:
        table = Table.from_address(address)
        levels[table.level.decode()], address = Kernels(table), table.lower
    return levels


LEVELS = load_levels()


def sample(shape, dtype, seed=0):
    """Return random values: any bits for integers, and normal deviates for floats."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    values = rng.standard_normal(shape)
    return np.asarray(values + 1j * rng.standard_normal(shape) if dtype.kind == "c" else values).astype(dtype)
