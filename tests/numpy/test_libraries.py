"""Gradients through libraries that are written against the Array API."""

import einops.array_api
import pytest

from tests.numpy.checks import X, Y, assert_like_numpy
from tests.scripts import run_script

EINOPS = {
    "rearrange": lambda x, y: einops.array_api.rearrange([x, y], "n a b -> (b n) a"),
    "reduce": lambda x, y: einops.array_api.reduce(x * y, "a b -> b", "max"),
    "mean": lambda x, y: einops.array_api.reduce(x * y, "a b -> a ()", "mean"),
    "repeat": lambda x, y: einops.array_api.repeat(x * y, "a b -> (a 2) b c", c=3),
    "pack": lambda x, y: einops.array_api.pack([x, y[:, 0]], "a *")[0],
    "unpack": lambda x, y: einops.array_api.unpack(x * y, [[2], []], "a *")[0],
}
# SciPy reads its switch when it is first imported, so these get a process of their own.
SCIPY = """
import warnings

import pytest
from scipy import fft, integrate, signal, special, stats

import eagercy as ec
from eagercy.errors import GradientWarning
from tests.numpy.checks import X, Y, assert_like_numpy

warnings.simplefilter("error")
assert_like_numpy(lambda x: special.softmax(x, axis=1), X)
assert_like_numpy(special.xlogy, X, Y)
assert_like_numpy(fft.rfft, X)
assert_like_numpy(integrate.trapezoid, X, Y)
assert_like_numpy(lambda x: stats.skew(x, axis=1), X)
assert_like_numpy(signal.fftconvolve, X, Y)

x = ec.Variable(X)
with ec.GradientTape():
    with pytest.warns(GradientWarning):
        fft.dct(x * 2)
    with pytest.raises(TypeError, match="immutable"):
        special.logsumexp(x * 2)
"""


@pytest.mark.parametrize("name", EINOPS)
def test_einops(name):
    assert_like_numpy(EINOPS[name], X, Y)


def test_scipy(tmp_path, monkeypatch):
    pytest.importorskip("scipy", minversion="1.17")
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    script = tmp_path / "through_scipy.py"
    script.write_text(SCIPY)
    run_script(script, tmp_path)
