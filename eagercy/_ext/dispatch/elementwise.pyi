from typing import Any, final

from eagercy._ext.dispatch.opdef import Kernel

@final
class Elementwise(Kernel):
    def __init__(self, ufunc: Any = None, own: str | None = None, guard: str | None = None) -> None: ...
