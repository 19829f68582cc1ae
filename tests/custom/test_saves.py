import gc
import weakref

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import eagercy as ec
from tests.custom.derivatives import f64

A, B = np.array([[3.0, 1], [-1, 2]]), np.array([0.5, 2.0])
BATCH = np.stack([A, A.T + 1])
WRAPS = {"eager": lambda f: f, "traced": ec.function, "compiled": ec.function(jit_compile=True)}


@pytest.fixture(params=["arrays", "tensors"])
def solve(request):
    @ec.custom_op(numpy=True, saves=True, infer=lambda a, b: b)
    def solve(a, b):
        solve.calls += 1
        factors = scipy.linalg.lu_factor(a, overwrite_a=True)
        return scipy.linalg.lu_solve(factors, b), factors

    def on_arrays(g, out, a, b, *, saved):
        adjoint = scipy.linalg.lu_solve(saved, g, trans=1)
        return -np.outer(adjoint, out), adjoint

    def on_tensors(g, out, a, b, *, saved):
        adjoint = ec.linalg.matvec(f64(scipy.linalg.lu_solve(saved, np.eye(2), trans=1)), g)
        return -adjoint[:, None] * out, adjoint

    solve.calls = 0
    solve.defgrad(on_arrays if request.param == "arrays" else on_tensors, numpy=request.param == "arrays")
    return solve


def builtin(a, b):
    return ec.linalg.solve(a, b[:, None])[:, 0]


def loss(solver):
    return lambda a: ec.reduce_sum(solver(a, f64(B)) ** 2)


TRANSFORMS = {
    "grad": (lambda s: ec.grad(loss(s)), A, 1),
    "jacobian": (lambda s: ec.jacobian(lambda a: s(a, f64(B))), A, 1),
    "grad_of_function": (lambda s: ec.grad(ec.function(loss(s))), A, 1),
    "vmap_of_grad": (lambda s: ec.vmap(ec.grad(loss(s))), BATCH, 2),
    "grad_of_vmap": (lambda s: ec.grad(lambda x: ec.reduce_sum(ec.vmap(loss(s))(x))), BATCH, 2),
    "loop": (lambda s: ec.grad(lambda x: ec.reduce_sum(ec.foldl(lambda b, a: s(a, b), x, f64(B)))), BATCH, 2),
    "branch": (lambda s: ec.grad(lambda a: ec.cond(a[0, 0] > 0, lambda: loss(s)(a), lambda: a[0, 0])), A, 1),
}


@pytest.mark.parametrize("wrap", WRAPS.values(), ids=WRAPS)
@pytest.mark.parametrize(("transform", "x", "calls"), TRANSFORMS.values(), ids=TRANSFORMS)
def test_each_call_hands_its_own_object_to_the_rule(solve, transform, x, calls, wrap):
    assert_allclose(wrap(transform(solve))(f64(x)), transform(builtin)(f64(x)))
    assert solve.calls == calls


def test_callers_see_only_the_result(solve):
    for result in (solve(A, B), ec.execute("solve", A, B), ec.function(lambda a: ec.execute("solve", a, B))(A)):
        assert_allclose(result, np.linalg.solve(A, B))
    pair = ec.custom_op(lambda x: ((x, 2 * x), None), saves=True, name="pair")
    assert [float(y) for y in pair(1.0)] == [1, 2]
    assert float(ec.grad(lambda x: pair(x)[1])(1.0)) == 2


def test_a_batching_rule_leaves_the_saving_to_the_gradient(solve):
    solve.defvmap(lambda in_axes, a, b: ec.linalg.solve(a, ec.broadcast_to(b[:, None], [2, 2, 1]))[..., 0])
    assert_allclose(ec.vmap(loss(solve))(BATCH), ec.vmap(loss(builtin))(BATCH))
    assert solve.calls == 0
    for name in ("vmap_of_grad", "grad_of_vmap"):
        transform = TRANSFORMS[name][0]
        assert_allclose(transform(solve)(BATCH), transform(builtin)(BATCH))


@pytest.mark.parametrize("wrap", [lambda f: f, ec.function], ids=["eager", "traced"])
def test_what_is_saved_never_passes_for_a_constant(wrap):
    op = ec.custom_op(lambda x: (np.sin(x), np.cos(x)), numpy=True, saves=True, infer=lambda x: x, name="sine")
    op.defgrad(lambda g, out, x, *, saved: g * saved)
    assert_allclose(wrap(ec.jacfwd(op))(f64(1)), np.cos(1))
    for second in (ec.hessian(op), ec.jacfwd(ec.grad(op)), ec.grad(ec.jacfwd(op))):
        with pytest.raises(LookupError, match="takes `saved`"):
            wrap(second)(f64(1))
    op.defgrad(lambda g, out, x, *, saved: g * saved, numpy=True)
    op.numeric_grad()
    for second in (ec.hessian(op), ec.jacfwd(ec.jacfwd(op))):
        assert_allclose(wrap(second)(f64(1)), -np.sin(1))


def test_forward_rules_and_rules_that_do_without():
    op = ec.custom_op(lambda x, *, k=2: (np.sin(k * x), k * np.cos(k * x)), numpy=True, saves=True, name="sine")
    ec.check_gradients(op.numeric_grad(), [f64(B)])
    op.defjvp(lambda tangents, out, x, *, saved: tangents[0] * saved, numpy=True)
    op.defgrad(lambda g, out, x, *, k: g * k * ec.cos(k * x))
    ec.check_gradients(op, [f64(B)], order=2)


def test_the_object_dies_with_the_tape():
    class Factors:
        pass

    references = []

    @ec.custom_op(numpy=True, saves=True)
    def double(x):
        factors = Factors()
        references.append(weakref.ref(factors))
        return 2 * x, factors

    double.defgrad(lambda g, out, x, *, saved: 2 * g)
    double(1.0)
    _, pullback = ec.vjp(double, 1.0)
    assert [each() is None for each in references] == [True, False]
    del _, pullback
    gc.collect()
    assert references[1]() is None


def test_bad_uses():
    with pytest.raises(TypeError, match=r"must return \(result, saved\)"):
        ec.custom_op(lambda x: x, saves=True, name="bare")(1.0)
    for kernel in (np.sin, lambda x, *, saved=1: (x, None)):
        with pytest.raises(TypeError, match="saves=True"):
            ec.custom_op(kernel, saves=True, name="bad")
