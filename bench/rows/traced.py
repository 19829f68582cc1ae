"""Traced functions, once tracing and compiling are done, and what those cost."""

from bench.row import TRACERS, Row, Timed, normal
from bench.rows.gradients import rnn, rnn_inputs, taped_rnn_grad
from bench.rows.large import elementwise

FUNCTION = ("eagercy", "tf.function")


def call(f, **arguments):
    return Timed(f"f({', '.join(arguments)})", {"f": f, **arguments})


fn_call = Row("fn_call", "traced", lambda rng: {"a": normal(rng, 2, 2), "b": normal(rng, 2, 2)}, tuple(TRACERS), 10)


@fn_call.case(*FUNCTION)
def _(ec, a, b):
    return call(ec.function(lambda a, b: a @ b), a=a, b=b)


@fn_call.case("jax.jit")
def _(jax, a, b):
    return call(jax.jit(lambda a, b: a @ b), a=a, b=b)


fn_rnn_grad = Row("fn_rnn_grad", "traced", rnn_inputs, tuple(TRACERS), 0.5)


@fn_rnn_grad.case(*FUNCTION)
def _(ec, w, h, b):
    return call(ec.function(lambda w, h, b: taped_rnn_grad(ec, w, h, b)), w=w, h=h, b=b)


@fn_rnn_grad.case("jax.jit")
def _(jax, w, h, b):
    return call(jax.jit(jax.grad(lambda w, h, b: rnn(jax.numpy, w, h, b).sum())), w=w, h=h, b=b)


@fn_rnn_grad.case("jax.jit+scan")
def _(jax, w, h, b):
    def loss(w, h, b):
        return jax.lax.scan(lambda h, _: (jax.numpy.tanh(h @ w + b), None), h, length=100)[0].sum()

    return call(jax.jit(jax.grad(loss)), w=w, h=h, b=b)


fn_fused = Row("fn_fused_4m", "traced", elementwise.inputs, tuple(TRACERS), 0.8)


@fn_fused.case(*FUNCTION)
def _(ec, x):
    return call(ec.function(lambda x: ec.tanh(x * 2 + 1) * x), x=x)


fn_fused_compiled = Row("fn_fused_4m_compiled", "traced", elementwise.inputs, tuple(TRACERS), 1)


@fn_fused_compiled.case(*FUNCTION)
def _(ec, x):
    return call(ec.function(lambda x: ec.tanh(x * 2 + 1) * x, jit_compile=True), x=x)


@fn_fused.case("jax.jit")
@fn_fused_compiled.case("jax.jit")
def _(jax, x):
    return call(jax.jit(lambda x: jax.numpy.tanh(x * 2 + 1) * x), x=x)


# A new function's first call: 100 ops and their gradients are traced, planned and run.
fn_trace = Row(
    "fn_trace_100", "traced", lambda rng: {"x": normal(rng, 4), "v": normal(rng, 4, scale=0.5)}, tuple(TRACERS)
)


def chain(x, v):
    y = x
    for _ in range(50):
        y = y * v + x
    return y


@fn_trace.case(*FUNCTION)
def _(ec, x, v):
    def gradients(x, v):
        with ec.GradientTape() as tape:
            tape.watch([x, v])
            y = chain(x, v)
        return tape.gradient(y, [x, v])

    return lambda: ec.function(gradients)(x, v)


@fn_trace.case("jax.jit")
def _(jax, x, v):
    return lambda: jax.jit(jax.grad(lambda x, v: chain(x, v).sum(), (0, 1)))(x, v)


ROWS = [fn_call, fn_rnn_grad, fn_fused, fn_fused_compiled, fn_trace]
