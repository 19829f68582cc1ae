from collections.abc import Callable
from typing import Any

from typing_extensions import disjoint_base

from eagercy._ext.value.tensor import Tensor

_Rule = Callable[..., Any]

@disjoint_base
class UserRule:
    name: Any
    backward: _Rule
    forward: _Rule | None
    covers_body: bool
    def __init__(self, name: Any, backward: _Rule, forward: _Rule | None = None, covers_body: bool = False) -> None: ...

@disjoint_base
class Recorder: ...

def tracked_by_tapes(tensors: list[Tensor]) -> tuple[bool, ...] | None: ...
def should_record(tensors: Any) -> bool: ...
