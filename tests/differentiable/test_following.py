"""What `differentiable` follows, and the errors for what it cannot."""

import cmath
import dataclasses
import functools
import importlib.util
import linecache
import logging
import math
import pickle
import statistics
import struct
import threading
import traceback

import numpy as np
import pandas as pd
import pytest
import scipy.integrate
import scipy.interpolate
import scipy.optimize
import scipy.special
from numpy.testing import assert_allclose

import eagercy as ec
from tests.differentiable.checks import check

P = np.array([0.3, 0.5, 2.0])
DATA = np.arange(6.0).reshape(2, 3)

UNARY = """sin cos tan sinh cosh tanh asin acos atan asinh atanh exp exp2 expm1 log log2 log10 log1p sqrt cbrt fabs erf
erfc gamma lgamma degrees radians floor ceil trunc isnan isfinite""".split()  # noqa: SIM905


@pytest.mark.parametrize("way", ["eager", "traced"])
def test_the_math_module(way):
    def f(p):
        x, y, z = p
        values = [getattr(math, name)(x) for name in UNARY]
        values += [getattr(math, name)(z, y + 0.1) for name in ("atan2", "pow", "log", "hypot", "fmod", "remainder")]
        values += [math.acosh(z), math.copysign(x, -y), math.fsum(p), math.prod(p), math.ldexp(x, 3), *math.modf(z + x)]
        values += [
            math.isclose(x, y, abs_tol=1),
            math.dist(p, (1, 2, 3)),
            cmath.phase(cmath.rect(z, x) + complex(x, y)),
        ]
        return sum((i + 1) * value for i, value in enumerate(values)) + cmath.polar(cmath.sqrt(-z + 1j))[0]

    check(f, P, way=way)


def test_math_raises_as_python_does_and_programs_can_catch_that():
    def f(p):
        try:
            return math.sqrt(-p[0])
        except ValueError:
            try:
                return math.exp(1e4 * p[1])
            except OverflowError:
                return p[2] ** 2

    check(f, P)


def test_arrays_and_scalars_pass_for_numpys():
    def f(p):
        x = p[0]
        kinds = isinstance(p, np.ndarray), isinstance(x, float), type(p) is np.ndarray, type(float(x)) is float
        assert all(kinds) and np.isscalar(x) and not hasattr(x, "__len__") and not isinstance(x, np.ndarray)
        return type(x)(x) + p.item(1) * sum(p.tolist()) + round(x, 1) + max(p, key=lambda y: -math.exp(y))

    check(f, P + 0.01)


def make_buffers():
    return {"a": np.zeros(3)}, DATA[0] * 2, np.random.default_rng(0).random((2, 3)).T, np.meshgrid([1.0], [2.0])


def test_any_new_array_can_be_written_to():
    def f(p):
        named, product, drawn, (grid, _) = make_buffers()
        arrays = [named["a"], product, drawn, grid, DATA.copy(), DATA[[1]], -DATA, DATA.sum(0), (DATA + 1)[1:].T]
        arrays += [pd.Series([1.0]).to_numpy(copy=True), scipy.special.comb([4.0], 2)]
        for i, array in enumerate(arrays):
            array[0] = p[i % 3] ** 2
        return sum(array.sum() for array in arrays)

    check(f, P)
    assert DATA.tolist() == [[0, 1, 2], [3, 4, 5]]


def test_constants_reach_compiled_code_as_numpys_own():
    def f(p):
        x, order = np.linspace(0, 1, 5), np.arange(3)
        np.random.default_rng(1).shuffle(order)
        spline = scipy.interpolate.CubicSpline(x, np.sin(x))
        frame = pd.DataFrame({"x": x})
        frame["y"] = frame["x"] * np.ones(5)
        area = scipy.integrate.quad(spline, 0, x[3])[0]
        return p[order] @ spline(x[:3]) * area * frame[x > 0.3]["y"].sum() + (frame["y"][:3] * p).sum()

    check(f, P)


