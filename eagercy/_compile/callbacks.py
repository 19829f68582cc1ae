"""Calls from machine code back into the interpreter: for an op's result, or for its error."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from eagercy._compile.arrays import Array, Unsupported, shape_of
from eagercy._compile.ir import EXIT, INT64, Scalar
from eagercy._compile.memory import SLOT_BYTES, Cell, Memory
from eagercy._ext.program.interpreter import Program, PythonAction
from eagercy._ext.program.machine_code import CALL_BACK, Callback
from eagercy._graph.inference import AbstractTensor
from eagercy.errors import ResourceExhaustedError

_MAX_COPIED = 1 << 14  # Elements of an operand. It is copied for each call.


class Site:
    """The op whose code is being emitted, with its operands and the line that traced it."""

    __slots__ = ("_failure", "inputs", "line", "memory", "op", "specs")

    def __init__(
        self, memory: Memory, op: Any, inputs: Sequence[Array], specs: Sequence[AbstractTensor], line: str | None
    ) -> None:
        self.memory, self.op, self.inputs, self.specs, self.line = memory, op, inputs, specs, line
        self._failure: str | None = None

    def _call(self, op: Any, inputs: Sequence[Array], outputs: Sequence[Array] | None, rare: bool) -> Scalar:
        memory, builder, count = self.memory, self.memory.builder, len(inputs)
        operands = [*map(memory.in_memory, inputs), *(outputs or ())]
        slots = memory.empty(INT64, (2 * len(operands),)).pointer
        for i, array in enumerate(operands):
            builder.store_pointer(array.pointer, builder.offset(slots, i, SLOT_BYTES))
            if array.rows is not None:
                builder.store(array.rows, slots, 2 * i + 1)
        likes = [AbstractTensor(x.shape if x.rows is None else (None, *x.shape[1:]), x.dtype).like for x in operands]
        strides = [x.strides and [step * x.dtype.size for step in x.strides] for x in operands]
        arguments, results = list(range(count)), list(range(count, count + len(self.specs)))
        callback = Callback(
            Program(arguments, {}, [(op, arguments, results, self.line, None)], results),
            zip(likes[:count], strides, strict=False),
            None if outputs is None else likes[count:],
        )
        builder.kept.append(callback)
        return builder.succeeds(CALL_BACK, "%run", builder.address(callback.address), slots, rare=rare)

    def _raising(self, op: Any, inputs: Sequence[Array]) -> str:
        label = self.memory.builder.label()
        with self.memory.builder.failing(label):
            self._call(op, inputs, None, rare=True)
        return label

    def failure(self) -> str:
        """Return a block that ends the call with the op's own error."""
        self._failure = self._failure or self._raising(self.op, self.inputs)
        return self._failure

    def require(self, condition: Scalar, error: type[Exception], message: str) -> None:
        """Unless a bool is true, end the call with an error that running the op again might not give."""

        def fail(inputs: Any) -> Any:
            raise error(message)

        self.memory.builder.leave_unless(condition, self._raising(PythonAction(fail), []))

    def require_memory(self, allocated: Scalar) -> None:
        """End the call with an error unless an allocation has succeeded."""
        self.require(allocated, ResourceExhaustedError, "Cannot allocate the results: a tensor must fit in memory")

    def call_back(self) -> list[Array]:
        """Have the interpreter run the op."""
        shapes = list(map(shape_of, self.specs))
        if any(size > _MAX_COPIED for size in [*(x.size for x in self.inputs), *map(math.prod, shapes)]):
            raise Unsupported("an operand is too large to copy")
        if any(x.is_weak for x in self.inputs):
            raise Unsupported("an operand keeps a Python float's digits")
        outputs = [self.memory.empty(spec.dtype, shape) for spec, shape in zip(self.specs, shapes, strict=True)]
        self.memory.builder.leave_unless(self._call(self.op, self.inputs, outputs, rare=False), EXIT)
        return outputs

    def redone_unless(self, trusted: Scalar, outputs: Sequence[Array]) -> list[Array]:
        """Return the op's new outputs, or if a bool is false, what the interpreter gives or raises in their place."""
        memory = self.memory
        cells = [Cell(memory, x.dtype, x.shape, x) for x in outputs]
        for cell, output in zip(cells, outputs, strict=True):
            cell.set(output)
        with memory.builder.when(~trusted):
            redone = [cell.array or memory.empty(cell.dtype, cell.shape) for cell in cells]
            memory.builder.leave_unless(self._call(self.op, self.inputs, redone, rare=True), EXIT)
            for cell, output in zip(cells, redone, strict=True):
                cell.set(output)
        return [cell.get() for cell in cells]
