from collections.abc import Callable, Iterable
from typing import Any, Self, final

from typing_extensions import disjoint_base

from eagercy._ext.dispatch.opdef import Kernel, Op
from eagercy._ext.value.tensor import Tensor

@disjoint_base
class Action:
    def __call__(self, inputs: Iterable[Tensor]) -> list[Tensor]: ...
    def take(self, inputs: list[Tensor]) -> list[Tensor]: ...

@final
class PythonAction(Action):
    def __new__(cls, function: Callable[[list[Tensor]], Any]) -> Self: ...

@final
class AddInPlace(Action):
    def __new__(cls, add: Op, op: Op) -> Self: ...
    @property
    def add(self) -> Op: ...
    @property
    def op(self) -> Op: ...

@disjoint_base
class ActionKernel(Kernel):
    @property
    def action(self) -> Action: ...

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
