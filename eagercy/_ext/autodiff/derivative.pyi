from collections.abc import Callable
from typing import Any, Self, final

from eagercy._ext.autodiff.node import Derivative
from eagercy._ext.autodiff.routine import Routine

@final
class TracedDerivative(Derivative):
    name: str | None
    def __new__(cls, routine: Routine, saves: list[tuple[int, bool]], pins: bool) -> Self: ...

@final
class CustomDerivative(Derivative):
    name: str
    function: Callable[..., Any]
    forward: Callable[..., Any] | None
    takes_values: bool

@final
class Blocked(Derivative):
    message: str
    name: str | None
    def __new__(cls, message: str, name: str | None = None) -> Self: ...
