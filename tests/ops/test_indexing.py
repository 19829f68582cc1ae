import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_array_equal

import eagercy as ec
from eagercy._define.rules import Rule
from eagercy._ext.dispatch.handler import Handler
from eagercy._ext.value.storage import proxy_tensor
from eagercy._graph.inference import AbstractTensor, Symbol, abstract_of, infer_outputs
from eagercy.errors import InvalidArgumentError

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)
shapes = arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4)


def numbered(shape):
    return np.arange(np.prod(shape, dtype=int), dtype=float).reshape(shape)


def check_selection(function, reference, *shapes):
    """For a function that only moves elements, NumPy's result on their numbers gives the exact gradient too."""
    ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes])
    numbers = [np.asarray(numbered(shape) + start) for shape, start in zip(shapes, [0, *ends], strict=False)]
    expected, xs = np.asarray(reference(*numbers)), [ec.constant(each) for each in numbers]
    assert_array_equal(np.asarray(function(*xs)), expected, strict=True)
    with ec.GradientTape() as tape:
        tape.watch(xs)
        y = function(*xs)
    assert_array_equal(np.asarray(y), expected, strict=True)
    weights = np.asarray(numbered(y.shape) + 1)
    gradients = tape.gradient(y, xs, ec.constant(weights))
    assert [g.shape for g in gradients] == list(shapes)
    totals = np.bincount(expected.ravel().astype(int), weights.ravel(), ends[-1])
    assert_array_equal(np.concatenate([np.ravel(g.numpy()) for g in gradients]), totals)


@st.composite
def mixed_keys(draw, shape):
    key, axis = [], 0
    while axis < len(shape):
        size, kind = shape[axis], draw(st.sampled_from(["slice", "int", "array", "array", "mask", "new", "rest"]))
        if kind == "new":
            key.append(draw(st.sampled_from([None, None, True, False])))
        elif kind == "rest" and not any(item is ... for item in key):
            key.append(...)
            axis += draw(st.integers(0, len(shape) - axis))
        elif kind == "mask":
            key.append(draw(arrays.arrays(bool, shape[axis : axis + draw(st.integers(1, 2))])))
            axis += key[-1].ndim
        else:
            places = st.integers(-size, max(size - 1, 0))
            several = arrays.arrays(np.int16, st.sampled_from([(), (1,), (2,), (3, 1)]), elements=places)
            key.append(draw(st.slices(size) if kind == "slice" or not size else places if kind == "int" else several))
            axis += 1
    return tuple(key)


def with_tensors(item, wrap=ec.constant):
    if isinstance(item, slice):
        return slice(*(with_tensors(each, wrap) for each in (item.start, item.stop, item.step)))
    return item if item is None or item is ... else wrap(item)


@quick
@given(st.data(), shapes)
def test_basic_indexing(data, shape):
    key = data.draw(arrays.basic_indices(shape, allow_newaxis=True))
    check_selection(lambda x: x[key], lambda x: x[key], shape)


@quick
@given(st.data(), shapes, st.sampled_from([None, ec.constant, ec.Variable]))
def test_mixed_indexing(data, shape, wrap):
    key = data.draw(mixed_keys(shape))
    try:
        numbered(shape)[key]
    except IndexError:
        with pytest.raises(IndexError):
            ec.zeros(shape)[key]
        return
    ours = key if wrap is None else tuple(with_tensors(item, wrap) for item in key)
    check_selection(lambda x: x[ours], lambda x: x[key], shape)


