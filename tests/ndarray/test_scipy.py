"""The replacements of SciPy's functions give SciPy's values, and derivatives that agree with differences."""

import re

import numpy as np
import pytest
import scipy.fft
import scipy.linalg
import scipy.signal
import scipy.sparse
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose

import eagercy as ec
import eagercy.numpy as enp
from eagercy._ndarray.replacements import replacement
from eagercy._ndarray.scipy.distributions import CONTINUOUS, DISCRETE
from eagercy._numpy.functions import FUNCTIONS
from tests.scripts import run_script

RNG = np.random.default_rng(0)
P, V = RNG.uniform(0.2, 1, 30), RNG.uniform(-1, 1, 30)
SPARSE = scipy.sparse.coo_array(([1.0, 2.0, 3.0, 4.0], ([0, 2, 2, 2], [1, 0, 2, 2])), shape=(4, 3))
MODULES = {"sp": scipy.special, "la": scipy.linalg, "fft": scipy.fft, "sg": scipy.signal, "st": scipy.stats}

# Each line has a function and its lists of arguments. Every name in `inputs` depends on the parameters.
TABLE = """
sp.logsumexp: v | M, 0 | M, (0, 1), keepdims=True | s | M, 1, M - 0.1 | v, b=[1, 0, 2] | C, 0 | [s, 2 * s]
sp.logsumexp: v, b=v - 0.9, return_sign=True | 1000 * v, b=[0, 1, 0] | v - [0, np.inf, 0]
sp.softmax: v | M | M, 0 | T, (0, 2)
sp.log_softmax: 100 * v | M, axis=-1 | T
sp.polygamma: 1, v | [0, 1, 2], v | 2, s
sp.multigammaln: v + 1, 3 | s, 1
sp.factorial: 3 * v | v - 2
sp.comb: 5 + v, 2 | 4, 3 * v | v, 2
sp.perm: 5 + v, 2
sp.zeta: 1 + v | 2, v
sp.lambertw: v | -0.3 * v, -1
sp.spherical_jn: 2, 9 * v | [0, 1, 2], v - 0.6 | [0, 1, 2], v, True | 1, v - v[0]
sp.spherical_yn: 2, 3 * v | [0, 1, 2], -v | [0, 1, 2], v, derivative=True
sp.spherical_in: [0, 1, 2], v - 0.6 | [0, 1, 2], v, True
sp.spherical_kn: [0, 1, 2], v | [0, 1, 2], v, True
la.solve: A, v | A, A.T | A, v, transposed=True | C, v | A, v, assume_a='sym' | A, v, True, assume_a='pos'
la.solve: C, v, assume_a='her' | C, v, assume_a='sym' | A, v, assume_a='lower triangular' | A, v, assume_a='diagonal'
la.solve: A, v, assume_a='tridiagonal' | A, v, assume_a='upper triangular' | A, [1, 2, 3] | s, 2.0
la.inv: A | C
la.det: A | C
la.solve_triangular: A, v | A, A, lower=True | C, v, 'C' | C, v, 1, True | A, v, unit_diagonal=True
la.cholesky: A | A, lower=True | C @ C.conj().T
la.cho_factor: A | A, lower=True
la.cho_solve: (A, True), v | (A, False), A | (np.triu(C @ C.conj().T).real, False), C[0]
la.lu_factor: A[::-1] | M[:, :2]
la.lu: A[[1, 2, 0]] | A[[1, 2, 0]], permute_l=True | A[[1, 2, 0]], p_indices=True
la.lu_solve: (A, [2, 2, 2]), v | (A, [1, 2, 2]), A, 1 | (C, [2, 1, 2]), v, 2
la.solve_banded: (1, 1), B, w | (0, 2), B[[0, 2, 1]], B.T | (2, 0), B[[1, 0, 2]] * (1 + 1j * s), w
la.solveh_banded: B[:2], w | B[[1, 0, 2]], w, lower=True
la.solve_sylvester: A, A[:2, :2], M.T | C, A + 0j, C
la.solve_continuous_lyapunov: A, A.T
la.solve_discrete_lyapunov: A / 9, A | C / 9, C
la.solve_toeplitz: A[0], v | (A[0], v), A
la.norm: v | A, 1 | M, axis=0 | v, 3
la.pinv: M | M, return_rank=True | A, atol=3.5
la.pinvh: A | A, lower=False
la.lstsq: M.T, v | M.T, A | M, v[:2]
la.eigh: A | A, lower=False | C | A, A @ A.T | A, subset_by_index=[1, 2] | A, eigvals_only=True
la.eigvalsh: A | A, A @ A.T
la.eig: A + A.T
la.eigvals: A
la.svd: A | M, full_matrices=False | M, compute_uv=False
la.svdvals: M
la.qr: A | M.T, mode='economic' | A, mode='r'
la.expm: A / 3 | C / 3
la.sqrtm: A | A + A.T - np.diag([0, 9, 0]) + 0.1j
la.cosm: A / 3 | C / 3
la.sinm: A / 3
la.coshm: A / 3
la.sinhm: A / 3
la.block_diag: A, v, s, [[1, 2]]
la.toeplitz: v | v, w | C[0]
la.hankel: v | w, v
la.circulant: w
la.khatri_rao: A, M
fft.fft: w | M, 5, 0, 'ortho'
fft.ifft: C | w, norm='forward'
fft.rfft: w | w, 8, workers=1
fft.irfft: C[0] | C, 5, 0
fft.hfft: C[0]
fft.ihfft: w
fft.fftn: T | T, (3, 3)
fft.ifftn: T, axes=1
fft.rfftn: T
fft.irfftn: C | C, (3, 5)
fft.fft2: T
fft.ifft2: C
fft.rfft2: M, (3, 4)
fft.irfft2: C
fft.fftshift: w
fft.ifftshift: M, 1
fft.dct: w | w, 1 | w, 3 | w, 4 | w, 1, norm='ortho' | w, 2, 7, norm='ortho' | w, 3, 4, norm='ortho' | C, axis=0
fft.dst: w | w, 1 | w, 3 | w, 4, norm='forward' | w, 2, norm='ortho' | w, 3, orthogonalize=True
fft.idct: w | w, 1 | w, 3, norm='forward' | w, norm='ortho'
fft.idst: w | w, 1, norm='ortho' | w, 4
fft.dctn: T | M, 2, (3, 2), norm='ortho'
fft.idctn: T, axes=(0, 2)
fft.dstn: M
fft.idstn: M, 3
sg.convolve: w, v | v, w, 'same' | w, v[:2], 'same' | v, w, 'valid' | B, M | B, M, 'same' | T, T | C, M | w, [1, 2]
sg.convolve: w, v, method='fft' | s, s | T[None], T[None], 'valid'
sg.correlate: w, v | w, v[:2], 'same' | v[:2], w, 'same' | v, w, 'valid' | B, M, 'valid' | M, C
sg.fftconvolve: w, v | B, M, 'same' | M, B, 'valid' | A, B, axes=1 | A, v[None], 'valid', 1 | v[None], A, 'same' | C, A
sg.oaconvolve: w, v, 'same'
sg.convolve2d: B, M | B, M, 'same' | B, M, 'same', 'wrap' | B, M, boundary='symm' | M, B, 'valid' | B, M, fillvalue=2
sg.correlate2d: B, M | B, M, 'same' | B, M[:, :2], 'same', 'symm' | B, M, 'valid' | M, B, 'valid' | M, B, 'same' | B, C
sg.lfilter: v, [2, 0.5], w | [1], A[0], w | v, 2, w | v[:2], A[0], B, 0 | v, A[0, :2], w, zi=v[1:] | v, C[0], B
sg.lfilter: [s], [1, -s], B, zi=v[:, None]
SPARSE.__matmul__: v | A | C | [s, 1, 2]
SPARSE.tocsr().dot: v
SPARSE.tocsc().__rmatmul__: w[:4] | B[:, :4]
scipy.sparse.csr_matrix(SPARSE).__mul__: v | A
st.norm.logpdf: v, loc=s, scale=M | x=[s, 1] | 40 * v
st.norm.logcdf: -40 * v
st.norm.std: s, v
st.norm(0.5, 2).cdf: v
st.gamma(2, scale=3).logpdf: v
st.poisson(2).logpmf: np.floor(5 * v)
st.t.logpdf: v, np.inf
st.genpareto.logpdf: v, s - 0.5 - (P[0] - 0.5)
st.poisson.pmf: [0, 1, 2], s
st.multivariate_normal.logpdf: v, w[:3], A | M, v, A | M, cov=A | v, v / 2, s | M, v, w[:3] | v, s, s | T, v, A
st.multivariate_normal.pdf: M, v, A
st.multivariate_normal([1, 2, 3], np.eye(3) + 0.5).logpdf: M
st.multivariate_t.logpdf: M, v, A, 3 * s | v, shape=A
st.multivariate_t.pdf: v, w[:3], A
st.dirichlet.logpdf: v / v.sum(), w[:3] | v[:2] / 3, w[:3] | M / M.sum(0), v[:2]
st.dirichlet([1, 2, 3]).pdf: v / v.sum()
st.multinomial.logpmf: [[1, 2, 0], [1, 1, 2]], 3, [s / 2, 0.25, 0.75 - s / 2]
"""
CALLS = [
    (line.split(": ")[0], arguments)
    for line in TABLE.strip().splitlines()
    for arguments in line.split(": ")[1].split(" | ")
]
SHAPES = {
    "truncnorm": "-s, 2 + v[1]",
    "genpareto": "v[:, None] - 0.9",
    "genextreme": "v[:, None] - 0.6",
    "bernoulli": "s",
    "geom": "s",
    "binom": "3, s",
    "nbinom": "2 + v[1], s",
    "betabinom": "3, s, 2 * v[1]",
}


