"""Where a block looks for the NaN that a plain matrix product makes in place of one in which zero wins.

A block that finds one gives up, and its ops run one by one. It may check each product, or only its own outputs.
"""

from __future__ import annotations

from collections.abc import Sequence

from eagercy._graph.graph import Graph, GraphNode
from eagercy._graph.simplify import is_view

# Given a NaN, each of these gives NaN, or a zero that it would have given for any value.
_PASS_NAN_ON = {"Add", "Sub", "Neg", "Mul", "MatMul", "ZeroMul", "TanhGrad", "SigmoidGrad"}


def outputs_to_check(graph: Graph, run: Sequence[GraphNode], outputs: Sequence[int]) -> list[int] | None:
    """Return the outputs whose check can stand for that of every product, or None if none can or it costs more."""
    suspects: set[int] = set()
    probes = 0
    for node in run:
        if node.name == "MatMul" and node.op._attrs["zero_wins"]:
            spec = graph.specs[node.outputs[0]]
            if spec.dtype.name not in ("float32", "float64"):
                return None
            probes += max(spec.shape, default=1)
        elif suspects.isdisjoint(node.inputs):
            continue
        elif node.name not in _PASS_NAN_ON and not is_view(graph, node):
            return None
        suspects.update(node.outputs)
    checked = [i for i in outputs if i in suspects]
    return checked if sum(graph.specs[i].shape.num_elements() or 0 for i in checked) < probes else None
