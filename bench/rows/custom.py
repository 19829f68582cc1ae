"""Ops written in Python, beside `torch.autograd.Function`."""

from bench.row import TF_API, Row, Timed, uniform


def against_torch(name):
    # Ten squarings raise an input to the power 1024, so it has to be close to 1.
    return Row(name, "eager", lambda rng: {"x": uniform(rng, 4, low=0.999, high=1.001)}, ("torch",), 10, tolerance=1e-3)


py_func, py_func_grad, custom_grad = ROWS = [against_torch(name) for name in ("py_func", "py_func_grad", "custom_grad")]


def square(x):
    return x * x


def torch_square(torch):
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, g):
            (x,) = ctx.saved_tensors
            return 2.0 * x * g

    return Square


@py_func.case(*TF_API)
def _(ec, x):
    return Timed("ec.py_function(square, [x], ec.float32)", {"ec": ec, "square": square, "x": x})


@py_func.case("torch")
def _(torch, x):
    return Timed("Square.apply(x)", {"Square": torch_square(torch), "x": x})


@py_func_grad.case(*TF_API)
def _(ec, x):
    def run():
        with ec.GradientTape() as tape:
            tape.watch(x)
            y = x
            for _ in range(10):
                y = ec.py_function(square, [y], ec.float32)
            loss = ec.reduce_sum(y)
        return tape.gradient(loss, x)

    return run


@custom_grad.case(*TF_API)
def _(ec, x):
    @ec.custom_gradient
    def custom_square(x):
        return x * x, lambda g: 2.0 * x * g

    def run():
        with ec.GradientTape() as tape:
            tape.watch(x)
            y = x
            for _ in range(10):
                y = custom_square(y)
            loss = ec.reduce_sum(y)
        return tape.gradient(loss, x)

    return run


@py_func_grad.case("torch")
@custom_grad.case("torch")
def _(torch, x):
    apply = torch_square(torch).apply
    x.requires_grad_()

    def run():
        y = x
        for _ in range(10):
            y = apply(y)
        return torch.autograd.grad(y.sum(), x)

    return run
