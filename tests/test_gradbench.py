"""The GradBench programs on small inputs, against plain NumPy and its differences, and the protocol."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats
from scipy.spatial.transform import Rotation

from bench.gradbench import det
from bench.gradbench.__main__ import evaluate

ONCE = {"min_runs": 1, "min_seconds": 0}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def answer(module, function, given):
    """Return the output for an input, both as they would be after a trip through JSON."""
    given = json.loads(json.dumps(given | ONCE, default=np.ndarray.tolist))
    return json.loads(json.dumps(evaluate(module, function, given)["output"]))


def differences(f, x, step=1e-6):
    x = np.asarray(x, float)
    columns = [(f(x + shift) - f(x - shift)) / (2 * step) for shift in step * np.eye(x.size).reshape(-1, *x.shape)]
    return np.stack(columns, -1).reshape(np.shape(columns[0]) + x.shape)


def assert_close(actual, expected):
    np.testing.assert_allclose(np.array(actual), expected, rtol=1e-6, atol=1e-7, strict=True)


def test_lse(rng):
    x = 1000 + rng.random(30)
    assert_close(answer("lse", "primal", {"x": x}), special.logsumexp(x))
    assert_close(answer("lse", "gradient", {"x": x}), special.softmax(x))


def test_llsq(rng):
    given, t = {"x": rng.random(4), "n": 21}, np.arange(-10, 11) / 10
    powers = np.vander(t, 4, increasing=True)
    residuals = powers @ given["x"] - np.sign(t)
    assert_close(answer("llsq", "primal", given), residuals @ residuals / 2)
    assert_close(answer("llsq", "gradient", given), residuals @ powers)


def test_ode(rng):
    # The solution is a polynomial of degree 4, for which the steps are exact.
    given = {"x": rng.random(4) + 0.5, "s": 3}
    end = np.cumprod(2 * given["x"] / [1, 2, 3, 4])
    assert_close(answer("ode", "primal", given), end)
    assert_close(answer("ode", "gradient", given), end[-1] / given["x"])


@pytest.mark.parametrize("largest_batched", [3, 5])
def test_det(rng, monkeypatch, largest_batched):
    monkeypatch.setattr(det, "LARGEST_BATCHED", largest_batched)
    matrix = rng.random((5, 5))
    given, value = {"A": matrix.ravel(), "ell": 5}, np.linalg.det(matrix)
    assert_close(answer("det", "primal", given), value)
    assert_close(answer("det", "gradient", given), value * np.linalg.inv(matrix).T.ravel())


def test_kmeans(rng):
    points = rng.random((20, 2))
    given = {"points": points, "centroids": points[:3]}
    distances = np.square(points[:, None] - points[:3]).sum(-1)
    means = np.array([points[distances.argmin(1) == i].mean(0) for i in range(3)])
    assert_close(answer("kmeans", "cost", given), distances.min(1).sum())
    assert_close(answer("kmeans", "dir", given), points[:3] - means)


def test_gmm(rng):
    d, k, n, m, gamma = 4, 2, 6, 1, 1.5
    x, shapes = rng.normal(size=(n, d)), {"alpha": k, "mu": (k, d), "q": (k, d), "l": (k, d * (d - 1) // 2)}
    params = {name: rng.normal(size=shape) / 2 for name, shape in shapes.items()}

    def log_posterior(**changed):
        weights, means, diagonals, belows = (params | changed).values()
        density = prior = 0
        for weight, mean, diagonal, below in zip(special.softmax(weights), means, diagonals, belows, strict=True):
            upper = np.diag(np.exp(diagonal))
            upper[np.triu_indices(d, 1)] = below
            density += weight * stats.multivariate_normal.pdf(x, mean, np.linalg.inv(upper @ upper.T))
            prior += stats.wishart.logpdf(upper @ upper.T, d + m + 1, np.eye(d) / gamma**2)
        return np.log(density).sum() + prior

    given = params | {"d": d, "k": k, "n": n, "x": x, "m": m, "gamma": gamma}
    assert_close(answer("gmm", "objective", given), log_posterior())
    gradient = answer("gmm", "jacobian", given)
    for name, value in params.items():
        assert_close(gradient[name], differences(lambda v, name=name: log_posterior(**{name: v}), value))


def test_lstm(rng):
    main, extra, state = rng.random((4, 12)), rng.random((3, 3)), rng.random((4, 3))
    text = rng.integers(2, size=(6, 3)).astype(float)

    def loss(flat):
        layers, (in_weight, out_weight, out_bias) = flat[:48].reshape(2, 2, 4, 3), flat[48:].reshape(3, 3)
        states, terms = state.reshape(2, 2, 3).copy(), []
        for i in range(len(text) - 1):
            x = text[i] * in_weight
            for (w, b), (hidden, cell) in zip(layers, states, strict=True):
                cell *= special.expit(x * w[0] + b[0])
                cell += special.expit(hidden * w[1] + b[1]) * np.tanh(hidden * w[3] + b[3])
                hidden[:] = x = special.expit(x * w[2] + b[2]) * np.tanh(cell)
            scores = x * out_weight + out_bias
            terms.append(text[i + 1] * np.log(np.exp(scores) / (np.exp(scores).sum() + 2)))
        return -np.mean(terms)

    given, flat = {"main_params": main, "extra_params": extra, "state": state, "sequence": text}, np.append(main, extra)
    assert_close(answer("lstm", "objective", given), loss(flat))
    assert_close(answer("lstm", "jacobian", given), differences(loss, flat))


@pytest.mark.parametrize("rotation", [[0.3, -0.2, 0.5], [0, 0, 0]])
def test_ba(rng, rotation):
    camera, point, weight, feature = np.append(rotation, rng.random(8)), np.array([1, 2, 6.0]), 0.4, rng.random(2)

    def error(flat):
        seen = Rotation.from_rotvec(flat[:3]).apply(flat[11:14] - flat[3:6])
        image = seen[:2] / seen[2]
        return flat[14] * (image * np.polyval([flat[10], flat[9], 1], image @ image) * flat[6] + flat[7:9] - feature)

    given = {"n": 2, "m": 3, "p": 12, "cam": camera, "x": point, "w": weight, "feat": feature}
    flat, errors = np.array([*camera, *point, weight]), answer("ba", "objective", given)
    assert_close(errors["reproj_error"].pop("elements"), error(flat))
    assert errors == {"reproj_error": {"repeated": 12}, "w_err": {"element": pytest.approx(0.84), "repeated": 12}}
    jacobian = answer("ba", "jacobian", given)
    assert_close(jacobian["vals"], np.append(differences(error, flat), -2 * weight))
    assert jacobian["cols"] == 2 * [*range(11), 22, 23, 24, 31] + [42]
    assert jacobian["rows"] == [*range(0, 361, 15), *range(361, 366), 372]


@pytest.mark.parametrize("on_triangles", [False, True])
def test_ht(rng, on_triangles):
    parents = [-1, 0, *(1 if bone % 4 == 2 else bone - 1 for bone in range(2, 21)), 0]
    relatives, inverses = np.eye(4) + rng.random((2, 22, 4, 4)) / 4
    vertices, weights = np.c_[rng.random((5, 3)), np.ones(5)], rng.dirichlet(np.ones(22), 5)
    triangles, matches, points = rng.integers(5, size=(4, 3)), [3, 0, 3], rng.random((3, 3))
    pose, places = rng.normal(size=26), rng.random((3, 2))

    def errors(pose, places):
        angles, absolutes = np.zeros((22, 2)), []
        for finger, (bend, spread, second, third) in enumerate(pose[6:].reshape(5, 4)):
            angles[2 + 4 * finger : 5 + 4 * finger] = [bend, spread], [second, 0], [third, 0]
        for parent, relative, own in zip(parents, relatives, angles, strict=True):
            turn = np.eye(4)
            turn[:3, :3] = Rotation.from_euler("xz", own).as_matrix()
            absolutes.append((np.eye(4) if parent < 0 else absolutes[parent]) @ relative @ turn)
        skinned = np.einsum("vb,bij,vj->vi", weights, absolutes @ inverses, vertices)[:, :3]
        posed = Rotation.from_rotvec(pose[:3]).apply(skinned * [-1 if on_triangles else 1, 1, 1]) + pose[3:6]
        if not on_triangles:
            return (points - posed[matches]).ravel()
        return (points - np.einsum("pc,pci->pi", np.c_[places, 1 - places.sum(1)], posed[triangles[matches]])).ravel()

    model = {"parents": parents, "base_relatives": relatives, "inverse_base_absolutes": inverses, "weights": weights}
    model |= {"base_positions": vertices, "triangles": triangles, "is_mirrored": on_triangles}
    data = {"model": model, "correspondences": matches, "points": points}
    given = {"theta": pose, "us": places if on_triangles else [], "data": data}
    expected = differences(lambda pose: errors(pose, places), pose)
    if on_triangles:
        expected = np.c_[differences(lambda places: errors(pose, places), places).sum(1), expected]
    assert_close(answer("ht", "objective", given), errors(pose, places))
    assert_close(answer("ht", "jacobian", given), expected)


# Between them, these two tests have each of the four nestings of modes.
@pytest.mark.parametrize("modes", ["ff", "rr"])
def test_saddle(modes):
    point = answer("saddle", modes, {"start": [1.0, -2.0]})
    np.testing.assert_allclose(point, np.zeros(4), atol=2e-5, strict=True)


@pytest.mark.parametrize("modes", ["fr", "rf"])
def test_particle(modes):
    charges = np.array([[10, 10 - answer("particle", modes, {"w": 0.0})], [10, 0]])
    x, velocity = np.array([0, 8.0]), np.array([0.75, 0])
    while x[1] + velocity[1] / 10 > 0:
        force = sum((x - charge) / np.linalg.norm(x - charge) ** 3 for charge in charges)
        x, velocity = x + velocity / 10, velocity + force / 10
    assert abs(x[0] - x[1] * velocity[0] / velocity[1]) < 1e-3


def test_the_protocol():
    lse = {"kind": "evaluate", "module": "lse", "function": "gradient"}
    messages = [
        {"kind": "start"},
        {"kind": "define", "module": "task"},
        {"kind": "define", "module": "lse"},
        lse | {"function": "hessian", "input": {"x": [1.0]} | ONCE},
        lse | {"input": {"x": "text"} | ONCE},
        lse | {"input": {"x": [3, 3], "min_runs": 3, "min_seconds": 0}},
        {"kind": "analysis", "of": 5, "valid": True},
        lse | {"input": {"x": [3, 3], "min_runs": 1, "min_seconds": 0.002}},
    ]
    lines = "".join(json.dumps({"id": i, **message}) + "\n" for i, message in enumerate(messages))
    command, root = [sys.executable, "-m", "bench.gradbench"], Path(__file__).parents[1]
    output = subprocess.run(command, input=lines, capture_output=True, text=True, check=True, cwd=root).stdout
    responses = [json.loads(line) for line in output.splitlines()]
    assert [response.pop("id") for response in responses] == list(range(8))
    start, unknown, defined, missing, bad, counted, analysis, lasting = responses
    assert (start, defined, analysis) == ({"tool": "eagercy"}, {"success": True}, {})
    assert [response["success"] for response in (unknown, missing, bad, counted)] == [False, False, False, True]
    assert "no module 'task'" in unknown["error"] and "no function 'hessian'" in missing["error"]
    assert counted["output"] == pytest.approx([0.5, 0.5])
    assert [timing["name"] for timing in counted["timings"]] == ["prepare"] + 3 * ["evaluate"]
    runs = [timing["nanoseconds"] for timing in lasting["timings"][1:]]
    assert sum(runs[:-1]) <= 2e6 <= sum(runs)
