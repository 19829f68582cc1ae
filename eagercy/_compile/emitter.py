"""Walk a graph, and emit the code of each op by its lowering."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from eagercy._compile.arrays import Array, Memory, Unsupported, shape_of
from eagercy._compile.ir import Builder
from eagercy._compile.sparse_sums import merge_sparse_sums
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.foreign.ufunc_kernel import UfuncKernel
from eagercy._ext.ops.special import Lazy
from eagercy._ext.program.fusion import loop_output
from eagercy._graph.graph import Graph, GraphNode, compound
from eagercy._graph.inference import AbstractTensor
from eagercy._graph.simplify import simplify

MAX_INSTRUCTIONS = 1 << 15  # LLVM's time grows faster than a function's size, so each function has a limit.

# `lowering(emitter, op, inputs, output specs)` returns the outputs, or raises `Unsupported`.
Lowering = Callable[["Emitter", Any, list[Array], list[AbstractTensor]], Sequence[Array]]
_LOWERINGS: dict[str, Lowering] = {}
# `rewrite(graph, nodes, results)` returns the nodes to emit in their place.
Rewrite = Callable[[Graph, Sequence[GraphNode], list[int]], list[GraphNode]]
_REWRITES: list[Rewrite] = []


def lowers(*names: str) -> Callable[[Lowering], Lowering]:
    """Declare a lowering: of built-in ops by name, of graph ops and steps by class, or of "inner loop" or "ufunc"."""

    def register(lowering: Lowering) -> Lowering:
        _LOWERINGS.update(dict.fromkeys(names, lowering))
        return lowering

    return register


def rewrites(rewrite: Rewrite) -> Rewrite:
    """Declare a pass that merges nodes into steps that have lowerings."""
    _REWRITES.append(rewrite)
    return rewrite


class Emitter:
    """The state of one function in the making. Slots from `first_growing` on are for memory that grows."""

    def __init__(self, first_growing: int = 0, bodies: dict[Graph, Graph] | None = None) -> None:
        self.builder = Builder()
        self.memory = Memory(self.builder)
        self.first_growing, self.growing = first_growing, 0
        self.work = 0  # About how many elements the code emitted so far computes, with each loop counted once.
        self.has_loop = self.needs_gil = False
        self.depth = 0  # Of branches and loops.
        self.fuel = self.builder.local()  # Work until the next poll.
        self.builder.store(self.builder.integer(0), self.fuel)
        self._bodies = {} if bodies is None else bodies

    def growing_slot(self) -> str:
        """Return a slot whose memory the call frees."""
        self.growing += 1
        return self.memory.slot(self.first_growing + self.growing - 1)

    def call(self, graph: Graph, arguments: Sequence[Array]) -> list[Array]:
        """Emit a graph of an op. The results last until the op in progress is done."""
        if graph not in self._bodies:
            simple = simplify(graph)
            self._bodies[graph] = simple.replace(nodes=merge_sparse_sums(simple.nodes, simple.results))
        graph = self._bodies[graph]
        values = {
            i: self.memory.conformed(array, graph.specs[i])
            for i, array in zip(graph.parameters, arguments, strict=True)
        }
        self.depth += 1
        results = self.run(graph, graph.nodes, values, graph.results)
        self.depth -= 1
        return results

    def run(
        self, graph: Graph, nodes: Sequence[GraphNode], values: dict[int, Array], results: list[int]
    ) -> list[Array]:
        """Emit some nodes of a graph, given the `values` that they need besides constants."""
        memory = self.memory
        for rewrite in _REWRITES:
            nodes = rewrite(graph, nodes, results)
        last_use = {i: position for position, node in enumerate(nodes) for i in node.inputs}
        last_use.update(dict.fromkeys(results, len(nodes)))
        values.update({i: memory.constant(graph.constants[i]) for i in last_use if i in graph.constants})

        def count(indices: Any, change: int) -> None:
            for i in indices:
                if i in last_use and (storage := values[i].storage) is not None:
                    storage.users += change

        count(values, 1)
        enclosing, kept = memory.recent, set(results)
        for position, node in enumerate(nodes):
            inputs = [values[i] for i in node.inputs]
            count({i for i in node.inputs if last_use[i] == position}, -1)
            memory.recent = [array.storage for array in inputs if array.storage is not None]
            outputs = self._lower(node.op, inputs, graph.specs_of(node.outputs), kept.isdisjoint(node.outputs))
            values.update(zip(node.outputs, outputs, strict=True))
            count(node.outputs, 1)
            memory.release(memory.recent)
            if self.builder.cost > 2 * MAX_INSTRUCTIONS:
                raise Unsupported("its body is too long for one function")
        count(kept, -1)
        memory.recent = enclosing
        enclosing += [storage for i in results if (storage := values[i].storage) is not None]
        return [values[i] for i in results]

    def _lower(self, op: Any, inputs: list[Array], specs: list[AbstractTensor], is_inner: bool) -> list[Array]:
        for spec in specs:
            shape_of(spec, any_rows=True)
        if isinstance(op, Op) and op._definition.name == "NarrowScalar" and not (is_inner and self.depth):
            raise Unsupported("it makes a scalar that keeps a Python float's digits")
        outputs = self.lower(op, inputs, specs)
        self.work += sum(1 if array.rows is not None else array.size for array in outputs)
        return [self.memory.conformed(array, spec) for array, spec in zip(outputs, specs, strict=True)]

    def lower(self, op: Any, inputs: list[Array], specs: list[AbstractTensor]) -> Sequence[Array]:
        """Emit one op, or one step that the planner has made of several."""
        if not isinstance(op, Op):
            return _LOWERINGS[type(op).__name__](self, op, inputs, specs)
        definition = op._definition
        name = definition.name if compound(op) is None else type(compound(op)).__name__
        if isinstance(op._kernel, UfuncKernel | Lazy) and not definition.stateful:
            name = "ufunc"
        elif compound(op) is None:
            if not definition._builtin or definition._foreign:
                raise Unsupported("it runs a user's kernel")
            if not definition._pure:
                raise Unsupported("it has an effect")
        if name in _LOWERINGS:
            return _LOWERINGS[name](self, op, inputs, specs)
        if len(specs) == 1 and 0 < len(inputs) <= 3 and loop_output(op, inputs[-1].dtype) is specs[0].dtype:
            return _LOWERINGS["inner loop"](self, op, inputs, specs)
        raise Unsupported("it has no lowering")