def distribution_calls(name):
    own = (CONTINUOUS | DISCRETE)[name]
    shapes = SHAPES.get(name) or ", ".join(["1 + s", "3 * v[1]"][: getattr(scipy.stats, name).numargs])
    rest = f"{shapes}, " * bool(shapes) + ("loc=1" if name in DISCRETE else "loc=v[0] - 0.5, scale=1 + v[2]")
    points = "[-1, 1, 1.5, 2, 3, 4, 5]" if name in DISCRETE else "w * [-9, -1, 0.7, 2, 6]"
    methods = ["pmf", "logpmf"] if name in DISCRETE else ["pdf", "logpdf"]
    methods += ["cdf", "sf", "logcdf", "logsf"] * bool(own.cdf)
    calls = [(method, f"{points}, {rest}") for method in methods]
    calls += [(method, f"np.append(w / 1.1, [0, 1, 2]), {rest}") for method in ["ppf", "isf"] * bool(own.ppf)]
    calls += [(method, rest) for method in ["mean", "var"] * bool(own.mean)]
    return [(f"st.{name}.{method}", arguments) for method, arguments in calls]


def inputs(p):
    A = p[:9].reshape(3, 3) + np.diag([2.0, 3.0, 4.0])
    return {
        "s": p[0],
        "v": p[9:12],
        "w": p[12:17],
        "M": p[17:23].reshape(2, 3),
        "T": p[18:30].reshape(2, 2, 3),
        "A": A,
        "C": A + 1j * p[21:].reshape(3, 3),
        "B": p[15:].reshape(3, 5) + np.array([[0.0], [5.0], [0.0]]),
    }


