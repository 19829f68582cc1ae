import numpy as np
import pytest
import scipy.optimize
import scipy.sparse.linalg
from numpy.testing import assert_allclose

import eagercy as ec
from tests.custom.derivatives import f64

WRAPS = {"eager": lambda f: f, "traced": ec.function}
each_way = pytest.mark.parametrize("wrap", WRAPS.values(), ids=WRAPS)
A, B = np.array([[3.0, 1], [-1, 2]]), np.array([0.5, 2.0])


def newton(f, guess):
    return ec.while_loop(
        lambda x: abs(f(x)) > 1e-13, lambda x: [x - f(x) / ec.grad(f)(x)], [guess], maximum_iterations=50
    )[0]


def cube_root(a):
    return ec.custom_root(lambda x: x**3 - a, 1.0, newton)


def brent_root(a):
    def solve(f, guess):
        return ec.numpy_func(lambda a: scipy.optimize.brentq(lambda x: x**3 - a, 0, 9), [a], ec.float64)

    return ec.custom_root(lambda x: x**3 - a, f64(1), solve, lambda g, y: y / g(1.0))


def total(function):
    return lambda xs: ec.reduce_sum(ec.vmap(function)(xs))


TRANSFORMS = {
    "value": (lambda f: f, 8),
    "grad": (ec.grad, 8),
    "forward": (ec.jacfwd, 8),
    "third": (lambda f: ec.grad(ec.hessian(f)), 8),
    "forward_twice": (lambda f: ec.jacfwd(ec.jacfwd(f)), 8),
    "outer_tapes": (lambda f: ec.hessian(ec.function(f)), 8),
    "vmap_of_second": (lambda f: ec.vmap(ec.hessian(f)), [8, 1.5]),
    "second_of_vmap": (lambda f: ec.hessian(total(f)), [8, 1.5]),
    "loop": (lambda f: ec.grad(lambda a: ec.foldl(lambda x, step: f(x + step), f64([1, 2]), a)), 8),
}
each_transform = pytest.mark.parametrize(("transform", "x"), TRANSFORMS.values(), ids=TRANSFORMS)


@each_way
@each_transform
@pytest.mark.parametrize("root", [cube_root, brent_root])
def test_a_root_under_every_transform(root, transform, x, wrap):
    assert_allclose(wrap(transform(root))(f64(x)), transform(lambda a: a ** (1 / 3))(f64(x)), rtol=1e-9)


def by_numpy(matrix):
    return lambda _, b: ec.numpy_func(np.linalg.solve, [matrix, b], ec.TensorSpec(b.shape, b.dtype))


def solved(matrix, b, how="transposed"):
    options = {"transposed": {"transpose_solve": by_numpy(ec.transpose(matrix))}, "symmetric": {"symmetric": True}}
    return ec.custom_linear_solve(lambda x: matrix @ x, b, by_numpy(matrix), **options.get(how, {}))


@each_way
@each_transform
def test_a_linear_solve_under_every_transform(transform, x, wrap):
    def of(solve):
        return transform(lambda a: ec.reduce_sum(solve(A + a * np.tri(2), B * a) ** 2))

    assert_allclose(wrap(of(solved))(f64(x)), of(lambda m, b: ec.linalg.solve(m, b[:, None]))(f64(x)), rtol=1e-9)


@pytest.mark.parametrize("how", ["transposed", "symmetric", "dense"])
def test_complex_matrices(how):
    def function(a, b):
        return solved(a + ec.transpose(a) if how == "symmetric" else a, b, how)

    ec.check_gradients(function, [A + 0.5j * np.tri(2), B - 1j])


def test_both_compile_whole():
    def generic(matvec, b):
        return ec.linalg.solve(ec.stack([matvec(f64(unit)) for unit in np.eye(2)], 1), b[:, None])[:, 0]

    def function(a):
        return ec.custom_linear_solve(lambda x: (A * cube_root(a)) @ x, f64(B), generic)[0]

    fast = ec.function(ec.grad(function), jit_compile=True)
    assert_allclose(fast(f64(8)), -np.linalg.solve(A, B)[0] / 48)
    assert fast.get_concrete_function(f64(8)).fallbacks() == []


def test_a_nested_root_with_aux_and_a_variable():
    w = ec.Variable(f64(2))

    def f(p):
        return {"x": p["x"] - w * p["y"][0], "y": p["y"] ** 2 - w * B}

    def solve(f, guess):
        y = np.sqrt(w.numpy() * B)
        return {"x": w.numpy() * y[0], "y": y}, "done"

    with ec.GradientTape() as tape:
        root, aux = ec.custom_root(f, {"x": f64(1), "y": f64(B)}, solve, has_aux=True)
    w.assign(100)  # The gradient is that of the solve that was made.
    assert aux == "done"
    assert_allclose(tape.gradient(root["x"], w), 1.5)


