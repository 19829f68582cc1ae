"""Reads and writes of variables, and the optimizers' steps. A call borrows each variable; see `leases.pyx`."""

from __future__ import annotations

import math
import operator
from typing import Any

from eagercy._compile.arrays import TINY, Array, Storage, Unsupported, check, shape_of
from eagercy._compile.emitter import Emitter, lowers
from eagercy._compile.ir import HALVES, INT64, Pointer, Scalar
from eagercy._compile.lowerings.elementwise import apply, computed, update
from eagercy._compile.lowerings.indexing import along_axis, by_coordinates
from eagercy._compile.lowerings.slices import strided_window
from eagercy._ext.dispatch.opdef import Op, prepare
from eagercy._ext.program.leases import Change, VariableLease
from eagercy._ext.value.tensor import VariableBase
from eagercy._graph.inference import AbstractTensor


def _borrowed(emitter: Emitter, op: Op) -> tuple[Array, Pointer]:
    """Return the memory of an op's variable, and its slot."""
    variable: Any = op._attrs["variable"]
    check(isinstance(variable, VariableBase))
    shape = shape_of(AbstractTensor(variable.shape, variable.dtype))
    size = math.prod(shape)
    slot = emitter.lease(id(variable), lambda: VariableLease(variable, False, size <= TINY))
    # The variable itself is a user, so no op takes a read of it for spare memory.
    storage = emitter.variables.setdefault(id(variable), Storage("", size * variable.dtype.size, users=1))
    return Array(variable.dtype, shape, None, emitter.builder.load_pointer(slot), storage), slot


def _changing(emitter: Emitter, op: Op, value: Array) -> tuple[Array, Any]:
    """Return the memory of the variable that an op writes a value to, and how it merges the two, or None."""
    memory, name = _borrowed(emitter, op)[0], op._definition.name
    check(value.dtype is memory.dtype)
    return memory, operator.add if "Add" in name else operator.sub if "Sub" in name else None


def _mark(emitter: Emitter, op: Op, change: Change) -> list[Array]:
    """Tell the lease how an op has changed its variable, and return the op's outputs."""
    builder, slot = emitter.builder, _borrowed(emitter, op)[1]
    lease: Any = emitter.leases[id(op._attrs["variable"])][1]
    lease.writes = True
    builder.store(builder.load(INT64, slot, 1) | change, slot, 1)
    return []


@lowers("ReadVariableOp", halves=True)
def _read(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    return [_borrowed(emitter, op)[0]]


@lowers("AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp", halves=True)
def _assign(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    (value,), (target, combine) = inputs, _changing(emitter, op, inputs[0])
    check(value.shape == target.shape or (combine is not None and not value.shape))
    if combine is None:
        emitter.memory.write(target, value)
    elif value.dtype in HALVES:
        step = prepare("Add" if combine is operator.add else "Sub")
        emitter.memory.write(target, apply(emitter, step, [emitter.memory.settled(target), value], target.shape))
    else:
        update(emitter, target, combine, value)
    emitter.work += target.size
    return _mark(emitter, op, Change.ADDED if combine else Change.REPLACED)


@lowers(*(f"ResourceScatter{kind}{how}" for kind in ("", "Nd") for how in ("Update", "Add", "Sub")), halves=True)
def _scatter(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    (indices, rows), (target, combine) = inputs, _changing(emitter, op, inputs[1])
    if combine is not None and rows.dtype in HALVES:
        raise Unsupported(f"it adds to rows of {rows.dtype.name}")
    by_rows = "Nd" not in op._definition.name
    selection = (along_axis if by_rows else by_coordinates)(emitter, op, target, indices)
    check(by_rows or rows.shape == selection.shape)
    selection.put(target, rows, combine)
    return _mark(emitter, op, Change.ADDED if combine else Change.PARTLY_REPLACED)


@lowers("ResourceStridedSliceAssign", halves=True)
def _assign_slice(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    target, _ = _changing(emitter, op, inputs[3])
    view = strided_window(emitter, op, target.shape, inputs[:3]).view(target)
    inputs[3].steps_in(view.shape)
    emitter.memory.write(view, inputs[3])
    return _mark(emitter, op, Change.PARTLY_REPLACED)


# These follow `kernels/real/updates.c`.
@lowers("SgdStep", "MomentumStep", "AdamStep")
def _step(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    (value, *slots, gradient), scalars, attrs = inputs[: len(specs) + 1], inputs[len(specs) + 1 :], op._attrs
    check(all(x.shape == value.shape for x in (*slots, gradient)) and not any(x.shape for x in scalars))
    rate = scalars[0].item

    def rounded(number: Scalar | float) -> Array:
        return Array.of(rate.like(number).to(value.dtype))

    if not slots:
        return [computed(emitter, lambda x, g, rate: x - rate * g, value, gradient, rounded(rate))]
    if len(slots) == 1:
        operands = gradient, rounded(rate), rounded(attrs["momentum"])

        def glide(velocity: Scalar, g: Scalar, rate: Scalar, momentum: Scalar) -> Scalar:
            return momentum * velocity - rate * g

        velocity = computed(emitter, glide, slots[0], *operands)
        step = computed(emitter, glide, velocity, *operands) if attrs["nesterov"] else velocity
        return [computed(emitter, operator.add, value, step), velocity]
    first, second = (1 - rate.like(attrs[name]).intrinsic("pow", scalars[1].item) for name in ("beta_1", "beta_2"))
    mean = computed(emitter, lambda m, g, mix: m + (g - m) * mix, slots[0], gradient, rounded(1 - attrs["beta_1"]))
    square = computed(
        emitter, lambda v, g, mix: v + (g * g - v) * mix, slots[1], gradient, rounded(1 - attrs["beta_2"])
    )
    constants = rounded(rate * second.intrinsic("sqrt") / first), rounded(attrs["epsilon"])
    moved = computed(
        emitter, lambda x, m, v, rate, e: x - rate * m / (v.intrinsic("sqrt") + e), value, mean, square, *constants
    )
    return [moved, mean, square]
