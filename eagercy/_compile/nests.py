"""Loops over the elements of arrays in memory, a vector at a time where their strides allow it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from eagercy._compile.arrays import Array, Shape
from eagercy._compile.ir import Builder, Scalar

_VECTOR_BYTES = 64  # Wider than most registers, so that a step's latency overlaps with its neighbour's.


def coalesce(shape: Shape, arrays: Sequence[Array]) -> tuple[list[int], list[list[int]]]:
    """Return the fewest axes that span a shape, and the stride of each array on each of them, in elements."""
    if all(x.strides is None and x.shape in (shape, ()) for x in arrays):
        return [math.prod(shape)], [[int(x.shape == shape)] for x in arrays]
    axes: list[tuple[int, tuple[int, ...]]] = []
    for size, steps in zip(shape, zip(*(x.steps_in(shape) for x in arrays), strict=True), strict=True):
        if axes and axes[-1][1] == tuple(step * size for step in steps):
            axes[-1] = axes[-1][0] * size, steps
        elif size != 1:
            axes.append((size, steps))
    axes = axes or [(1, (1,) * len(arrays))]
    return [size for size, _ in axes], [list(row) for row in zip(*(steps for _, steps in axes), strict=True)]


def has_vector_rows(x: Array, shape: Shape) -> bool:
    """Return whether a vector can be loaded along the last axis of a shape that an array broadcasts to."""
    return x.strides is None or coalesce(shape, [x])[1][0][-1] in (0, 1)


def each_element(
    builder: Builder,
    formula: Callable[..., Sequence[Scalar]],
    inputs: Sequence[Array],
    outputs: Sequence[Array],
    vectors: bool = True,
) -> None:
    """Store a formula's results for each element. An input is a scalar in a register, or broadcasts from memory.

    An input may be one of the outputs, but must not otherwise overlap them.
    """
    shape, count = outputs[0].shape, len(inputs)
    if not math.prod(shape):
        return
    operands = [*inputs, *outputs]
    sizes, strides = coalesce(shape, operands)
    length, steps = sizes.pop(), [0 if x.items else own[-1] for x, own in zip(operands, strides, strict=True)]
    vectors = vectors and {*steps[:count]} <= {0, 1} and {*steps[count:]} == {1}
    lanes = min(_VECTOR_BYTES // max(x.dtype.size for x in operands), length) if vectors else 1
    turns, rest = divmod(length, lanes)
    # The last turn may do some elements again, unless that would update them twice.
    overlaps = rest and not any(x is out for x in inputs for out in outputs)
    with builder.loops(sizes, strides) as offsets:
        rows = [
            x.pointer and builder.offset(x.pointer, offset, x.dtype.size)
            for x, offset in zip(operands, offsets, strict=True)
        ]
        fixed = {i: x.item if x.items else builder.load(x.dtype, rows[i]) for i, x in enumerate(inputs) if not steps[i]}

        def run(start: Scalar, lanes: int, repeated: dict[int, Scalar]) -> None:
            values = [
                repeated[i] if i in repeated else builder.load(x.dtype, rows[i], start * steps[i], lanes)
                for i, x in enumerate(inputs)
            ]
            for result, row, step in zip(formula(*values), rows[count:], steps[count:], strict=True):
                builder.store(result, row, start * step)

        repeated = {i: item.spread(lanes) for i, item in fixed.items()}
        with builder.loop(turns + bool(overlaps)) as turn:
            start = turn * lanes
            run((start < length - lanes).select(start, length - lanes) if overlaps else start, lanes, repeated)
        if rest and not overlaps:
            run(builder.integer(length - rest), rest, {i: item.spread(rest) for i, item in fixed.items()})
