"""The level of a `vmap`: what it does with each kind of op, call and user's rule."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from eagercy._define.batching import Shared, Unbatchable
from eagercy._define.rules import rule_of
from eagercy._ext.autodiff.node import Blocked
from eagercy._ext.autodiff.user_rule import attach_rule, block, checked_gradients
from eagercy._ext.batch.level import Batch, BatchedValueError, BatchHandler, broadcasting, layers_of, own_value, wrap
from eagercy._ext.dispatch.apply import compute, dispatch, record_op
from eagercy._ext.dispatch.capture import note_use, run_finding_sources
from eagercy._ext.dispatch.handler import active_handlers
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.dispatch.recorder import UserRule
from eagercy._ext.dispatch.thread import Suspension, accumulators
from eagercy._ext.dispatch.variable import read_uncast
from eagercy._ext.value.nest import flatten
from eagercy._ext.value.tensor import Tensor, VariableBase, is_inexact, proxy_of
from eagercy._graph.graph import compound
from eagercy._graph.inference import infer_outputs
from eagercy._graph.tracer import current_tracer, inline
from eagercy._ops.basic import IDENTITY, NARROW, STOP_GRADIENT, UNPACK, WIDEN, ones, zeros, zeros_like
from eagercy._ops.reductions import SUM
from eagercy._ops.selection import SELECT
from eagercy._transforms.batching.regions import Region, Split, localize, read_in_region, run_regions
from eagercy._transforms.batching.values import batch_in, known_size, proxy_in, rows_of, stacked
from eagercy.errors import OpError

_MOST_RETRYING_LEVELS = 4


class BatchLevel(BatchHandler):
    """Runs code that is written for one example on all of a batch.

    If it `repeats`, as in a loop, each example has its own draws, writes and calls of Python ops. If not, as for the
    rows of a Jacobian, an op without a batched input runs once.
    """

    def __init__(self, batch: Batch, repeats: bool = True) -> None:
        super().__init__(batch)
        self.repeats = repeats
        self._read: set[int] = set()
        self._written: set[int] = set()
        self._writes: list[tuple[Op, list[Tensor]]] = []

    @contextlib.contextmanager
    def opened(self) -> Iterator[BatchLevel]:
        """Open the level, and afterwards make its writes once for each example."""
        with self:
            yield self
        for _ in range(known_size(self.batch, "a write to a variable") if self._writes else 0):
            for op, inputs in self._writes:
                dispatch(op, inputs)

    @property
    def running(self) -> Any:
        """The batch that the running code is for, or None if that is one example."""
        return self.batch if self.region is None else self.region.batch

    def draws_together(self) -> bool:
        """Return whether a draw is now made for several examples at once."""
        return self.repeats and self.running is not None

    def is_batched(self, tensor: Tensor) -> bool:
        """Return whether a tensor differs between this level's examples."""
        return batch_in(self.batch, tensor) is not None

    def each_example(self, what: str, function: Callable[[], Sequence[Tensor]]) -> list[Tensor]:
        """Run a function once for each example, where every recorder sees it, and join its flat results."""
        split = Split(self, what)
        if not split.batches:
            raise BatchedValueError(f"Under vmap {what} runs once for each example, so there must be at least one")
        return run_regions(self, split, [function] * len(split.batches))

    def run_rule(self, op: Op, batch: Batch, values: list[Tensor], batched: list[bool]) -> Any:
        """Return an op's outputs for unwrapped inputs, by its batching rule or else by a loop."""
        definition = op._definition
        result: Any = NotImplemented
        try:
            if definition._batching is not None:
                result = definition._batching(op, values, batched, batch.size)
        except Unbatchable:
            pass
        except OpError:
            # The loop raises it again, with the shapes of one example. Each level that tries doubles the work.
            if not definition._pure or type(batch.size) is not int or len(open_levels()) > _MOST_RETRYING_LEVELS:
                raise
        if result is NotImplemented:
            result = loop(op, batch, values, batched, self.repeats)
        if type(result) is Shared:
            return result.tensor
        if type(result) is Tensor:
            return wrap(batch, result, values[0] if definition is NARROW and result.ndim == 1 else None)
        return [wrap(batch, output) for output in result]

    def run_batched(self, op: Op, inputs: list[Tensor]) -> Any:
        """Run an op that has an effect or a user's kernel, or whose inputs are not simply of one batch."""
        definition = op._definition
        if definition._kind == "split" and op._attrs["split"].batch.whole is self.batch:
            return op._attrs["split"].execute(op, inputs)
        if self.batch.refuses_effects and definition._effect in ("draw", "write"):
            raise BatchedValueError(f"Each row of a Jacobian needs its own {definition.name}")
        proxies = [proxy_in(self.batch, x) for x in inputs]
        if definition._effect in ("read", "write"):
            return self.access(op, inputs)
        if definition is WIDEN and proxies[0] is not None and proxies[0].wide is not None:
            return wrap(proxies[0].batch, IDENTITY(proxies[0].wide))
        batches = [proxy.batch for proxy in proxies if proxy is not None]
        if not batches:
            if not (self.repeats and definition.stateful) or definition._batching is broadcasting:
                return NotImplemented
            batches = [self.running]
        batch = batches[0] if len(set(batches)) == 1 else min(batches, key=lambda each: each.size)
        if batch is None:
            return NotImplemented
        values = [x if proxy is None else rows_of(x, batch) for x, proxy in zip(inputs, proxies, strict=True)]
        result = self.run_rule(op, batch, values, [proxy is not None for proxy in proxies])
        if not definition._foreign or definition._batching in (None, broadcasting):
            return result
        # The op's own derivative stands for whatever the user's batching rule ran.
        outputs = flatten(result)
        if not definition.differentiable:
            return [wrap(batch, STOP_GRADIENT(rows_of(y, batch))) for y in outputs]
        if definition._rule is not None and not definition._runs_ops:
            self.attach_rule(rule_of(op, inputs, outputs), inputs, outputs)
        return outputs

    def access(self, op: Op, inputs: list[Tensor]) -> Any:
        """No example can see another's write, so writes wait for the end, and may not be mixed with reads."""
        name, writes = op._definition.name, op._definition._effect == "write"
        if writes and (self.region is not None or any(map(self.is_batched, inputs))):
            raise write_error(name)
        if not self.repeats:
            return NotImplemented
        (self._written if writes else self._read).add(id(op._variable))
        if id(op._variable) in self._read and id(op._variable) in self._written:
            raise BatchedValueError(
                "The examples of a vmap run together, so they cannot both read and write a variable. Return the "
                f"value, and assign outside vmap. [Op:{name}]"
            )
        if not writes:
            return NotImplemented
        self._writes.append((op, inputs))
        return []

    def rewrite_op(self, op: Op, inputs: list[Tensor]) -> Any:
        """Bring an op's inputs into the region, and run an op that runs other ops. Nothing is set aside."""
        definition, region = op._definition, self.region
        if definition._kind == "split" and op._attrs["split"].batch.whole is self.batch:
            return NotImplemented
        if region is not None:
            if definition._effect == "read":
                return read_in_region(op)
            local = list(map(localize, inputs))
            if any(new is not old for new, old in zip(local, inputs, strict=True)):
                return dispatch(op, local)
        if not definition._runs_ops:
            return NotImplemented
        if definition._kind == "graph":
            result = compound(op).under_vmap(self, op, inputs)
        elif definition._kind == "macro":
            result = NotImplemented
        elif self.must_repeat(inputs):
            result = self._run_python(op, inputs)
        else:
            result = self._run_python_once(op, inputs)
        if result is NotImplemented and self is open_levels()[-1] and not self.is_staged:
            return compute(op, inputs)  # A device's handler would run the kernel with the levels set aside.
        return result

    def must_repeat(self, inputs: Sequence[Tensor]) -> bool:
        """Return whether a user's code on these inputs has to run for each example."""
        return self.running is not None and (self.repeats or any(map(self.is_batched, inputs)))

    def _run_python_once(self, op: Op, inputs: list[Tensor]) -> Any:
        """The tracer would push tangents forward with this level set aside, though they may be batched."""
        if not (self.is_staged and accumulators()) or (tracer := current_tracer()) is None:
            return NotImplemented
        if any(level.must_repeat(inputs) for level in open_levels()):
            return NotImplemented
        op, inputs = tracer.with_hidden_inputs(op, inputs)
        if compound(op) is not None:
            return dispatch(op, inputs)
        if op._definition._rule is None:
            return NotImplemented
        with Suspension(recording=True):
            outputs = flatten(dispatch(op, inputs))
        record_op(op, inputs, outputs)
        return outputs

    def _run_python(self, op: Op, inputs: list[Tensor]) -> list[Tensor]:
        definition, tracer = op._definition, current_tracer()
        has_derivative = definition._rule is not None or not any(self.trackers(x)[0] for x in inputs)
        is_innermost = any(proxy_in(self.batch, x) for x in inputs)
        if definition._batching is None or not has_derivative or not is_innermost:
            if tracer is not None:
                op, inputs = tracer.with_hidden_inputs(op, inputs)
            return self.each_example(definition.name, lambda: _run_in_region(op, inputs))
        outputs, used = self.outside(run_finding_sources, lambda: self.run_batched(op, inputs))
        note_use([*inputs, *used])
        if definition._rule is not None:
            attach_rule(rule_of(op, inputs, outputs), inputs, outputs)
        return _blocked_for_hidden(f"The batching rule of {definition.name}", outputs, inputs, used)

    def call(self, function: Any, inputs: list[Tensor]) -> Any:
        """Run a traced function op for op."""
        graph = function._graph

        def run() -> list[Tensor]:
            if self.is_staged:
                return inline(graph, [*inputs, *graph.captures.values()])
            return list(map(IDENTITY, function._replay(inputs)))

        if any(
            node.op._definition._kind == "graph" and compound(node.op).has_ragged_residuals for node in graph.walk()
        ):
            operands = [*inputs, *graph.captures.values(), *graph.constants.values()]
            for level in open_levels():
                if level.running is not None and any(map(level.is_batched, operands)):
                    return level.each_example(function.name, lambda: self.call(function, inputs))
        return run()

    def first_value(self, tensor: Tensor) -> Tensor:
        """Refuse a new variable whose value differs between the examples."""
        if self.is_batched(tensor):
            raise BatchedValueError("A variable cannot start from a batched value or a draw; create it outside vmap")
        return tensor

    def rule_output(self, tensor: Tensor) -> Tensor:
        """Batch a shared value, so that tapes from outside hand its rule the gradient of each example."""
        if not (self.repeats and is_inexact(tensor) and self.is_watched_from_outside()):
            return tensor
        if self.running is None or self.is_batched(tensor):
            return tensor
        return SELECT(wrap(self.running, self.outside(ones, [self.running.size], "bool")), tensor, tensor)

    def rewrite_rule(self, rule: UserRule, inputs: list[Any]) -> tuple[UserRule, list[Any]]:
        """Make a rule that is attached in a region run there, since it may close over values from outside."""
        region, whole, repeats = self.region, self.batch, self.repeats
        if region is None:
            return rule, inputs

        def in_region(function: Any) -> Any:
            def run(*arguments: Any) -> Any:
                with _resumed(whole, repeats, region):
                    for value in flatten(arguments):
                        if type(value) is Tensor:
                            region.adopt(value)
                    results = function(*arguments)
                    parts = results if isinstance(results, list | tuple) else [results]
                    return [localize(x) if type(x) is Tensor else x for x in parts]

            return run

        local = [read_uncast(x) if isinstance(x, VariableBase) else localize(x) for x in inputs]
        forward = rule.forward and in_region(rule.forward)
        return UserRule(rule.name, in_region(rule.backward), forward, rule.covers_body), local

    def attach_rule(self, rule: UserRule, inputs: list[Any], outputs: list[Tensor]) -> Any:
        """Give the recorders from outside the same rule for the whole batch."""
        proxies = [proxy_in(self.batch, y) for y in outputs if is_inexact(y)]
        is_shared = not any(proxies) and not any(proxy_in(self.batch, x) for x in inputs)
        if is_shared and self.running is None and self.is_staged:
            # A tracer replaces the rule it gets by a graph, which recorders inside would run outside the region.
            attach_rule(UserRule(rule.name, rule.backward, rule.forward, rule.covers_body), inputs, outputs)
            return None
        if is_shared and (self.running is None or not self.repeats):
            return NotImplemented
        if not self.is_watched_from_outside():
            return None
        sources = [x if (proxy := proxy_in(self.batch, x)) is None else proxy.wrapped for x in inputs]
        shared = [y for y in outputs if is_inexact(y) and proxy_in(self.batch, y) is None]
        if is_shared and rule.covers_body:
            # Only the rule's own closure sees these outputs: see `rule_output`.
            outer = BatchedRule(rule, self.batch, self.repeats, inputs, outputs)
            attach_rule(UserRule(rule.name, outer.shared_backward, None, True), sources, outputs)
            return None
        if shared:
            blocked = [Blocked(_NEEDS_EACH_GRADIENT.format(rule.name))] * len(inputs)
            attach_rule(UserRule(rule.name, lambda *grads: blocked), sources, shared)
        if any(proxies):
            outer = BatchedRule(rule, next(filter(None, proxies)).batch, self.repeats, inputs, outputs)
            forward = outer.forward if rule.forward else None
            values = [own_value(y) for y, flag in zip(outputs, outer.batched, strict=True) if flag]
            attach_rule(UserRule(rule.name, outer.backward, forward, rule.covers_body), sources, values)
        return None