SCRATCH = np.zeros(3)


def test_constants_are_written_into_outside_arrays_as_in_numpy():
    def f(p):
        SCRATCH[:] = np.ones(3)
        SCRATCH.reshape(3, 1)[1] = 5
        np.asarray(SCRATCH)[2] *= np.sqrt(4)
        return p @ SCRATCH

    assert ec.grad(ec.differentiable(f))(P).tolist() == SCRATCH.tolist() == [1, 5, 2]


def added_in_place(p):
    view = SCRATCH[:]
    view += p


def swallowed(p):
    try:
        return struct.pack("d", p[0])
    except Exception:
        return p[1]


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (lambda p: scipy.integrate.quad(math.sin, 0, p[1])[0], "quad"),
        (lambda p: scipy.integrate.quad(lambda x: p[0] * x, 0, 1)[0], "quad"),
        (lambda p: scipy.optimize.minimize_scalar(lambda x: (x - p[0]) ** 2).x, "custom_root"),
        (lambda p: np.random.default_rng(0).normal(p[0]), "normal"),
        (lambda p: pd.Series(p).sum(), "Series"),
        (lambda p: pickle.loads(pickle.dumps(p))[0], "pickle"),
        (lambda p: np.frombuffer(p.tobytes())[0], "tobytes"),
        (lambda p: np.copyto(SCRATCH, p), "made outside"),
        (lambda p: np.exp(p, out=SCRATCH), "made outside"),
        (lambda p: SCRATCH.fill(p[0]), "made outside"),
        (added_in_place, "made outside"),
        (swallowed, "struct.pack"),
    ],
)
def test_what_cannot_be_followed_names_the_line_the_call_and_the_remedy(function, text):
    with pytest.raises(LookupError, match=r"test_following\.py:\d+") as caught:
        ec.grad(ec.differentiable(function))(P)
    caught.match(text)
    caught.match("custom_op")


def test_with_no_gradient_to_lose_everything_runs():
    f = ec.differentiable(lambda p: scipy.integrate.quad(math.sin, 0, p[1])[0])
    assert_allclose(f(ec.constant(P)), 1 - math.cos(0.5))
    cut = ec.differentiable(lambda p: p[0] * scipy.integrate.quad(math.sin, 0, ec.stop_gradient(p[1]))[0])
    assert_allclose(ec.grad(cut)(P), [1 - math.cos(0.5), 0, 0])


def test_text_can_be_made_of_any_value(capsys, caplog):
    def f(p):
        print("%.1f %s" % (p[0], p[1:]), "{:.2f}".format(p[1]), f"{p[2]:g}", np.round(p, 1))  # noqa: UP031, UP032
        logging.getLogger("model").warning("%f", p[0])
        return p @ p

    assert_allclose(ec.grad(ec.differentiable(f))(P), 2 * P)
    assert capsys.readouterr().out == "0.3 [0.5 2. ] 0.50 2 [0.3 0.5 2. ]\n"
    assert caplog.messages == ["0.300000"]
    assert_allclose(ec.function(ec.grad(ec.differentiable(f)))(P), 2 * P)


def test_a_traceback_has_the_users_names_and_lines():
    def pick(p):
        if p.size:
            return p[7]

    for wrap in (ec.grad, ec.function):
        with pytest.raises(IndexError) as caught:
            wrap(ec.differentiable(pick))(P)
        assert ("pick", "return p[7]") in [(entry.name, entry.line) for entry in traceback.extract_tb(caught.tb)]


def test_arguments_and_results_may_be_nested():
    def f(params, *rest, scale=2, label):
        params["w"][0] = 0
        return {"y": scale * params["w"] * rest[0], "n": 3, "x": 0.1, "label": label, "none": None}

    w = ec.constant(P)
    result = ec.differentiable(f)({"w": w}, DATA, label="a")
    assert_allclose(result["y"], 2 * DATA * [0, 0.5, 2])
    assert (result["n"].dtype, result["x"].dtype, result["label"], result["none"]) == (ec.int64, ec.float64, "a", None)
    assert w.tolist() == P.tolist()


