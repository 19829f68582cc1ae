"""A traced function as one op, so that it can be queued or run per component; and one op as a traced function."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from eagercy._devices import switches
from eagercy._devices.base import on_host
from eagercy._ext.dispatch.apply import compute, dispatch
from eagercy._ext.dispatch.opdef import Kernel, Op, OpDef
from eagercy._ext.dispatch.thread import Suspension
from eagercy._ext.value.dtype import DType
from eagercy._ext.value.spec import TensorSpec
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import AbstractTensor
from eagercy.errors import OpError

if TYPE_CHECKING:
    from eagercy._function.concrete import ConcreteFunction


def _result_types(function: ConcreteFunction) -> list[AbstractTensor]:
    return [function._graph.specs[i] for i in function._graph.results]


# It is not registered and is never dispatched: `run` is its kernel.
CALL = OpDef(
    "StatefulPartitionedCall",
    ["args: Tin"],
    ["output: Tout"],
    ["f: any", "Tin: list(type)", "Tout: list(type)"],
    Kernel(),
    effect="external",
    infer=lambda args, f, Tout: _result_types(f),
    builtin=True,
    runs_ops=True,
)


def as_op(function: ConcreteFunction) -> Op:
    """Return the op that calls a concrete function on its flat inputs."""
    return CALL._prepare(f=function, Tout=[abstract.dtype for abstract in _result_types(function)])


def note_graph(function: ConcreteFunction) -> None:
    """Add a function that is about to run to each open `collect_graphs`."""
    for log in switches.graph_logs:
        log.append(function.function_def())


def run(op: Op, inputs: list[Tensor]) -> list[Tensor]:
    """Compute an op's outputs on the host."""
    definition = op._definition
    if definition is CALL:
        outputs: list[Tensor] = op._attrs["f"]._replay(inputs)
        return outputs
    if not switches.run_ops_as_functions or not definition._pure:
        return compute(op, inputs)
    inputs = [on_host(tensor) for tensor in inputs]
    try:
        with Suspension(handling=True):
            function = _as_function(op, tuple(tensor.dtype for tensor in inputs))
            note_graph(function)
            return list(function._replay(inputs))
    except OpError:
        pass
    # The function's error would name whichever line first ran this op. The kernel raises it without.
    return compute(op, inputs)


@functools.lru_cache(1024)
def _as_function(op: Op, dtypes: tuple[DType, ...]) -> ConcreteFunction:
    from eagercy._function.function import function

    def wrapped(*inputs: Tensor) -> Any:
        return dispatch(op, inputs)

    wrapped.__name__ = wrapped.__qualname__ = f"wrapped_{op._definition.name}"
    concrete: ConcreteFunction = function(wrapped).get_concrete_function(*(TensorSpec(None, dtype) for dtype in dtypes))
    return concrete
