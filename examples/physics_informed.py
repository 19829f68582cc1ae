"""Solve a damped oscillator with a small network whose activation is NumPy code, and save a plot.

The loss holds the residual of u'' + 2 d u' + w² u = 0, so training takes third derivatives through the Python op: two
in time, by forward mode, and one in the weights, by a tape.
"""

import matplotlib.pyplot as plt
import numpy as np

import eagercy as ec

DAMPING, FREQUENCY, WIDTH = 1.0, 8.0, 12


@ec.custom_op(numpy=True)
def wave(x, *, quarter_turns=0):
    return np.sin(x + quarter_turns * np.pi / 2)


@wave.defgrad
def _(g, out, x, *, quarter_turns):
    # The slope is the same op a quarter turn on, which gives every order.
    return g * wave(x, quarter_turns=quarter_turns + 1)


def model(params, t):
    """The form 1 + t² N(t) meets u(0) = 1 and u'(0) = 0 whatever the weights are."""
    return 1 + t * t * (wave(t[:, None] * params["rates"] + params["phases"]) @ params["weights"])


def loss(params, t):
    with ec.autodiff.ForwardAccumulator(t, ec.ones_like(t)) as outer:
        with ec.autodiff.ForwardAccumulator(t, ec.ones_like(t)) as inner:
            u = model(params, t)
        velocity = inner.jvp(u)
    residual = outer.jvp(velocity) + 2 * DAMPING * velocity + FREQUENCY**2 * u
    return ec.reduce_mean(residual**2)


def exact(t):
    rate = np.sqrt(FREQUENCY**2 - DAMPING**2)
    return np.exp(-DAMPING * t) * (np.cos(rate * t) + DAMPING / rate * np.sin(rate * t))


def main():
    rng = np.random.default_rng(0)
    start = {"rates": np.linspace(1, 10, WIDTH), "phases": rng.uniform(0, 2 * np.pi, WIDTH), "weights": np.zeros(WIDTH)}
    fit = ec.minimize(loss, start, "BFGS", args=(ec.constant(np.linspace(0, 1, 48)),), options={"maxiter": 300})

    t = np.linspace(0, 1, 200)
    u = model(fit.x, ec.constant(t)).numpy()
    print(f"Largest error against the exact solution: {np.abs(u - exact(t)).max():.1e}")
    figure, axes = plt.subplots(figsize=(6, 3.5), layout="constrained")
    axes.plot(t, exact(t), color="0.75", linewidth=5, label="exact")
    axes.plot(t, u, label="fitted to the equation")
    axes.set(xlabel="time", ylabel="displacement", title="A damped oscillator, learnt without data")
    axes.legend()
    figure.savefig("oscillator.png", dpi=120)
    print("Saved oscillator.png")


if __name__ == "__main__":
    main()
