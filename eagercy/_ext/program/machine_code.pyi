from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import Self, final

from eagercy._ext.program.interpreter import Action
from eagercy._ext.program.leases import Lease
from eagercy._ext.value.tensor import Tensor

RESERVE: int
POLL: int
CALL_BACK: int

class Place(IntEnum):
    NEW_TENSOR = -1
    ROWS = -2
    DIGITS = -3

@final
class Callback:
    def __new__(
        cls, action: Action, inputs: Iterable[tuple[Tensor, Sequence[int] | None]], outputs: Iterable[Tensor] | None
    ) -> Self: ...
    @property
    def address(self) -> int: ...

@final
class MachineCode(Action):
    def __new__(
        cls,
        address: int,
        owner: object,
        inputs: Iterable[Tensor],
        outputs: Iterable[Tensor],
        fallback: Action,
        *,
        arena_bytes: int,
        leases: Iterable[Lease],
        overwritten: Iterable[int],
        places: Iterable[int],
        releases_gil: bool,
    ) -> Self: ...
