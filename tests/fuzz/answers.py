"""Calls in which a rule, a body or a seed gradient answers with something else than was due."""

import numpy as np

import eagercy as ec
from tests.fuzz import values
from tests.fuzz.calls import Call


def gradient(function, x, seed=None):
    with ec.GradientTape() as tape:
        tape.watch(x)
        # The ops on either side have kernels that trust what they are handed.
        y = function(ec.gather(ec.tanh(x), [1, 0])) * x
    return tape.gradient(y, x, seed)


def tangent(function, x, direction):
    with ec.autodiff.ForwardAccumulator(x, direction) as accumulator:
        y = ec.tanh(function(x * x))
    return accumulator.jvp(y)


def custom_gradient(answer):
    return ec.custom_gradient(lambda x: (x * 2, lambda g: answer))


def recorded(answer):
    def function(x):
        y = ec.stop_gradient(x)
        ec.record_operation("Fuzzed", [y], [x], lambda g: [answer])
        return y

    return function


def custom_op(answer, numpy):
    op = ec.custom_op(lambda x: x * 2, name="Fuzzed", numpy=numpy)
    op.defgrad(numpy=numpy)(lambda g, out, x: answer)
    op.defjvp(lambda tangents, out, x: answer)
    return op


def loop(x, answer, **options):
    return ec.while_loop(lambda i, x: i < 2, lambda i, x: (i + 1, answer), (0, x), **options)[1]


def batching_op(answer):
    op = ec.custom_op(lambda x: x * 2, name="Fuzzed", numpy=True, infer=lambda x: x)
    op.defvmap(lambda in_axes, x: answer)
    return op


def saving_op(answer):
    op = ec.custom_op(lambda x: answer, name="Fuzzed", numpy=True, saves=True, infer=lambda x: x)
    op.defgrad(lambda g, out, x, *, saved: g)
    return op


def sequence(x):
    return ec.TensorArray(x.dtype, 2, element_shape=[3], clear_after_read=False).unstack(x)


def numpy_model(x, answer):
    y = np.zeros((2, 3))
    y[0] = x[1]
    y[1:] += answer
    return y * x


def branching(x, answer):
    y = x
    if x[0, 0] > 0:
        y = answer
    return y * x


def assigned(x, answer, method):
    variable = ec.Variable(x)
    getattr(variable, method)(answer)
    return variable.read_value()


def stepped(x, answer, optimizer):
    variable = ec.Variable(x)
    optimizer.apply_gradients([(answer, variable)])
    return variable.read_value()


