"""What the loops share. eagercy runs each eagerly, traced and compiled, and the last is set against `jax.jit`."""

from collections.abc import Callable
from functools import partial

from bench.row import Row


def loop_row(name: str, inputs: Callable, bar: float, tolerance: float = 1e-4) -> Row:
    return Row(name, "loops", inputs, ("jax.jit",), bar, subject="compiled", tolerance=tolerance, compiles=True)


def eager_and_traced(row: Row) -> Callable[[Callable], Callable]:
    """Decorate `program(ec, **inputs)`, to make it all of eagercy's cases."""

    def register(program: Callable) -> Callable:
        @row.case("eagercy")
        def _(ec, **inputs):
            return partial(program, ec, **inputs)

        def traced(jit_compile, ec, **inputs):
            def run(*values):
                return program(ec, **dict(zip(inputs, values, strict=True)))

            return partial(ec.function(run, jit_compile=jit_compile), *inputs.values())

        row.case("traced", library="eagercy")(partial(traced, None))
        row.case("compiled", library="eagercy")(partial(traced, True))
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
