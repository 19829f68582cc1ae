"""Derivatives of graphs. They need no rules of their own: a tape, or an accumulator, is traced over a replay."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from eagercy._control.closing import BOX
from eagercy._control.compound import pick, where
from eagercy._control.custom_rule import CustomRule
from eagercy._control.graph_op import Derivatives, GraphOp, Need, Untraceable
from eagercy._control.tracing import FunctionTracer
from eagercy._custom.python_ops import numpy_func
from eagercy._ext.autodiff.derivative import saved_operands
from eagercy._ext.autodiff.forward import ForwardAccumulator
from eagercy._ext.autodiff.tape import GradientTape
from eagercy._ext.dispatch.apply import record_op
from eagercy._ext.dispatch.thread import Suspension
from eagercy._ext.program.builder import Tracing
from eagercy._ext.program.signature import fill
from eagercy._ext.value.tensor import Tensor, is_inexact, proxy_of
from eagercy._graph.graph import Graph, GraphNode, compound, effects_of, live_nodes
from eagercy._graph.inference import AbstractTensor, abstract_of
from eagercy._graph.rule_trace import parts_of
from eagercy._graph.tracer import inline
from eagercy._ops.basic import IDENTITY, shape_of, zeros_like
from eagercy.errors import InternalError

_TINY = 16  # Elements. Keeping such a value costs as little as keeping a scalar.


def tracked_values(graph: Graph, tracked: Sequence[bool]) -> set[int]:
    """Return the values that may have a derivative in the `tracked` parameters."""
    found = set(pick(graph.parameters, where(tracked)))
    for node in graph.nodes:
        if not found.isdisjoint(node.inputs):
            found.update(tracked_outputs_of(graph, node, tuple(i in found for i in node.inputs)))
    return found


def tracked_results(graph: Graph, tracked: Sequence[bool]) -> list[bool]:
    """Return which results are among those."""
    found = tracked_values(graph, tracked)
    return [i in found for i in graph.results]


def reached_values(graph: Graph, tracked: set[int], seeded: Sequence[int]) -> set[int]:
    """Return the `tracked` values that a gradient may reach from the `seeded` ones."""
    found = tracked.intersection(seeded)
    for node in reversed(graph.nodes):
        if not found.isdisjoint(node.outputs):
            found.update(tracked.intersection(node.inputs))
    return found


def tracked_outputs_of(graph: Graph, node: GraphNode, flags: tuple[bool, ...]) -> list[int]:
    """Return a node's outputs that may have a derivative in the flagged inputs."""
    if (kernel := compound(node.op)) is not None:
        return pick(node.outputs, where(kernel.tracked_outputs(flags)))
    return [i for i in node.outputs if node.op._definition.differentiable and is_inexact(graph.specs[i])]


class Backward(NamedTuple):
    """A backward graph, and the form of each parameter's gradient: None, a tensor or IndexedSlices."""

    graph: Graph
    forms: list[Any]
    connected: list[bool]


