from typing_extensions import disjoint_base

from eagercy._ext.dispatch.opdef import Kernel

@disjoint_base
class Collective(Kernel): ...

@disjoint_base
class AllReduce(Collective): ...

@disjoint_base
class Broadcast(Collective): ...

class AllGather(Collective): ...