def write_error(name: str) -> Exception:
    """Return the error for a write that differs between the examples, or that a traced branch or loop makes."""
    return BatchedValueError(
        "A variable has one value for all the examples of a vmap, so it cannot be given a batched value, or be written "
        f"in a branch, a loop or a Python op. Return the value, and assign outside vmap. [Op:{name}]"
    )


_NEEDS_EACH_GRADIENT = (
    "The rule of {} needs each example's gradient, but its output is shared by the examples of a vmap, so a tape from "
    "outside has only their sum. Compute the output from a batched value."
)


class BatchedRule:
    """A user's rule for one example, as recorders from outside call it: on the batched outputs' wrapped values."""

    def __init__(self, rule: UserRule, batch: Batch, repeats: bool, inputs: list[Any], outputs: list[Tensor]) -> None:
        self.rule, self.batch, self.repeats, self.inputs = rule, batch, repeats, inputs
        self.batched = [is_inexact(y) and proxy_in(batch.whole, y) is not None for y in outputs]
        self.others = [None if flag else y for y, flag in zip(outputs, self.batched, strict=True)]
        for proxy in filter(None, (proxy_in(batch.whole, x) for x in (*inputs, *outputs))):
            if proxy.batch.size is not batch.size and proxy.batch.size != batch.size:
                raise proxy.escape()

    def _wrapped(self, values: Sequence[Any], flags: Sequence[Any]) -> list[Any]:
        pairs = zip(values, flags, strict=True)
        return [wrap(self.batch, IDENTITY(x)) if flag and x is not None else x for x, flag in pairs]

    def _gradients(self, grads: Sequence[Any]) -> list[Any]:
        with BatchLevel(self.batch, self.repeats).opened():
            gradients = checked_gradients(self.rule.name, self.rule.backward(*grads), self.inputs)
            return [g if g is None or type(g) is Blocked else convert_to_tensor(g) for g in gradients]

    def backward(self, *values: Tensor) -> list[Any]:
        """Return the inputs' gradients. That of a shared input is the sum over the examples."""
        given = iter(self._wrapped(values, [True] * len(values)))
        with BatchLevel(self.batch, self.repeats):
            grads = [next(given) if y is None else zeros_like(y) if is_inexact(y) else None for y in self.others]
        results = self._gradients(grads)
        for i, x in enumerate(self.inputs):
            if type(results[i]) is Tensor:
                rows = rows_of(results[i], self.batch)
                results[i] = rows if proxy_in(self.batch.whole, x) else SUM(rows, 0)
        return results

    def shared_backward(self, *grads: Any) -> list[Any]:
        """Do the same for a rule whose inputs and outputs are all shared."""
        blocked = Blocked(_NEEDS_EACH_GRADIENT.format(self.rule.name))
        return [blocked if proxy_in(self.batch, g) else g for g in self._gradients(grads)]

    def forward(self, tangents: list[Any], outputs: list[Tensor], inputs: list[Tensor]) -> list[Any]:
        """Return the tangents of the batched outputs."""
        flags = [proxy_in(self.batch.whole, x) for x in self.inputs]
        given = iter(self._wrapped(outputs, [True] * len(outputs)))
        arguments = self._wrapped(tangents, flags), [next(given) if y is None else y for y in self.others]
        examples = self._wrapped(inputs, flags)
        assert self.rule.forward is not None
        with BatchLevel(self.batch, self.repeats).opened():
            results = [t if t is None else convert_to_tensor(t) for t in self.rule.forward(*arguments, examples)]
        moving = [t for t, flag in zip(results, self.batched, strict=True) if flag]
        return [t if t is None else rows_of(t, self.batch) for t in moving]


