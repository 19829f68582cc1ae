"""The ways in from the dispatch of NumPy and pandas. What they need is imported on first use."""

from __future__ import annotations

from typing import Any

import numpy as np

from eagercy._ext.dispatch.entry import fast
from eagercy._ext.foreign.array_function import array_function
from eagercy._ext.foreign.array_ufunc import ARRAY_UFUNC
from eagercy._ext.value.tensor import TensorLike
from eagercy._numpy.arguments import needs_ops
from eagercy._ops.joining import CONCAT
from eagercy._ops.matmul import MATMUL_OPERATOR
from eagercy._ops.selection import SELECT

# pandas leaves an operator to an operand of higher priority. Its Series has 3000, and its DataFrame 4000.
_ABOVE_SERIES, _ABOVE_DATA_FRAME = 3500, 5000


@fast(ARRAY_UFUNC)
def __array_ufunc__(self: TensorLike, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
    """Run a NumPy ufunc as differentiable ops, or else on arrays."""
    from eagercy._numpy.ufuncs import run_ufunc

    return run_ufunc(ufunc, method, inputs, options)


def _run_function(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    from eagercy._numpy.functions import run_function

    return run_function(function, args, kwargs)


__array_function__ = array_function(_run_function, MATMUL_OPERATOR, SELECT, CONCAT)


def _pandas_priority(self: TensorLike) -> int:
    """What makes `series - x` a tensor, and `frame - x` too unless a DataFrame would lose no gradient."""
    return _ABOVE_DATA_FRAME if needs_ops(self) else _ABOVE_SERIES


__pandas_priority__ = property(_pandas_priority)
