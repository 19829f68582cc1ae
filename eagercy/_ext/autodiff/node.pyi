from typing import Self, final

from typing_extensions import disjoint_base

from eagercy._ext.dispatch.recorder import Recorder

@disjoint_base
class Derivative: ...

@final
class Blocked(Derivative):
    message: str
    name: str | None
    def __new__(cls, message: str, name: str | None = None) -> Self: ...

@disjoint_base
class NodeOwner(Recorder): ...

@final
class Crowd(NodeOwner): ...
