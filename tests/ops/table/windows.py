import numpy as np

import eagercy as ec
from eagercy.errors import InvalidArgumentError
from tests.ops.rows import FLOATING, Draw, Row
from tests.ops.windows import Window

ORDERED = (*FLOATING, "int8", "int16", "int32", "uint8", "uint16", "uint32")
CONVOLVED = (*FLOATING, "int32")


def conv_ops(name, suffix=""):
    return f"{name} {name}BackpropInput{suffix} {name}BackpropFilter{suffix}"


def conv_row(ops, function, shape, filter_shape, strides, padding, dilations=1, label="", errors=()):
    window = Window(shape, filter_shape[:-2], strides, padding, dilations)
    return Row(
        ops,
        lambda x, f: function(x, f, strides, padding, dilations=dilations),
        lambda x, f: window.convolve(x, f).astype(x.dtype),
        (Draw(shape), Draw(filter_shape)),
        CONVOLVED,
        errors=errors,
        label=label,
    )


def transpose_row(op, function, shape, filter_shape, strides):
    window = Window(shape, filter_shape[:-2], strides, "SAME")
    return Row(
        op,
        lambda y, f: function(y, f, (-1, *shape[1:]), strides),
        lambda y, f: window.input_gradient(f, y),
        (Draw((shape[0], *window.output, filter_shape[-1])), Draw(filter_shape)),
        FLOATING,
    )


def pool_rows(suffix, rank, shape, size, strides, padding):
    window, maximum, average = Window(shape, size, strides, padding), f"MaxPool{suffix}", f"AvgPool{suffix}"
    return [
        Row(
            f"{maximum} {maximum}Grad {maximum}GradGrad",
            lambda x: squared(getattr(ec.nn, f"max_pool{rank}d")(x, size, strides, padding)),
            lambda x: squared(window.maximum(x)).astype(x.dtype),
            (Draw(shape),),
            ORDERED,
        ),
        Row(
            f"{average} {average}Grad",
            lambda x: getattr(ec.nn, f"avg_pool{rank}d")(x, size, strides, padding),
            window.average,
            (Draw(shape),),
            FLOATING,
        ),
    ]


def first(x):
    return np.moveaxis(x, -1, 1)


def last(x):
    return np.moveaxis(x, 1, -1)


def squared(y):
    """Gives a maximum's second derivative something to carry."""
    return y * y


def conv2d(shape=(1, 4, 4, 2), filter_shape=(3, 3, 2, 2), strides=1, padding="SAME", **more):
    return lambda: ec.nn.conv2d(ec.ones(shape), ec.ones(filter_shape), strides, padding, **more)


def refused(*cases):
    return tuple((call, InvalidArgumentError, pattern) for call, pattern in cases)


