"""SciPy's ufuncs on tensors. The op table checks each op; this checks the way from the ufunc to it."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import eagercy as ec
from eagercy._ops.scipy_special.ufuncs import has_ops
from tests.ops import checks
from tests.scripts import ROOT, run_script

UFUNCS = {f.__name__: f for f in vars(special._ufuncs).values() if isinstance(f, np.ufunc) and has_ops(f)}
UFUNCS.pop("_lambertw")  # Its inputs are of three kinds, so it has tests of its own.
# The leading inputs that have no derivative.
FIXED = dict.fromkeys(["jv", "yv", "iv", "kv", "ive", "kve", "yn", "kn", "expn", "hyp0f1", "pdtr", "pdtrc"], 1)
FIXED |= {"hyp1f1": 2, "hyperu": 2, "hyp2f1": 3}
X = np.array([0.3, 0.6])
each_ufunc = pytest.mark.parametrize("name", sorted(UFUNCS))


def tracked(function, *arrays):
    tensors = [ec.constant(array) for array in arrays]
    with ec.GradientTape() as tape:
        tape.watch(tensors)
        return function(*tensors)


@each_ufunc
def test_values_are_scipys(name):
    ufunc = UFUNCS[name]
    values = [-2.0, 0.0, 0.4, 1.0, 3.0, np.nan] if ufunc.nin < 4 else [0.4, 0.7]
    grids = np.meshgrid(
        *[
            [0.0, 1.0, 3.0] if name in ("yn", "kn", "expn", "pdtr", "pdtrc") and i == 0 else values
            for i in range(ufunc.nin)
        ]
    )
    for got, expected in zip(checks.as_list(tracked(ufunc, *grids)), checks.as_list(ufunc(*grids)), strict=True):
        assert isinstance(got, ec.Tensor)
        assert_allclose(got.numpy(), expected, rtol=1e-13, strict=True)


@each_ufunc
@pytest.mark.parametrize("wrap", [lambda function: function, ec.function], ids=["eager", "traced"])
def test_derivatives(name, wrap):
    ufunc, fixed = UFUNCS[name], FIXED.get(name, 0)
    last = -X if name == "ndtri_exp" else X
    arrays = [X + 1.5] * (ufunc.nin - fixed - 1) + [last]

    def function(*xs):
        with ec.GradientTape() as tape:  # Without one, the differences would get arrays.
            tape.watch(xs)
            return checks.as_list(ufunc(*range(1, fixed + 1), *xs))

    checks.check_derivatives(function, list(map(ec.constant, arrays)), 2, 1e-6, np.random.default_rng(0), wrap)


@pytest.mark.parametrize("name", [name for name, ufunc in sorted(UFUNCS.items()) if "D" in "".join(ufunc.types)])
def test_complex_input_gets_scipys_value_or_is_left_to_scipy(name):
    ufunc = UFUNCS[name]
    arrays = [X + 1] * ufunc.nin
    at = 0 if name == "_zeta" else ufunc.nin - 1
    arrays[at] = X + 1 - 0.7j
    traced = ec.function(ufunc)
    if name in FIXED or "zeta" in name:
        with pytest.raises(LookupError):
            ec.grad(lambda z: abs(ufunc(*arrays[:at], z, *arrays[at + 1 :])).sum())(ec.constant(arrays[at]))
    else:
        assert_allclose(traced(*map(ec.constant, arrays)), ufunc(*arrays), rtol=1e-13)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_the_result_has_the_tensors_dtype(dtype):
    for function in (
        special.gammaln,
        special.erfcx,
        lambda x: special.jv([0, 1], x),
        lambda x: special.betainc(2, 0.5, x),
    ):
        assert tracked(function, X.astype(dtype)).dtype == dtype


def test_integers_variables_and_the_ufuncs_options():
    v = ec.Variable(X)
    assert_allclose(ec.function(special.gamma)(ec.constant([3, 5])).numpy(), [2.0, 24.0], strict=True)
    with ec.GradientTape(persistent=True) as tape:
        outer, masked = special.beta.outer(v, [1.0, 1.0, 1.0]), special.logit(v, where=[True, False])
        orders = special.iv(ec.constant([0, 0]), v)
    assert_allclose(tape.gradient(outer, v), -3 / X**2)
    assert_allclose(tape.gradient(masked, v), [1 / 0.21, 0])
    assert_allclose(tape.gradient(orders, v), special.i1(X))
    assert_allclose(tracked(special.beta, X.astype("float32"), X), special.beta(X.astype("float32"), X), strict=True)
    assert_allclose(tracked(lambda y: special.xlogy(2j, y), X), 2j * np.log(X), strict=True)
    ec.check_gradients(ec.function(lambda x: special.beta(x, [x[1], 2.0])), [ec.constant(X)])
    assert type(special.gammaln(ec.constant(X))) is np.ndarray


@pytest.mark.parametrize("k", [0, -1, [1, 2]])
def test_lambertw(k):
    z = np.array([-0.2, 3.0])
    assert_allclose(tracked(lambda z: special.lambertw(z, k), z), special.lambertw(z, k), strict=True)
    ec.check_gradients(ec.function(lambda z: special.lambertw(z, k, 1e-14).real), [ec.constant(z)])


def test_python_floats_keep_their_digits():
    slope = ec.grad(lambda x: special.gammainc(0.1, x))(0.7) * ec.constant(1.0, "float64")
    assert float(slope) == pytest.approx(0.7**-0.9 * np.exp(-0.7) / special.gamma(0.1), rel=1e-14)


def test_zeta_takes_one_argument_or_two():
    s = ec.constant(2.0, "float64")
    assert [float(ec.grad(f)(s)) for f in (special.zeta, lambda s: special.zeta(s, 1))] == [
        pytest.approx(-0.9375482543158)
    ] * 2


@pytest.mark.parametrize("wrap", [lambda function: function, ec.function], ids=["eager", "traced"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_bessel_order_is_an_error_only_if_its_derivative_is_wanted(wrap, dtype):
    v, x = ec.constant(1.0, dtype), ec.constant(2.0, dtype)
    bessel = wrap(lambda v, x: special.kv(v, x))
    with ec.GradientTape(persistent=True) as tape, ec.autodiff.ForwardAccumulator(v, v) as accumulator:
        tape.watch([v, x])
        y, other = bessel(v, x), v * x
    assert float(tape.gradient(y, x)) == pytest.approx(special.kvp(1, 2))
    assert float(accumulator.jvp(other)) == 2
    wanted = [
        lambda: tape.gradient(y, v),
        lambda: accumulator.jvp(y),
        lambda: wrap(ec.grad(bessel))(v, x),
        lambda: ec.grad(ec.grad(bessel, 1))(v, x),
    ]
    for call in wanted:
        with pytest.raises(LookupError, match="order of kv"):
            call()


def test_scipys_error_state_is_obeyed():
    with special.errstate(all="raise"), pytest.raises(special.SpecialFunctionError):
        ec.math.igamma(-1.0, ec.ones([50_000]))


def test_a_large_input_matches_small_ones():
    a = np.linspace(0.1, 50, 40_000)
    slope = ec.grad(lambda a: ec.math.betainc(a, 3.0, 0.7).sum())
    assert_allclose(slope(a)[::4000], slope(a[::4000]), rtol=1e-15)


def test_a_programs_own_op_wins(tmp_path):
    script = tmp_path / "own.py"
    script.write_text("""
