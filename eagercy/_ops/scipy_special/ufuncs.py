"""The function of tensors that stands for each of SciPy's ufuncs."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from eagercy._ext.dispatch.operands import convert_to_tensor, convert_together
from eagercy._ext.value.dtype import as_dtype
from eagercy._ext.value.precision import complex_of
from eagercy._ext.value.tensor import Tensor, TensorLike, is_inexact
from eagercy._ops import exponential, numpy_math, quantiles, rounding, special
from eagercy._ops.basic import cast
from eagercy._ops.comparison import is_nan
from eagercy._ops.scipy_special import bessel, elementary, error, gamma, incomplete, integrals  # noqa: F401
from eagercy._ops.scipy_special.define import SCIPY_OPS
from eagercy._ops.selection import SELECT
from eagercy.errors import _BadTypeError

_FLOAT64 = as_dtype("float64")


def _complex(x: Tensor) -> Tensor:
    return cast(x, complex_of(x.dtype))


def _keeping_nan(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """SciPy's `xlogy(0, nan)` is NaN, where TensorFlow's is 0."""
    return lambda x, y: SELECT(is_nan(y), y, function(x, y))


# Those that are other ops, or a few of them. Each gets tensors of one floating-point or complex dtype.
_COMPOSITES: dict[str, Callable[..., Tensor]] = {
    "gammaln": special.lgamma,
    "psi": gamma.any_digamma,
    "erf": lambda x: error.COMPLEX_ERF(x) if x.dtype.is_complex else special.erf(x),
    "erfc": lambda x: error.COMPLEX_ERFC(x) if x.dtype.is_complex else special.erfc(x),
    "wofz": lambda x: error.ERFCX(_complex(x) * -1j),
    "erfinv": quantiles.erfinv,
    "ndtri": quantiles.ndtri,
    "xlogy": _keeping_nan(exponential.xlogy),
    "xlog1py": _keeping_nan(exponential.xlog1py),
    "log1p": exponential.log1p,
    "expm1": exponential.expm1,
    "exp2": numpy_math.EXP2,
    "cbrt": numpy_math.CBRT,
    "round": rounding.rint,
    "chdtr": lambda df, x: incomplete.igamma(df / 2, x / 2),
    "chdtrc": lambda df, x: incomplete.igammac(df / 2, x / 2),
    "chdtri": lambda df, p: incomplete.IGAMMAC_INVERSE(df / 2, p) * 2,
    "gdtr": lambda rate, a, x: incomplete.igamma(a, SELECT(x < 0, math.nan, rate * x)),
    "gdtrc": lambda rate, a, x: incomplete.igammac(a, SELECT(x < 0, math.nan, rate * x)),
    "pdtr": lambda k, mean: incomplete.igammac(SELECT(k < 0, math.nan, rounding.floor(k) + 1), mean),
    "pdtrc": lambda k, mean: incomplete.igamma(SELECT(k < 0, math.nan, rounding.floor(k) + 1), mean),
}


def _inexact(*inputs: Any) -> list[Tensor]:
    """Convert to the precision of the widest inexact tensor, or else to double, and to complex if any input is."""
    if len(inputs) == 1 and type(inputs[0]) is Tensor and is_inexact(inputs[0]):
        return [inputs[0]]
    dtypes = [x.dtype for x in inputs if isinstance(x, TensorLike) and (x.dtype.is_floating or x.dtype.is_complex)]
    real = max((dtype.real_dtype for dtype in dtypes), key=lambda dtype: dtype.size, default=_FLOAT64)
    others = [convert_to_tensor(x).dtype for x in inputs if not isinstance(x, TensorLike | int | float)]
    is_complex = any(dtype.is_complex for dtype in dtypes + others)
    dtype = complex_of(real) if is_complex else real
    # A cast would round a Python float, which keeps its digits beside a scalar that came from one.
    return convert_together(*(x if type(x) is float else cast(x, dtype) for x in inputs))


def _run(name: str, inputs: Sequence[Any]) -> Any:
    if name == "_lambertw":
        z, branch, tolerance = inputs
        return integrals.LAMBERT_W(_complex(*_inexact(z)), cast(branch, "int64"), cast(tolerance, "float64"))
    if name in _COMPOSITES:
        return _COMPOSITES[name](*_inexact(*inputs))
    tensors = _inexact(*inputs)
    ops = SCIPY_OPS[name]
    return ops[0](*tensors) if len(ops) == 1 else tuple(ops[i](*tensors) for i in range(len(ops)))


def has_ops(ufunc: np.ufunc) -> bool:
    """Return whether this is one of the ufuncs of `scipy.special` that have ops."""
    name = ufunc.__name__
    is_scipys = getattr(sys.modules.get("scipy.special._ufuncs"), name, None) is ufunc
    return is_scipys and (name in SCIPY_OPS or name in _COMPOSITES or name == "_lambertw")


def call_scipy_ufunc(ufunc: np.ufunc, *inputs: Any) -> Any:
    """Run the ops of a ufunc that has some, or return NotImplemented if they do not take these dtypes."""
    try:
        return _run(ufunc.__name__, inputs)
    except _BadTypeError:
        return NotImplemented
