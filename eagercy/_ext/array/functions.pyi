from typing import Any, Self, final

from eagercy._ext.dispatch.entry import Shortcut
from eagercy._ext.dispatch.vectorcall import FastCallable

ARRAY_FUNCTION: Shortcut

@final
class function(FastCallable):
    def __new__(cls, original: Any, positional: int) -> Self: ...
    def __get__(self, instance: Any, owner: type | None = None, /) -> Any: ...

def remember(own: function) -> None: ...
def set_table(replacements: dict[Any, Any]) -> None: ...
