from typing import Self

from typing_extensions import disjoint_base

from eagercy._ext.registry import Kernel

@disjoint_base
class CheckNumerics(Kernel):
    def __new__(cls, message: str) -> Self: ...
