"""Ten times the size takes about ten times the memory and the steps. `bench/growth.py` has the times."""

import gc
import sys
import tracemalloc

import pytest

import eagercy as ec
from bench import growth


def cost(case, n):
    """Return the peak of Python's memory, the calls made from Python, and the tensors and elements that ops gave."""
    calls = elements = 0

    def count_call(*_):
        nonlocal calls
        calls += 1

    def count_elements(op_type, inputs, attrs, outputs, name):
        nonlocal elements
        elements += sum(1 + (output.size or 0) for output in outputs)

    gc.collect()
    tracemalloc.start()
    sys.setprofile(count_call)
    try:
        case(n)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        sys.setprofile(None)
        tracemalloc.stop()
    ec.debugging.add_op_callback(count_elements)
    try:
        case(n)
    finally:
        ec.debugging.remove_op_callback(count_elements)
    return {"memory": peak, "calls": calls, "elements": elements}


# A queue's peak depends on timing, and under a callback each `x[i]` has a gradient as large as `x`.
@pytest.mark.parametrize("case", [case for case in growth.CASES if case not in (growth.queue_length, growth.rows_read)])
def test_growth_is_linear(case):
    # Both are past the size from which a tape records a traced function as one op.
    case(32)
    small, large = cost(case, 32), cost(case, 320)
    assert not {name: (small[name], large[name]) for name in small if large[name] > 20 * small[name]}


def test_quadratic_growth_would_show():
    def case(n):
        return [ec.ones([n]) for _ in range(n)]

    assert cost(case, 200)["elements"] > 20 * cost(case, 20)["elements"]
