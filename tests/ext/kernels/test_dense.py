"""Matrix products and window kernels, on every level, over shapes that reach each of their methods."""

import ctypes as c
import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.ext.kernels.table import FLOATS, INT, POINTER, SIZE, code, output, sample, sizes, threads
from tests.ops.windows import Window

each_float = pytest.mark.parametrize("dtype", FLOATS)
OUTPUT, INPUT, FILTER = range(3)
TAKE_MAX, GATHER_INPUT, GATHER_FILTER, SCATTER_INPUT, SCATTER_FILTER = range(5)
Gemm = c.CFUNCTYPE(INT, INT, SIZE, SIZE, SIZE, POINTER, SIZE, SIZE, POINTER, SIZE, SIZE, POINTER)


def close(actual, expected):
    tolerance = 30 * np.finfo(actual.dtype).eps * np.abs(expected[np.isfinite(expected)]).max(initial=1)
    assert_allclose(actual, expected, rtol=0, atol=tolerance)


def gemm(kernels, a, b):
    """Return the product, or None where the kernel leaves it to BLAS."""
    with output((len(a), b.shape[1]), a.dtype) as out:
        operands = a.ctypes.data, *a.strides, b.ctypes.data, *b.strides, out.ctypes.data
        done = Gemm(kernels.table.gemm)(code(a.dtype), *out.shape, len(b), *operands)
    return out if done else None


def layouts(x):
    return x, np.asfortranarray(x), np.repeat(x[::-1], 2, 1)[::-1, ::2]


SMALL = [(0, 3, 2), (3, 0, 2), (3, 2, 0), (1, 1, 1), (2, 2, 2), (3, 3, 3), (1, 16, 16), (16, 16, 1), (16, 1, 16)]
SMALL += [(1, 1, 70), (2, 19, 21), (15, 5, 7), (7, 18, 9), (5, 35, 6), (7, 50, 5), (3, 67, 9), (1, 2, 600)]
LARGE = [(32, 32, 64), (31, 10, 530), (100, 100, 784), (53, 300, 70), (8, 600, 200), (1100, 20, 130)]


@each_float
def test_products_in_every_layout(kernels, dtype):
    for m, n, k in SMALL + LARGE:
        x, y = sample((m, k), dtype), sample((k, n), dtype, 1)
        expected = np.einsum("ik,kj", x.astype(float), y.astype(float))
        for a in layouts(x):
            for b in layouts(y):
                result = gemm(kernels, a, b)
                if (m, n, k) in LARGE and kernels.table.level == b"baseline":
                    assert result is None
                else:
                    close(result, expected)


@each_float
def test_products_propagate_inf_and_nan_to_their_row_and_column_alone(kernels, dtype):
    for m, n, k in [(2, 2, 2), (2, 3, 9), (2, 19, 21), (15, 5, 7)]:
        x, y = sample((m, k), dtype), sample((k, n), dtype, 1)
        x[0, 0], y[0, 0], y[-1, -1] = np.inf, 0, np.nan
        for b in layouts(y):
            close(gemm(kernels, x, b), (x[:, :, None] * y.astype(float)).sum(1))


def test_other_dtypes_are_left_to_blas(kernels):
    assert gemm(kernels, sample((2, 2), "int32"), sample((2, 2), "int32")) is None


def test_products_do_not_depend_on_the_thread_count(kernels):
    a, b = sample((301, 520), "float32"), sample((520, 290), "float32", 1)
    results = []
    for count in (1, 2, 7):
        with threads(count):
            results.append(gemm(kernels, a, b))
    assert_array_equal(results[0], results[1])
    assert_array_equal(results[0], results[2])


def geometry(w, out_channels, groups=1):
    axes = [w.input_shape[1:-1], w.output, w.size, w.strides, w.dilations]
    missing = 3 - len(w.size)
    fields = [n for axis in axes for n in (*[1] * missing, *axis)] + [0] * missing + [p[0] for p in w.padding]
    return sizes([w.input_shape[0], w.input_shape[-1], out_channels, groups, *fields])


def check(function, what, dtype, window, arrays, expected):
    """Run a window kernel, whose result goes in place of the `...`, with one thread and with several."""
    call, results = c.CFUNCTYPE(INT, INT, INT, *[POINTER] * (1 + len(arrays)))(function), []
    for count in (1, 3):
        with threads(count), output(expected.shape, dtype) as out:
            pointers = [None if a is None else (out if a is ... else a).ctypes.data for a in arrays]
            assert call(what, code(dtype), window, *pointers) == 0
        results.append(out)
    assert results[0].tobytes() == results[1].tobytes()
    close(out, expected)


