"""The op table again, under `vmap`: each op that a row runs, forward or backward, is compared with a loop."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import eagercy as ec
from eagercy._define.batching import per_example
from eagercy._ext.dispatch.apply import dispatch
from eagercy._ext.dispatch.weak import is_weak
from eagercy._transforms.batching import level
from tests.ops import checks
from tests.ops.rows import Draw, all_rows

# The other rows seed a stream or make a variable, which the examples cannot each do.
ROWS = [row for row in all_rows() if not any(ec.op_def(name)._effect in ("draw", "write") for name in row.ops.split())]
each_row = pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
SIZE = 3
# Inputs for which an op's rule gives way to the loop, although they hold values and not indices or sizes.
LOOPED_INPUTS = {"filter", "constant_values", "on_value", "off_value", "rate", "count"}


def test_every_op_has_a_batching_rule():
    definitions = [ec.op_def(name) for name in ec.list_ops()]
    needs_one = [d for d in definitions if d._builtin and d._kind != "python" and d._effect not in ("read", "write")]
    assert [d.name for d in needs_one if d._batching is None] == []


def mixes(count):
    """Yield every mix of batched and shared inputs, or for a long list each one alone, each but one, and all."""
    for flags in itertools.product([False, True], repeat=count) if count <= 5 else ():
        if any(flags):
            yield flags
    for i in range(count if count > 5 else 0):
        yield from ([(j == i) == alone for j in range(count)] for alone in (True, False))


def assert_same(found, expected):
    for a, b in zip(found, expected, strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        if a.dtype.is_floating or a.dtype.is_complex:
            tolerance = checks.TOLERANCES.get(a.dtype.name, 1e-9)
            assert_allclose(checks.widen(a.numpy()), checks.widen(b.numpy()), rtol=tolerance, atol=tolerance)
        else:
            assert_array_equal(a.numpy(), b.numpy())


def compare(function, examples, flags, wrap=lambda function: function):
    """`examples` has a list of inputs for each example. An input that is not flagged is the first example's."""
    columns = [column if flag else column[:1] * SIZE for column, flag in zip(zip(*examples), flags, strict=True)]  # noqa: B905
    try:
        results = [checks.as_list(function(*inputs)) for inputs in zip(*columns, strict=True)]
    except ec.errors.OpError:
        return  # These inputs do not go together.
    arguments = [ec.stack(list(column)) if flag else column[0] for column, flag in zip(columns, flags, strict=True)]
    mapped = wrap(ec.vmap(function, [0 if flag else None for flag in flags]))
    if any(len({y.shape for y in ys}) > 1 for ys in zip(*results, strict=True)):
        with pytest.raises(ValueError, match="shape"):
            mapped(*arguments)
    else:
        assert_same(checks.as_list(mapped(*arguments)), [ec.stack(list(ys)) for ys in zip(*results, strict=True)])


def draws(row, dtype):
    rngs = map(np.random.default_rng, range(SIZE))
    arrays = [[x.array(dtype, rng) if isinstance(x, Draw) else np.asarray(x) for x in row.inputs] for rng in rngs]
    return [[ec.constant(a, "string" if a.dtype == object else None) for a in example] for example in arrays]


def main_dtype(row):
    return (checks.gradient_dtypes(row) or row.dtypes)[0]


def with_derivatives(row):
    """The row as a function of its inputs that also gives two orders of derivatives, if it has them."""
    moving = checks.drawn(row) if checks.gradient_dtypes(row) else []

    def run(*inputs):
        def of_moving(*xs):
            given = dict(zip(moving, xs, strict=True))
            results = row.function(*(given.get(i, x) for i, x in enumerate(inputs)))
            return [y * y for y in checks.inexact(checks.as_list(results))]

        results, derivative = checks.as_list(row.function(*inputs)), of_moving
        for _ in range(row.order if moving else 0):
            derivative = checks.reverse_derivative(derivative, None)
            results += derivative(*(inputs[i] for i in moving))
        return results

    return run


def ops_run(function, inputs):
    runs = []
    with checks.observed(lambda name, inputs, attrs, *_: runs.append((name, inputs, attrs))):
        function(*inputs)
    return runs


@each_row
def test_each_op_with_every_mix_of_inputs(row, monkeypatch):
    traces = [ops_run(with_derivatives(row), inputs) for inputs in draws(row, main_dtype(row))]
    looped, loop, seen = [], level.loop, set()
    monkeypatch.setattr(level, "loop", lambda op, *rest: looped.append(op) or loop(op, *rest))
    for runs in zip(*traces, strict=False):
        name, inputs, attrs = runs[0]
        keys = {(run[0], *(x.shape for x in run[1])) for run in runs}
        if name not in row.ops.split() or len(keys) > 1 or keys <= seen or "func" in attrs or any(map(is_weak, inputs)):
            continue
        seen |= keys
        op = ec.prepare(name, **attrs)
        args = [
            arg
            for arg, group in zip(op._definition.inputs, op._group(list(inputs)), strict=False)
            for _ in ec.nest.flatten(group)
        ]
        for flags in mixes(len(inputs)):
            looped.clear()
            compare(lambda *xs, op=op: dispatch(op, xs), [run[1] for run in runs], flags)
            is_data = [arg.type_attr in ("T", "Tparams") and arg.name not in LOOPED_INPUTS for arg in args]
            if all(data or not flag for data, flag in zip(is_data, flags, strict=True)):
                assert not looped or op._definition._batching is per_example, (name, flags)


def drawn_mixes(row):
    moving = checks.drawn(row)
    for flags in mixes(len(moving)):
        yield [i in moving and flags[moving.index(i)] for i in range(len(row.inputs))]


@each_row
def test_values_and_derivatives(row):
    for flags in drawn_mixes(row):
        compare(with_derivatives(row), draws(row, main_dtype(row)), flags)


@each_row
def test_in_a_trace(row):
    for flags in list(drawn_mixes(row))[-1:]:
        compare(with_derivatives(row), draws(row, main_dtype(row)), flags, ec.function)
