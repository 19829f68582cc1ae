from typing import Self, final

from eagercy._ext.autodiff.node import Derivative
from eagercy._ext.autodiff.routine import Routine

@final
class TracedDerivative(Derivative):
    name: str | None
    def __new__(cls, routine: Routine, saves: list[tuple[int, bool]], pins: bool) -> Self: ...
