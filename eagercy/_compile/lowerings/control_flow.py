"""Branches, loops and calls. Their attributes are described in `_control`."""

from __future__ import annotations

import math
from collections.abc import Sequence

from eagercy._compile.arrays import TINY, Array, Unsupported, check_middling, shape_of
from eagercy._compile.emitter import Emitter, lowers
from eagercy._compile.ir import BOOL, INT64, Scalar
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.program.machine_code import address_of
from eagercy._graph.inference import AbstractTensor

_POLL_WORK = 1 << 18  # Elements computed between two looks at the clock.
_MAX_FIXED_STACK = 1 << 22  # Bytes. A larger stack is allocated only if its loop runs.


class _Cell:
    """A value that is set in more than one place."""

    def __init__(self, emitter: Emitter, spec: AbstractTensor, taken: Array | None = None) -> None:
        self.emitter, self.spec, self.shape = emitter, spec, shape_of(spec)
        size = math.prod(self.shape)
        self.locals = [emitter.builder.local() for _ in range(size if size <= TINY else 0)]
        self.array = None if size <= TINY else taken or emitter.memory.empty(spec.dtype, self.shape)

    def get(self) -> Array:
        dtype = self.spec.dtype
        return self.array or Array(dtype, self.shape, [self.emitter.builder.load(dtype, each) for each in self.locals])

    def holds(self, array: Array) -> bool:
        return self.array is not None and array.pointer == self.array.pointer

    def set(self, array: Array) -> None:
        array = self.emitter.memory.conformed(array, self.spec)
        for item, local in zip(array.items or (), self.locals, strict=True):
            self.emitter.builder.store(item, local)
        if self.array is not None and not self.holds(array):
            self.emitter.memory.write(self.array.pointer, array)


class _Stack:
    """The rows that one result of a loop's body has had."""

    def __init__(self, emitter: Emitter, spec: AbstractTensor, limit: Scalar, may_stop: bool) -> None:
        self.emitter, self.dtype, self.shape = emitter, spec.dtype, shape_of(spec, any_rows=True)
        self.row = AbstractTensor(self.shape[1:], spec.dtype)
        self.row_bytes = math.prod(self.shape[1:]) * spec.dtype.size
        self.fixed, self.may_stop = None, may_stop
        if spec.shape.is_fully_defined() and self.shape[0] * self.row_bytes <= _MAX_FIXED_STACK:
            emitter.builder.require(limit <= self.shape[0])
            self.fixed = emitter.memory.empty(spec.dtype, self.shape)
        else:
            self.slot = emitter.growing_slot()
            if not may_stop:
                self._reserve(limit)

    def _reserve(self, rows: Scalar) -> None:
        builder = self.emitter.builder
        with builder.when(rows > builder.load(INT64, self.slot, 1)):
            builder.call(address_of("reserve"), self.slot, rows, self.row_bytes, checked=True)

    def first(self, rows: Scalar) -> Array:
        pointer = self.fixed.pointer if self.fixed else self.emitter.builder.load_pointer(self.slot)
        storage = self.fixed.storage if self.fixed else None
        return Array(self.dtype, (0, *self.shape[1:]), None, pointer, storage, rows)

    def put(self, index: Scalar, array: Array) -> None:
        if self.fixed is None and self.may_stop:
            self._reserve(index + 1)
        memory = self.emitter.memory
        memory.write(memory.row(self.first(index), index).pointer, memory.conformed(array, self.row))


def _poll(emitter: Emitter, work: int) -> None:
    builder = emitter.builder
    fuel = builder.load(INT64, emitter.fuel) - (work + 1)
    builder.store(fuel, emitter.fuel)
    with builder.when(fuel < -_POLL_WORK):
        builder.store(builder.integer(0), emitter.fuel)
        builder.call(address_of("poll"), "%run", checked=True)


def _advance(emitter: Emitter, cells: Sequence[_Cell], states: Sequence[Array]) -> None:
    """Set a loop's states all at once: the new value of one may lie where another is kept."""
    storages = {cell.array.storage for cell in cells if cell.array}
    states = [
        emitter.memory.copy_of(state) if state.storage in storages and not cell.holds(state) else state
        for cell, state in zip(cells, states, strict=True)
    ]
    for cell, state in zip(cells, states, strict=True):
        cell.set(state)


@lowers("Loop")
def _loop(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    builder, memory, attrs = emitter.builder, emitter.memory, op._attrs
    cond, carries, start = attrs["cond"], attrs["carries"], 1 + attrs["carries"] + attrs["sequences"]
    if attrs["ragged"]:
        raise Unsupported("its results change shape")
    limit = inputs[0].item.to(INT64)
    limit = (limit > 0).select(limit, 0)
    sequences, invariants = list(map(memory.in_memory, inputs[1 + carries : start])), inputs[start:]
    for sequence in sequences:
        builder.require(memory.length(sequence).equals(limit))
    cells = []
    for i, spec in enumerate(specs[:carries], 1):
        initial = memory.conformed(inputs[i], spec)
        is_spare = memory.is_spare(initial, inputs[:i] + inputs[i + 1 :])
        cells.append(_Cell(emitter, spec, initial if is_spare else None))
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
        results = emitter.call(attrs["body"], states + rows + invariants)
        for stack, result in zip(stacks, results[carries:], strict=True):
            stack.put(index, result)
        _advance(emitter, cells, results[:carries])
        _poll(emitter, emitter.work - work)
    turns = builder.load(INT64, counter)
    return [*(cell.get() for cell in cells), Array(INT64, (), [turns]), *(stack.first(turns) for stack in stacks)]


@lowers("If")
def _branch(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    check_middling(0, *(math.prod(shape_of(spec)) for spec in specs))  # The results are copied.
    predicate, cells = inputs[0].item.to(BOOL), [_Cell(emitter, spec) for spec in specs]
    for name, condition in (("then_branch", predicate), ("else_branch", ~predicate)):
        with emitter.memory.holding(inputs), emitter.builder.when(condition):
            for cell, result in zip(cells, emitter.call(op._attrs[name], inputs[1:]), strict=True):
                cell.set(result)
    return [cell.get() for cell in cells]


@lowers("Call")
def _call(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    with emitter.memory.holding(inputs):
        return emitter.call(op._attrs["body"], inputs)
