from collections.abc import Callable
from typing import Any

from eagercy._ext.dispatch.entry import Shortcut

ARRAY_UFUNC: Shortcut

def set_fast_ufuncs(functions: dict[Any, Callable[..., Any]]) -> None: ...
