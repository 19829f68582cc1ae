"""Edge cases of convolutions and pools. Their values, gradients and errors are in table/windows.py."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, signal

import eagercy as ec

HUGE = 2**31 - 1


def with_gradients(function, *values):
    xs = [ec.constant(value) for value in values]
    with ec.GradientTape() as tape:
        tape.watch(xs)
        y = function(*xs)
    return [each.numpy() for each in (y, *tape.gradient(y, xs))]


def test_agreement_with_scipy():
    rng = np.random.default_rng(0)
    x, f = rng.normal(size=(9, 8)), rng.normal(size=(3, 5))
    image = x[None, ..., None]
    assert_allclose(
        ec.nn.conv2d(image, f[..., None, None], 1, "SAME").numpy()[0, ..., 0], signal.correlate(x, f, "same")
    )
    dilated = ndimage.grey_dilation(x, structure=f[::-1, ::-1], mode="constant", cval=-np.inf)
    assert_allclose(ec.nn.dilation2d(image, f[..., None], 1, "SAME").numpy()[0, ..., 0], dilated)


def test_same_padding_puts_the_odd_pixel_last():
    assert ec.nn.avg_pool1d([[[1.0], [3.0], [7.0]]], 2, 1, "SAME").numpy().ravel().tolist() == [2, 5, 7]


@pytest.mark.parametrize("data_format", ["NHWC", "NCHW"])
@pytest.mark.parametrize("empty", range(5))
def test_empty_sizes(empty, data_format):
    batch, height, width, depth, out = (0 if i == empty else 2 for i in range(5))

    def shape(channels):
        return (batch, height, width, channels) if data_format == "NHWC" else (batch, channels, height, width)

    x, f = np.ones(shape(depth)), np.ones((2, 2, depth, out))
    for function, channels in [(ec.nn.conv2d, out), (ec.nn.depthwise_conv2d, depth * out)]:
        results = with_gradients(lambda x, f, function=function: function(x, f, 1, "SAME", data_format), x, f)
        for result, expected in zip(results, [shape(channels), x.shape, f.shape], strict=True):
            assert_array_equal(result, np.zeros(expected), strict=True)
    for pool in (ec.nn.max_pool, ec.nn.avg_pool):
        y, dx = with_gradients(lambda x, pool=pool: pool(x, 2, 1, "SAME", data_format), x)
        assert y.shape == dx.shape == x.shape


def test_an_empty_batch_of_vast_images_costs_nothing():
    y, dx, df = with_gradients(lambda x, f: ec.nn.conv1d(x, f, 1, "SAME"), np.ones((0, 2**50, 1)), np.ones((3, 1, 1)))
    assert y.shape == dx.shape == (0, 2**50, 1)
    assert df.ravel().tolist() == [0, 0, 0]


def test_vast_windows_strides_and_padding():
    x = np.arange(8.0).reshape(1, 2, 2, 2, 1)
    y, dx = with_gradients(lambda x: ec.nn.avg_pool3d(x, HUGE, 1, "SAME"), x)
    assert_array_equal(y, np.full(x.shape, 3.5))
    assert_array_equal(dx, np.ones(x.shape))
    assert ec.nn.max_pool3d(x, HUGE, HUGE, "SAME").numpy().ravel().tolist() == [7]
    y, dx, df = with_gradients(
        lambda x, f: ec.nn.conv3d(x, f, HUGE, [(HUGE, HUGE)] * 3), x + 3, np.full((1, 1, 1, 1, 1), 2.0)
    )
    assert (y.shape, y[0, 1, 1, 1, 0], y.sum(), dx.flat[0], dx.sum(), df.item()) == ((1, 3, 3, 3, 1), 6, 6, 2, 2, 3)
    with pytest.raises(MemoryError, match=r"too large.*\[Op:Conv3D\]"):
        ec.nn.conv3d(x, np.ones((1, 1, 1, 1, 1)), 1, [(HUGE, HUGE)] * 3)


def test_the_gradient_of_long_strided_windows():
    _, dx = with_gradients(lambda x: ec.nn.avg_pool1d(x, 2**18, 2**18, "VALID"), np.ones((1, 2**19, 1)))
    assert_array_equal(dx, 2.0**-18)


def test_the_first_maximum_or_nan_gets_the_gradient():
    x = np.array([5, 5, 1, np.nan, np.nan, 9, -np.inf, -np.inf]).reshape(1, 8, 1)
    y, dx = with_gradients(lambda x: ec.nn.max_pool1d(x, 2, 2, "VALID"), x)
    assert_array_equal(y.ravel(), [5, np.nan, np.nan, -np.inf])
    assert dx.ravel().tolist() == [1, 0, 0, 1, 1, 0, 1, 0]


def test_a_window_of_padding_alone():
    for pool, nothing in [(ec.nn.max_pool1d, -np.inf), (ec.nn.avg_pool1d, 0)]:
        y, dx = with_gradients(lambda x, pool=pool: pool(x, 1, 1, [(1, 0)]), [[[4.0]]])
        assert (y.ravel().tolist(), dx.item()) == ([nothing, 4], 1)


def test_half_precision_sums_in_float32():
    x = ec.ones((1, 4096, 1), "float16")
    assert ec.nn.conv1d(x, ec.ones((4096, 1, 1), "float16"), 1, "VALID").numpy().item() == 4096
    assert ec.nn.avg_pool1d(x, 4096, 1, "VALID").numpy().item() == 1


def test_short_forms_of_attributes():
    x, f = ec.ones((1, 6, 6, 1)), ec.ones((2, 2, 1, 1))
    for strides in (2, [2], (2, 2), [1, 2, 2, 1], np.int64(2), np.array([2, 2]), ec.constant(2)):
        assert ec.nn.conv2d(x, f, strides, "VALID").shape == (1, 3, 3, 1)
    for padding in ([[1, 2]], [[1, 2], [1, 2]], np.array([[0, 0], [1, 2], [1, 2], [0, 0]])):
        assert ec.nn.conv2d(x, f, None, padding).shape == (1, 8, 8, 1)
    assert ec.nn.conv2d_transpose(x, f, [ec.shape(x).numpy()[0], ec.constant(12), 12, 1], 2).shape == (1, 12, 12, 1)
