"""Empty tensors, rare dtypes, and amounts and sizes that only a run knows."""

import re
import subprocess
import sys

import pytest
from numpy.testing import assert_array_equal

import eagercy as ec
from eagercy._compile import memory, native
from tests.compile.checks import check, compiled, normal


def test_one_element_is_padded():
    check(lambda x, fill: ec.pad(x, [[3, 3], [2, 2]], constant_values=fill), normal(1, 1), normal())


def test_empty_rows_are_scattered():
    check(lambda x, rows: ec.tensor_scatter_nd_add(x, [[0]], rows), normal(2, 0), normal(1, 0))


def test_bools_that_are_scattered_to_one_place_do_not_cancel():
    check(lambda places, bits: ec.scatter_nd(places, bits, [3]), ec.constant([[0], [0]]), ec.constant([True, True]))


def test_uint64_indices():
    check(lambda x, i: ec.gather(x, i) + x[i], normal(3), ec.constant([1], "uint64"))
    with pytest.raises(ec.errors.InvalidArgumentError):
        compiled(ec.gather)(normal(3), ec.constant([2**64 - 1], "uint64"))


def test_the_gradient_of_updates_to_a_tensor_of_unknown_length():
    def slopes(x, places, rows):
        return ec.vjp(lambda rows: ec.tensor_scatter_nd_update(x, places, rows), rows)[1](x)

    signature = [ec.TensorSpec([None], "float64"), ec.TensorSpec([3, 1], "int32"), ec.TensorSpec([3], "float64")]
    inputs = normal(1_000_000), ec.constant([[999_999], [1], [1]]), normal(3)
    assert_array_equal(compiled(slopes, signature)(*inputs), slopes(*inputs))


REORDERINGS = {
    "roll": lambda x, i: ec.roll(x, 7 * i, 1),
    "roll along a traced axis": lambda x, i: ec.roll(x, [i, -5, 1], [0, i, -1]),
    "reverse": lambda x, i: ec.reverse(x, [i]),
    "band": lambda x, i: ec.linalg.band_part(x, i, 1),
    "cumsum": lambda x, i: ec.cumsum(x, i, exclusive=True),
    "permutation": lambda x, i: ec.gather(x, ec.math.invert_permutation((ec.range(len(x)) + i) % len(x))),
    "mirror": lambda x, i: ec.pad(x, [[1, 2], [0, 1]], "REFLECT"),
}


@pytest.mark.parametrize("shape", [(3, 2), (19, 5)])
@pytest.mark.parametrize("name", REORDERINGS)
def test_amounts_and_axes_may_be_traced(name, shape):
    def both(x, i):
        y, pull_back = ec.vjp(lambda x: REORDERINGS[name](x, i), x)
        return y, pull_back(ec.sin(y))

    check(lambda x, i: (both(x, i), both(x, i - 3)), normal(*shape), ec.constant(1))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: ec.roll(x, 1, i),
        lambda x, i: ec.cumsum(x, i),
        lambda x, i: ec.reverse(x, [0, i - 2]),
        lambda x, i: ec.math.invert_permutation([0, i, 2]),
        lambda x, i: ec.math.invert_permutation([0, i]),
    ],
)
def test_a_bad_traced_axis_or_permutation_raises_the_eager_error(function):
    inputs = normal(3, 2), ec.constant(2)
    with pytest.raises(ec.errors.InvalidArgumentError) as eager:
        function(*inputs)
    with pytest.raises(ec.errors.InvalidArgumentError) as found:
        compiled(function)(*inputs)
    assert re.sub(r"\(traced at .*test_edges.py:\d+\) ", "", str(found.value)) == str(eager.value) != str(found.value)


def test_a_branch_that_is_not_taken_needs_no_memory():
    def function(x):
        return ec.cond(x > 0, lambda: x, lambda: ec.reduce_sum(ec.cumsum(ec.fill([2**40], x))))

    assert compiled(function)(ec.constant(2.0)) == 2


def test_tensors_that_grow_share_the_arena(monkeypatch):
    def grow(x):
        for _ in range(40):
            x = ec.concat([x, x[:16]], 0)
        return x

    sizes, make = [], native.MachineCode
    monkeypatch.setattr(native, "MachineCode", lambda *a, **k: sizes.append(k["arena_bytes"]) or make(*a, **k))
    monkeypatch.setattr(memory, "_LARGE_ARENA", 1 << 14)
    check(grow, normal(2000))
    assert 0 < max(sizes) < 10 * 2000 * 8


WITHOUT_ML_DTYPES = """
import sys
sys.modules["ml_dtypes"] = None
import eagercy as ec

def f(x, few, many):
    return ec.cast(ec.concat([x * few, ec.pad(x, [[1, 1]]), ec.ones_like(x), many + x[0]], 0), "float32")

x, few, many = (ec.cast(ec.range(-1.5, n), "bfloat16") for n in (1, 1, 30))
fast = ec.function(lambda x: f(x, few, many), jit_compile=True)
assert ec.reduce_all(fast(x) == f(x, few, many)) and not fast.get_concrete_function(x).fallbacks()
"""


def test_bfloat16_needs_no_ml_dtypes():
    subprocess.run([sys.executable, "-c", WITHOUT_ML_DTYPES], check=True)


def test_a_loop_that_falls_back_names_the_op_that_is_the_cause():
    fast, x = compiled(lambda x: ec.foldl(lambda total, i: total + ec.reduce_sum(x[i:]), ec.range(3), x[0])), normal(5)
    (found,) = fast.get_concrete_function(x).fallbacks()
    assert re.fullmatch(r"the size of an operand is not known \(StridedSlice at .*test_edges.py:\d+\)", found.reason)


def test_a_loop_reads_elements_and_the_size_of_a_tensor_of_unknown_length():
    def function(x):
        return ec.foldl(lambda total, i: total + x[i, 0] * x[-1] / ec.cast(ec.size(x), x.dtype), ec.range(3), x[0])

    signature = [ec.TensorSpec([None, 20], "float64")]
    check(function, normal(4, 20), signature=signature)
    with pytest.raises(ec.errors.InvalidArgumentError, match="test_edges.py"):
        compiled(function, signature)(normal(2, 20))


def test_constants_that_are_too_large_to_fold():
    check(lambda x: ec.repeat(x, 35_000) * ec.range(70_000, dtype="float64"), normal(2))


def test_a_tensor_with_no_elements_takes_any_traced_length():
    assert compiled(lambda x, n: ec.reshape(x, [n, 0]))(normal(4, 0), ec.constant(7)).shape == (7, 0)
