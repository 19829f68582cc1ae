"""Sums and their kin."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence

import numpy as np

from eagercy._compile.arrays import Array, Unsupported, check_middling, shape_of
from eagercy._compile.emitter import Emitter, lowers
from eagercy._compile.ir import FLOAT64, INT32
from eagercy._compile.lowerings.elementwise import Formula, maximum, minimum
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.ops.reduce import KINDS
from eagercy._ext.program.machine_code import address_of, dtype_code
from eagercy._graph.inference import AbstractTensor

_COMBINE: dict[str, Formula] = {
    "Sum": operator.add,
    "Mean": operator.add,
    "Prod": operator.mul,
    "Max": maximum,
    "Min": minimum,
    "All": operator.and_,
    "Any": operator.or_,
}


def _reduce(emitter: Emitter, name: str, x: Array, axes: Sequence[int]) -> Array:
    """Return the results as a vector."""
    check_middling(x.size)
    if not x.size:
        raise Unsupported("an operand is empty")
    if x.items is not None:
        places = np.moveaxis(np.arange(x.size).reshape(x.shape), axes, range(-len(axes), 0))
        groups = places.reshape(-1, math.prod(x.shape[axis] for axis in axes)).tolist()
        # A sum of float32s that cancel, or that overflow on the way, is still right in double.
        wide = FLOAT64 if name in ("Sum", "Mean") and x.dtype.is_floating and len(groups[0]) > 2 else x.dtype
        items = [functools.reduce(_COMBINE[name], [x.items[i].to(wide) for i in group]) for group in groups]
        if name == "Mean":
            for total in items:
                emitter.builder.require(abs(total).differs(math.inf))  # The mean may fit where the sum does not.
            items = [total / len(groups[0]) for total in items]
        return Array(x.dtype, (len(items),), [item.to(x.dtype) for item in items])
    builder, sizes, left = emitter.builder, list(x.shape), sorted(axes)
    while left:
        start = end = left.pop()
        while left and left[-1] == start - 1:
            start = left.pop()
        counts = [math.prod(part) for part in (sizes[:start], sizes[start : end + 1], sizes[end + 1 :])]
        del sizes[start : end + 1]
        out = emitter.memory.empty(x.dtype, tuple(sizes))
        codes = [builder.constant(INT32, code) for code in (KINDS[name], dtype_code(x.dtype))]
        builder.call(address_of("reduce"), *codes, x.pointer, out.pointer, *counts, checked=True)
        x = out
    return emitter.memory.settled(x.reshaped((x.size,)))


@lowers(*_COMBINE)
def _reduction(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    x, name, rank = inputs[0], op._definition.name, len(inputs[0].shape)
    given = inputs[1].known.ravel().tolist() if len(inputs) > 1 else range(rank)
    axes = sorted({axis % rank for axis in given if -rank <= axis < rank})
    if len(axes) != len(given) or (name == "Mean" and not x.dtype.is_floating):
        raise Unsupported("it has no lowering for these operands")
    return [_reduce(emitter, name, x, axes).reshaped(shape_of(specs[0]))]


@lowers("SumTo")
def _sum_to(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    x, shape = inputs[0], tuple(inputs[1].known.tolist())
    padded = (1,) * (len(x.shape) - len(shape)) + shape
    if len(padded) != len(x.shape) or any(size not in (1, own) for size, own in zip(padded, x.shape, strict=True)):
        raise Unsupported("the sizes of the operands disagree")
    return [_reduce(emitter, "Sum", x, [axis for axis, size in enumerate(padded) if size == 1]).reshaped(shape)]
