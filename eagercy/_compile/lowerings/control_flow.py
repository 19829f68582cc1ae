"""Branches, loops and calls. Their attributes are described in `_control`."""

from __future__ import annotations

import math
from collections.abc import Sequence

from eagercy._compile.arrays import TINY, Array, Unsupported, shape_of
from eagercy._compile.emitter import Emitter, lowers
from eagercy._compile.ir import BOOL, EXIT, INT64, Scalar
from eagercy._compile.memory import Cell
from eagercy._compile.sparse_sums import updates_in_place
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.program.leases import Lease
from eagercy._ext.program.machine_code import POLL, RESERVE
from eagercy._graph.inference import AbstractTensor

_POLL_WORK = 1 << 20  # Elements computed between two looks at the clock.
_MAX_FIXED_STACK = 1 << 22  # Bytes. A larger stack of an inner loop is allocated only if that runs.


class _Stack:
    """The rows that one result of a loop's body has had."""

    def __init__(self, emitter: Emitter, spec: AbstractTensor, limit: Scalar, may_stop: bool) -> None:
        self.emitter, self.dtype, self.shape = emitter, spec.dtype, shape_of(spec, any_rows=True)
        self.row = AbstractTensor(self.shape[1:], spec.dtype)
        self.row_bytes = math.prod(self.shape[1:]) * spec.dtype.size
        self.fixed, self.may_stop, self.is_tiny = None, may_stop, math.prod(self.shape[1:]) <= TINY
        is_needed = not emitter.depth or self.shape[0] * self.row_bytes <= _MAX_FIXED_STACK
        if spec.shape.is_fully_defined() and is_needed:
            emitter.builder.require(limit <= self.shape[0])
            self.fixed = emitter.memory.empty(spec.dtype, self.shape)
        else:
            self.slot = emitter.lease(self, Lease)
            if not may_stop:
                self._reserve(limit)

    def _reserve(self, rows: Scalar) -> None:
        builder = self.emitter.builder
        with builder.when(rows > builder.load(INT64, self.slot, 1)):
            self.emitter.site.require_memory(builder.succeeds(RESERVE, self.slot, rows, self.row_bytes, rare=True))

    def first(self, rows: Scalar) -> Array:
        pointer = self.fixed.pointer if self.fixed else self.emitter.builder.load_pointer(self.slot)
        storage = self.fixed.storage if self.fixed else None
        return Array(self.dtype, (0, *self.shape[1:]), None, pointer, storage, rows)

    def row_at(self, index: Scalar) -> Array:
        if self.fixed is None and self.may_stop:
            self._reserve(index + 1)
        return self.emitter.memory.row(self.first(index), index)


def _poll(emitter: Emitter, work: int) -> None:
    builder = emitter.builder
    fuel = builder.load(INT64, emitter.fuel) - (work + 1)
    builder.store(fuel, emitter.fuel)
    with builder.when(fuel < -_POLL_WORK):
        builder.store(builder.integer(0), emitter.fuel)
        builder.leave_unless(builder.succeeds(POLL, "%run", rare=True), EXIT)


def _advance(emitter: Emitter, cells: Sequence[Cell], states: Sequence[Array]) -> None:
    """Set cells all at once: the new value of one may lie where another is kept."""
    storages = {cell.array.storage for cell in cells if cell.array}
    states = [
        emitter.memory.copy_of(state) if state.storage in storages and not cell.holds(state) else state
        for cell, state in zip(cells, states, strict=True)
    ]
    for cell, state in zip(cells, states, strict=True):
        cell.set(state)


