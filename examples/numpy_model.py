"""Differentiate and compile a Kalman filter that was written for NumPy, and time it."""

import time
import timeit

import numpy as np

import eagercy as ec

POSITIONS = np.random.default_rng(0).normal(size=200).cumsum()


def negative_log_likelihood(log_variances):
    """Track a position and its velocity. Nothing here knows of eagercy."""
    variances = np.exp(log_variances)
    transition = np.array([[1.0, 1.0], [0.0, 1.0]])
    state, covariance, total = np.zeros(2), np.eye(2), 0.0
    for position in POSITIONS:
        state = transition @ state
        covariance = transition @ covariance @ transition.T + np.diag(variances[:2])
        error, spread = position - state[0], covariance[0, 0] + variances[2]
        gain = covariance[:, 0] / spread
        state += gain * error
        covariance -= np.outer(gain, covariance[0])
        total += (np.log(2 * np.pi * spread) + error**2 / spread) / 2
    return total


def differences(p, step=1e-5):
    steps = step * np.eye(len(p))
    return np.array([negative_log_likelihood(p + h) - negative_log_likelihood(p - h) for h in steps]) / (2 * step)


def seconds(function, p):
    return min(timeit.repeat(lambda: function(p), number=3, repeat=5)) / 3


def main():
    p = np.array([-1.0, -3.0, -1.0])
    compiled = ec.function(ec.value_and_grad(ec.differentiable(negative_log_likelihood)), jit_compile=True)
    start = time.perf_counter()
    _, gradient = compiled(p)
    print(f"Traced and compiled an unchanged NumPy Kalman filter in {time.perf_counter() - start:.1f} s")

    error = np.abs(gradient.numpy() / differences(p) - 1).max()
    print(f"Its gradient differs from finite differences by at most {error:.1e}")
    if not error < 1e-6:
        raise SystemExit("That is too much: the gradient is wrong.")

    fast = seconds(compiled, p)
    print(f"Value and gradient, compiled: {fast * 1e6:,.0f} µs")
    for label, function in [("the value alone", negative_log_likelihood), ("finite differences", differences)]:
        slow = seconds(function, p)
        print(f"NumPy, {label}: {slow * 1e6:,.0f} µs, a speed-up of {slow / fast:.1f}×")


if __name__ == "__main__":
    main()
