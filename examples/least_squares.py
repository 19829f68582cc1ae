"""Fit a damped wave to noisy data by least squares, with standard errors and a confidence band.

The Jacobian of 2,000 residuals in 4 parameters takes four forward passes. SciPy uses it for its steps, and at the
solution it gives the parameters' covariance. `vmap` carries that to each point of the curve.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import least_squares

import eagercy as ec

TRUE = {"amplitude": 2.0, "damping": 0.4, "frequency": 3.0, "phase": 0.5}


def model(p, t):
    return p[0] * ec.exp(-p[1] * t) * ec.cos(p[2] * t + p[3])


def main():
    times = ec.constant(np.linspace(0, 8, 2000))
    observed = model(ec.constant(np.array(list(TRUE.values()))), times) + np.random.default_rng(0).normal(0, 0.2, 2000)

    def residuals(p):
        return model(ec.convert_to_tensor(p), times) - observed

    fit = least_squares(lambda p: residuals(p).numpy(), [1, 1, 2.8, 0], lambda p: ec.jacobian(residuals)(p).numpy())
    variance = 2 * fit.cost / (len(times) - len(TRUE))
    covariance = variance * np.linalg.inv(fit.jac.T @ fit.jac)
    for (name, true), value, error in zip(TRUE.items(), fit.x, np.sqrt(np.diag(covariance)), strict=True):
        print(f"{name}: {value:.4f} +- {error:.4f}, true {true}")

    def curve_and_error(t):
        value, slope = ec.value_and_grad(model)(fit.x, t)
        return value, ec.sqrt(slope @ covariance @ slope)

    curve, error = (each.numpy() for each in ec.vmap(curve_and_error)(times))
    figure, axes = plt.subplots(figsize=(6, 3.5), layout="constrained")
    axes.plot(times, observed, ".", color="0.75", markersize=2, label="observed")
    axes.plot(times, curve, linewidth=1, label="fitted")
    axes.fill_between(times, curve - 3 * error, curve + 3 * error, alpha=0.4, label="3 standard errors")
    axes.set(xlabel="time", ylabel="signal", title="A damped wave, fitted by least squares")
    axes.legend()
    figure.savefig("least_squares.png", dpi=120)
    print("Saved least_squares.png")


if __name__ == "__main__":
    main()
