"""Each call in the table against NumPy: values, dtypes, both modes, second order, and traced."""

import inspect
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import eagercy as ec
from eagercy._numpy.functions import FUNCTIONS, on_tensors
from tests.numpy.table import CALLS, CONSTANTS, INPUTS

pytestmark = pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.4.0", reason="the table has newer arguments")
STEP = 1e-6
# While tracing there are no values by which to choose a real dtype, or NumPy's order and signs.
DEPENDS_ON_VALUES = re.compile(r"real_if_close|emath|partition|eigvals\(m \+|eigh\(m, 'U'")


def leaves(value):
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, list | tuple) else [value]


class Call:
    """An expression as a function of the inputs that it names, and a real loss that weighs all of its results."""

    def __init__(self, text, dtype=np.float64):
        self.text = text
        self.names = [name for name in INPUTS if re.search(rf"(?<![\w.']){name}(?![\w'])", text)]
        self.arrays = [INPUTS[name].astype(dtype) for name in self.names]
        self.tensors = [ec.constant(each) for each in self.arrays]
        self.expected = self(self.arrays)
        rng = np.random.default_rng(0)
        self.directions = [rng.normal(size=each.shape) for each in self.arrays]
        self.weights = [rng.normal(size=np.shape(each)) * (1 + 2j) for each in leaves(self.expected)]

    def __call__(self, values):
        return eval(self.text, CONSTANTS | dict(zip(self.names, values, strict=True)))

    def loss(self, values):
        total = 0 * values[0].sum()
        for result, expected, weight in zip(leaves(self(values)), leaves(self.expected), self.weights, strict=True):
            if np.asarray(expected).dtype.kind in "fc":
                total = (
                    total
                    + (result * (weight if np.iscomplexobj(expected) else weight.real)).real[~np.isnan(expected)].sum()
                )
        return total

    def slope(self, function):
        """Central differences, in the directions."""
        ends = [function([a + h * d for a, d in zip(self.arrays, self.directions, strict=True)]) for h in (STEP, -STEP)]
        return [(np.asarray(a) - np.asarray(b)) / (2 * STEP) for a, b in zip(*map(leaves, ends), strict=True)]

    def along(self, gradients):
        return sum((ec.convert_to_tensor(g) * d).sum() for g, d in zip(gradients, self.directions, strict=True))

    def assert_values(self, results, tolerance):
        assert len(leaves(results)) == len(leaves(self.expected))
        for result, expected in zip(leaves(results), leaves(self.expected), strict=True):
            result = result.numpy() if isinstance(result, ec.Tensor) else result
            assert_allclose(result, expected, rtol=tolerance, atol=tolerance, strict=True)


@pytest.mark.parametrize("text", CALLS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-11), (np.float32, 2e-4)])
def test_values_and_dtypes(text, dtype, tolerance):
    call = Call(text, dtype)
    with ec.GradientTape():
        results = call([ec.Variable(each) for each in call.arrays])
    call.assert_values(results, tolerance)
    if isinstance(call.expected, list | tuple):
        assert isinstance(results, list) == isinstance(call.expected, list)
        assert getattr(results, "_fields", None) == getattr(call.expected, "_fields", None)


@pytest.mark.parametrize("text", CALLS)
def test_derivatives(text):
    call, gradient = Call(text), ec.grad(Call(text).loss)
    directions = [ec.constant(each) for each in call.directions]
    [slope] = call.slope(call.loss)
    assert_allclose(call.along(gradient(call.tensors)), slope, rtol=1e-5, atol=1e-7)
    assert_allclose(ec.jvp(call.loss, [call.tensors], [directions])[1], slope, rtol=1e-5, atol=1e-7)
    curvatures = call.slope(gradient)
    reverse = ec.grad(lambda values: call.along(gradient(values)))(call.tensors)
    forward = ec.jvp(gradient, [call.tensors], [directions])[1]
    for found in (reverse, forward):
        for result, expected in zip(found, curvatures, strict=True):
            assert_allclose(ec.convert_to_tensor(result), expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("text", [text for text in CALLS if not DEPENDS_ON_VALUES.search(text)])
def test_traced(text):
    call = Call(text)
    call.assert_values(ec.function(call.__call__)(call.tensors), 1e-11)
    expected = call.along(ec.grad(call.loss)(call.tensors))
    for gradient in (ec.function(ec.grad(call.loss)), ec.grad(ec.function(call.loss))):
        assert_allclose(call.along(gradient(call.tensors)), expected, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("text", [text for text in CALLS if not DEPENDS_ON_VALUES.search(text)])
def test_traced_with_unknown_sizes_is_right_or_refused(text):
    call = Call(text)
    specs = [ec.TensorSpec([None] * each.ndim, each.dtype) for each in call.tensors]
    try:
        results = ec.function(lambda *values: call(values)).get_concrete_function(*specs)(*call.tensors)
    except (TypeError, ec.errors.InvalidArgumentError) as error:
        message = str(error)
    else:
        return call.assert_values(results, 1e-11)
    # NumPy's dispatcher iterates some arguments, and einsum stretches only an axis that is known to have size 1.
    assert re.search("known|has no op|dispatcher", message) or "[:1]" in text


def test_the_table_has_every_function():
    text = " ".join(CALLS).replace("la.", "np.linalg.").replace("np.emath", "np.lib.scimath")
    names = [f"{each.__module__}.{each.__name__}(".replace("numpy", "np") for each in filter(on_tensors, FUNCTIONS)]
    assert [name for name in names if name not in text] == []


@pytest.mark.parametrize(
    "original",
    [f for f in filter(on_tensors, FUNCTIONS) if f not in (np.array, np.asarray)],
    ids=lambda each: each.__name__,
)
def test_a_position_means_what_it_does_to_numpy(original):
    theirs, ours = (
        [p for p in inspect.signature(each).parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
        for each in (original, on_tensors(original))
    )
    for expected, found in zip(theirs, ours, strict=False):
        assert expected.kind is expected.POSITIONAL_ONLY or found.name == expected.name
