"""Drop the nodes of a graph that change nothing: dead ones, copies, repeats, and those with constant inputs."""

from __future__ import annotations

from typing import Any

from eagercy._ext.dispatch.apply import dispatch
from eagercy._ext.dispatch.opdef import Op, prepare
from eagercy._ext.dispatch.thread import Suspension
from eagercy._ext.dispatch.weak import is_weak
from eagercy._ext.value.tensor import Tensor, host_array, proxy_of
from eagercy._graph.graph import Graph, GraphNode
from eagercy.errors import OpError

_MAX_FOLDED = 1 << 16  # Elements. A trace would keep a larger result for life.
_MAX_MERGED = 256  # Bytes of a constant that is compared with the others.


def simplify(graph: Graph) -> tuple[list[GraphNode], dict[int, Tensor], list[int]]:
    """Return nodes, constants and results that give the same values and effects. Their gradients may differ."""
    constants: dict[int, Tensor] = {}
    renamed: dict[int, int] = {}
    seen: dict[Any, Any] = {}
    doubles: dict[int, int] = {}  # For each weak scalar, the float64 value that it was made from.

    def add_constant(index: int, tensor: Tensor) -> None:
        constants[index] = tensor
        if (
            proxy_of(tensor) is None
            and tensor.nbytes <= _MAX_MERGED
            and tensor.dtype != "string"
            and not is_weak(tensor)
        ):
            renamed[index] = seen.setdefault((tensor.dtype, tensor.shape, host_array(tensor).tobytes()), index)

    for index, tensor in graph.constants.items():
        add_constant(index, tensor)
    nodes = []
    for node in live(graph.nodes, graph.results):
        inputs = tuple(renamed.get(i, i) for i in node.inputs)
        if _copies(graph, node, constants, inputs):
            renamed.update(zip(node.outputs, inputs, strict=False))
            continue
        if _is_builtin(node, "WidenScalar") and inputs[0] in doubles:
            renamed[node.outputs[0]] = doubles[inputs[0]]
            continue
        if _is_builtin(node, "NarrowScalar") and graph.specs[inputs[0]].shape.rank == 0:
            doubles[node.outputs[0]] = inputs[0]
        node, inputs = _plainer(graph, node, constants, inputs)
        if isinstance(node.op, Op) and not node.stateful:
            earlier = seen.setdefault((node.op, inputs), node.outputs)
            if earlier is not node.outputs:
                renamed.update((new, renamed.get(old, old)) for new, old in zip(node.outputs, earlier, strict=True))
                continue
            values = _folded(graph, node, node.op, [constants.get(i) for i in inputs])
            if values is not None:
                for index, tensor in zip(node.outputs, values, strict=True):
                    add_constant(index, tensor)
                continue
        nodes.append(node._replace(inputs=inputs))
    results = [renamed.get(i, i) for i in graph.results]
    return live(nodes, results), constants, results


def live(nodes: list[GraphNode], results: list[int]) -> list[GraphNode]:
    """Return the nodes that have effects or lead to the results."""
    used, kept = set(results), []
    for node in reversed(nodes):
        only_reads = isinstance(node.op, Op) and node.op._definition._effect == "read"
        if (node.stateful and not only_reads) or not used.isdisjoint(node.outputs):
            if not isinstance(node.op, Op) and node.op.copies:
                node = node._replace(inputs=node.inputs[: len(node.outputs)])
            used.update(node.inputs)
            kept.append(node)
    return kept[::-1]


def _is_builtin(node: GraphNode, name: str) -> bool:
    return isinstance(node.op, Op) and node.op._definition._builtin and node.name == name


def _plainer(
    graph: Graph, node: GraphNode, constants: dict[int, Tensor], inputs: tuple[int, ...]
) -> tuple[GraphNode, tuple[int, ...]]:
    """Swap a common op that has a kernel of its own for an elementwise one that can be fused."""
    if node.name == "Pow" and inputs[1] in constants and proxy_of(exponent := constants[inputs[1]]) is None:
        if exponent.ndim == 0 and exponent.dtype.name in ("float32", "float64") and host_array(exponent) == 2:
            return node._replace(op=prepare("Square")), inputs[:1]
    elif node.name == "BiasAdd":
        value, bias = (graph.specs[i].shape for i in inputs)
        if value.rank and bias.is_fully_defined() and bias == value[-1:]:
            return node._replace(op=prepare("Add")), inputs
    return node, inputs


def _copies(graph: Graph, node: GraphNode, constants: dict[int, Tensor], inputs: tuple[int, ...]) -> bool:
    """Return whether the node's outputs are its first inputs."""
    if not isinstance(node.op, Op):
        return node.op.copies
    return node.op._definition._kind == "copy" or (
        is_view(graph, node, constants, inputs) and graph.specs[inputs[0]].shape == graph.specs[node.outputs[0]].shape
    )


def is_view(graph: Graph, node: GraphNode, constants: dict[int, Tensor], inputs: tuple[int, ...]) -> bool:
    """Return whether a node is known to give the elements of its first input in their order, and never to fail."""
    if (
        not isinstance(node.op, Op)
        or node.op._definition._kind != "reshape"
        or not all(i in constants for i in inputs[1:])
    ):
        return False
    before, after = graph.specs[inputs[0]].shape, graph.specs[node.outputs[0]].shape
    if not before.is_fully_defined() or before.num_elements() != after.num_elements():
        return False
    # Inference has checked all of a reshape, but of the others only the kernel checks that the sizes line up.
    if node.name in ("SumTo", "BroadcastTo"):
        short, long = (after, before) if node.name == "SumTo" else (before, after)
        return tuple(long) == (1,) * (len(long) - len(short)) + tuple(short)
    return node.name != "EnsureShape" or before == after


def _folded(graph: Graph, node: GraphNode, op: Op, inputs: list[Any]) -> list[Tensor] | None:
    if not op._definition._pure or any(x is None or proxy_of(x) for x in inputs):
        return None
    sizes = [graph.specs[i].shape.num_elements() for i in node.outputs]
    if any(size is None or size > _MAX_FOLDED for size in sizes):
        return None
    try:
        with Suspension(recording=True, handling=True, observing=True):
            result = dispatch(op, inputs)
    except OpError:
        return None  # It fails again in its turn, and names its line.
    return result if isinstance(result, list) else [result]
