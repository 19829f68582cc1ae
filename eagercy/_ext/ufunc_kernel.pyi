from collections.abc import Callable
from typing import Any, Self, final

import numpy as np

from eagercy._ext.dtype import DType
from eagercy._ext.registry import Kernel, Op
from eagercy._ext.tensor import Tensor

MOST_OPERANDS: int

@final
class Choice: ...

@final
class UfuncKernel(Kernel):
    def __new__(cls, ufunc: np.ufunc, call: Callable[..., Any], choose: Callable[..., Any]) -> Self: ...
    def output_dtypes(self, op: Op, inputs: list[Tensor]) -> list[DType]: ...