@quick
@given(st.data(), shapes.filter(len))
def test_rearranging(data, shape):
    rank = len(shape)
    axis, order = data.draw(st.integers(-rank, rank - 1)), data.draw(st.permutations(range(rank)))
    counts, shift = data.draw(st.tuples(*[st.integers(0, 2)] * rank)), data.draw(st.integers(-9, 9))
    other = tuple(counts[0] if i == axis % rank else size for i, size in enumerate(shape))
    check_selection(lambda x: ec.transpose(x, order), lambda x: x.transpose(order), shape)
    check_selection(lambda x: ec.tile(x, counts), lambda x: np.tile(x, counts), shape)
    check_selection(lambda x: ec.roll(x, shift, axis), lambda x: np.roll(x, shift, axis), shape)
    check_selection(lambda x: ec.reverse(x, [axis]), lambda x: np.flip(x, axis), shape)
    check_selection(lambda x: ec.repeat(x, counts[0], axis), lambda x: x.repeat(counts[0], axis), shape)
    check_selection(lambda *xs: ec.concat(xs, axis), lambda *xs: np.concatenate(xs, axis), shape, other)
    paddings = [(min(count, size), min(1, size)) for count, size in zip(counts, shape, strict=True)]
    check_selection(lambda x: ec.pad(x, paddings, "SYMMETRIC"), lambda x: np.pad(x, paddings, "symmetric"), shape)


@quick
@given(st.data(), shapes.filter(len), arrays.array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=3))
def test_gather(data, shape, index_shape):
    axis = data.draw(st.integers(0, len(shape) - 1))
    assume(shape[axis])
    indices = data.draw(arrays.arrays(np.int64, index_shape, elements=st.integers(0, shape[axis] - 1)))
    check_selection(lambda x: ec.gather(x, indices, axis=axis), lambda x: x.take(indices, axis), shape)


@quick
@given(arrays.mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_side=3, max_dims=3))
def test_broadcasting(drawn):
    (first, second), result = drawn
    check_selection(lambda x: ec.broadcast_to(x, result), lambda x: np.broadcast_to(x, result), first)
    rows, columns = numbered(first).astype(int) % 2, numbered(second).astype(int) % 3 - 1
    check_selection(lambda x: x[rows, columns], lambda x: x[rows, columns], (2, 3))


@pytest.mark.parametrize(
    "key",
    [2, -3, 2**70, (0, 0, 0), (..., ...), np.s_[::0], 1.0, "a", [0.5], [2], [[0], [0, 1]], ([0, 1], [0, 1, 2]),
     np.array([True]), np.array(1.0), ([0], None, [0], 0), (None,) * 31, (None,) * 70, {}, ec.constant(1.0)],
    ids=lambda key: repr(key)[:30],
)  # fmt: skip
def test_bad_index(key):
    with pytest.raises(IndexError, match=r"\[Op:\w+\]$") as caught:
        ec.zeros([2, 3])[key]
    assert isinstance(caught.value, InvalidArgumentError)


def test_slice_bounds_must_be_integers_and_may_be_huge():
    x = ec.range(4)
    for key in (np.s_[:1.5], np.s_[ec.constant([1]) :], np.s_[[0], :1.5]):
        with pytest.raises(TypeError, match="integer scalars"):
            x[key]
    for key in (np.s_[-(2**70) : 2**70], np.s_[:: -(2**70)], np.s_[:: 2**63 - 1]):
        assert x[key].tolist() == [0, 1, 2, 3][key]


@pytest.mark.parametrize("array", [numbered((3, 500)), np.array([[b"%d" % i for i in range(500)]] * 3, object)])
def test_large_row_shares_memory_and_never_changes(array):
    variable = ec.Variable(array)
    row = variable[1]
    assert row.data_ptr() == variable.data_ptr() + row.nbytes
    variable.scatter_update(ec.IndexedSlices(array[:1, ::-1], [1]))
    del variable
    assert_array_equal(row.numpy(), array[1])


def test_no_rule_is_traced_per_index(monkeypatch):
    x = ec.Variable(numbered((20, 2)))
    for i in range(20):
        with ec.GradientTape() as tape:
            y = x[i, :] + x[i : i + 1] + x[[i]]
        assert tape.gradient(y, x).numpy().sum(1).tolist() == [6 * (row == i) for row in range(20)]
        monkeypatch.setattr(Rule, "trace", None)


class Inferring(Handler):
    def execute(self, op, inputs):
        outputs = [
            proxy_tensor(Symbol(abstract), abstract.dtype, abstract.shape) for abstract in infer_outputs(op, inputs)
        ]
        return outputs if op._definition.outputs[0].is_list else outputs[0]


