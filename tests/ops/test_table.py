import sys

import numpy as np
import pytest

import eagercy as ec
from eagercy._ext.value.storage import proxy_tensor
from eagercy._graph.inference import AbstractTensor, Symbol, infer_outputs
from tests.ops import checks
from tests.ops.rows import all_rows

ROWS = all_rows()
each_row = pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
each_differentiable_row = pytest.mark.parametrize(
    "row", [row for row in ROWS if checks.gradient_dtypes(row)], ids=lambda row: row.name
)


def test_every_op_has_a_row():
    builtin = {name for name in ec.list_ops() if ec.op_def(name)._builtin}
    assert builtin == {name for row in ROWS for name in row.ops.split()}


@each_row
def test_values(row):
    for dtype in row.dtypes:
        checks.check_values(row, dtype)


@each_differentiable_row
def test_gradients(row):
    for dtype in checks.gradient_dtypes(row):
        checks.check_gradients(row, dtype)


@each_differentiable_row
def test_gradients_keep_narrow_dtypes(row):
    for dtype in {"float16", "float32", "complex64"} & set(row.dtypes):
        function, xs = checks.restricted(row, dtype, checks.drawn(row))
        gradients = checks.reverse_derivative(function, None)(*xs)
        assert [(g.shape, g.dtype) for g in gradients] == [(x.shape, x.dtype) for x in xs]


@pytest.mark.parametrize("row", [row for row in ROWS if row.errors], ids=lambda row: row.name)
def test_errors(row):
    for call, exception, pattern in row.errors:
        with pytest.raises(exception, match=pattern):
            call()


def ops_run(row):
    seen = []
    dtype = (checks.gradient_dtypes(row) or row.dtypes)[0]
    with checks.observed(lambda *run: seen.append(run)):
        row.function(*map(ec.constant, row.arrays(dtype)))
        if checks.gradient_dtypes(row):
            function, xs = checks.restricted(row, dtype, checks.drawn(row))
            checks.reverse_derivative(checks.reverse_derivative(function, None), None)(*xs)
    return seen


def symbolic_like(tensor, shape):
    return proxy_tensor(Symbol(AbstractTensor(shape, tensor.dtype)), tensor.dtype, shape)


@each_row
def test_row_runs_its_ops_and_inference_agrees(row):
    runs = ops_run(row)
    assert set(row.ops.split()) <= {name for name, *_ in runs}
    for name, inputs, attrs, outputs, _ in runs:
        op = ec.prepare(name, **attrs)
        if sum(arg.is_list for arg in op._definition.inputs) > 1 or attrs.get("Tout", ()) is None:
            continue
        exact = infer_outputs(op, list(inputs))
        views = [exact, infer_outputs(op, [symbolic_like(x, None) for x in inputs])]
        views.append(infer_outputs(op, [symbolic_like(x, [None] * x.ndim) for x in inputs]))
        for i, x in enumerate(inputs):
            for shape in (x.shape, [None] * x.ndim, None):
                views.append(infer_outputs(op, [*inputs[:i], symbolic_like(x, shape), *inputs[i + 1 :]]))
        for view in views:
            for abstract, output in zip(view, outputs, strict=True):
                assert abstract.is_compatible_with(output), (name, abstract, output.shape)
                if abstract.ints is not None:
                    assert all(a in (None, b) for a, b in zip(abstract.ints, np.ravel(output), strict=True)), name
        assert "func" in attrs or all(abstract.shape.rank is not None for abstract in exact), name


@each_differentiable_row
def test_warmed_backward_pass_enters_no_python(row):
    function, xs = checks.restricted(row, checks.gradient_dtypes(row)[0], checks.drawn(row))
    with ec.GradientTape(persistent=True) as tape:
        tape.watch(xs)
        ys = function(*xs)
    tape.gradient(ys, xs)
    entered = []
    sys.setprofile(lambda frame, event, _: event == "call" and entered.append(frame.f_code.co_qualname))
    try:
        tape.gradient(ys, xs)
    finally:
        sys.setprofile(None)
    assert entered == []
