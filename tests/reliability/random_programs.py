"""Random programs, run every way and compared. `python -m tests.reliability.random_programs COUNT [FIRST]`.

With `--compiled` it compares machine code with the eager run instead.

Every step is smooth and keeps its values moderate, so that finite differences are a fair judge. Values are matrices,
rows or scalars, and each is dropped after its last use.
"""

import random
import sys

import numpy as np

import eagercy as ec
from eagercy._ext.autodiff.cycles import on_collection

N = 3
EYE = np.eye(N)


def free_cycles():
    """Try every suspected cycle, as a full collection does, without the cost of one."""
    on_collection("start", {"generation": 2})


def full(x):
    return x + ec.zeros([N, N], "float64")


@ec.custom_gradient
def closes_over_output(x):
    y = ec.tanh(x)
    return y, lambda g: g * (1 - y * y)


@ec.custom_gradient
def sine_and_cosine(x):
    s, c = ec.sin(x), ec.cos(x)
    return (s, c), lambda gs, gc: gs * c - gc * s


@ec.custom_gradient
def uses_its_output_inside(x):
    y = ec.sigmoid(x)
    slope = y * (1 - y)
    return y, lambda g: g * slope


array_tanh = ec.custom_op(lambda x: np.tanh(x), numpy=True, name="RandomTanh", infer=lambda x: x)
array_tanh.defgrad(lambda g, out, x: g * (1 - out * out))
array_pair = ec.custom_op(lambda x: (np.sin(x), np.cos(x)), numpy=True, name="RandomPair", infer=lambda x: (x, x))
array_pair.defgrad(lambda g, out, x: g[0] * out[1] - g[1] * out[0])
ufunc_atan = ec.custom_op(np.arctan, name="RandomAtan")
ufunc_atan.defgrad(lambda g, out, x: g / (1 + x * x))
nested = ec.function(lambda a, b: ec.sin(a) * closes_over_output(b), [ec.TensorSpec([N, N], "float64")] * 2)


def recorded(a, b):
    y = ec.sin(ec.stop_gradient(a))
    ec.record_operation("RandomSin", [y], [a], lambda g: [g * ec.cos(a)])
    return [y]


def inner_gradient(a, b):
    return [ec.grad(lambda x: ec.reduce_mean(closes_over_output(x * b)))(a)]


def inner_tangent(a, b):
    return [ec.jvp(lambda x: ec.sin(x) * ec.cos(b), [a], [ec.ones_like(a)])[1]]


def definite(a):
    bounded = ec.tanh(full(a))
    return 0.1 * bounded @ bounded.T + np.diag([1.0, 3.0, 5.0])


def spectrum(a, b):
    values, vectors = ec.linalg.eigh(definite(a))
    return [values / 5, vectors * vectors]


def long_stack(a, b):
    parts = ec.unstack(ec.sin(ec.stack([full(a), full(b)] * 4, axis=1)), axis=1)
    return [parts[1], parts[6]]


def long_concat(a, b):
    parts = ec.split(ec.concat([full(a), full(b)] * 4, axis=1), 8, axis=1)
    return [parts[0] * ec.cos(parts[7]), parts[3]]


def loop(a, b):
    return [ec.while_loop(lambda i, x: i < 3, lambda i, x: (i + 1, ec.sin(x + b)), (0, full(a)))[1]]


def branch(a, b):
    return [ec.cond(ec.reduce_sum(ec.sin(b)) < 100, lambda: ec.sin(a) * ec.cos(b), lambda: a + b)]


def uneven_branch(a, b):
    """The two branches are one function, so the step is smooth wherever the examples fall."""
    return [ec.cond(ec.reduce_sum(ec.sin(9 * a)) > 0, lambda: ec.sin(2 * a + b), lambda: ec.sin(a + (a + b)))]


def uneven_loop(a, b):
    turns = ec.cast(2.5 + 1.4 * ec.sin(9 * ec.reduce_sum(a)), "int32")
    share = ec.sin(b) / ec.cast(turns, "float64")
    return [ec.while_loop(lambda i, x: i < turns, lambda i, x: (i + 1, x + share), (0, full(a)))[1]]


def mapped(a, b):
    return [ec.vmap(lambda row: closes_over_output(row * ec.reduce_mean(b)))(full(a))]


