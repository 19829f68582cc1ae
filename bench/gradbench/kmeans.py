"""The cost of a k-means clustering, and Newton's direction for the centroids."""

import eagercy as ec
from bench.gradbench.task import compiled, doubles


def cost(centroids, points):
    # |p - c|² is |p|² + |c|² - 2 p·c, and its first term is the same for all the centroids.
    rest = ec.reduce_sum(ec.square(centroids), 1, keepdims=True) + ec.matmul(-2 * centroids, points, transpose_b=True)
    return ec.reduce_sum(ec.square(points)) + ec.reduce_sum(ec.reduce_min(rest, 0))


def direction(centroids, points):
    # The Hessian is diagonal, so its product with ones is all of it.
    gradient, diagonal = ec.jvp(lambda c: ec.grad(cost)(c, points), [centroids], [ec.ones_like(centroids)])
    return gradient / diagonal


FUNCTIONS = {
    "cost": lambda given: compiled(cost, doubles(given["centroids"]), doubles(given["points"])),
    "dir": lambda given: compiled(direction, doubles(given["centroids"]), doubles(given["points"])),
}
