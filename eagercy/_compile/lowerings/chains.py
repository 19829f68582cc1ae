"""Loop fusion: arithmetic on tensors of one shape, as one vector loop that keeps its steps in registers."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import Any

from eagercy._compile.arrays import TINY, Array, Shape, shape_of
from eagercy._compile.emitter import LONG_TRACE, Emitter, lowers, rewrites
from eagercy._compile.ir import HALVES, TYPES, Scalar
from eagercy._compile.lowerings.elementwise import loop_operands
from eagercy._compile.lowerings.formulas import Formula, formula_of, power_formula, total
from eagercy._compile.nests import each_element, has_vector_rows
from eagercy._compile.sparse_sums import updates_in_place
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.value.tensor import host_array, proxy_of
from eagercy._graph.graph import Graph, GraphNode, compound, effects_of
from eagercy._graph.inference import AbstractTensor

_MAX_STEPS = 256  # A longer chain is bound by its latency, and keeps too many operands in registers.


@dataclasses.dataclass(eq=False)
class Chain:
    """The formula of each of some nodes, the values that they take, and those that are needed after them."""

    steps: list[tuple[Formula, GraphNode]] = dataclasses.field(default_factory=list)
    inputs: dict[int, None] = dataclasses.field(default_factory=dict)
    outputs: tuple[int, ...] = ()


def _formula(graph: Graph, node: GraphNode, few: int) -> Formula | None:
    """Return the formula of a node that can be a step of a chain, and gives more than a few elements."""
    if len(node.outputs) != 1 or not node.inputs or (graph.specs[node.outputs[0]].shape.num_elements() or 0) <= few:
        return None
    out, inputs = graph.specs[node.outputs[0]], graph.specs_of(node.inputs)
    if not all(x.dtype in TYPES and x.dtype not in HALVES and x.shape.is_fully_defined() for x in (out, *inputs)):
        return None
    if isinstance(node.op, Op) and node.op._definition._builtin:
        if node.name == "Cast":
            return lambda x: x.to(out.dtype)
        if node.name == "AddN" and all(x.shape == out.shape for x in inputs):
            return total
        if node.name == "Pow" and (exponent := graph.constants.get(node.inputs[1])) is not None:
            return None if proxy_of(exponent) else power_formula(host_array(exponent))
    return formula_of(node.op, inputs[-1].dtype)


@rewrites
def _merge_chains(graph: Graph, nodes: Sequence[GraphNode], results: list[int]) -> list[GraphNode]:
    """Hold back the steps of a chain, which cannot fail, until another node needs one of them."""
    uses = Counter([*results, *(i for node in nodes for i in node.inputs)])
    # In a long trace, a chain is worth only what it saves the compiler.
    few, min_steps = (2, 8) if len(graph.nodes) > LONG_TRACE else (TINY, 2)
    merged: list[GraphNode] = []
    growing: dict[Shape, Chain] = {}
    makers: dict[int, Shape] = {}  # For each value that is held back, its chain's shape.

    def finish(shape: Shape) -> None:
        chain: Any = growing.pop(shape)
        own_uses = Counter(i for _, node in chain.steps for i in node.inputs)
        made = [node.outputs[0] for _, node in chain.steps]
        for i in made:
            del makers[i]
        chain.outputs = tuple(i for i in made if uses[i] > own_uses[i])
        if len(made) < min_steps:
            merged.extend(node for _, node in chain.steps)
        elif chain.outputs:
            merged.append(GraphNode(chain, tuple(chain.inputs), chain.outputs, None))

    for node in nodes:
        formula = _formula(graph, node, few)
        shape = None if formula is None else tuple(graph.specs[node.outputs[0]].shape)
        for i in node.inputs if growing else ():
            if makers.get(i, shape) != shape:
                finish(makers[i])
        if formula is None or shape is None:
            # A read that is held back would make this node copy what it could have changed in place.
            op = node.op
            if growing and (updates_in_place(op) or compound(op) is not None or "write" in effects_of(op)):
                for other in [
                    other
                    for other, chain in growing.items()
                    if not updates_in_place(op) or node.inputs[0] in chain.inputs
                ]:
                    finish(other)
            merged.append(node)
            continue
        chain = growing.setdefault(shape, Chain())
        chain.steps.append((formula, node))
        chain.inputs.update({i: None for i in node.inputs if i not in makers})
        makers[node.outputs[0]] = shape
        if len(chain.steps) == _MAX_STEPS:
            finish(shape)
    for shape in list(growing):
        finish(shape)
    return merged


@lowers("Chain")
def _chain(emitter: Emitter, chain: Chain, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    memory, shape = emitter.memory, shape_of(specs[0])
    outputs = [memory.empty(spec.dtype, shape) for spec in specs]

    def formula(*items: Scalar) -> list[Scalar]:
        values = dict(zip(chain.inputs, items, strict=True))
        for step, node in chain.steps:
            values[node.outputs[0]] = step(*[values[i] for i in node.inputs])
        return [values[i] for i in chain.outputs]

    inputs = [x if has_vector_rows(x, shape) else memory.copy_of(x) for x in inputs]
    each_element(emitter.builder, formula, loop_operands(emitter, inputs), outputs)
    emitter.work += outputs[0].size * len(chain.steps)
    return outputs
