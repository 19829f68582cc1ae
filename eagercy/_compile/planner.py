"""Turn a graph into the optimised program that runs when no tape, handler or callback needs to see its ops.

The graph is simplified, and compiled if that was asked for. Of what is left, large elementwise ops are fused, and
sequences of small ops become blocks that share an arena.
"""

from __future__ import annotations

import contextlib
import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

from eagercy._compile.nan_checks import outputs_to_check
from eagercy._compile.sparse_sums import merge_sparse_sums
from eagercy._ext.dispatch.opdef import Op, prepare
from eagercy._ext.program.fusion import (
    MAX_FUSED_INPUTS,
    MAX_FUSED_OPS,
    MAX_KERNEL_OPERANDS,
    Block,
    Fused,
    KernelCall,
    has_small_matmul,
    loop_output,
)
from eagercy._ext.program.interpreter import Action, Program, Replay
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.graph import LASTING, Graph, GraphNode, compound, effects_of
from eagercy._graph.simplify import is_view, simplify

_SMALL = 1 << 12  # Elements. A smaller op is bound by call overhead, and a larger one by memory bandwidth.
_SMALL_MATMUL = 1 << 15  # Multiplications.
_MAX_BLOCK = 1 << 12  # Ops. A block holds the GIL while it runs.
_ALIGNMENT = 64
_SMALL_UPDATE = 64  # Elements. A larger tensor is sooner updated in place than copied.
_has_small_matmul = functools.lru_cache(maxsize=256)(has_small_matmul)


def replay_of(graph: Graph) -> Replay:
    """Return what runs a graph: by its plan, or op for op while anything watches."""
    return Replay(graph, _build, graph.fuse)


def _build(graph: Graph, optimise: bool, fuse: bool) -> Program:
    if not optimise:
        return program_of(graph, graph.nodes, graph.arguments, graph.constants, graph.results)
    planner = _Planner(merge_sparse_sums(simplify(graph)))
    if graph.fuse:
        planner.compile()
    if fuse and any(count is None or count > _SMALL for count in planner.counts):
        planner.merge(planner.chain_key, 2, _chain_is_full, planner.chain)
    planner.merge(planner.block_key, 3, lambda run: len(run) >= _MAX_BLOCK, planner.block)
    # Nothing needs to see the ops that only run others, and their actions can take over their inputs.
    nodes = [node._replace(op=kernel.action) if (kernel := _compound(node)) else node for node in planner.nodes]
    return program_of(planner.graph, nodes, graph.arguments, planner.graph.constants, planner.graph.results)


def program_of(graph: Graph, nodes: Iterable[GraphNode], arguments: list[int], constants: Any, results: Any) -> Program:
    """Return the program that runs these nodes as they are. In place of its op, a node may have an action."""
    steps = []
    for op, inputs, outputs, line in nodes:
        declared = isinstance(op, Op) and not op._definition._builtin and op._definition._infer is not None
        steps.append((op, inputs, outputs, line, tuple(graph.specs[i].shape for i in outputs) if declared else None))
    return Program(arguments, constants, steps, list(results))


def plan_raw(graph: Graph, varying: int) -> tuple[Block, list[Tensor]] | None:
    """Return a loop's graph as one block, and the constants that follow its arguments, if it is pure and small.

    The first `varying` parameters change from turn to turn, and so have no tensors of their own.
    """
    graph = simplify(graph)
    if graph.effects or len(graph.nodes) > _MAX_BLOCK:
        return None
    nodes, results = list(graph.nodes), []
    inputs = [*graph.parameters, *graph.constants]
    # Each result has memory of its own.
    for value in graph.results:
        if value in inputs or value in results:
            nodes.append(GraphNode(prepare("Identity"), (value,), graph.add_values([graph.specs[value]]), None))
            (value,) = nodes[-1].outputs
        results.append(value)
    planner = _Planner(graph)
    if not all(planner.fits_raw(node, set(inputs[varying:])) for node in nodes):
        return None
    if any(planner.counts[i] is None or planner.dtypes[i].name == "string" for i in inputs):
        return None
    return planner.block(nodes, inputs, results, Action()), list(graph.constants.values())


def _compound(node: GraphNode) -> Any:
    return compound(node.op) if isinstance(node.op, Op) else None


