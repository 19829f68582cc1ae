"""Which calls of NumPy's functions become ops, which give arrays, and what happens to those that have no op."""

import sys

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import eagercy as ec
from tests.numpy.checks import X, Y
from tests.scripts import ROOT, run_script

FUNCTIONS = {
    "concatenate": lambda x: np.concatenate([x, Y]),
    "where": lambda x: np.where(Y > 0.3, x, 0),
    "dot": lambda x: np.dot(x, Y.T),
    "pinv": np.linalg.pinv,
    "heaviside": lambda x: np.heaviside(x, 0.5),
    "accumulate": np.maximum.accumulate,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_only_a_tracked_or_traced_value_gives_a_tensor(name):
    function, x, variable = FUNCTIONS[name], ec.constant(X), ec.Variable(X)
    results = [function(x), function(variable)]
    with ec.GradientTape() as tape:
        results += [function(x), function(ec.Variable(X, trainable=False)), function(ec.stop_gradient(variable))]
        with tape.stop_recording():
            results.append(function(variable))
        tensors = [function(variable), function(variable * 1)]
    ec.function(lambda: results.append(function(x)) or tensors.append(function(variable)))()
    with ec.device("CPU:0"):
        results.append(function(x))
    assert {type(each) for each in tensors} == {ec.Tensor}
    for result in results:
        assert_array_equal(result, function(X), strict=True)
        assert type(result) is np.ndarray


def test_the_commonest_calls_enter_no_python_function():
    x, mask, calls = ec.constant(X), X > 0.5, []
    with ec.GradientTape() as tape:
        tape.watch(x)

        def run():
            np.dot(x, Y[0]), np.concatenate([x, Y], axis=1), np.concatenate((x, x)), np.where(mask, x, 0.0)

        run()
        sys.setprofile(lambda frame, event, _: calls.append(frame.f_globals["__name__"]) if event == "call" else None)
        try:
            run()
        finally:
            sys.setprofile(None)
    assert [name for name in calls if name.startswith("eagercy")] == []


def test_questions_about_shapes_and_dtypes_get_numpys_answers():
    def ask(x):
        out = np.zeros_like(x)
        out[0] = np.full_like(x, 2)[1]
        assert (np.shape(x), np.size(x, 1), np.iscomplexobj(x), np.result_type(x, 1j)) == ((2, 3), 3, False, complex)
        return np.sum(x * out)

    for gradient in (ec.grad(ask), ec.function(ec.grad(ask))):
        assert gradient(X).tolist() == [[2, 2, 2], [0, 0, 0]]


# The name in the error, and the call.
WITHOUT_OP = [
    ("numpy.histogram", lambda x: np.histogram(x, 2)[1]),
    ("numpy.unique", lambda x: np.unique(x, axis=1)),
    ("numpy.quantile", lambda x: np.quantile(x, 0.4, method="inverted_cdf", weights=Y)),
    ("numpy.sum", lambda x: np.sum(x, 0, None, None, False, 2.0)),
    ("numpy.max", lambda x: np.max(x * 1j).imag),
    ("numpy.pad", lambda x: np.pad(x, 4, "reflect", reflect_type="odd")),
    ("numpy.linalg.qr", lambda x: np.linalg.qr(x, "raw")[1]),
    ("spacing", np.spacing),
    ("frexp", lambda x: np.frexp(x)[0]),
    ("struve", lambda x: scipy.special.struve(1, x)),
    ("subtract.reduce", np.subtract.reduce),
    ("add.reduceat", lambda x: np.add.reduceat(x, [0, 2], 1)),
]


@pytest.mark.parametrize(("name", "function"), WITHOUT_OP)
@pytest.mark.parametrize("wrap", [lambda f: f, ec.function], ids=["eager", "traced"])
def test_with_no_op_the_value_is_right_and_only_a_gradient_across_it_fails(name, function, wrap):
    x, scale, expected = ec.Variable(X), ec.Variable(np.float64(2)), function(X)
    with ec.GradientTape(persistent=True) as tape:
        y = wrap(lambda: function(x) * scale)()
    assert_allclose(y.numpy(), 2 * expected, strict=True)
    assert_allclose(tape.gradient(y, scale), expected.sum())
    pattern = rf"{name} at {__file__}:\d+ has no op.*custom_op.*stop_gradient"
    with pytest.raises(LookupError, match=pattern):
        tape.gradient(y, x)
    with pytest.raises(LookupError, match=pattern):
        ec.jvp(wrap(function), [X], [Y])


def test_results_that_have_no_slope_are_numpys_own_and_silent():
    with ec.GradientTape():
        x = ec.Variable(X)
        assert np.allclose(x, X) is True
        assert_array_equal(np.digitize(x, [0.5]), X > 0.5)
        assert np.array2string(x) == np.array2string(X)
    assert ec.function(lambda x: np.digitize(x, [0.5]))(ec.constant(X)).tolist() == (X > 0.5).tolist()


def test_a_trace_does_not_try_out_a_function_that_writes():
    out = np.zeros((2, 2))
    for write in (lambda x: np.dot(x, Y.T, out), lambda x: np.copyto(out, x[:, :2])):
        with pytest.raises(TypeError):
            ec.function(write)(ec.constant(X))
    assert not out.any()


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda x: np.linalg.cholesky(-x @ x.T), np.linalg.LinAlgError),
        (lambda x: np.linalg.inv(x[:, :2] * 0), np.linalg.LinAlgError),
        (lambda x: np.linalg.det(x), np.linalg.LinAlgError),
        (lambda x: np.sum(x, 2), np.exceptions.AxisError),
        (lambda x: np.dot(x, x), ValueError),
        (lambda x: np.concatenate([x, x.T]), ValueError),
        (lambda x: np.concatenate([x, x], dtype=int), TypeError),
        (lambda x: np.stack([x, Y.astype("f")], casting="no"), TypeError),
        (lambda x: np.where(x > 0, x), ValueError),
        (lambda x: np.choose([-1, 0, 0], x), ValueError),
        (lambda x: np.quantile(x, 1.5), ValueError),
        (lambda x: np.average(x, weights=0 * Y), ZeroDivisionError),
        (lambda x: np.pad(x, 1, "edge", constant_values=2), ValueError),
        (lambda x: np.pad(x, -1), ValueError),
        (lambda x: np.split(x, 2, 1), ValueError),
        (lambda x: np.sort(x, order="name"), ValueError),
    ],
)
def test_a_bad_call_raises_what_it_does_for_arrays(call, error):
    for x in (X, ec.Variable(X)):
        with ec.GradientTape(), pytest.raises(error):
            call(x)


