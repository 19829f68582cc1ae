"""Ops whose kernel is someone else's ufunc: SciPy's special functions, and users' ops."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from eagercy._compile.arrays import Array, Shape, Unsupported, shape_of
from eagercy._compile.emitter import Emitter, lowers
from eagercy._compile.ir import INT64, TYPES
from eagercy._compile.nests import coalesce
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.foreign.custom_op import callable_of
from eagercy._ext.foreign.ufunc_kernel import UfuncKernel, loop_caller, loop_of
from eagercy._ext.ops.special import Lazy
from eagercy._ext.value.dtype import DType, as_dtype
from eagercy._graph.inference import AbstractTensor
from eagercy.errors import OpError


def _argument(emitter: Emitter, x: Array, dtype: DType) -> Array:
    """Convert an input for a loop. An integer must keep its value."""
    if x.dtype.is_integer and dtype.is_integer and (x.dtype.min < dtype.min or x.dtype.max > dtype.max):
        builder, source = emitter.builder, emitter.memory.contiguous(x)
        with builder.loop(x.size) as index:
            item = builder.load(x.dtype, source.pointer, index)
            builder.require((item >= max(x.dtype.min, dtype.min)) & (item <= min(x.dtype.max, dtype.max)))
    return emitter.cast(x, dtype)


def _run(
    emitter: Emitter,
    loop: Sequence[int],
    operands: Sequence[Array],
    shape: Shape,
    ranks: Sequence[int],
    core: Sequence[int],
) -> None:
    """Call a loop's function and data over a shape. The operands have `ranks` more axes, of the `core` sizes."""
    memory, builder = emitter.memory, emitter.builder
    outer, core_steps = [], []
    for x, rank in zip(operands, ranks, strict=True):
        strides = x.strides or [math.prod(x.shape[axis + 1 :]) for axis in range(len(x.shape))]
        split = len(x.shape) - rank
        outer.append(dataclasses.replace(x, shape=x.shape[:split], strides=tuple(strides[:split])) if rank else x)
        core_steps += [step * x.dtype.size for step in strides[split:]]
    sizes, strides_by_operand = coalesce(shape, outer)
    steps = [[step * x.dtype.size for step in own] for x, own in zip(operands, strides_by_operand, strict=True)]
    tables = builder.table([sizes[-1], *core]), builder.table([*(own[-1] for own in steps), *core_steps])
    pointers = memory.empty(INT64, (len(operands),)).pointer  # Stored for each call, since a loop may move them.
    with builder.loops(sizes[:-1] if math.prod(shape) else [0], steps) as offsets:
        for i, (x, offset) in enumerate(zip(operands, offsets, strict=True)):
            builder.store_pointer(builder.offset(x.pointer, offset), builder.offset(pointers, i, INT64.size))
        builder.call(loop_caller(), loop[0], pointers, *tables, loop[1], checked=True)


@lowers("ufunc")
def _ufunc(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    memory, shape = emitter.memory, shape_of(specs[0])
    try:
        kernel: Any = op._kernel.loaded() if isinstance(op._kernel, Lazy) else op._kernel
        likes = [AbstractTensor((), x.dtype).like for x in inputs]
        loop = kernel.inner_loop(op, likes) if isinstance(kernel, UfuncKernel) else None
    except (ImportError, OpError):
        raise Unsupported("it fails on these operands") from None
    if loop is None or not TYPES.keys() >= set(loop[2]):
        raise Unsupported("its ufunc has no loop on real numbers")
    emitter.needs_gil |= kernel.needs_gil
    emitter.builder.kept.append(kernel)
    operands = [memory.in_memory(_argument(emitter, x, dtype)) for x, dtype in zip(inputs, loop[2], strict=False)]
    outputs = [memory.empty(dtype, shape) for dtype in loop[2][len(inputs) :]]
    _run(emitter, loop[:2], operands + outputs, shape, [0] * len(loop[2]), ())
    if isinstance(op._kernel, Lazy) and len(outputs) > 1:
        outputs = [outputs[op._kernel.output]]
    return [emitter.cast(memory.settled(out), spec.dtype) for out, spec in zip(outputs, specs, strict=True)]


@lowers("generalized ufunc", halves=True)
def _generalized(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    """NumPy runs such a loop without the GIL too."""
    memory, kernel = emitter.memory, callable_of(op)
    dtypes = list(map(as_dtype, kernel.loop_dtypes([x.dtype for x in inputs])))
    loop = loop_of(kernel.ufunc, dtypes[: len(inputs)])
    if loop is None or not TYPES.keys() >= set(dtypes):
        raise Unsupported("its ufunc has no loop on real numbers")
    emitter.builder.kept.append(kernel)
    # As in an eager call, the loop gets copies, since nothing keeps it from writing to them.
    operands = [memory.copy_of(_argument(emitter, x, dtype)) for x, dtype in zip(inputs, dtypes, strict=False)]
    outputs = [memory.empty(spec.dtype, shape_of(spec)) for spec in specs]
    shape, core = kernel.sizes([x.shape for x in operands])
    ranks = list(map(len, kernel.input_cores + kernel.output_cores))
    _run(emitter, loop, operands + outputs, shape, ranks, list(core.values()))
    return list(map(memory.settled, outputs))
