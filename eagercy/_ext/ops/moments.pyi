from typing_extensions import disjoint_base

from eagercy._ext.dispatch.opdef import Kernel

@disjoint_base
class RootOfSquares(Kernel): ...

class Deviations(Kernel): ...

@disjoint_base
class Variance(Kernel): ...
