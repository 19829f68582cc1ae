"""Walk a graph, and emit the code of each op by its lowering."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from eagercy._compile.arrays import Array, Storage, Unsupported, check_sizes_known, shape_of
from eagercy._compile.callbacks import Site
from eagercy._compile.ir import FLOAT32, HALVES, INT32, Builder, Pointer
from eagercy._compile.memory import Memory
from eagercy._compile.sparse_sums import merge_sparse_sums, updates_in_place
from eagercy._custom.assertions import is_assertion
from eagercy._custom.generalized import GeneralizedUfunc
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.foreign.custom_op import callable_of
from eagercy._ext.foreign.ufunc_kernel import UfuncKernel
from eagercy._ext.ops.special import Lazy
from eagercy._ext.program.fusion import loop_output
from eagercy._ext.program.leases import Lease
from eagercy._ext.program.services import address_of, dtype_code
from eagercy._ext.value.dtype import DType
from eagercy._graph.graph import Graph, GraphNode, compound, effects_of, graphs_of
from eagercy._graph.inference import AbstractTensor
from eagercy._graph.simplify import simplify

MAX_INSTRUCTIONS = 1 << 15  # LLVM's time grows faster than a function's size, so each function has a limit.
LONG_TRACE = 1 << 12  # Nodes. A longer graph is compiled with less care, and much sooner.
_CALLBACK_WORK = 1 << 14  # Elements. A callback may take long however small its result is.

# `lowering(emitter, op, inputs, output specs)` returns the outputs, or raises `Unsupported`.
Lowering = Callable[["Emitter", Any, list[Array], list[AbstractTensor]], Sequence[Array]]
_LONGEST_EMPTY = 1 << 20
_LOWERINGS: dict[str, Lowering] = {}
_TAKES_HALVES: set[Lowering] = set()
_TAKES_ANY_ROWS: set[Lowering] = set()
# `rewrite(graph, nodes, results)` returns the nodes to emit in their place.
Rewrite = Callable[[Graph, Sequence[GraphNode], list[int]], list[GraphNode]]
_REWRITES: list[Rewrite] = []


class Fallback(NamedTuple):
    """An op that the interpreter runs, the `file:line` that traced it, and why."""

    op: str
    line: str | None
    reason: str


def lowers(*names: str, halves: bool = False, any_rows: bool = False) -> Callable[[Lowering], Lowering]:
    """Declare a lowering: of built-in ops by name, of graph ops and steps by class, or of one of the kinds below.

    It gets 16-bit floats as float32, unless it takes `halves`. Its inputs have known sizes, unless it takes `any_rows`.
    """

    def register(lowering: Lowering) -> Lowering:
        _LOWERINGS.update(dict.fromkeys(names, lowering))
        if halves:
            _TAKES_HALVES.add(lowering)
        if any_rows:
            _TAKES_ANY_ROWS.add(lowering)
        return lowering

    return register


def rewrites(rewrite: Rewrite) -> Rewrite:
    """Declare a pass that merges nodes into steps that have lowerings."""
    _REWRITES.append(rewrite)
    return rewrite


def _lowering_of(op: Any, inputs: Sequence[Array], specs: Sequence[AbstractTensor]) -> Lowering:
    if not isinstance(op, Op):
        return _LOWERINGS[type(op).__name__]
    definition = op._definition
    name = definition.name if compound(op) is None else type(compound(op)).__name__
    if isinstance(op._kernel, UfuncKernel | Lazy) and not definition.stateful:
        name = "ufunc"
    elif is_assertion(op):
        name = "assertion"
    elif definition._foreign and isinstance(callable_of(op), GeneralizedUfunc) and not definition.stateful:
        name = "generalized ufunc"
    elif compound(op) is None and (not definition._builtin or definition._foreign):
        raise Unsupported("it runs a user's kernel")
    if name in _LOWERINGS:
        return _LOWERINGS[name]
    if len(specs) == 1 and 0 < len(inputs) <= 3:
        last = inputs[-1].dtype
        if loop_output(op, last) or (last in HALVES and loop_output(op, FLOAT32)):
            return _LOWERINGS["inner loop"]
    raise Unsupported("it has no lowering")


class Emitter:
    """The state of one function in the making. Its slots from `first_lease` on are those of its `leases`."""

    def __init__(self, first_lease: int, cache: dict[Hashable, Any]) -> None:
        self.builder = Builder()
        self.memory = Memory(self.builder)
        self.cache = cache  # For what lowerings work out. The functions of one graph share it.
        self.first_lease, self.leases = first_lease, dict[Hashable, tuple[int, Lease]]()
        self.variables: dict[int, Storage] = {}  # By id, the memory of each, in which the reads of it lie.
        self.fallbacks: list[Fallback] = []
        self.work = 0  # About how many elements the code emitted so far computes, with each loop counted once.
        self.has_loop = self.needs_gil = False
        self.depth = 0  # Of branches and loops.
        self.site = Site(self.memory, None, [], [], None)
        self.builder.on_failure = lambda: self.site.failure()
        self.fuel = self.builder.local()  # Work until the next poll.
        self.builder.store(self.builder.integer(0), self.fuel)

    def lease(self, key: Hashable, make: Callable[[], Lease]) -> Pointer:
        """Return the slot of the lease with some key, which is made on first use."""
        if key not in self.leases:
            self.leases[key] = self.first_lease + len(self.leases), make()
        return self.memory.slot(self.leases[key][0])

    def simplified(self, graph: Graph) -> Graph:
        """Return a graph of an op as it is emitted."""
        if graph not in self.cache:
            self.cache[graph] = merge_sparse_sums(simplify(graph))
        simplified: Graph = self.cache[graph]
        return simplified

    def call(self, graph: Graph, arguments: Sequence[Array]) -> list[Array]:
        """Emit a graph of an op. The results last until the op in progress is done."""
        graph = self.simplified(graph)
        values = {
            i: self.memory.conformed(array, graph.specs[i])
            for i, array in zip(graph.parameters, arguments, strict=True)
        }
        self.depth += 1
        results = self.run(graph, graph.nodes, values, graph.results)
        self.depth -= 1
        if any(array.is_weak for array in results):
            raise Unsupported("it gives a scalar that keeps a Python float's digits")
        return results

    def _written(self, op: Any) -> set[int]:
        """Return the ids of the variables that an op may change."""
        if not isinstance(op, Op) or "write" not in effects_of(op):
            return set()
        if compound(op) is None:
            return {id(op._attrs.get("variable"))}
        bodies = map(self.simplified, graphs_of(op).values())
        return set().union(*(self._written(node.op) for body in bodies for node in body.nodes))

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
        reads: set[int] = set()  # The values that are still needed and lie in a variable.

        def count(indices: Iterable[int], change: int) -> None:
            for i in indices:
                if i in last_use and (storage := values[i].storage) is not None:
                    storage.users += change
                    if storage.offset is None and storage.input is None:
                        (reads.add if change > 0 else reads.discard)(i)

        count(values, 1)
        enclosing, depth = memory.recent, self.depth
        for position, node in enumerate(nodes):
            memory.recent = []
            if reads and (written := self._written(node.op)):
                changing = set(map(self.variables.get, written))
                stale = [i for i in reads if values[i].storage in changing]
                count(stale, -1)
                values.update({i: memory.copy_of(values[i]) for i in stale})
                count(stale, 1)
            inputs = [values[i] for i in node.inputs]
            count({i for i in node.inputs if last_use[i] == position}, -1)
            memory.recent += [array.storage for array in inputs if array.storage is not None]
            try:
                outputs = self._emit(node, inputs, graph.specs_of(node.outputs))
            except Unsupported as reason:
                if depth and not reason.place and isinstance(node.op, Op):
                    reason.place = f" ({node.name} at {node.line})"
                raise
            values.update(zip(node.outputs, outputs, strict=True))
            count(node.outputs, 1)
            memory.release(memory.recent)
            if self.builder.cost > 2 * MAX_INSTRUCTIONS:
                raise Unsupported("its body is too long for one function")
        count(set(results), -1)
        memory.recent = enclosing
        enclosing += [storage for i in results if (storage := values[i].storage) is not None]
        return [values[i] for i in results]

    def _emit(self, node: GraphNode, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
        for spec in specs:
            shape_of(spec, any_rows=True)
        outer, self.site = self.site, Site(self.memory, node.op, inputs, specs, node.line)
        op = node.op
        if self.depth and isinstance(op, Op) and compound(op) is None and op._definition._pure:
            outputs = self._lower_or_call_back(op, inputs, specs)
        else:
            outputs = self.lower(op, inputs, specs)
        in_place = updates_in_place(op) and any(x.storage is outputs[0].storage for x in inputs)
        touched = [x for x in inputs if x.storage is not outputs[0].storage] if in_place else outputs
        self.work += sum(1 if array.rows is not None else array.size for array in touched)
        outputs = [self.memory.conformed(array, spec) for array, spec in zip(outputs, specs, strict=True)]
        self.site = outer
        return outputs

    def _lower_or_call_back(self, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> Sequence[Array]:
        site = self.site
        try:
            with self.builder.attempt():
                return self.lower(op, inputs, specs)
        except Unsupported as reason:
            if not op._definition._builtin or op._definition._foreign:
                raise  # A user's code may use a variable or a random stream that the call has borrowed.
            self.site, self.needs_gil = site, True
            self.work += _CALLBACK_WORK
            self.fallbacks.append(Fallback(op._definition.name, site.line, str(reason)))
            return site.call_back()

    def lower(self, op: Any, inputs: list[Array], specs: list[AbstractTensor]) -> Sequence[Array]:
        """Emit one op, or one step that the planner has made of several."""
        lowering = _lowering_of(op, inputs, specs)
        if lowering not in _TAKES_ANY_ROWS:
            check_sizes_known(*inputs)
        # Lowerings make tables along an axis, which only an empty tensor can have at any length.
        if any(0 in x.shape and math.prod(filter(None, x.shape)) > _LONGEST_EMPTY for x in inputs):
            raise Unsupported("an operand is empty")
        if lowering in _TAKES_HALVES or HALVES.keys().isdisjoint([x.dtype for x in inputs] + [x.dtype for x in specs]):
            return lowering(self, op, inputs, specs)
        inputs = [self.cast(x, FLOAT32) if x.dtype in HALVES else x for x in inputs]
        wide = [AbstractTensor(spec.shape, FLOAT32) if spec.dtype in HALVES else spec for spec in specs]
        outer, self.site = self.site, Site(self.memory, op, inputs, wide, self.site.line)
        outputs = lowering(self, op, inputs, wide)
        self.site = outer
        return [self.cast(x, spec.dtype) for x, spec in zip(outputs, specs, strict=True)]

    def cast(self, x: Array, dtype: DType) -> Array:
        """Return an array in another dtype."""
        memory, builder = self.memory, self.builder
        if x.dtype is dtype:
            return x
        if x.digits is not None:
            x = Array.of(x.digits)
        if x.constant is not None and x.dtype.is_integer and dtype.is_integer:
            return memory.constant_array(dtype, x.constant.astype(dtype.as_numpy_dtype))
        if x.items is not None and x.dtype not in HALVES and dtype not in HALVES:
            return Array(dtype, x.shape, [item.to(dtype) for item in x.items])
        source, out = memory.contiguous(x), memory.empty(dtype, x.shape)
        codes = [builder.constant(INT32, dtype_code(each)) for each in (x.dtype, dtype)]
        builder.call(address_of("cast"), *codes, source.pointer, out.pointer, x.size)
        return memory.settled(out)
