from collections.abc import Callable
from typing import Any, Self

from typing_extensions import disjoint_base

from eagercy._ext.autodiff.node import NodeOwner
from eagercy._ext.autodiff.tape import UnconnectedGradients
from eagercy._ext.autodiff.user_rule import CustomDerivative
from eagercy._ext.value.tensor import Tensor

@disjoint_base
class ForwardAccumulator(NodeOwner):
    def __init__(self, primals: Any, tangents: Any) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, kind: object, error: object, traceback: object) -> None: ...
    def jvp(self, primals: Any, unconnected_gradients: str | UnconnectedGradients = "none") -> Any: ...
    def _block(self, tensors: list[Tensor], message: str) -> None: ...
    def _tracks(self, inputs: list[Tensor]) -> bool: ...
    def _run_with_tangents(self, function: Callable[[list[Any]], Any], inputs: list[Tensor]) -> list[Tensor]: ...

def transpose(
    backward: Callable[[list[Any]], Any],
    tangents: list[Any],
    outputs: list[Tensor],
    rule: CustomDerivative | None = None,
    inputs: list[Tensor] | None = None,
) -> list[Any]: ...
