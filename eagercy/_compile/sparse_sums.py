"""Merge each sum with a term that is mostly zeros, such as a slice's gradient, to skip those zeros."""

from __future__ import annotations

from collections import Counter
from typing import Any

from eagercy._ext.dispatch.opdef import Op, op_def
from eagercy._ext.program.interpreter import AddInPlace
from eagercy._graph.graph import Graph, GraphNode


def _lone_terms(graph: Graph) -> tuple[dict[int, GraphNode], Counter[int]]:
    """Return the node that makes each value that is mostly zeros and is used once, and the uses of all values."""
    terms = [node for node in graph.nodes if node.op._kernel.adds_in_place]
    uses = Counter([*graph.results, *(i for node in graph.nodes for i in node.inputs)] if terms else [])
    return {node.outputs[0]: node for node in terms if uses[node.outputs[0]] == 1}, uses


def _add_parts_first(graph: Graph) -> Graph:
    """Where a running sum takes the gradient of the same slice twice, add the two parts, and that to the sum."""
    (terms, uses), nodes = _lone_terms(graph), graph.nodes
    terms = {i: node for i, node in terms.items() if node.op._definition.inputs[-1].name == "dy"}
    if len(terms) < 2:
        return graph
    # For each running sum, the latest term of each slice. An earlier term of that slice is folded into the later one.
    sums: dict[int, dict[Any, int]] = {}
    folded, summed = dict[int, int](), set[int]()
    for node in nodes:
        if node.op._definition is not op_def("Add"):
            continue
        shapes = {graph.specs[i].shape for i in node.inputs}
        if len(shapes) == 1 and shapes.pop().is_fully_defined():
            latest = sums[node.outputs[0]] = max(
                (sums.pop(i, {}) for i in node.inputs if uses[i] == 1), key=len, default={}
            )
            for i in filter(terms.__contains__, node.inputs):
                key = terms[i].op, terms[i].inputs[:-1], graph.specs[terms[i].inputs[-1]].shape
                if key in latest and key[2].is_fully_defined():
                    folded[i] = latest[key]
                latest[key] = i
                summed.add(i)
    graph, gone = graph.replace(nodes=[]), set(folded.values())
    parts, renamed = {i: term.inputs[-1] for i, term in terms.items()}, dict[int, int]()
    for node in nodes:
        if not summed.isdisjoint(node.outputs):
            continue  # It comes just before its sum, so that the arithmetic on the parts can be fused.
        for i in filter(summed.__contains__, node.inputs):
            if i in folded:
                pair = [renamed.get(part, part) for part in (parts[folded[i]], parts[i])]
                (parts[i],) = graph.add_values([graph.specs[parts[i]]])
                graph.nodes.append(GraphNode(node.op, tuple(pair), (parts[i],), node.line))
            if i not in gone:
                graph.nodes.append(terms[i]._replace(inputs=(*terms[i].inputs[:-1], renamed.get(parts[i], parts[i]))))
        inputs = tuple([renamed.get(i, i) for i in node.inputs if i not in gone])
        if len(inputs) == len(node.inputs):
            graph.nodes.append(node._replace(inputs=inputs))
        elif inputs:
            (renamed[node.outputs[0]],) = inputs
        else:
            gone.add(node.outputs[0])
    graph.results = [renamed.get(i, i) for i in graph.results]
    return graph


def merge_sparse_sums(graph: Graph) -> Graph:
    """Return a graph with an `AddInPlace` in place of the op of each such sum."""
    graph = _add_parts_first(graph)
    terms, nodes = _lone_terms(graph)[0], graph.nodes
    if not terms:
        return graph
    kept, merged = [], set()
    for node in nodes:
        if node.op._definition is op_def("Add"):
            for total, value in (node.inputs, node.inputs[::-1]):
                if value in terms:
                    term = terms[value]
                    merged.add(term)
                    step: Any = AddInPlace(node.op, term.op)
                    node = GraphNode(step, (total, *term.inputs), node.outputs, node.line)
                    break
        kept.append(node)
    return graph.replace(nodes=[node for node in kept if node not in merged])


def updates_in_place(step: Any) -> bool:
    """Return whether an op or a step gives its first input with a few elements changed."""
    return isinstance(step, AddInPlace) or (isinstance(step, Op) and step._kernel.updates_in_place)
