from collections.abc import Sequence
from typing import Self, final

from eagercy._ext.autodiff.node import Derivative
from eagercy._ext.autodiff.routine import Routine
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.value.tensor import Tensor

@final
class TracedDerivative(Derivative):
    name: str | None
    def __new__(cls, routine: Routine, saves: list[tuple[int, bool]], pins: bool) -> Self: ...

def saved_operands(
    op: Op, inputs: Sequence[Tensor], outputs: Sequence[Tensor], tracked: Sequence[bool]
) -> list[tuple[int, bool]]: ...
