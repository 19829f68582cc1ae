"""`While` and `Scan`, the ops that run a graph again and again. The derivative of either is another loop."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from eagercy._compile.planner import plan_raw, replay_of
from eagercy._control.backward_loop import BackwardLoop
from eagercy._control.closing import close, inputs_for, with_boxed_reads
from eagercy._control.compound import Pruned, pick, where
from eagercy._control.graph_op import Derivatives, GraphOp, Saved
from eagercy._control.linearization import Linearization, push_tangents, tracked_results
from eagercy._control.paths import has_path, reached
from eagercy._control.tracing import trace_body
from eagercy._define.attributes import with_attrs
from eagercy._ext.dispatch.apply import dispatch
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.dispatch.thread import Suspension
from eagercy._ext.program import control_flow
from eagercy._ext.program.interpreter import Action
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.graph import Graph, GraphNode, effects_of, live_nodes
from eagercy._graph.inference import AbstractTensor, abstract_of
from eagercy._graph.simplify import prune, simplify
from eagercy._graph.tracer import inline
from eagercy._ops.basic import zeros, zeros_like
from eagercy.errors import OpError

Step = Callable[[list[Tensor]], Sequence[Tensor]]


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class Loop(GraphOp):
    """Takes the most turns to make, `carries` states, `sequences` tensors to take a row of each turn, and invariants.

    `body` maps the states, rows and invariants to the next states, and to results that are stacked. `cond`, which only
    a `While` has, takes the same. The outputs are the last states, the number of turns, and the stacks.

    A stack whose rows change shape is `ragged`: its rows are flattened and joined, and another stack has their shapes.
    """

    cond: Graph | None
    body: Graph
    carries: int
    sequences: int
    reverse: bool
    ragged: Mapping[int, Any]  # By position among the stacks.
    aligned: bool = False  # Whether the sequences are sure to have one length, so that none is needed for the check.
    linearization: Linearization | None = None

    @property
    def varying(self) -> int:
        """How many of the body's parameters differ between turns."""
        return self.carries + self.sequences

    @property
    def turns(self) -> int | None:
        """How many turns it makes, if the trace knows."""
        return (self.output_specs[self.carries].ints or [None])[0]

    @property
    def echoes(self) -> dict[int, int]:
        """For each stack of unknown sizes that repeats a state, which. With no turns, only that tells its sizes."""
        body = self.body
        states = {value: i for i, value in enumerate(body.results[: self.carries])}
        return {
            i: states[value]
            for i, value in enumerate(body.results[self.carries :])
            if value in states and i not in self.ragged and not body.specs[value].shape.is_fully_defined()
        }

    def shown(self) -> dict[str, Any]:
        return {"carries": self.carries, "reverse": self.reverse}

    def make_action(self) -> Action:
        cond, body, varying = self.cond, self.body, self.varying
        shapes = [spec.like for spec in body.specs_of(body.results[self.carries :])]

        def raw() -> Any:
            plans = [None if graph is None else plan_raw(graph, varying) for graph in (cond, body)]
            if cond is not None:
                predicate = cond.specs[cond.results[0]]
                if plans[0] is None or predicate.dtype.name != "bool" or predicate.shape.num_elements() != 1:
                    return None
            return None if plans[1] is None else plans

        ragged = [i in self.ragged for i in range(len(shapes))]
        test = None if cond is None else replay_of(cond)
        return control_flow.Loop(
            test, replay_of(body), self.carries, self.sequences, self.reverse, shapes, ragged, self.echoes, raw
        )

    def _rebuilt(self, op: Op, cond: Graph | None, body: Graph, inputs: Sequence[AbstractTensor], **attrs: Any) -> Op:
        """Return a loop like this one on other graphs, which is not linearized."""
        fields = {"carries": self.carries, "sequences": self.sequences, "reverse": self.reverse, "ragged": self.ragged}
        return _loop_op(op._definition.name, cond, body, inputs, aligned=self.aligned, **fields | attrs)

    def smallest(self, op: Op, used: list[bool]) -> Pruned:
        carries, stacks = self.carries, where(used[self.carries + 1 :])
        cond, tested = (None, set()) if self.cond is None else prune(self.cond)
        live = {i for i, value in enumerate(cond.parameters if cond else ()) if value in tested}
        live.update(where(used[:carries]), (state for i, state in self.echoes.items() if i in stacks))
        lengths = [spec.shape[0] for spec in self.input_specs[1 + carries : 1 + self.varying]]
        if not self.aligned and len(lengths) > 1 and None in lengths:
            live.update(range(carries, self.varying))
        while True:
            states = sorted(i for i in live if i < carries)
            body, needed = prune(self.body, pick(self.body.results, [*states, *(carries + i for i in stacks)]))
            live |= set(where([value in needed for value in body.parameters]))
            if len([i for i in live if i < carries]) == len(states):
                break
        kept = sorted(live)
        for graph in filter(None, (cond, body)):
            graph.parameters = pick(graph.parameters, kept)
        inputs = [0, *(1 + i for i in kept)]
        pruned = self._rebuilt(
            op,
            cond,
            body,
            pick(self.input_specs, inputs),
            carries=len(states),
            sequences=len([i for i in kept if carries <= i < self.varying]),
            ragged={new: None for new, old in enumerate(stacks) if old in self.ragged},
        )
        return pruned, inputs, [*states, carries, *(carries + 1 + i for i in stacks)]

    def expand(self, op: Op) -> Graph | None:
        """Move the ops that give the same on every turn ahead of the loop."""
        if self.cache.get("hoisted"):
            return None
        body = simplify(self.body)
        invariant = {*body.constants, *body.parameters[self.varying :]}
        hoisted, rest = [], []
        for node in body.nodes:
            if invariant.issuperset(node.inputs) and _cannot_fail(body, node):
                invariant.update(node.outputs)
                hoisted.append(node)
            else:
                rest.append(node)
        used = {*body.results, *(i for node in rest for i in node.inputs)}
        moved = [i for node in hoisted for i in node.outputs if i in used]
        specs = body.specs_of(moved)
        cond = None if self.cond is None else self.cond.replace()
        if cond is not None:
            cond.parameters = [*cond.parameters, *cond.add_values(specs)]
        inner = body.replace(parameters=[*body.parameters, *moved], nodes=rest)
        loop = self._rebuilt(op, cond, inner, [*self.input_specs, *specs])
        loop._kernel.cache["hoisted"] = True  # type: ignore[attr-defined]
        outer = body.replace()
        outer.parameters = [*outer.add_values(self.input_specs[: 1 + self.varying]), *body.parameters[self.varying :]]
        outer.results = list(outer.add_values(self.output_specs))
        outer.nodes = [*hoisted, GraphNode(loop, (*outer.parameters, *moved), tuple(outer.results), None)]
        return outer

    def tracked_in_body(self, tracked: Sequence[bool]) -> tuple[list[bool], list[bool]]:
        """Return which of the body's parameters and results come to depend on the `tracked` inputs."""
        key = ("tracked", tuple(tracked))
        flags = list(tracked[1:])
        while key not in self.cache:
            results = tracked_results(self.body, flags)
            states = list(map(any, zip(flags[: self.carries], results, strict=False)))
            if states == flags[: self.carries]:
                self.cache[key] = flags, results
            flags = states + flags[self.carries :]
        found: tuple[list[bool], list[bool]] = self.cache[key]
        return found

    def tracked_outputs(self, tracked: tuple[bool, ...]) -> list[bool]:
        parameters, results = self.tracked_in_body(tracked)
        return [*parameters[: self.carries], False, *results[self.carries :]]

    def leads_to(self, output: int, others: Sequence[int]) -> bool:
        if output >= self.carries:
            return False  # A stack is a tensor of its own.
        body, source = self.body, self.body.results[output]
        targets = {body.results[i - (i > self.carries)] for i in others}
        # A state that is only handed on may have been used in any turn.
        while source == body.parameters[output]:
            needed = reached(body, targets)
            states = {body.results[i] for i in range(self.carries) if body.parameters[i] in needed}
            if states <= targets:
                break
            targets |= states
        return has_path(body, source, targets)

    def linearize(self, op: Op, tracked: tuple[bool, ...]) -> Op:
        body = with_boxed_reads(self.body, self.cond)
        linear = Linearization(body, self.tracked_in_body(tracked)[0], self.carries, self.varying)
        first = len(self.body.results) - self.carries  # The first residual's place among the stacks.
        places = {value: first + i for i, value in enumerate(linear.residuals)}
        ragged = {places[value]: places[shape] for value, shape in linear.shapes.items() if value in places}
        count = len(tracked) + self.carries
        values = [
            count,
            *(1 + i for i in linear.used),
            *(count + 1 + i for i in (*self.ragged.values(), *places.values())),
        ]
        needs = [(i, False) for i in dict.fromkeys(values)] + self.shape_needs(self.output_specs[: self.carries])
        loop = self._rebuilt(op, self.cond, linear.graph, self.input_specs, ragged={**self.ragged, **ragged})
        return with_attrs(loop, tracked=tracked, needs=needs, linearization=linear)

    def pullback(self, saved: Saved, grads: Derivatives, wanted: list[bool], sums: Derivatives) -> Derivatives:
        assert self.linearization is not None
        backward = BackwardLoop(self.linearization, self.varying, self.ragged, self.tracked_in_body(wanted)[0])
        scan = functools.partial(trace_loop, "Scan", None, reverse=not self.reverse, aligned=True)
        turns = self.turns if saved.turns is None else saved.turns
        return backward.trace(saved, grads, wanted, sums, scan, turns, self.reverse)

    def push_forward(self, op: Op, inputs: list[Tensor], tangents: Derivatives) -> tuple[list[Tensor], Derivatives]:
        carries, varying, cond = self.carries, self.varying, self.cond
        parameters, results = self.tracked_in_body([tangent is not None for tangent in tangents])
        states, rows = where(parameters[:carries]), [i for i in range(carries, varying) if parameters[i]]
        stacks, invariants = where(results[carries:]), inputs[1 + varying :]
        width = carries + len(states)

        def step(values: list[Tensor]) -> list[Tensor]:
            primals = [*values[:carries], *values[width : width + self.sequences], *invariants]
            moving = dict(
                zip((*states, *rows), (*values[carries:width], *values[width + self.sequences :]), strict=True)
            )
            outputs, found = push_tangents(
                self.body, primals, [*map(moving.get, range(varying)), *tangents[1 + varying :]]
            )
            dense = [
                zeros_like(outputs[i]) if found[i] is None else found[i]
                for i in (*states, *(carries + i for i in stacks))
            ]
            return [*outputs[:carries], *dense[: len(states)], *outputs[carries:], *dense[len(states) :]]

        initial = inputs[1 : 1 + carries]
        initial += [zeros_like(inputs[1 + i]) if tangents[1 + i] is None else tangents[1 + i] for i in states]
        sequences = [*inputs[1 + carries : 1 + varying], *(tangents[1 + i] for i in rows)]
        specs = self.body.specs_of(pick(self.body.parameters, [*range(carries), *states]))
        count = len(results) - carries
        ragged = {
            **self.ragged,
            **{count + new: self.ragged[old] for new, old in enumerate(stacks) if old in self.ragged},
        }
        test = None if cond is None else lambda values: inline(cond, [*values[:carries], *invariants])
        outputs = trace_loop(
            op._definition.name, test, step, inputs[0], initial, sequences, specs, self.reverse, ragged
        )
        found = dict(zip(states, outputs[carries:width], strict=True))
        found.update(zip((carries + 1 + i for i in stacks), outputs[width + 1 + count :], strict=True))
        return [*outputs[:carries], *outputs[width : width + 1 + count]], list(
            map(found.get, range(carries + 1 + count))
        )


