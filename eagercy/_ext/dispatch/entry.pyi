from collections.abc import Callable
from typing import Any, TypeVar, final

from eagercy._ext.dispatch.opdef import Op, OpDef

_F = TypeVar("_F", bound=Callable[..., Any])

@final
class Shortcut: ...

@final
class FastFunction:
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
    def __get__(self, instance: object, owner: type | None = None, /) -> Any: ...

def set_operator(name: str, function: object) -> None: ...
def fast(target: OpDef | Op | Shortcut, /, dtypes: str | None = None, **attributes: str) -> Callable[[_F], _F]: ...

CONSTANT: Shortcut
EXECUTE: Shortcut
