"""Learn weights that are rounded to integers, with a straight-through estimator."""

import numpy as np

import eagercy as ec


@ec.custom_gradient
def round_through(x):
    """Round going forward, and pass the gradient back as if nothing had happened."""
    return ec.round(x), lambda g: g


def train(quantize, inputs, targets):
    weights = ec.Variable(ec.zeros([inputs.shape[1]]))
    for _ in range(200):
        with ec.GradientTape() as tape:
            loss = ec.reduce_mean((inputs @ quantize(weights) - targets) ** 2)
        weights.assign_sub(0.05 * tape.gradient(loss, weights, unconnected_gradients="zero"))
    return ec.round(weights).numpy()


def main():
    rng = np.random.default_rng(0)
    true = rng.choice([-3, -2, -1, 1, 2, 3], 8).astype(np.float32)
    inputs = ec.constant(rng.standard_normal((256, 8), np.float32))
    # The true slope of rounding is zero, so plain rounding never moves.
    for name, quantize in [("Plain rounding", ec.round), ("Straight-through", round_through)]:
        right = np.sum(train(quantize, inputs, inputs @ true) == true)
        print(f"{name}: {right} of {len(true)} weights right")


if __name__ == "__main__":
    main()
