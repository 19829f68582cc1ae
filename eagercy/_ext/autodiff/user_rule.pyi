from collections.abc import Callable
from typing import Any, Self, final

from eagercy._ext.autodiff.node import Derivative
from eagercy._ext.dispatch.recorder import UserRule
from eagercy._ext.value.tensor import Tensor

@final
class CustomDerivative(Derivative):
    name: str
    function: Callable[..., Any]
    forward: Callable[..., Any] | None
    takes_values: bool

@final
class Deferred:
    compute: Callable[[], Any]
    def __new__(cls, compute: Callable[[], Any]) -> Self: ...

def attach_rule(rule: UserRule, inputs: list[Any], outputs: list[Tensor]) -> None: ...
def record_operation(name: str, outputs: Any, inputs: Any, backward: Callable[..., Any]) -> None: ...
def block(value: Tensor, sources: list[Any], message: str) -> Tensor: ...
def rule_outputs(outputs: list[Tensor]) -> list[Tensor]: ...
def with_rule(rule: UserRule, inputs: list[Any], outputs: list[Tensor]) -> list[Tensor]: ...
def checked_gradients(name: str, given: Any, inputs: list[Any]) -> list[Any]: ...
