"""The steps of `nested_programs`. Each maps two vectors to a third, and may run blocks of further steps.

A step is `step(at, a, b)`. `at.k` is a random integer that picks its variant, `at.block(i, *values)` runs one of its
blocks, which can also use every earlier value, and `at.state` has the program's variables and constants. The rules are
wrong on purpose, so that it shows if one is passed over.
"""

import numpy as np

import eagercy as ec

STEPS = {}  # By name: the function, and how many blocks it runs.


def step(blocks=0):
    def register(function):
        STEPS[function.__name__] = function, blocks
        return function

    return register


def coin(a):
    return ec.sin(7 * ec.reduce_mean(a)) > 0.1


def count(a):
    """A number from 0 to 3 that depends on the data."""
    return ec.cast(1.99 * (1.001 + ec.sin(9 * ec.reduce_mean(a))), "int32")


def table(a, b):
    return ec.stack([a, b, a * b])


def rows(at, a, b):
    """Three rows, or as many as the data say."""
    return table(a, b)[: count(b)] if at.k % 3 == 0 else table(a, b)


def total(matrix):
    """A sum of rows in which their order matters."""
    return ec.reduce_sum(ec.sin(ec.cumsum(matrix)), 0) / 2


@step()
def arithmetic(at, a, b):
    return [lambda: a + b, lambda: a * ec.tanh(b), lambda: ec.exp(-a * a), lambda: a / (2 + ec.sin(b))][at.k % 4]()


@step()
def reduction(at, a, b):
    return ec.nn.softmax(a) + b if at.k % 2 else ec.sin(a * ec.reduce_mean(b))


@step()
def same(at, a, b):
    return [a, ec.identity(a), ec.ones_like(a), ec.reshape(a, [-1])][at.k % 4]


@step()
def stopped(at, a, b):
    return ec.stop_gradient(a) * ec.sin(b) if at.k % 2 else ec.stop_gradient(a)


@step()
def constant(at, a, b):
    return [at.state.constant, ec.sin(a * at.state.constant)][at.k % 2]


@step()
def read(at, a, b):
    state = at.state
    ways = [state.weights.read_value, lambda: ec.sin(a * state.weights), lambda: a * ec.cos(state.counter)]
    return [*ways, lambda: a * state.matrix[count(b)], lambda: ec.gather(state.matrix, count(a))][at.k % 5]()


@step()
def write(at, a, b):
    state = at.state
    if at.k % 4 == 0:
        state.weights.assign(ec.sin(a))
    elif at.k % 4 == 1:
        state.matrix[count(a)].assign(ec.cos(b))
    else:
        state.counter.assign_add(ec.sin(ec.reduce_mean(a)))
    return b * ec.cos(state.counter) if at.k % 8 < 4 else b


@step()
def draw(at, a, b):
    return a * ec.random.uniform(ec.shape(a) if at.k % 2 else [], dtype="float64")


@step()
def read_row(at, a, b):
    matrix, i = table(a, b), count(b) % 3
    ways = [lambda: matrix[i], lambda: ec.gather(matrix, i), lambda: ec.gather_nd(matrix, [i]), lambda: a * b[-1]]
    return [*ways, lambda: ec.gather(a, ec.range(ec.size(a))[::-1])][at.k % 5]()


@step()
def masked(at, a, b):
    return b * ec.sin(ec.reduce_sum(ec.sin(ec.boolean_mask(a, a > 0.1))) / ec.cast(ec.size(a), "float64"))


@step()
def products(at, a, b):
    matrix = ec.sin(table(a, b))
    return total(ec.tanh(ec.matmul(matrix, matrix, transpose_b=True) / ec.cast(ec.size(a), "float64")) @ matrix)


@step()
def write_row(at, a, b):
    update = ec.tensor_scatter_nd_add if at.k % 2 else ec.tensor_scatter_nd_update
    return total(update(table(a, b), [[count(a) % 3]], ec.sin(b)[None]))


@step(2)
def cond(at, a, b):
    return ec.cond(coin(b), lambda: at.block(0, a), lambda: at.block(1, b))


