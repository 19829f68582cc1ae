"""Turn a graph into the optimised program that runs when no tape, handler or callback needs to see its ops.

The graph is simplified, large elementwise ops are fused, and sequences of small ops become blocks that share an arena.
"""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.program.fusion import MAX_FUSED_INPUTS, MAX_FUSED_OPS, Block, Fused, has_small_matmul, loop_output
from eagercy._ext.program.interpreter import Action, Program
from eagercy._ext.value.proxy import Proxy
from eagercy._ext.value.storage import proxy_tensor
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.graph import Construct, Graph, GraphNode
from eagercy._graph.simplify import is_view, simplify
from eagercy._graph.tracer import program_of

_SMALL = 1 << 12  # Elements. A smaller op is bound by call overhead, and a larger one by memory bandwidth.
_SMALL_MATMUL = 1 << 15  # Multiplications.
_MAX_BLOCK = 1 << 12  # Ops. A block holds the GIL while it runs.
_ALIGNMENT = 64
_NO_DATA = Proxy()
_has_small_matmul = functools.lru_cache(maxsize=256)(has_small_matmul)


class _Merged(Construct):
    name = "Merged"

    def __init__(self, action: Action) -> None:
        self.action = action

    def step(self) -> Action:
        return self.action


def plan(graph: Graph, fuse: bool) -> Program:
    """Return the optimised program."""
    planner = _Planner(graph)
    if fuse:
        planner.merge(planner.chain_key, 2, _chain_is_full, planner.chain)
    planner.merge(planner.block_key, 3, lambda run: len(run) >= _MAX_BLOCK, planner.block)
    return program_of(graph, planner.nodes, graph.arguments, planner.constants, planner.results)


def _external_inputs(run: list[GraphNode]) -> list[int]:
    produced = {i for node in run for i in node.outputs}
    return list(dict.fromkeys(i for node in run for i in node.inputs if i not in produced))


def _chain_is_full(run: list[GraphNode]) -> bool:
    return len(run) >= MAX_FUSED_OPS or len(_external_inputs(run)) + 3 > MAX_FUSED_INPUTS


def _group_runs(
    nodes: list[GraphNode], key: Callable[[GraphNode], Hashable], is_full: Callable[[list[GraphNode]], bool]
) -> Iterator[list[GraphNode]]:
    """Group consecutive nodes with equal keys. Those are pure, so an independent node with no key can move ahead."""
    run: list[GraphNode] = []
    produced: set[int] = set()
    run_key = None
    for node in nodes:
        node_key = key(node)
        needs_run = node_key is None and not produced.isdisjoint(node.inputs)
        starts_another = node_key is not None and (node_key != run_key or is_full(run))
        if run and (needs_run or starts_another):
            yield run
            run, produced = [], set()
        if node_key is None:
            yield [node]
        else:
            run_key = node_key
            run.append(node)
            produced.update(node.outputs)
    if run:
        yield run


