from typing import Self

from typing_extensions import disjoint_base

from eagercy._ext.dispatch.opdef import Kernel

@disjoint_base
class CheckNumerics(Kernel):
    def __new__(cls, message: str) -> Self: ...
