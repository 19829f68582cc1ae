from typing import Self, final

from eagercy._ext.autodiff.node import Derivative

@final
class Dropped(Derivative):
    def __new__(cls, pins: bool) -> Self: ...

@final
class TrialDeletion: ...

def on_collection(phase: str, info: dict[str, int]) -> None: ...