class _Planner:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.nodes, self.constants, self.results = simplify(graph)
        self.dtypes = [spec.dtype for spec in graph.specs]
        self.counts: list[Any] = [spec.shape.num_elements() for spec in graph.specs]

    def merge(
        self,
        key: Callable[[GraphNode], Hashable],
        min_length: int,
        is_full: Callable[[list[GraphNode]], bool],
        build: Callable[[list[GraphNode], list[int], list[int], Action], Action],
    ) -> None:
        """Replace each run of at least `min_length` nodes with one."""
        runs = list(_group_runs(self.nodes, key, is_full))
        inputs = list(map(_external_inputs, runs))
        needed = {*self.results, *(i for each in inputs for i in each)}
        self.nodes = []
        for run, run_inputs in zip(runs, inputs, strict=True):
            if len(run) < min_length:
                self.nodes += run
                continue
            outputs = [i for node in run for i in node.outputs if i in needed]
            fallback = program_of(self.graph, run, run_inputs, {}, outputs)
            action = build(run, run_inputs, outputs, fallback)
            self.nodes.append(GraphNode(_Merged(action), tuple(run_inputs), tuple(outputs), run[-1].line))

    def _placeholders(self, values: list[int]) -> list[Tensor]:
        return [proxy_tensor(_NO_DATA, self.dtypes[i], self.graph.specs[i].shape) for i in values]

    def _elementwise(self, node: GraphNode) -> Op | str | None:
        """Return the op, or "cast", if a node is one call of an inner loop."""
        if not isinstance(node.op, Op) or len(node.outputs) != 1 or not 0 < len(node.inputs) <= 3:
            return None
        source, target = self.dtypes[node.inputs[-1]], self.dtypes[node.outputs[0]]
        if node.name == "Cast":
            # A py_func's result may turn out to be a weak scalar, whose digits only dispatch reads.
            may_be_weak = source.name == "float32" and self.graph.specs[node.inputs[0]].shape.rank is None
            return None if may_be_weak or "string" in (source.name, target.name) else "cast"
        return node.op if loop_output(node.op, source) is target else None

    def chain_key(self, node: GraphNode) -> Hashable:
        """Large elementwise ops of one shape make a chain."""
        if self._elementwise(node) is None:
            return None
        count = self.counts[node.outputs[0]]
        return self.graph.specs[node.outputs[0]].shape if count is None or count > _SMALL else None

    def chain(self, run: list[GraphNode], inputs: list[int], outputs: list[int], fallback: Action) -> Action:
        """Return a fused chain."""
        slots = {value: slot for slot, value in enumerate(inputs + outputs)}
        input_masks = {value: 1 << slot for slot, value in enumerate(inputs)}
        last_use = {i: node for node in run for i in node.inputs}
        count = first_scratch = len(slots)
        free: list[int] = []
        calls = []
        for node in run:
            (out,) = node.outputs
            input_masks[out] = functools.reduce(operator.or_, (input_masks[i] for i in node.inputs))
            if out not in slots:
                if not free:
                    free.append(count)
                    count += 1
                slots[out] = free.pop()
            free += {slots[i] for i in node.inputs if last_use[i] is node and slots[i] >= first_scratch}
            operands = [*node.inputs, out]
            locations = [(slots[i], 0) for i in operands]
            strides = [self.dtypes[i].size for i in operands]
            source, target = self.dtypes[node.inputs[-1]], self.dtypes[out]
            calls.append((self._elementwise(node), source, target, (), locations, strides))
        return Fused(
            calls,
            self._placeholders(inputs),
            self._placeholders(outputs),
            fallback,
            [input_masks[i] for i in outputs],
            count,
        )

    def _block_operation(self, node: GraphNode) -> tuple[Any, tuple[int, ...], tuple[int, ...], list[int]] | None:
        """Return the operation, inputs, sizes and strides, for a node that can be part of a block."""
        operands = [*node.inputs, *node.outputs]
        if not isinstance(node.op, Op) or len(node.outputs) != 1 or not node.inputs:
            return None
        if not all(0 < (self.counts[i] or 0) <= _SMALL and self.dtypes[i].name != "string" for i in operands):
            return None
        count, operation = self.counts[node.outputs[0]], self._elementwise(node)
        if operation is not None and all(self.counts[i] in (1, count) for i in operands):
            strides = [self.dtypes[i].size if self.counts[i] == count else 0 for i in operands]
            return operation, node.inputs, (count,), strides
        if is_view(self.graph, node, self.constants, node.inputs):
            return "view", node.inputs[:1], (count,), []
        return self._matmul(node, node.op._attrs) if node.name == "MatMul" else None

    def _matmul(self, node: GraphNode, attrs: dict[str, Any]) -> Any:
        a, b = (tuple(self.graph.specs[i].shape) for i in node.inputs)
        dtype = self.dtypes[node.outputs[0]]
        if max(len(a), len(b)) > 2 or dtype.name not in ("float32", "float64"):
            return None
        views = []
        for shape, side in ((a, "a"), (b, "b")):
            # A vector is a row on the left and a column on the right.
            transposed = (attrs[f"transpose_{side}"] or attrs[f"adjoint_{side}"]) if len(shape) == 2 else side == "b"
            sizes, strides = (1, *shape)[-2:], (shape[-1] * dtype.size, dtype.size)
            views.append((sizes[::-1], strides[::-1]) if transposed else (sizes, strides))
        ((rows, depth), left), ((_, columns), right) = views
        if rows * columns * depth > _SMALL_MATMUL or not _has_small_matmul(dtype, rows, columns, depth):
            return None
        return "matmul", node.inputs, (columns, rows, depth), [*left, *right]

    def block_key(self, node: GraphNode) -> Hashable:
        """Any small ops that have raw kernels make a block."""
        return None if self._block_operation(node) is None else True

    def block(self, run: list[GraphNode], inputs: list[int], outputs: list[int], fallback: Action) -> Action:
        """Return a block whose intermediate values live in one arena, and reuse the memory of dead ones."""
        locations = {value: (slot, 0) for slot, value in enumerate(inputs + outputs, 1)}
        view_sources: dict[int, int] = {}  # A view that stays inside the block shares its source's memory.
        operations = []
        for node in run:
            operation, operands, sizes, strides = self._block_operation(node)  # type: ignore[misc]
            (out,), operands = node.outputs, tuple(view_sources.get(i, i) for i in operands)
            if operation == "view" and out not in locations:
                view_sources[out] = operands[0]
            else:
                operations.append(("cast" if operation == "view" else operation, operands, out, sizes, strides))
        last_use = {i: position for position, (_, operands, *_) in enumerate(operations) for i in operands}
        free: dict[int, list[int]] = defaultdict(list)  # Offsets, by size.
        arena_bytes, calls = 0, []
        for position, (operation, operands, out, sizes, strides) in enumerate(operations):
            if out not in locations:
                nbytes = self._aligned_bytes(out)
                if not free[nbytes]:
                    free[nbytes].append(arena_bytes)
                    arena_bytes += nbytes
                locations[out] = (0, free[nbytes].pop())
            for i in set(operands):
                if last_use[i] == position and locations[i][0] == 0:
                    free[self._aligned_bytes(i)].append(locations[i][1])
            call_locations = [locations[i] for i in (*operands, out)]
            calls.append((operation, self.dtypes[operands[-1]], self.dtypes[out], sizes, call_locations, strides))
        return Block(calls, self._placeholders(inputs), self._placeholders(outputs), fallback, arena_bytes)

    def _aligned_bytes(self, value: int) -> int:
        nbytes: int = self.counts[value] * self.dtypes[value].size
        return (nbytes + _ALIGNMENT - 1) // _ALIGNMENT * _ALIGNMENT
