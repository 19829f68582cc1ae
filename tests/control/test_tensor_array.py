"""`TensorArray`, eagerly and in traces."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import eagercy as ec

X = np.array([[0.5, -1.0], [2.0, 0.3], [-0.7, 1.5], [1.1, 0.9]])
MODES = {
    "eager": lambda f: f,
    "traced": ec.function,
    "unknown sizes": lambda f: ec.function(f, input_signature=[ec.TensorSpec([None, None], ec.float64)]),
}
modes = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)


def filled(x, array, element):
    def body(i, array):
        return i + 1, array.write(i, element(i, array))

    return ec.while_loop(lambda i, _: i < ec.shape(x)[0], body, (0, array))[1]


def growing(**options):
    return ec.TensorArray(ec.float64, 0, dynamic_size=True, clear_after_read=False, **options)


def fixed(x):
    return filled(x, ec.TensorArray(ec.float64, ec.shape(x)[0]), lambda i, _: ec.sin(x[i])).stack()


def dynamic(x):
    return filled(x, growing(), lambda i, _: ec.sin(x[i])).stack()


def recurrence(x):
    def element(i, array):
        return ec.cond(i > 0, lambda: array.read(i - 1) * x[i], lambda: x[0])

    return filled(x, growing(), element).stack()


def triangular(x):
    def element(i, array):
        earlier = ec.while_loop(lambda j, _: j < i, lambda j, total: (j + 1, total + array.read(j)), (0, x[i]))[1]
        return ec.foldl(lambda total, j: total - array.read(j) * 2, ec.range(i), earlier)

    return filled(x, growing(), element).stack()


def filtered(x):
    def keep(array, row):
        return ec.cond(row[0] > 0, lambda: array.write(array.size(), row * row), lambda: array)

    return ec.foldl(keep, x, growing()).concat()


def first_written_in_the_second_branch(x):
    array = growing()
    return ec.cond(x[0, 0] < 0, lambda: array, lambda: array.write(1, x[0] * x[1])).stack()


def scanned(x):
    def step(state, row):
        return state[0].write(state[0].size(), state[1] * row), state[1] + row

    array, sums = ec.scan(step, x, (growing(), x[0]))
    return array.stack() + sums


def nested(x):
    def outer(array, row):
        return ec.foldr(lambda array, value: array.write(array.size(), value * row[0]), row, array)

    return ec.foldl(outer, x, growing()).stack()


def permuted(x):
    array = ec.TensorArray(ec.float64, 5).scatter([3, 0, 1, 4], x * x)
    return array.write(0, x[2]).identity().gather([4, 0, 2, 4])


def unstacked(x):
    array = growing().unstack(x)
    return array.write(5, array.read(1) * array.read(2)).stack()


def ragged(x):
    return filled(x, growing(infer_shape=False), lambda i, _: x[: i + 1] ** 2).concat()


def ragged_and_stacked(x):
    return filled(x, growing(infer_shape=False), lambda i, _: x[: i // 2 + 1] ** 2).gather([3, 2])


def pieces(x):
    array = ec.TensorArray(ec.float64, 3).split(x, [1, 0, 3])
    return array.write(1, array.read(2) * array.read(0)).concat()


def equal_pieces(x):
    return ec.TensorArray(ec.float64, 2).split(x * x, [2, 2]).stack()


def through_a_function(x):
    append = ec.function(lambda array, row: array.write(array.size(), row * array.read(0)))
    array = append(append(growing().write(0, x[0]), x[1]), x[2])
    return array.write(3, array.read(2) * x[3]).stack()


def ragged_through_a_function(x):
    extend = ec.function(lambda array: array.write(2, array.concat() ** 2))
    array = extend(growing(infer_shape=False).write(0, x[:1]).write(1, x[1:]))
    return array.write(0, array.read(1)).concat()


PROGRAMS = {
    fixed: ec.sin,
    dynamic: ec.sin,
    recurrence: lambda x: ec.math.cumprod(x, 0),
    triangular: lambda x: x - ec.concat([x[:1] * 0, x[:-1]], 0),
    filtered: lambda x: ec.concat([x[0], x[1], x[3]], 0) ** 2,
    first_written_in_the_second_branch: lambda x: ec.stack([x[0] * 0, x[0] * x[1]]),
    scanned: lambda x: (x[0] + ec.cumsum(x, exclusive=True)) * x + x[0] + ec.cumsum(x),
    nested: lambda x: ec.reshape(x[:, ::-1] * x[:, :1], [-1]),
    permuted: lambda x: ec.stack([x[3] ** 2, x[2], x[0] * 0, x[3] ** 2]),
    unstacked: lambda x: ec.concat([x, x[:1] * 0, x[1:2] * x[2]], 0),
    ragged: lambda x: ec.concat([x[:1], x[:2], x[:3], x], 0) ** 2,
    ragged_and_stacked: lambda x: ec.stack([x[:2], x[:2]]) ** 2,
    pieces: lambda x: ec.concat([x[:1], x[1:] * x[0], x[1:]], 0),
    equal_pieces: lambda x: ec.reshape(x * x, [2, 2, 2]),
    through_a_function: lambda x: ec.stack([x[0], x[1] * x[0], x[2] * x[0], x[2] * x[0] * x[3]]),
    ragged_through_a_function: lambda x: ec.concat([x[1:], x[1:], x**2], 0),
}


def gradient(f):
    return ec.grad(lambda x: ec.reduce_sum(ec.sin(f(x))))


def tangent(f):
    return lambda x: ec.jvp(f, (x,), (ec.cos(x),))[1]


TRANSFORMS = {
    "value": lambda f: f,
    "reverse": gradient,
    "forward": tangent,
    "reverse twice": lambda f: gradient(gradient(f)),
    "forward over reverse": lambda f: tangent(gradient(f)),
}


@modes
@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda f: f.__name__)
def test_a_program_agrees_with_plain_ops(program, transform, mode):
    x = ec.constant(X)
    assert_allclose(mode(transform(program))(x).numpy(), transform(PROGRAMS[program])(x).numpy(), atol=1e-12)


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda f: f.__name__)
def test_a_tape_outside_the_trace(program):
    x = ec.constant(X)
    assert_allclose(gradient(ec.function(program))(x).numpy(), gradient(PROGRAMS[program])(x).numpy(), atol=1e-12)


def test_a_loop_learns_the_shape_of_the_elements():
    assert ec.function(fixed).get_concrete_function(X).structured_outputs.shape == (4, 2)
    assert ec.function(recurrence).get_concrete_function(X).structured_outputs.shape == (None, 2)


@modes
@pytest.mark.parametrize("program", [fixed, dynamic, filtered, scanned, ragged])
def test_a_loop_may_make_no_turn(program, mode):
    result = mode(lambda x: program(x) if program is not scanned else program(x[:1])[:0])(X[: program is scanned])
    assert len(result) == 0


def test_a_scan_over_no_rows_returns_the_array():
    array, sums = ec.scan(lambda s, row: (s[0].write(0, row), s[1] + row), X[:0], (growing(), X[0]))
    assert int(array.size()) == 0 and sums.shape == (0, 2)


@modes
@pytest.mark.parametrize("dtype, value", [(ec.string, b"a"), (ec.bool, True), (ec.int32, 3), (ec.float64, 0.1)])
def test_other_dtypes(dtype, value, mode):
    result = mode(lambda x: filled(x, ec.TensorArray(dtype, 0, True), lambda *_: value).stack())(X)
    assert result.dtype == dtype and result.tolist() == [value] * 4


@modes
def test_an_element_of_known_shape_starts_as_zeros(mode):
    assert mode(lambda x: ec.TensorArray(ec.int32, 2, element_shape=[1]).read(1))(X).tolist() == [0]


def test_elements_of_unknown_rank():
    def program(x):
        return filled(x, growing(), lambda i, _: ec.py_func(ec.sin, [x[i]], x.dtype)).stack()

    assert_allclose(ec.function(gradient(program))(X).numpy(), gradient(ec.sin)(ec.constant(X)).numpy())


@modes
def test_back_prop_and_shape_invariants(mode):
    def program(x):
        def body(array, rows):
            return array.write(array.size(), x[0]), rows[1:]

        array, _ = ec.while_loop(
            lambda _, rows: ec.size(rows) > 0, body, (growing(), x), (None, [None, None]), back_prop=False
        )
        return ec.reduce_sum(array.stack() * x)

    assert_allclose(mode(ec.grad(program))(ec.constant(X)).numpy(), [X[0]] * 4)


def test_an_eager_array_changes_in_place_and_clears_what_is_read():
    array = ec.TensorArray(ec.int32, 2)
    assert array.write(0, 5) is array and int(array.read(0)) == 5
    with pytest.raises(ec.errors.InvalidArgumentError, match="clear_after_read"):
        array.read(0)
    assert array.stack().tolist() == [5, 0] and int(array.write(0, 6).read(0)) == 6
    assert (array.dtype, array.dynamic_size, array.element_shape) == (ec.int32, False, ())
    array.close()
    assert int(array.size()) == 0


def test_a_trace_leaves_an_eager_array_as_it_was():
    array = ec.TensorArray(ec.int32, 2).write(0, 5)
    assert ec.function(lambda: array.write(1, 7).stack())().tolist() == [5, 7]
    assert ec.function(lambda a: a.write(1, 8))(array).stack().tolist() == [5, 8]
    assert array.stack().tolist() == [5, 0]


@modes
def test_an_empty_array(mode):
    def program(x):
        empty = ec.TensorArray(x.dtype, index(x, 0), element_shape=[None, 3])
        return empty.stack(), empty.concat(), growing().split(x[:0], []).size()

    stacked, joined, size = mode(program)(ec.constant(X))
    assert (stacked.shape, joined.shape, int(size)) == ((0, 0, 3), (0, 3), 0)


@modes
def test_a_pickle_holds_only_the_options_and_elements(mode):
    data = pickle.dumps(mode(lambda x: some(x, infer_shape=False).write(2, x[:, 0]))(ec.constant(X)))
    array = pickle.loads(data)
    assert b"_control" not in data and array.write(1, [7.0]).concat().tolist() == [*X[0], 7, *X[:, 0]]


def index(x, value):
    """Return an integer that only a run can tell."""
    return ec.cast(x[0, 0] * 2 * value, ec.int32)


def some(x, **options):
    return ec.TensorArray(ec.float64, 3, **options).write(0, x[0])


MISUSES = {
    "write past the end": (lambda x: some(x).write(index(x, 3), x[0]).stack(), "3"),
    "read past the end": (lambda x: some(x).read(index(x, 3)), "3"),
    "read a spare row": (lambda x: some(x, dynamic_size=True).write(3, x[0]).read(index(x, 4)), "4"),
    "negative read": (lambda x: some(x).read(index(x, -1)), "-1"),
    "negative write": (lambda x: some(x, dynamic_size=True).write(index(x, -1), x[0]).stack(), "-1"),
    "dtype": (lambda x: some(x).write(1, ec.cast(x[0], ec.float32)), "holds float64"),
    "shape": (lambda x: some(x).write(1, x[:, 0]).stack(), "shape"),
    "element_shape": (lambda x: some(x, element_shape=[3]).stack(), "shape"),
    "ragged element_shape": (
        lambda x: growing(element_shape=[None, 3], infer_shape=False).write(0, x).read(0),
        "[sS]hape",
    ),
    "never written": (lambda x: ec.TensorArray(ec.float64, 2).read(0), "never written"),
    "never written, stacked": (lambda x: ec.TensorArray(ec.float64, index(x, 2)).stack(), "never written"),
    "never written, ragged": (lambda x: some(x, infer_shape=False).read(index(x, 1)), "never written"),
    "never written, in a branch": (
        lambda x: ec.cond(x[0, 0] > 0, lambda: ec.TensorArray(x.dtype, 1).read(0), lambda: x),
        "never written",
    ),
    "never written, in a loop": (
        lambda x: filled(x, ec.TensorArray(x.dtype, 4), lambda i, array: array.read(i)).size(),
        "never written",
    ),
    "stack of ragged": (lambda x: growing(infer_shape=False).write(0, x).write(1, x[1:]).stack(), "[sS]hape"),
    "concat of scalars": (lambda x: growing().write(0, x[0, 0]).concat(), "scalars"),
    "float index": (lambda x: some(x).read(0.5), "integer scalar"),
    "lengths": (lambda x: growing().split(x, [1, 2]).concat(), "add up|Cannot split"),
    "count of lengths": (lambda x: some(x).split(x, [1, 3]), "2 lengths"),
    "too many rows": (lambda x: some(x).unstack(X), "dynamic_size"),
    "no size": (lambda x: ec.TensorArray(ec.float64), "needs a size"),
    "negative size": (lambda x: ec.TensorArray(ec.float64, -1), "negative"),
    "mapped": (lambda x: ec.map_fn(lambda _: growing(), x), "TensorArray"),
    "replaced": (lambda x: ec.scan(lambda _, row: row, x, growing()), "same places"),
}


@modes
@pytest.mark.parametrize("misuse, message", MISUSES.values(), ids=MISUSES)
def test_bad_use_is_an_error(misuse, message, mode):
    with pytest.raises((ec.errors.InvalidArgumentError, ec.errors.OutOfRangeError), match=message):
        mode(misuse)(ec.constant(X))


@pytest.mark.parametrize("program", [fixed, recurrence])
def test_a_gradient_keeps_no_buffer_for_each_turn(program):
    traced, x = ec.function(gradient(program)), ec.ones([400, 64], ec.float64)
    traced(x)
    tracemalloc.start()
    try:
        traced(x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 40 * x.nbytes
