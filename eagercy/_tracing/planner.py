"""Turn a graph into the program that runs when nothing watches its ops."""

from __future__ import annotations

from eagercy._ext.program import Program
from eagercy._tracing.graph import Graph
from eagercy._tracing.simplify import simplify
from eagercy._tracing.tracer import program_of


def plan(graph: Graph, fuse: bool) -> Program:
    """Return the optimised program."""
    nodes, constants, results = simplify(graph)
    return program_of(graph, nodes, graph.arguments, constants, results)
