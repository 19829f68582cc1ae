from collections.abc import Callable
from typing import Self, final

from eagercy._ext.program.interpreter import Action
from eagercy._ext.value.tensor import Tensor

def is_true(predicate: Tensor, name: str) -> bool: ...

@final
class Branch(Action):
    def __new__(cls, on_true: Action, on_false: Action, split: int) -> Self: ...

@final
class Loop(Action):
    def __new__(cls, test: Action, body: Action, count: int, split: int) -> Self: ...

@final
class Scan(Action):
    def __new__(
        cls, body: Action, initial: int, sequences: int, carries: bool, reverse: bool, empty: Callable[[], list[Tensor]]
    ) -> Self: ...
