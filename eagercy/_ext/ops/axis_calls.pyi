from collections.abc import Callable
from typing import TypeVar

from eagercy._ext.dispatch.opdef import OpDef

_F = TypeVar("_F")

def fast_reduction(definition: OpDef) -> Callable[[_F], _F]: ...
def fast_along(definition: OpDef) -> Callable[[_F], _F]: ...
