from typing import Self

from typing_extensions import disjoint_base

from eagercy._ext.dispatch.opdef import Kernel, Op

@disjoint_base
class AddTerm(Kernel):
    def __new__(cls, term: Op) -> Self: ...