def test_an_iterative_solver_with_an_absolute_tolerance():
    def cg(matvec, b):
        operator = scipy.sparse.linalg.LinearOperator((2, 2), lambda x: matvec(x).numpy(), dtype=float)
        return scipy.sparse.linalg.cg(operator, b.numpy(), rtol=0, atol=1e-12)[0]

    def function(a):
        return ec.custom_linear_solve(lambda x: (A @ A.T + a * np.eye(2)) @ x, B, cg, symmetric=True)

    ec.check_gradients(function, [f64(1)], order=2)
    assert ec.grad(lambda a: 0 * function(a)[0])(f64(1)) == 0


@pytest.mark.parametrize("kind", ["ops", "values", "py_func"])
def test_closures_in_a_python_loop(kind):
    def loss(parameters):
        result = 0
        for a in parameters:
            f = {
                "ops": lambda x: x * x - a,  # noqa: B023
                "values": lambda x: x * x - a if x > 0 else -a,  # noqa: B023
                "py_func": lambda x: ec.py_func(lambda x: x * x - a, [x], ec.TensorSpec([], ec.float64)),  # noqa: B023
            }[kind]
            result += ec.custom_root(f, f64(1), newton)
        return result

    if kind == "py_func":
        assert_allclose(ec.grad(loss)([f64(4)]), [1 / 4])
    else:
        assert_allclose(ec.grad(loss)([f64(4), f64(9)]), [1 / 4, 1 / 6])


def test_a_function_that_cannot_be_traced_must_not_change():
    w = ec.Variable(f64(4))
    with ec.GradientTape(persistent=True) as tape:
        root = ec.custom_root(lambda x: x * x - w if x > 0 else -w, f64(1), newton)
    assert_allclose(tape.gradient(root, w), 1 / 4)
    w.assign(9)
    with pytest.raises(ValueError, match="has changed"):
        tape.gradient(root, w)


@pytest.mark.parametrize("wrap", [*WRAPS.values(), ec.function(jit_compile=True)], ids=[*WRAPS, "compiled"])
def test_a_solver_that_fails_raises(wrap):
    def root(a, answer):
        return ec.custom_root(lambda x: 1e-20 * (x * x - a), f64(1), lambda f, guess: answer)

    def linear(b, answer):
        return ec.custom_linear_solve(lambda x: 2 * x, b, lambda _, b: b * answer / 4, symmetric=True)

    for function, pattern in ((root, "did not return a root"), (linear, "did not solve")):
        for call in (wrap(function), wrap(ec.grad(function))):
            call(f64(4), f64(2 + 1e-6))
            for answer in (2.1, np.nan):
                with pytest.raises(ec.errors.InvalidArgumentError, match=pattern):
                    call(f64(4), f64(answer))


def test_failures_of_the_derivative_alone():
    with pytest.raises(ValueError, match="transpose_solve of custom_linear_solve did not solve"):
        ec.jacrev(lambda b: ec.custom_linear_solve(lambda x: A @ x, b, by_numpy(A), by_numpy(A)))(B)
    with pytest.raises(ValueError, match="singular"):
        ec.grad(lambda a: ec.custom_root(lambda x: x * x - a, f64(0), lambda f, guess: guess))(f64(0))
    with pytest.raises(ValueError, match="8192 unknowns at most"):
        ec.grad(lambda a: ec.custom_root(lambda x: x - a, a, lambda f, guess: guess)[0])(ec.ones([10_000]))


def test_a_root_at_zero_and_a_guess_that_gets_no_gradient():
    root = ec.value_and_grad(lambda a: ec.custom_root(lambda x: ec.sin(x) - a, a, lambda f, guess: guess + 1e-11))
    assert_allclose(root(f64(0)), [0, 1], atol=1e-10)


@each_way
@pytest.mark.parametrize(
    ("f", "answer"),
    [
        (lambda x: ec.tan(x) - x, np.pi / 2 - 1e-12),
        (lambda x: 1 / x, 1e-14),
        (lambda x: x + ec.floor(x) - 1.5, 1 - 1e-12),
        (lambda x: (x * x - f64([4, 2])) * f64([1e9, 1]), [2, 1]),
    ],
    ids=["pole", "pole at zero", "jump", "an equation in small units"],
)
def test_what_only_looks_like_a_root(wrap, f, answer):
    with pytest.raises(ec.errors.InvalidArgumentError, match="did not return a root"):
        wrap(lambda x: ec.custom_root(f, ec.ones_like(x), lambda f, guess: x))(f64(answer))


def test_a_small_unknown_needs_only_the_accuracy_of_the_largest():
    exact = f64([1, 1e-9, 0])
    assert_allclose(ec.custom_root(lambda x: x - exact, exact, lambda f, guess: guess + 1e-5), exact, atol=2e-5)


@each_way
def test_a_matrix_that_is_wrongly_called_symmetric(wrap):
    def first(b):
        return ec.custom_linear_solve(lambda x: A @ x, b, lambda _, b: np.linalg.inv(A) @ b, symmetric=True)[0]

    assert_allclose(wrap(first)(B), np.linalg.solve(A, B)[0])
    with pytest.raises(ec.errors.InvalidArgumentError, match="not symmetric"):
        wrap(ec.grad(first))(B)
