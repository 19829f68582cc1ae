"""Tracing a user's function, which may call Python ops, attach rules and make variables."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from eagercy._base.source import user_line
from eagercy._compile.planner import plan
from eagercy._custom.closures import ClosedCall, reachable
from eagercy._custom.python_ops import FlatCall, py_func
from eagercy._ext.dispatch.apply import dispatch, record_op
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.dispatch.recorder import UserRule
from eagercy._ext.dispatch.thread import Suspension
from eagercy._ext.dispatch.weak import copy_weakness
from eagercy._ext.program.interpreter import Program, Replay
from eagercy._ext.value.nest import flatten
from eagercy._ext.value.spec import TensorSpec
from eagercy._ext.value.tensor import Tensor
from eagercy._function.initial_values import evaluate
from eagercy._function.regions import PythonRegion, RegionRule
from eagercy._function.user_rules import add_rule
from eagercy._graph.graph import Graph, TraceScope
from eagercy._graph.inference import AbstractTensor, infer_outputs
from eagercy._graph.tracer import Tracer, current_tracer, program_of
from eagercy.errors import InvalidArgumentError


class FunctionTracer(Tracer):
    """Adds what only users' code needs."""

    def execute(self, op: Op, inputs: list[Tensor]) -> Any:
        definition = op._definition
        if definition._kind == "python" and op._attrs["Tout"] is None:
            raise InvalidArgumentError(
                f"A traced function needs Tout, since the callable does not run while tracing [Op:{definition.name}]"
            )
        if not definition._runs_ops:
            return super().execute(op, inputs)
        with Suspension(recording=True, handling=True, observing=True):
            specs = infer_outputs(op, inputs)
        # Dispatch has set this handler aside, but recording the op may run more ops.
        with self:
            if definition._kind == "python":
                return self._python_op(op, inputs, specs)
            if definition._rule is None or reachable(op._callable):
                # Tapes must look inside it for more than a rule gives.
                declared = [TensorSpec(spec.shape, spec.dtype) for spec in specs]
                return py_func(lambda *values: flatten(dispatch(op, values)), inputs, declared)
            outputs = self.add(op, inputs, specs)
            record_op(op, inputs, outputs)
            return outputs

    def _python_op(self, op: Op, inputs: list[Tensor], specs: list[AbstractTensor]) -> list[Tensor]:
        call = op._callable
        if isinstance(call, FlatCall) and (closed := ClosedCall(call, self.graph.scope)).tensors:
            op = op._definition._prepare(func=closed, Tout=op._attrs["Tout"])
            inputs = [*inputs, *closed.tensors.values()]
        return PythonRegion(op, specs).emit(self, inputs)

    def attach_rule(self, rule: UserRule, inputs: list[Any], outputs: list[Tensor]) -> None:
        if not isinstance(rule, RegionRule):
            add_rule(self, rule, inputs, outputs, trace)

    def call(self, function: Any, inputs: list[Tensor]) -> list[Tensor]:
        return self.inline(function._graph, [*inputs, *function._graph.captures.values()])

    def first_value(self, tensor: Tensor) -> Tensor:
        self.made_variables = True
        return evaluate(self, tensor)

    def finish(self) -> Replay:
        """Return what replays the graph, without the nodes that served only to initialise variables."""
        graph = self.graph
        if self.spent:
            used, kept = set(graph.results), []
            for position, node in reversed(list(enumerate(graph.nodes))):
                if position not in self.spent or not used.isdisjoint(node.outputs):
                    used.update(node.inputs)
                    kept.append(node)
            graph.nodes = kept[::-1]
        return Replay(graph, build_program, graph.fuse)


def trace(
    name: str,
    function: Callable[[list[Tensor]], Sequence[Tensor]],
    specs: Iterable[TensorSpec | Tensor],
    *,
    fuse: bool | None = None,
    scope: TraceScope | None = None,
    examples: Sequence[Tensor] = (),
) -> FunctionTracer:
    """Run `function` on placeholders. It may use the tensors of `scope`, or by default of the trace in progress."""
    outer = current_tracer()
    if outer is not None:
        scope, fuse = scope or outer.graph.scope, outer.graph.fuse if fuse is None else fuse
    tracer, line = FunctionTracer(name, outer, scope, fuse), user_line()
    placeholders = [copy_weakness(x, tracer.new_value(AbstractTensor(x.shape, x.dtype), line)) for x in specs]
    tracer.graph.parameters = list(range(len(placeholders)))
    tracer.examples = dict(enumerate(examples))
    with Suspension(recording=True, observing=True), tracer:
        try:
            tracer.graph.results = [tracer.index(tensor) for tensor in function(placeholders)]
        finally:
            tracer.graph.scope.is_open = False
    return tracer


def build_program(graph: Graph, optimise: bool, fuse: bool) -> Program:
    """Compile a graph."""
    return (
        plan(graph, fuse)
        if optimise
        else program_of(graph, graph.nodes, graph.arguments, graph.constants, graph.results)
    )