@step(1)
def cond_of_pairs(at, a, b):
    first, second = ec.cond(coin(a), lambda: (at.block(0, a),) * 2, lambda: (b, a))
    return first * ec.cos(second)


@step(1)
def cond_of_sizes(at, a, b):
    return total(ec.cond(coin(a), lambda: table(at.block(0, a), b), lambda: b[None]))


@step(1)
def cond_of_ranks(at, a, b):
    return b * ec.reduce_mean(ec.sin(ec.cond(coin(a), lambda: at.block(0, a), lambda: ec.sin(table(a, b)))))


@step(1)
def cond_of_floats(at, a, b):
    scale = ec.cond(coin(a), lambda: 0.3, (lambda: 0.7) if at.k % 2 else lambda: ec.reduce_mean(b))
    return at.block(0, a * scale)


@step(1)
def while_loop(at, a, b):
    turns, most = [count(b), 2, 0, count(a)][at.k % 4], [None, 1, count(a)][at.k % 3]
    return ec.while_loop(lambda i, x: i < turns, lambda i, x: (i + 1, at.block(0, x)), (0, a), maximum_iterations=most)[
        1
    ]


@step(1)
def while_of_pairs(at, a, b):
    def body(x, y):
        return [lambda: (y, at.block(0, x)), lambda: (at.block(0, y, x), b), lambda: (at.block(0, x), y)][at.k % 3]()

    x, y = ec.while_loop(lambda x, y: coin(x + y) | (at.k % 2 == 0), body, (a, b), maximum_iterations=3)
    return x * ec.cos(y) if at.k % 5 else x


@step(1)
def while_with_busy_test(at, a, b):
    return ec.while_loop(
        lambda i, x: coin(at.block(0, x)), lambda i, x: (i + 1, ec.sin(x + b)), (0, a), maximum_iterations=2
    )[1]


@step(1)
def growing(at, a, b):
    def body(i, matrix):
        return i + 1, ec.concat([ec.sin(matrix), at.block(0, matrix[-1])[None]], 0)

    return total(ec.while_loop(lambda i, _: i < count(b), body, (0, a[None]))[1])


@step(1)
def own_rows(at, a, b):
    def body(i, matrix):
        return i + 1, ec.tensor_scatter_nd_update(matrix, [[i]], at.block(0, matrix[i - 1])[None])

    return total(ec.while_loop(lambda i, _: i < ec.minimum(count(a) + 1, 3), body, (1, table(a, b)))[1])


