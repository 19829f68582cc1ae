from collections.abc import Callable
from typing import Any, TypeVar

_F = TypeVar("_F", bound=Callable[..., Any])

def fast_ufuncs(function: _F) -> _F: ...
def set_fast_ufuncs(functions: dict[Any, Callable[..., Any]]) -> None: ...
