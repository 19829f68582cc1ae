"""Gradients, for a tape inside a trace, of what only a run can unfold: branches, loops and `py_func`.

Such a *region* is one node to that tape. At run time it runs under a persistent tape of its own, and hands that on in
a `Record`. Its gradient is a `Pullback` node, which asks the record's tape. That tape can record its own sweep, so a
pullback is a region again, and one rule gives every order and, by transposition, forward mode. Nothing runs twice.

A tape outside the function needs none of this, since it sees the ops inside a region as they run.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from eagercy._custom.closures import reachable
from eagercy._ext.autodiff.tape import GradientTape
from eagercy._ext.autodiff.user_rule import attach_rule
from eagercy._ext.dispatch.apply import dispatch
from eagercy._ext.dispatch.capture import note_use
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.dispatch.recorder import UserRule, is_tracked
from eagercy._ext.dispatch.thread import is_recording
from eagercy._ext.program.interpreter import Action, Call, Replay
from eagercy._ext.value.tensor import Tensor, VariableBase, handle_of, is_inexact, known_shape, proxy_of, tensor_id
from eagercy._graph.graph import Construct, Value
from eagercy._graph.inference import AbstractTensor, abstract_of
from eagercy._graph.tracer import Tracer, current_tracer
from eagercy._ops.basic import identity
from eagercy.errors import InternalError, InvalidArgumentError, UnimplementedError

Source = Tensor | VariableBase


class _AbstractRecord(AbstractTensor):
    """Describes the value that is a `Record` at run time."""

    __slots__ = ("sources",)

    def __init__(self, sources: list[Any]) -> None:
        super().__init__((), "int64")
        self.sources = sources


class RegionRule(UserRule):
    """Is for the recorders alone, since a region attaches it anew in each trace."""


class Record(NamedTuple):
    """One run of a region: `tape` knows how `outputs` came from `sources`."""

    tape: GradientTape
    sources: list[Any]
    outputs: list[Tensor]


def _differentiable(values: Iterable[Any]) -> list[Any]:
    return list({id(x): x for x in values if is_inexact(x) and not _is_traced(x)}.values())


def _is_traced(value: Source) -> bool:
    return isinstance(value, Tensor) and isinstance(proxy_of(value), Value)


class Region(Construct):
    """An action whose ops are known only once it runs."""

    def __init__(self, name: str, action: Action, specs: list[AbstractTensor], bodies: Mapping[str, Replay]) -> None:
        self.name, self.action, self.specs, self.bodies = name, action, specs, bodies
        nodes = [node for body in bodies.values() for node in body.graph.nodes]
        self.stateful = any(node.stateful for node in nodes)
        self.calls_python = any(isinstance(node.op, Construct) and node.op.calls_python for node in nodes)
        self.watched: list[int] | None = None  # If it keeps a record: its sources, among the inputs and `others`.
        self.others: list[Source] = []
        self.born = 0  # A variable with a higher id did not exist while this was traced.

    def step(self) -> Op | Action:
        return self.action if self.watched is None else Call(self._run_taped)

    def emit(self, tracer: Tracer, inputs: list[Tensor]) -> list[Tensor]:
        region = copy.copy(self)
        inner = [value for body in self.bodies.values() for value in body.graph.ambient()]
        region.others = _differentiable([*self.others, *self.ambient, *inner])
        sources = [*inputs, *region.others]
        note_use(sources)
        if is_recording() and any(known.dtype.is_floating or known.dtype.is_complex for known in self.specs):
            tracked = [i for i, source in enumerate(sources) if is_tracked(source)]
            if tracked or self.calls_python:
                region.watched = list(dict.fromkeys([*(self.watched or ()), *tracked]))
        if region.watched is None:
            return tracer.add(region, inputs, self.specs)
        if any(isinstance(abstract_of(x), _AbstractRecord) for x in inputs):
            raise UnimplementedError(
                f"A tape cannot record this {self.name}, since it takes a gradient through control flow or a py_func "
                "that ran outside it. Call tape.gradient outside it."
            )
        sources = [sources[i] for i in region.watched]
        *outputs, record = tracer.add(region, inputs, [*self.specs, _AbstractRecord(sources)])
        region.born = tensor_id(record)
        _link(self.name, record, sources, outputs)
        return outputs if self.watched is None else [*outputs, record]

    def _run_taped(self, inputs: list[Any]) -> list[Any]:
        # Each input is watched as a tensor of its own, even if it was passed twice.
        values = [identity(x) if i in (self.watched or ()) else x for i, x in enumerate(inputs)] + self.others
        sources = [values[i] for i in self.watched or ()]
        with GradientTape(persistent=True, watch_accessed_variables=self.calls_python) as tape:
            tape.watch(sources)
            outputs = self.action(values[: len(inputs)])
        targets = [y for y in outputs if is_inexact(y)]
        known = {id(value) for value in self.others}
        missed = [v for v in tape.watched_variables() if id(v) not in known and tensor_id(handle_of(v)) < self.born]
        for variable, gradient in zip(missed, tape.gradient(targets, missed) if missed else (), strict=True):
            if gradient is not None:
                raise InvalidArgumentError(
                    f"A py_func read the variable {variable.name}, which its callable did not refer to while it was "
                    "traced, so the tape in the function cannot give its gradient. Pass the variable in `inp`, or use "
                    "stop_gradient. [Op:EagerPyFunc]"
                )
        return [*outputs, Record(tape, sources, targets)]


class PythonRegion(Region):
    """A `py_func`. The variables and tensors that its callable can reach count as its inputs."""

    def __init__(self, op: Op, specs: list[AbstractTensor]) -> None:
        super().__init__(op._definition.name, Call(lambda inputs: dispatch(op, inputs)), specs, {})
        self.op, self.stateful, self.calls_python = op, True, True
        self._found: list[Source] | None = None

    @property
    def ambient(self) -> Sequence[Source]:  # type: ignore[override]
        if self._found is None:
            inexact = any(known.dtype.is_floating or known.dtype.is_complex for known in self.specs)
            self._found = _differentiable(reachable(self.op._callable)) if inexact else []
        return self._found

    def step(self) -> Op | Action:
        return self.op if self.watched is None else super().step()

    def attrs(self) -> dict[str, Any]:
        return dict(self.op._attrs)


class Pullback(Construct):
    """Takes a record, and gradients for its outputs at the places `used`. Gives those of its first sources.

    A copy of a region in another trace may gain sources, which always come after the ones that it had.
    """

    def __init__(self, name: str, specs: list[AbstractTensor], used: list[int]) -> None:
        self.name, self.specs, self.used = name, specs, used
        self.keeps_record = False

    def step(self) -> Action:
        return Call(self._run)

    def emit(self, tracer: Tracer, inputs: list[Tensor]) -> list[Tensor]:
        pullback, known = copy.copy(self), abstract_of(inputs[0])
        if not isinstance(known, _AbstractRecord):
            raise InternalError(f"{self.name} was given no record")
        sources = [*inputs[1:], *known.sources]
        note_use(sources)
        pullback.keeps_record = self.keeps_record or any(map(is_tracked, sources))
        if not pullback.keeps_record:
            return tracer.add(pullback, inputs, self.specs)
        *outputs, record = tracer.add(pullback, inputs, [*self.specs, _AbstractRecord(sources)])
        _link(self.name, record, sources, outputs)
        return [*outputs, record] if self.keeps_record else outputs

    def _run(self, inputs: list[Any]) -> list[Any]:
        (tape, sources, outputs), *grads = inputs
        targets, wanted = [outputs[i] for i in self.used], sources[: len(self.specs)]
        if not self.keeps_record:
            return _dense(tape.gradient(targets, wanted, grads, "zero"))
        grads = list(map(identity, grads))
        with tape:
            tape.watch(grads)
            results = _dense(tape.gradient(targets, wanted, grads, "zero"))
        return [*results, Record(tape, grads + sources, results)]


def _dense(gradients: list[Any]) -> list[Tensor]:
    return list(map(convert_to_tensor, gradients))


def _link(name: str, record: Tensor, sources: list[Any], outputs: list[Tensor]) -> None:
    """Give the open recorders the rule for a node that keeps a record."""
    specs = [AbstractTensor(known_shape(handle_of(source)), source.dtype) for source in sources]

    def backward(*grads: Tensor) -> list[Any]:
        tracer: Tracer | None = current_tracer()
        if tracer is None:
            raise InternalError(f"The gradient of a traced {name} was asked for outside its trace")
        # The sweep fills in zeros for unused outputs, which must not lead it into ops that have no rule.
        used = [i for i, g in enumerate(grads) if tracer.index(g) not in tracer.zeros or is_tracked(g)]
        if not used:
            return [None] * len(sources)
        return Pullback(f"{name}Grad", specs, used).emit(tracer, [record, *(grads[i] for i in used)])

    if sources:
        attach_rule(RegionRule(name, backward), sources, [y for y in outputs if is_inexact(y)])