@step(1)
def float_state(at, a, b):
    def body(i, scale, summed, x):
        return i + 1, scale * 0.9, summed + ec.reduce_mean(x), at.block(0, x * scale)

    _, scale, summed, x = ec.while_loop(lambda i, *_: i <= count(b) // 2, body, (0, 0.7, 0.1, a))
    return x * scale + ec.sin(summed)


@step(1)
def scan(at, a, b):
    first = None if at.k % 5 == 0 else a
    return total(ec.scan(lambda x, row: at.block(0, row, x), rows(at, a, b), first, reverse=at.k % 2 == 0))


@step(1)
def map_fn(at, a, b):
    found = ec.map_fn(lambda row: at.block(0, row), rows(at, a, b))
    return total(ec.reshape(found, [-1, ec.size(a)]))


@step(1)
def fold(at, a, b):
    elements, first = (table(a, b), None) if at.k % 5 == 0 else (rows(at, a, b), a)
    return (ec.foldl if at.k % 2 else ec.foldr)(lambda x, row: at.block(0, x, row), elements, first)


@step(1)
def tensor_array(at, a, b):
    def body(i, array):
        return i + 1, array.write(i, at.block(0, array.read(i - 1)))

    array = ec.TensorArray("float64", 1, dynamic_size=True, clear_after_read=False).write(0, a)
    return total(ec.while_loop(lambda i, _: i <= count(b) // 2 + at.k % 2, body, (1, array))[1].stack())


@step()
def look_up(at, a, b):
    source = at.state.matrix if at.k % 2 else table(a, b)
    return ec.reduce_mean(ec.sin(ec.gather(source, ec.range(1 + count(a) % 3)[::-1]) * b), 0)


@step()
def scan_of_elements(at, a, b):
    return ec.concat([ec.scan(lambda x, pair: ec.sin(x * pair[0] + pair[1]), (a[:4], b[:4]), a[0]), a[4:]], 0)


@step(1)
def inner_tape(at, a, b):
    x = ec.identity(a)
    with ec.GradientTape() as tape:
        tape.watch(x)
        y = at.block(0, x)
    gradients = tape.gradient(y, [x, at.state.weights], b, "zero")
    return ec.sin(ec.convert_to_tensor(gradients[0]) + gradients[1]) + (y if at.k % 3 else 0)


@step(1)
def inner_accumulator(at, a, b):
    x = ec.identity(a)
    with ec.autodiff.ForwardAccumulator(x, b) as accumulator:
        y = at.block(0, x)
    return ec.sin(accumulator.jvp(y, "zero")) + (y if at.k % 3 else 0)


@step(1)
def tape_and_accumulator(at, a, b):
    x = ec.identity(a)
    tape, accumulator = ec.GradientTape(), ec.autodiff.ForwardAccumulator(x, b)
    with tape, accumulator:
        tape.watch(x)
        y = at.block(0, x)
    return ec.sin(ec.convert_to_tensor(tape.gradient(y + accumulator.jvp(y, "zero"), x, None, "zero")))


@step(1)
def persistent_tape(at, a, b):
    x = ec.identity(a)
    with ec.GradientTape(persistent=True) as tape:
        tape.watch(x)
        y = ec.sin(at.block(0, x))

    def pull(seed):
        return ec.sin(ec.convert_to_tensor(tape.gradient(y, x, seed, "zero")))

    ways = [lambda: pull(pull(b)), lambda: ec.cond(coin(b), lambda: pull(b), lambda: y)]
    return [*ways, lambda: total(ec.map_fn(pull, table(a, b)))][at.k % 3]()


@step()
def rule(at, a, b):
    @ec.custom_gradient
    def function(x):
        inner = ec.sin(x)
        y = x if at.k % 5 == 0 else ec.tanh(inner)
        used = [x, inner, y, y * y][at.k % 4]
        return y, lambda g: g * ec.cos(used)

    return function(a)


@step()
def rule_of_pairs(at, a, b):
    @ec.custom_gradient
    def function(x, y):
        s, c = ec.sin(x), ec.cos(y)
        return (s, c * s), lambda gs, gc: (gs * c + gc, None if at.k % 3 == 0 else gc * s)

    first, second = function(a, b)
    return first * second if at.k % 2 else second


@step()
def rule_with_control_flow(at, a, b):
    def repeated(x, scale):
        if at.k % 2:
            return ec.cond(coin(scale), lambda: x * ec.sin(scale), lambda: x)
        return ec.while_loop(lambda i, _: i < count(scale), lambda i, y: (i + 1, y * ec.cos(scale)), (0, x))[1]

    @ec.custom_gradient
    def function(x):
        y = repeated(x, x)
        return y, lambda g: repeated(g, y if at.k % 3 else x)

    return function(a)


@step()
def rule_with_variable(at, a, b):
    @ec.custom_gradient
    def function(x):
        weights = at.state.weights.read_value()
        return ec.sin(x * weights), lambda g, variables: (g * weights, [g * ec.cos(x)])

    return function(a)


array_sine = ec.custom_op(lambda x: np.sin(x), numpy=True, name="NestedSine", infer=lambda x: x)
array_sine.defgrad(lambda g, out, x: g * ec.cos(x + out))


@step()
def custom_op(at, a, b):
    return array_sine(a)


@step()
def py_func(at, a, b):
    weights = at.state.weights
    ways = [lambda x: ec.sin(x) if float(x[0]) > 0.1 else x * x / 4, lambda x: ec.sin(x * b), lambda x: x * weights]
    return ec.py_func(ways[at.k % 3], [a], ec.TensorSpec([None], "float64"))


@step(1)
def recompute(at, a, b):
    return ec.recompute_grad(lambda x: at.block(0, x))(a)


@step(1)
def function(at, a, b):
    return at.state.traced(lambda x: at.block(0, x), at.k)(a)
