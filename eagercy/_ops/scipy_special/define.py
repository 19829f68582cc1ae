"""Defining an op from one of SciPy's ufuncs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from eagercy._base.extras import require
from eagercy._define.define import define_op
from eagercy._define.elementwise import Partials, function_of
from eagercy._ext.batch.level import broadcasting
from eagercy._ext.dispatch.opdef import Kernel, OpDef
from eagercy._ext.foreign.ufunc_kernel import UfuncKernel
from eagercy._ext.ops.special import Lazy, MissingSlope
from eagercy._ext.value.dtype import DType
from eagercy._ext.value.precision import double_of
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import broadcast, same_shape
from eagercy._ops.arithmetic import ZERO_DIV, ZERO_MUL, divide_by
from eagercy._ops.basic import NARROW, cast

_Function = TypeVar("_Function", bound=Callable[..., Tensor])

# By the name of a ufunc, the op for each of its outputs.
SCIPY_OPS: dict[str, dict[int, OpDef]] = {}

MISSING_SLOPE: OpDef = define_op(
    "_MissingSlope",
    inputs=["x: T"],
    outputs=["out: T"],
    attrs=["message: string", "T: {inexact}"],
    kernel=MissingSlope,
    infer=same_shape,
    batching=broadcasting,
    partials=lambda out, x, message: lambda g: MISSING_SLOPE(g, message=message),
)


def missing(function: str, parameter: str) -> Callable[[Tensor], Tensor]:
    """Return a slope that raises `LookupError` if a derivative is wanted through it."""
    message = (
        f"No gradient can reach the {parameter} of {function}, since there is no rule for it. Give the call "
        "one with custom_gradient, or hold that argument still with stop_gradient."
    )
    return lambda g: MISSING_SLOPE(g, message=message)


def inverse_slopes(partials: Callable[..., Any], complement: bool = False) -> Callable[..., Any]:
    """Return the partials of the inverse, in its last input, of a function with these partials or of 1 minus it."""

    def slopes(out: Tensor, *inputs: Tensor) -> list[Any]:
        *in_parameters, in_last = partials(inputs[-1], *inputs[:-1], out)
        return [*(-ZERO_DIV(slope, in_last) for slope in in_parameters), divide_by(-in_last if complement else in_last)]

    return slopes


def scipy_kernel(name: str, output: int = 0, loop: Sequence[Any] = ()) -> Kernel:
    """Return a kernel that runs a ufunc's loop for the dtypes `loop`, by default doubles, and rounds the result."""

    def load() -> Kernel:
        # The public names may be wrappers, as they are with SCIPY_ARRAY_API=1.
        ufunc = getattr(require("scipy.special", "scipy")._ufuncs, name)

        def call(*arrays: Any) -> list[Any]:
            return [np.asarray(each) for each in (ufunc(*arrays) if ufunc.nout > 1 else [ufunc(*arrays)])]

        def choose(first: DType, *_: DType) -> tuple[Sequence[Any], list[DType]]:
            return loop or [double_of(first)] * ufunc.nin, [first] * ufunc.nout

        return UfuncKernel(ufunc, call, choose)

    return Lazy(load, output)


def _in_precision_of(slope: Any, dtype: DType) -> Callable[[Tensor], Tensor]:
    """Return a slope of double precision as one for derivatives of a narrower dtype."""
    times = slope if callable(slope) else lambda g: ZERO_MUL(g, slope)
    if dtype.name == "float32":  # A scalar that came from a Python float keeps its digits.
        return lambda g: NARROW(times(cast(g, "float64")))
    return lambda g: cast(times(cast(g, double_of(dtype))), dtype)


def special_op(
    name: str, kernel: Any, partials: Partials, inputs: str = "x", dtypes: str = "floating", attrs: Sequence[str] = ()
) -> OpDef:
    """Define an elementwise op whose slopes are worked out in double precision, since many cancel or overflow."""

    def in_double(out: Tensor, *operands: Tensor, **given: Any) -> Any:
        assert partials is not None
        if out.dtype.name == double_of(out.dtype):
            return partials(out, *operands, **given)
        wide = [cast(x, double_of(x.dtype)) for x in operands]
        slopes = partials(op(*wide, **given), *wide, **given)
        return [_in_precision_of(slope, out.dtype) for slope in (slopes if len(operands) > 1 else [slopes])]

    op = define_op(
        name,
        inputs=[f"{each}: T" for each in inputs.split()],
        outputs=["out: T"],
        attrs=[*attrs, f"T: {{{dtypes}}}"],
        kernel=kernel,
        infer=broadcast,
        batching=broadcasting,
        partials=in_double if partials else None,
        differentiable=partials is not None,
    )
    return op


def scipy_op(
    name: str, ufunc: str, partials: Partials, inputs: str = "x", dtypes: str = "floating", output: int = 0
) -> OpDef:
    """Define the op that stands for one output of the ufunc of this name."""
    op = special_op(name, scipy_kernel(ufunc, output), partials, inputs, dtypes)
    SCIPY_OPS.setdefault(ufunc, {})[output] = op
    return op


def scipy_function(
    name: str, ufunc: str, partials: Partials, dtypes: str = "floating", output: int = 0
) -> Callable[[_Function], _Function]:
    """Define an op as `scipy_op` does, and make the decorated declaration the function that runs it."""
    return function_of(lambda inputs: scipy_op(name, ufunc, partials, inputs, dtypes, output))
