"""Models from many fields, written for NumPy with no thought of derivatives. Each maps a vector to a number."""

import cmath
import copy
import dataclasses
import functools
import itertools
import math
from collections import namedtuple

import numpy as np
import pandas as pd
import scipy.fft
import scipy.integrate
import scipy.linalg
import scipy.signal
import scipy.sparse
import scipy.special
import scipy.stats
from numpy import exp, pi, sin

rng = np.random.default_rng(1)
PROGRAMS = {}


def program(*point, traces=True, batches=True):
    def enter(function):
        PROGRAMS[function.__name__] = function, np.array(point, float), traces, traces and batches
        return function

    return enter


@program(0.4, 1.5)
def heat_equation(p):
    """Two buffers that swap."""
    x = np.linspace(0, 1, 12)
    u = sin(pi * x) * p[1]
    u_next = np.empty_like(u)
    for _ in range(40):
        u_next[1:-1] = u[1:-1] + p[0] * (u[2:] - 2 * u[1:-1] + u[:-2])
        u_next[0] = u_next[-1] = 0
        u, u_next = u_next, u
    return np.trapezoid(u**2, x)


@program(1.0, 0.3)
def gauss_seidel(p):
    n = 7
    phi = np.zeros((n, n))
    phi[0, :] = p[0]
    for _ in range(4):
        for i in range(1, n - 1):
            for j in range(1, n - 1):
                phi[i, j] = 0.25 * (phi[i + 1, j] + phi[i - 1, j] + phi[i][j + 1] + phi[i][j - 1]) + p[1] ** 2
    return phi[1:-1, 1:-1].std()


@program(100.0, 0.25, 0.04)
def american_put(p):
    spot, vol, rate = p
    steps, strike = 14, 103.0
    dt = 1 / steps
    up = math.exp(vol * math.sqrt(dt))
    q = (math.exp(rate * dt) - 1 / up) / (up - 1 / up)
    values = [max(strike - spot * up ** (2 * j - steps), 0) for j in range(steps + 1)]
    for i in reversed(range(steps)):
        values = [
            max(math.exp(-rate * dt) * (q * b + (1 - q) * a), strike - spot * up ** (2 * j - i))
            for j, (a, b) in enumerate(itertools.pairwise(values))
        ]
    return values[0]


@program(0.6, 1.1)
def kepler(p):
    """Newton's method, which returns from inside its loop."""

    def anomaly(e, mean, tol=1e-13):
        if not 0 <= e < 1:
            raise ValueError("The orbit is not closed")
        E = mean
        for _ in range(50):
            step = (E - e * math.sin(E) - mean) / (1 - e * math.cos(E))
            E -= step
            if abs(step) < tol:
                return E
        raise RuntimeError("No convergence")

    E = anomaly(*p)
    return math.hypot(math.cos(E) - p[0], math.sqrt(1 - p[0] ** 2) * math.sin(E)) + math.atan2(E, 2)


SYMBOLS = rng.integers(0, 3, 60)


@program(0.3, -0.2, 0.5, 1.0)
def hidden_markov(p):
    stay = scipy.special.expit(p[:2])
    A = np.array([[stay[0], 1 - stay[0]], [1 - stay[1], stay[1]]])
    B = np.exp(np.outer(p[2:], [0, 1, -1]))
    B /= B.sum(axis=1, keepdims=True)
    alpha, total = np.full(2, 0.5), 0
    for symbol in SYMBOLS:
        alpha = alpha @ A * B[:, symbol]
        total += np.log(alpha.sum())
        alpha /= alpha.sum()
    return -total


class Neuron:
    rest = -65.0

    def __init__(self, tau, gain):
        self.tau, self.__gain = tau, gain
        self.v, self.spikes = self.rest, 0

    @property
    def rate(self):
        return math.exp(-1 / self.tau)

    def step(self, current):
        self.v = self.rest + (self.v - self.rest) * self.rate + self.__gain * current
        if self.v > -50:
            self.v -= 12
            self.spikes += 1


class AdaptingNeuron(Neuron):
    def step(self, current):
        super().step(current / (1 + 0.1 * self.spikes))


@program(8.0, 2.5)
def spiking_neuron(p):
    cell, trace = AdaptingNeuron(*p), []
    for t in range(80):
        cell.step(1 + math.sin(0.2 * t))
        trace.append(cell.v)
    return np.mean(trace) + cell.spikes


SERIES = rng.normal(size=90).cumsum() * 0.1


@program(0.5, 0.2, -0.1, 0.3)
def arma(p):
    errors = np.zeros_like(SERIES)
    for t in range(3, SERIES.size):
        errors[t] = SERIES[t] - np.dot(p[:3], SERIES[t - 3 : t][::-1]) - p[3] * errors[t - 1]
    return np.sum(errors**2)


