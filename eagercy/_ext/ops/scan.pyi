from typing_extensions import disjoint_base

from eagercy._ext.registry import Kernel

@disjoint_base
class Scan(Kernel): ...