CONV_ERRORS = refused(
    (conv2d(shape=(4, 4, 2)), r"rank of at least 4.*\(4, 4, 2\) \[Op:Conv2D\]"),
    (conv2d(filter_shape=(3, 2, 2)), r"filter needs a rank of 4.*\(3, 2, 2\)"),
    (conv2d(filter_shape=(3, 3, 3, 2)), r"has 2 channels.*takes 3"),
    (conv2d(filter_shape=(3, 3, 0, 2)), r"has 2 channels.*takes 0"),
    (conv2d(filter_shape=(3, 3, 1, 3)), r"3 output channels.*2 groups"),
    (conv2d(filter_shape=(0, 3, 2, 2)), r"\(0, 3, 2, 2\) is empty"),
    (conv2d(filter_shape=(5, 3, 2, 2), padding="VALID"), r"spans 5.*axis 1.*only 4"),
    (conv2d(strides=0), r"strides must lie between 1 and .*\[1, 0, 0, 1\] \[Op:Conv2D\]"),
    (conv2d(strides=2**31), r"strides must lie between"),
    (conv2d(strides=[1, 1, 1]), r"strides needs 1, 2 or 4 entries.*\[Op:Conv2D\]"),
    (conv2d(strides=[2, 1, 1, 1]), r"1 on the batch and channel axes"),
    (conv2d(strides=1.5), r"'strides' must be of type list\(int\)"),
    (conv2d(dilations=2**31 - 1), r"window of 3 with dilation 2147483647"),
    (conv2d(padding="same"), r"'padding' cannot be 'same'.*'SAME'"),
    (conv2d(padding="EXPLICIT"), r"explicit_paddings needs 8 entries"),
    (conv2d(padding=1), r"pairs, not 1 \[Op:Conv2D\]"),
    (conv2d(padding=[[0, 0], [1, -1], [0, 0], [0, 0]]), r"padding after.*\[0, -1, 0, 0\]"),
    (conv2d(padding=[[1, 0], [0, 0], [0, 0], [0, 0]]), r"0 on the batch and channel axes"),
    (conv2d(data_format="NCW"), r"'data_format' cannot be 'NCW'"),
    (
        lambda: ec.nn.conv2d_transpose(ec.ones((1, 4, 4, 2)), ec.ones((2, 2, 3, 2)), (1, 9, 8, 3), 2),
        r"shape \(1, 4, 4, 2\).*call for \(1, 5, 4, 2\) \[Op:Conv2DBackpropInput\]",
    ),
    (lambda: ec.nn.conv2d_transpose(ec.ones((1, 4, 4, 2)), ec.ones((2, 2, 3, 2)), (1, -8, 8, 3), 2), r"negative size"),
    (lambda: ec.nn.depthwise_conv2d(ec.ones((1, 4, 4, 4)), ec.ones((2, 2, 2, 1)), 1, "SAME"), r"4 channels.*takes 2"),
)
POOL_ERRORS = refused(
    (lambda: ec.nn.max_pool(ec.ones((4, 4)), 2, 2, "SAME"), r"rank of 3, 4 or 5.*\(4, 4\) \[Op:MaxPool\]"),
    (lambda: ec.nn.avg_pool2d(ec.ones((1, 1, 4, 4, 1)), 2, 2, "SAME"), r"rank of 4.*\[Op:AvgPool\]"),
    (lambda: ec.nn.max_pool2d(ec.ones((1, 4, 4, 2)), 0, 1, "SAME"), r"ksize must lie between"),
    (lambda: ec.nn.max_pool2d(ec.ones((1, 4, 4, 2)), [1, 1, 1, 2], 1, "SAME"), r"batch and channel axes"),
    (lambda: ec.nn.max_pool1d(ec.ones((1, 4, 2)), 5, 1, "VALID"), r"spans 5.*\[Op:MaxPool1D\]"),
    (lambda: ec.nn.pool(ec.ones((1, 4, 2)), 2, "SUM"), r"'MAX' or 'AVG', not 'SUM'"),
    (lambda: ec.nn.dilation2d(ec.ones((1, 4, 4, 2)), ec.ones((2, 2, 1)), 1, "SAME"), r"takes 1 \[Op:Dilation2D\]"),
    (
        lambda: ec.execute(
            "MaxPool1DGrad",
            *[ec.ones((1, n, 1)) for n in (4, 2, 3)],
            ksize=[1, 2, 1],
            strides=[1, 2, 1],
            padding="SAME",
        ),
        r"shape \(1, 3, 1\).*call for \(1, 2, 1\)",
    ),
)