@program(1.45, 2.2, 0.11, 0.07)
def thin_film(p):
    total = 0
    for wavelength in (0.45, 0.55, 0.65):
        M = np.eye(2, dtype=complex)
        for index, depth in zip(p[:2], p[2:], strict=True):
            d = 2 * math.pi * index * depth / wavelength
            M = M @ np.array([[cmath.cos(d), 1j * cmath.sin(d) / index], [1j * index * cmath.sin(d), cmath.cos(d)]])
        b, c = M @ [1, 1.5]
        total += abs((b - c) / (b + c)) ** 2
    return total


BARS = [(0, 1), (1, 2), (0, 2), (1, 3), (2, 3)]
JOINTS = np.array([[0, 0], [1, 0], [0.5, 1], [1.5, 1]])


@program(1.0, 1.2, 0.8, 1.1, 0.9)
def truss(areas):
    K = np.zeros((8, 8))
    for area, (a, b) in zip(areas, BARS, strict=True):
        d = JOINTS[b] - JOINTS[a]
        length = np.sqrt(d @ d)
        v = np.r_[-d, d] / length
        dofs = [2 * a, 2 * a + 1, 2 * b, 2 * b + 1]
        K[np.ix_(dofs, dofs)] += area / length * np.outer(v, v)
    free, force = [2, 4, 5, 6, 7], np.zeros(8)
    force[7] = -1
    u = np.zeros(8)
    u[free] = scipy.linalg.solve(K[free][:, free], force[free], assume_a="pos")
    return force @ u


@program(1.0, 0.3)
def quantum_well(p):
    x, dx = np.linspace(-3, 3, 14, retstep=True)
    H = (np.eye(14) - 0.5 * np.eye(14, k=1) - 0.5 * np.eye(14, k=-1)) / dx**2
    H[np.diag_indices_from(H)] += 0.5 * p[0] * x**2 + p[1] * x**4
    energies, states = np.linalg.eigh(H)
    return energies[1] - energies[0] + np.sum(states[:, 0] ** 2 * x**2)


@program(0.8, 0.2)
def split_step(p):
    x = np.arange(16) * 0.5 - 4
    k = 2 * np.pi * scipy.fft.fftfreq(16, 0.5)
    psi = np.exp(-(x**2) * p[0]).astype(complex)
    for _ in range(12):
        psi *= np.exp(0.05j * p[1] * np.abs(psi) ** 2)
        psi = scipy.fft.ifft(np.exp(-0.025j * k**2) * scipy.fft.fft(psi))
    return float(np.sum(x**2 * (psi * psi.conj()).real))


DOSES = pd.DataFrame({"time": [0.5, 1, 2, 4, 8], "level": [2.1, 3.0, 3.1, 2.0, 0.8]})


@program(1.3, 0.25, 20.0, 0.3)
def pharmacokinetics(theta):
    p = dict(zip(["ka", "ke", "volume", "sigma"], theta, strict=True))
    t = DOSES["time"].to_numpy()
    level = 100 * p["ka"] / (p["volume"] * (p["ka"] - p["ke"])) * (exp(-p["ke"] * t) - exp(-p["ka"] * t))
    prior = scipy.stats.gamma(2, scale=0.5).logpdf(p["sigma"])
    return -scipy.stats.norm.logpdf(np.log(DOSES.level.values), np.log(level), p["sigma"]).sum() - prior


@dataclasses.dataclass
class Vector:
    x: float
    y: float

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __rmul__(self, scale):
        return Vector(scale * self.x, scale * self.y)

    def __abs__(self):
        return math.sqrt(self.x**2 + self.y**2)


@program(1.0, 1.1)
def orbit(p):
    position, velocity, t = Vector(p[0], 0.0), Vector(0.0, p[1]), 0.0
    while t < 2:
        velocity = velocity + (-0.05 / abs(position) ** 3) * position
        position = position + 0.05 * velocity
        t += 0.05
    return position.x + position.y * t


RAIN = rng.gamma(0.6, 8, 50)


@program(30.0, 0.15, 0.6)
def rainfall_runoff(p):
    capacity, recession, split = p
    state = {"soil": 10.0, "river": 0.0}
    flows = np.zeros(len(RAIN))
    for day, rain in enumerate(RAIN):
        state["soil"] += rain - min(2.0, 0.1 * state["soil"])
        if state["soil"] <= capacity:
            excess = 0
        elif state["soil"] < 1.2 * capacity:
            excess = split * (state["soil"] - capacity)
        else:
            excess = state["soil"] - 1.1 * capacity
        state["soil"] -= excess
        state["river"] = (1 - recession) * state["river"] + excess
        flows[day] = recession * state["river"]
    return np.sqrt(np.mean((flows - 3) ** 2))


@program(0.35, 0.9)
def value_iteration(p):
    share, discount = p
    capital = np.linspace(0.1, 0.4, 6)
    consumption = np.maximum(capital[:, None] ** share - capital, 1e-3)
    V = np.zeros(6)
    while True:
        new = (np.log(consumption) + 0.5 * discount * V).max(axis=1)
        change = np.max(np.abs(new - V))
        V = new
        if change < 1e-12:
            break
    return V.sum()


