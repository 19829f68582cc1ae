"""Make everything that a graph takes from outside, and that a tape may ask about, one of its parameters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from eagercy._control.bundles import as_input
from eagercy._define.rules import Partials
from eagercy._ext.dispatch.opdef import OpDef, prepare
from eagercy._ext.dispatch.weak import is_weak
from eagercy._ext.foreign.custom_op import carrying
from eagercy._ext.foreign.py_func import TensorKernel
from eagercy._ext.ops.basic import Identity
from eagercy._ext.value.tensor import Tensor, VariableBase, host_array, is_inexact
from eagercy._graph.graph import Graph, GraphNode
from eagercy._graph.inference import AbstractTensor, abstract_of, same_shape
from eagercy._ops.basic import NARROW, WIDEN

_MAX_STACKED = 1 << 10  # Elements.

# It gives `value`, which was read from a variable just now, and its gradient goes to an earlier `read` of that.
_LINK_READ = OpDef(
    "LinkRead",
    ["value: T", "read: T"],
    ["output: T"],
    ["T: type"],
    Identity(),
    infer=same_shape,
    builtin=True,
    kind="copy",
)
_LINK_READ._set_rule(Partials(lambda out, value, read: (None, 1), traced=True))


def _unbox(box: Tensor, default: Tensor) -> Tensor:
    """A batched loop pads its stacks with empty strings."""
    return getattr(host_array(box)[()], "value", default)


# A box is a string scalar that refers to a tensor, and so can be stacked like any other residual.
BOX = OpDef(
    "Box", ["value: T"], ["box: string"], ["T: type"], TensorKernel(carrying, False), infer=lambda x: (), builtin=True
)
_UNBOX = OpDef(
    "Unbox",
    ["box: string", "default: T"],
    ["value: T"],
    ["T: type"],
    TensorKernel(_unbox, False),
    infer=lambda box, default: default.shape,
    builtin=True,
)
BOX._set_rule(None, False)
_UNBOX._set_rule(None, False)


def close(graphs: Sequence[Graph], reads_stay: bool = False) -> tuple[list[Graph], list[Any]]:
    """Return the graphs with the same further parameters, and the tensors and variables that those stand for.

    A variable that cannot change while the graphs run is read once beforehand, unless its `reads_stay`.
    """
    outer: dict[int, Any] = {}
    reads = [_unlinked_reads(graph) for graph in graphs]
    for graph, nodes in zip(graphs, reads, strict=True):
        found = [*graph.captures.values(), *(graph.constants[i] for i in sorted(graph.shared))]
        outer.update((id(value), value) for value in (*found, *(node.op._variable for node in nodes)))
    reads_stay = reads_stay or any({"external", "weak"} & graph.effects for graph in graphs)
    written, closed = _written(graphs), []
    for graph, nodes in zip(graphs, reads, strict=True):
        places = {
            id(tensor): i for i, tensor in [*graph.captures.items(), *((i, graph.constants[i]) for i in graph.shared)]
        }
        constants = {i: tensor for i, tensor in graph.constants.items() if i not in graph.shared}
        result = graph.replace(captures={}, constants=constants, shared=frozenset(), nodes=[])
        for key, value in outer.items():
            if key not in places:
                (places[key],) = result.add_values([_spec_of(value)])
            if is_weak(value):
                # Its gradient is summed in double precision too.
                wide = result.add_values([AbstractTensor((), "float64")])
                result.nodes.append(GraphNode(NARROW._prepare(), wide, (places[key],), None))
                (places[key],) = wide
        result.parameters = [*graph.parameters, *(places[key] for key in outer)]
        moved, renamed = set(nodes), dict[int, int]()
        for node in graph.nodes:
            key = id(node.op._variable)
            if node not in moved:
                # A sparse gradient would not pass through the copy that stands for a read.
                passes_sparse = node.name == "Gather" or node.op._definition._kind == "graph"
                result.nodes.append(
                    node._replace(inputs=tuple(renamed.get(i, i) for i in node.inputs))
                    if renamed and passes_sparse
                    else node
                )
            elif reads_stay or key in written:
                value = result.add_values(graph.specs_of(node.outputs))
                result.nodes.append(node._replace(outputs=value))
                result.nodes.append(node._replace(op=_LINK_READ._prepare(), inputs=(*value, places[key])))
            else:
                result.nodes.append(node._replace(op=prepare("Identity"), inputs=(places[key],)))
                renamed[node.outputs[0]] = places[key]
        closed.append(result)
    return closed, list(outer.values())


def with_boxed_reads(body: Graph, cond: Graph | None) -> Graph:
    """Return a loop's closed body, in which each read of a large variable passes through a box.

    The backward pass then keeps a reference for each turn and not a copy, if only another thread changes the variable.
    """
    graphs = [body] if cond is None else [body, cond]
    if "read" not in body.effects or any({"foreign", "weak"} & graph.effects for graph in graphs):
        return body
    written, result = _written(graphs), body.replace(nodes=[])
    large = {
        node.outputs[0]
        for node in body.nodes
        if node.op._definition._effect == "read"
        and id(node.op._variable) not in written
        and (body.specs[node.outputs[0]].shape.num_elements() or 0) > _MAX_STACKED
    }
    for node in body.nodes:
        if node.op._definition is _LINK_READ and node.inputs[0] in large:
            value, read = node.inputs
            box, unboxed = result.add_values([AbstractTensor((), "string"), body.specs[value]])
            result.nodes.append(GraphNode(BOX._prepare(), (value,), (box,), node.line))
            result.nodes.append(GraphNode(_UNBOX._prepare(), (box, read), (unboxed,), node.line))
            node = node._replace(inputs=(unboxed, read))
        result.nodes.append(node)
    return result


def _written(graphs: Sequence[Graph]) -> set[int]:
    """Return the ids of the variables that the graphs assign to."""
    nodes = (node for graph in graphs if "write" in graph.effects for node in graph.walk())
    return {id(node.op._variable) for node in nodes if node.op._definition._effect == "write"}


def inputs_for(captured: Sequence[Any]) -> list[Tensor]:
    """Return the further inputs of an op on closed graphs."""
    return [WIDEN(value) if is_weak(value) else as_input(value) for value in captured]


def _unlinked_reads(graph: Graph) -> list[GraphNode]:
    if "read" not in graph.effects:
        return []
    linked = {node.inputs[0] for node in graph.nodes if node.op._definition is _LINK_READ}
    reads = [node for node in graph.nodes if node.op._definition._effect == "read"]
    return [node for node in reads if is_inexact(node.op._variable) and node.outputs[0] not in linked]


def _spec_of(value: Any) -> AbstractTensor:
    return AbstractTensor(value.shape, value.dtype) if isinstance(value, VariableBase) else abstract_of(value)
