"""A case for each kind of fault that the fuzzer has found."""

import contextlib
import gc
import weakref

import numpy as np
import pytest

import eagercy as ec
from eagercy.errors import InvalidArgumentError as Invalid
from tests.fuzz.values import Meddler
from tests.reliability.children import isolated


def test_indexed_slices_are_checked_before_they_are_made_dense():
    with pytest.raises(Invalid, match="string.*Op:SlicesToDense"):
        ec.IndexedSlices([[b"a"], [b"b"]], [0, 1], [2, 1]).numpy()
    narrow = ec.IndexedSlices([[1.0], [2.0]], np.int8([2, 0]), np.int8([3, 1]))
    assert narrow.numpy().tolist() == [[2.0], [0.0], [1.0]]


@pytest.mark.parametrize("value", [10**400, [1.0, -(10**400)], "\ud800"], ids=["int", "list", "text"])
def test_an_operand_that_cannot_be_stored_names_the_op(value):
    with pytest.raises(Invalid, match=r"\[Op:Equal\]"):
        ec.raw_ops.Equal(ec.constant("a" if isinstance(value, str) else 1.0), value)


def test_an_array_of_objects_may_have_rank_zero():
    assert ec.constant(np.array(b"a", object)).numpy() == b"a"


@pytest.mark.parametrize("key", [([1, 0], slice(None)), (np.array([True, False]), slice(None))])
def test_a_whole_slice_after_an_array_counts_as_an_index(key):
    with pytest.raises(IndexError, match="Too many"):
        ec.constant([1.0, 2.0])[key]


def test_too_many_outputs_fail_before_any_is_made():
    with pytest.raises(Invalid, match=r"over the limit.*Op:Split"):
        ec.split(ec.zeros([0]), 2**31)
    with pytest.raises(Invalid, match=r"over the limit.*Op:Unpack"):
        ec.function(lambda x: ec.unstack(x, num=2**31))(ec.zeros([2]))


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda x: ec.fill([1] * 33, x), "Fill"),
        (lambda x: ec.fill([2**40, 2**40], x), "Fill"),
        (lambda x: ec.tile(ec.stack([x] * 4), [2**62]), "Tile"),
    ],
)
def test_an_error_of_inference_names_the_op(call, name):
    with pytest.raises(ec.errors.OpError, match=rf"\[Op:{name}\]"):
        ec.function(call)(ec.constant(1.0))


@pytest.mark.parametrize("name", ["ReadVariableOp", "AssignVariableOp", "ResourceScatterAdd"])
def test_a_variable_is_checked_when_its_op_is_prepared(name):
    attrs = {"dtype": ec.float32} if name == "ReadVariableOp" else {}
    with pytest.raises(Invalid, match=rf"must be a Variable.*\[Op:{name}\]"):
        ec.prepare(name, variable=1, **attrs)


def test_a_slice_of_very_many_empty_rows_does_not_visit_them():
    assert ec.zeros([2**40, 0])[:, ::-1].shape == (2**40, 0)


def test_an_argument_that_changes_while_it_is_read_leaves_no_trace():
    items = [ec.constant(1.0)]
    items.append(Meddler(items))
    count = ec.function(lambda items: len(items))
    with pytest.raises(RuntimeError, match="changed while"):
        count(items)
    assert count.trace_count == 0


@pytest.mark.parametrize("row", [[], np.ones(0)], ids=["list", "array"])
def test_too_many_shared_empty_rows_are_not_walked(row):
    assert ec.constant([[row] * 3] * 2).shape == (2, 3, 0)
    with pytest.raises(MemoryError, match="must fit in memory"):
        ec.constant([[[[row] * 10_000] * 10_000] * 10_000] * 10_000)


def test_a_huge_stack_of_empty_matrices_is_not_visited():
    values, vectors = ec.raw_ops.Eig(ec.zeros([2**40, 0, 0]))
    assert (values.shape, vectors.shape, vectors.dtype) == ((2**40, 0), (2**40, 0, 0), ec.complex64)


@pytest.mark.parametrize(
    ("shape", "n", "expected"), [((3, 2), 3, (0, 2)), ((3, 2), 2**62, (0, 2)), ((2**40, 0), 2**39, (2**39, 0))]
)
def test_a_difference_that_leaves_nothing_takes_one_step(shape, n, expected):
    assert ec.array_api.diff(ec.zeros(shape), axis=0, n=n).shape == expected


def test_an_executor_that_raised_its_error_is_freed_with_its_thread():
    def fail():
        with ec.runtime.Executor(True) as executor:
            ec.gather([1.0], [5])
        thread = executor._worker.thread
        with pytest.raises(IndexError):
            executor.wait()
        return weakref.ref(executor), thread

    reference, thread = fail()
    if thread is not None:
        thread.join(30)
    gc.collect()
    assert reference() is None


@isolated
def test_numpy_never_reads_a_list_that_can_shrink():
    x = ec.ones([2, 2])
    uses = [
        lambda items: ec.tensordot(x, x, [items, [0, 1]]),
        lambda items: np.gcd(x, items),
        lambda items: np.multiply.outer(x, [items]),
        lambda items: np.spacing(x, where=items, out=np.zeros([2, 2])),
        lambda items: ec.random.Generator.from_seed(0).split(items),
        ec.random.Generator.from_seed,
        ec.array_api.arange,
    ]
    for use in uses:
        items = [1]
        items.append(Meddler(items))
        with contextlib.suppress(TypeError, ValueError):
            use(items)