class Linearization:
    """A graph that also returns its residuals, and the backward graphs that read them.

    The residuals are what an eager tape would save, less what is better computed again. That is enough for a gradient
    of any value in the graph, so the new results can be differentiated too.

    Args:
        graph: A closed graph.
        tracked: Which parameters may be asked for.
        carries: For a loop's body, how many of the first parameters are gone by the backward pass.
        varying: For a loop's body, how many differ between turns. Otherwise None.
        recompute: Whether to keep only what cannot be computed again.
    """

    def __init__(
        self,
        graph: Graph,
        tracked: Sequence[bool],
        carries: int = 0,
        varying: int | None = None,
        recompute: bool = False,
    ) -> None:
        self.graph = graph.replace(nodes=[])
        self.carries, self.recompute = carries, recompute
        self._values: set[int] = set()
        self._shapes: set[int] = set(graph.parameters[:carries]) & set(pick(graph.parameters, where(tracked)))
        self._ruled: dict[int, int] = {}  # A value whose history a rule replaces, to what it then becomes.
        self._backwards: dict[Any, Backward] = {}
        found = set(pick(graph.parameters, where(tracked)))
        for node in graph.nodes:
            flags = tuple(i in found for i in node.inputs)
            node = self._visit(node, flags)
            self.graph.nodes.append(node)
            found.update(tracked_outputs_of(self.graph, node, flags) if any(flags) else ())
        self._choose_residuals(varying)
        self.graph.results = [*graph.results, *self.residuals]

    def _visit(self, node: GraphNode, flags: tuple[bool, ...]) -> GraphNode:
        """Note what a node's derivative reads, and return the node, with more outputs if it needs them."""
        graph, kernel = self.graph, compound(node.op)
        needs: Sequence[Need] = ()
        if isinstance(kernel, CustomRule):
            self._ruled.update(pick(list(zip(node.inputs, node.outputs, strict=False)), where(kernel.own)))
            if any(kernel.tracked_outputs(flags)):
                start = len(kernel.own) + kernel.source_count
                needs = [(i, True) for i in range(start)] + [(i, False) for i in range(start, len(flags))]
                needs += [(len(flags) + i, False) for i in kernel.captured_outputs if i is not None]
        elif isinstance(kernel, GraphOp) and self.recompute and not kernel.effects:
            needs = [(i, False) for i in range(len(flags))] if any(flags) else ()
        elif isinstance(kernel, GraphOp) and (any(flags) or "python" in kernel.effects):
            op = kernel.linearized(node.op, flags)
            residuals = graph.add_values(compound(op).output_specs[len(node.outputs) :])
            node, needs = node._replace(op=op, outputs=node.outputs + residuals), compound(op).needs
        elif node.op._definition is BOX:
            needs = [(1, False)]  # It is kept in place of the value in it.
        elif kernel is None and any(flags) and tracked_outputs_of(graph, node, flags):
            needs = _needs_of(graph, node, flags)
        operands = node.inputs + node.outputs
        for position, only_shape in needs:
            (self._shapes if only_shape else self._values).add(operands[position])
        return node

    def _choose_residuals(self, varying: int | None) -> None:
        graph = self.graph
        needed = {self._final(i) for i in self._values}
        recomputed = self._recomputed(needed, varying)
        for node in reversed(graph.nodes):
            if any(i in needed and i in recomputed for i in node.outputs):
                needed.update(map(self._final, node.inputs))
        given = {*graph.constants, *graph.parameters[self.carries :]}
        self.used = [i for i, value in enumerate(graph.parameters) if i >= self.carries and value in needed]
        self.residuals = sorted(needed - given - recomputed)
        # A loop stacks rows of changing shapes flat, and so must keep their shapes too.
        sized = {self._final(i) for i in self._shapes} - needed | set(self.residuals if varying is not None else ())
        sized = {i for i in sized - graph.constants.keys() if not graph.specs[i].shape.is_fully_defined()}
        self.shapes = {i: graph.add_values([_shape_spec(graph.specs[i])])[0] for i in sorted(sized)}
        # The shapes of a value of unknown rank change in length, so they are stacked flat in their turn.
        for shape in list(self.shapes.values()) if varying is not None else ():
            if not graph.specs[shape].shape.is_fully_defined():
                (self.shapes[shape],) = graph.add_values([_shape_spec(graph.specs[shape])])
        self.residuals += self.shapes.values()

        def measure(values: Sequence[int]) -> list[GraphNode]:
            nodes = [GraphNode(shape_of, (i,), (self.shapes[i],), None) for i in values if i in self.shapes]
            return [each for node in nodes for each in (node, *measure(node.outputs))]

        graph.nodes = measure(graph.parameters) + [
            each for node in graph.nodes for each in (node, *measure(node.outputs))
        ]

    def _final(self, value: int) -> int:
        while value in self._ruled:
            value = self._ruled[value]
        return value

    def _recomputed(self, needed: set[int], varying: int | None) -> set[int]:
        """Return the values that the backward pass can compute again, at no cost in memory and little in time."""
        graph = self.graph
        # An op that used a value before it got its rule would, if it ran again, take the rule's tangent instead.
        ruled = self._ruled.keys()
        pure = [node for node in graph.nodes if _can_rerun(node) and ruled.isdisjoint(node.inputs + node.outputs)]
        if self.recompute:
            return {i for node in pure for i in node.outputs}
        if varying is None:
            return set()
        invariant = {*graph.constants, *graph.parameters[varying:]}
        at_hand = {*graph.constants, *graph.parameters[self.carries :], *needed}
        found: set[int] = set()
        for node in pure:
            if compound(node.op) is not None or not all(self._final(i) in at_hand for i in node.inputs):
                continue
            rule, size = node.op._definition._rule, max(_size(graph, i) for i in node.outputs)
            # A small part of a large operand is kept, since an enclosing loop would otherwise keep all of that.
            shrinks = any(_size(graph, i) > max(size, _TINY) and i not in needed for i in node.inputs)
            if invariant.issuperset(node.inputs) and (size > _TINY or not shrinks):
                invariant.update(node.outputs)
            elif shrinks or not (rule is None or rule.elementwise or getattr(rule, "linear", False) is True):
                continue
            found.update(node.outputs)
            at_hand.update(node.outputs)
        return found

    def backward(
        self, seeded: Sequence[bool], wanted: Sequence[bool], summed: Sequence[bool], lazily: bool
    ) -> Backward:
        """Return the graph from the used parameters, the residuals, the seeds and the sums to the gradients.

        A wanted carry gets zeros rather than None. If there is no gradient, this raises `LookupError`, or if `lazily`
        the graph does when it runs.
        """
        key = (tuple(seeded), tuple(wanted), tuple(summed), lazily)
        if key in self._backwards:
            return self._backwards[key]
        graph, tracer = self.graph, FunctionTracer("a backward pass", self.graph.fuse, isolated=True)
        kept = [*pick(graph.parameters, self.used), *self.residuals]
        targets, totals = pick(graph.results, where(seeded)), pick(graph.parameters, where(summed))
        specs = [AbstractTensor(spec.shape, spec.dtype) for spec in graph.specs_of([*targets, *totals])]
        placeholders = tracer.add_parameters([*graph.specs_of(kept), *specs])
        seeds = placeholders[len(kept) :][: len(targets)]
        sums = dict(zip(totals, placeholders[len(kept) + len(targets) :], strict=True))
        forms, connected = [], []
        with Tracing(tracer):
            tape, frame, shapes = self._replay(tracer, dict(zip(kept, placeholders, strict=False)), wanted)
            replayed, results = len(tracer.graph.nodes), []
            try:
                # Each sum is its parameter's first gradient, so that the others are added to it one by one.
                found = tape.gradient(
                    pick(frame, [*totals, *targets]), pick(frame, graph.parameters), [*sums.values(), *seeds]
                )
            except LookupError as error:
                if not lazily:
                    raise
                _raise_when_run(error)
                found = [sums.get(i) for i in graph.parameters]
            for position, (value, gradient) in enumerate(zip(graph.parameters, found, strict=True)):
                connected.append(wanted[position] and gradient is not None and gradient is not sums.get(value))
                if gradient is None and wanted[position] and position < self.carries:
                    gradient = zeros_like(frame[value])
                parts = parts_of(gradient if wanted[position] else None)
                forms.append(fill(gradient, [abstract_of(part).like for part in parts]) if parts else None)
                results += parts
            tracer.set_results(results)
        del tape, frame  # The constants that they hold would count as shared.
        result = _without_replay(tracer.finish(), replayed, shapes, tracer.superseded)
        return self._backwards.setdefault(key, Backward(result, forms, connected))

    def _replay(
        self, tracer: FunctionTracer, given: dict[int, Tensor], wanted: Sequence[bool]
    ) -> tuple[GradientTape, list[Any], dict[int, int]]:
        """Trace the graph under a tape. Return that, a tensor for each value, and the parameters that have shapes."""
        graph = self.graph
        arguments = [
            given[i] if i in given else tracer.new_value(tracer.interned(graph.specs[i]), "") for i in graph.parameters
        ]
        known = {i: tracer.index(given[i]) for i in self.residuals}
        known |= {i: known[self._final(i)] for i in self._ruled if self._final(i) in known}
        with GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(pick(arguments, where(wanted)))
            frame = tracer.inline(graph, arguments, known)
        shapes = {tracer.index(frame[i]): known[shape] for i, shape in self.shapes.items()}
        shapes |= {proxy.index: known[shape] for i, shape in self.shapes.items() if (proxy := proxy_of(frame[i]))}
        return tape, frame, shapes

    def pull(
        self, backward: Backward, arguments: Sequence[Any], residuals: Sequence[Tensor], derivatives: Derivatives
    ) -> Derivatives:
        """Copy a backward graph into the trace in progress. `derivatives` are its seeds and sums, or Nones."""
        given = [*pick(arguments, self.used), *residuals, *(each for each in derivatives if each is not None)]
        return unflatten(backward.forms, inline(backward.graph, given))


