"""Pools and grey-scale dilation.

The positions of the maxima are locally constant, so every derivative of a max pool or a dilation only moves values: it
scatters them to those positions, or gathers them from there.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from eagercy._base.typing import Operand
from eagercy._ext.dispatch.opdef import OpDef
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.ops.window import AveragePool, MaxPool
from eagercy._ext.value.tensor import Tensor, known_shape
from eagercy._graph.inference import same_shape
from eagercy._ops.basic import given_shape, shape_of
from eagercy._ops.windows import FORMATS, Padding, PerAxis, define_window_op, dilations_attr, window_attrs
from eagercy.errors import InvalidArgumentError

_Function = TypeVar("_Function", bound=Callable[..., Tensor])
_ORDERED = "T: {floating, int8, int16, int32, uint8, uint16, uint32}"


def _define_average(name: str, spatial: int) -> OpDef:
    attrs = ["ksize: list(int)", dilations_attr(spatial), "T: {floating}"]
    output: OpDef = define_window_op(
        name,
        AveragePool,
        spatial,
        "output",
        inputs=["value: T" if spatial == 2 else "input: T"],
        attrs=attrs,
        grad=lambda g, out, x, **given: gradient(shape_of(x), g, **given),
        linear=True,
    )
    gradient: OpDef = define_window_op(
        f"{name}Grad",
        AveragePool,
        spatial,
        "input",
        inputs=["orig_input_shape: Tidx", "grad: T"],
        attrs=[*attrs, "Tidx: {index} = int32"],
        infer=lambda sizes, y, **_: given_shape(sizes),
        grad=lambda g, out, sizes, y, **given: (None, output(g, **given)),
        linear=True,
    )
    return output


def _define_scatter_and_gather(names: Sequence[str], spatial: int, target: str, **declared: Any) -> tuple[OpDef, OpDef]:
    """Define the scatter to the input or the filter, and the gather from it. Both move their last operand."""
    scatter: OpDef = define_window_op(
        names[0],
        MaxPool,
        spatial,
        target,
        infer=same_shape if target == "input" else lambda x, f, y, **_: f.shape,
        grad=lambda g, out, x, other, values, **attrs: (None, None, gather(x, other, g, **attrs)),
        jvp=lambda tangents, out, x, other, values, **attrs: scatter(x, other, tangents[2], **attrs),
        **declared,
    )
    gather: OpDef = define_window_op(
        names[1],
        MaxPool,
        spatial,
        f"from_{target}",
        grad=lambda g, out, x, other, values, **attrs: (None, None, scatter(x, other, g, **attrs)),
        jvp=lambda tangents, out, x, other, values, **attrs: gather(x, other, tangents[2], **attrs),
        **declared,
    )
    return scatter, gather


def _define_max(name: str, spatial: int) -> OpDef:
    attrs = ["ksize: list(int)", dilations_attr(spatial), _ORDERED]
    inputs = ["orig_input: T", "orig_output: T", "grad: T"]
    scatter, gather = _define_scatter_and_gather(
        [f"{name}Grad", f"{name}GradGrad"], spatial, "input", inputs=inputs, attrs=attrs
    )
    return define_window_op(
        name,
        MaxPool,
        spatial,
        "output",
        inputs=["input: T"],
        attrs=attrs,
        grad=lambda g, out, x, **given: scatter(x, out, g, **given),
        jvp=lambda tangents, out, x, **given: gather(x, out, tangents[0], **given),
    )


def _define_dilation() -> OpDef:
    inputs, attrs = ["input: T", "filter: T", "out_backprop: T"], ["rates: list(int)", _ORDERED]
    (to_input, from_input), (to_filter, from_filter) = (
        _define_scatter_and_gather(
            [f"Dilation2DBackprop{part}", f"Dilation2DBackprop{part}Grad"], 2, part.lower(), inputs=inputs, attrs=attrs
        )
        for part in ("Input", "Filter")
    )
    return define_window_op(
        "Dilation2D",
        MaxPool,
        2,
        "output",
        inputs=inputs[:2],
        attrs=attrs,
        grad=lambda g, out, x, f, **given: (to_input(x, f, g, **given), to_filter(x, f, g, **given)),
        jvp=lambda t, out, x, f, **given: from_input(x, f, t[0], **given) + from_filter(x, f, t[1], **given),
    )


_SUFFIXES = {1: "1D", 2: "", 3: "3D"}
_MAX = {spatial: _define_max(f"MaxPool{suffix}", spatial) for spatial, suffix in _SUFFIXES.items()}
_AVERAGE = {spatial: _define_average(f"AvgPool{suffix}", spatial) for spatial, suffix in _SUFFIXES.items()}
DILATION_2D = _define_dilation()


def _pool(
    ops: dict[int, OpDef],
    spatial: int | None,
    x: Operand,
    padding: Padding,
    data_format: str | None,
    **per_axis: PerAxis,
) -> Tensor:
    if spatial is None:
        x = convert_to_tensor(x)
        shape = known_shape(x)
        spatial = (len(data_format or "") if shape.rank is None else shape.rank) - 2
        if spatial not in FORMATS:
            raise InvalidArgumentError(
                f"The input needs a rank of 3, 4 or 5, known from its shape or from data_format, but has shape {shape} "
                f"[Op:{ops[2].name}]"
            )
    return ops[spatial](x, **window_attrs(ops[spatial], spatial, padding, data_format, **per_axis))


def max_pool(
    input: Operand,
    ksize: PerAxis,
    strides: PerAxis,
    padding: Padding,
    data_format: str | None = None,
    name: str | None = None,
) -> Tensor:
    """Return the maximum of each window, over one to three spatial axes.

    NaN wins, and the first of equal values gets the gradient.
    """
    return _pool(_MAX, None, input, padding, data_format, ksize=ksize, strides=strides)


def avg_pool(
    input: Operand,
    ksize: PerAxis,
    strides: PerAxis,
    padding: Padding,
    data_format: str | None = None,
    name: str | None = None,
) -> Tensor:
    """Return the mean of each window, over one to three spatial axes.

    Padding does not count.
    """
    return _pool(_AVERAGE, None, input, padding, data_format, ksize=ksize, strides=strides)


def _with_fixed_rank(general: _Function, ops: dict[int, OpDef], spatial: int) -> _Function:
    """Return the variant of `max_pool` or `avg_pool` for one number of spatial axes."""

    def variant(
        input: Operand,
        ksize: PerAxis,
        strides: PerAxis,
        padding: Padding,
        data_format: str | None = FORMATS[spatial][0],
        name: str | None = None,
    ) -> Tensor:
        return _pool(ops, spatial, input, padding, data_format, ksize=ksize, strides=strides)

    axes = {1: "width", 2: "height and width", 3: "depth, height and width"}[spatial]
    variant.__name__ = variant.__qualname__ = f"{general.__name__}{spatial}d"
    variant.__doc__ = f"Pool each window over the {axes}, as `{general.__name__}` does."
    return cast(_Function, variant)


max_pool1d, max_pool2d, max_pool3d = (_with_fixed_rank(max_pool, _MAX, spatial) for spatial in (1, 2, 3))
avg_pool1d, avg_pool2d, avg_pool3d = (_with_fixed_rank(avg_pool, _AVERAGE, spatial) for spatial in (1, 2, 3))


def pool(
    input: Operand,
    window_shape: PerAxis,
    pooling_type: str,
    strides: PerAxis = None,
    padding: Padding = "VALID",
    data_format: str | None = None,
    dilations: PerAxis = None,
    name: str | None = None,
) -> Tensor:
    """Apply `max_pool` for the type "MAX" or `avg_pool` for "AVG", with a window that may be dilated."""
    if pooling_type not in ("MAX", "AVG"):
        raise InvalidArgumentError(f"pooling_type must be 'MAX' or 'AVG', not {pooling_type!r:.80}")
    ops = _MAX if pooling_type == "MAX" else _AVERAGE
    return _pool(ops, None, input, padding, data_format, ksize=window_shape, strides=strides, dilations=dilations)


def dilation2d(
    input: Operand,
    filters: Operand,
    strides: PerAxis,
    padding: Padding,
    data_format: str | None = "NHWC",
    dilations: PerAxis = None,
    name: str | None = None,
) -> Tensor:
    """Return the maximum of each window plus `filters`, of shape `(height, width, channels)`: grey-scale dilation."""
    attrs = window_attrs(DILATION_2D, 2, padding, data_format, strides=strides, rates=dilations)
    return DILATION_2D(input, filters, **attrs)
