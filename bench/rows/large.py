"""Large tensors, where the time is in the kernels."""

from bench.row import EAGER, TF_API, Row, Timed, normal
from bench.rows.gradients import mlp_row

elementwise = Row("elementwise_4m", "eager", lambda rng: {"x": normal(rng, 2**22)}, EAGER, 1)
elementwise.expression("xp.tanh(x * 2 + 1) * x", "eagercy", "numpy", *EAGER)

matmul = Row(
    "matmul_100x784", "eager", lambda rng: {"a": normal(rng, 100, 784), "b": normal(rng, 784, 100)}, EAGER, 0.8
)
matmul.expression("a @ b", "eagercy", "numpy", *EAGER)

softmax = Row("softmax_1k", "eager", lambda rng: {"x": normal(rng, 1024, 1024)}, EAGER, 1)
softmax.expression("xp.nn.softmax(x)", *TF_API)
softmax.expression("xp.softmax(x, -1)", "torch")


@softmax.case("jax")
def _(jax, x):
    return lambda: jax.nn.softmax(x)


@softmax.case("autograd")
def _(autograd, x):
    xp = autograd.numpy

    def run():
        e = xp.exp(x - xp.max(x, axis=-1, keepdims=True))
        return e / xp.sum(e, axis=-1, keepdims=True)

    return run


def conv_inputs(rng):
    return {"x": normal(rng, 32, 28, 28, 16), "k": normal(rng, 3, 3, 16, 32), "g": normal(rng, 32, 28, 28, 32)}


conv_grad = Row("conv_grad", "eager", conv_inputs, EAGER, 0.5)


@conv_grad.case(*TF_API)
def _(ec, x, k, g):
    def run():
        with ec.GradientTape() as tape:
            tape.watch([x, k])
            y = ec.nn.conv2d(x, k, strides=1, padding="SAME")
        return tape.gradient(y, [x, k], output_gradients=g)

    return run


def torch_images(images):
    """View NHWC data as NCHW, which is PyTorch's `channels_last` format: the faster of its two on a CPU."""
    return images.permute(0, 3, 1, 2)


def torch_filters(torch, filters):
    return filters.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)


@conv_grad.case("torch")
def _(torch, x, k, g):
    x, k, g = torch_images(x).requires_grad_(), torch_filters(torch, k).requires_grad_(), torch_images(g)

    def run():
        return torch.autograd.grad(torch.nn.functional.conv2d(x, k, padding=1), (x, k), g)

    return Timed("run()", {"run": run}, lambda grads: (grads[0].permute(0, 2, 3, 1), grads[1].permute(2, 3, 1, 0)))


def jax_conv(jax, x, k):
    return jax.lax.conv_general_dilated(x, k, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))


@conv_grad.case("jax")
def _(jax, x, k, g):
    return lambda: jax.vjp(lambda x, k: jax_conv(jax, x, k), x, k)[1](g)


ROWS = [elementwise, matmul, softmax, mlp_row("mlp_large", 1, 256, 784, 512, 10), conv_grad]
