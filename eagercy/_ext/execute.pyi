from collections.abc import Iterable
from typing import Any

from eagercy._ext.registry import Op
from eagercy._ext.tensor import Tensor

def compute(op: Op, inputs: Iterable[Tensor]) -> list[Tensor]: ...
def dispatch(op: Op, inputs: Iterable[Tensor]) -> Any: ...
