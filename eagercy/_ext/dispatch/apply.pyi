from collections.abc import Iterable
from typing import Any

from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.value.tensor import Tensor

def compute(op: Op, inputs: Iterable[Tensor]) -> list[Tensor]: ...
def dispatch(op: Op, inputs: Iterable[Tensor]) -> Any: ...