def unflatten(forms: Sequence[Any], tensors: Sequence[Tensor]) -> Derivatives:
    """Return gradients of these forms, made of these tensors."""
    parts = iter(tensors)
    return [None if form is None else fill(form, [next(parts) for _ in parts_of(form)]) for form in forms]


def _without_replay(graph: Graph, replayed: int, shapes: dict[int, int], residuals: dict[int, int]) -> Graph:
    """Drop those of the first nodes that the gradients do not need, effects and all.

    `shapes` and `residuals` have, for some of their values, the parameter with the shape or with the value itself.
    """
    renamed: dict[int, int] = {}
    nodes = []
    for node in graph.nodes:
        inputs = tuple(renamed.get(i, i) for i in node.inputs)
        if node.op is shape_of:
            # A tape takes the shapes of an op's outputs before residuals can stand in for those.
            inputs = (residuals.get(inputs[0], inputs[0]),)
            if inputs[0] in shapes:
                renamed[node.outputs[0]] = shapes[inputs[0]]
        nodes.append(node if inputs == node.inputs else node._replace(inputs=inputs))
    results = [renamed.get(i, i) for i in graph.results]
    nodes = live_nodes(nodes, results, range(replayed))
    used = {*results, *(i for node in nodes for i in node.inputs)}
    constants = {i: tensor for i, tensor in graph.constants.items() if i in used}
    if used.difference(graph.parameters, constants, (i for node in nodes for i in node.outputs)):
        raise InternalError("A backward pass needs a value that its forward pass did not keep")
    return graph.replace(nodes=nodes, results=results, constants=constants, shared=graph.shared & used)


