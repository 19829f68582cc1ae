"""The handler that takes down a Python function's ops as a graph."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from eagercy._base.source import user_line
from eagercy._ext.dispatch.apply import dispatch
from eagercy._ext.dispatch.handler import Handler, innermost
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.dispatch.thread import Suspension
from eagercy._ext.program.interpreter import FRAME, Program, Replay
from eagercy._ext.value.storage import proxy_tensor
from eagercy._ext.value.tensor import Tensor, host_array, proxy_of, tensor_id
from eagercy._graph.graph import Construct, Graph, GraphNode, TraceScope, Value
from eagercy._graph.inference import AbstractTensor, abstract_of, infer_outputs
from eagercy.errors import OpError

_MAX_EARLY = 128  # Elements of an integer result that is worked out while tracing.


class Tracer(Handler):
    """Builds one graph. The tapes sit above it, so what they compute is traced like anything else."""

    def __init__(self, name: str, outer: Tracer | None, scope: TraceScope | None, fuse: bool | None) -> None:
        super().__init__(opens_level=True, stages=True)
        self.graph, self.outer = Graph(TraceScope(name, scope, self.level), fuse), outer
        self.line: str | None = None  # Stands in for the user's line while another graph is copied in.
        self.examples: dict[int, Tensor] = {}  # The values that are known for the call that is being traced.
        self.spent: set[int] = set()  # The nodes that have already run to give a new variable its value.
        self.made_variables = False
        self.op_outputs: set[int] = set()  # Tensor ids. On replay, each is a tensor that nothing else has made.
        self.zeros: set[int] = set()  # The values that are known to be all zero.

    def new_value(self, known: AbstractTensor, line: str) -> Tensor:
        """Return a tensor for the graph's next value."""
        self.graph.specs.append(known)
        symbol = Value(known, self.graph.scope, len(self.graph.specs) - 1, line)
        return proxy_tensor(symbol, known.dtype, known.shape)

    def index(self, tensor: Tensor) -> int:
        """Return the value that a tensor stands for, and take in one from outside as a capture or a constant."""
        graph, scope = self.graph, self.graph.scope
        index = scope.find(tensor)
        if index is None:
            symbol = proxy_of(tensor)
            captured = scope.outer is not None and scope.outer.encloses(tensor)
            if isinstance(symbol, Value) and not captured:
                raise symbol.escape()
            index = scope.by_id[tensor_id(tensor)] = len(graph.specs)
            graph.specs.append(abstract_of(tensor))
            (graph.captures if captured else graph.constants)[index] = tensor
        return index

    def add(self, op: Op | Construct, inputs: Iterable[Tensor], specs: Iterable[AbstractTensor]) -> list[Tensor]:
        """Append a node, and return its outputs."""
        line = self.line or user_line()
        indices = tuple(map(self.index, inputs))
        start = len(self.graph.specs)
        outputs = [self.new_value(known, line) for known in specs]
        self.graph.nodes.append(GraphNode(op, indices, tuple(range(start, start + len(outputs))), line))
        return outputs

    def execute(self, op: Op, inputs: list[Tensor]) -> Any:
        """Take down an op. This is the handler's side of dispatch."""
        definition = op._definition
        # A user's inference may run ops, which belong to no trace.
        with Suspension(handling=True):
            specs = infer_outputs(op, inputs)
        outputs = _early_result(op, inputs, specs)
        if outputs is None:
            outputs = self.add(op, inputs, specs)
            self.op_outputs.update(map(tensor_id, outputs))
            if definition.name == "Fill" and proxy_of(inputs[1]) is None and not host_array(inputs[1]).any():
                self.zeros.add(self.index(outputs[0]))
        return outputs

    def place(self, tensor: Tensor, variable: bool) -> Any:
        """Leave constants on the host, since a trace is placed when it is called."""
        return NotImplemented if variable else tensor

    def inline(self, graph: Graph, arguments: Sequence[Tensor]) -> list[Tensor]:
        """Copy in a graph, op for op, and return its results."""
        frame: list[Any] = [None] * len(graph.specs)
        for index, tensor in [*graph.constants.items(), *zip(graph.arguments, arguments, strict=True)]:
            frame[index] = tensor
        outer_line = self.line
        try:
            for node in graph.nodes:
                self.line = node.line
                inputs: list[Any] = [frame if i == FRAME else frame[i] for i in node.inputs]
                result = dispatch(node.op, inputs) if isinstance(node.op, Op) else node.op.emit(self, inputs)
                for index, tensor in zip(node.outputs, result if isinstance(result, list) else [result], strict=True):
                    frame[index] = tensor
        finally:
            self.line = outer_line
        return [frame[i] for i in graph.results]


def _early_result(op: Op, inputs: list[Tensor], specs: list[AbstractTensor]) -> list[Tensor] | None:
    """Work out sizes, axes and the like now, so that shapes stay known. No gradient can pass through them."""
    if not op._definition._pure or not specs:
        return None
    try:
        if all(known.ints is not None and None not in known.ints for known in specs):
            return [convert_to_tensor(np.array(k.ints, k.dtype.as_numpy_dtype).reshape(k.shape)) for k in specs]
        sizes = [known.shape.num_elements() for known in specs]
        if (
            all(size is not None and size <= _MAX_EARLY for size in sizes)
            and all(proxy_of(x) is None and not x.dtype.is_floating and not x.dtype.is_complex for x in inputs)
            and all(known.dtype.is_integer or known.dtype.is_bool for known in specs)
        ):
            with Suspension(handling=True):
                result = dispatch(op, inputs)
            return result if isinstance(result, list) else [result]
    except (OpError, OverflowError):
        pass  # The op may be in a branch that is never taken.
    return None


def current_tracer() -> Tracer | None:
    """Return this thread's innermost tracer, or None."""
    return innermost(Tracer)


def replay(body: Replay, arguments: Sequence[Tensor]) -> list[Tensor]:
    """Run a graph, or copy it into the trace in progress."""
    tracer = current_tracer()
    return body(arguments) if tracer is None else tracer.inline(body.graph, arguments)


def program_of(graph: Graph, nodes: Iterable[GraphNode], arguments: list[int], constants: Any, results: Any) -> Program:
    """Return the program that runs these nodes as they are."""
    steps = []
    for op, inputs, outputs, line in nodes:
        declared = (
            isinstance(op, Op)
            and op._definition._foreign
            and op._definition._kind is None
            and op._definition._infer is not None
        )
        shapes = tuple(graph.specs[i].shape for i in outputs) if declared else None
        steps.append((op if isinstance(op, Op) else op.step(), inputs, outputs, line, shapes))
    return Program(arguments, constants, steps, list(results))
