from typing import Self

from typing_extensions import disjoint_base

from eagercy._ext.dispatch.elementwise import Elementwise
from eagercy._ext.dispatch.opdef import Kernel
from eagercy._ext.ops.slicing import StridedSlice

@disjoint_base
class TensorScatter(Kernel):
    def __new__(cls, combine: Elementwise | None = None, in_place: bool = True) -> Self: ...

@disjoint_base
class VariableScatter(Kernel):
    def __new__(cls, combine: Elementwise | None = None) -> Self: ...

class VariableScatterNd(VariableScatter): ...
class VariableSliceAssign(StridedSlice): ...
