"""Differentiate through a SciPy root finder by the implicit function theorem, and fit an orbit with it.

Kepler's equation, E - e sin(E) = M, has no closed form for the eccentric anomaly E. Its derivatives do, in terms of the
solution, so the rule never looks at the solver's iterations.
"""

import numpy as np
from scipy.optimize import newton

import eagercy as ec


@ec.custom_op(numpy=True)
def kepler(mean, e):
    return newton(lambda a: a - e * np.sin(a) - mean, mean + 0.0, lambda a: 1 - e * np.cos(a), tol=1e-13)


@kepler.defgrad
def _(g, anomaly, mean, e):
    # The rule is made of ops and uses the op's own output, so it also gives forward mode and higher orders.
    scaled = g / (1 - e * ec.cos(anomaly))
    return scaled, ec.reduce_sum(scaled * ec.sin(anomaly))


def distance(times, orbit):
    return orbit["axis"] * (1 - orbit["e"] * ec.cos(kepler(times + orbit["phase"], orbit["e"])))


def main():
    times = ec.constant(np.linspace(0, 2 * np.pi, 40))
    ec.check_gradients(kepler, [times[:5], np.float64(0.3)], order=2)
    print("The rule agrees with finite differences, to second order and in both modes.")

    true = {"axis": 1.5, "e": 0.4, "phase": 0.3}
    observed = distance(times, true) + np.random.default_rng(0).normal(0, 0.005, times.shape)

    def loss(orbit):
        return ec.reduce_mean((distance(times, orbit) - observed) ** 2)

    fit = ec.minimize(loss, {"axis": 1.2, "e": 0.2, "phase": 0.0}, bounds=[(0.1, 5), (0, 0.8), (-1, 1)])
    for name, value in fit.x.items():
        print(f"{name}: fitted {float(value):.3f}, true {true[name]}")


if __name__ == "__main__":
    main()
