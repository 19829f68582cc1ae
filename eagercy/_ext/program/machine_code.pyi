from collections.abc import Iterable
from typing import Self, final

from eagercy._ext.program.interpreter import Action
from eagercy._ext.value.dtype import DType
from eagercy._ext.value.tensor import Tensor

def address_of(service: str) -> int: ...
def dtype_code(dtype: DType) -> int: ...

@final
class MachineCode(Action):
    def __new__(
        cls,
        address: int,
        owner: object,
        inputs: Iterable[Tensor],
        outputs: Iterable[Tensor],
        fallback: Action,
        arena_bytes: int,
        growing: int,
        releases_gil: bool,
    ) -> Self: ...
