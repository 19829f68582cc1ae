"""Passes that keep a graph's values and effects, but not its gradients: they run only when nothing records.

They remove dead ops and copies, merge common subexpressions, fold constants, and splice in what an op `expand`s to.
"""

from __future__ import annotations

from typing import Any

from eagercy._ext.dispatch.apply import dispatch
from eagercy._ext.dispatch.opdef import prepare
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.dispatch.thread import Suspension
from eagercy._ext.dispatch.weak import is_weak
from eagercy._ext.value.tensor import Tensor, host_array, is_inexact, proxy_of
from eagercy._graph.broadcasts import Broadcasts
from eagercy._graph.graph import LASTING, Graph, GraphNode, compound, effects_of
from eagercy._graph.inference import AbstractTensor
from eagercy.errors import OpError

_MAX_FOLDED = 1 << 16  # Elements. A trace would keep a larger result for life.
_MAX_MERGED = 256  # Bytes of a constant that is compared with the others.


def simplify(graph: Graph) -> Graph:
    """Return a graph with the same arguments and results, and fewer ops."""
    return prune(_Simplifier(prune(graph)[0]).graph)[0]


def prune(graph: Graph, results: list[int] | None = None) -> tuple[Graph, set[int]]:
    """Drop what neither the results nor an effect needs, inside ops too. Also return the values that are still used."""
    results = graph.results if results is None else results
    used, kept = set(results), []
    for node in reversed(graph.nodes):
        if used.isdisjoint(node.outputs) and LASTING.isdisjoint(effects_of(node.op)):
            continue
        if (kernel := compound(node.op)) is not None:
            op, inputs, outputs = kernel.prune(node.op, [i in used for i in node.outputs])
            node = GraphNode(
                op, tuple(node.inputs[i] for i in inputs), tuple(node.outputs[i] for i in outputs), node.line
            )
        used.update(node.inputs)
        kept.append(node)
    constants = {i: tensor for i, tensor in graph.constants.items() if i in used}
    return graph.replace(constants=constants, nodes=kept[::-1], results=results), used


class _Simplifier:
    def __init__(self, source: Graph) -> None:
        self.graph = graph = source.replace(nodes=[], constants={}, shared=frozenset())
        self.given = {*source.arguments, *source.constants}
        self.renamed: dict[int, int] = {}
        self.seen: dict[Any, Any] = {}
        self.doubles: dict[int, int] = {}  # For each weak scalar, the float64 value that it was made from.
        self.shapes: dict[int, int] = {}  # For each tensor that is mostly zeros, the value that gave its shape.
        self.broadcasts = Broadcasts(graph)
        for index, tensor in source.constants.items():
            self.add_constant(index, tensor)
        for node in source.nodes:
            self.visit(node)
        graph.results = list(self.operands(source.results, "python" in source.effects, None))

    def add_constant(self, index: int, tensor: Tensor) -> None:
        self.graph.constants[index] = tensor
        if (
            proxy_of(tensor) is None
            and tensor.nbytes <= _MAX_MERGED
            and tensor.dtype.name not in ("string", "bfloat16")  # NumPy may not know bfloat16.
            and not is_weak(tensor)
        ):
            self.renamed[index] = self.seen.setdefault(
                (tensor.dtype, tensor.shape, host_array(tensor).tobytes()), index
            )

    def operands(self, values: Any, distinct: bool, line: str | None) -> tuple[int, ...]:
        """Return the values that stand for these now.

        A tape inside a Python op tells tensors apart by identity, so what was `distinct` for such an op must stay so.
        """
        if not distinct:
            return tuple([self.renamed.get(i, i) for i in values])
        copies = {}
        for value in dict.fromkeys(values):
            copies[value] = value if value in self.given else self.renamed.get(value, value)
            if value not in self.given and is_inexact(self.graph.specs[value]):
                outputs = self.graph.add_values([self.graph.specs[value]])
                self.graph.nodes.append(GraphNode(prepare("Identity"), (copies[value],), outputs, line))
                copies[value] = outputs[0]
        return tuple(copies[i] for i in values)

    def visit(self, node: GraphNode) -> None:
        graph, kernel = self.graph, compound(node.op)
        if kernel is not None:
            expansion = kernel.expand(node.op)
            if expansion is not None:
                self.splice(expansion, node)
            else:
                inputs = self.operands(node.inputs, "python" in kernel.effects, node.line)
                graph.nodes.append(node._replace(inputs=inputs))
            return
        node = GraphNode(node.op, self.operands(node.inputs, node.op._definition._runs_ops, node.line), *node[2:])
        node = _plainer(graph, node)
        if _copies(graph, node):
            self.renamed[node.outputs[0]] = node.inputs[0]
            return
        if _is_builtin(node, "_WidenScalar") and node.inputs[0] in self.doubles:
            self.renamed[node.outputs[0]] = self.doubles[node.inputs[0]]
            return
        if _is_builtin(node, "_NarrowScalar") and graph.specs[node.inputs[0]].shape.rank == 0:
            self.doubles[node.outputs[0]] = node.inputs[0]
        if _is_builtin(node, "Shape") and node.inputs[0] in self.shapes:
            # With no other use, such a tensor is added in place and never made.
            shape = self.shapes[node.inputs[0]]
            if graph.specs[shape].dtype is graph.specs[node.outputs[0]].dtype and graph.specs[shape].shape.rank == 1:
                self.renamed[node.outputs[0]] = shape
                return
        if node.op._kernel.adds_in_place:
            names = [arg.name for arg in node.op._definition.inputs]
            if "shape" in names:
                self.shapes[node.outputs[0]] = node.inputs[names.index("shape")]
        node = self.broadcasts.visit(node, self.reshaped)
        if not node.op._definition.stateful:
            earlier = self.seen.setdefault((node.op, node.inputs), node.outputs)
            if earlier is not node.outputs:
                self.renamed.update(zip(node.outputs, self.operands(earlier, False, None), strict=True))
                return
            values = _folded(graph, node)
            if values is not None:
                for index, tensor in zip(node.outputs, values, strict=True):
                    self.add_constant(index, tensor)
                return
        graph.nodes.append(node)

    def reshaped(self, value: int, shape: tuple[int, ...]) -> int:
        """Return a value that has the elements of another in a shape."""
        spec = self.graph.specs[value]
        if spec.shape == shape:
            return value
        sizes, result = self.graph.add_values(
            [AbstractTensor([len(shape)], "int64", shape), AbstractTensor(shape, spec.dtype)]
        )
        with Suspension(handling=True):
            self.add_constant(sizes, convert_to_tensor(shape, "int64"))
        self.visit(GraphNode(prepare("Reshape"), (value, sizes), (result,), None))
        return self.renamed.get(result, result)

    def splice(self, inner: Graph, node: GraphNode) -> None:
        """Put a graph's nodes in place of a node."""
        numbers = list(self.graph.add_values(inner.specs))
        for parameter, value in zip(inner.parameters, node.inputs, strict=True):
            numbers[parameter] = value
        for index, tensor in inner.constants.items():
            self.given.add(numbers[index])
            self.add_constant(numbers[index], tensor)
        for op, inputs, outputs, line in inner.nodes:
            inputs, outputs = tuple(numbers[i] for i in inputs), tuple(numbers[i] for i in outputs)
            self.visit(GraphNode(op, inputs, outputs, line or node.line))
        results = self.operands([numbers[i] for i in inner.results], False, None)
        self.renamed.update(zip(node.outputs, results, strict=True))


