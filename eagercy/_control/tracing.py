"""Tracing a user's code, which may call Python ops, attach rules, use outer tapes and make variables."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from eagercy._control.bundles import Bundler, as_input
from eagercy._control.custom_rule import BoundRule, CustomRule, StagedRule
from eagercy._control.hidden_reads import add_checks, has_observed, observed, readers_behind_rule
from eagercy._control.initial_values import InitialValues
from eagercy._control.macros import RecorderCall
from eagercy._control.paths import linking_node, reached
from eagercy._control.python_op import python_op
from eagercy._custom.closures import ClosedCall, reachable
from eagercy._custom.op_rules import CustomRule as OpRule
from eagercy._custom.python_ops import FlatCall
from eagercy._define.rules import rule_of
from eagercy._ext.autodiff.tape import GradientTape
from eagercy._ext.autodiff.user_rule import attach_rule
from eagercy._ext.batch.level import Batched, is_batched, layers_of
from eagercy._ext.dispatch.apply import dispatch, record_op
from eagercy._ext.dispatch.handler import open_recorders
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.dispatch.recorder import UserRule
from eagercy._ext.dispatch.thread import Suspension
from eagercy._ext.value.tensor import Tensor, is_inexact, proxy_of, tensor_id
from eagercy._graph.graph import Graph, GraphNode, compound, effects_of, live_nodes
from eagercy._graph.inference import AbstractTensor, Symbol, abstract_of, infer_outputs
from eagercy._graph.tracer import Tracer, inline
from eagercy.errors import InvalidArgumentError


class FunctionTracer(Tracer):
    """Adds what only users' code needs."""

    def __init__(self, name: str, fuse: bool | None = None, isolated: bool = False) -> None:
        super().__init__(name, fuse, isolated)
        outer = self.outer if isinstance(self.outer, FunctionTracer) else None
        self.is_body = False  # Of a branch or a loop.
        self.watched: dict[int, Any] = {} if outer is None else outer.watched  # By name, and not traced.
        self.initial_values = InitialValues(self.graph, self.scope)
        self.made_variables = False
        self.bundler = Bundler()
        self.pushing: list[Any] = []  # The accumulators whose tangents of a graph op are being traced.
        self.recorded: dict[int, weakref.WeakSet[Any]] = {}  # See `add_checks`.

    def finish(self) -> Graph:
        graph = super().finish()
        if self.initial_values.spent:
            kept = set(map(id, live_nodes(graph.nodes, graph.results, self.initial_values.spent)))
            graph.nodes = [
                node for i, node in enumerate(graph.nodes) if id(node) in kept or i not in self.initial_values.spent
            ]
        return graph

    def stage(self, op: Op, inputs: list[Tensor], key: Any) -> Any:
        definition = op._definition
        if definition._kind == "python" and op._attrs["Tout"] is None:
            raise InvalidArgumentError(
                f"A traced function needs Tout, since the callable does not run while tracing [Op:{definition.name}]"
            )
        if not definition._runs_ops or compound(op) is not None:
            op = observed(op) if definition._foreign and not definition._runs_ops else op
            outputs = super().stage(op, inputs, key)
            if outputs is not NotImplemented and outputs and has_observed(op):
                self.recorded[self.index(outputs[0])] = weakref.WeakSet(open_recorders())
            return outputs
        # Dispatch has set this handler aside, but recording the op may run more ops.
        with self:
            op, inputs, specs = self._python_op(op, inputs)
            if compound(op) is not None:
                return dispatch(op, inputs)
            outputs = self.add(op, inputs, specs)
            record_op(op, inputs, outputs)
            self._stage_closure(op, inputs, outputs)
            return outputs

    def _stage_closure(self, op: Op, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        """Trace a custom op's rule now if it closes over traced tensors, so that the graph knows it depends on them."""
        rule = op._definition._rule
        if not isinstance(rule, OpRule) or (rule.grad and rule.jvp):
            return
        if any(type(x) is Tensor and self.scope.encloses(x) for x in reachable(rule.grad or rule.jvp)):
            attach_rule(rule_of(op, inputs, outputs), inputs, outputs)

    def _python_op(self, op: Op, inputs: list[Tensor]) -> tuple[Op, list[Tensor], list[AbstractTensor]]:
        definition = op._definition
        with Suspension(recording=True, handling=True, observing=True):
            specs = infer_outputs(op, inputs)
        call = op._callable
        if isinstance(call, FlatCall) and (closed := ClosedCall(call, self.scope)).tensors:
            op, inputs = definition._prepare(func=closed, Tout=op._attrs["Tout"]), [*inputs, *closed.tensors.values()]
        found = reachable(op._callable) if any(map(is_inexact, specs)) else []
        effects = set(effects_of(op))
        if not isinstance(call, FlatCall) and any(type(x) is Tensor and self.scope.encloses(x) for x in found):
            # A body that uses a traced tensor raises when it runs. Pruned, it would leave a gradient of zero instead.
            effects.add("external")
        found = [x for x in found if not (type(x) is Tensor and is_batched(x) and self.scope.encloses(x))]
        if definition._rule is None or found:
            op, inputs = python_op(op, inputs, specs, found, effects)
        return op, inputs, specs

    def with_hidden_inputs(self, op: Op, inputs: list[Tensor]) -> tuple[Op, list[Tensor]]:
        if op._definition._kind == "python" and op._attrs["Tout"] is None:
            return op, inputs  # `stage` says what is wrong.
        return self._python_op(op, inputs)[:2]

    def attach_rule(self, rule: UserRule, inputs: list[Any], outputs: list[Tensor]) -> None:
        """Add a node for the rule, and make the output tensors stand for its results from here on."""
        if not any(map(is_inexact, outputs)):
            return
        with self:
            is_new = not isinstance(rule.backward, BoundRule)
            bound: Any = self._staged(rule, outputs) if is_new else rule.backward
            operands = [*outputs, *map(as_input, inputs), *bound.captures]
        indices = tuple(map(self.index, operands))
        if is_new and rule.covers_body and self.recorded:
            count = len(outputs)
            bound.rule.readers = readers_behind_rule(self.graph, indices[:count], indices[count:][: len(inputs)])
        places = {tensor_id(y): i for i, y in enumerate(outputs)}
        specs = self.graph.specs_of(indices)
        op = CustomRule.op(
            "CustomGradient",
            input_specs=specs,
            output_specs=specs[: len(outputs)],
            rule=bound.rule,
            own=[tensor_id(y) in self.op_outputs for y in outputs],
            source_count=len(inputs),
            captured_outputs=[places.get(tensor_id(x)) for x in bound.captures],
        )
        results = self.graph.add_values(specs[: len(outputs)])
        self.graph.nodes.append(GraphNode(op, indices, results, self.user_line()))
        if bound.rule.readers:
            self.recorded[results[0]] = weakref.WeakSet(open_recorders())
        for tensor, index in zip(outputs, results, strict=True):
            self.rebind(tensor, index)

    def _staged(self, rule: UserRule, outputs: list[Tensor]) -> BoundRule:
        staged = StagedRule(rule, list(map(abstract_of, outputs)), _rule_tracer)
        for tensor in outputs:
            self.rebind(tensor, self.index(tensor))  # Even a constant among them is a capture to the rule.
        if self.rule is None:
            try:
                rule.backward = bound = BoundRule(staged, staged.trace_now())
                return bound
            except Exception:
                pass  # It raises again if a gradient ever needs it.
        seen = [self._as_seen(x) for x in reachable(rule.backward) if isinstance(x, Tensor)]
        found = list({id(x): x for x in seen if self.scope.encloses(x)}.values())
        staged.trace_later(found)
        return BoundRule(staged, found)

    def _as_seen(self, tensor: Tensor) -> Tensor:
        """Return what a tensor is in this trace: the whole batch, if it belongs to a `vmap` in here."""
        return next(x for x in layers_of(tensor) if not is_batched(x) or 0 < proxy_of(x).level < self.level)

    def call(self, function: Any, inputs: list[Tensor]) -> list[Tensor]:
        return inline(function._graph, [*inputs, *function._graph.captures.values()])

    def first_value(self, tensor: Tensor) -> Tensor:
        self.made_variables = True
        return InitialValues.evaluate([tracer.initial_values for tracer in self._outwards()], tensor)

    def _outwards(self) -> list[FunctionTracer]:
        """Return this tracer and those around it."""
        tracers: list[FunctionTracer] = [self]
        while isinstance(outer := tracers[-1].outer, FunctionTracer):
            tracers.append(outer)
        return tracers

    def note_watch(self, value: Any) -> None:
        if not (isinstance(value, Tensor) and isinstance(proxy_of(value), Symbol | Batched)) and is_inexact(value):
            self.watched[id(value)] = value
            self.bundler.forget_carriers()

    def note_derivative(self, recorder: Any, targets: list[Tensor], sources: list[Tensor]) -> None:
        """Check the sources, and the kernels that the targets depend on, here and in the traces around this one."""
        tracers = self._outwards()
        if isinstance(recorder, GradientTape) and (computed := list(filter(recorder._has_recorded, sources))):
            _check_paths(tracers, targets, computed)
        if not any(tracer.recorded for tracer in tracers):
            return
        sources = [layer for x in sources for layer in layers_of(x)]
        for tracer in tracers:
            needed = add_checks(tracer.graph, tracer.recorded, recorder, tracer.values_of(targets), sources)
            targets = [*targets, *(x for i, x in tracer.graph.captures.items() if i in needed)]

    def values_of(self, tensors: Iterable[Tensor]) -> list[int]:
        """Return the values of those tensors that this trace has met."""
        keys = (tensor_id(layer) for x in tensors for layer in layers_of(x))
        return [self.scope.by_id[key] for key in keys if key in self.scope.by_id]

    def defer(self, level: int, function: Any, inputs: list[Tensor]) -> None:
        if level and self.is_body:
            raise InvalidArgumentError(
                f"A tape that was opened outside {self.scope.name} records that as one op, so inside it the tape "
                "cannot watch or stop recording. Use stop_gradient, or do so outside."
            )
        specs = list(map(abstract_of, inputs))
        self.add(RecorderCall.op("RecorderCall", input_specs=specs, output_specs=[], function=function), inputs, [])


def _check_paths(tracers: list[FunctionTracer], targets: list[Tensor], sources: list[Tensor]) -> None:
    """Raise if a gradient would miss a path from one output of a branch or loop to another."""
    for tracer in tracers:
        needed = reached(tracer.graph, tracer.values_of(targets))
        if node := linking_node(tracer.graph, set(tracer.values_of(sources)), needed):
            raise LookupError(
                f"The source is an output of the {node.name} from {node.line}, which computes another of its "
                "outputs from it. A tape in a traced function sees that as one op, and would miss this path. "
                "Compute the other output afterwards, or take the gradient in the op's input."
            )
        targets = [*targets, *(x for i, x in tracer.graph.captures.items() if i in needed)]


def _rule_tracer(name: str, isolated: bool) -> Tracer:
    tracer = FunctionTracer(name, isolated=isolated)
    tracer.rule = name
    return tracer


def body_tracer(name: str) -> Tracer:
    """Return a tracer for a branch or a loop's body, which may use the tensors of the trace in progress."""
    tracer = FunctionTracer(name)
    tracer.is_body = True
    return tracer


def trace_body(name: str, function: Callable[[list[Tensor]], Iterable[Tensor]], specs: Sequence[Any]) -> Graph:
    """Trace such a branch or body."""
    return body_tracer(name).run(function, specs)
