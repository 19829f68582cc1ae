"""The ways in from NumPy's dispatch. What they need is imported on first use."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from eagercy._ext.dispatch.entry import fast
from eagercy._ext.foreign.array_ufunc import ARRAY_UFUNC
from eagercy._ext.value.tensor import TensorLike


@fast(ARRAY_UFUNC)
def __array_ufunc__(self: TensorLike, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
    """Run a NumPy ufunc as differentiable ops, or else on arrays."""
    from eagercy._numpy.ufuncs import run_ufunc

    return run_ufunc(ufunc, method, inputs, options)


def register_ufunc(ufunc: np.ufunc, op: Callable[..., Any] | None) -> None:
    """Make `ufunc` run `op`, such as a `custom_op`, whenever one of its inputs is a tensor. None undoes that.

    This holds for the whole process. A ufunc that already runs a built-in op is refused.
    """
    from eagercy._numpy.ufuncs import register

    register(ufunc, op)