def _as_step(action: Any, inputs: Iterable[int], outputs: Iterable[int], line: str | None) -> GraphNode:
    return GraphNode(action, tuple(inputs), tuple(outputs), line)


def _external_inputs(run: list[GraphNode]) -> list[int]:
    produced = {i for node in run for i in node.outputs}
    return list(dict.fromkeys(i for node in run for i in node.inputs if i not in produced))


def _chain_is_full(run: list[GraphNode]) -> bool:
    return len(run) >= MAX_FUSED_OPS or len(_external_inputs(run)) + 3 > MAX_FUSED_INPUTS


def _has_effect(node: GraphNode) -> bool:
    return isinstance(node.op, Op) and not LASTING.isdisjoint(effects_of(node.op))


def _group_runs(
    nodes: list[GraphNode], key: Callable[[GraphNode], Hashable], is_full: Callable[[list[GraphNode]], bool]
) -> Iterator[list[GraphNode]]:
    """Group consecutive nodes with equal keys. A node that needs none of them can move ahead, unless effects forbid it.

    A lasting effect must not happen if an earlier op fails, and must happen even if a later one does.
    """
    run: list[GraphNode] = []
    produced: set[int] = set()
    run_key, has_effect = None, False
    for node in nodes:
        node_key = key(node)
        needs_run = node_key is None and (has_effect or not produced.isdisjoint(node.inputs) or _has_effect(node))
        starts_another = node_key is not None and (node_key != run_key or is_full(run))
        if run and (needs_run or starts_another):
            yield run
            run, produced, has_effect = [], set(), False
        if node_key is None:
            yield [node]
        else:
            run_key, has_effect = node_key, has_effect or _has_effect(node)
            run.append(node)
            produced.update(node.outputs)
    if run:
        yield run


