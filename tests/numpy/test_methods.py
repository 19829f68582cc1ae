import numpy as np
import pytest
from numpy.testing import assert_allclose

import eagercy as ec
from tests.ops.checks import check_derivatives
from tests.scripts import run_script

X = np.random.default_rng(0).uniform(-2, 2, (2, 3, 4))
SMOOTH = """x.T; x.mT; x.real; x.imag; x.conj(); x.copy(); x.reshape(4, -1); x.reshape((6, 4), order='F')
x.ravel(); x.flatten('F'); x.transpose(); x.transpose(1, 2, 0); x.swapaxes(0, -1); x[:1, :1].squeeze(0); x.squeeze(())
x.repeat(2, 1); x.take([-1, 0]); x.sum(); x.prod(0); x.mean((0, 2), keepdims=True); x.var(1, ddof=1); x.std(ddof=1)
x.max(-1); x.min(); x.cumsum(); x.cumprod(1); x.clip(0); x.clip(max=1); x.dot(x[0, 0]); x.dot(x.mT); x[0, 0].dot(x.mT)
x.dot(x[0, 0, 0]); np.sum(x); np.mean(x, axis=0); np.reshape(x, [-1]); np.transpose(x); np.squeeze(x[:1]); np.std(x)
np.var(x, 0); np.max(x, 1); np.prod(x, 1); np.cumsum(x, 1); np.clip(x, 0, 1); np.moveaxis(x, 0, 2); np.take(x, [1], 1)
np.real(x); np.repeat(x, 2); np.swapaxes(x, 0, 1)"""
STEPPED = """x.any(); x.all(1); x.argmax(); x.argmin(1, keepdims=True); x.argmax(keepdims=True); x.round(); x.round(1)
(x * 25).round(-1); x.astype(int); x.astype(float); x.astype('float32'); (x > 0).sum(); (x > 0).mean(0); (x > 0).max(0)
np.any(x, 0); np.argmax(x, 1); np.round(x, 2); x.astype(bool).all()"""
LAZY = """
import pickle
import sys

import numpy as np

import eagercy as ec


class Doubled(ec.Variable):
    def sum(self):
        return 2 * super().sum()


assert "eagercy._numpy.reductions" not in sys.modules
assert Doubled([1.0, 2.0]).sum() == 6
assert type(np.concatenate([ec.constant([1.0])])) is np.ndarray
assert "eagercy._numpy.functions" not in sys.modules
saved = pickle.dumps(ec.Tensor.mean)
assert pickle.loads(saved) is ec.Tensor.mean and b"_numpy" not in saved
"""


def expressions(text):
    return text.replace("\n", "; ").split("; ")


@pytest.mark.parametrize("text", expressions(SMOOTH) + expressions(STEPPED))
def test_values_and_dtypes_are_numpys(text):
    for array, wrap in [(X, ec.constant), (X.astype(np.float32), ec.Variable), (X.astype(np.int32), ec.constant)]:
        result, expected = (eval(text, {"np": np, "x": x}) for x in (wrap(array), array))
        assert isinstance(result, ec.Tensor)
        assert_allclose(np.asarray(result), np.asarray(expected), rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize("text", [text for text in expressions(SMOOTH) if text != "x.imag"])
def test_results_stay_on_the_tape(text):
    def function(x):
        return [eval(text, {"np": np, "x": x})]

    check_derivatives(function, [ec.constant(X)], 1, 1e-5, np.random.default_rng(0), lambda f: f)


def test_complex_members():
    z = ec.constant([1 + 2j])
    assert (z.real.item(), z.imag.item(), z.conjugate().item()) == (1, 2, 1 - 2j)


def test_out_is_refused():
    with pytest.raises(TypeError, match="immutable"):
        np.sum(ec.constant(X), out=np.zeros(()))


def test_members_load_on_first_use_and_pickle_by_public_names(tmp_path):
    script = tmp_path / "lazy.py"
    script.write_text(LAZY)
    run_script(script, tmp_path)