def test_in_compares_every_element_at_once():
    x = ec.constant([[1.0, 2.0], [3.0, 4.0]])
    assert 3 in x and 3.0 in ec.Variable(x) and 5 not in x and None not in x
    assert ec.ones([2]) not in ec.zeros([2**40, 0])


def test_inference_refuses_what_the_kernel_would():
    def traced(function, *args):
        return ec.function(function)(*map(ec.constant, args))

    with pytest.raises(Invalid, match=r"too small.*\[Op:MirrorPadGrad\]"):
        traced(lambda x: ec.raw_ops.MirrorPadGrad(x, [[2, 1]], mode="REFLECT"), [1.0])
    with pytest.raises(Invalid, match=r"\[Op:Unpack\]"):
        traced(lambda x: ec.raw_ops.Unpack(x, num=-2), [1.0])
    with pytest.raises(Invalid, match=r"negative.*\[Op:RandomPermutation\]"):
        traced(lambda: ec.raw_ops.RandomPermutation([-3, 2]))
    with pytest.raises(Invalid, match="Axis 1 is out of range"):
        traced(lambda axis: ec.concat([[4], [1]], axis), 1)


def test_a_refused_state_leaves_a_generator_as_it_was():
    generator = ec.random.Generator.from_seed(1)
    with pytest.raises(Invalid, match="not a Generator's state"):
        generator.__init__(state=[1])
    assert generator.normal([]) == ec.random.Generator.from_seed(1).normal([])


def test_a_trace_does_not_take_a_vector_for_a_limit():
    with pytest.raises(Invalid, match="must be a scalar"):
        ec.function(lambda: ec.raw_ops.Range(0, [3, 4], 1))()
    with pytest.raises(Invalid, match="must be one integer"):
        ec.function(lambda x: ec.raw_ops.OneHot(x, [3, 3], 1.0, 0.0), jit_compile=True)(ec.constant([0, 1]))


def test_compiling_refuses_very_many_coordinates_at_once():
    variable, indices = ec.Variable([1.0, 2.0]), ec.zeros([0, 2**40], "int64")
    with pytest.raises(Invalid):
        ec.function(lambda: variable.scatter_nd_add(indices, ec.zeros([0])), jit_compile=True)()


@pytest.mark.parametrize(
    "call",
    [
        lambda a, k: a.diagonal(k),
        lambda a, k: a.trace(k),
        lambda a, k: np.diagonal(a, offset=k),
        lambda a, k: ec.numpy.diag(a, k),
        lambda a, k: ec.numpy.trace(a, np.int32(k)),
        lambda a, k: ec.numpy.linalg.diagonal(a, offset=k),
        lambda a, k: ec.numpy.linalg.trace(a, offset=k),
    ],
)
@pytest.mark.parametrize("kind", ["int64", "float64"])
def test_the_diagonal_on_which_numpy_crashes_is_empty(call, kind):
    assert call(ec.numpy.ones((3, 3), kind), -(2**31)).sum() == 0


@pytest.mark.parametrize("op", [ec.cumsum, lambda x, axis: ec.reverse(x, axis[None])])
def test_a_compiled_op_on_an_empty_tensor_with_a_huge_axis(op):
    assert ec.function(op, jit_compile=True)(ec.zeros([2**40, 0, 3]), ec.constant(-1)).shape == (2**40, 0, 3)


@pytest.mark.filterwarnings("ignore:'where' used without 'out'")
@pytest.mark.parametrize("number", [-2, 2**62, 2**70])
def test_the_masked_comparison_on_which_numpy_crashes(number):
    values, mask, out = np.array([1, 2], "uint16"), np.array([True, False]), np.zeros(2, bool)
    assert ec.numpy.not_equal(ec.numpy.array(values), number, where=mask, out=None)[0]
    assert np.not_equal(ec.constant(values), number, where=mask, out=out).tolist() == [True, False]


def test_a_list_that_empties_itself_is_no_out():
    out = []
    out.append(Meddler(out))
    with pytest.raises(TypeError, match="out must be an array"):
        ec.numpy.nanmax(ec.ones([3]), out=out, keepdims=True)


@pytest.mark.parametrize("repeats", [2**61, [2**62] * 16])
def test_the_repeat_on_which_numpy_crashes_is_refused(repeats):
    with pytest.raises(MemoryError, match="must fit in memory"):
        ec.numpy.ones((4, 4), "uint32").repeat(repeats)
    with pytest.raises(MemoryError, match="must fit in memory"):
        ec.numpy.repeat(np.ones(16), repeats=repeats)


def test_very_many_axes_or_integrations_are_refused_at_once():
    with pytest.raises(Invalid, match="has 2147483648 items"):
        ec.tensordot([1.0], [1.0], ec.zeros([2**31, 0], "int32"))
    with pytest.raises(MemoryError):
        ec.grad(lambda p: np.polyint(p, 2**58).sum())(ec.ones([2]))


def test_the_zeros_for_an_unconnected_string_are_empty():
    x, text = ec.constant(1.0), ec.constant(["a", "b"])
    assert ec.GradientTape().gradient(x, text, None, "zero").tolist() == [b"", b""]
    assert ec.autodiff.ForwardAccumulator(x, x).jvp(text, "zero").tolist() == [b"", b""]
