import weakref
from typing import Any

from typing_extensions import disjoint_base

from eagercy._ext.dispatch.entry import Shortcut
from eagercy._ext.dispatch.opdef import Kernel
from eagercy._ext.value.tensor import Tensor

@disjoint_base
class StridedSlice(Kernel): ...

@disjoint_base
class StridedSliceGrad(StridedSlice): ...

class Slice(Kernel): ...

class SliceOrigin(weakref.ref[Tensor]):
    __slots__ = ("key", "variable")
    key: Any
    variable: Any

GETITEM: Shortcut

def slice_origin(x: Tensor) -> tuple[Any, Any] | None: ...
