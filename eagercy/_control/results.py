"""Which graph ops must go op for op because a tape outside their function may ask about their outputs.

The outputs of one op have no gradients in each other. In eager code they do, as when a branch returns `y` and `3 * y`.
A caller can tell only for the outputs that the function returns, which are *exposed*.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from eagercy._control.branch import If
from eagercy._control.compound import pick, where
from eagercy._control.loop import Loop
from eagercy._define.attributes import with_attrs
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.value.tensor import is_inexact
from eagercy._graph.graph import Graph, compound


class _Marked(NamedTuple):
    graph: Graph
    has_linked_results: bool
    exposed: set[int]  # Positions among the parameters, as is `live`.
    live: set[int]


def mark_linked_results(graph: Graph) -> tuple[Graph, bool]:
    """Return a function's graph with `has_linked_results` set on the ops that need it, and that of the function itself.

    A result is linked if it is an argument or another result, or leads to one.
    """
    positions = range(len(graph.results))
    return _mark_graph(graph, positions, positions)[:2]


def _mark_graph(graph: Graph, exposed_results: Collection[int], live_results: Collection[int]) -> _Marked:
    """Take the positions of the results that are exposed, and of those that lead to a result of the function."""
    uses = Counter(i for i in pick(graph.results, list(live_results)) if is_inexact(graph.specs[i]))
    exposed, nodes, linked = uses.keys() & pick(graph.results, list(exposed_results)), list(graph.nodes), False
    for position, node in reversed(list(enumerate(nodes))):
        if not any(i in uses and is_inexact(graph.specs[i]) for i in node.outputs):
            continue
        if not exposed.isdisjoint(node.outputs) and isinstance(compound(node.op), If | Loop):
            positions = (frozenset(where([i in values for i in node.outputs])) for values in (exposed, uses))
            op, returned = _mark_op(node.op, *positions)
            nodes[position] = node._replace(op=op)
            linked = linked or compound(op).has_linked_results
            exposed.update(pick(node.inputs, returned))
        uses.update(node.inputs)
    linked = linked or any(uses[i] > 1 for i in exposed) or not exposed.isdisjoint([*graph.arguments, *graph.shared])
    parameters = (set(where([i in values for i in graph.parameters])) for values in (exposed, uses))
    return _Marked(graph if nodes == graph.nodes else graph.replace(nodes=nodes), linked, *parameters)


def _mark_op(op: Op, exposed: frozenset[int], live: frozenset[int]) -> tuple[Op, list[int]]:
    """Return a branch or a loop, marked if it must be, and the inputs that it may give as exposed outputs."""
    kernel, key = compound(op), ("marked", exposed, live)
    if key not in kernel.cache:
        if isinstance(kernel, If):
            first = _mark_graph(kernel.then_branch, exposed, live)
            second = _mark_graph(kernel.else_branch, exposed, live)
            graphs, returned = {"then_branch": first, "else_branch": second}, first.exposed | second.exposed
        else:
            body, states = _mark_body(kernel, exposed, live)
            graphs = {"body": body}
            returned = {i for i in body.exposed if i >= kernel.varying} | (states if body.exposed else set())
            returned |= set() if kernel.turns else states
        linked = any(each.has_linked_results for each in graphs.values())
        attrs = {name: each.graph for name, each in graphs.items()}
        marked = with_attrs(op, has_linked_results=True, **attrs) if linked else None
        kernel.cache[key] = marked, [1 + i for i in returned]
    marked, inputs = kernel.cache[key]
    return marked or op, inputs


def _mark_body(loop: Loop, exposed: frozenset[int], live: frozenset[int]) -> tuple[_Marked, set[int]]:
    """Return the marked body and the exposed states. One that a turn only hands on exposes the turn before."""
    states = set(range(loop.carries))
    # The outputs have the number of turns between the states and the stacks. A stack is a tensor of its own.
    seen, leading = states & exposed, (states & live) | {i - 1 for i in live if i > loop.carries}
    while True:
        body = _mark_graph(loop.body, seen, leading)
        if not body.exposed & states or (body.exposed & states <= seen and body.live & states <= leading):
            return body, seen
        seen, leading = seen | (body.exposed & states), leading | (body.live & states)
