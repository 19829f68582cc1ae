from collections.abc import Callable
from typing import Self

from typing_extensions import disjoint_base

from eagercy._ext.dispatch.opdef import Kernel

@disjoint_base
class Lazy(Kernel):
    def __new__(cls, load: Callable[[], Kernel], output: int = 0) -> Self: ...
    @property
    def output(self) -> int: ...
    def loaded(self) -> Kernel: ...

@disjoint_base
class MissingSlope(Kernel):
    def __new__(cls, message: str) -> Self: ...
