"""One op on a tiny tensor, where nearly all of the time is overhead."""

import numpy as np

from bench.row import EAGER, TF_API, Row, Timed, normal

EVERYONE = ("eagercy", "numpy", *EAGER)


def against_numpy(name, bar, inputs=lambda rng: {"v": normal(rng, 4)}):
    return Row(name, "eager", inputs, rivals=("numpy",), bar=bar)


create_list = against_numpy("create_list", 2, lambda rng: {})
create_list.expression("xp.constant([[3.0]])", *TF_API)
create_list.expression("xp.array([[3.0]], xp.float32)", "numpy")
create_list.expression("xp.tensor([[3.0]])", "torch")
create_list.expression("xp.array([[3.0]])", "jax")

create_array = against_numpy("create_array", 1, lambda rng: {})


def copy_with(function):
    return lambda module: Timed(f"module.{function}(a)", {"module": module, "a": np.array([[3.0]], np.float32)})


create_array.case(*TF_API)(copy_with("constant"))
create_array.case("numpy")(copy_with("array"))
create_array.case("torch")(copy_with("tensor"))
create_array.case("jax")(copy_with("numpy.array"))

add = against_numpy("add", 3)
add.expression("v + v", *EVERYONE)

mul_scalar = against_numpy("mul_scalar", 3)
mul_scalar.expression("v * 2.0", *EVERYONE)

exp = against_numpy("exp", 2)
exp.expression("xp.exp(v)", *EVERYONE)

variable_add = against_numpy("variable_add", 2, lambda rng: {"w": normal(rng, 4), "v": normal(rng, 4)})
variable_add.expression("w + v", "numpy", "jax", "autograd")


@variable_add.case(*TF_API)
def _(ec, w, v):
    return Timed("w + v", {"w": ec.Variable(w), "v": v})


@variable_add.case("torch")
def _(torch, w, v):
    # Like a variable outside a tape, this parameter records nothing.
    return Timed("w + v", {"w": torch.nn.Parameter(w, requires_grad=False), "v": v})


total = against_numpy("sum", 5)
total.expression("xp.reduce_sum(v)", *TF_API)
total.expression("v.sum()", "numpy", "torch", "jax", "autograd")

sum_method = against_numpy("sum_method", 5)
sum_method.expression("v.sum()", "eagercy", "numpy")

np_sum = against_numpy("np_sum", 1)
np_sum.case("eagercy", "numpy")(lambda module, v: Timed("np.sum(v)", {"np": np, "v": v}))

matmul = against_numpy("matmul_2x2", 5, lambda rng: {"m": normal(rng, 2, 2)})
matmul.expression("m @ m", *EVERYONE)

ROWS = [create_list, create_array, add, mul_scalar, exp, variable_add, total, sum_method, np_sum, matmul]
