from collections.abc import Sequence
from typing import Any, Self, final

from typing_extensions import disjoint_base

from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.program.interpreter import Action
from eagercy._ext.value.dtype import DType
from eagercy._ext.value.tensor import Tensor

MAX_FUSED_OPS: int
MAX_FUSED_INPUTS: int
MAX_KERNEL_OPERANDS: int

def loop_output(op: Op, dtype: DType) -> DType | None: ...
def loop_addresses(op: Op, dtype: DType) -> tuple[int, int]: ...
def has_small_matmul(dtype: DType, rows: int, columns: int, depth: int) -> bool: ...

@final
class KernelCall:
    def __new__(cls, op: Op, inputs: list[Any], outputs: list[Any]) -> Self: ...

@disjoint_base
class LoopSequence(Action): ...

@final
class Block(LoopSequence):
    def __new__(
        cls,
        calls: list[Any],
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        fallback: Action,
        arena_bytes: int,
    ) -> Self: ...

@final
class Fused(LoopSequence):
    def __new__(
        cls,
        calls: list[Any],
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        fallback: Action,
        input_masks: list[int],
        slots: int,
    ) -> Self: ...