INPUTS, LABELS = rng.normal(size=(10, 2)), rng.integers(0, 2, 10)
Layer = namedtuple("Layer", "weights bias")


@program(*rng.normal(size=17))
def perceptron(flat):
    def layers(sizes):
        used = 0
        for m, n in itertools.pairwise(sizes):
            yield Layer(flat[used : used + m * n].reshape(m, n), flat[used + m * n : used + m * n + n])
            used += m * n + n

    logits = functools.reduce(lambda h, layer: np.tanh(h @ layer.weights + layer.bias), layers([2, 3, 2]), INPUTS)
    logits -= logits.max(1)[:, np.newaxis]
    return -np.mean(logits[range(10), LABELS] - np.log(np.exp(logits).sum(1)))


LINKS = scipy.sparse.random(9, 9, 0.4, "csr", random_state=2)


@program(0.3, 1.0)
def page_rank(p):
    rank = np.ones(9) / 9
    seed = scipy.special.softmax(p[1] * np.arange(9) / 9)
    for _ in range(15):
        rank = p[0] * (LINKS @ rank) + (1 - p[0]) * seed
    return rank.dot(np.log(rank))


IMAGE = rng.random((8, 8))


@program(0.9, 0.2)
def blur(p):
    x, y = np.mgrid[-1:2, -1:2]
    kernel = np.exp(-(x**2 + y**2) / (2 * p[0] ** 2))
    kernel /= kernel.sum()
    smooth = scipy.signal.convolve2d(IMAGE, kernel, mode="same")
    pooled = np.empty((6, 6))
    for i in range(6):
        for j in range(6):
            pooled[i, j] = np.sum(smooth[i : i + 3, j : j + 3] * kernel)
    pooled[pooled < p[1]] = 0
    return np.abs(np.diff(pooled, axis=0)).sum()


TIMES, DIED, AGES = rng.exponential(size=12), rng.random(12) < 0.7, rng.normal(size=(12, 2))


@program(0.3, -0.4)
def cox_regression(beta):
    risk = AGES.dot(beta)
    total = 0.0
    for i in np.argsort(TIMES):
        if not DIED[i]:
            continue
        total += risk[i] - math.log(sum(math.exp(r) for r, t in zip(risk, TIMES, strict=True) if t >= TIMES[i]))
    return -total


@program(0.3, 0.7, 0.05)
def cosmic_distance(p):
    matter, dark, curvature = p.tolist()
    z = np.linspace(0, 2, 21)
    inverse = np.vectorize(lambda z: 1 / math.sqrt(matter * (1 + z) ** 3 + curvature * (1 + z) ** 2 + dark))
    distance = scipy.integrate.cumulative_trapezoid(inverse(z), z, initial=0)
    return np.log10((1 + z[1:]) * distance[1:]).sum() + np.interp(0.55, z, distance)


@program(0.5, 1.2, 0.3)
def phylogeny(p):
    Q = np.full((3, 3), p[0])
    Q[0, 1] = Q[1, 0] = p[1]
    np.fill_diagonal(Q, 0)
    np.fill_diagonal(Q, -Q.sum(axis=1))

    def partial(tree):
        if isinstance(tree, int):
            return np.identity(3)[tree]
        return math.prod(scipy.linalg.expm(Q * p[2]) @ partial(child) for child in tree)

    return np.log(partial(((0, 1), (2, (1, 1)))).mean())


@program(0.2, 0.5, 0.3)
def robot_arm(angles):
    def joint(angle, length=1.0):
        T = np.identity(3)
        c, s = np.cos(angle), np.sin(angle)
        T[:2, :2] = [[c, -s], [s, c]]
        T[0, 2], T[1, 2] = length * c, length * s
        return T

    bent = copy.deepcopy(angles)
    bent[-1] *= 2
    tip = np.linalg.multi_dot(list(map(joint, bent)))[:2, 2]
    return math.dist(tip, (1.0, 2.0)) + angles[-1].item()


@program(1.7)
def bessel_series(p):
    x, term, total, k = p[0], 1.0, 1.0, 0
    while abs(term) > 1e-14 and k < 100:
        k += 1
        term *= -(x**2) / (4 * k * k)
        total += term
    return total


@program(3.0, 0.4)
def logistic_map(p):
    xs = [p[1]]
    for _ in range(60):
        xs.append(p[0] * xs[-1] * (1 - xs[-1]))
    return sum(xs) / len(xs) + np.array(xs)[-10:].var()


@program(0.5, 0.3, traces=False)
def adaptive_solver(p):
    solution = scipy.integrate.solve_ivp(
        lambda t, y: [y[1], -p[0] * math.sin(y[0]) - p[1] * y[1]],
        (0, 1),
        np.array([1, 0]) + 0 * p,
        rtol=1e-9,
        atol=1e-9,
    )
    return solution.y[0, -1]