class _Planner:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.nodes = graph, graph.nodes
        self._loop_calls: dict[Any, Any] = {}  # Equal specs are mostly one object, so few of these differ.
        self.dtypes = [spec.dtype for spec in graph.specs]
        counts = {key: spec.shape.num_elements() for key, spec in {id(spec): spec for spec in graph.specs}.items()}
        self.counts: list[Any] = [counts[id(spec)] for spec in graph.specs]

    def compile(self) -> None:
        """Replace what has lowerings with machine code."""
        from eagercy._compile.arrays import Unsupported
        from eagercy._compile.native import Compiler, can_compile

        if not can_compile():
            return
        compiler = Compiler(self.graph)
        if compiler.may_take_all(self.nodes):
            with contextlib.suppress(Unsupported):
                self.merge(lambda node: True, 1, lambda run: False, compiler.build_untried)
                return
        self.merge(compiler.key, 1, compiler.is_full, compiler.build)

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
        needed = {*self.graph.results, *(i for each in inputs for i in each)}
        nodes = []
        for run, run_inputs in zip(runs, inputs, strict=True):
            if len(run) < min_length or key(run[0]) is None:
                nodes += run
                continue
            outputs = [i for node in run for i in node.outputs if i in needed]
            fallback = program_of(self.graph, run, run_inputs, {}, outputs)
            action = build(run, run_inputs, outputs, fallback)
            nodes.append(_as_step(action, run_inputs, outputs, run[-1].line))
        self.nodes = nodes

    def _placeholders(self, values: list[int]) -> list[Tensor]:
        return [self.graph.specs[i].like for i in values]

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

    def _block_operation(self, node: GraphNode) -> Any:
        """Return the operation, inputs, sizes and strides, for a node that runs in a block with no kernel, or None."""
        if not isinstance(node.op, Op) or len(node.outputs) != 1 or not node.inputs:
            return None
        specs = self.graph.specs
        key = (node.op, *[id(specs[i]) for i in node.inputs + node.outputs])
        if key not in self._loop_calls:
            self._loop_calls[key] = self._loop_call(node)
        is_small, call = self._loop_calls[key]
        if call is not None:
            return call[0], node.inputs, call[1], call[2]
        if not is_small:
            return None
        if is_view(self.graph, node) or (node.line is None and node.op._definition._kind == "copy"):
            return "view", node.inputs[:1], (self.counts[node.outputs[0]],), []
        return self._matmul(node, node.op._attrs) if node.name == "MatMul" else None

    def _loop_call(self, node: GraphNode) -> tuple[bool, Any]:
        """Return whether a node's operands are small, and if it is one call of an inner loop, how to make that."""
        operands = node.inputs + node.outputs
        if not all(0 < (self.counts[i] or 0) <= _SMALL and self.dtypes[i].name != "string" for i in operands):
            return False, None
        count, operation = self.counts[node.outputs[0]], self._elementwise(node)
        if operation is None or not all(self.counts[i] in (1, count) for i in operands):
            return True, None
        return True, (operation, (count,), [self.dtypes[i].size if self.counts[i] == count else 0 for i in operands])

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
        return "finite matmul" if attrs["zero_wins"] else "matmul", node.inputs, (columns, rows, depth), [*left, *right]

    def block_key(self, node: GraphNode) -> Hashable:
        """Any small ops that have raw kernels make a block."""
        return None if self._block_operation(node) is None else True

    def fits_raw(self, node: GraphNode, invariants: set[int]) -> bool:
        """Return whether a node can be part of a loop's block, if need be by a call of its kernel."""
        operands, kernel = [*node.inputs, *node.outputs], node.op._kernel
        if not node.op._definition._pure or len(operands) > MAX_KERNEL_OPERANDS:
            return False
        limit = _SMALL_UPDATE if kernel.adds_in_place or kernel.updates_in_place else _SMALL
        return all(
            self.counts[i] is not None
            and self.dtypes[i].name != "string"
            and (i in invariants or self.counts[i] <= limit)
            for i in operands
        )

    def block(self, run: list[GraphNode], inputs: list[int], outputs: list[int], fallback: Action) -> Block:
        """Return a block whose intermediate values live in one arena, and reuse the memory of dead ones."""
        locations = {value: (slot, 0) for slot, value in enumerate(inputs + outputs, 1)}
        view_sources: dict[int, int] = {}  # A view that stays inside the block shares its source's memory.
        operations: list[Any] = []
        checked = outputs_to_check(self.graph, run, outputs)
        for node in run:
            operation, operands, sizes, strides = self._block_operation(node) or ("kernel", node.inputs, (), [])
            operation = "matmul" if operation == "finite matmul" and checked is not None else operation
            operands = tuple(view_sources.get(i, i) for i in operands)
            if operation == "view" and node.outputs[0] not in locations:
                view_sources[node.outputs[0]] = operands[0]
            else:
                operations.append(("cast" if operation == "view" else operation, operands, node, sizes, strides))
        last_use = {i: position for position, (_, operands, *_) in enumerate(operations) for i in operands}
        free: dict[int, list[int]] = defaultdict(list)  # Offsets, by size.
        arena_bytes, calls = 0, []
        for position, (operation, operands, node, sizes, strides) in enumerate(operations):
            for out in node.outputs:
                if out not in locations:
                    nbytes = self._aligned_bytes(out)
                    if not free[nbytes]:
                        free[nbytes].append(arena_bytes)
                        arena_bytes += nbytes
                    locations[out] = (0, free[nbytes].pop())
            for i in set(operands):
                if last_use[i] == position and locations[i][0] == 0:
                    free[self._aligned_bytes(i)].append(locations[i][1])
            places = [locations[i] for i in (*operands, *node.outputs)]
            if operation == "kernel":
                shapes = self._placeholders([*node.inputs, *node.outputs])
                described = [(*place, like) for place, like in zip(places, shapes, strict=True)]
                operation, places = KernelCall(node.op, described[: len(operands)], described[len(operands) :]), []
            source, target = self.dtypes[(operands or node.outputs)[-1]], self.dtypes[node.outputs[0]]
            calls.append((operation, source, target, sizes, places, strides))
        for i in checked or ():
            calls.append(("finite", self.dtypes[i], self.dtypes[i], (self.counts[i], 1), [locations[i]] * 3, []))
        return Block(calls, self._placeholders(inputs), self._placeholders(outputs), fallback, arena_bytes)

    def _aligned_bytes(self, value: int) -> int:
        nbytes: int = self.counts[value] * self.dtypes[value].size
        return (nbytes + _ALIGNMENT - 1) // _ALIGNMENT * _ALIGNMENT
