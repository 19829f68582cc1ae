"""The rules that `custom_gradient` and `record_operation` give inside a trace, as ops with explicit captures.

A rule is traced when it is attached, so it sees Python's state as the forward pass did. The rules inside a rule wait
until they are needed, since one may call its own function.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from eagercy._compile.planner import replay_of
from eagercy._control.compound import Compound, Pruned
from eagercy._define.attributes import with_attrs
from eagercy._ext.autodiff.user_rule import block, with_rule
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.dispatch.recorder import UserRule, should_record
from eagercy._ext.dispatch.sparse import SlicesBase
from eagercy._ext.foreign.py_func import hidden_read_message
from eagercy._ext.program.interpreter import Action, PythonAction, Replay
from eagercy._ext.program.signature import describe_call, fill
from eagercy._ext.value.nest import flatten
from eagercy._ext.value.storage import fresh
from eagercy._ext.value.tensor import Tensor, TensorLike, is_inexact
from eagercy._graph.graph import Graph
from eagercy._graph.inference import AbstractTensor, abstract_of
from eagercy._graph.tracer import Tracer, current_tracer, inline


class HiddenReader(NamedTuple):
    """A kernel that may read some values, by id, which are not among its inputs. See hidden_reads.py."""

    name: str
    kernel: Any
    sources: frozenset[int]


class StagedRule:
    """A rule as a graph, which takes the gradients of the inexact outputs and then the captures."""

    def __init__(self, rule: UserRule, specs: list[AbstractTensor], new_tracer: Callable[[str, bool], Tracer]) -> None:
        self.name, self.covers_body, self.specs = rule.name, rule.covers_body, specs
        self.readers: list[HiddenReader] = []  # In its function, of values that it does not answer for.
        self._backward: Any = rule.backward
        self._new_tracer = new_tracer
        self._captures: list[Tensor] = []
        self._replay: Replay | None = None
        self._gradients: list[tuple[Any, int]] = []  # Each with the number of its tensors.

    @property
    def holds_callable(self) -> bool:
        """Whether it has yet to be traced."""
        return self._replay is None

    def trace_now(self) -> list[Tensor]:
        """Trace the rule inside the trace in progress, and return what it captures."""
        graph = self._trace(isolated=False)
        captures = list(graph.captures.values())
        self._finish(graph.replace(parameters=graph.arguments, captures={}))
        return captures

    def trace_later(self, captures: list[Tensor]) -> None:
        """Trace the rule when it is first called. It may then use these traced tensors, and no others."""
        self._captures = captures

    def _trace(self, isolated: bool) -> Graph:
        tracer = self._new_tracer(f"the gradient rule of {self.name}", isolated)
        seeds, backward, captures = [spec for spec in self.specs if is_inexact(spec)], self._backward, self._captures
        gradients = []

        def run(placeholders: list[Tensor]) -> list[Tensor]:
            for tensor, placeholder in zip(captures, placeholders[len(seeds) :], strict=True):
                tracer.bind(tensor, placeholder)
            grads, results = iter(placeholders), []
            given = backward(*(next(grads) if is_inexact(spec) else None for spec in self.specs))
            given = list(given) if isinstance(given, list | tuple) else [given]
            if len(given) == 2 and type(given[1]) is list and not given[1]:  # It has answered for no variables.
                given = list(given[0]) if isinstance(given[0], list | tuple) else given[:1]
            for gradient in given:
                if any(isinstance(leaf, TensorLike) for leaf in flatten(gradient)):
                    gradient = convert_to_tensor(gradient)
                parts = describe_call((gradient,), {})[1] if isinstance(gradient, Tensor | SlicesBase) else []
                gradients.append(
                    (fill(gradient, [abstract_of(x).like for x in parts]) if parts else gradient, len(parts))
                )
                results += parts
            return results

        graph = tracer.run(run, [*seeds, *map(abstract_of, captures)])
        self._gradients = gradients
        return graph

    def _finish(self, graph: Graph) -> None:
        self._replay, self._backward, self._captures = replay_of(graph), None, []

    def __call__(self, grads: Sequence[Any], captures: Sequence[Tensor]) -> list[Any]:
        """Return the gradients."""
        if self._replay is None:
            self._finish(self._trace(isolated=True))
        assert self._replay is not None
        arguments = [*(g for g in grads if g is not None), *captures]
        values = iter(self._replay(arguments) if current_tracer() is None else inline(self._replay.graph, arguments))
        return [fill(like, [next(values) for _ in range(count)]) if count else like for like, count in self._gradients]


@dataclasses.dataclass(eq=False)
class BoundRule:
    """A staged rule with the values of its captures, as recorders call it."""

    rule: StagedRule
    captures: list[Tensor]

    def __call__(self, *grads: Any) -> list[Any]:
        """Return the gradients."""
        return self.rule(grads, self.captures)


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class CustomRule(Compound):
    """Takes some values, their `source_count` sources and the rule's captures. Gives the values with the rule attached.

    The history of an `own` value is replaced in place, so that the uses already made of it go through the rule too.
    """

    rule: StagedRule
    own: Sequence[bool]
    source_count: int
    captured_outputs: Sequence[int | None]  # For each capture that is one of the outputs, which.

    def shown(self) -> dict[str, Any]:
        return {"name": str(self.rule.name)}

    def prune(self, op: Op, used: list[bool]) -> Pruned:
        values = range(len(self.own))
        return with_attrs(op, input_specs=self.output_specs, source_count=0), values, values

    def expand(self, op: Op) -> Graph:
        values = list(range(len(self.input_specs)))
        return Graph(None, list(self.input_specs), values, results=values[: len(self.own)])

    def tracked_outputs(self, tracked: tuple[bool, ...]) -> list[bool]:
        reached = any(tracked[len(self.own) :][: self.source_count])
        return [reached and is_inexact(spec) for spec in self.output_specs]

    def make_action(self) -> Action:
        rule, own, places, end = self.rule, self.own, self.captured_outputs, len(self.own) + self.source_count

        def attach(inputs: list[Tensor]) -> list[Tensor]:
            values, sources = inputs[: len(own)], inputs[len(own) : end]
            if not should_record(sources):
                return list(map(fresh, values))
            outputs = [y if is_own else fresh(y) for y, is_own in zip(values, own, strict=True)]
            captures = [
                outputs[place] if place is not None else x for x, place in zip(inputs[end:], places, strict=True)
            ]
            return with_rule(UserRule(rule.name, BoundRule(rule, captures), None, rule.covers_body), sources, outputs)

        def attach_and_block(inputs: list[Tensor]) -> list[Tensor]:
            # The rule replaces the history that would have raised for those reads. A trace adds checks instead.
            outputs = attach(inputs)
            for name, kernel, sources in rule.readers if current_tracer() is None else ():
                if read := [kernel.reached[key] for key in sources & kernel.ever_read]:
                    outputs = [block(y, read, hidden_read_message(name)) for y in outputs]
            return outputs

        return PythonAction(attach_and_block if rule.readers else attach)
