"""Turn a graph into the program that runs when nothing watches its ops.

After simplifying, large elementwise ops are fused, and then runs of small ops become blocks with planned buffers.
"""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.program.fusion import MAX_FUSED_INPUTS, MAX_FUSED_OPS, Block, Fused, has_product, loop_output
from eagercy._ext.program.interpreter import Action, Program
from eagercy._ext.value.tensor import Proxy, Tensor, proxy_tensor
from eagercy._function.tracer import program_of
from eagercy._graph.graph import Construct, Graph, GraphNode
from eagercy._graph.simplify import is_view, simplify

_SMALL = 1 << 12  # Elements. Up to here the cost of an op is its overhead, and from here its traffic to memory.
_SMALL_PRODUCT = 1 << 15  # Multiplications.
_MAX_BLOCK = 1 << 12  # Ops, which keep the GIL.
_ALIGNMENT = 64
_NO_DATA = Proxy()
_has_product = functools.lru_cache(maxsize=256)(has_product)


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


def _inputs(run: list[GraphNode]) -> list[int]:
    made = {i for node in run for i in node.outputs}
    return list(dict.fromkeys(i for node in run for i in node.inputs if i not in made))


def _chain_is_full(run: list[GraphNode]) -> bool:
    return len(run) >= MAX_FUSED_OPS or len(_inputs(run)) + 3 > MAX_FUSED_INPUTS


def _runs(
    nodes: list[GraphNode], key: Callable[[GraphNode], Hashable], is_full: Callable[[list[GraphNode]], bool]
) -> Iterator[list[GraphNode]]:
    """Gather nodes that have equal keys, which are pure. One without a key goes ahead of a run that it does not use."""
    run: list[GraphNode] = []
    made: set[int] = set()
    current = None
    for node in nodes:
        own = key(node)
        if run and (not made.isdisjoint(node.inputs) if own is None else own != current or is_full(run)):
            yield run
            run, made = [], set()
        if own is None:
            yield [node]
        else:
            current = own
            run.append(node)
            made.update(node.outputs)
    if run:
        yield run