STEPS = {
    "add": lambda a, b: [a + b],
    "sub": lambda a, b: [a - 0.5 * b],
    "mul": lambda a, b: [a * ec.tanh(b)],
    "div": lambda a, b: [a / (2 + ec.sin(b))],
    "exp": lambda a, b: [ec.exp(-a * a)],
    "pow": lambda a, b: [(1.5 + ec.sin(a)) ** ec.cos(b)],
    "identity": lambda a, b: [ec.identity(a), a],
    "matmul": lambda a, b: [ec.matmul(ec.sin(full(a)), full(b), transpose_b=True) / N],
    "mean": lambda a, b: [ec.reduce_mean(a)],
    "rows": lambda a, b: [ec.reduce_logsumexp(full(a), axis=0)],
    "softmax": lambda a, b: [ec.nn.softmax(full(a))],
    "cumprod": lambda a, b: [ec.math.cumprod(ec.cos(full(a)), axis=1)],
    "gather": lambda a, b: [ec.gather(a if a.ndim else full(a), [2, 0, 2])],
    "index": lambda a, b: [full(a)[1], full(b).T[::-1]],
    "where": lambda a, b: [ec.where(EYE > 0, a, b)],
    "einsum": lambda a, b: [ec.einsum("ij,jk->k", ec.sin(full(a)), ec.cos(full(b))) / N],
    "solve": lambda a, b: [ec.linalg.solve(definite(a), full(b))],
    "qr": lambda a, b: [part * part / 9 for part in ec.linalg.qr(definite(a))],
    "eigh": spectrum,
    "complex": lambda a, b: [ec.math.imag(ec.exp(ec.complex(ec.sin(full(a)), full(b))))],
    "add_n": lambda a, b: [ec.add_n([full(a), full(b)] * 4) / 8],
    "stack": long_stack,
    "concat": long_concat,
    "closure": lambda a, b: [closes_over_output(a)],
    "pair": lambda a, b: sine_and_cosine(a),
    "inside": lambda a, b: [uses_its_output_inside(a)],
    "array": lambda a, b: [array_tanh(a)],
    "array_pair": lambda a, b: array_pair(a),
    "ufunc": lambda a, b: [ufunc_atan(a)],
    "recorded": recorded,
    "py_func": lambda a, b: [ec.ensure_shape(ec.py_func(lambda x: ec.sin(x + b), [full(a)], "float64"), [N, N])],
    "recompute": lambda a, b: [ec.recompute_grad(lambda x, y: ec.sin(x) * ec.cos(y))(a, b)],
    "function": lambda a, b: [nested(full(a), full(b))],
    "cond": branch,
    "while": loop,
    "uneven_cond": uneven_branch,
    "uneven_while": uneven_loop,
    "vmap": mapped,
    "scan": lambda a, b: [ec.scan(lambda total, row: ec.sin(total + row), full(a), full(b)[0])],
    "gradient": inner_gradient,
    "tangent": inner_tangent,
}


class Program:
    """A scalar function of a matrix, a row and a variable."""

    def __init__(self, seed):
        choose, draw = random.Random(seed), np.random.default_rng(seed).standard_normal
        self.steps = [
            (choose.choice(list(STEPS)), choose.random(), choose.random(), choose.random())
            for _ in range(choose.randint(1, 10))
        ]
        self.point, self.direction = ([draw(shape) for shape in [(N, N), (N,), (N, N)]] for _ in range(2))
        self.weights = draw((N, N))
        self.variable = ec.Variable(self.point[2])

    def __call__(self, x, row):
        pool = [x, row, self.variable.read_value()]
        for name, first, second, fate in self.steps:
            pool += STEPS[name](pool[int(first**0.5 * len(pool))], pool[int(second * len(pool))])
            if fate < 0.7:
                del pool[int(fate * len(pool))]
            if fate > 0.4:
                free_cycles()
        total = sum(ec.reduce_sum(ec.sin(value) * self.weights) for value in pool)
        del pool
        free_cycles()
        return total

    def gradient(self, function):
        def run(x, row):
            with ec.GradientTape() as tape:
                tape.watch([x, row])
                y = function(x, row)
            found = tape.gradient(y, [x, row, self.variable], unconnected_gradients="zero")
            return ec.concat([ec.reshape(ec.convert_to_tensor(each), [-1]) for each in found], 0)

        return run

    def tangent(self, function):
        def run(x, row):
            with ec.autodiff.ForwardAccumulator([x, row, self.variable], self.direction) as accumulator:
                y = function(x, row)
            return accumulator.jvp(y, "zero")

        return run

    def at(self, function, step=0.0):
        x, row, stored = (p + step * d for p, d in zip(self.point, self.direction, strict=True))
        self.variable.assign(stored)
        return function(ec.constant(x), ec.constant(row)).numpy()

    def difference(self, function, h=1e-5):
        ahead, behind, far_ahead, far_behind = (self.at(function, step) for step in (h, -h, 2 * h, -2 * h))
        return (8 * (ahead - behind) - (far_ahead - far_behind)) / (12 * h)


def queued(function):
    def run(x, row):
        executor = ec.runtime.Executor(is_async=True)
        with executor:
            y = function(x, row)
        executor.wait()
        return y

    return run


def examples(x):
    return ec.stack([x, 0.5 * x + 0.3, -x])


