"""The ops that hold graphs, under `vmap`.

Outside a trace such an op runs its graphs op for op. In a trace it becomes an op of the same kind on batched graphs.
One that cannot, such as a loop whose derivative needs each example's own turns, is traced once for each example.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from eagercy._compile.planner import replay_of
from eagercy._control.branch import If, is_large, trace_if
from eagercy._control.call import Call, differentiate
from eagercy._control.divergence import as_predicate, choose, repeat
from eagercy._control.graph_op import GraphOp
from eagercy._control.loop import Loop, trace_loop
from eagercy._control.tracing import trace_body
from eagercy._define.batching import move_axis, with_batch, with_example_rank
from eagercy._ext.batch.level import Batch, is_batched, wrap
from eagercy._ext.dispatch.apply import dispatch
from eagercy._ext.dispatch.capture import note_use
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.graph import Graph, compound, graphs_of
from eagercy._graph.inference import AbstractTensor
from eagercy._graph.tracer import inline
from eagercy._ops import sequences
from eagercy._ops.basic import cast, constant, zeros
from eagercy._ops.gather import GATHER_V2
from eagercy._ops.reductions import ANY, ARG_MAX
from eagercy._ops.selection import SELECT
from eagercy._transforms.batching.level import BatchLevel, run_on_batch, write_error
from eagercy._transforms.batching.values import proxy_in, rows_of

Values = list[tuple[Tensor, bool]]  # Each with whether it has the examples along its first axis.
_REPEATED = frozenset({"draw", "external", "python"})
_BATCHABLE = frozenset({"draw", "read", "foreign"})


def under_vmap(level: BatchLevel, op: Op, inputs: list[Tensor]) -> Any:
    """Return the outputs of a graph op, or NotImplemented if the level has nothing to add."""
    kernel, name = compound(op), op._definition.name
    if not level.is_staged:
        return _run(level, op, inputs)
    differs = any(map(level.is_batched, inputs))
    if isinstance(kernel, Call) and (differs or kernel.effects):
        return inline(kernel.body, inputs) if level.running else _checked(level, op)
    if "write" in kernel.effects and differs:
        raise write_error(name)
    _checked(level, op)
    if not level.must_repeat(inputs) or not (differs or kernel.effects & _REPEATED):
        return NotImplemented
    trackers = [level.trackers(x) for x in inputs]
    is_differentiated = any(inner for inner, _ in trackers)
    rule = level.outside(_rule_for, level, op, inputs, is_differentiated)
    # The recorders on the two sides of the level need different residuals.
    if rule is None or (is_differentiated and any(inner != every for inner, every in trackers)):
        return level.each_example(name, lambda: dispatch(op, inputs))
    if is_differentiated:
        return differentiate(op, inputs)
    note_use(inputs)
    return [wrap(level.batch, y) if flag else y for y, flag in level.outside(rule.run)]


def _checked(level: BatchLevel, op: Op) -> Any:
    """Hold the reads and writes in an op's graphs to the level's rules."""
    if "write" in compound(op).effects and level.repeats:
        raise write_error(op._definition.name)
    for graph in graphs_of(op).values() if "read" in compound(op).effects else ():
        for node in graph.walk():
            if node.op._definition._effect == "read":
                level.access(node.op, [])
    return NotImplemented


def _run(level: BatchLevel, op: Op, inputs: list[Tensor]) -> Any:
    kernel = compound(op)
    if isinstance(kernel, If):
        first, second = replay_of(kernel.then_branch), replay_of(kernel.else_branch)
        return choose(inputs[0], lambda: first(inputs[1:]), lambda: second(inputs[1:]))
    if not isinstance(kernel, Loop) or level.running is None:
        return NotImplemented
    has_stacks = len(kernel.body.results) > kernel.carries
    if level.is_batched(inputs[0]) or (kernel.cond is not None and has_stacks and any(map(level.is_batched, inputs))):
        return level.each_example("a loop", lambda: dispatch(op, inputs))
    if kernel.cond is None or has_stacks or is_batched(inputs[0]):
        return NotImplemented
    limit, invariants = int(inputs[0]), inputs[1 + kernel.carries :]
    cond, body, turns = replay_of(kernel.cond), replay_of(kernel.body), constant(0, "int64")

    def test(state: list[Tensor]) -> Tensor:
        return cond(state[:-1] + invariants)[0] if int(state[-1]) < limit else constant(False)

    state = [*inputs[1 : 1 + kernel.carries], turns]
    return repeat(test(state), test, lambda state: [*body(state[:-1] + invariants), state[-1] + 1], state)


def _is_regular(op: Op, in_branch: bool = False) -> bool:
    """Return whether every example's run of an op's graphs keeps residuals of the same shapes."""
    in_branch = in_branch or isinstance(compound(op), If)
    for graph in graphs_of(op).values():
        if not all(spec.shape.is_fully_defined() and not (in_branch and is_large(spec)) for spec in graph.specs):
            return False
        inner = [node.op for node in graph.nodes if graphs_of(node.op)]
        if not all(getattr(compound(each), "cond", None) is None and _is_regular(each, in_branch) for each in inner):
            return False
    return True


def _rule_for(
    level: BatchLevel, op: Op, inputs: list[Tensor], is_differentiated: bool
) -> _BranchRule | _LoopRule | None:
    kernel = compound(op)
    if not isinstance(kernel, If | Loop) or not kernel.effects <= _BATCHABLE:
        return None
    values = [(rows_of(x, level.batch), True) if proxy_in(level.batch, x) else (x, False) for x in inputs]
    rule = _BranchRule(level, kernel, values) if isinstance(kernel, If) else _LoopRule(level, op, values)
    if is_differentiated and not _is_regular(op) and type(level.batch.size) is int:
        return None
    return rule if rule.applies(is_differentiated) else None


class _GraphRule:
    """What the rules of branches and loops share. They run with the level set aside."""

    def __init__(self, level: BatchLevel) -> None:
        self.size, self.repeats = level.batch.size, level.repeats

    def inline(self, graph: Graph, values: Values) -> Values:
        tensors, flags = [x for x, _ in values], [flag for _, flag in values]
        return run_on_batch(lambda xs: inline(graph, xs), tensors, flags, Batch(self.size), self.repeats)

    def batched_results(self, graph: Graph, flags: Sequence[bool]) -> list[bool]:
        """Return which results of a graph are batched if these parameters are."""
        found: list[bool] = []

        def run(placeholders: list[Tensor]) -> list[Tensor]:
            found.extend(flag for _, flag in self.inline(graph, list(zip(placeholders, flags, strict=True))))
            return []

        trace_body("a batched graph", run, self.specs(graph.specs_of(graph.parameters), flags))
        return found

    def specs(self, specs: Sequence[AbstractTensor], flags: Sequence[bool]) -> list[AbstractTensor]:
        size = self.size if type(self.size) is int else None
        return [
            AbstractTensor(None if spec.shape.rank is None else [size, *spec.shape], spec.dtype) if flag else spec
            for spec, flag in zip(specs, flags, strict=True)
        ]

    def conform(self, values: Values, flags: Sequence[bool]) -> list[Tensor]:
        """Return the values, batched wherever that is flagged."""
        return [with_batch(x, has, self.size) if flag else x for (x, has), flag in zip(values, flags, strict=True)]

    def mask(self, predicate: tuple[Tensor, bool], name: str) -> Tensor:
        (result,) = run_on_batch(
            lambda xs: [as_predicate(xs[0], name)], [predicate[0]], [predicate[1]], Batch(self.size)
        )
        return with_batch(*result, self.size)

    def masked(self, graph: Graph, values: Values, mask: Tensor, others: Sequence[Tensor]) -> list[Tensor]:
        """Return a graph's results where a mask holds, which is somewhere, and `others` elsewhere.

        The examples that it leaves out compute on a copy of one that it takes, so they can neither fail nor make a NaN.
        """
        chosen = SELECT(mask, sequences.range(0, self.size, dtype="int64"), ARG_MAX(mask, 0))
        results = self.inline(graph, [(GATHER_V2(x, chosen, 0) if flag else x, flag) for x, flag in values])
        rows = self.conform(results, [True] * len(results))
        return [SELECT(with_example_rank(mask, y.ndim - 1), y, other) for y, other in zip(rows, others, strict=True)]


class _BranchRule(_GraphRule):
    def __init__(self, level: BatchLevel, kernel: If, values: Values) -> None:
        super().__init__(level)
        self.kernel, self.predicate, self.values = kernel, values[0], values[1:]

    def applies(self, is_differentiated: bool) -> bool:
        return not self.predicate[1] or all(spec.shape.is_fully_defined() for spec in self.kernel.output_specs)

    def run(self) -> Values:
        kernel, values = self.kernel, self.values
        graphs = kernel.then_branch, kernel.else_branch
        if self.predicate[1]:
            mask = self.mask(self.predicate, "If")
            outputs = [zeros([self.size, *spec.shape], spec.dtype) for spec in kernel.output_specs]
            for graph, taken in zip(graphs, (mask, ~mask), strict=True):
                outputs = self._if_any(graph, taken, outputs)
            return [(y, True) for y in outputs]
        found = [self.batched_results(graph, [flag for _, flag in values]) for graph in graphs]
        flags = list(map(any, zip(*found, strict=True)))
        first, second = (lambda graph=graph: self.conform(self.inline(graph, values), flags) for graph in graphs)
        outputs = trace_if(self.predicate[0], first, second, self.specs(kernel.output_specs, flags))
        return list(zip(outputs, flags, strict=True))

    def _if_any(self, graph: Graph, mask: Tensor, others: list[Tensor]) -> list[Tensor]:
        specs = self.specs(self.kernel.output_specs, [True] * len(others))
        return trace_if(ANY(mask), lambda: self.masked(graph, self.values, mask, others), lambda: others, specs)


class _LoopRule(_GraphRule):
    def __init__(self, level: BatchLevel, op: Op, values: Values) -> None:
        super().__init__(level)
        self.name, self.kernel = op._definition.name, compound(op)
        carries, varying = self.kernel.carries, self.kernel.varying
        self.limit, self.initial = values[0], values[1 : 1 + carries]
        self.sequences, self.invariants = values[1 + carries : 1 + varying], values[1 + varying :]
        self.carried = [flag for _, flag in self.initial]
        self.stacked: list[bool] = []
        self.diverges = False

    def applies(self, is_differentiated: bool) -> bool:
        kernel, others = self.kernel, [flag for _, flag in (*self.sequences, *self.invariants)]
        if self.limit[1] or kernel.ragged or any(spec.shape.rank is None for spec in kernel.output_specs):
            return False
        # A state is batched if it is so on any turn.
        while True:
            found = self.batched_results(kernel.body, self.carried + others)
            carried = list(map(any, zip(self.carried, found, strict=False)))
            if carried == self.carried:
                break
            self.carried = carried
        self.stacked = found[kernel.carries :]
        self.diverges = kernel.cond is not None and self.batched_results(kernel.cond, self.carried + others)[0]
        if not self.diverges:
            return True
        is_fixed = all(spec.shape.is_fully_defined() for spec in kernel.output_specs)
        return is_fixed and not self.stacked and not is_differentiated

    def run(self) -> Values:
        if self.diverges:
            return self._run_diverging()
        kernel, carried = self.kernel, self.carried
        flags = carried + [flag for _, flag in self.sequences]

        def step(tensors: list[Tensor]) -> list[Tensor]:
            values = list(zip(tensors, flags, strict=True)) + self.invariants
            return self.conform(self.inline(kernel.body, values), carried + self.stacked)

        def test(tensors: list[Tensor]) -> list[Tensor]:
            return [self.inline(kernel.cond, list(zip(tensors, carried, strict=True)) + self.invariants)[0][0]]

        rows = [move_axis(x, 1, 0) if flag else x for x, flag in self.sequences]
        specs = self.specs(kernel.output_specs[: kernel.carries], carried)
        initial = self.conform(self.initial, carried)
        outputs = trace_loop(self.name, kernel.cond and test, step, self.limit[0], initial, rows, specs, kernel.reverse)
        stacks = zip(outputs[kernel.carries + 1 :], self.stacked, strict=True)
        states = zip(outputs, [*carried, False], strict=False)
        return [*states, *((move_axis(y, 1, 0) if flag else y, flag) for y, flag in stacks)]

    def _run_diverging(self) -> Values:
        """Go on while any example does. The last two states are each example's turns, and whether it goes on."""
        kernel = self.kernel

        def arguments(states: Sequence[Tensor]) -> Values:
            return [(x, True) for x in states] + self.invariants

        def goes_on(states: Sequence[Tensor]) -> Tensor:
            return self.mask(self.inline(kernel.cond, arguments(states))[0], "While")

        def step(tensors: list[Tensor]) -> list[Tensor]:
            *states, turns, mask = tensors
            states = self.masked(kernel.body, arguments(states), mask, states)
            return [*states, turns + cast(mask, "int64"), mask & goes_on(states)]

        states = self.conform(self.initial, [True] * kernel.carries)
        initial = [*states, zeros([self.size], "int64"), goes_on(states)]
        examples = [*kernel.output_specs[: kernel.carries], AbstractTensor((), "int64"), AbstractTensor((), "bool")]
        specs = self.specs(examples, [True] * len(initial))
        outputs = trace_loop(self.name, lambda xs: [ANY(xs[-1])], step, self.limit[0], initial, [], specs, False)
        return [(y, True) for y in outputs[: kernel.carries + 1]]


GraphOp.under_vmap = staticmethod(under_vmap)
