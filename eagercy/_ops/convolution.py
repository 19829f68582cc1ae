"""Convolutions. An op and its two gradients are bilinear, and the derivatives of each are the other two."""

from __future__ import annotations

from typing import Any, NamedTuple

from eagercy._base.typing import Operand
from eagercy._ext.dispatch.opdef import OpDef
from eagercy._ext.ops.window import Convolution
from eagercy._ext.value.tensor import Tensor
from eagercy._ops.basic import given_shape, shape_of
from eagercy._ops.matmul import ZERO_WINS
from eagercy._ops.windows import Padding, PerAxis, define_window_op, dilations_attr, sized_input, window_attrs


class _Family(NamedTuple):
    spatial: int
    output: OpDef
    input_gradient: OpDef

    def apply(self, x: Operand, f: Operand, padding: Padding, data_format: str | None, **per_axis: PerAxis) -> Tensor:
        return self.output(x, f, **window_attrs(self.output, self.spatial, padding, data_format, **per_axis))

    def transpose(
        self, y: Operand, f: Operand, sizes: Operand, padding: Padding, data_format: str | None, **per_axis: PerAxis
    ) -> Tensor:
        op = self.input_gradient
        return op(sizes, f, y, **window_attrs(op, self.spatial, padding, data_format, **per_axis))


def _define_family(name: str, spatial: int, *extra_attrs: str, suffix: str = "") -> _Family:
    def define(name: str, computes: str, inputs: list[str], grad: Any, **more: Any) -> OpDef:
        more["grad"] = lambda *operands, **attrs: grad(*operands, **attrs | {"zero_wins": True})
        attrs = [dilations_attr(spatial), *extra_attrs, ZERO_WINS, "T: {floating, int32}"]
        if computes != "output":
            attrs.append("Tidx: {index} = int32")
        return define_window_op(name, Convolution, spatial, computes, inputs=inputs, attrs=attrs, linear="each", **more)

    output: OpDef = define(
        name,
        "output",
        ["input: T", "filter: T"],
        grad=lambda g, out, x, f, **attrs: (
            to_input(shape_of(x), f, g, **attrs),
            to_filter(x, shape_of(f), g, **attrs),
        ),
    )
    to_input: OpDef = define(
        f"{name}BackpropInput{suffix}",
        "input",
        ["input_sizes: Tidx", "filter: T", "out_backprop: T"],
        infer=sized_input,
        grad=lambda g, out, sizes, f, y, **attrs: (None, to_filter(g, shape_of(f), y, **attrs), output(g, f, **attrs)),
    )
    to_filter: OpDef = define(
        f"{name}BackpropFilter{suffix}",
        "filter",
        ["input: T", "filter_sizes: Tidx", "out_backprop: T"],
        infer=lambda x, sizes, y, **_: given_shape(sizes),
        grad=lambda g, out, x, sizes, y, **attrs: (to_input(shape_of(x), g, y, **attrs), None, output(x, g, **attrs)),
    )
    return _Family(spatial, output, to_input)


_CONV_1D = _define_family("Conv1D", 1)
_CONV_2D = _define_family("Conv2D", 2, "use_cudnn_on_gpu: bool = True")
_CONV_3D = _define_family("Conv3D", 3, suffix="V2")
_DEPTHWISE = _define_family("DepthwiseConv2dNative", 2)


def conv1d(
    input: Operand,
    filters: Operand,
    stride: PerAxis,
    padding: Padding,
    data_format: str | None = "NWC",
    dilations: PerAxis = None,
    name: str | None = None,
) -> Tensor:
    """Correlate `input` with filters of shape `(width, in_channels, out_channels)`.

    If the input has a multiple of `in_channels`, its channels form that many groups. It may have several batch axes.
    """
    return _CONV_1D.apply(input, filters, padding, data_format, strides=stride, dilations=dilations)


def conv2d(
    input: Operand,
    filters: Operand,
    strides: PerAxis,
    padding: Padding,
    data_format: str | None = "NHWC",
    dilations: PerAxis = None,
    name: str | None = None,
) -> Tensor:
    """Correlate `input` with filters of shape `(height, width, in_channels, out_channels)`.

    If the input has a multiple of `in_channels`, its channels form that many groups. It may have several batch axes.

    >>> images, filters = ec.ones([8, 28, 28, 3]), ec.ones([3, 3, 3, 16])
    >>> tuple(ec.nn.conv2d(images, filters, strides=2, padding="SAME").shape)
    (8, 14, 14, 16)
    """
    return _CONV_2D.apply(input, filters, padding, data_format, strides=strides, dilations=dilations)


def conv3d(
    input: Operand,
    filters: Operand,
    strides: PerAxis,
    padding: Padding,
    data_format: str | None = "NDHWC",
    dilations: PerAxis = None,
    name: str | None = None,
) -> Tensor:
    """Correlate `input` with filters of shape `(depth, height, width, in_channels, out_channels)`.

    If the input has a multiple of `in_channels`, its channels form that many groups. It may have several batch axes.
    """
    return _CONV_3D.apply(input, filters, padding, data_format, strides=strides, dilations=dilations)


def conv1d_transpose(
    input: Operand,
    filters: Operand,
    output_shape: Operand,
    strides: PerAxis,
    padding: Padding = "SAME",
    data_format: str | None = "NWC",
    dilations: PerAxis = None,
    name: str | None = None,
) -> Tensor:
    """Apply the transpose of the `conv1d` that takes a tensor of `output_shape` to the shape of `input`."""
    return _CONV_1D.transpose(input, filters, output_shape, padding, data_format, strides=strides, dilations=dilations)


def conv2d_transpose(
    input: Operand,
    filters: Operand,
    output_shape: Operand,
    strides: PerAxis,
    padding: Padding = "SAME",
    data_format: str | None = "NHWC",
    dilations: PerAxis = None,
    name: str | None = None,
) -> Tensor:
    """Apply the transpose of the `conv2d` that takes a tensor of `output_shape` to the shape of `input`."""
    return _CONV_2D.transpose(input, filters, output_shape, padding, data_format, strides=strides, dilations=dilations)


def conv3d_transpose(
    input: Operand,
    filters: Operand,
    output_shape: Operand,
    strides: PerAxis,
    padding: Padding = "SAME",
    data_format: str | None = "NDHWC",
    dilations: PerAxis = None,
    name: str | None = None,
) -> Tensor:
    """Apply the transpose of the `conv3d` that takes a tensor of `output_shape` to the shape of `input`."""
    return _CONV_3D.transpose(input, filters, output_shape, padding, data_format, strides=strides, dilations=dilations)


def depthwise_conv2d(
    input: Operand,
    filter: Operand,
    strides: PerAxis,
    padding: Padding,
    data_format: str | None = None,
    dilations: PerAxis = None,
    name: str | None = None,
) -> Tensor:
    """Correlate each channel by itself with a filter of shape `(height, width, channels, multiplier)`."""
    return _DEPTHWISE.apply(input, filter, padding, data_format, strides=strides, dilations=dilations)
