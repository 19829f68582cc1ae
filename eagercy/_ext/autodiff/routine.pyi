from typing import Self, final

from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.value.tensor import Tensor

@final
class Routine:
    def __new__(
        cls,
        argument_count: int,
        constants: list[Tensor],
        instructions: list[tuple[Op, list[int], int]],
        results: list[tuple[int, ...] | None],
    ) -> Self: ...
