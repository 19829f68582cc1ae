"""What the loops share. eagercy runs each eagerly and traced, and the traced time is set against `jax.jit`'s."""

from collections.abc import Callable
from functools import partial

from bench.row import Row


def loop_row(name: str, inputs: Callable, tolerance: float = 1e-4) -> Row:
    return Row(name, "loops", inputs, ("jax.jit",), subject="traced", tolerance=tolerance)


def eager_and_traced(row: Row) -> Callable[[Callable], Callable]:
    """Decorate `program(ec, **inputs)`, to make it both of eagercy's cases."""

    def register(program: Callable) -> Callable:
        @row.case("eagercy")
        def _(ec, **inputs):
            return partial(program, ec, **inputs)

        @row.case("traced", library="eagercy")
        def _(ec, **inputs):
            names = list(inputs)
            traced = ec.function(lambda *values: program(ec, **dict(zip(names, values, strict=True))))
            return partial(traced, *inputs.values())

        return program

    return register


def value_and_gradient(ec, loss, params, *data):
    with ec.GradientTape() as tape:
        tape.watch(params)
        value = loss(params, *data)
    return value, tape.gradient(value, params)


def jitted_gradient(jax, loss, params, *data):
    return partial(jax.jit(jax.value_and_grad(loss)), params, *data)


def jax_fold(jax):
    """Return `lax.scan` with the arguments and the result of `foldl`."""
    return lambda step, rows, state: jax.lax.scan(lambda state, row: (step(state, row), None), state, rows)[0]
