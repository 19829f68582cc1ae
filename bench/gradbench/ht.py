"""Hand tracking: how far measured points are from their places on a posed, skinned hand, and the Jacobian of that."""

from typing import NamedTuple

import numpy as np

import eagercy as ec
from bench.gradbench.task import compiled, doubles

# The pose is a rotation vector, a translation, and four angles for each of five fingers. A finger has four bones. Its
# first bends and spreads, the next two only bend, and the tip is rigid.
FIRST_BONES = 2 + 4 * np.arange(5)
BENDING = (FIRST_BONES[:, None] + np.arange(3)).ravel()
SMALL_ANGLE = 1e-4  # The eval takes a smaller rotation of the whole hand for none.


class Hand(NamedTuple):
    parents: tuple[int, ...]  # Of each bone. A root has -1.
    relatives: ec.Tensor  # From each bone's frame to its parent's, at rest.
    inverse_absolutes: ec.Tensor  # From the hand's frame to each bone's, at rest.
    vertices: ec.Tensor  # At rest, in homogeneous coordinates.
    weights: ec.Tensor  # Of each bone, for each vertex.
    triangles: ec.Tensor
    is_mirrored: bool


def joint(bend, spread):
    """Return the transform that turns about the x axis, and then about the z axis."""
    cx, sx, cz, sz = ec.cos(bend), ec.sin(bend), ec.cos(spread), ec.sin(spread)
    return ec.convert_to_tensor([[cz, -sz * cx, sz * sx, 0], [sz, cz * cx, -cz * sx, 0], [0, sx, cx, 0], [0, 0, 0, 1]])


def rotation_matrix(vector):
    angle, identity = ec.norm(vector), ec.eye(3, dtype=ec.float64)

    def rodrigues():
        x, y, z = ec.unstack(vector / angle)
        cross = ec.convert_to_tensor([[0, -z, y], [z, 0, -x], [-y, x, 0]])
        return identity + ec.sin(angle) * cross + (1 - ec.cos(angle)) * (cross @ cross)

    return ec.cond(angle < SMALL_ANGLE, lambda: identity, rodrigues)


def from_root(transforms, parents):
    """Return the product of the transforms from the root to each bone. Each round doubles the paths that are done."""
    # One more bone, which does nothing, stands above the roots.
    transforms, above = ec.concat([transforms, [ec.eye(4, dtype=ec.float64)]], 0), np.array([*parents, -1])
    while (above >= 0).any():
        transforms, above = transforms[above] @ transforms, above[above]
    return transforms[:-1]


def posed_vertices(pose, hand):
    bones, angles = len(hand.parents), ec.reshape(pose[6:], [5, 4])
    bends = ec.scatter_nd(BENDING[:, None], ec.reshape(ec.gather(angles, [0, 2, 3], axis=1), [-1]), [bones])
    spreads = ec.scatter_nd(FIRST_BONES[:, None], angles[:, 1], [bones])
    absolutes = from_root(hand.relatives @ ec.vmap(joint)(bends, spreads), hand.parents)
    transforms = (absolutes @ hand.inverse_absolutes)[:, :3]
    # A vertex goes to the weighted sum of the places where the bones would take it. Each is a column here.
    weighted = ec.reshape(ec.transpose(hand.weights)[:, None] * ec.transpose(hand.vertices), [4 * bones, -1])
    skinned = ec.reshape(ec.transpose(transforms, [1, 0, 2]), [3, 4 * bones]) @ weighted
    if hand.is_mirrored:
        skinned *= doubles([[-1], [1], [1]])
    return ec.transpose(rotation_matrix(pose[:3]) @ skinned + pose[3:6, None])


def errors(pose, places, hand, matches, points):
    """A point matches a vertex, or if there are `places`, those barycentric coordinates in a triangle."""
    vertices = posed_vertices(pose, hand)
    if places is None:
        return ec.reshape(points - ec.gather(vertices, matches), [-1])
    shares = ec.concat([places, 1 - ec.reduce_sum(places, 1, keepdims=True)], 1)
    corners = ec.gather(vertices, ec.gather(hand.triangles, matches))
    return ec.reshape(points - ec.reduce_sum(shares[:, :, None] * corners, 1), [-1])


def jacobian(pose, places, *data):
    in_pose = ec.jacfwd(errors)(pose, places, *data)
    if places is None:
        return in_pose
    # An error depends on its own place alone, so two columns hold the slopes in all the places.
    in_places = ec.jacfwd(lambda shift: errors(pose, places + shift, *data))(doubles([0, 0]))
    return ec.concat([in_places, in_pose], 1)


def arguments(given):
    data, model = given["data"], given["data"]["model"]
    arrays = [
        doubles(model[name]) for name in ("base_relatives", "inverse_base_absolutes", "base_positions", "weights")
    ]
    hand = Hand(tuple(model["parents"]), *arrays, ec.constant(model["triangles"]), model["is_mirrored"])
    places = doubles(given["us"]) if given["us"] else None
    return doubles(given["theta"]), places, hand, ec.constant(data["correspondences"]), doubles(data["points"])


FUNCTIONS = {
    "objective": lambda given: compiled(errors, *arguments(given)),
    "jacobian": lambda given: compiled(jacobian, *arguments(given)),
}