@lowers("Loop", halves=True, any_rows=True)
def _loop(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    builder, memory, attrs = emitter.builder, emitter.memory, op._attrs
    cond, carries, start = attrs["cond"], attrs["carries"], 1 + attrs["carries"] + attrs["sequences"]
    if attrs["ragged"]:
        raise Unsupported("its results change shape")
    limit = inputs[0].item.to(INT64)
    limit = (limit > 0).select(limit, 0)
    sequences = list(map(memory.contiguous, inputs[1 + carries : start]))
    invariants = [x if x.strides is None else memory.copy_of(x) for x in inputs[start:]]
    for sequence in sequences:
        builder.require(memory.length(sequence).equals(limit))
    cells = []
    for i, spec in enumerate(specs[:carries], 1):
        initial = memory.conformed(inputs[i], spec)
        is_spare = memory.claim(initial, inputs[:i] + inputs[i + 1 :])
        cells.append(Cell(memory, spec.dtype, shape_of(spec), initial if is_spare else None))
        cells[-1].set(initial)
    stacks = [_Stack(emitter, spec, limit, cond is not None) for spec in specs[carries + 1 :]]
    counter, end, work = builder.local(), builder.label(), emitter.work
    emitter.has_loop = True
    with (
        memory.holding([*sequences, *invariants]),
        memory.holding([cell.array for cell in cells if cell.array], "pins"),
        builder.loop(limit, counter, end) as turn,
    ):
        index = limit - 1 - turn if attrs["reverse"] else turn
        states = [cell.get() for cell in cells]
        if cond is not None:
            with memory.holding(states):
                builder.leave_unless(emitter.call(cond, states + invariants)[0].item.to(BOOL), end)
        rows = [memory.settled(memory.row(sequence, index)) for sequence in sequences]
        targets, since = [None if stack.is_tiny else stack.row_at(index) for stack in stacks], memory.allocations
        results = emitter.call(attrs["body"], states + rows + invariants)
        for stack, target, result in zip(stacks, targets, results[carries:], strict=True):
            memory.deliver(target or stack.row_at(index), memory.conformed(result, stack.row), since)
        _advance(emitter, cells, list(map(memory.conformed, results[:carries], specs)))
        _poll(emitter, emitter.work - work)
    turns = builder.load(INT64, counter)
    return [*(cell.get() for cell in cells), Array(INT64, (), [turns]), *(stack.first(turns) for stack in stacks)]


@lowers("If", halves=True, any_rows=True)
def _branch(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    memory, predicate, operands = emitter.memory, inputs[0].item.to(BOOL), inputs[1:]
    # A result takes over the memory of an operand that nothing else needs, so a branch can update that in place.
    cells, taken = [], list[Array]()
    for position, spec in enumerate(specs):
        source = _passed_on(emitter, op, position) if math.prod(shape_of(spec)) > TINY else None
        own = None if source is None else operands[source]
        others = [x for i, x in enumerate(operands) if i != source] + taken
        if own is None or own.dtype is not spec.dtype or own.shape != shape_of(spec) or not memory.claim(own, others):
            own = None
        taken += [own] if own else []
        cells.append(Cell(memory, spec.dtype, shape_of(spec), own))
    for name, condition in (("then_branch", predicate), ("else_branch", ~predicate)):
        with (
            memory.holding([x for x in operands if x not in taken]),
            memory.holding(taken, "pins"),
            emitter.builder.when(condition),
        ):
            _advance(emitter, cells, list(map(memory.conformed, emitter.call(op._attrs[name], operands), specs)))
    return [cell.get() for cell in cells]


def _passed_on(emitter: Emitter, op: Op, position: int) -> int | None:
    """Return the operand that a branch gives as one of its results, as it is or updated in place."""
    for name in ("then_branch", "else_branch"):
        graph = emitter.simplified(op._attrs[name])
        value = graph.results[position]
        for node in reversed(graph.nodes):
            if node.outputs == (value,) and updates_in_place(node.op):
                value = node.inputs[0]
        if value in graph.parameters:
            return graph.parameters.index(value)
    return None


@lowers("Call", halves=True, any_rows=True)
def _call(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    with emitter.memory.holding(inputs):
        return emitter.call(op._attrs["body"], inputs)
