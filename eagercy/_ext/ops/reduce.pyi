from collections.abc import Callable
from typing import TypeVar

from typing_extensions import disjoint_base

from eagercy._ext.registry import Kernel, OpDef

@disjoint_base
class Reduce(Kernel): ...

class SumTo(Kernel): ...

@disjoint_base
class Spread(Kernel): ...

@disjoint_base
class Variance(Kernel): ...

@disjoint_base
class ExtremumShares(Kernel): ...

@disjoint_base
class ArgReduce(Kernel): ...

class ToRows(Kernel): ...
class FromRows(Kernel): ...

_F = TypeVar("_F")

def fast_reduction(definition: OpDef) -> Callable[[_F], _F]: ...
