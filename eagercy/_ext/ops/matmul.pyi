from typing import final

from eagercy._ext.dispatch.opdef import Kernel

@final
class MatMul(Kernel): ...
