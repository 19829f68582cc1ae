"""The loss and gradients of a classifier for 64 images of 28×28: twice conv, ReLU and max pool, then a dense layer."""

import numpy as np

from bench.row import TF_API, Row, Timed, normal
from bench.rows.large import jax_conv, torch_filters, torch_images

BATCH = 64


def inputs(rng):
    return {
        "images": normal(rng, BATCH, 28, 28, 1),
        "labels": rng.integers(10, size=BATCH, dtype=np.int64),
        "k1": normal(rng, 3, 3, 1, 8, scale=0.3),
        "b1": normal(rng, 8, scale=0.1),
        "k2": normal(rng, 3, 3, 8, 16, scale=0.1),
        "b2": normal(rng, 16, scale=0.1),
        "w": normal(rng, 7 * 7 * 16, 10, scale=0.03),
        "b": normal(rng, 10, scale=0.1),
    }


# Rounding can change which element of a window is the largest, and that moves a little of the gradient.
row = Row("convnet", "programs", inputs, ("torch",), 1, tolerance=2e-3)
ROWS = [row]


@row.case(*TF_API)
def _(ec, images, labels, **weights):
    k1, b1, k2, b2, w, b = params = [ec.Variable(w) for w in weights.values()]

    def block(x, k, bias):
        x = ec.nn.bias_add(ec.nn.conv2d(x, k, strides=1, padding="SAME"), bias)
        return ec.nn.max_pool2d(ec.nn.relu(x), ksize=2, strides=2, padding="VALID")

    def run():
        with ec.GradientTape() as tape:
            logits = ec.reshape(block(block(images, k1, b1), k2, b2), [BATCH, -1]) @ w + b
            loss = ec.reduce_mean(ec.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits))
        return loss, tape.gradient(loss, params)

    return run


@row.case("torch")
def _(torch, images, labels, k1, b1, k2, b2, w, b):
    nn = torch.nn.functional
    images, k1, k2 = torch_images(images), torch_filters(torch, k1), torch_filters(torch, k2)
    params = [p.requires_grad_() for p in (k1, b1, k2, b2, w, b)]

    def block(x, k, bias):
        return nn.max_pool2d(nn.relu(nn.conv2d(x, k, bias, padding=1)), 2)

    def run():
        features = block(block(images, k1, b1), k2, b2).permute(0, 2, 3, 1).flatten(1)
        loss = nn.cross_entropy(torch.addmm(b, features, w), labels)
        return loss, *torch.autograd.grad(loss, params)

    return Timed("run()", {"run": run}, lambda results: [r.permute(2, 3, 1, 0) if r.ndim == 4 else r for r in results])


@row.case("jax.jit")
def _(jax, images, labels, **weights):
    def block(x, k, bias):
        x = jax.nn.relu(jax_conv(jax, x, k) + bias)
        return jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")

    @jax.jit
    @jax.value_and_grad
    def run(params, images, labels):
        k1, b1, k2, b2, w, b = params
        logits = block(block(images, k1, b1), k2, b2).reshape(BATCH, -1) @ w + b
        return -jax.nn.log_softmax(logits)[np.arange(BATCH), labels].mean()

    params = list(weights.values())
    return lambda: run(params, images, labels)
