"""Ops whose kernel is someone else's ufunc: SciPy's special functions, and users' ops."""

from __future__ import annotations

from eagercy._compile.arrays import Array, Unsupported, shape_of
from eagercy._compile.emitter import Emitter, lowers
from eagercy._compile.ir import INT64, TYPES
from eagercy._compile.nests import coalesce
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.foreign.ufunc_kernel import UfuncKernel, loop_caller
from eagercy._ext.ops.special import Lazy
from eagercy._graph.inference import AbstractTensor
from eagercy.errors import OpError


@lowers("ufunc")
def _ufunc(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    memory, builder, shape = emitter.memory, emitter.builder, shape_of(specs[0])
    try:
        kernel = op._kernel.loaded() if isinstance(op._kernel, Lazy) else op._kernel
        likes = [AbstractTensor((), x.dtype).like for x in inputs]
        loop = kernel.inner_loop(op, likes) if isinstance(kernel, UfuncKernel) else None
    except (ImportError, OpError):
        raise Unsupported("it fails on these operands") from None
    if loop is None or not TYPES.keys() >= set(loop[2]):
        raise Unsupported("its ufunc has no loop on real numbers")
    emitter.needs_gil = True  # The loop may be anyone's.
    builder.kept.append(kernel)
    operands = [memory.in_memory(emitter.cast(x, dtype)) for x, dtype in zip(inputs, loop[2], strict=False)]
    outputs = [memory.empty(dtype, shape) for dtype in loop[2][len(inputs) :]]
    operands += outputs
    sizes, strides = coalesce(shape, operands)
    steps = [[step * x.dtype.size for step in own] for x, own in zip(operands, strides, strict=True)]
    table = builder.table([*loop[:2], sizes[-1], *(own[-1] for own in steps)])
    pointers = memory.empty(INT64, (len(operands),)).pointer  # Stored for each call, since a loop may move them.
    with builder.loops(sizes[:-1] if outputs[0].size else [0], steps) as offsets:
        for i, (x, offset) in enumerate(zip(operands, offsets, strict=True)):
            builder.store_pointer(builder.offset(x.pointer, offset), builder.offset(pointers, i, INT64.size))
        builder.call(loop_caller(), table, pointers, checked=True)
    if isinstance(op._kernel, Lazy) and len(outputs) > 1:
        outputs = [outputs[op._kernel.output]]
    return [emitter.cast(memory.settled(out), spec.dtype) for out, spec in zip(outputs, specs, strict=True)]
