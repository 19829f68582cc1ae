"""What is checked of each row. `wrap` lets a test run the row some other way, such as traced."""

import contextlib
import itertools

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import eagercy as ec
from eagercy._ext.dispatch.thread import callbacks, set_callbacks
from tests.ops.rows import INEXACT, Draw

TOLERANCES = {"float16": 1e-2, "bfloat16": 6e-2, "float32": 2e-5, "complex64": 2e-5}
STEP = 1e-5


def as_list(result):
    return list(result) if isinstance(result, list | tuple) else [result]


@contextlib.contextmanager
def observed(callback):
    before = callbacks()
    set_callbacks((*before, callback))
    try:
        yield
    finally:
        set_callbacks(before)


def widen(array):
    return array.astype(np.float32) if array.dtype.name in ("float16", "bfloat16") else array


def expected_dtype(row, dtype, reference):
    """The dtype under test, or its real or complex counterpart, where the reference has that kind."""
    if row.out_dtype is not None:
        return ec.as_dtype(row.out_dtype(dtype)).name
    kind = reference.dtype.kind
    if dtype in INEXACT and kind == "f":
        return ec.as_dtype(dtype).real_dtype.name
    if dtype in INEXACT and kind == "c":
        return "complex128" if dtype in ("float64", "complex128") else "complex64"
    return dtype if dtype not in INEXACT and kind in "iu" and dtype.startswith(("int", "uint")) else None


def check_values(row, dtype, wrap=lambda function: function):
    arrays = row.arrays(dtype)
    results = as_list(wrap(row.function)(*(ec.constant(a, dtype if a.dtype == object else None) for a in arrays)))
    with np.errstate(all="ignore"):
        references = [np.asarray(each) for each in as_list(row.reference(*map(widen, arrays)))]
    for i, (result, reference) in enumerate(zip(results, references, strict=True)):
        assert result.shape == reference.shape
        wanted = expected_dtype(row, dtype, reference)
        if wanted is not None and (i == 0 or (reference.dtype.kind in "fc" and row.out_dtype is None)):
            assert result.dtype.name == wanted
        if reference.dtype.kind in "fc":
            tolerance = TOLERANCES.get(dtype, 1e-11) * row.tolerance
            assert_allclose(widen(np.asarray(result)), reference, rtol=tolerance, atol=tolerance)
        else:
            assert (result.dtype == ec.bool) == (reference.dtype == bool)
            assert_array_equal(np.asarray(result), reference.astype(result.dtype.as_numpy_dtype))


def inexact(tensors):
    return [t for t in tensors if t.dtype.name in INEXACT]


def random_like(tensors, rng):
    def one(t):
        real = rng.normal(size=t.shape)
        return ec.constant(np.asarray(real + 1j * rng.normal(size=t.shape) if t.dtype.is_complex else real), t.dtype)

    return [one(t) for t in tensors]


def forward_derivative(function, directions):
    def derivative(*xs):
        xs = [ec.identity(x) for x in xs]
        with ec.autodiff.ForwardAccumulator(xs, directions) as accumulator:
            ys = function(*xs)
        return accumulator.jvp(ys, unconnected_gradients="zero")

    return derivative


def reverse_derivative(function, weights):
    def derivative(*xs):
        xs = [ec.identity(x) for x in xs]
        with ec.GradientTape() as tape:
            tape.watch(xs)
            ys = function(*xs)
        return [ec.convert_to_tensor(g) for g in tape.gradient(ys, xs, weights, unconnected_gradients="zero")]

    return derivative


def dot(left, right):
    return sum(np.vdot(a.numpy(), b.numpy() if ec.is_tensor(b) else b).real for a, b in zip(left, right, strict=True))


def check_derivatives(function, xs, order, tolerance, rng, wrap):
    """Compare both modes with central differences, and then do the same for each mode's own derivative."""
    ys = function(*xs)
    directions, weights = random_like(xs, rng), random_like(ys, rng)
    ahead, behind = (function(*(x + s * v for x, v in zip(xs, directions, strict=True))) for s in (STEP, -STEP))
    numeric = [(a.numpy() - b.numpy()) / (2 * STEP) for a, b in zip(ahead, behind, strict=True)]
    forward, reverse = forward_derivative(function, directions), reverse_derivative(function, weights)
    tangents, gradients = wrap(forward)(*xs), wrap(reverse)(*xs)
    for derivative, like in zip(tangents + gradients, ys + xs, strict=True):
        assert (derivative.shape, derivative.dtype) == (like.shape, like.dtype)
    for tangent, expected in zip(tangents, numeric, strict=True):
        assert_allclose(tangent.numpy(), expected, rtol=tolerance, atol=tolerance, equal_nan=False)
    assert_allclose(dot(gradients, directions), dot(weights, numeric), rtol=tolerance, atol=tolerance, equal_nan=False)
    if order > 1:
        for derivative in (forward, reverse):
            check_derivatives(derivative, xs, order - 1, tolerance, rng, wrap)


def gradient_dtypes(row):
    return [dtype for dtype in ("float64", "complex128") if dtype in row.dtypes and row.order]


def restricted(row, dtype, chosen, wrap=lambda function: function):
    """The row as a function of only the chosen inputs, and their values."""
    tensors, function = [ec.constant(array) for array in row.arrays(dtype)], wrap(row.function)

    def of_chosen(*xs):
        given = dict(zip(chosen, xs, strict=True))
        return inexact(as_list(function(*(given.get(i, tensor) for i, tensor in enumerate(tensors)))))

    return of_chosen, [tensors[i] for i in chosen]


def drawn(row):
    return [i for i, each in enumerate(row.inputs) if isinstance(each, Draw)]


def check_gradients(row, dtype, wrap=lambda function: function, wrap_derivative=lambda function: function):
    """Check every subset of the drawn inputs, since a tape saves different things for each."""
    for size in range(1, len(drawn(row)) + 1):
        for chosen in itertools.combinations(drawn(row), size):
            function, xs = restricted(row, dtype, chosen, wrap)
            check_derivatives(function, xs, row.order, 2e-5 * row.tolerance, np.random.default_rng(0), wrap_derivative)
