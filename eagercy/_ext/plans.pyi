from collections.abc import Callable
from typing import Any, Self, final

from eagercy._ext.nodes import Plan
from eagercy._ext.routine import Routine

@final
class Traced(Plan):
    name: str | None
    def __new__(cls, routine: Routine, saves: list[tuple[int, bool]], pins: bool) -> Self: ...

@final
class Called(Plan):
    name: str
    function: Callable[..., Any]
    forward: Callable[..., Any] | None
    takes_values: bool

@final
class Blocked(Plan):
    message: str
    name: str | None
    def __new__(cls, message: str, name: str | None = None) -> Self: ...
