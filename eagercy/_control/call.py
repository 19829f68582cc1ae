"""`Call`, the op that runs one graph, and the way in which every graph op is run while something records."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

from eagercy._compile.planner import replay_of
from eagercy._control.closing import close, inputs_for
from eagercy._control.compound import Pruned, pick, where
from eagercy._control.dependence import depends_on_run
from eagercy._control.graph_op import Derivatives, GraphOp, Saved, Untraceable
from eagercy._control.linearization import Linearization, tracked_results, unflatten
from eagercy._control.loop import Loop
from eagercy._control.python_op import PythonGradient, PythonOp, python_op
from eagercy._control.tracing import FunctionTracer, trace_body
from eagercy._control.transposing import without_stops
from eagercy._define.attributes import with_attrs
from eagercy._ext.autodiff.graph_derivative import record_graph_op
from eagercy._ext.autodiff.transposition import probed_inputs
from eagercy._ext.autodiff.user_rule import block
from eagercy._ext.dispatch.apply import compute, dispatch
from eagercy._ext.dispatch.capture import note_use
from eagercy._ext.dispatch.handler import innermost
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.dispatch.recorder import tracked_by_tapes
from eagercy._ext.dispatch.thread import Suspension, accumulators, callbacks, handlers, is_recording
from eagercy._ext.program.interpreter import Action
from eagercy._ext.program.signature import fill
from eagercy._ext.value.storage import fresh
from eagercy._ext.value.tensor import Tensor, is_inexact, proxy_of
from eagercy._graph.graph import Graph, compound, graphs_of
from eagercy._graph.inference import AbstractTensor, abstract_of
from eagercy._graph.rule_trace import parts_of
from eagercy._graph.simplify import prune
from eagercy._graph.tracer import current_tracer, inline

_EARLIER_RECORD = (
    "A trace cannot differentiate the gradient of a py_func again inside a loop or branch that has unknown ranks, or a "
    "rule that reads values. Give the ranks with ensure_shape, or take this derivative outside the function."
)
_OWN_TANGENTS = (
    "An accumulator cannot follow a tape back through its own tangents of a traced branch or loop. Open another "
    "accumulator around both."
)


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class Call(GraphOp):
    """Runs `body`. With `recompute`, its backward pass runs that again, in a call that the planner keeps `apart`."""

    body: Graph
    recompute: bool = False
    apart: bool = False
    linearization: Linearization | None = None

    def make_action(self) -> Action:
        return replay_of(self.body)

    def smallest(self, op: Op, used: list[bool]) -> Pruned:
        outputs = where(used)
        body, needed = prune(self.body, pick(self.body.results, outputs))
        inputs = where([i in needed for i in body.parameters])
        body.parameters = pick(body.parameters, inputs)
        return call_op(body, apart=self.apart), inputs, outputs

    def expand(self, op: Op) -> Graph | None:
        return None if self.apart else self.body

    def tracked_outputs(self, tracked: tuple[bool, ...]) -> list[bool]:
        if ("tracked", tracked) not in self.cache:
            self.cache["tracked", tracked] = tracked_results(self.body, tracked)
        found: list[bool] = self.cache["tracked", tracked]
        return found

    def linearize(self, op: Op, tracked: tuple[bool, ...]) -> Op:
        linear = Linearization(self.body, tracked, recompute=self.recompute)
        start = len(tracked) + len(self.output_specs)
        needs = [(i, False) for i in (*linear.used, *range(start, start + len(linear.residuals)))]
        specs = linear.graph.specs_of(linear.graph.results)
        return with_attrs(op, body=linear.graph, output_specs=specs, tracked=tracked, needs=needs, linearization=linear)

    def pullback(self, saved: Saved, grads: Derivatives, wanted: list[bool], sums: Derivatives) -> Derivatives:
        linear = self.linearization
        assert linear is not None
        backward = linear.backward([g is not None for g in grads], wanted, [s is not None for s in sums], lazily=False)
        arguments = [*saved.tensors.values(), *(each for each in (*grads, *sums) if each is not None)]
        if not self.recompute:
            return unflatten(backward.forms, inline(backward.graph, arguments))
        (body,), captured = close([backward.graph])
        return unflatten(backward.forms, dispatch(call_op(body, apart=True), arguments + inputs_for(captured)))


def call_op(body: Graph, **attrs: Any) -> Op:
    """Return the op that runs a closed graph."""
    return Call.op(
        "Call", input_specs=body.specs_of(body.parameters), output_specs=body.specs_of(body.results), body=body, **attrs
    )


def call_traced(name: str, function: Callable[[], Sequence[Tensor]], **attrs: Any) -> list[Tensor]:
    """Trace a function as one op of the trace in progress."""
    (body,), captured = close([trace_body(name, lambda _: function(), [])])
    outputs: list[Tensor] = dispatch(call_op(body, **attrs), inputs_for(captured))
    return outputs


def differentiate(op: Op, inputs: list[Tensor]) -> list[Tensor]:
    """Run a graph op for the recorders that are open."""
    kernel, tracer = compound(op), innermost(FunctionTracer)
    tracked, probed = tracked_by_tapes(inputs), probed_inputs(inputs)
    if tracer is None and (probed or _needs_each_op(kernel, inputs, tracked)):
        return compute(op, inputs)
    if probed:
        op = without_stops(op, *probed)
        kernel = compound(op)
    note_use(inputs)
    if isinstance(kernel, Call) and accumulators():
        return inline(kernel.body, inputs)
    # A Python op runs under a tape even with no tracked input, to check that it uses none by another way.
    checks = "python" in kernel.effects
    try:
        linear = kernel.linearized(op, tracked) if tracked is not None and (any(tracked) or checks) else op
        moving = [each for each in accumulators() if checks or each._tracks(inputs)]
        if moving and tracer is not None:
            outputs = _push_forward(tracer, moving[-1], linear, inputs)
        else:
            with Suspension(recording=True):
                outputs = dispatch(linear, inputs)
    except Untraceable:
        return compute(op, inputs) if tracer is None else _under_own_tape(op, inputs)
    count = len(kernel.output_specs)
    if tracer is None and isinstance(kernel, Loop) and not int(outputs[kernel.carries]):
        # With no turn it has used nothing, and only hands its states on.
        return [*inputs[1 : 1 + kernel.carries], *outputs[kernel.carries : count]]
    if tracked is not None and any(tracked):
        kernel = compound(linear)
        backward = functools.partial(_backward, kernel)
        record_graph_op(op._definition.name, backward, kernel.needs, inputs, outputs, kernel.tracked_outputs(tracked))
        for accumulator in () if tracer is None else tracer.pushing:
            accumulator._block(outputs[count:], _OWN_TANGENTS)
    return outputs[:count]


def _push_forward(tracer: FunctionTracer, accumulator: Any, op: Op, inputs: list[Tensor]) -> list[Tensor]:
    """Trace an op together with its tangents. The outputs are returned with no history on any tape."""
    tracer.pushing.append(accumulator)
    try:
        outputs = accumulator._run_with_tangents(functools.partial(compound(op).push_forward, op, inputs), inputs)
    finally:
        tracer.pushing.pop()
    copies = list(map(fresh, outputs))
    for each in accumulators():
        each._run_with_tangents(lambda tangents: (copies, tangents), outputs)
    return copies


def _needs_each_op(kernel: GraphOp, inputs: list[Tensor], tracked: tuple[bool, ...] | None) -> bool:
    """Return whether a run outside any trace must go op for op. Forward mode then keeps no history by itself."""
    if tracked is not None and any(tracked) and (kernel.has_linked_results or depends_on_run(kernel, tracked)):
        return True
    if accumulators() or handlers() or callbacks() or not kernel.effects.isdisjoint({"foreign", "deferred", "weak"}):
        return True
    return any(map(proxy_of, inputs))


def _under_own_tape(op: Op, inputs: list[Tensor]) -> list[Tensor]:
    """Trace an op whose derivative only a run can tell as if it were a `py_func`."""
    kernels = [compound(node.op) for graph in graphs_of(op).values() for node in graph.walk()]
    reached = [source for kernel in kernels if isinstance(kernel, PythonOp) for source in kernel.sources]
    outputs: list[Tensor] = dispatch(*python_op(op, inputs, compound(op).output_specs, reached, compound(op).effects))
    # The tape of such an op would not see how a Python op that ran earlier made the record that it is given.
    if any(x.dtype == "string" for x in inputs) and any(isinstance(kernel, PythonGradient) for kernel in kernels):
        return [block(y, list(filter(is_inexact, inputs)), _EARLIER_RECORD) for y in outputs]
    return outputs


def _backward(
    kernel: GraphOp, saved: list[Tensor], grads: Derivatives, wanted: list[bool], sums: Derivatives
) -> Derivatives:
    """Trace an op's backward pass, or outside any trace run it as a call of its own."""
    if current_tracer() is not None:
        return kernel.pullback(Saved(kernel, saved), grads, wanted, sums)
    # A loop saves its number of turns first.
    turns = min(int(saved[0]), kernel.carries + 1) if isinstance(kernel, Loop) and kernel.turns is None else None
    key = ("backward", tuple(g is not None for g in grads), tuple(wanted), tuple(s is not None for s in sums), turns)
    if key not in kernel.cache:
        kernel.cache[key] = _trace_backward(kernel, *key[1:])
    op, captured, forms = kernel.cache[key]
    arguments = [*saved, *(each for each in (*grads, *sums) if each is not None), *inputs_for(captured)]
    sums.clear()  # With no other reference to them, they can be added to in place.
    if is_recording() or handlers():
        return unflatten(forms, dispatch(op, arguments))
    return unflatten(forms, list(map(fresh, compound(op).action.take(arguments))))


