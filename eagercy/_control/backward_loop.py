"""The backward pass of a loop, which is a scan over what the forward loop has stacked."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from eagercy._control.compound import pick, where
from eagercy._control.graph_op import Derivatives, Saved, plus
from eagercy._control.linearization import Backward, Linearization, reached_values, tracked_values
from eagercy._control.sparse import from_parts, is_sparse, joined, sparse_parts
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import AbstractTensor
from eagercy._ops import sequences
from eagercy._ops.basic import cast, constant, reshape, shape_of
from eagercy._ops.gather import gather
from eagercy._ops.joining import concat
from eagercy._ops.reductions import reduce_max
from eagercy._ops.scans import cumsum, reduce_prod
from eagercy._ops.selection import where as select
from eagercy._ops.shaping import ensure_shape

_HALF = ("float16", "bfloat16")


class BackwardLoop:
    """Takes the linearization of a loop's body, the loop's attributes, and which of the body's parameters are tracked.

    An invariant's gradient is a sum over the turns. It is taken in place, or in float32 for a 16-bit dtype, as a tape
    does. If every term is sparse, their rows are stacked instead.
    """

    def __init__(self, linear: Linearization, varying: int, ragged: Mapping[int, Any], moving: list[bool]) -> None:
        self.linear, self.carries, self.varying, self.ragged, self.moving = (
            linear,
            linear.carries,
            varying,
            ragged,
            moving,
        )
        self.specs = linear.graph.specs_of(linear.graph.parameters)
        self.invariants = [i for i in where(moving) if i >= varying]
        self.summed = [i for i in self.invariants if self.specs[i].dtype.name not in _HALF]

    def _body(self, seeded: list[bool], stacks: list[bool], summed: Sequence[int]) -> Backward:
        """Return the backward graph of a turn in which these states and stacks have gradients."""
        flags = [i in summed for i in range(len(self.moving))]
        return self.linear.backward([*seeded, *stacks], self.moving, flags, lazily=True)

    def _before(self, seeded: list[bool], stacks: list[bool]) -> list[bool]:
        """Return the states that have gradients one turn earlier."""
        return self._body(seeded, stacks, self.summed).connected[: self.carries]

    def _on_any_turn(self, seeded: list[bool], stacks: list[bool]) -> list[bool]:
        """Return the states that have gradients on this turn or any earlier one."""
        while (more := list(map(any, zip(seeded, self._before(seeded, stacks), strict=True)))) != seeded:
            seeded = more
        return seeded

    def _zeros_are_harmless(self, seeded: list[bool], stacks: list[bool]) -> bool:
        """Return whether the states that get gradients only on earlier turns can as well have zeros on this one."""
        graph, full = self.linear.graph, self._on_any_turn(seeded, stacks)
        if self._before(full, stacks) != full:
            return False
        tracked = tracked_values(graph, self.moving)
        real, padded = (reached_values(graph, tracked, pick(graph.results, where(x + stacks))) for x in (seeded, full))
        extra = padded - real
        rules = [node.op._definition._rule for node in graph.nodes if not extra.isdisjoint(node.outputs)]
        return all(getattr(rule, "elementwise", False) or getattr(rule, "linear", False) is True for rule in rules)

    def _sparse(self, seeded: list[bool], stacks: list[bool], candidates: list[int]) -> list[int]:
        """Return the candidates whose gradient is sparse on every turn."""
        if not candidates or not any(node.name == "Gather" for node in self.linear.graph.walk()):
            return []
        forms = self._body(seeded, stacks, [i for i in self.summed if i not in candidates]).forms
        return [i for i in candidates if is_sparse(forms[i], self.specs[i])]

    def _stages(self, seeded: list[bool], stacks: list[bool], turns: int | None) -> list[_Stage]:
        """Split the turns, from the last back.

        One scan gives a state a gradient on all its turns or on none. Zeros in place of none would go through ops that
        an eager tape skips, and could come out as NaN. So the last turns run singly, until the seeded states settle.
        """
        stages: list[_Stage] = []
        if turns and (turns <= self.carries or not self._zeros_are_harmless(seeded, stacks)):
            while len(stages) < min(turns, self.carries) and (before := self._before(seeded, stacks)) != seeded:
                stages.append(_Stage(seeded, len(stages), len(stages) + 1))
                seeded = before
        if stages and len(stages) == turns:
            return stages
        return [*stages, _Stage(self._on_any_turn(seeded, stacks), len(stages), None)]

    def trace(
        self,
        saved: Saved,
        grads: Derivatives,
        wanted: list[bool],
        sums: Derivatives,
        scan: Callable[..., list[Tensor]],
        turns: int | None,
        reverse: bool,
    ) -> Derivatives:
        """Do the work of `pullback`. `scan` is `trace_loop`, with the direction given. For `turns`, see `Saved`."""
        carries, varying, stack_grads = self.carries, self.varying, grads[self.carries + 1 :]
        found = [g if flag else None for g, flag in zip(grads[:carries], self.moving, strict=False)]
        stages = self._stages([g is not None for g in found], [g is not None for g in stack_grads], turns)
        found += [None] * (varying - carries) + sums[1 + varying :]
        pieces = []
        for stage in stages:
            found = self._trace_stage(stage, saved, found, stack_grads, scan, reverse)
            pieces.append(found[carries:varying])

        results = [sums[0], *(plus(found[i], sums[1 + i]) if wanted[1 + i] else sums[1 + i] for i in range(carries))]
        for i, column in enumerate(zip(*pieces, strict=True), 1 + carries):
            if all(piece is None for piece in column):
                results.append(sums[i])
                continue
            parts = [
                stage.rows(saved.zeros(i), reverse) if piece is None else piece
                for stage, piece in zip(stages, column, strict=True)
            ]
            gradient = parts[0] if len(parts) == 1 else concat(parts if reverse else parts[::-1], 0)
            if not saved.specs[i].shape.is_fully_defined():
                gradient = reshape(gradient, saved.shape(i))  # With no turns, nothing else tells the sizes.
            results.append(plus(gradient, sums[i]))
        return results + found[varying:]

    def _trace_stage(
        self,
        stage: _Stage,
        saved: Saved,
        grads: Derivatives,
        stack_grads: Derivatives,
        scan: Callable[..., list[Tensor]],
        reverse: bool,
    ) -> Derivatives:
        """Return the gradients of the body's parameters, given those that the later turns have made."""
        linear, carries, varying, start = self.linear, self.carries, self.varying, 1 + len(self.moving)
        seeded, flags = stage.seeded, [g is not None for g in stack_grads]
        sparse = self._sparse(seeded, flags, [i for i in self.invariants if not isinstance(grads[i], Tensor)])
        summed = [i for i in self.summed if i not in sparse]
        backward = self._body(seeded, flags, summed)
        widened = [i for i in self.invariants if i not in (*summed, *sparse) and backward.connected[i]]
        states = [i for i in range(carries) if seeded[i] or backward.connected[i]]
        rows = [i for i in range(carries, varying) if backward.connected[i]]
        carried = [*states, *summed, *widened]

        reader = _RowReader(self, saved, start + carries + 1)
        arguments = {i: reader.rows(saved.value(1 + i)) for i in linear.used if i < varying}
        first = len(stack_grads) - len(linear.residuals)
        residuals = [reader.stack(i, saved.value(reader.start + i)) for i in range(first, len(stack_grads))]
        seeds = [None if g is None else reader.stack(i, g) for i, g in enumerate(stack_grads)]
        ragged: dict[int, int] = {}

        def step(values: list[Tensor]) -> list[Tensor]:
            earlier, current = dict(zip(carried, values, strict=False)), values[len(carried) :]
            derivatives = [*map(earlier.get, where(seeded)), *(seed(current) for seed in seeds if seed is not None)]
            given = [arguments[i](current) if i in arguments else saved.value(1 + i) for i in range(start - 1)]
            kept = [residual(current) for residual in residuals]
            found = linear.pull(backward, given, kept, [*derivatives, *map(earlier.get, summed)])
            for i in widened:
                found[i] = earlier[i] + cast(convert_to_tensor(found[i]), "float32")
            stacks = [convert_to_tensor(found[i]) for i in rows] + [x for i in sparse for x in sparse_parts(found[i])]
            for position in range(len(rows), len(stacks)):
                if not stacks[position].shape.is_fully_defined():
                    ragged[position] = len(stacks)
                    stacks.append(shape_of(stacks[position]))
            return [*(convert_to_tensor(found[i]) for i in carried), *stacks]

        def total(i: int, like: int) -> Tensor:
            return saved.zeros(like) if grads[i] is None else convert_to_tensor(grads[i])

        initial = [total(i, start + i) for i in states] + [total(i, 1 + i) for i in summed]
        initial += [cast(total(i, 1 + i), "float32") for i in widened]
        specs = pick(self.specs, [*states, *summed]) + [AbstractTensor(self.specs[i].shape, "float32") for i in widened]
        sequences = [stage.rows(x, reverse) for x in reader.sequences]
        outputs = scan(step, stage.length(saved.value(start + carries)), initial, sequences, specs, ragged=ragged)

        results: Derivatives = [None] * varying + grads[varying:]
        stacks = iter(outputs[len(carried) + 1 :])
        for i, gradient in zip(carried, outputs, strict=False):
            # A loop that may make no turn hands a state's gradient on.
            if backward.connected[i] or (i < carries and stage.stop is None):
                results[i] = gradient if i < carries else cast(gradient, self.specs[i].dtype)
        for i in rows:
            results[i] = next(stacks)
        for i in sparse:
            slices = from_parts(next(stacks), next(stacks), saved.shape(1 + i))
            results[i] = slices if grads[i] is None else joined(grads[i], slices, saved.shape(1 + i))
        return results


