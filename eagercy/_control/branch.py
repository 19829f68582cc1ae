"""`If`, the op that runs one of two graphs."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

from eagercy._compile.planner import replay_of
from eagercy._control.closing import close, inputs_for
from eagercy._control.compound import Pruned, pick, where
from eagercy._control.graph_op import Derivatives, GraphOp, Saved
from eagercy._control.linearization import Linearization, push_tangents, tracked_results
from eagercy._control.paths import has_path
from eagercy._control.sparse import from_parts, is_sparse, no_rows, sparse_parts, sparse_specs
from eagercy._control.tracing import body_tracer
from eagercy._define.attributes import with_attrs
from eagercy._ext.dispatch.apply import dispatch
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.dispatch.thread import Suspension
from eagercy._ext.program.builder import Tracing
from eagercy._ext.program.control_flow import Branch
from eagercy._ext.program.interpreter import Action
from eagercy._ext.value.spec import TensorSpec
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.graph import Graph
from eagercy._graph.inference import AbstractTensor, abstract_of
from eagercy._graph.simplify import prune
from eagercy._ops.basic import zeros, zeros_like
from eagercy._ops.shaping import ensure_shape

BRANCHES = ("the true branch", "the false branch")
_MAX_PADDING = 1 << 10  # Elements.


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class If(GraphOp):
    """Takes a predicate, and then the arguments of both branches.

    A chain of `elif`s nests deeply, so the methods that recurse into the branches use few Python frames.
    """

    then_branch: Graph
    else_branch: Graph
    linearizations: Sequence[Linearization] = ()

    def make_action(self) -> Action:
        return Branch(replay_of(self.then_branch), replay_of(self.else_branch))

    def smallest(self, op: Op, used: list[bool]) -> Pruned:
        outputs = where(used)
        pruned = [prune(graph, pick(graph.results, outputs)) for graph in (self.then_branch, self.else_branch)]
        kept = [
            i
            for i in range(len(self.input_specs) - 1)
            if any(graph.parameters[i] in needed for graph, needed in pruned)
        ]
        branches = [graph.replace(parameters=pick(graph.parameters, kept)) for graph, _ in pruned]
        return _if_op(self.input_specs[0], *branches), [0, *(1 + i for i in kept)], outputs

    def tracked_outputs(self, tracked: tuple[bool, ...]) -> list[bool]:
        if ("tracked", tracked) not in self.cache:
            flags = tracked_results(self.then_branch, tracked[1:]), tracked_results(self.else_branch, tracked[1:])
            self.cache["tracked", tracked] = list(map(any, zip(*flags, strict=True)))
        found: list[bool] = self.cache["tracked", tracked]
        return found

    def leads_to(self, output: int, others: Sequence[int]) -> bool:
        graphs = self.then_branch, self.else_branch
        return any(has_path(graph, graph.results[output], pick(graph.results, others)) for graph in graphs)

    def linearize(self, op: Op, tracked: tuple[bool, ...]) -> Op:
        first, second = Linearization(self.then_branch, tracked[1:]), Linearization(self.else_branch, tracked[1:])
        count = len(self.output_specs)
        specs = [list(map(_or_empty, linear.graph.specs_of(linear.residuals))) for linear in (first, second)]
        end = len(tracked) + count + len(specs[0]) + len(specs[1])
        values = [0, *sorted({1 + i for i in (*first.used, *second.used)}), *range(len(tracked) + count, end)]
        return with_attrs(
            op,
            then_branch=_padded(first.graph, len(first.graph.results), specs[1]),
            else_branch=_padded(second.graph, count, specs[0]),
            output_specs=[*self.output_specs, *specs[0], *specs[1]],
            tracked=tracked,
            needs=[(i, False) for i in values] + self.shape_needs([]),
            linearizations=(first, second),
        )

    def pullback(self, saved: Saved, grads: Derivatives, wanted: list[bool], sums: Derivatives) -> Derivatives:
        first, second = self.linearizations
        count = len(grads) - len(first.residuals) - len(second.residuals)
        places = [range(count, count + len(first.residuals)), range(count + len(first.residuals), len(grads))]
        seeds = [grads[:count] + pick(grads, own) for own in places]
        summed = [total is not None for total in sums[1:]]
        backwards = [
            first.backward([g is not None for g in seeds[0]], wanted[1:], summed, lazily=True),
            second.backward([g is not None for g in seeds[1]], wanted[1:], summed, lazily=True),
        ]
        connected = [
            1 + i for i, flags in enumerate(zip(*(each.connected for each in backwards), strict=True)) if any(flags)
        ]

        forms = {i: [each.forms[i - 1] for each in backwards if each.forms[i - 1] is not None] for i in connected}
        sparse = [i for i in connected if all(is_sparse(form, self.input_specs[i]) for form in forms[i])]
        dense = [i for i in connected if i not in sparse]

        def branch(which: int) -> list[Tensor]:
            arguments = [saved.value(i) for i in range(1, len(wanted))]
            linear = self.linearizations[which]
            specs = linear.graph.specs_of(linear.residuals)
            residuals = list(map(_full_size, [saved.value(len(wanted) + i) for i in places[which]], specs))
            own_grads = list(map(_full_size, pick(grads, places[which]), specs))
            found = linear.pull(backwards[which], arguments, residuals, grads[:count] + own_grads + sums[1:])
            parts = [saved.zeros(i) if found[i - 1] is None else convert_to_tensor(found[i - 1]) for i in dense]
            for i in sparse:
                gradient = found[i - 1]
                parts += no_rows(saved.shape(i), self.input_specs[i]) if gradient is None else sparse_parts(gradient)
            return parts

        specs = pick(self.input_specs, dense) + [part for i in sparse for part in sparse_specs(self.input_specs[i])]
        outputs = iter(trace_if(saved.value(0), lambda: branch(0), lambda: branch(1), specs))
        results: dict[int, Any] = {i: next(outputs) for i in dense}
        results |= {i: from_parts(next(outputs), next(outputs), saved.shape(i)) for i in sparse}
        return [results.get(i, total) for i, total in enumerate(sums)]

    def push_forward(self, op: Op, inputs: list[Tensor], tangents: Derivatives) -> tuple[list[Tensor], Derivatives]:
        moving = where(self.tracked_outputs(tuple(tangent is not None for tangent in tangents)))
        graphs = []
        for name, graph in zip(BRANCHES, (self.then_branch, self.else_branch), strict=True):
            with Tracing(tracer := body_tracer(name)):
                tracer.set_results(_with_tangents(*push_tangents(graph, inputs[1:], tangents[1:]), moving))
            graphs.append(tracer.finish())
        outputs = emit_if(inputs[0], graphs, [*self.output_specs, *pick(self.output_specs, moving)])
        count = len(self.output_specs)
        results = dict(zip(moving, outputs[count:], strict=True))
        return outputs[:count], [results.get(i) for i in range(count)]


def _with_tangents(results: list[Tensor], tangents: Derivatives, moving: list[int]) -> list[Tensor]:
    return results + [zeros_like(results[i]) if tangents[i] is None else tangents[i] for i in moving]


def either(first: TensorSpec, second: TensorSpec) -> AbstractTensor:
    """Return what is known of a tensor that may be either."""
    a, b = first.shape, second.shape
    if a.rank is None or a.rank != b.rank:
        return AbstractTensor(None, first.dtype)
    return AbstractTensor([m if m == n else None for m, n in zip(a, b, strict=True)], first.dtype)


def _if_op(predicate: AbstractTensor, then_branch: Graph, else_branch: Graph, specs: Any = None) -> Op:
    if specs is None:
        specs = list(map(either, then_branch.specs_of(then_branch.results), else_branch.specs_of(else_branch.results)))
    inputs = [predicate, *then_branch.specs_of(then_branch.parameters)]
    return If.op("If", input_specs=inputs, output_specs=specs, then_branch=then_branch, else_branch=else_branch)


def trace_if(
    predicate: Tensor,
    true_fn: Callable[[], Sequence[Tensor]],
    false_fn: Callable[[], Sequence[Tensor]],
    specs: Sequence[AbstractTensor] | None = None,
) -> list[Tensor]:
    """Add a branch on flat tensors to the trace in progress. `specs` says more of the results than inference can."""
    graphs = []
    for name, function in zip(BRANCHES, (true_fn, false_fn), strict=True):
        with Tracing(tracer := body_tracer(name)):
            tracer.set_results(function())
        graphs.append(tracer.finish())
    return emit_if(predicate, graphs, specs)


def emit_if(predicate: Tensor, graphs: Sequence[Graph], specs: Sequence[AbstractTensor] | None = None) -> list[Tensor]:
    """Do the same, given the two traced branches."""
    (then_branch, else_branch), captured = close(graphs)
    op = _if_op(abstract_of(predicate), then_branch, else_branch, specs)
    outputs: list[Tensor] = dispatch(op, [predicate, *inputs_for(captured)])
    return outputs


def is_large(spec: AbstractTensor) -> bool:
    """Return whether a residual is empty when its branch is not taken, or a loop would stack its padding every turn."""
    return bool(spec.shape.rank) and math.prod(size or 1 for size in spec.shape) > _MAX_PADDING


def _or_empty(spec: AbstractTensor) -> AbstractTensor:
    return AbstractTensor([None, *spec.shape[1:]], spec.dtype) if is_large(spec) else spec


def _full_size(tensor: Any, spec: AbstractTensor) -> Any:
    """Undo `_or_empty` inside the branch, for a residual or its gradient, which may be None."""
    return tensor if tensor is None or _or_empty(spec) is spec else ensure_shape(tensor, spec.shape)


def _padded(graph: Graph, position: int, specs: list[AbstractTensor]) -> Graph:
    """Give a branch zeros in place of the other's residuals."""
    graph = graph.replace()
    values = graph.add_values(specs)
    with Suspension(recording=True, handling=True, observing=True):
        for value, spec in zip(values, specs, strict=True):
            graph.constants[value] = zeros([size or 0 for size in spec.shape or ()], spec.dtype)
            graph.specs[value] = abstract_of(graph.constants[value])
    graph.results = [*graph.results[:position], *values, *graph.results[position:]]
    return graph