class Call:
    def __init__(self, function, arguments):
        self.names = {"np": np, "scipy": scipy, "SPARSE": SPARSE, "P": P, **MODULES}
        self.function, self.code = eval(function, self.names), compile(f"f({arguments})", function, "eval")

    def results(self, function, p):
        found = eval(self.code, self.names | inputs(p) | {"f": function})
        return found if isinstance(found, tuple) else (found,)

    def total(self, xp, function, p):
        flat = xp.concatenate([xp.ravel(xp.asarray(each, complex)) for each in self.results(function, p)])
        flat = xp.where(xp.isfinite(flat), flat, 0)
        return xp.sum(flat * np.exp(1j * np.arange(flat.size))).real

    def ours(self, p):
        return ec.convert_to_tensor(self.total(enp, replacement(self.function), enp.asarray(p)))

    def check(self):
        with ec.GradientTape() as tape:
            tape.watch(p := ec.constant(P))
            found = self.results(replacement(self.function), enp.asarray(p))
        with np.errstate(all="ignore"):
            for ours, theirs in zip(found, self.results(self.function, P), strict=True):
                assert_allclose(np.asarray(ours), np.asarray(theirs), rtol=1e-9, atol=1e-12, strict=True)
            ahead, behind = (self.total(np, self.function, P + step * V) for step in (1e-6, -1e-6))
        assert_allclose(np.dot(ec.grad(self.ours)(P), V), (ahead - behind) / 2e-6, rtol=2e-5, atol=1e-7)


