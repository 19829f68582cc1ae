"""The handler that takes down ops as a graph, for functions and for gradient rules alike."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from eagercy._base.shape import TensorShape
from eagercy._ext.batch.level import is_batched
from eagercy._ext.dispatch.apply import dispatch
from eagercy._ext.dispatch.handler import innermost
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.dispatch.recursion import check_room_to_trace
from eagercy._ext.dispatch.thread import Suspension
from eagercy._ext.dispatch.weak import copy_weakness
from eagercy._ext.program.builder import GraphBuilder, Tracing
from eagercy._ext.value.spec import TensorSpec
from eagercy._ext.value.storage import fresh
from eagercy._ext.value.tensor import Tensor, has_history, is_inexact, proxy_of, tensor_id
from eagercy._graph.graph import Graph, GraphNode, compound
from eagercy._graph.inference import AbstractTensor, Symbol, abstract_of, infer_outputs
from eagercy.errors import InvalidArgumentError, OpError, _BadTypeError

_MAX_EARLY = 128  # Elements of an integer result that is worked out while tracing.


class TraceScope:
    """Which tensors stand for which values of one graph.

    Tensors are not garbage collected and refer to their scope, so a scope holds no tensor and no node.
    """

    def __init__(self, name: str, outer: TraceScope | None, level: int) -> None:
        self.name, self.outer, self.level, self.is_open = name, outer, level, True
        self.by_id: dict[int, int] = {}
        # Called when code asks for a shape (True) or a value (False) that only a run can tell, here or further in.
        self.on_unknown: Callable[[bool], None] | None = None if outer is None else outer.on_unknown
        self.ruled: set[int] = (
            set()
        )  # The ids of the tensors from elsewhere that stand for values here, as after a rule.

    def encloses(self, tensor: Tensor) -> bool:
        """Return whether this scope, or one around it, computes the tensor."""
        symbol, key = proxy_of(tensor), tensor_id(tensor)
        scope: TraceScope | None = self
        while scope is not None:
            if (isinstance(symbol, Value) and symbol.scope is scope) or key in scope.ruled:
                return True
            if symbol is not None and symbol.wrapped is not None and symbol.level > scope.level:
                return True  # It belongs to a `vmap` inside that trace.
            scope = scope.outer
        return False


class Value(Symbol):
    """The proxy of a tensor of a graph. `GraphBuilder` makes them."""

    __slots__ = ("index", "line", "scope")
    index: int
    line: str
    scope: TraceScope

    @property
    def level(self) -> int:
        return self.scope.level

    def escape(self) -> Exception:
        """Return the error for a use of the tensor outside its trace."""
        return _BadTypeError(
            f"The traced tensor from {self.line} belongs to {self.scope.name} and has no value outside it. Return it "
            "or assign it to a variable to get it out, and pass it in `inp` if a py_func needs it."
        )

    def shape(self, known: TensorShape) -> TensorShape:
        if self.scope.on_unknown is not None and self.scope.is_open:
            self.scope.on_unknown(True)
        return known

    def value(self) -> Tensor:
        if self.scope.is_open and self.scope.on_unknown is not None:
            self.scope.on_unknown(False)
        if (tracer := current_tracer()) is not None and tracer.rule is not None:
            raise _BadTypeError(
                f"The tensor from {self.line} has no value while {tracer.rule} is traced, as is every rule in a traced "
                "function. In the rule, call NumPy through numpy_func, and use cond or while_loop for control flow."
            )
        if not self.scope.is_open:
            raise self.escape()
        raise _BadTypeError(
            f"The tensor from {self.line} has no value while {self.scope.name} is traced, so Python's `if`, `while` "
            "and NumPy cannot use it. Use cond or while_loop for control flow, or autograph=True, and py_func for "
            "Python code."
        )

    def handler(self) -> Any:
        raise self.escape()

    def check_target(self, level: int) -> None:
        if level < self.scope.level:
            raise InvalidArgumentError(
                f"The tape or accumulator was opened outside {self.scope.name}, so while that is traced it knows "
                f"nothing of the tensor from {self.line}. Open it inside, or ask for the derivative outside."
            )


class Tracer(GraphBuilder):
    """Builds one graph. Recorders that are opened inside it sit above it, so what they compute is traced too.

    It may use the tensors of the traces around it, unless it is `isolated`.
    """

    stages = True

    def __init__(self, name: str, fuse: bool | None = None, isolated: bool = False) -> None:
        super().__init__(opens_level=True, stages=self.stages)
        outer = current_tracer()
        self.outer: Tracer | None = outer
        self.graph: Graph = Graph(outer.graph.fuse if fuse is None and outer is not None else fuse)
        self.scope: TraceScope = TraceScope(name, None if outer is None or isolated else outer.scope, self.level)
        self.memo: dict[Any, Any] = {} if outer is None else outer.memo
        self.ruled: set[int] = set() if outer is None else outer.ruled
        self.rule: str | None = None if outer is None else outer.rule  # The user's rule that this is part of.
        self.superseded: dict[int, int] = {}  # The values that `inline` has put others in place of.
        self._start(self.graph, self.scope, self.memo, self.ruled, Value, GraphNode)

    def run(self, function: Callable[[list[Tensor]], Iterable[Tensor]], specs: Iterable[TensorSpec | Tensor]) -> Graph:
        """Trace `function` on placeholders, and return the graph.

        Code that recurses for each level of nested control flow takes these steps itself, to spare Python's stack.
        """
        placeholders = self.add_parameters(specs)
        with Tracing(self):
            self.set_results(function(placeholders))
        return self.finish()

    def add_parameters(self, specs: Iterable[TensorSpec | Tensor]) -> list[Tensor]:
        """Return a placeholder for each spec. They must be the graph's first values."""
        check_room_to_trace()
        line = self.user_line()
        placeholders = [copy_weakness(spec, self.new_value(self.interned(spec), line)) for spec in specs]
        self.graph.parameters = list(range(len(placeholders)))
        return placeholders

    def set_results(self, tensors: Iterable[Tensor]) -> None:
        """Say what the graph returns."""
        self.graph.results = [self.index(tensor) for tensor in tensors]

    def finish(self) -> Graph:
        """Return the graph, once tracing has ended."""
        graph = self.graph
        self.scope.by_id.clear()
        graph.shared = frozenset(i for i in list(graph.constants) if self._is_shared(i))
        return graph

    def _is_shared(self, index: int) -> bool:
        """Return whether a constant can have a gradient: it has a history, or something else holds it."""
        constants = self.graph.constants
        if not is_inexact(constants[index]):
            return False
        if has_history(constants[index]):
            return True
        original = weakref.ref(constants[index])
        constants[index] = fresh(constants[index])
        if (tensor := original()) is not None:
            constants[index] = tensor
        return tensor is not None

    def interned(self, spec: TensorSpec | Tensor) -> AbstractTensor:
        """Return the one object that stands for all equal specs."""
        if not isinstance(spec, AbstractTensor):
            spec = AbstractTensor(spec.shape, spec.dtype)
        key = (spec.dtype, None if spec.shape.rank is None else tuple(spec.shape), spec.ints)
        found: AbstractTensor = self.memo.setdefault(key, spec)
        return found

    def describe(self, tensor: Tensor) -> AbstractTensor:
        """Return the spec of a tensor from outside."""
        return self.interned(abstract_of(tensor))

    def take_in(self, tensor: Tensor) -> int:
        """Return the value of a tensor with a proxy or a rule, which `index` has not met."""
        graph, scope, symbol = self.graph, self.scope, proxy_of(tensor)
        if isinstance(symbol, Value) and symbol.scope is scope:
            return symbol.index
        captured = scope.outer is not None and scope.outer.encloses(tensor)
        if isinstance(symbol, Value) and not captured:
            raise symbol.escape()
        if symbol is not None and is_batched(tensor) and not symbol.level:
            raise symbol.escape()  # As a constant it would have no gradient, and might be pruned before it raised.
        index = scope.by_id[tensor_id(tensor)] = graph.add_values([self.describe(tensor)])[0]
        (graph.captures if captured else graph.constants)[index] = tensor
        return index

    def bind(self, tensor: Tensor, value: Tensor) -> None:
        """Make a tensor from elsewhere stand for a value of this graph, here and in the traces inside this one."""
        self.rebind(tensor, self.index(value))

    def rebind(self, tensor: Tensor, index: int) -> None:
        """Do the same, given the value's number."""
        self.scope.by_id[tensor_id(tensor)] = index
        self.scope.ruled.add(tensor_id(tensor))
        self.ruled.add(tensor_id(tensor))

    def add(self, op: Op, inputs: Iterable[Tensor], specs: Iterable[AbstractTensor]) -> list[Tensor]:
        """Append a node, and return its outputs."""
        return self.append(op, tuple(map(self.index, inputs)), map(self.interned, specs))

    def stage(self, op: Op, inputs: list[Tensor], key: Any) -> Any:
        """Take down an op whose outputs are not in the memo. With a `key`, they may be entered there."""
        if op._definition._kind == "macro":
            return NotImplemented
        if (kernel := compound(op)) is not None:
            return self.add(op, inputs, kernel.output_specs)
        # A user's inference may run ops, which belong to no trace.
        with Suspension(handling=True):
            specs = list(map(self.interned, infer_outputs(op, inputs)))
            outputs = _early_result(op, inputs, specs)
        if outputs is None:
            outputs = self.add(op, inputs, specs)
            self.op_outputs.update(map(tensor_id, outputs))
            if key is not None:
                self.memo[key] = specs
        return outputs

    def with_hidden_inputs(self, op: Op, inputs: list[Tensor]) -> tuple[Op, list[Tensor]]:
        """Return a Python op as this would stage it, with inputs for the values that its callable reaches by itself."""
        return op, inputs

    def place(self, tensor: Tensor, variable: bool) -> Any:
        """Leave constants on the host, since a trace is placed when it is called."""
        return NotImplemented if variable else tensor

    def inline(self, graph: Graph, arguments: Sequence[Tensor], known: Mapping[int, int] = {}) -> list[Any]:
        """Run a graph's ops in this trace, and return a tensor for each of its values.

        Once a value that is in `known` has been computed, later ops take that value of this graph in its place.
        """
        frame: list[Any] = [None] * len(graph.specs)
        for index, tensor in graph.constants.items():
            frame[index] = tensor if index in graph.shared or not is_inexact(tensor) else fresh(tensor)
        for index, tensor in zip(graph.arguments, arguments, strict=True):
            frame[index] = tensor
        outer_line = self.line
        try:
            for op, inputs, outputs, self.line in graph.nodes:
                result = dispatch(op, [frame[i] for i in inputs])
                for index, tensor in zip(outputs, result if isinstance(result, list) else [result], strict=True):
                    frame[index] = tensor
                    if index in known:
                        self.superseded[self.index(tensor)] = known[index]
                        self.rebind(tensor, known[index])
                        if tensor_id(tensor) in self.op_outputs:
                            proxy_of(tensor).index = known[index]  # For its aliases.
        finally:
            self.line = outer_line
        return frame