def batched(function):
    """Map over three matrices, with the row and the variable shared, and weigh the results unequally."""
    return lambda x, row: ec.tensordot(ec.vmap(function, (0, None))(examples(x), row), np.arange(1.0, 4.0), [[0], [0]])


def looped(function):
    return lambda x, row: sum((i + 1) * function(each, row) for i, each in enumerate(ec.unstack(examples(x))))


def check(seed):
    """Raise unless every way to run this seed's program gives the same value and the same two derivatives."""
    f = Program(seed)
    gradient, tangent, traced = f.gradient, f.tangent, ec.function(f)
    direction = np.concatenate([d.ravel() for d in f.direction])

    def along(function):
        return lambda x, row: ec.reduce_sum(function(x, row) * direction)

    def agree(what, expected, tolerance, **ways):
        for way, function in ways.items():
            label = f"{what}, {way}: seed {seed}, steps {[step[0] for step in f.steps]}"
            try:
                found = f.at(function)
            except Exception as error:
                error.add_note(label)
                raise
            scale = tolerance * (1 + np.abs(expected).max())
            np.testing.assert_allclose(found, expected, rtol=0, atol=scale, equal_nan=False, err_msg=label)

    agree("value", f.at(f), 1e-11, traced=traced, queued=queued(f), both=queued(traced))
    first = f.at(gradient(f))
    agree(
        "gradient",
        first,
        1e-10,
        of_trace=gradient(traced),
        in_trace=ec.function(gradient(f)),
        queued=queued(gradient(f)),
    )
    agree(
        "tangent",
        first @ direction,
        1e-10,
        eager=tangent(f),
        of_trace=tangent(traced),
        in_trace=ec.function(tangent(f)),
        queued=queued(tangent(f)),
    )
    agree("difference", f.difference(f), 1e-6, eager=tangent(f))
    second = f.at(tangent(gradient(f)))
    agree(
        "second derivative",
        second,
        1e-9,
        reverse_twice=gradient(along(gradient(f))),
        reverse_of_forward=gradient(tangent(f)),
        of_trace=gradient(along(gradient(traced))),
    )
    agree("second derivative", second @ direction, 1e-9, forward_twice=tangent(tangent(f)))
    agree("second difference", f.difference(gradient(f)), 1e-6, eager=tangent(gradient(f)))
    nestings = {
        "vmap": lambda over: over(f),
        "vmap of gradient": lambda over: over(gradient(f)),
        "gradient of vmap": lambda over: gradient(over(f)),
        "vmap of tangent": lambda over: over(tangent(f)),
        "tangent of vmap": lambda over: tangent(over(f)),
        "gradient of vmap of gradient": lambda over: gradient(over(along(gradient(f)))),
        "vmap of tangent of gradient": lambda over: over(tangent(gradient(f))),
        "gradient of vmap of trace": lambda over: gradient(over(traced)),
        "vmap of traced gradient": lambda over: over(ec.function(gradient(f))),
        "two vmaps of gradient": lambda over: over(over(gradient(f))),
    }
    if any(step[0] == "recorded" for step in f.steps):
        # `record_operation` on a shared value is an error for a derivative from outside.
        nestings = {what: nesting for what, nesting in nestings.items() if "of vmap" not in what}
    # Each seed takes some of them, to keep the suite quick.
    for what, nesting in list(nestings.items())[seed % 3 :: 3]:
        agree(what, f.at(nesting(looped)), 1e-9, eager=nesting(batched), in_trace=ec.function(nesting(batched)))


def check_compiled(seed):
    """Raise unless machine code gives what the eager run does, for one of the program's transforms."""
    f = Program(seed)
    ways = [
        f.gradient(f),
        f.tangent(f),
        f.gradient(f),
        f,
        f.gradient(f),
        batched(f.tangent(f)),
        f.tangent(f.gradient(f)),
    ]
    way = ways[seed % len(ways)]
    expected, found = f.at(way), f.at(ec.function(way, jit_compile=True))
    label = f"seed {seed}, steps {[step[0] for step in f.steps]}"
    scale = 1e-9 * (1 + np.abs(expected).max())
    np.testing.assert_allclose(found, expected, rtol=0, atol=scale, equal_nan=False, err_msg=label)


if __name__ == "__main__":
    count, start = [int(text) for text in [*sys.argv[1:], "0"] if text != "--compiled"][:2]
    failures = 0
    for seed in range(start, start + count):
        try:
            (check_compiled if "--compiled" in sys.argv else check)(seed)
        except Exception as error:
            failures += 1
            print(
                f"Seed {seed}: {type(error).__name__}: {error}", *getattr(error, "__notes__", ()), sep="\n", flush=True
            )
    print(f"{failures} of {count} programs failed")
    sys.exit(failures > 0)