def test_inference_carries_sizes_through_shape_vectors():
    x, i = (proxy_tensor(Symbol(AbstractTensor(shape, ec.int32)), ec.int32, shape) for shape in ([None, 3, 4], []))
    with Inferring():
        shape = ec.shape(x)
        sizes = ec.concat([shape[::-2], ec.gather(shape, [1]), shape[[-1]], ec.slice(shape, [1], [1]), [shape[2]]], 0)
        assert abstract_of(sizes).ints == (4, None, 3, 4, 3, 4)
        assert x[i, i:, ::2].shape == (None, 2)
        assert x[:, i].shape == (None, 4)
        assert x[[0, 1], :, i].shape == (2, 3)
        assert ec.eye(shape[1], shape[0]).shape == (3, None)


@quick
@given(st.data(), shapes, st.sampled_from(["float16", "float32", "float64", "complex64"]), st.booleans())
def test_the_gradients_of_many_slices_add_up(data, shape, dtype, is_variable):
    keys = data.draw(st.lists(arrays.basic_indices(shape, allow_newaxis=True), min_size=2, max_size=5))
    x = (ec.Variable if is_variable else ec.constant)(np.zeros(shape, dtype))
    with ec.GradientTape() as tape:
        tape.watch(x)
        parts = [x[key] for key in keys] + [ec.identity(x)]
    seeds = [ec.constant((numbered(part.shape) % 7).astype(dtype)) for part in parts]
    expected = np.zeros(shape, dtype)
    for key, seed in zip([*keys, ...], seeds, strict=True):
        expected[key] += seed.numpy()
    assert_array_equal(tape.gradient(parts, x, seeds), expected)
    # The sums are taken in place, which must not reach the caller's tensors.
    assert_array_equal(seeds[-1], numbered(shape) % 7)


def test_large_slices_add_up_and_each_source_keeps_its_own_gradient():
    variable = ec.Variable(np.zeros([8, 20_000]))
    with ec.GradientTape() as tape:
        read = variable.read_value()
        parts = [variable[0], read[1], variable[:, ::-8], read[1:], variable[2], read[3]]
    total, of_read = tape.gradient(parts, [variable, read])
    assert of_read[:, 0].tolist() == [0, 2, 1, 2, 1, 1, 1, 1]
    assert total[:, 0].tolist() == [1, 2, 2, 2, 1, 1, 1, 1]
    assert total[:, -1].tolist() == [2, 3, 3, 3, 2, 2, 2, 2]


@quick
@given(st.data())
def test_few_indices_among_slices_match_numpy(data):
    entries = [[3], [[0], [-1]], np.array(2), 1, np.s_[:], np.s_[1:4], np.s_[::-3], np.s_[5:2], None]
    key = data.draw(st.lists(st.sampled_from(entries), max_size=2))
    key.insert(data.draw(st.integers(0, len(key))), [1, -2])
    if data.draw(st.booleans()):
        key.insert(data.draw(st.integers(0, len(key))), ...)
    check_selection(lambda x: x[tuple(key)], lambda x: x[tuple(key)], (16, 17, 18))


@pytest.mark.parametrize("key", [True, (1, True), ((0, 1),), ()], ids=str)
def test_rare_keys_can_be_assigned(key):
    expected = numbered((3, 2))
    variable = ec.Variable(expected)
    variable[key].assign(9)
    expected[key] = 9
    assert_array_equal(variable.numpy(), expected)


def test_entries_that_tie_in_a_scattered_extremum_share_the_gradient():
    def total(x, updates):
        return ec.reduce_sum(ec.tensor_scatter_nd_max(x * 1, [[0], [0], [1], [2]], updates))

    x, updates = np.array([1.0, 5, 0, 7]), np.array([1.0, 1, 2, np.nan])
    for slopes in (ec.grad(total, (0, 1)), ec.function(ec.grad(total, (0, 1)))):
        assert [each.tolist() for each in slopes(x, updates)] == [[1 / 3, 1, 0, 1], [1 / 3, 1 / 3, 0, 1]]
