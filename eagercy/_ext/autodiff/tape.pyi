import enum
from collections.abc import Callable
from typing import Any, Self, TypeVar, final

from typing_extensions import disjoint_base

from eagercy._ext.autodiff.node import NodeOwner
from eagercy._ext.value.tensor import VariableBase

_T = TypeVar("_T")

class UnconnectedGradients(enum.Enum):
    NONE = "none"
    ZERO = "zero"

@disjoint_base
class GradientTape(NodeOwner):
    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, kind: object, error: object, traceback: object) -> None: ...
    def watch(self, tensor: Any) -> None: ...
    def watched_variables(self) -> tuple[Any, ...]: ...
    def stop_recording(self) -> Pause: ...
    def reset(self) -> None: ...
    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        unconnected_gradients: str | UnconnectedGradients = "none",
    ) -> Any: ...
    def jacobian(
        self,
        target: Any,
        sources: Any,
        unconnected_gradients: str | UnconnectedGradients = "none",
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Any: ...
    def batch_jacobian(
        self,
        target: Any,
        source: Any,
        unconnected_gradients: str | UnconnectedGradients = "none",
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Any: ...
    def to_dot(self) -> str: ...
    def explain(self, target: Any, source: Any) -> str: ...
    def _has_user_rules(self) -> bool: ...
    def _repeatable(self, function: Callable[[], _T]) -> _T: ...

@final
class Pause:
    def __enter__(self) -> None: ...
    def __exit__(self, kind: object, error: object, traceback: object) -> None: ...

def creation_order(variable: VariableBase) -> int: ...
