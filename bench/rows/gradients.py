"""Gradients of long chains of small ops, and of a two-layer network."""

import numpy as np

from bench.row import EAGER, JAX_API, TF_API, Row, normal, uniform


def chain(x, v):
    y = x
    for _ in range(100):
        y = y * v + x
    return y


chain_grad = Row(
    "chain_grad", "eager", lambda rng: {"x": normal(rng, 4), "v": uniform(rng, 4, low=0.8, high=0.99)}, EAGER, 25
)


@chain_grad.case(*TF_API)
def _(ec, x, v):
    def run():
        with ec.GradientTape() as tape:
            tape.watch([x, v])
            loss = ec.reduce_sum(chain(x, v))
        return tape.gradient(loss, [x, v])

    return run


@chain_grad.case("torch")
def _(torch, x, v):
    sources = x.requires_grad_(), v.requires_grad_()
    return lambda: torch.autograd.grad(chain(x, v).sum(), sources)


@chain_grad.case(*JAX_API)
def _(lib, x, v):
    gradient = lib.grad(lambda x, v: chain(x, v).sum(), (0, 1))
    return lambda: gradient(x, v)


def rnn_inputs(rng):
    # Orthogonal weights keep the gradient from dying away into subnormal numbers, which are slow.
    w = np.linalg.qr(rng.standard_normal((16, 16)))[0].astype(np.float32)
    return {"w": w, "h": normal(rng, 1, 16), "b": normal(rng, 16, scale=0.1)}


def rnn(xp, w, h, b):
    for _ in range(100):
        h = xp.tanh(h @ w + b)
    return h


def taped_rnn_grad(ec, w, h, b):
    with ec.GradientTape() as tape:
        tape.watch(w)
        loss = ec.reduce_sum(rnn(ec, w, h, b))
    return tape.gradient(loss, w)


rnn_grad = Row("rnn_grad", "eager", rnn_inputs, EAGER, 10)


@rnn_grad.case(*TF_API)
def _(ec, w, h, b):
    return lambda: taped_rnn_grad(ec, w, h, b)


@rnn_grad.case("torch")
def _(torch, w, h, b):
    w.requires_grad_()
    return lambda: torch.autograd.grad(rnn(torch, w, h, b).sum(), w)


@rnn_grad.case(*JAX_API)
def _(lib, w, h, b):
    gradient = lib.grad(lambda w: rnn(lib.numpy, w, h, b).sum())
    return lambda: gradient(w)


def mlp_row(name, bar, batch, n_in, n_hidden, n_out):
    """Make a row for both weight gradients of a tanh network's mean squared error."""

    def inputs(rng):
        return {
            "x": normal(rng, batch, n_in),
            "y": normal(rng, batch, n_out),
            "w1": normal(rng, n_in, n_hidden, scale=n_in**-0.5),
            "w2": normal(rng, n_hidden, n_out, scale=n_hidden**-0.5),
        }

    row = Row(name, "eager", inputs, EAGER, bar)

    @row.case(*TF_API)
    def _(ec, x, y, w1, w2):
        w1, w2 = ec.Variable(w1), ec.Variable(w2)

        def run():
            with ec.GradientTape() as tape:
                loss = ec.reduce_mean(ec.square(ec.tanh(x @ w1) @ w2 - y))
            return tape.gradient(loss, [w1, w2])

        return run

    @row.case("torch")
    def _(torch, x, y, w1, w2):
        weights = w1.requires_grad_(), w2.requires_grad_()
        return lambda: torch.autograd.grad(torch.nn.functional.mse_loss(torch.tanh(x @ w1) @ w2, y), weights)

    @row.case(*JAX_API)
    def _(lib, x, y, w1, w2):
        xp = lib.numpy
        gradient = lib.grad(lambda w1, w2: xp.mean(xp.square(xp.tanh(x @ w1) @ w2 - y)), (0, 1))
        return lambda: gradient(w1, w2)

    return row


def squash(xp, x):
    y = x
    for _ in range(20):
        y = xp.tanh(y * x)
    return y


hvp = Row("hvp", "eager", lambda rng: {"x": uniform(rng, 4, low=1.1, high=1.6), "v": normal(rng, 4)}, EAGER, 15)


@hvp.case(*TF_API)
def _(ec, x, v):
    def run():
        with ec.GradientTape() as outer:
            outer.watch(x)
            with ec.GradientTape() as inner:
                inner.watch(x)
                loss = ec.reduce_sum(squash(ec, x))
            gradient = inner.gradient(loss, x)
        return outer.gradient(gradient, x, output_gradients=v)

    return run


@hvp.case("torch")
def _(torch, x, v):
    x.requires_grad_()
    return lambda: torch.autograd.grad(torch.autograd.grad(squash(torch, x).sum(), x, create_graph=True), x, v)


@hvp.case("jax")
def _(jax, x, v):
    gradient = jax.grad(lambda x: squash(jax.numpy, x).sum())
    return lambda: jax.jvp(gradient, (x,), (v,))[1]


@hvp.case("autograd")
def _(autograd, x, v):
    product = autograd.hessian_vector_product(lambda x: squash(autograd.numpy, x).sum())
    return lambda: product(x, v)


ROWS = [chain_grad, rnn_grad, mlp_row("mlp_small", 5, 32, 64, 32, 10), hvp]