def _cannot_fail(graph: Graph, node: GraphNode) -> bool:
    """A loop may make no turn, and must then raise nothing."""
    definition = node.op._definition
    if not definition._pure or definition._rule is None:
        return False
    specs = [(i, graph.specs[i]) for i in (*node.inputs, *node.outputs)]
    checked = all(
        spec.shape.is_fully_defined() and (i in graph.constants or not spec.dtype.is_integer) for i, spec in specs
    )
    if not checked or not (definition._rule.elementwise or getattr(definition._rule, "linear", False)):
        return False
    if definition._kind == "reshape" or not any(spec.dtype.is_integer for _, spec in specs):
        return True
    # Inference does not check indices. They are constants here, so a run on zeros tells.
    with Suspension(recording=True, handling=True, observing=True):
        inputs = [
            graph.constants[i] if i in graph.constants else zeros(x.shape, x.dtype)
            for i, x in specs[: len(node.inputs)]
        ]
        try:
            dispatch(node.op, inputs)
        except OpError:
            return False
    return True


def _loop_op(name: str, cond: Graph | None, body: Graph, inputs: Sequence[AbstractTensor], **attrs: Any) -> Op:
    carries, (length,) = attrs["carries"], (inputs[0].ints if cond is None else None) or [None]
    stacks = [
        AbstractTensor(
            [None] if i in attrs["ragged"] else None if spec.shape.rank is None else [length, *spec.shape], spec.dtype
        )
        for i, spec in enumerate(body.specs_of(body.results[carries:]))
    ]
    outputs = [*body.specs_of(body.parameters[:carries]), AbstractTensor((), "int64", [length]), *stacks]
    return Loop.op(name, input_specs=inputs, output_specs=outputs, cond=cond, body=body, **attrs)


