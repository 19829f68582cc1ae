from typing_extensions import disjoint_base

from eagercy._ext.dispatch.opdef import Kernel

@disjoint_base
class Rows(Kernel): ...

@disjoint_base
class LogSumExp(Kernel): ...