def test_python_floats_variables_and_tensors_from_outside():
    assert float(ec.differentiable(lambda x: math.exp(x))(ec.convert_to_tensor(0.1))) == math.exp(0.1)
    w, b = ec.Variable(P), ec.constant(2.0, ec.float64)

    def f(v):
        y = np.array([v[0], math.sin(b)])
        y += w[1:] * b
        return y.sum()

    with ec.GradientTape() as tape:
        tape.watch(b)
        y = ec.differentiable(f)(w)
    slopes = tape.gradient(y, [w, b])
    assert_allclose(ec.convert_to_tensor(slopes[0]), [1, 2, 2])
    assert_allclose(slopes[1], math.cos(2) + 2.5)


def test_transforms_and_ops_work_inside():
    @ec.custom_gradient
    def tripled_slope(x):
        return x, lambda g: 3 * g

    def energy(x):
        y = np.zeros(3)
        y[:] = x if x[0] > 0.4 else x * math.cos(x[0])
        return y @ y

    force = ec.grad(energy)

    def f(p):
        y = force(p) + ec.vmap(ec.differentiable(energy))(np.array([p, 2 * p]))[1] + tripled_slope(p)
        y[0] = 0
        return y.sum()

    def expected(p):
        return ec.reduce_sum((ec.grad(lambda x: x @ x * ec.cos(x[0]) ** 2)(p) + 4 * p @ p + 3 * p)[1:])

    assert_allclose(ec.grad(ec.differentiable(f))(P), ec.grad(expected)(P))


def test_wrapped_functions_are_followed():
    import numba

    def logged(function):
        @functools.wraps(function)
        def wrapper(*args):
            return function(*args)

        return wrapper

    class Model:
        @ec.differentiable
        def __call__(self, p):
            return self.static(p[0]) + cached(p[1]) + jitted(p[2]) + cached(np.float64(2))

        @staticmethod
        @logged
        def static(x):
            return math.sin(x)

    cached, jitted = functools.cache(lambda x: math.exp(x)), numba.njit(lambda x: math.log(x))
    assert_allclose(ec.grad(Model())(P), [math.cos(0.3), math.exp(0.5), 0.5])
    assert_allclose(ec.grad(ec.differentiable(np.sum))(P), [1, 1, 1])


def test_lambdas_on_one_line_are_told_apart():
    functions = lambda x: math.sin(x), lambda x: -math.sin(x), lambda x: (lambda x: math.cos(x))(x)
    slopes = [float(ec.grad(ec.differentiable(f))(np.float64(1))) for f in functions]
    assert_allclose(slopes, [math.cos(1), -math.cos(1), -math.sin(1)])


def test_a_notebooks_cell_has_source_and_exec_has_none(monkeypatch):
    text, namespace = "import math\ndef f(x):\n    return math.sin(x)\n", {}
    exec(text, namespace)
    with pytest.raises(LookupError, match="needs the source of .*f, but it was defined in <string>"):
        ec.differentiable(namespace["f"])(ec.constant(1.0))
    with pytest.raises(LookupError, match="has no source"):
        ec.grad(ec.differentiable(lambda x: namespace["f"](x)))(1.0)
    monkeypatch.setitem(linecache.cache, "<cell 1>", (len(text), None, text.splitlines(True), "<cell 1>"))
    exec(compile(text, "<cell 1>", "exec"), namespace)
    assert_allclose(ec.grad(ec.differentiable(namespace["f"]))(np.float64(1)), math.cos(1))