@pytest.mark.parametrize(("function", "arguments"), CALLS)
def test_values_and_gradients(function, arguments):
    Call(function, arguments).check()


@pytest.mark.parametrize("name", CONTINUOUS | DISCRETE)
def test_distributions(name):
    for function, arguments in distribution_calls(name):
        print(function, arguments)
        Call(function, arguments).check()


def test_the_table_has_every_function():
    tested = {Call(*call).function for call in CALLS}
    assert all(map(replacement, tested))
    theirs = [each for each in FUNCTIONS if getattr(each, "__module__", "").startswith("scipy.")]
    assert len(theirs) > 80
    assert [each.__name__ for each in theirs if each not in tested] == []


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        ("sp.logsumexp", "M, 1, M - 0.1"),
        ("la.cho_solve", "(A, True), v"),
        ("la.lu_factor", "A[::-1]"),
        ("la.solve_banded", "(1, 1), B, w"),
        ("la.solve_sylvester", "A, A[:2, :2], M.T"),
        ("la.solve_discrete_lyapunov", "A / 9, A"),
        ("la.block_diag", "A, v, s"),
        ("fft.dct", "w"),
        ("sg.convolve2d", "B, M, 'same', 'wrap'"),
        ("sg.lfilter", "v, A[0, :2], w, zi=v[1:]"),
        ("SPARSE.__matmul__", "A"),
        ("st.gamma.logpdf", "w - 0.5, 1 + s, scale=v[0]"),
        ("st.multivariate_normal.logpdf", "M, v, A"),
    ],
)
def test_every_transform(function, arguments):
    f = Call(function, arguments).ours
    gradient = ec.grad(f)
    expected = gradient(P)
    assert_allclose(ec.jvp(f, [P], [V])[1], np.dot(expected, V), rtol=1e-9)
    curvature = (gradient(P + 1e-6 * V) - gradient(P - 1e-6 * V)) / 2e-6
    assert_allclose(ec.jvp(gradient, [P], [V])[1], curvature, rtol=1e-5, atol=1e-6)
    assert_allclose(ec.function(gradient)(ec.constant(P)), expected, rtol=1e-9, atol=1e-12)
    assert_allclose(ec.vmap(gradient)(np.stack([P + 0.01, P]))[1], expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("family", ["gamma", "multivariate_normal"])
def test_a_distribution_frozen_with_tracked_parameters(family):
    def f(p, find=replacement):
        frozen = find(getattr(scipy.stats, family))(p[0], p[1])
        return (find(frozen.logpdf) or frozen.logpdf)(2.5)

    ahead, behind = (f(P + step * V, lambda each: each) for step in (1e-6, -1e-6))
    assert_allclose(np.dot(ec.grad(lambda p: f(enp.asarray(p)))(P), V), (ahead - behind) / 2e-6, rtol=1e-6)


def test_an_array_times_a_sparse_matrix():
    assert_allclose(ec.grad(lambda p: (enp.asarray(p) @ SPARSE).sum())(P[:4]), SPARSE.sum(1))


@pytest.mark.parametrize(
    ("function", "arguments"),
    [("la.eig", "A, A.T"), ("st.rice(1).pdf", "v"), ("st.vonmises.cdf", "v, 1"), ("la.qr", "A, pivoting=True")],
)
def test_a_call_with_no_ops_has_scipys_value_and_refuses_a_gradient(function, arguments):
    call = Call(function, arguments)
    value, pullback = ec.vjp(call.ours, P)
    assert_allclose(value, call.total(np, call.function, P))
    with pytest.raises(LookupError, match="has no op"):
        pullback(1.0)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        ("la.cholesky", "-A"),
        ("la.solve", "A, w"),
        ("la.solve", "-A, v, assume_a='pos'"),
        ("sg.convolve", "v, M"),
        ("st.dirichlet.pdf", "v, v"),
        ("st.gamma.pdf", "v"),
        ("SPARSE.dot", "w"),
    ],
)
def test_bad_arguments_raise_what_scipy_does(function, arguments):
    call = Call(function, arguments)
    with pytest.raises((ValueError, TypeError)) as caught:
        call.results(call.function, P)
    with pytest.raises(caught.type):
        ec.grad(call.ours)(P)


