from typing import Self

from typing_extensions import disjoint_base

from eagercy._ext.dispatch.opdef import Kernel

@disjoint_base
class Quantile(Kernel):
    def __new__(cls, normal: bool) -> Self: ...
    def double_loop(self) -> tuple[int, int]: ...
