"""Merge each sum with a term that is mostly zeros, such as a slice's gradient, to skip those zeros."""

from __future__ import annotations

from collections import Counter
from typing import Any

from eagercy._ext.dispatch.opdef import Op, op_def
from eagercy._ext.program.interpreter import AddInPlace
from eagercy._graph.graph import GraphNode


def merge_sparse_sums(nodes: list[GraphNode], results: list[int]) -> list[GraphNode]:
    """Return the nodes, with an `AddInPlace` in place of the op of each such sum."""
    terms = {node.outputs[0]: node for node in nodes if node.op._kernel.adds_in_place}
    if not terms:
        return nodes
    uses = Counter([*results, *(i for node in nodes for i in node.inputs)])
    kept, merged = [], set()
    for node in nodes:
        if node.op._definition is op_def("Add"):
            for total, value in (node.inputs, node.inputs[::-1]):
                if value in terms and uses[value] == 1:
                    term = terms[value]
                    merged.add(term)
                    step: Any = AddInPlace(node.op, term.op)
                    node = GraphNode(step, (total, *term.inputs), node.outputs, node.line)
                    break
        kept.append(node)
    return [node for node in kept if node not in merged]


def updates_in_place(step: Any) -> bool:
    """Return whether an op or a step gives its first input with a few elements changed."""
    return isinstance(step, AddInPlace) or (isinstance(step, Op) and step._kernel.updates_in_place)
