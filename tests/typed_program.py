"""What a type checker must see in a user's program. `make typecheck` checks this file, and nothing runs it."""

from typing import assert_type

import numpy as np
import numpy.typing as npt

import eagercy as ec


def loss(w: ec.Tensor, scale: float) -> ec.Tensor:
    return scale * ec.reduce_sum(w)


def in_numpy(p: npt.NDArray[np.float64]) -> float:
    return float(p.sum())


x = ec.ones([2])
assert_type(ec.grad(loss)(x, 2.0), ec.Tensor)
assert_type(ec.grad(loss)(1.0, scale=2.0), ec.Tensor)
assert_type(ec.grad(ec.grad(loss))(1.0, 2.0), ec.Tensor)
assert_type(ec.value_and_grad(loss)(x, 2.0), tuple[ec.Tensor, ec.Tensor])
ec.grad(loss)(x, "two")  # type: ignore[call-overload]
ec.grad(loss)({"w": x}, 2.0)["w"].no_claim_is_made
_, aux = ec.grad(loss, has_aux=True)(x, 2.0)

assert_type(ec.vmap(loss)(x, 2.0), ec.Tensor)
assert_type(ec.vmap(ec.grad(loss), in_axes=(0, None))(np.ones(2), 2.0), ec.Tensor)

assert_type(ec.differentiable(in_numpy)(x), ec.Tensor)
assert_type(ec.function(ec.grad(ec.differentiable(in_numpy)), jit_compile=True)(x), ec.Tensor)

assert_type(ec.function(loss)(np.ones(2), 2.0), ec.Tensor)
assert_type(ec.function(loss).trace_count, int)


class Model:
    @ec.function(jit_compile=True)
    def step(self, x: ec.Tensor) -> tuple[ec.Tensor, ec.Tensor]:
        return x, x


assert_type(Model().step(x), tuple[ec.Tensor, ec.Tensor])


@ec.custom_op(numpy=True)
def double(x: npt.NDArray[np.float64]) -> npt.NDArray[np.float64]:
    return 2 * x


@double.defgrad
def rule(g: ec.Tensor, out: ec.Tensor, x: ec.Tensor) -> ec.Tensor:
    return 2 * g


assert_type(double(x), ec.Tensor)
assert_type(rule(x, x, x), ec.Tensor)
assert_type(ec.custom_op(loss).numeric_grad()(x, 2.0), ec.Tensor)
