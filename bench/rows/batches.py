"""Jacobians, per-example gradients and an ensemble, each written once for eagercy, `torch.func` and JAX."""

import numpy as np

from bench.programs.loops import jax_fold
from bench.row import Row, Timed, normal


def rows_for(name, bar, inputs, make, staged=None):
    """Make an eager row and a compiled one. `make(transforms, xp)` returns the function of the inputs to time.

    The compilers use `staged` in its place, if there is one.
    """
    staged = staged or make
    eager = Row(name, "batches", inputs, ("torch",), bar)
    traced = Row(f"fn_{name}", "batches", inputs, ("jax.jit",), 1, compiles=True)

    def call(f, arguments):
        return Timed(f"f({', '.join(arguments)})", {"f": f, **arguments})

    eager.case("eagercy")(lambda ec, **arguments: call(make(ec, ec), arguments))
    eager.case("torch")(lambda torch, **arguments: call(make(torch.func, torch), arguments))
    traced.case("eagercy")(lambda ec, **arguments: call(ec.function(staged(ec, ec), jit_compile=True), arguments))
    traced.case("jax.jit")(lambda jax, **arguments: call(jax.jit(staged(jax, jax.numpy)), arguments))
    return [eager, traced]


def jacobian(transforms, xp):
    return transforms.jacrev(lambda x, w: xp.tanh(w @ xp.sin(x)) * x + xp.exp(-x * x))


def hessian(transforms, xp):
    return transforms.hessian(lambda x: (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum())


def per_example(transforms, xp):
    def loss(w1, w2, x, y):
        return ((xp.tanh(x @ w1) @ w2 - y) ** 2).sum()

    return transforms.vmap(transforms.grad(loss), (None, None, 0, 0))


def predator_prey(prey, predators):
    meetings = prey * predators
    return 1.5 * prey - meetings, meetings - 3 * predators


def runge_kutta(x, y, h=0.02):
    a = predator_prey(x, y)
    b = predator_prey(x + h / 2 * a[0], y + h / 2 * a[1])
    c = predator_prey(x + h / 2 * b[0], y + h / 2 * b[1])
    d = predator_prey(x + h * c[0], y + h * c[1])
    return tuple(state + h / 6 * (a[i] + 2 * b[i] + 2 * c[i] + d[i]) for i, state in enumerate((x, y)))


def ensemble(transforms, xp):
    def path(start):
        state = start[0], start[1]
        for _ in range(50):
            state = runge_kutta(*state)
        return xp.stack(state)

    return transforms.vmap(path)


def staged_ensemble(transforms, xp):
    """The same with each library's own loop, since XLA takes minutes to compile the unrolled steps."""
    fold = jax_fold(transforms) if hasattr(transforms, "lax") else transforms.foldl

    def path(start):
        return xp.stack(fold(lambda state, _: runge_kutta(*state), xp.zeros(50), (start[0], start[1])))

    return transforms.vmap(path)


def network(rng):
    weights = {"w1": normal(rng, 16, 32, scale=0.25), "w2": normal(rng, 32, 4, scale=0.2)}
    return weights | {"x": normal(rng, 256, 16), "y": normal(rng, 256, 4)}


def dense_layer(rng):
    return {"x": rng.standard_normal(200), "w": rng.standard_normal((200, 200)) / np.sqrt(200)}


ROWS = [
    *rows_for("jacobian_200", 2, dense_layer, jacobian),
    *rows_for("hessian_100", 3, lambda rng: {"x": rng.standard_normal(100)}, hessian),
    *rows_for("per_example", 1.5, network, per_example),
    *rows_for("ensemble_ode", 3, lambda rng: {"starts": rng.uniform(0.5, 2, (256, 2))}, ensemble, staged_ensemble),
]
