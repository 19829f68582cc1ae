"""Long loops leave nothing behind: no tensor, no reference, no Python object and no resident memory."""

import gc
import sys
import weakref

import numpy as np
import pytest

import eagercy as ec
from tests.reliability import random_programs
from tests.reliability.children import isolated, memory_bytes, real_memory

X = ec.constant(np.linspace(0.1, 0.9, 9).reshape(3, 3))
ROW, ARRAY, TEXT = X[0], np.ones((3, 3)), b"not interned " * 3
VARIABLE = ec.Variable(X)
EXECUTOR = ec.runtime.Executor(is_async=True)


def fail(*_):
    raise ZeroDivisionError


def total(function):
    return lambda x: ec.reduce_sum(function(x))


def with_rule(rule):
    return total(ec.custom_gradient(lambda x: (x * x, rule)))


def tape_in_its_own_rule():
    with ec.GradientTape(persistent=True) as tape:
        tape.watch(X)
        y = X * X
        ec.record_operation("Held", [y], [X], lambda g, held=(tape, y): g)


def tape_on_its_variable():
    variable = ec.Variable(X)
    with ec.GradientTape() as variable.tape:
        variable.loss = ec.exp(variable)


def accumulator_on_its_tape():
    with ec.GradientTape() as tape, ec.autodiff.ForwardAccumulator(X, X) as tape.accumulator:
        tape.watch(X)
        tape.y = ec.custom_gradient(lambda x: (ec.exp(x), lambda g, tape=tape: g))(X)


def op_in_its_own_rule():
    weight = X * 2
    op = ec.custom_op(lambda x: x * weight.numpy(), numpy=True, name="Leaky")
    op.defgrad(lambda g, out, x: op(g))
    ec.grad(total(op))(X)


def trace_on_its_owner():
    class Model:
        @ec.function
        def __call__(self, x):
            return ec.py_func(lambda v: v * self.weight, [x], "float64") * self.constant

    model = Model()
    model.weight, model.constant = ec.Variable(X), X * 2
    ec.grad(total(model))(X)


def trace_with_a_tape_and_a_rule():
    weight = X * 2

    @ec.function
    def run(x):
        return ec.grad(total(lambda v: random_programs.loop(random_programs.closes_over_output(v), weight)[0]))(x)

    run.self = run
    ec.grad(total(run))(X)


def rule_that_holds_its_trace():
    weight = X * 2

    @ec.custom_gradient
    def step(x):
        y = x * weight
        return y, lambda g, held=(run, y): g * weight

    run = ec.function(lambda x: step(x))
    ec.grad(total(run))(X)


def failing_queue():
    with EXECUTOR:
        y = ec.numpy_func(fail, [X * 2], "float64") + X
    try:
        y.numpy()
    finally:
        EXECUTOR.clear_error()


def dropped_failing_queue():
    with ec.runtime.Executor(is_async=True):
        y = ec.numpy_func(fail, [X * 2], "float64") + X
    y.numpy()


def failing_callback():
    ec.debugging.add_op_callback(fail)
    try:
        X * X
    finally:
        ec.debugging.remove_op_callback(fail)


def watched():
    with ec.profile():
        ec.debugging.enable_check_numerics()
        try:
            ec.grad(total(lambda x: ec.sqrt(x - x)))(X)
        finally:
            ec.debugging.disable_check_numerics()