def _may_wait(cond: Graph, body: Graph) -> bool:
    """Return whether a variable can reach a `While`'s predicate. It may then be waiting for another thread."""
    if "read" not in cond.effects | body.effects:
        return False
    graph, results, states = cond, cond.results, set[int]()
    while results:
        nodes = live_nodes(graph.nodes, results, optional=range(len(graph.nodes)))
        if any("read" in effects_of(node.op) for node in nodes):
            return True
        used = {*results, *(i for node in nodes for i in node.inputs)}
        new = set(where([value in used for value in graph.parameters])) - states
        states |= new
        graph, results = body, pick(body.results, sorted(new))
    return False


def row_specs(sequences: Sequence[Tensor]) -> list[AbstractTensor]:
    """Return what is known of the rows of tensors."""
    return [AbstractTensor(abstract_of(x).shape[1:], x.dtype) for x in sequences]


def emit_loop(
    name: str,
    cond: Graph | None,
    body: Graph,
    limit: Tensor,
    initial: Sequence[Tensor],
    sequences: Sequence[Tensor],
    reverse: bool = False,
    ragged: Mapping[int, int] = {},
    aligned: bool = False,
) -> list[Tensor]:
    """Add a loop over traced graphs to the trace in progress."""
    waits = cond is not None and _may_wait(cond, body)
    graphs, captured = close([body] if cond is None else [body, cond], reads_stay=waits)
    inputs = [limit, *initial, *sequences, *inputs_for(captured)]
    attrs = {"carries": len(initial), "sequences": len(sequences), "reverse": reverse, "ragged": ragged}
    op = _loop_op(
        name, None if cond is None else graphs[1], graphs[0], list(map(abstract_of, inputs)), aligned=aligned, **attrs
    )
    outputs: list[Tensor] = dispatch(op, inputs)
    return outputs


def trace_loop(
    name: str,
    test: Step | None,
    step: Step,
    limit: Tensor,
    initial: Sequence[Tensor],
    sequences: Sequence[Tensor],
    specs: Sequence[AbstractTensor],
    reverse: bool,
    ragged: Mapping[int, int] = {},
    aligned: bool = False,
) -> list[Tensor]:
    """Add a loop whose states are known to keep to `specs`."""
    specs = [AbstractTensor(spec.shape, spec.dtype) for spec in specs]
    body = trace_body("a loop's derivative", step, [*specs, *row_specs(sequences)])
    cond = None if test is None else trace_body("the loop's condition", test, specs)
    return emit_loop(name, cond, body, limit, initial, sequences, reverse, ragged, aligned)
