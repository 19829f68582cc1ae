"""The check of a solver's status."""

from __future__ import annotations

from eagercy._compile.arrays import Array
from eagercy._compile.emitter import Emitter, lowers
from eagercy._ext.dispatch.opdef import Op
from eagercy._graph.inference import AbstractTensor


@lowers("CheckStatus", halves=True, any_rows=True)
def _check_status(emitter: Emitter, op: Op, inputs: list[Array], specs: list[AbstractTensor]) -> list[Array]:
    builder, status = emitter.builder, emitter.memory.contiguous(inputs[1])
    with builder.loop(status.size) as index:
        builder.require(builder.load(status.dtype, status.pointer, index).equals(0))
    return [inputs[0]]