def test_another_array_type_gets_its_turn():
    class Other:
        def __array_function__(self, *call):
            return "other"

    with ec.GradientTape():
        assert np.concatenate([ec.Variable(X), Other()]) == np.dot(ec.constant(X), Other()) == "other"


def test_the_page_of_functions_is_up_to_date(tmp_path):
    pytest.importorskip("numpy", minversion="2.2")
    tool = ROOT / "tools" / "write_numpy_doc.py"
    run_script(tool, tmp_path, "--check")
    (tmp_path / "page.md").write_text((ROOT / "docs" / "numpy-functions.md").read_text().replace("`dot`, ", ""))
    with pytest.raises(AssertionError, match="is stale"):
        run_script(tool, tmp_path, "--check", "page.md")


@pytest.mark.parametrize(
    "function",
    [
        lambda c: np.hstack([c, Y[0]])[0],
        lambda c: np.block([c, Y[0]])[0],
        lambda c: np.append(Y, c)[-1],
        lambda c: np.where(Y > 0, c, Y)[0, 0],
        lambda c: np.polyval([1.0, 0.0], c),
        lambda c: ((ec.constant(Y) > 0) * c)[0, 0],
    ],
)
def test_a_python_float_keeps_its_digits_beside_float64(function):
    for transform in (ec.value_and_grad(function), ec.function(ec.value_and_grad(function))):
        assert [each.item() for each in transform(ec.convert_to_tensor(1e9 + 10))] == [1e9 + 10, 1]