class _Stage(NamedTuple):
    """The turns from `start` to `stop`, counted back from the last, and the states that have gradients in them."""

    seeded: list[bool]
    start: int
    stop: int | None

    def length(self, turns: Tensor) -> Tensor:
        """Return how many of a loop's turns these are."""
        if self.stop is not None:
            return constant(self.stop - self.start, "int64")
        return turns - self.start if self.start else turns

    def rows(self, tensor: Tensor, reverse: bool) -> Tensor:
        """Return their rows, of a tensor that has one for each turn."""
        if not self.start and self.stop is None:
            return tensor
        return tensor[self.start : self.stop] if reverse else tensor[self.stop and -self.stop : -self.start or None]


class _RowReader:
    """Gathers the sequences of a backward loop. Each method returns what picks one's row from those of a turn."""

    def __init__(self, loop: BackwardLoop, saved: Saved, start: int) -> None:
        self.loop, self.saved, self.start = loop, saved, start
        self.sequences: list[Tensor] = []

    def rows(self, tensor: Tensor) -> Callable[[list[Tensor]], Tensor]:
        position = len(self.sequences)
        self.sequences.append(tensor)
        return lambda current: current[position]

    def stack(self, index: int, tensor: Tensor) -> Callable[[list[Tensor]], Tensor]:
        """Read a tensor that is laid out like one of the forward loop's stacks."""
        if index not in self.loop.ragged:
            return self.rows(tensor)
        shapes, body = self.saved.value(self.start + self.loop.ragged[index]), self.loop.linear.graph
        shape, sizes = self.stack(self.loop.ragged[index], shapes), self._sizes(self.loop.ragged[index])
        start, stop = self.rows(cumsum(sizes, exclusive=True)), self.rows(cumsum(sizes))
        spec = body.specs[body.results[self.loop.carries + index]]
        return lambda current: ensure_shape(reshape(tensor[start(current) : stop(current)], shape(current)), spec.shape)

    def _sizes(self, index: int) -> Tensor:
        """Return the number of elements on each turn, given a stack of shapes."""
        shapes = self.saved.value(self.start + index)
        if index not in self.loop.ragged:
            return reduce_prod(shapes, 1)
        ranks = self.saved.value(self.start + self.loop.ragged[index])[:, 0]
        # Each turn's shape becomes a row, padded with the 1 that is put after them all.
        one = constant([1], "int64")
        columns = sequences.range(reduce_max(concat([ranks, one], 0)))
        starts = cumsum(ranks, exclusive=True)[:, None]
        positions = select(columns < ranks[:, None], starts + columns, shape_of(shapes)[0])
        return reduce_prod(gather(concat([shapes, one], 0), positions), 1)
