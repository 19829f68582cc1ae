from collections.abc import Callable
from typing import Any

from eagercy._ext.dispatch.opdef import Op, OpDef

def array_function(general: Callable[..., Any], matmul: Op, select: OpDef, concat: OpDef) -> Callable[..., Any]: ...