def test_scipy_overwrites_no_memory_that_copies_share():
    b = enp.arange(20.0)
    replacement(scipy.linalg.cho_solve)((2 * np.eye(20), True), b.copy(), overwrite_b=True)
    assert b.tolist() == list(range(20))


def test_ufuncs_take_arrays_again_and_again():
    for _ in range(2):  # The first call is answered in Python, and later ones in C.
        value, slope = ec.value_and_grad(lambda p: scipy.special.xlogy(2, scipy.special.expit(enp.array(p))).sum())(P)
        assert_allclose(value, 2 * scipy.special.log_expit(P).sum())
        assert_allclose(slope, 2 * scipy.special.expit(-P))
        assert scipy.special.gammaln(enp.array([3, 4])).tolist() == scipy.special.gammaln([3, 4]).tolist()


def test_invalid_parameters_give_nan():
    value, slope = ec.value_and_grad(lambda s: replacement(scipy.stats.norm.cdf)(1, 0, enp.asarray(s)))(-P[0])
    assert np.isnan(value) and np.isnan(slope)


def test_a_subclass_of_a_distribution_is_not_mistaken_for_it():
    class Other(type(scipy.stats.norm)):
        def _pdf(self, x):
            return np.exp(-abs(x)) / 2

    assert replacement(Other().pdf) is None


def test_scipy_is_imported_only_when_it_is_met_and_takes_our_arrays_through_the_array_api(tmp_path):
    pytest.importorskip("numpy", "2.1", "SciPy needs a newer version of the Array API than NumPy 2.0 has")
    script = tmp_path / "lazy.py"
    script.write_text("""
import os, sys
import numpy as np
import eagercy as ec
import eagercy.numpy as enp
from eagercy._ndarray.replacements import replacement

replacement(np.sum), replacement(len), enp.sin(enp.zeros(2))
assert not any(name.startswith("scipy") for name in sys.modules)
os.environ["SCIPY_ARRAY_API"] = "1"
import scipy.integrate, scipy.special

p = np.array([0.3, 0.5, 2.0])
print(*ec.grad(lambda x: scipy.special.logsumexp(enp.asarray(x)))(p).numpy() - scipy.special.softmax(p))
areas = lambda x: scipy.integrate.cumulative_trapezoid(enp.asarray(x), initial=0).sum()
print(*ec.grad(areas)(p).numpy() - [1, 1.5, 0.5])
assert replacement(scipy.special.softmax) and "scipy.stats" not in sys.modules
""")
    assert_allclose(list(map(float, re.split(r"\s+", run_script(script, tmp_path).strip()))), np.zeros(6), atol=1e-15)


