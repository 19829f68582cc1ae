from collections.abc import Callable
from typing import Any, Self, final

from eagercy._ext.program.interpreter import Action
from eagercy._ext.value.tensor import Tensor

def are_alike(state: object, result: object) -> bool: ...
def is_true(predicate: Tensor, name: str) -> bool: ...

class ControlAction(Action): ...

@final
class Branch(ControlAction):
    def __new__(cls, on_true: Action, on_false: Action) -> Self: ...

@final
class Stack: ...

@final
class RawBody: ...

@final
class Loop(ControlAction):
    def __new__(
        cls,
        test: Action | None,
        body: Action,
        carries: int,
        sequences: int,
        reverse: bool,
        shapes: list[Tensor],
        ragged: list[bool],
        echoes: dict[int, int],
        plan_raw: Callable[[], Any],
    ) -> Self: ...