def _early_result(op: Op, inputs: list[Tensor], specs: list[AbstractTensor]) -> list[Tensor] | None:
    """Work out sizes, axes and the like now, so that shapes stay known. No gradient can pass through them."""
    if not op._definition._pure or not specs:
        return None
    try:
        if all(spec.ints is not None and None not in spec.ints for spec in specs):
            return [
                convert_to_tensor(np.array(spec.ints, spec.dtype.as_numpy_dtype).reshape(spec.shape)) for spec in specs
            ]
        sizes = [spec.shape.num_elements() for spec in specs]
        if (
            all(size is not None and size <= _MAX_EARLY for size in sizes)
            and all(proxy_of(x) is None and not is_inexact(x) for x in inputs)
            and all(spec.dtype.is_integer or spec.dtype.is_bool for spec in specs)
        ):
            result = dispatch(op, inputs)
            return result if isinstance(result, list) else [result]
    except (OpError, OverflowError):
        pass  # The op may be in a branch that is never taken.
    return None


def current_tracer() -> Tracer | None:
    """Return this thread's innermost tracer, or None."""
    return innermost(Tracer)


def inline(graph: Graph, arguments: Sequence[Tensor]) -> list[Tensor]:
    """Copy a graph into the trace in progress, op for op, and return its results."""
    tracer = current_tracer()
    assert tracer is not None
    frame = tracer.inline(graph, arguments)
    return [frame[i] for i in graph.results]
