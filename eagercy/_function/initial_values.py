"""Give a variable that is made in a trace its first value, by running the part of the graph that leads to it."""

from __future__ import annotations

from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.dispatch.thread import Suspension
from eagercy._ext.program.interpreter import FRAME
from eagercy._ext.value.tensor import Tensor, proxy_of
from eagercy._graph.graph import GraphNode, Value
from eagercy._graph.tracer import Tracer, program_of

_REMEDY = "Make the variable before the function is traced, or from values that are known then."


def evaluate(tracer: Tracer | None, tensor: Tensor) -> Tensor:
    """Return the value that a tensor will have in the call that is being traced."""
    symbol = proxy_of(tensor)
    if not isinstance(symbol, Value):
        return tensor
    while tracer is not None and tracer.graph.scope is not symbol.scope:
        tracer = tracer.outer
    if tracer is None:
        raise symbol.escape()
    graph = tracer.graph
    given = {**graph.constants, **graph.captures, **tracer.examples}
    needed, nodes = {symbol.index}, {}
    for position, node in reversed(list(enumerate(graph.nodes))):
        if any(i in needed and i not in given for i in node.outputs):
            nodes[position] = node
            needed.update(node.inputs)
        elif not node.outputs and any(_variable(node) is _variable(later) is not None for later in nodes.values()):
            raise ValueError(f"A new variable's value depends on one that the function assigned to. {_REMEDY}")
    made = [i for node in nodes.values() for i in node.outputs]
    inputs = sorted(needed - {FRAME, *made})
    if not all(i in given for i in inputs):
        raise ValueError(f"A new variable's value depends on a tensor that has none yet. {_REMEDY}")
    values = [evaluate(tracer.outer, given[i]) for i in inputs]
    with Suspension(recording=True, handling=True, observing=True):
        results: list[Tensor] = program_of(graph, reversed(nodes.values()), inputs, {}, [*made, symbol.index])(values)
    tracer.examples.update(zip(made, results, strict=False))
    tracer.spent.update(nodes)
    return results[-1]


def _variable(node: GraphNode) -> object:
    return node.op._variable if isinstance(node.op, Op) else None
