"""Give a variable that is made in a trace its first value, by running the part of the graph that leads to it."""

from __future__ import annotations

from eagercy._compile.planner import program_of
from eagercy._ext.dispatch.thread import Suspension
from eagercy._ext.value.tensor import Tensor, proxy_of
from eagercy._graph.graph import Graph, effects_of
from eagercy._graph.tracer import TraceScope, Value

_REMEDY = "Make the variable before the function is traced, or from values that are known then."


class InitialValues:
    """What has been computed of one graph for the call that is being traced."""

    def __init__(self, graph: Graph, scope: TraceScope) -> None:
        self.graph, self.scope = graph, scope
        self.known: dict[int, Tensor] = {}
        self.spent: set[int] = set()  # The positions of the nodes that have run.
        self._producers: dict[int, int] = {}  # By value, its node's position.
        self._first_writes: dict[int, int] = {}  # By a variable's id, likewise.
        self._seedings: list[int] = []  # Likewise, of those that seed later draws and have not run.
        self._scanned = 0

    @staticmethod
    def evaluate(traces: list[InitialValues], tensor: Tensor) -> Tensor:
        """Return the value that a tensor will have, given the traces in progress from the innermost out."""
        symbol = proxy_of(tensor)
        if not isinstance(symbol, Value):
            return tensor
        trace = next((trace for trace in traces if trace.scope is symbol.scope), None)
        if trace is None:
            raise symbol.escape()
        positions, inputs = trace._ancestors(symbol.index)
        values = [InitialValues.evaluate(traces, given) for given in inputs.values()]
        nodes = [trace.graph.nodes[position] for position in positions]
        made = [i for node in nodes for i in node.outputs]
        with Suspension(recording=True, handling=True, observing=True):
            results = program_of(trace.graph, nodes, list(inputs), {}, [*made, symbol.index])(values)
        trace.known.update(zip(made, results, strict=False))
        trace.spent.update(positions)
        return results[-1]

    def _ancestors(self, value: int) -> tuple[list[int], dict[int, Tensor]]:
        """Return the positions of the nodes that must run for a value, and the values that those start from."""
        graph = self.graph
        for position in range(self._scanned, len(graph.nodes)):
            node = graph.nodes[position]
            self._producers.update(dict.fromkeys(node.outputs, position))
            if node.op._definition._effect == "write":
                self._first_writes.setdefault(id(node.op._variable), position)
            elif node.op._definition._effect == "draw" and not node.outputs:
                self._seedings.append(position)
        self._scanned = len(graph.nodes)
        positions: set[int] = set()
        inputs: dict[int, Tensor] = {}
        pending = [value]
        while pending:
            index = pending.pop()
            source = next((each for each in (self.known, graph.constants, graph.captures) if index in each), None)
            if source is not None:
                inputs[index] = source[index]
            elif index not in self._producers:
                raise ValueError(f"A new variable's value depends on a tensor that has none yet. {_REMEDY}")
            elif (position := self._producers[index]) not in positions:
                positions.add(position)
                pending += graph.nodes[position].inputs
                while (
                    self._seedings and self._seedings[0] < position and "draw" in effects_of(graph.nodes[position].op)
                ):
                    positions.add(self._seedings[0])
                    pending += graph.nodes[self._seedings.pop(0)].inputs
                if self._first_writes.get(id(graph.nodes[position].op._variable), position) < position:
                    raise ValueError(f"A new variable's value depends on one that the function assigned to. {_REMEDY}")
        return sorted(positions), inputs