def _raise_when_run(error: LookupError) -> None:
    """A branch that is never taken, or a loop that makes no turn, needs no gradient."""
    cls, arguments = type(error), error.args

    def missing_gradient() -> None:
        raise cls(*arguments)

    numpy_func(missing_gradient, [], [])


def _needs_of(graph: Graph, node: GraphNode, flags: tuple[bool, ...]) -> list[Need]:
    """Return what a tape saves for an ordinary op, once it is sure that the op's rule can be traced."""
    inputs, outputs = graph.specs_of(node.inputs), graph.specs_of(node.outputs)
    rule = node.op._definition._rule

    def run_rule(values: list[Tensor]) -> list[Tensor]:
        xs, ys = values[: len(inputs)], values[len(inputs) :]
        with GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(pick(xs, where(flags)))
            record_op(node.op, xs, ys)
        tape.gradient(ys, xs)
        return []

    try:
        if rule is not None and not rule.traced:
            FunctionTracer(f"the rule of {node.name}", isolated=True).run(run_rule, inputs + outputs)
    except LookupError:
        pass  # The backward pass raises it again, if it comes this way.
    except Exception as error:
        raise Untraceable from error
    try:
        with Suspension(recording=True, observing=True):
            return saved_operands(node.op, [x.like for x in inputs], [y.like for y in outputs], flags)
    except ValueError as error:
        raise Untraceable from error


def _can_rerun(node: GraphNode) -> bool:
    return bool(node.outputs) and node.op._definition._kind != "macro" and not effects_of(node.op)


def _size(graph: Graph, value: int) -> float:
    count = graph.specs[value].shape.num_elements()
    return float("inf") if count is None else count


def _shape_spec(spec: AbstractTensor) -> AbstractTensor:
    return AbstractTensor([spec.shape.rank], "int64", spec.shape if spec.shape.rank is not None else None)


def push_tangents(graph: Graph, arguments: Sequence[Tensor], tangents: Derivatives) -> tuple[list[Tensor], Derivatives]:
    """Copy a graph into the trace in progress, and return its results and their tangents."""
    moving = where([tangent is not None for tangent in tangents])
    arguments = [x if tangent is None else IDENTITY(x) for x, tangent in zip(arguments, tangents, strict=True)]
    try:
        with ForwardAccumulator(pick(arguments, moving), pick(tangents, moving)) as accumulator:
            results = inline(graph, arguments)
        return results, accumulator.jvp(results)
    except Exception as error:
        # The graph itself was traced before, so a rule has failed. Perhaps no run will come to it.
        raise Untraceable from error