def _is_builtin(node: GraphNode, name: str) -> bool:
    return node.op._definition._builtin and node.name == name


def _plainer(graph: Graph, node: GraphNode) -> GraphNode:
    """Swap a common op that has a kernel of its own for an elementwise one that can be fused."""
    if node.name == "Pow" and (exponent := graph.constants.get(node.inputs[1])) is not None:
        is_scalar = proxy_of(exponent) is None and exponent.ndim == 0
        if is_scalar and exponent.dtype.name in ("float32", "float64") and (power := host_array(exponent)) in (1, 2):
            return node._replace(op=prepare("Square" if power == 2 else "Identity"), inputs=node.inputs[:1])
    elif node.name == "BiasAdd":
        value, bias = (graph.specs[i].shape for i in node.inputs)
        if value.rank and bias.is_fully_defined() and bias == value[-1:]:
            return node._replace(op=prepare("Add"))
    return node


def _copies(graph: Graph, node: GraphNode) -> bool:
    """Return whether the node's output is its first input."""
    if node.op._definition._kind == "copy":
        return True
    return is_view(graph, node) and graph.specs[node.inputs[0]].shape == graph.specs[node.outputs[0]].shape


def is_view(graph: Graph, node: GraphNode) -> bool:
    """Return whether a node is known to give the elements of its first input in their order, and never to fail."""
    if node.op._definition._kind != "reshape" or not all(i in graph.constants for i in node.inputs[1:]):
        return False
    before, after = graph.specs[node.inputs[0]].shape, graph.specs[node.outputs[0]].shape
    if not before.is_fully_defined() or before.num_elements() != after.num_elements():
        return False
    # Inference has checked all of a reshape, but of the others only the kernel checks that the sizes line up.
    if node.name in ("SumTo", "BroadcastTo"):
        short, long = (after, before) if node.name == "SumTo" else (before, after)
        return tuple(long) == (1,) * (len(long) - len(short)) + tuple(short)
    return node.name != "EnsureShape" or before == after


def _folded(graph: Graph, node: GraphNode) -> list[Tensor] | None:
    if not graph.constants.keys() >= set(node.inputs) or not node.op._definition._pure:
        return None
    inputs = [graph.constants[i] for i in node.inputs]
    sizes = [graph.specs[i].shape.num_elements() for i in node.outputs]
    if any(map(proxy_of, inputs)) or any(size is None or size > _MAX_FOLDED for size in sizes):
        return None
    try:
        with Suspension(recording=True, handling=True, observing=True):
            result = dispatch(node.op, inputs)
    except OpError:
        return None  # It fails again in its turn, and names its line.
    return result if isinstance(result, list) else [result]
