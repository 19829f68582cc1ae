from collections.abc import Callable
from typing import Any, Self

from typing_extensions import disjoint_base

from eagercy._ext.dispatch.entry import Shortcut
from eagercy._ext.dispatch.opdef import Kernel

class ForeignKernel(Kernel): ...

@disjoint_base
class TensorKernel(ForeignKernel):
    def __new__(cls, function: Callable[..., Any], foreign: bool = True) -> Self: ...

class ArrayKernel(TensorKernel): ...

@disjoint_base
class FlatKernel(ForeignKernel):
    def __new__(cls, numpy: bool) -> Self: ...

def to_arguments(inp: Any) -> tuple[Any, ...]: ...
def conform(result: Any, declared: Any, strict: bool, name: str) -> Any: ...
def run_inline(function: Callable[..., Any], arguments: tuple[Any, ...], declared: Any) -> Any: ...
def python_op_calls() -> int: ...

RUN_PY_FUNC: Shortcut
RUN_NUMPY_FUNC: Shortcut
