"""The rules that `custom_gradient` and `record_operation` give inside a trace, kept for the tapes of later calls.

A rule closes over traced tensors. So it is traced in turn, when a gradient first needs it, into a graph that captures
them, and that graph is then run on the values that they had in the call being differentiated.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from eagercy._base.source import user_line
from eagercy._custom.closures import reachable
from eagercy._ext.autodiff.user_rule import attach_rule
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.dispatch.recorder import UserRule, should_record
from eagercy._ext.dispatch.sparse import SlicesBase
from eagercy._ext.program.interpreter import FRAME, Action, Call, Replay
from eagercy._ext.program.signature import describe_call, fill
from eagercy._ext.value.nest import flatten
from eagercy._ext.value.storage import fresh
from eagercy._ext.value.tensor import Tensor, TensorLike, VariableBase, is_inexact, proxy_of, tensor_id
from eagercy._graph.graph import Construct, GraphNode, TraceScope, Value
from eagercy._graph.tracer import Tracer, replay


class RuleNode(Construct):
    """Takes the outputs, the tensors that they came from, and the frame. Gives the outputs with their rule attached."""

    name = "CustomGradient"
    copies = True

    def __init__(self, rule: UserRule, scope: TraceScope, trace: Callable[..., Any]) -> None:
        self.rule_name, self.backward, self.covers_body = rule.name, rule.backward, rule.covers_body
        self.scope, self.trace = scope, trace
        self.specs: list[Any] = []  # Of the outputs.
        self.first_result = 0
        self.own: list[bool] = []  # For each output, whether its history can be replaced in place.
        self.variables: dict[int, VariableBase] = {}  # By their places among the rule's inputs.
        self._traced: tuple[Replay, list[int], list[Any]] | None = None

    def attrs(self) -> dict[str, Any]:
        return {"name": str(self.rule_name)}

    def step(self) -> Action:
        return Call(self._attach)

    def emit(self, tracer: Tracer, inputs: list[Tensor]) -> list[Tensor]:
        return self._attach(inputs)

    def _attach(self, inputs: list[Any]) -> list[Tensor]:
        outputs = [y if own else fresh(y) for y, own in zip(inputs, self.own, strict=False)]
        *sources, frame = inputs[len(outputs) :]
        for place, variable in self.variables.items():
            sources.insert(place, variable)
        if not should_record(sources):
            return list(map(fresh, outputs))
        for index, output in enumerate(outputs, self.first_result):
            frame[index] = output  # Forward mode calls the rule at once.

        def backward(*grads: Any) -> list[Any]:
            body, captures, gradients = self._traced or self._trace()
            values = iter(replay(body, [*(g for g in grads if g is not None), *(frame[i] for i in captures)]))
            return [g if count == 0 else fill(g, [next(values) for _ in range(count)]) for g, count in gradients]

        attach_rule(UserRule(self.rule_name, backward, None, self.covers_body), sources, outputs)
        return outputs

    def _trace(self) -> tuple[Replay, list[int], list[Any]]:
        gradients: list[tuple[Any, int]] = []  # Each with the number of its tensors.

        def run(grads: list[Tensor]) -> list[Tensor]:
            remaining, results = iter(grads), []
            given = self.backward(*(next(remaining) if is_inexact(known) else None for known in self.specs))
            for gradient in given if isinstance(given, list | tuple) else [given]:
                if any(isinstance(leaf, TensorLike) for leaf in flatten(gradient)):
                    gradient = convert_to_tensor(gradient)
                parts = describe_call((gradient,), {})[1] if isinstance(gradient, Tensor | SlicesBase) else []
                gradients.append((gradient, len(parts)))
                results += parts
            return results

        specs = [known for known in self.specs if is_inexact(known)]
        body = self.trace(f"the gradient rule of {self.rule_name}", run, specs, scope=self.scope).finish()
        captures = []
        for tensor in body.graph.captures.values():
            index, symbol = self.scope.find(tensor), proxy_of(tensor)
            if index is None:
                raise symbol.escape() if isinstance(symbol, Value) else LookupError(f"{tensor} is out of reach")
            captures.append(index)
        self._traced = body, captures, gradients
        return self._traced


def add_rule(
    tracer: Tracer, rule: UserRule, inputs: list[Any], outputs: list[Tensor], trace: Callable[..., Any]
) -> None:
    """Add a node for a rule, and make the output tensors stand for its results from here on."""
    graph, scope = tracer.graph, tracer.graph.scope
    if not any(map(is_inexact, outputs)):
        return
    if scope.outer is not None:
        # A branch or a loop body has only what it captures, and the rule may need more than the forward pass did.
        for value in reachable(rule.backward):
            if isinstance(value, Tensor) and scope.outer.encloses(value):
                tracer.index(value)
    node = RuleNode(rule, scope, trace)
    node.variables = {i: x for i, x in enumerate(inputs) if isinstance(x, VariableBase)}
    node.ambient = list(node.variables.values())
    node.own = [tensor_id(y) in tracer.op_outputs for y in outputs]
    indices = [tracer.index(x) for x in [*outputs, *inputs] if isinstance(x, Tensor)]
    node.specs = [graph.specs[i] for i in indices[: len(outputs)]]
    results = range(len(graph.specs), len(graph.specs) + len(outputs))
    graph.specs += node.specs
    node.first_result = results.start
    graph.nodes.append(GraphNode(node, (*indices, FRAME), tuple(results), tracer.line or user_line()))
    for tensor, index in zip(outputs, results, strict=True):
        scope.by_id[tensor_id(tensor)] = index
        scope.ruled.add(tensor_id(tensor))
