from typing import final

from typing_extensions import disjoint_base

from eagercy._ext.autodiff.node import Derivative

@disjoint_base
class ListDerivative(Derivative):
    name: str

@final
class Summed(ListDerivative): ...

@final
class Stacked(ListDerivative): ...

@final
class Unstacked(ListDerivative): ...

@final
class Joined(ListDerivative): ...

@final
class Parted(ListDerivative): ...
