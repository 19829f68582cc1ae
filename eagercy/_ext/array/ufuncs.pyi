from collections.abc import Callable
from typing import Any, Self, final

import numpy as np

from eagercy._ext.dispatch.entry import Shortcut
from eagercy._ext.dispatch.vectorcall import FastCallable

ARRAY_UFUNC: Shortcut

@final
class ufunc(FastCallable):
    def __new__(cls, original: np.ufunc, function: Callable[..., Any] | None = None) -> Self: ...
    @property
    def _original(self) -> np.ufunc: ...
    def __getattr__(self, name: str, /) -> Any: ...

def ufunc_for(original: np.ufunc) -> ufunc: ...
def set_ufuncs(functions: dict[Any, Callable[..., Any]]) -> None: ...