def random_window(rng, channels):
    rank = rng.integers(1, 4)
    lengths = rng.integers(1, (120, 16, 6)[rank - 1], rank).tolist()
    size, strides, dilations = (rng.integers(1, top, rank).tolist() for top in (4, rng.choice([2, 4, 8]), 6))
    padding = rng.integers(0, 5, (rank, 2)).tolist()
    return Window((int(rng.integers(1, 4)), *lengths, channels), size, strides, padding, dilations)


# Groups, and the input and output channels of each.
CHANNELS = [(1, 1, 1), (1, 3, 8), (1, 17, 1), (1, 20, 3), (1, 70, 18), (1, 2, 70), (1, 5, 40), (2, 3, 5), (3, 9, 2)]
CHANNELS += [(19, 1, 1), (59, 1, 1), (3, 1, 1), (5, 1, 2), (4, 1, 3), (3, 1, 4), (2, 1, 5), (3, 1, 9)]


@functools.cache
def convolutions():
    rng, cases = np.random.default_rng(0), []
    windows = [(random_window(rng, g * i), g, i, o) for g, i, o in CHANNELS * 4]
    windows += [(Window((6, 24, 24, g * i), (3, 3), 1, "SAME"), g, i, o) for g, i, o in [(1, 8, 24), (40, 1, 1)]]
    windows += [(Window((2, 6, 6, 80), (3, 3), 1, "SAME"), 1, 80, 130), (Window((0, 4, 2), (2,)), 1, 2, 3)]
    for w, groups, depth, width in windows:
        x, f = sample(w.input_shape, "float32"), sample((*w.size, depth, groups * width), "float32", 1)
        g = sample((len(x), *w.output, groups * width), "float32", 2)
        expected = w.convolve(x, f), w.input_gradient(f, g), w.filter_gradient(x, f.shape, g)
        cases.append((geometry(w, groups * width, groups), (x, f, g), expected))
    return cases


@each_float
def test_convolution_and_its_gradients(kernels, dtype):
    for window, arrays, expected in convolutions():
        x, f, g = (array.astype(dtype) for array in arrays)
        for result, operands in [(OUTPUT, [x, f, ...]), (INPUT, [..., f, g]), (FILTER, [x, ..., g])]:
            check(kernels.table.convolve, result, dtype, window, operands, expected[result])


def pool_windows():
    rng = np.random.default_rng(1)
    yield from (random_window(rng, channels) for channels in (1, 3, 16, 37) * 5)
    yield Window((6, 30, 30, 20), (3, 3), 1, "SAME")
    yield Window((2, 0, 3), (2,), 1, [(2, 1)])


@each_float
def test_average_pool_and_its_transpose(kernels, dtype):
    for w in pool_windows():
        x = sample(w.input_shape, dtype)
        expected, window = w.average(x), geometry(w, x.shape[-1])
        g = sample(expected.shape, dtype, 1)
        check(kernels.table.average_pool, OUTPUT, dtype, window, [x, ...], expected)
        check(kernels.table.average_pool, INPUT, dtype, window, [..., g], w.average_gradient(g))


@each_float
@pytest.mark.parametrize("filtered", [False, True])
def test_maxima_with_ties_and_nan(kernels, dtype, filtered):
    for w in pool_windows():
        x, v = sample(w.input_shape, dtype).round(), sample(w.input_shape, dtype, 1)
        x[x > 2] = np.nan
        u = sample((*w.size, x.shape[-1]), dtype, 2)
        f = u.round() if filtered else None
        winners, window = w.winners(x, f), geometry(w, x.shape[-1])
        g = sample(winners.shape[1:], dtype, 3).round()
        cases = [
            (TAKE_MAX, None, w.maximum(x, f)),
            (GATHER_INPUT, v, (winners * w.unfold(v)).sum(0)),
            (SCATTER_INPUT, g, w.fold(winners * g)),
            (GATHER_FILTER, u, (winners * w.per_tap(u)).sum(0)),
            (SCATTER_FILTER, g, (winners * g).sum(tuple(range(1, g.ndim))).reshape(u.shape)),
        ]
        for action, operand, expected in cases[: 5 if filtered else 3]:
            check(kernels.table.max_pool, action, dtype, window, [x, f, operand, ...], expected)
