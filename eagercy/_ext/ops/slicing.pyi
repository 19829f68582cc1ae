from collections.abc import Callable
from typing import Any

from typing_extensions import disjoint_base

from eagercy._ext.dispatch.opdef import Kernel
from eagercy._ext.value.tensor import Tensor

@disjoint_base
class StridedSlice(Kernel): ...

@disjoint_base
class StridedSliceGrad(StridedSlice): ...

class Slice(Kernel): ...

def fast_getitem(function: Callable[[Tensor, Any], Tensor]) -> Callable[[Tensor, Any], Tensor]: ...
def slice_origin(x: Tensor) -> tuple[Any, Any] | None: ...
