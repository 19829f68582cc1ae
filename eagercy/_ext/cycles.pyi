from typing import Self, final

from eagercy._ext.nodes import Plan

@final
class Dropped(Plan):
    def __new__(cls, pins: bool) -> Self: ...

@final
class Trial: ...

def on_collection(phase: str, info: dict[str, int]) -> None: ...