def _trace_backward(
    kernel: GraphOp, seeded: Sequence[bool], wanted: Sequence[bool], summed: Sequence[bool], turns: int | None
) -> Any:
    operands = [*kernel.input_specs, *kernel.output_specs]
    specs = [
        AbstractTensor([operands[i].shape.rank], "int64") if only_shape else operands[i]
        for i, only_shape in kernel.needs
    ]
    derivatives = pick(kernel.output_specs, where(seeded)) + pick(kernel.input_specs, where(summed))
    forms: list[Any] = []

    def run(placeholders: list[Tensor]) -> list[Tensor]:
        rest = iter(placeholders[len(specs) :])
        grads, sums = ([next(rest) if flag else None for flag in flags] for flags in (seeded, summed))
        gradients = kernel.pullback(Saved(kernel, placeholders[: len(specs)], turns), grads, list(wanted), sums)
        forms.extend(
            None if g is None else fill(g, [abstract_of(part).like for part in parts_of(g)]) for g in gradients
        )
        return [part for gradient in gradients for part in parts_of(gradient)]

    fuse = next((each.fuse for each in vars(kernel).values() if isinstance(each, Graph)), None)
    (body,), captured = close([FunctionTracer("a backward pass", fuse).run(run, specs + derivatives)])
    return call_op(body), captured, forms


GraphOp.differentiate = staticmethod(differentiate)
