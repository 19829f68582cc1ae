"""The backward pass of a loop, which is a scan over what the forward loop has stacked."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from eagercy._control.compound import pick, where
from eagercy._control.graph_op import Derivatives, Saved, plus
from eagercy._control.linearization import Backward, Linearization
from eagercy._control.sparse import from_parts, is_sparse, sparse_parts
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import AbstractTensor
from eagercy._ops.basic import cast, reshape, shape_of
from eagercy._ops.scans import cumsum, reduce_prod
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

    def _body(self, grads: Derivatives, summed: Sequence[int]) -> tuple[Backward, list[bool]]:
        """Return the body's backward graph, and the states that it seeds: on every turn, if it would on any."""
        seeded = [g is not None and flag for g, flag in zip(grads[: self.carries], self.moving, strict=False)]
        stacks = [g is not None for g in grads[self.carries + 1 :]]
        flags = [i in summed for i in range(len(self.moving))]
        while True:
            backward = self.linear.backward([*seeded, *stacks], self.moving, flags, lazily=True)
            if not any(connected > flag for connected, flag in zip(backward.connected, seeded, strict=False)):
                return backward, seeded
            seeded = list(map(any, zip(seeded, backward.connected, strict=False)))

    def _sparse(self, grads: Derivatives, candidates: list[int], summed: list[int]) -> list[int]:
        """Return the candidates whose gradient is sparse on every turn."""
        if not candidates or not any(node.name == "Gather" for node in self.linear.graph.walk()):
            return []
        forms = self._body(grads, [i for i in summed if i not in candidates])[0].forms
        return [i for i in candidates if is_sparse(forms[i], self.specs[i])]

    def trace(
        self, saved: Saved, grads: Derivatives, wanted: list[bool], sums: Derivatives, scan: Callable[..., list[Tensor]]
    ) -> Derivatives:
        """Do the work of `pullback`. `scan` is `trace_loop`, with the direction given."""
        linear, carries, varying, start = self.linear, self.carries, self.varying, len(wanted)
        invariants = [i for i in where(self.moving) if i >= varying]
        summed = [i for i in invariants if self.specs[i].dtype.name not in _HALF]
        sparse = self._sparse(grads, [i for i in invariants if sums[1 + i] is None], summed)
        summed = [i for i in summed if i not in sparse]
        backward, seeded = self._body(grads, summed)
        widened = [i for i in invariants if i not in (*summed, *sparse) and backward.connected[i]]
        states, rows = where(seeded), [i for i in range(carries, varying) if backward.connected[i]]
        carried = [*states, *summed, *widened]

        reader, stack_grads = _RowReader(self, saved, start + carries + 1), grads[carries + 1 :]
        arguments = {i: reader.rows(saved.value(1 + i)) for i in linear.used if i < varying}
        first = len(stack_grads) - len(linear.residuals)
        residuals = [reader.stack(i, saved.value(reader.start + i)) for i in range(first, len(stack_grads))]
        seeds = [None if g is None else reader.stack(i, g) for i, g in enumerate(stack_grads)]
        ragged: dict[int, int] = {}

        def step(values: list[Tensor]) -> list[Tensor]:
            earlier, current = dict(zip(carried, values, strict=False)), values[len(carried) :]
            derivatives = [*map(earlier.get, states), *(seed(current) for seed in seeds if seed is not None)]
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

        initial = [saved.zeros(start + i) if grads[i] is None else grads[i] for i in states]
        initial += [saved.zeros(1 + i) if sums[1 + i] is None else sums[1 + i] for i in summed]
        initial += [cast(saved.zeros(1 + i) if sums[1 + i] is None else sums[1 + i], "float32") for i in widened]
        specs = pick(self.specs, [*states, *summed]) + [AbstractTensor(self.specs[i].shape, "float32") for i in widened]
        outputs = scan(step, saved.value(start + carries), initial, reader.sequences, specs, ragged=ragged)

        results, stacks = list(sums), iter(outputs[len(carried) + 1 :])
        for i, gradient in zip(carried, outputs, strict=False):
            if i < carries and wanted[1 + i]:
                results[1 + i] = plus(gradient, sums[1 + i])
            elif i >= carries and backward.connected[i]:
                results[1 + i] = cast(gradient, self.specs[i].dtype)
        for i in rows:
            gradient = next(stacks)
            if not saved.specs[1 + i].shape.is_fully_defined():
                gradient = reshape(gradient, saved.shape(1 + i))  # With no turns, nothing else tells the sizes.
            results[1 + i] = plus(gradient, sums[1 + i])
        for i in sparse:
            results[1 + i] = from_parts(next(stacks), next(stacks), saved.shape(1 + i))
        return results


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
        sizes = reduce_prod(shapes, 1)
        shape, start, stop = self.rows(shapes), self.rows(cumsum(sizes, exclusive=True)), self.rows(cumsum(sizes))
        spec = body.specs[body.results[self.loop.carries + index]]
        return lambda current: ensure_shape(reshape(tensor[start(current) : stop(current)], shape(current)), spec.shape)