def _run_in_region(op: Op, inputs: list[Tensor]) -> list[Tensor]:
    """Run a Python op for one example. Its rule runs in the region too, to take that example's part of its closure."""
    definition = op._definition
    if not definition._foreign or definition._rule is None:
        return flatten(dispatch(op, inputs))
    local = list(map(localize, inputs))
    outputs, used = run_finding_sources(lambda: flatten(dispatch(op, local)))
    note_use([*local, *used])
    attach_rule(rule_of(op, local, outputs), local, outputs)
    return _blocked_for_hidden(definition.name, outputs, local, used)


def _blocked_for_hidden(what: str, outputs: list[Tensor], inputs: list[Tensor], used: list[Tensor]) -> list[Tensor]:
    """Make it an error to ask for a gradient in what an op used besides its inputs."""
    declared = {id(layer) for x in inputs for layer in layers_of(x)}
    hidden = [x for x in used if id(x) not in declared]
    message = (
        f"{what} uses a variable or tracked tensor that is not among the op's inputs, and no gradient reaches that. "
        "Pass it as an input, or wrap it in stop_gradient."
    )
    return [block(y, hidden, message) for y in outputs] if hidden else list(outputs)


def loop(op: Op, batch: Batch, values: list[Tensor], batched: list[bool], may_check_later: bool) -> list[Tensor]:
    """Run an op once for each example, and stack its outputs.

    Shapes that a trace does not know are compared when it runs, unless the caller needs the error now, to fall back.
    """
    name = op._definition.name
    size = known_size(batch, name)
    if not size:
        examples = [wrap(batch, x) if flag else x for x, flag in zip(values, batched, strict=True)]
        specs = infer_outputs(op, examples)
        return [zeros([0, *(length or 0 for length in spec.shape or ())], spec.dtype) for spec in specs]
    columns = [UNPACK(x, num=size) if flag else [x] * size for x, flag in zip(values, batched, strict=True)]
    results = [flatten(dispatch(op, [column[i] for column in columns])) for i in range(size)]
    if not may_check_later and op._definition._pure and not all(y.shape.is_fully_defined() for y in results[0]):
        raise BatchedValueError(f"In a batch of derivatives, the shape that {name} gives must be known while tracing")
    return [stacked(rows, name) for rows in zip(*results, strict=True)]