class _Planner:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.nodes, self.constants, self.results = simplify(graph)
        self.dtypes = [known.dtype for known in graph.specs]
        self.counts: list[Any] = [known.shape.num_elements() for known in graph.specs]

    def merge(
        self,
        key: Callable[[GraphNode], Hashable],
        least: int,
        is_full: Callable[[list[GraphNode]], bool],
        build: Callable[[list[GraphNode], list[int], list[int], tuple[Any, ...]], Action],
    ) -> None:
        """Replace each run of at least `least` nodes with one."""
        runs = list(_runs(self.nodes, key, is_full))
        inputs = list(map(_inputs, runs))
        shared = {*self.results, *(i for each in inputs for i in each)}
        self.nodes = []
        for run, given in zip(runs, inputs, strict=True):
            if len(run) < least:
                self.nodes += run
                continue
            outputs = [i for node in run for i in node.outputs if i in shared]
            fallback = program_of(self.graph, run, given, {}, outputs)
            action = build(run, given, outputs, (self._outlines(given), self._outlines(outputs), fallback))
            self.nodes.append(GraphNode(_Merged(action), tuple(given), tuple(outputs), run[-1].line))

    def _outlines(self, values: list[int]) -> list[Tensor]:
        return [proxy_tensor(_NO_DATA, self.dtypes[i], self.graph.specs[i].shape) for i in values]

    def _elementwise(self, node: GraphNode) -> Op | str | None:
        """Return what an instruction runs for a node that is one inner loop."""
        if not isinstance(node.op, Op) or len(node.outputs) != 1 or not 0 < len(node.inputs) <= 3:
            return None
        source, target = self.dtypes[node.inputs[-1]], self.dtypes[node.outputs[0]]
        if node.name == "Cast":
            return None if "string" in (source.name, target.name) else "cast"
        return node.op if loop_output(node.op, source) is target else None

    def chain_key(self, node: GraphNode) -> Hashable:
        """Large elementwise ops of one shape make a chain."""
        if self._elementwise(node) is None:
            return None
        count = self.counts[node.outputs[0]]
        return self.graph.specs[node.outputs[0]].shape if count is None or count > _SMALL else None

    def chain(self, run: list[GraphNode], inputs: list[int], outputs: list[int], ends: tuple[Any, ...]) -> Action:
        """Return a fused chain."""
        slots = {value: slot for slot, value in enumerate(inputs + outputs)}
        feeds = {value: 1 << slot for slot, value in enumerate(inputs)}
        last_use = {i: node for node in run for i in node.inputs}
        count = first_scratch = len(slots)
        free: list[int] = []
        instructions = []
        for node in run:
            (out,) = node.outputs
            feeds[out] = functools.reduce(operator.or_, (feeds[i] for i in node.inputs))
            if out not in slots:
                slots[out], count = (free.pop(), count) if free else (count, count + 1)
            free += {slots[i] for i in node.inputs if last_use[i] is node and slots[i] >= first_scratch}
            operands = [*node.inputs, out]
            places, steps = [(slots[i], 0) for i in operands], [self.dtypes[i].size for i in operands]
            instructions.append((self._elementwise(node), *(self.dtypes[i] for i in operands[-2:]), (), places, steps))
        return Fused(instructions, ends[0], ends[1], ends[2], [feeds[i] for i in outputs], count)

    def _small(self, node: GraphNode) -> tuple[Any, tuple[int, ...], tuple[int, ...], list[int]] | None:
        """Return what runs, the inputs, the sizes and the steps, for a node that can be part of a block."""
        operands = [*node.inputs, *node.outputs]
        if not isinstance(node.op, Op) or len(node.outputs) != 1 or not node.inputs:
            return None
        if not all(0 < (self.counts[i] or 0) <= _SMALL and self.dtypes[i].name != "string" for i in operands):
            return None
        count, what = self.counts[node.outputs[0]], self._elementwise(node)
        if what is not None and all(self.counts[i] in (1, count) for i in operands):
            steps = [self.dtypes[i].size * (self.counts[i] == count) for i in operands]
            return what, node.inputs, (count,), steps
        if is_view(self.graph, node, self.constants, node.inputs):
            return "view", node.inputs[:1], (count,), []
        return self._product(node, node.op._attrs) if node.name == "MatMul" else None

    def _product(self, node: GraphNode, attrs: dict[str, Any]) -> Any:
        a, b = (tuple(self.graph.specs[i].shape) for i in node.inputs)
        dtype = self.dtypes[node.outputs[0]]
        if max(len(a), len(b)) > 2 or dtype.name not in ("float32", "float64"):
            return None
        views = []
        for shape, side in ((a, "a"), (b, "b")):
            flipped = attrs[f"transpose_{side}"] or attrs[f"adjoint_{side}"] if len(shape) == 2 else side == "b"
            sizes, strides = (1, *shape)[-2:], (shape[-1] * dtype.size, dtype.size)
            views.append((sizes[::-1], strides[::-1]) if flipped else (sizes, strides))
        ((rows, depth), left), ((_, columns), right) = views
        if rows * columns * depth > _SMALL_PRODUCT or not _has_product(dtype, rows, columns, depth):
            return None
        return "product", node.inputs, (columns, rows, depth), [*left, *right]

    def block_key(self, node: GraphNode) -> Hashable:
        """Any small ops that have raw kernels make a block."""
        return None if self._small(node) is None else True

    def block(self, run: list[GraphNode], inputs: list[int], outputs: list[int], ends: tuple[Any, ...]) -> Action:
        """Return a block in which each value that is not an input or output has a place in the arena while it lives."""
        places = {value: (slot, 0) for slot, value in enumerate(inputs + outputs, 1)}
        roots: dict[int, int] = {}  # A view that stays inside the block shares its source's place.
        steps = []
        for node in run:
            what, operands, sizes, strides = self._small(node)  # type: ignore[misc]
            (out,), operands = node.outputs, tuple(roots.get(i, i) for i in operands)
            if what == "view" and out not in places:
                roots[out] = operands[0]
            else:
                steps.append(("cast" if what == "view" else what, operands, out, sizes, strides))
        last_use = {i: position for position, step in enumerate(steps) for i in step[1]}
        free: dict[int, list[int]] = defaultdict(list)  # Offsets, by size.
        arena, instructions = 0, []
        for position, (what, operands, out, sizes, strides) in enumerate(steps):
            if out not in places:
                room = self._room(out)
                places[out], arena = ((0, free[room].pop()), arena) if free[room] else ((0, arena), arena + room)
            for i in set(operands):
                if last_use[i] == position and places[i][0] == 0:
                    free[self._room(i)].append(places[i][1])
            where = [places[i] for i in (*operands, out)]
            instructions.append((what, self.dtypes[operands[-1]], self.dtypes[out], sizes, where, strides))
        return Block(instructions, ends[0], ends[1], ends[2], arena)

    def _room(self, value: int) -> int:
        return int(-(-self.counts[value] * self.dtypes[value].size // _ALIGNMENT) * _ALIGNMENT)
