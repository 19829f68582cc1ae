"""Write an activation in Python, check its gradient, and train a digit classifier with it."""

import time

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import eagercy as ec

EPOCHS, BATCH, HIDDEN = 60, 32, 64
LEARNING_RATE, MOMENTUM = 0.05, 0.9


def mish(x):
    """Any Python callable on tensors will do. It needs no gradient rule."""
    return x * ec.tanh(ec.nn.softplus(x))


def activation(x):
    return ec.py_func(mish, [x], x.dtype)


def gradient_error(f, step=1e-6):
    """Compare the tape's slope of an elementwise function with central differences."""
    x = ec.constant(np.linspace(-4, 4, 101))
    with ec.GradientTape() as tape:
        tape.watch(x)
        y = f(x)
    numeric = (f(x + step) - f(x - step)) / (2 * step)
    return float(ec.reduce_max(abs(tape.gradient(y, x) - numeric)))


def initial_weights(rng, n_in, n_out):
    weights = rng.normal(0, n_in**-0.5, (n_in, n_out)).astype(np.float32)
    return [ec.Variable(weights), ec.Variable(ec.zeros([n_out]))]


def logits(params, images):
    w1, b1, w2, b2 = params
    return activation(images @ w1 + b1) @ w2 + b2


def train(params, images, labels, rng):
    """Run SGD with momentum and return the number of steps taken."""
    velocities = [ec.Variable(ec.zeros_like(p), trainable=False) for p in params]
    batches = len(images) // BATCH
    progress = trange(EPOCHS, desc="Training", unit="epoch")
    for _ in progress:
        total = 0.0
        for rows in rng.permutation(len(images))[: batches * BATCH].reshape(batches, BATCH):
            with ec.GradientTape() as tape:
                scores = logits(params, ec.constant(images[rows]))
                loss = ec.reduce_mean(ec.nn.sparse_softmax_cross_entropy_with_logits(labels[rows], scores))
            for param, velocity, grad in zip(params, velocities, tape.gradient(loss, params), strict=True):
                velocity.assign(MOMENTUM * velocity + grad)
                param.assign_sub(LEARNING_RATE * velocity)
            total += float(loss)
        progress.set_postfix(loss=f"{total / batches:.4f}", refresh=False)
    return EPOCHS * batches


def main():
    error = gradient_error(activation)
    print(f"The Python op's gradient differs from finite differences by at most {error:.1e}", flush=True)
    if not error < 1e-6:
        raise SystemExit("That is too much: the gradient is wrong.")

    images, labels = load_digits(return_X_y=True)
    images = (images / 16).astype(np.float32)
    train_images, test_images, train_labels, test_labels = train_test_split(
        images, labels, test_size=0.2, stratify=labels, random_state=0
    )
    rng = np.random.default_rng(0)
    params = initial_weights(rng, 64, HIDDEN) + initial_weights(rng, HIDDEN, 10)

    start = time.perf_counter()
    steps = train(params, train_images, train_labels, rng)
    seconds = time.perf_counter() - start

    predicted = ec.argmax(logits(params, ec.constant(test_images)), axis=1).numpy()
    print(f"Held-out accuracy: {np.mean(predicted == test_labels):.1%} of {len(test_labels)} images")
    print(f"{steps:,} steps in {seconds:.2f} s: {steps / seconds:,.0f} steps per second")


if __name__ == "__main__":
    main()