ROWS = [
    conv_row(conv_ops("Conv1D"), ec.nn.conv1d, (2, 7, 2), (3, 2, 3), 2, "SAME"),
    conv_row(conv_ops("Conv2D"), ec.nn.conv2d, (2, 5, 4, 2), (3, 2, 2, 3), (2, 1), "SAME", errors=CONV_ERRORS),
    conv_row("Conv2D", ec.nn.conv2d, (1, 5, 4, 4), (2, 2, 2, 6), 2, [(2, 0), (1, 3)], (3, 2), label="groups"),
    conv_row(conv_ops("Conv3D", "V2"), ec.nn.conv3d, (1, 3, 4, 3, 2), (2, 2, 1, 2, 2), (1, 2, 1), "VALID"),
    transpose_row("Conv1DBackpropInput", ec.nn.conv1d_transpose, (2, 7, 2), (3, 2, 3), 3),
    transpose_row("Conv2DBackpropInput", ec.nn.conv2d_transpose, (2, 5, 4, 2), (3, 3, 2, 3), 2),
    transpose_row("Conv3DBackpropInputV2", ec.nn.conv3d_transpose, (1, 3, 4, 3, 2), (2, 2, 2, 2, 1), 2),
    Row(
        "Conv2D",
        lambda x, f: ec.nn.conv2d(x, f, [1, 1, 2, 1], [[0, 0], [0, 0], [1, 0], [0, 2]], "NCHW"),
        lambda x, f: first(Window((2, 5, 4, 3), (2, 3), (2, 1), [(1, 0), (0, 2)]).convolve(last(x), f)),
        (Draw((2, 3, 5, 4)), Draw((2, 3, 3, 2))),
        FLOATING,
        label="channels_first",
    ),
    Row(
        "Conv1D",
        lambda x, f: ec.nn.conv1d(x, f, 1, "VALID", "NCW"),
        lambda x, f: first(Window((6, 5, 2), (2,)).convolve(last(x.reshape(6, 2, 5)), f)).reshape(2, 3, 3, 4),
        (Draw((2, 3, 2, 5)), Draw((2, 2, 3))),
        FLOATING,
        label="batch_axes",
    ),
    Row(
        conv_ops("DepthwiseConv2dNative"),
        lambda x, f: ec.nn.depthwise_conv2d(x, f, [1, 1, 1, 1], "SAME", dilations=[2, 1]),
        lambda x, f: Window(x.shape, (2, 3), 1, "SAME", (2, 1)).convolve(x, f.reshape(2, 3, 1, 6)).astype(x.dtype),
        (Draw((2, 4, 4, 3)), Draw((2, 3, 3, 2))),
        CONVOLVED,
    ),
    *pool_rows("1D", 1, (2, 7, 2), (3,), 2, [(2, 1)]),
    *pool_rows("", 2, (2, 5, 4, 2), (3, 2), (2, 1), "SAME"),
    *pool_rows("3D", 3, (1, 3, 4, 3, 2), (2, 2, 2), (1, 2, 1), "VALID"),
    Row(
        "MaxPool AvgPool",
        lambda x: [pool(x, 2, [2, 1], "SAME", "NCHW") for pool in (ec.nn.max_pool, ec.nn.avg_pool)],
        lambda x: [
            first(f(Window((2, 5, 4, 3), (2, 2), (2, 1), "SAME"), last(x))) for f in (Window.maximum, Window.average)
        ],
        (Draw((2, 3, 5, 4)),),
        FLOATING,
        errors=POOL_ERRORS,
        label="channels_first",
    ),
    Row(
        "MaxPool1D AvgPool1D",
        lambda x: [ec.nn.pool(x, [3], kind, padding="SAME", dilations=[2]) for kind in ("MAX", "AVG")],
        lambda x: [f(Window(x.shape, (3,), 1, "SAME", 2), x) for f in (Window.maximum, Window.average)],
        (Draw((2, 7, 2)),),
        FLOATING,
        label="dilated",
    ),
    Row(
        "Dilation2D Dilation2DBackpropInput Dilation2DBackpropInputGrad"
        " Dilation2DBackpropFilter Dilation2DBackpropFilterGrad",
        lambda x, f: squared(ec.nn.dilation2d(x, f, [1, 2, 1, 1], "SAME", "NHWC", [1, 1, 2, 1])),
        lambda x, f: (Window(x.shape, (2, 3), (2, 1), "SAME", (1, 2)).maximum(x, f) ** 2).astype(x.dtype),
        (Draw((2, 5, 4, 2)), Draw((2, 3, 2))),
        ORDERED,
    ),
    Row(
        "Dilation2D",
        lambda x, f: ec.nn.dilation2d(x, f, 1, "VALID", "NCHW"),
        lambda x, f: first(Window((2, 4, 3, 3), (2, 2)).maximum(last(x), f)),
        (Draw((2, 3, 4, 3)), Draw((2, 2, 3))),
        FLOATING,
        label="channels_first",
    ),
]
