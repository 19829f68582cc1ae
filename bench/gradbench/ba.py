"""Bundle adjustment: the errors of points as cameras see them, and their sparse Jacobian."""

from typing import NamedTuple

import numpy as np

import eagercy as ec
from bench.gradbench.task import compiled, doubles

CAMERA, POINT = 11, 3  # Parameters of each.
SHOWN = 30  # The eval asks for this many of the first entries of each array, and the last.


class Observations(NamedTuple):
    camera: ec.Tensor
    point: ec.Tensor
    weight: ec.Tensor
    feature: ec.Tensor


def cross(a, b):
    return ec.stack([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)])


def rotate(rotation, x):
    """Turn a point about a vector, by its length."""
    squared = ec.reduce_sum(ec.square(rotation))

    def rodrigues():
        angle = ec.sqrt(squared)
        axis, cosine = rotation / angle, ec.cos(angle)
        return x * cosine + cross(axis, x) * ec.sin(angle) + axis * ec.reduce_sum(axis * x) * (1 - cosine)

    return ec.cond(squared > 0, rodrigues, lambda: x + cross(rotation, x))


def reprojection_error(camera, point, weight, feature):
    rotation, centre, focal_length, principal_point, distortion = ec.split(camera, [3, 3, 1, 2, 2])
    seen = rotate(rotation, point - centre)
    flat = seen[:2] / seen[2]
    squared = ec.reduce_sum(ec.square(flat))
    distorted = flat * (1 + squared * (distortion[0] + squared * distortion[1]))
    return weight * (distorted * focal_length + principal_point - feature)


def weight_error(weight):
    return 1 - ec.square(weight)


def errors(cameras, points, observations):
    def one(seen):
        return reprojection_error(cameras[seen.camera], points[seen.point], seen.weight, seen.feature)

    return ec.map_fn(one, observations), weight_error(observations.weight)


def jacobian(cameras, points, observations):
    """Return compressed sparse rows: two for each reprojection error, and then one for each weight's error."""
    count, width = observations.weight.shape[0], CAMERA + POINT + 1
    first_point, first_weight = cameras.size, cameras.size + points.size
    weight_columns = first_weight + ec.range(count)

    def block(pair):
        seen, weight_column = pair
        slopes = ec.jacrev(reprojection_error, (0, 1, 2))
        in_camera, in_point, in_weight = slopes(cameras[seen.camera], points[seen.point], seen.weight, seen.feature)
        starts = CAMERA * seen.camera, first_point + POINT * seen.point
        columns = ec.concat([starts[0] + ec.range(CAMERA), starts[1] + ec.range(POINT), [weight_column]], 0)
        return ec.stack([columns, columns]), ec.concat([in_camera, in_point, in_weight[:, None]], 1)

    columns, values = ec.map_fn(block, (observations, weight_columns))
    return {
        "rows": ec.concat([width * ec.range(2 * count), 2 * width * count + ec.range(count + 1)], 0),
        "cols": ec.concat([ec.reshape(columns, [-1]), weight_columns], 0),
        "vals": ec.concat([ec.reshape(values, [-1]), ec.vmap(ec.grad(weight_error))(observations.weight)], 0),
    }


def arguments(given):
    """Return copies of the one camera, point and observation that are given. Each copy is computed for itself."""
    n, m, p = given["n"], given["m"], given["p"]
    order = np.arange(p, dtype=np.int32)
    weights, features = doubles(np.full(p, given["w"])), doubles(np.tile(given["feat"], (p, 1)))
    observations = Observations(ec.constant(order % n), ec.constant(order % m), weights, features)
    return doubles(np.tile(given["cam"], (n, 1))), doubles(np.tile(given["x"], (m, 1))), observations


def report_errors(result):
    reprojection, weight = result
    return {
        "reproj_error": {"elements": reprojection[0].tolist(), "repeated": len(reprojection)},
        "w_err": {"element": weight[0].item(), "repeated": len(weight)},
    }


def report_jacobian(result):
    return {name: [*array[:SHOWN].tolist(), array[-1].item()] for name, array in result.items()}


FUNCTIONS = {
    "objective": lambda given: compiled(errors, *arguments(given), report=report_errors),
    "jacobian": lambda given: compiled(jacobian, *arguments(given), report=report_jacobian),
}
