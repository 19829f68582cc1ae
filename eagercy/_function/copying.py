"""Pickles and copies of traced functions. Neither takes the traces along."""

from __future__ import annotations

import copy
from typing import Any

from eagercy._custom.copying import is_sent_by_name, rebound, with_defaults
from eagercy._ext.program.call import Function
from eagercy._ext.value.tensor import add_member


def __reduce__(self: Any) -> str | tuple[Any, ...]:
    if self._instance is not None:
        return getattr, (self._instance, self.__name__)
    return str(self.__qualname__) if is_sent_by_name(self) else (self._decorator, (with_defaults(self.__wrapped__),))


def __copy__(self: Any) -> Any:
    return self


def __deepcopy__(self: Any, memo: dict[int, Any]) -> Any:
    if self._instance is not None:
        return getattr(copy.deepcopy(self._instance, memo), self.__name__)
    function = rebound(self.__wrapped__, memo)
    if memo.get(id(self), self) is not self:  # Copying its object has led back to it.
        return memo[id(self)]
    return self if function is self.__wrapped__ else self._decorator(function)


for _method in (__reduce__, __copy__, __deepcopy__):
    add_member(Function, _method.__name__, _method)