import scipy.special
import eagercy as ec

own = ec.custom_op(lambda a, x: 7 * x, name="Igamma")
ec.register_ufunc(scipy.special.gammainc, own)
x = ec.constant(2.0)
slope = lambda f: round(float(ec.grad(lambda x: f(1.0, x))(x)), 3)
print(slope(scipy.special.gammainc), slope(ec.raw_ops.Igamma), slope(ec.math.igamma))
ec.register_ufunc(scipy.special.gammainc, None)
print(slope(scipy.special.gammainc))
""")
    assert run_script(script, tmp_path).split() == ["7.0", "7.0", "0.135", "0.135"]


def test_scipy_is_needed_only_to_run_one_of_its_functions(tmp_path):
    script = tmp_path / "without.py"
    script.write_text("""
import sys
import numpy as np
import eagercy as ec

ec.list_ops(), ec.math.special.bessel_j0, np.sin(ec.ones([])), np.spacing(ec.ones([])), ec.math.lbeta([1.0, 2.0])
assert "scipy" not in sys.modules
sys.modules["scipy"] = None
try:
    ec.math.igamma(1.0, 1.0)
except ImportError as error:
    print(error)
""")
    assert ".[scipy]" in run_script(script, tmp_path)


def test_the_manual_lists_each_ufunc():
    page = (ROOT / "docs" / "math.md").read_text(encoding="utf-8")
    table = page[page.index("| Family") : page.index("To add another")]
    listed = {getattr(special, name).__name__ for name in re.findall(r"`(\w+)`", table)}
    assert listed == UFUNCS.keys() - {"_zeta", "_riemann_zeta"} | {"zeta", "lambertw"}
