"""The precision of dtypes, and the dtypes of other precisions."""

import numpy as np

from eagercy._ext.value.dtype import DType


def epsilon_of(dtype: DType) -> float:
    """Return the gap between 1 and the next number of a floating-point dtype, or of a complex one's parts."""
    return 2.0**-7 if dtype.name == "bfloat16" else float(np.finfo(dtype.as_numpy_dtype).eps)


def double_of(dtype: DType) -> str:
    """Return the dtype that holds the values in double precision."""
    return "complex128" if dtype.is_complex else "float64"


def complex_of(dtype: DType) -> str:
    """Return the complex dtype that holds the values of a floating-point or complex one."""
    return "complex128" if dtype.real_dtype.size == 8 else "complex64"
