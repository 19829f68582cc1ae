"""Consecutive arithmetic on middling tensors of one shape, as one vector loop that keeps its steps in registers."""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

from eagercy._compile.arrays import MIDDLING, TINY, Array, shape_of
from eagercy._compile.emitter import Emitter, lowers, rewrites
from eagercy._compile.lowerings.elementwise import ARITHMETIC
from eagercy._ext.dispatch.opdef import Op
from eagercy._graph.graph import Graph, GraphNode
from eagercy._graph.inference import AbstractTensor

_VECTOR_BYTES = 64  # Wider than most registers, so that a step's latency overlaps with its neighbour's.


@dataclasses.dataclass(frozen=True, eq=False)
class Chain:
    """Some nodes of a graph, with the values that they take and those that are needed after them."""

    nodes: list[GraphNode]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


def _key(graph: Graph, node: GraphNode) -> Hashable:
    if not isinstance(node.op, Op) or node.name not in ARITHMETIC or not node.op._definition._builtin:
        return None
    out, inputs = graph.specs[node.outputs[0]], graph.specs_of(node.inputs)
    if out.dtype.name not in ("float32", "float64") or not TINY < (out.shape.num_elements() or 0) <= MIDDLING:
        return None
    fits = all(x.dtype is out.dtype and (x.shape == out.shape or x.shape.num_elements() == 1) for x in inputs)
    return (out.dtype, out.shape) if fits else None


@rewrites
def _merge_chains(graph: Graph, nodes: Sequence[GraphNode], results: list[int]) -> list[GraphNode]:
    uses = Counter([*results, *(i for node in nodes for i in node.inputs)])
    merged = []
    for key, group in itertools.groupby(nodes, lambda node: _key(graph, node)):
        run = list(group)
        if key is None or len(run) < 2:
            merged += run
            continue
        own_uses, made = Counter(i for node in run for i in node.inputs), {node.outputs[0]: None for node in run}
        inputs, outputs = tuple(i for i in own_uses if i not in made), tuple(i for i in made if uses[i] > own_uses[i])
        chain: Any = Chain(run, inputs, outputs)
        merged += [GraphNode(chain, inputs, outputs, None)] if outputs else []
    return merged


@lowers("Chain")
def _chain(emitter: Emitter, chain: Chain, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    builder, dtype = emitter.builder, specs[0].dtype
    outputs = [emitter.memory.empty(dtype, shape_of(spec)) for spec in specs]
    size = outputs[0].size
    lanes = min(_VECTOR_BYTES // dtype.size, 1 << size.bit_length() - 1)
    with builder.loop(-(-size // lanes)) as turn:
        # The last turn may do some elements again. No output is an input, so that changes nothing.
        start = (turn * lanes < size - lanes).select(turn * lanes, size - lanes)
        values = {
            i: x.item.spread(lanes) if x.size == 1 else builder.load(dtype, x.pointer, start, lanes)
            for i, x in zip(chain.inputs, inputs, strict=True)
        }
        for node in chain.nodes:
            values[node.outputs[0]] = ARITHMETIC[node.name](*(values[i] for i in node.inputs))
        for i, out in zip(chain.outputs, outputs, strict=True):
            builder.store(values[i], out.pointer, start)
    emitter.work += size * len(chain.nodes)
    return outputs
