from typing_extensions import disjoint_base

from eagercy._ext.dispatch.opdef import Kernel

class SgdStep(Kernel): ...

@disjoint_base
class MomentumStep(Kernel): ...

@disjoint_base
class AdamStep(Kernel): ...