# Each takes a matrix, and a value that stands where one like it is due.
USES = {
    "output_gradients": lambda x, a: gradient(ec.sin, x, a),
    "tangents": lambda x, a: tangent(ec.sin, x, a),
    "vjp": lambda x, a: ec.vjp(ec.sin, x)[1](a),
    "jvp": lambda x, a: ec.jvp(ec.sin, [x], [a]),
    "custom_gradient": lambda x, a: gradient(custom_gradient(a), x),
    "custom_gradient forward": lambda x, a: tangent(custom_gradient(a), x, x),
    "custom_gradient result": lambda x, a: gradient(ec.custom_gradient(lambda x: (a, lambda *g: g[0])), x),
    "record_operation": lambda x, a: gradient(recorded(a), x),
    "defgrad": lambda x, a: gradient(custom_op(a, False), x),
    "defgrad on arrays": lambda x, a: gradient(custom_op(a, True), x),
    "defjvp": lambda x, a: tangent(custom_op(a, True), x, x),
    "custom_op result": lambda x, a: ec.custom_op(lambda x: a, name="Fuzzed", numpy=True)(x) * x,
    "custom_op infer": lambda x, a: ec.tanh(ec.custom_op(lambda x: a, name="Fuzzed", infer=lambda x: x)(x) * x + x),
    "numpy_func spec": lambda x, a: ec.tanh(ec.numpy_func(lambda x: a, [x], ec.TensorSpec(x.shape, x.dtype)) * x + x),
    "py_func": lambda x, a: gradient(lambda x: ec.py_func(lambda x: a, [x], x.dtype), x),
    "numpy_func": lambda x, a: ec.numpy_func(lambda x: a, [x], [x.dtype])[0] * x,
    "cond branch": lambda x, a: gradient(lambda x: ec.cond(x[0, 0] > 2, lambda: x, lambda: a), x),
    "cond predicate": lambda x, a: ec.cond(a, lambda: x, lambda: -x),
    "while_loop body": lambda x, a: gradient(lambda x: loop(x, a), x),
    "while_loop limit": lambda x, a: loop(x, x, maximum_iterations=a),
    "scan body": lambda x, a: gradient(lambda x: ec.scan(lambda total, row: a, x, x), x),
    "scan initializer": lambda x, a: ec.scan(lambda total, row: total * row, x, a),
    "map_fn body": lambda x, a: ec.map_fn(lambda row: a, x),
    "foldl body": lambda x, a: gradient(lambda x: ec.foldl(lambda total, row: a, x, x), x),
    "foldr initializer": lambda x, a: ec.foldr(lambda total, row: total * row, x, a),
    "TensorArray write": lambda x, a: sequence(x).write(0, a).stack() * x,
    "TensorArray index": lambda x, a: sequence(x).write(a, x[0]).gather(a) * x,
    "vmap result": lambda x, a: ec.vmap(lambda row: a)(x),
    "vmap argument": lambda x, a: ec.vmap(lambda row, other: row * other)(x, a),
    "vmap axes": lambda x, a: ec.vmap(ec.sin, *([a], [0, a])[x.dtype == ec.float32])(x),
    "defvmap": lambda x, a: ec.tanh(ec.vmap(batching_op(a))(x) * x),
    "saves": lambda x, a: gradient(saving_op(a), x),
    "custom_root": lambda x, a: ec.custom_root(lambda y: y * y - x, x, lambda f, guess: a) * x,
    "custom_linear_solve": lambda x, a: ec.custom_linear_solve(lambda y: 2 * y, x, lambda matvec, b: a) * x,
    "odeint slope": lambda x, a: ec.odeint(lambda y, t: a, x, [0.0, 0.1], mxstep=3),
    "odeint times": lambda x, a: ec.odeint(lambda y, t: -y, x, a, mxstep=3),
    "differentiable": lambda x, a: gradient(lambda x: ec.differentiable(numpy_model)(x, a), x),
    "autograph": lambda x, a: ec.function(lambda x: branching(x, a), autograph=True)(x),
    "input_signature": lambda x, a: ec.function(lambda y: y * x + 1, [ec.TensorSpec([None, 3], x.dtype)])(a),
    "concrete function": lambda x, a: ec.function(lambda y: y * x + 1).get_concrete_function(x)(a),
    "assign": lambda x, a: assigned(x, a, "assign"),
    "assign_add": lambda x, a: assigned(x, a, "assign_add"),
    "scatter_add": lambda x, a: assigned(x, a, "scatter_add"),
    "scatter_update": lambda x, a: assigned(x, a, "scatter_update"),
    "SGD": lambda x, a: stepped(x, a, ec.optimizers.SGD(0.1)),
    "Adam": lambda x, a: stepped(x, a, ec.optimizers.Adam(0.1)),
}


def answer(rng):
    name = rng.choice(list(USES))
    x = ec.constant(values.array(rng, (2, 3), np.dtype(rng.choice("dddfe"))))
    given = values.slices(rng) if rng.random() < 0.3 else rng.choice((values.anything(rng), values.changed(rng, x)))
    traced, compiles = rng.random() < 0.3, rng.random() < 0.05

    def use(x, given):
        return ec.function(lambda x: USES[name](x, given), jit_compile=compiles)(x) if traced else USES[name](x, given)

    return Call(f"{name}{', traced' * traced}", use, [x, given])
