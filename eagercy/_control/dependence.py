"""Whether it takes a run to tell which tracked inputs a graph op's outputs depend on.

A backward graph serves every run, so it gives zeros to an input that this run did not use. An eager tape gives nothing.
The difference matters: zeros go on through the ops that made the input, which may give NaN or have no gradient.
"""

from __future__ import annotations

from collections.abc import Sequence

from eagercy._control.branch import If
from eagercy._control.compound import pick, where
from eagercy._control.graph_op import GraphOp
from eagercy._control.linearization import reached_values, tracked_values
from eagercy._control.loop import Loop
from eagercy._graph.graph import Graph, compound


def depends_on_run(kernel: GraphOp, tracked: tuple[bool, ...]) -> bool:
    """Return the answer for an op that, if it is a loop, makes a turn."""
    key = ("depends on run", tracked)
    if key not in kernel.cache:
        if isinstance(kernel, If):
            first, second = (_sources(graph, tracked[1:]) for graph in (kernel.then_branch, kernel.else_branch))
            kernel.cache[key] = first is None or first != second
        elif isinstance(kernel, Loop):
            flags = kernel.tracked_in_body(tracked)[0]
            kernel.cache[key] = _has_such_op(kernel.body, flags) or not _states_settle(kernel, flags)
        else:
            body = getattr(kernel, "body", None)
            kernel.cache[key] = body is None or _has_such_op(body, tracked)
    found: bool = kernel.cache[key]
    return found


def _has_such_op(graph: Graph, tracked: Sequence[bool]) -> bool:
    values = tracked_values(graph, tracked)
    for node in graph.nodes:
        kernel = compound(node.op)
        if isinstance(kernel, GraphOp) and not values.isdisjoint(node.outputs):
            may_make_no_turn = isinstance(kernel, Loop) and not kernel.turns
            if may_make_no_turn or depends_on_run(kernel, tuple(i in values for i in node.inputs)):
                return True
    return False


def _states_settle(loop: Loop, tracked: Sequence[bool]) -> bool:
    """Return whether each state soon depends on the same first states after every turn. It does not if they swap."""
    body, values = loop.body, tracked_values(loop.body, tracked)
    states = body.parameters[: loop.carries]
    reached = (reached_values(body, values, [result]) for result in body.results[: loop.carries])
    reads = [set(where([i in each for i in states])) for each in reached]
    for state in range(loop.carries):
        sources = {state}
        for _ in range(loop.carries + 1):
            sources, later = set().union(*pick(reads, list(sources))), sources
            if sources == later:
                break
        else:
            return False
    return True


def _sources(branch: Graph, tracked: Sequence[bool]) -> list[list[bool]] | None:
    """Return which tracked parameters each result depends on, or None if the graph's edges do not tell."""
    values = tracked_values(branch, tracked)
    for node in branch.nodes:
        # A lookup's gradient is sparse, and would be made dense to match that of the other branch.
        is_plain = compound(node.op) is None and not node.op._definition._foreign and node.name != "Gather"
        if not is_plain and not values.isdisjoint(node.outputs):
            return None
    reached = (reached_values(branch, values, [result]) for result in branch.results)
    return [[i in each for i in branch.parameters] for each in reached]
