import weakref
from typing import Any

from eagercy._ext.dispatch.entry import Shortcut
from eagercy._ext.value.tensor import Tensor

class SliceOrigin(weakref.ref[Tensor]):
    __slots__ = ("key", "variable")
    key: Any
    variable: Any

GETITEM: Shortcut

def slice_origin(x: Tensor) -> tuple[Any, Any] | None: ...
def slice_operands(key: Any) -> tuple[list[Tensor], dict[str, int]] | None: ...
