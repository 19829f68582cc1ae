"""Compile runs of a graph's nodes to machine code, and say why the others cannot be."""

from __future__ import annotations

import functools
import importlib.util
import logging
from collections.abc import Iterator
from typing import Any, NamedTuple

from eagercy._compile import lowerings  # noqa: F401 - declares them
from eagercy._compile.arrays import Unsupported
from eagercy._compile.emitter import MAX_INSTRUCTIONS, Emitter
from eagercy._compile.sparse_sums import merge_sparse_sums
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.program.interpreter import Action
from eagercy._ext.program.machine_code import MachineCode
from eagercy._graph.graph import Graph, GraphNode, graphs_of
from eagercy._graph.simplify import simplify

_WORK_WITH_GIL = 1 << 12  # Elements. Less is done sooner than the GIL could change hands.
_NOT_COMPILED = "the function is not compiled"


class Fallback(NamedTuple):
    """An op that the interpreter runs, the `file:line` that traced it, and why."""

    op: str
    line: str | None
    reason: str


@functools.cache
def can_compile() -> bool:
    """Return whether llvmlite is installed, and log it once if not."""
    found = importlib.util.find_spec("llvmlite") is not None
    if not found:
        logging.getLogger("eagercy").warning(
            "jit_compile=True needs `pip install eagercy[jit]` to make machine code. Functions run uncompiled."
        )
    return found


class Compiler:
    """Compiles the nodes of one simplified graph."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._bodies: dict[Graph, Graph] = {}
        self._trials: dict[Any, int | str] = {}
        self._run: list[GraphNode] = []
        self._counted = self._length = 0

    def _emit(self, nodes: list[GraphNode], inputs: list[int], outputs: list[int]) -> Emitter:
        graph, emitter = self.graph, Emitter(len(inputs) + len(outputs), self._bodies)
        memory = emitter.memory
        values = {i: memory.given(slot, graph.specs[i]) for slot, i in enumerate(inputs) if i not in graph.constants}
        for slot, array in enumerate(emitter.run(graph, nodes, values, outputs), len(inputs)):
            memory.give(slot, array)
        return emitter

    def trial(self, node: GraphNode) -> int | str:
        """Return how many instructions a node takes, or why it cannot be compiled."""
        graph = self.graph
        key = (node.op, *[(i,) if i in graph.constants else id(graph.specs[i]) for i in node.inputs + node.outputs])
        if key not in self._trials:
            try:
                self._trials[key] = self._emit([node], list(dict.fromkeys(node.inputs)), [*node.outputs]).builder.cost
            except Unsupported as reason:
                self._trials[key] = str(reason)
        return self._trials[key]

    def key(self, node: GraphNode) -> bool | None:
        """Any nodes that have lowerings make a run."""
        return None if isinstance(self.trial(node), str) else True

    def is_full(self, run: list[GraphNode]) -> bool:
        """Return whether a run, which only ever grows, is as long as one function should be."""
        if run is not self._run:
            self._run, self._counted, self._length = run, 0, 0
        self._length += sum(int(self.trial(node)) for node in run[self._counted :])
        self._counted = len(run)
        return self._length >= MAX_INSTRUCTIONS // 2

    def build(self, run: list[GraphNode], inputs: list[int], outputs: list[int], fallback: Action) -> Action:
        """Return a run as machine code."""
        from eagercy._compile.engine import load

        try:
            emitter = self._emit(run, inputs, outputs)
        except Unsupported:  # The last node has made the function too long.
            return fallback
        address, engine = load(emitter.builder.text())
        likes = [[spec.like for spec in self.graph.specs_of(values)] for values in (inputs, outputs)]
        releases_gil = not emitter.needs_gil and (emitter.has_loop or emitter.work > _WORK_WITH_GIL)
        owner = engine, emitter.builder.kept
        return MachineCode(
            address, owner, likes[0], likes[1], fallback, emitter.memory.arena_bytes, emitter.growing, releases_gil
        )


def fallbacks(graph: Graph) -> Iterator[Fallback]:
    """Yield the ops that the interpreter runs. Of a branch or loop, those are the ones inside it that are the cause."""
    compiles = graph.fuse is True and can_compile()
    graph = simplify(graph)
    compiler = Compiler(graph)
    for node in merge_sparse_sums(graph.nodes, graph.results):
        reason = compiler.trial(node) if compiles else _NOT_COMPILED
        if isinstance(reason, str):
            op: Op = node.op if isinstance(node.op, Op) else node.op.op
            inside = [each for inner in graphs_of(op).values() for each in fallbacks(inner)]
            yield from inside or [Fallback(op._definition.name, node.line, reason)]
