"""Let arithmetic broadcast a small operand by itself, in place of a large copy such as the gradient of a sum makes."""

from __future__ import annotations

import math
from collections.abc import Callable

from eagercy._graph.graph import Graph, GraphNode

Shape = tuple[int, ...]

_ARITHMETIC = frozenset({"Add", "Sub", "Mul", "RealDiv", "DivNoNan", "ZeroMul", "ZeroDiv"})
_SMALL = 1 << 12  # Elements. Small ops run together only if each operand is a scalar or has the result's shape.


class Broadcasts:
    """The values of a graph that only repeat another."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._sources: dict[int, tuple[int, Shape]] = {}  # With the shape in which the source broadcasts.

    def visit(self, node: GraphNode, reshape: Callable[[int, Shape], int]) -> GraphNode:
        """Return a node, with the source in place of a repeated operand if the other has the result's shape."""
        if not node.op._definition._builtin:
            return node
        if node.name in ("Spread", "BroadcastTo"):
            self._note(node)
        elif self._sources and node.name in _ARITHMETIC:
            for position, value in enumerate(node.inputs):
                other = node.inputs[1 - position]
                if value in self._sources and other != value and self._shape(other) == self._shape(value):
                    source = reshape(*self._sources[value])
                    return node._replace(inputs=(other, source) if position else (source, other))
        return node

    def _shape(self, value: int) -> Shape | None:
        shape = self._graph.specs[value].shape
        return tuple(shape) if shape.is_fully_defined() else None

    def _note(self, node: GraphNode) -> None:
        source, (result,) = node.inputs[0], node.outputs
        before, after = self._shape(source), self._shape(result)
        shape = None if before is None or after is None else self._aligned(node, before, after)
        if not shape or not after:
            return
        if source in self._sources and not self._sources[source][1]:
            self._sources[result] = self._sources[source]
        elif math.prod(shape) == 1:
            self._sources[result] = source, ()
        elif math.prod(after) > _SMALL:
            self._sources[result] = source, shape

    def _aligned(self, node: GraphNode, before: Shape, after: Shape) -> Shape | None:
        """Return the source's shape at the result's rank, or None unless the node is sure to do no more than repeat."""
        if node.name == "BroadcastTo":
            shape = (1,) * (len(after) - len(before)) + before
            fits = len(shape) == len(after) and all(size in (1, full) for size, full in zip(shape, after, strict=True))
            return shape if fits else None
        rank = len(after)
        axes = self._graph.specs[node.inputs[2]].ints if node.inputs[2:] else range(rank)
        if node.op._attrs["mean"] or axes is None or not all(axis in range(-rank, rank) for axis in axes):
            return None
        repeated = {axis % rank for axis in axes}
        shape = tuple(1 if axis in repeated else size for axis, size in enumerate(after))
        kept = tuple(size for axis, size in enumerate(after) if axis not in repeated)
        fits = len(repeated) == len(axes) and before == (shape if node.op._attrs["keep_dims"] else kept)
        return shape if fits else None