def test_distributions_of_one_class_keep_their_own_bounds():
    def on_a_line(kappa):
        return scipy.stats.vonmises_line.pdf(4.0, kappa) + scipy.stats.vonmises_line(kappa).pdf(-4.0)

    def cut(loc):
        return type(scipy.stats.norm)(a=0, name="cut").pdf(-1.0, loc)

    assert_allclose(ec.value_and_grad(ec.differentiable(on_a_line))(np.float64(1)), 0)
    with pytest.raises(LookupError, match="no formulas"):
        ec.grad(ec.differentiable(cut))(np.float64(0))


EDGES = [("poisson", (), 0), ("geom", (), 1), ("nbinom", (3,), 1)]
EDGES += [(name, shapes, edge) for name, shapes in [("binom", (3,)), ("bernoulli", ())] for edge in (0, 1)]


def check_from_one_side(f, edge):
    step = -1e-4 if edge else 1e-4
    with np.errstate(divide="ignore"):
        a, b, c, d = (f(edge + i * step) for i in range(4))
    slope, x = ec.jacfwd(ec.differentiable(f)), np.float64(edge)
    assert_allclose(slope(x), (4 * b - 3 * a - c) / (2 * step), atol=1e-4)
    assert_allclose(ec.jacrev(ec.differentiable(f))(x), slope(x), atol=1e-12)
    assert_allclose(ec.jacrev(slope)(x), (2 * a - 5 * b + 4 * c - d) / step**2, atol=1e-3)


@pytest.mark.parametrize("method", ["pmf", "cdf", "sf"])
@pytest.mark.parametrize(("name", "shapes", "edge"), EDGES)
def test_slopes_at_the_edge_of_a_parameters_range(name, shapes, edge, method):
    function = getattr(getattr(scipy.stats, name), method)
    check_from_one_side(lambda p: function(np.arange(-1, 5), *shapes, p), edge)


def test_slopes_of_other_densities_at_an_edge():
    check_from_one_side(lambda kappa: scipy.stats.vonmises.pdf(1.0, kappa), 0)
    check_from_one_side(lambda p: scipy.stats.multinomial.pmf([[0, 3], [1, 2], [2, 1]], 3, [p, 1 - p]), 0)
    check_from_one_side(lambda p: scipy.stats.dirichlet.pdf([p, 1 - p], [2, 3]), 0)
    huge = ec.differentiable(lambda p: scipy.stats.binom.pmf(1000, 2000, p))
    assert_allclose(ec.value_and_grad(huge)(np.float64(0)), 0)


FOR_EACH_COLUMN = {
    "solve_banded": lambda w, x: scipy.linalg.solve_banded((1, 1), np.stack([w, w + 5, w]), x, check_finite=False),
    "lfilter": lambda w, x: scipy.signal.lfilter([1.0, 0.3], w, x, axis=0),
}


@pytest.mark.parametrize("transform", [ec.grad, ec.jacfwd, ec.hessian])
@pytest.mark.parametrize("name", FOR_EACH_COLUMN)
def test_a_masked_column_of_nan_does_not_spoil_the_slopes(name, transform):
    def slopes(x):
        return transform(ec.differentiable(lambda w: np.sum(FOR_EACH_COLUMN[name](w, x)[:, 0] ** 2)))(P[:3])

    assert_allclose(slopes(np.c_[V[:3], np.full(3, np.nan)]), slopes(V[:3, None]), equal_nan=False)