TRACED_FAILURE = ec.function(lambda x: ec.exp(x) + ec.numpy_func(fail, [x * x], "float64"))
TRACED_LOOP = ec.function(lambda x: ec.while_loop(lambda v: True, lambda v: [ec.linalg.cholesky(-v * v)], [x]))
CYCLES = [tape_in_its_own_rule, tape_on_its_variable, accumulator_on_its_tape, op_in_its_own_rule]
CYCLES += [trace_on_its_owner, trace_with_a_tape_and_a_rule, rule_that_holds_its_trace]
WORK = {
    "conversion": lambda: (ec.constant([ROW, [1, 2, 3], ARRAY[0]]), ec.constant(ARRAY).numpy(), X + ARRAY),
    "strings": lambda: ec.gather(ec.concat([ec.constant([TEXT]), [TEXT]], 0), [1, 1]).numpy(),
    "dlpack": lambda: (ec.from_dlpack(ARRAY, copy=False), np.from_dlpack(X), X.__dlpack__()),
    "updates": lambda: VARIABLE.assign(X).assign_add(X).scatter_add(ec.IndexedSlices(X, [0, 0, 1])),
    "jacobian": lambda: ec.hessian(total(ec.tanh))(ROW),
    "numpy": lambda: ec.grad(lambda x: np.sum(np.sin(x)[[0, 2]]))(X),
    **{each.__name__: each for each in CYCLES},
}
FAILURES = {
    "shapes": lambda: X @ ec.ones([2, 2], "float64"),
    "dtypes": lambda: ec.concat([X, X, ec.constant([[TEXT]])], 0),
    "ragged": lambda: ec.constant([ROW, [ARRAY, TEXT]]),
    "ragged strings": lambda: ec.constant([[TEXT, TEXT], [TEXT, 1.5]]),
    "index": lambda: ec.gather(ec.constant([TEXT] * 3), [0, 1, 7]),
    "attribute": lambda: ec.execute("MatMul", X, X, transpose_a=ARRAY),
    "memory": lambda: ec.tile(X, [2**30, 2**30]),
    "assignment": lambda: VARIABLE.scatter_add(ec.IndexedSlices(X, [0, 1, 7])),
    "python op": lambda: ec.grad(lambda x: ec.py_func(fail, [x * x, ARRAY]))(X),
    "result": lambda: ec.numpy_func(lambda x: (x, ARRAY), [X], ["float64", "int32"]),
    "body": lambda: ec.grad(ec.custom_gradient(lambda x: fail(x * VARIABLE)))(X),
    "rule": lambda: ec.grad(with_rule(fail))(X),
    "rule's shape": lambda: ec.grad(with_rule(lambda g: ROW))(X),
    "rule's count": lambda: ec.grad(with_rule(lambda g: (X, X)))(X),
    "forward rule": lambda: ec.jvp(with_rule(fail), [X], [X]),
    "no rule": lambda: ec.grad(total(lambda x: x * ec.numpy_func(np.sin, [x], "float64")))(X),
    "no tangent": lambda: ec.jvp(lambda x: x * ec.numpy_func(np.sin, [x], "float64"), [X], [X]),
    "seed": lambda: ec.vjp(ec.exp, X)[1](ROW),
    "tracing": lambda: ec.function(lambda x: fail(x * X))(X),
    "replay": lambda: TRACED_FAILURE(X),
    "recorded replay": lambda: ec.grad(TRACED_FAILURE)(X),
    "loop": lambda: TRACED_LOOP(X),
    "queue": failing_queue,
    "dropped queue": dropped_failing_queue,
    "callback": failing_callback,
    "numerics": watched,
}


def failing(work):
    def run():
        try:
            work()
        except (ec.errors.OpError, ZeroDivisionError, LookupError, TypeError, ValueError):
            return
        raise AssertionError("It did not fail")

    return run


def every_derivative(step):
    def value(x):
        return ec.add_n([ec.reduce_sum(each) for each in step(x, ROW * VARIABLE)])

    traced = ec.function(value)
    return lambda: (ec.jvp(ec.grad(value), [X], [X]), traced(X), ec.grad(traced)(X))


def census():
    EXECUTOR.wait()
    gc.collect()
    gc.collect()
    references = [sys.getrefcount(each) for each in (X, ROW, ARRAY, TEXT, VARIABLE, fail)]
    return np.array([ec.debugging.live_tensors()[0], sys.getallocatedblocks(), *references])


def leaks(work, repeats=30):
    """Whether something grows with every run. Caches and other threads may move a count once, but not in each round."""
    work()
    for _ in range(8):
        before = census()
        for _ in range(repeats):
            work()
        growth = census() - before
        if growth[1] < repeats and abs(np.delete(growth, 1)).max() < repeats // 2:
            return None
    return growth.tolist()


def cases(kind):
    if kind == "failures":
        return {name: failing(work) for name, work in FAILURES.items()}
    return WORK if kind == "work" else {name: every_derivative(step) for name, step in random_programs.STEPS.items()}


@pytest.mark.parametrize("kind", ["work", "failures", "derivatives"])
@isolated
def test_counts_stay_flat(kind):
    gc.freeze()
    assert not (found := {name: growth for name, work in cases(kind).items() if (growth := leaks(work))}), found


@isolated
def test_the_census_sees_a_leak():
    gc.freeze()
    kept = []
    assert leaks(lambda: kept.append(X + 1)) and leaks(lambda: kept.append(ARRAY))


@real_memory
@isolated
def test_resident_memory_stays_flat():
    # What the counts cannot see: memory from malloc.
    large = ec.ones([2000], "float64")
    works = [failing(FAILURES[name]) for name in ("shapes", "ragged", "index", "rule", "replay", "forward rule")]
    works += [WORK["dlpack"], WORK["conversion"], lambda: ec.grad(lambda x: ec.add_n([x] * 40)[0])(large)]
    sizes = []
    for _ in range(3):
        for _ in range(1500):
            for work in works:
                work()
        gc.collect()
        sizes.append(memory_bytes()[1])
    assert min(np.diff(sizes)) < 1500 * 32


@real_memory
@isolated
def test_dropped_values_take_no_memory_under_open_recorders():
    with ec.GradientTape() as tape, ec.autodiff.ForwardAccumulator(X, X):
        tape.watch(X)
        sizes = []
        for _ in range(3):
            for _ in range(5000):
                ec.split(ec.exp(X * VARIABLE), 3)
                random_programs.closes_over_output(X)
            sizes.append(memory_bytes()[1])
    assert min(np.diff(sizes)) < 5000 * 16


def test_a_used_tape_holds_nothing():
    with ec.GradientTape() as tape:
        tape.watch(X)
        middle = X * X
        y = ec.sin(middle)
    reference = weakref.ref(middle)
    del middle
    assert reference() is not None
    tape.gradient(y, X)
    assert reference() is None