def test_a_file_that_has_changed_is_not_taken_for_the_source(tmp_path):
    path = tmp_path / "model.py"
    path.write_text("def f(x):\n    return x + 2\n")
    spec = importlib.util.spec_from_file_location("model", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    path.write_text("def f(x):\n    return x * 2\n")
    with pytest.raises(LookupError, match="may have changed"):
        ec.differentiable(module.f)(ec.constant(1.0))


def test_register_function():
    def area(x):
        return scipy.integrate.quad(math.sin, 0, x)[0]

    op = ec.custom_op(lambda x: np.float64(area(x)), numpy=True)
    op.defgrad(lambda g, out, x: g * ec.sin(x))
    slope = ec.grad(ec.differentiable(lambda p: area(p[0]) * area(2.0) + np.sinc(p[1])))
    for _ in range(2):
        with pytest.raises(LookupError, match="quad"):
            slope(P)
        ec.register_function(area, op)
        ec.register_function(np.sinc, lambda x: 7 * x)
        try:
            assert_allclose(slope(P), [math.sin(0.3) * area(2.0), 7, 0])
            assert float(ec.grad(np.sinc)(1.0)) == 7
        finally:
            ec.register_function(area, None)
            ec.register_function(np.sinc, None)
    for arguments in [(3, op), (area, 3), (area, area)]:
        with pytest.raises(TypeError):
            ec.register_function(*arguments)


def test_threads_trace_at_once():
    def f(p):
        x = np.zeros(50)
        for i in range(1, 50):
            x[i] = x[i - 1] + (p[0] if p[1] > i / 50 else 0)
        return x[-1]

    results = []
    threads = [
        threading.Thread(target=lambda: results.append(ec.function(ec.grad(ec.differentiable(f)))(P).tolist()))
        for _ in range(3)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [[24, 0, 0]] * 3


@pytest.mark.parametrize("name", ["Logit", "Poisson", "OLS", "NegativeBinomial"])
def test_statsmodels_likelihoods_give_their_scores(name):
    from statsmodels.discrete import discrete_model
    from statsmodels.regression import linear_model

    rng = np.random.default_rng(0)
    X, counts = rng.normal(size=(30, 3)), rng.poisson(2, 30)
    model = getattr(linear_model if name == "OLS" else discrete_model, name)(
        counts % 2 if name == "Logit" else counts, X
    )
    params = np.array([0.2, -0.1, 0.3, 0.7])[: 3 + (name == "NegativeBinomial")]
    if name == "NegativeBinomial":
        model._transparams = False
    both = ec.value_and_grad(ec.differentiable(model.loglike))
    for function in (both, ec.function(both)):
        value, gradient = function(params)
        assert_allclose(value, model.loglike(params))
        assert_allclose(gradient, model.score(params))


@dataclasses.dataclass(frozen=True)
class Material:
    stiffness: float
    loads: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(2))

    def __post_init__(self):
        self.loads[0] = math.exp(self.stiffness)

    @functools.cached_property
    def speed(self):
        return math.sqrt(self.stiffness)

    def __iter__(self):
        for load in self.loads:
            yield math.sin(load)


def uses_a_dataclass(p):
    softer = dataclasses.replace(Material(p[0]), stiffness=p[1])
    return softer.speed + sum(x for x in Material(p[2]))


def uses_iterators(p):
    values = np.fromiter(map(float, p), float) + [i * x for (i,), x in np.ndenumerate(p)]
    return functools.reduce(math.hypot, values) + statistics.fmean(p) * statistics.stdev(values)


def memoises_a_closure(p):
    @functools.cache
    def term(n):
        return p[0] if n < 2 else math.sin(term(n - 1)) + p[1] * term(n - 2)

    return term(40)


def multiplies_a_table(p):
    return (pd.DataFrame(DATA) @ p).sum() + (pd.Series(P) * p).mean()


@pytest.mark.parametrize("way", ["eager", "traced"])
@pytest.mark.parametrize("function", [uses_a_dataclass, uses_iterators, memoises_a_closure, multiplies_a_table])
def test_the_standard_library_and_pandas(function, way):
    check(function, P, way=way)


def test_scipys_integrators():
    def decay(y, t, rate):
        return [-rate * y[0], math.sin(t * y[0])]

    def f(p):
        tight, times = {"rtol": 1e-11, "atol": 1e-11}, np.linspace(0, 1, 3)
        path = scipy.integrate.odeint(decay, [p[0], 0], times, (p[1],), **tight)
        end = scipy.integrate.solve_ivp(lambda t, y: -p[2] * y, (0, 0.2), [1.0], **tight).y[0, -1]
        return scipy.integrate.simpson(path[:, 1], x=times) + end

    check(f, P)
    with pytest.raises(LookupError, match=r"only eagerly.*eagercy\.odeint"):
        ec.function(ec.differentiable(f))(P)


def test_writes_through_nditer_are_refused_and_not_lost():
    def f(p, flag):
        a = np.arange(3.0)
        for x in np.nditer(a, op_flags=[flag]):
            p = p + x
        return p.sum()

    check(lambda p: f(p, "readonly"), P)
    with pytest.raises(LookupError, match="ndindex"):
        ec.differentiable(f)(ec.constant(P), "readwrite")


@pytest.mark.parametrize(
    "fails", [lambda x: 1 / (x - x), lambda x: x // 0, lambda x: 2.0 % (0 * x), lambda x: (10 + abs(x)) ** 400]
)
def test_pythons_numbers_raise_as_they_do_in_python(fails):
    def f(p):
        try:
            return fails(float(p[0]))
        except (ZeroDivisionError, OverflowError):
            return p[1] ** 2

    check(f, P)
    with pytest.raises(ValueError, match="cannot catch"):
        ec.function(ec.differentiable(f))(P)


def test_a_root_of_a_negative_python_number_is_complex():
    check(lambda p: abs((-1 - abs(float(p[0]))) ** 0.5), P)


def test_arange_from_a_tracked_start_with_a_constant_step():
    check(lambda p: np.arange(p[0], p[0] + 2.05, 0.5).sum(), P)


def test_scipys_integrators_keep_their_largest_step():
    def pulse(t):
        return np.exp(-(((t - 0.63) / 0.01) ** 2))

    def by_odeint(a):
        return scipy.integrate.odeint(lambda y, t: a * pulse(t), 0.0, [0, 1.0], hmax=0.03, mxstep=5000)[-1, 0]

    def by_solve_ivp(a):
        return scipy.integrate.solve_ivp(lambda t, y: a * pulse(t) + 0 * y, (0, 1), [0.0], max_step=0.02).y[0, -1]

    for f in (by_odeint, by_solve_ivp):
        assert_allclose(ec.value_and_grad(ec.differentiable(f))(np.float64(1)), 0.01 * np.sqrt(np.pi), rtol=1e-2)


@pytest.mark.filterwarnings("ignore::scipy.integrate.ODEintWarning")
@pytest.mark.parametrize("transform", [ec.grad, lambda f: lambda x: ec.jvp(f, [x], [x])], ids=["reverse", "forward"])
def test_odeint_has_no_derivative_where_the_solvers_disagree(transform):
    def cut_short(a):
        return scipy.integrate.odeint(lambda y, t: -a * y, 1.0, [0, 1.0], mxstep=2)[-1, 0]

    with pytest.raises(LookupError, match="solution differs"):
        transform(ec.differentiable(cut_short))(np.float64(1))


def test_raw_memory_is_refused():
    def strided(p):
        return np.lib.stride_tricks.as_strided(p, (2, 2), (8, 8)).sum()

    def constant(p):
        return p[0] * np.lib.stride_tricks.as_strided(np.arange(3.0), (2, 2), (8, 8)).sum()

    def address(p):
        return p[0] * len(p.__array_interface__)

    with pytest.raises(LookupError, match=r"as_strided.*sliding_window_view"):
        ec.grad(ec.differentiable(strided))(P)
    with pytest.raises(LookupError, match="__array_interface__"):
        ec.grad(ec.differentiable(address))(P)
    check(constant, P)
