from collections.abc import Callable
from typing import Any, Self, final

import numpy as np

from eagercy._ext.dispatch.opdef import Kernel, Op
from eagercy._ext.value.dtype import DType
from eagercy._ext.value.tensor import Tensor

MOST_OPERANDS: int

@final
class Choice: ...

@final
class UfuncKernel(Kernel):
    needs_gil: bool
    def __new__(
        cls, ufunc: np.ufunc, call: Callable[..., Any], choose: Callable[..., Any], needs_gil: bool = True
    ) -> Self: ...
    def output_dtypes(self, op: Op, inputs: list[Tensor]) -> list[DType]: ...
    def inner_loop(self, op: Op, inputs: list[Tensor]) -> tuple[int, int, list[DType]] | None: ...

def loop_of(ufunc: np.ufunc, dtypes: list[DType]) -> tuple[int, int] | None: ...
def loop_caller() -> int: ...
