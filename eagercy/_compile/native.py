"""Compile runs of a graph's nodes to machine code, and say why the others cannot be."""

from __future__ import annotations

import functools
import importlib.util
import logging
from collections.abc import Iterator
from typing import Any

from eagercy._compile import lowerings  # noqa: F401 - declares them
from eagercy._compile.arrays import Unsupported
from eagercy._compile.emitter import LONG_TRACE, MAX_INSTRUCTIONS, Emitter, Fallback
from eagercy._compile.ir import TYPES
from eagercy._compile.sparse_sums import merge_sparse_sums, updates_in_place
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.program.interpreter import Action
from eagercy._ext.program.machine_code import MachineCode
from eagercy._graph.graph import Graph, GraphNode, compound, graphs_of
from eagercy._graph.simplify import simplify

_WORK_WITH_GIL = 1 << 12  # Elements. Less is done sooner than the GIL could change hands.
_LARGE = 1 << 18  # Elements. Outside a loop, a larger result comes sooner from its kernel, which uses threads.
_COPIED_VARIABLE = 1 << 12  # Elements.
_MAX_UNTRIED = 1 << 10  # Nodes.
_NOT_COMPILED = "the function is not compiled"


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
        self._cache: dict[Any, Any] = {}
        self._trials: dict[Any, tuple[int, list[Fallback]] | str] = {}
        self._run: list[GraphNode] = []
        self._counted = self._length = 0

    def _emit(self, nodes: list[GraphNode], inputs: list[int], outputs: list[int]) -> tuple[Emitter, list[int]]:
        graph, emitter = self.graph, Emitter(len(inputs) + len(outputs), self._cache)
        memory = emitter.memory
        values = {i: memory.given(slot, graph.specs[i]) for slot, i in enumerate(inputs) if i not in graph.constants}
        results = emitter.run(graph, nodes, values, outputs)
        # A result's memory must not be taken for the copy of another.
        with memory.holding(results):
            return emitter, [memory.give(slot, array) for slot, array in enumerate(results, len(inputs))]

    def _trial_key(self, value: int) -> Any:
        """A constant may be a size or an index, but a float's value never decides whether there is a lowering."""
        spec = self.graph.specs[value]
        if value not in self.graph.constants:
            return id(spec)
        return (spec.dtype, tuple(spec.shape)) if spec.dtype.is_floating else (value,)

    def trial(self, node: GraphNode) -> tuple[int, list[Fallback]] | str:
        """Return how many instructions a node takes and what it calls back for, or why it cannot be compiled."""
        key = (node.op, *map(self._trial_key, node.inputs + node.outputs))
        if key not in self._trials:
            try:
                emitter, _ = self._emit([node], list(dict.fromkeys(node.inputs)), [*node.outputs])
                self._trials[key] = emitter.builder.cost, emitter.fallbacks
            except Unsupported as reason:
                self._trials[key] = f"{reason}{reason.place}"
        return self._trials[key]

    def _is_plain(self, node: GraphNode) -> bool:
        """Return whether a node is a built-in op on real numbers."""
        op = _op_of(node)
        definition, specs = op._definition, self.graph.specs_of(node.inputs + node.outputs)
        is_own = compound(op) is None and definition._builtin and not definition._foreign
        return is_own and definition._effect != "external" and all(spec.dtype in TYPES for spec in specs)

    def _makes_much(self, node: GraphNode) -> bool:
        variable = _op_of(node)._attrs.get("variable")
        made = self.graph.specs_of(node.outputs) if variable is None else [variable]
        count = max((each.shape.num_elements() or 0 for each in made), default=0)
        # A call copies each variable that it writes, while a kernel changes a few of its elements in place.
        given = sum(spec.shape.num_elements() or 0 for spec in self.graph.specs_of(node.inputs))
        is_large = count > (_COPIED_VARIABLE if variable is not None and 0 < 4 * given < count else _LARGE)
        return is_large and not updates_in_place(node.op) and self._is_plain(node)

    def goes_to_kernel(self, node: GraphNode) -> bool:
        """Return whether a node is a built-in op on real numbers that are many, or may be, and is not compiled."""
        if self._makes_much(node):
            return True
        counts = [spec.shape.num_elements() for spec in self.graph.specs_of(node.inputs + node.outputs)]
        may_be_large = any(count is None or count > _LARGE for count in counts)
        return may_be_large and self._is_plain(node) and isinstance(self.trial(node), str)

    def may_take_all(self, nodes: list[GraphNode]) -> bool:
        """Return whether one function for all the nodes is worth a try, which saves the trial of each."""
        return len(nodes) <= _MAX_UNTRIED and not any(map(self._makes_much, nodes))

    def key(self, node: GraphNode) -> bool | None:
        """Any nodes that have lowerings make a run."""
        return None if self.goes_to_kernel(node) or isinstance(self.trial(node), str) else True

    def is_full(self, run: list[GraphNode]) -> bool:
        """Return whether a run, which only ever grows, is as long as one function should be."""
        if run is not self._run:
            self._run, self._counted, self._length = run, 0, 0
        self._length += sum(int(self.trial(node)[0]) for node in run[self._counted :])
        self._counted = len(run)
        return self._length >= MAX_INSTRUCTIONS // 2

    def build(self, run: list[GraphNode], inputs: list[int], outputs: list[int], fallback: Action) -> Action:
        """Return as machine code a run whose nodes have passed their trials."""
        try:
            return self.build_untried(run, inputs, outputs, fallback)
        except Unsupported:  # The last node has made the function too long.
            return fallback

    def build_untried(self, run: list[GraphNode], inputs: list[int], outputs: list[int], fallback: Action) -> Action:
        """Return a run as machine code, or raise `Unsupported`."""
        from eagercy._compile.engine import load

        emitter, places = self._emit(run, inputs, outputs)
        address, engine = load(emitter.builder.text(), len(self.graph.nodes) > LONG_TRACE and not emitter.has_loop)
        likes = [[spec.like for spec in self.graph.specs_of(values)] for values in (inputs, outputs)]
        return MachineCode(
            address,
            (engine, emitter.builder.kept),
            likes[0],
            likes[1],
            fallback,
            arena_bytes=emitter.memory.arena_bytes,
            leases=[lease for _, lease in emitter.leases.values()],
            overwritten=emitter.memory.overwritten,
            places=places,
            releases_gil=not emitter.needs_gil and (emitter.has_loop or emitter.work > _WORK_WITH_GIL),
        )


def _op_of(node: GraphNode) -> Op:
    return node.op if isinstance(node.op, Op) else node.op.op


def fallbacks(graph: Graph) -> Iterator[Fallback]:
    """Yield the ops that the interpreter runs. Of a branch or loop, those are the ones inside it that are the cause."""
    compiles = graph.fuse is True and can_compile()
    graph = merge_sparse_sums(simplify(graph))
    compiler = Compiler(graph)
    for node in graph.nodes:
        if compiles and compiler.goes_to_kernel(node):
            continue
        trial = compiler.trial(node) if compiles else _NOT_COMPILED
        if isinstance(trial, str):
            inside = [each for inner in graphs_of(_op_of(node)).values() for each in fallbacks(inner)]
            yield from inside or [Fallback(_op_of(node)._definition.name, node.line, trial)]
        else:
            yield from trial[1]