def open_levels() -> list[BatchLevel]:
    """Return the levels that would see an op now, innermost first."""
    return [handler for handler in active_handlers() if isinstance(handler, BatchLevel)]


def level_of(tensor: Tensor) -> BatchLevel:
    """Return the level that a batched tensor belongs to."""
    for level in open_levels():
        if proxy_in(level.batch, tensor) is not None:
            return level
    raise proxy_of(tensor).escape()


@contextlib.contextmanager
def _resumed(whole: Batch, repeats: bool, region: Region) -> Iterator[BatchLevel]:
    """Enter a region again, and its level too if that has closed."""
    with contextlib.ExitStack() as stack:
        level = next((each for each in open_levels() if each.batch is whole), None)
        level = level or stack.enter_context(BatchLevel(whole, repeats).opened())
        # Parts that are made now may belong to another trace.
        for split in (each.split for each in region.chain()):
            stack.callback(setattr, split, "parts", split.parts)
            split.parts = {}
        stack.enter_context(region.entered(level))
        yield level


def run_on_batch(
    function: Callable[[list[Tensor]], Sequence[Any]],
    values: Sequence[Tensor],
    batched: Sequence[bool],
    batch: Batch,
    repeats: bool = True,
) -> list[tuple[Any, bool]]:
    """Run a function of flat tensors, of which the `batched` have the examples along their first axis.

    Return each flat result, and whether it has the examples along its first axis too.
    """
    inputs = [wrap(batch, IDENTITY(x)) if flag else x for x, flag in zip(values, batched, strict=True)]
    with BatchLevel(batch, repeats).opened():
        results = list(function(inputs))
    return [(rows_of(y, batch), True) if proxy_in(batch, y) else (y, False) for y in results]
