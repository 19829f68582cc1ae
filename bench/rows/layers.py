"""eagercy against itself: the ways to call an op, a user's ufunc, and the async executor."""

import ctypes
import ctypes.util

import numpy as np

from bench.row import Row, Timed, normal, uniform

layers = Row("matmul_layers", "layers", lambda rng: {"m": normal(rng, 2, 2)})
layers.expression("m @ m", "operator", library="eagercy")
layers.expression("xp.matmul(m, m)", "matmul", library="eagercy")
layers.expression("xp.raw_ops.MatMul(a=m, b=m)", "raw_ops", library="eagercy")
layers.expression("xp.execute('MatMul', m, m)", "execute", library="eagercy")


@layers.case("prepare", library="eagercy")
def _(ec, m):
    return Timed("op(m, m)", {"op": ec.prepare("MatMul"), "m": m})


layers.expression("m @ m", "numpy")

ufunc = Row("custom_ufunc", "ufunc", lambda rng: {"v": normal(rng, 4)}, ("built-in",), 1 / 1.5, subject="custom_op")


@ufunc.case("custom_op", library="eagercy")
def _(ec, v):
    return Timed("op(v)", {"op": ec.custom_op(np.arctan), "v": v})


c_kernel = Row(
    "c_kernel", "ufunc", lambda rng: {"v": rng.standard_normal(4)}, ("built-in",), 1 / 1.5, subject="custom_op"
)


@c_kernel.case("custom_op", library="eagercy")
def _(ec, v):
    atan = ctypes.CDLL(ctypes.util.find_library("m")).atan
    atan.argtypes, atan.restype = [ctypes.c_double], ctypes.c_double
    return Timed("op(v)", {"op": ec.custom_op(atan), "v": v})


@c_kernel.case("built-in", library="eagercy")
@ufunc.case("built-in", library="eagercy")
def _(ec, v):
    return Timed("op(v)", {"op": ec.math.atan, "v": v})


def overlap_inputs(rng):
    texts = [",".join(map(str, rng.random(2**15))) for _ in range(8)]
    return {"x": uniform(rng, 16, 2**15, low=1, high=9), "texts": texts}


def parse_and_compute(ec, x, texts):
    """Parse each batch in Python, then give it to a large kernel whose result is not needed yet."""
    batches = (ec.constant([float(field) for field in text.split(",")]) for text in texts)
    return [ec.math.lgamma(x + batch) for batch in batches]


overlap = Row("async_overlap", "async", overlap_inputs, ("sync",), subject="async")


@overlap.case("async", library="eagercy")
def _(ec, x, texts):
    executor = ec.runtime.Executor(True)

    def run():
        with executor:
            results = parse_and_compute(ec, x, texts)
        executor.wait()
        return results

    return run


@overlap.case("sync", library="eagercy")
def _(ec, x, texts):
    return lambda: parse_and_compute(ec, x, texts)


ROWS = [layers, ufunc, c_kernel, overlap]
