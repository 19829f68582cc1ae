from collections.abc import Callable, Iterable
from typing import Any, Self, final

from typing_extensions import disjoint_base

from eagercy._ext.dispatch.opdef import Op, OpDef
from eagercy._ext.value.tensor import Tensor

FRAME: int

@disjoint_base
class Action:
    def __call__(self, inputs: Iterable[Any]) -> list[Any]: ...

@final
class Call(Action):
    def __new__(cls, function: Callable[[list[Any]], Any]) -> Self: ...

@final
class WeakOp(Action):
    def __new__(cls, definition: OpDef, attrs: dict[str, Any], reference: Callable[[], Any]) -> Self: ...
    def prepare(self) -> Op: ...

@final
class Program(Action):
    def __new__(
        cls, arguments: list[int], constants: dict[int, Tensor], steps: list[Any], results: list[int]
    ) -> Self: ...

@final
class Replay(Action):
    def __new__(cls, graph: Any, build: Callable[[Any, bool, bool], Program], fuse: bool | None) -> Self: ...
    @property
    def graph(self) -> Any: ...

def get_fusion_default() -> bool: ...
def set_fusion_default(enabled: bool) -> None: ...
