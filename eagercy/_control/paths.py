"""The paths that a gradient can take through a graph, and those that a tape inside the trace cannot see."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from eagercy._control.compound import where
from eagercy._control.custom_rule import CustomRule
from eagercy._ext.value.tensor import is_inexact
from eagercy._graph.graph import Graph, GraphNode, compound


def upstream(graph: Graph, needed: set[int]) -> Iterator[GraphNode]:
    """Yield the nodes that a gradient of the `needed` values can cross, and add their inputs to those."""
    for node in reversed(graph.nodes):
        if node.op._definition.differentiable and any(i in needed and is_inexact(graph.specs[i]) for i in node.outputs):
            kernel = compound(node.op)
            is_rule = isinstance(kernel, CustomRule)  # It stands for its function's ops.
            needed.update(node.inputs[len(kernel.own) :][: kernel.source_count] if is_rule else node.inputs)
            yield node


def reached(graph: Graph, targets: Iterable[int]) -> set[int]:
    """Return the values that a gradient of the targets can reach."""
    needed = set(targets)
    list(upstream(graph, needed))
    return {i for i in needed if is_inexact(graph.specs[i])}


def linking_node(graph: Graph, sources: set[int], needed: set[int]) -> GraphNode | None:
    """Return a branch or loop that gives one of the sources, and computes another of the `needed` values from it."""
    for node in graph.nodes:
        if sources.isdisjoint(node.outputs) or (kernel := compound(node.op)) is None:
            continue
        for position in where([i in sources for i in node.outputs]):
            others = where([i in needed and i != node.outputs[position] for i in node.outputs])
            if others and kernel.leads_to(position, others):
                return node
    return None


def has_path(graph: Graph, source: int, targets: Iterable[int]) -> bool:
    """Return whether eager code could find a gradient of the targets in the source."""
    needed = reached(graph, targets)
    return source in needed or linking_node(graph, {source}, needed) is not None
