"""Python code that runs in the middle of the core's work, and objects in states that they should not be in."""

import contextlib
import copy
import functools
import gc
import pickle
import sys
import threading
import warnings
from operator import methodcaller

import numpy as np
import pytest

import eagercy as ec
from eagercy._ext.dispatch import thread
from eagercy._ext.program.call import Cache, Function
from tests.reliability.children import isolated
from tests.reliability.surface import public_modules

X = ec.constant(2.0)


def assert_unharmed():
    assert not thread.is_recording() and not thread.handlers() and not thread.callbacks()
    assert float(ec.grad(lambda x: x * x)(X)) == 4


@isolated
def test_hooks_that_do_anything():
    from tests.reliability import chaos

    counts = chaos.check(range(200))
    assert counts[-1] - counts[100] < 20


def recursions():
    def python_op(x):
        return ec.py_func(python_op, [x], "float32")

    def array_op(x):
        return ec.numpy_func(array_op, [x], "float32")

    def queued_op(x):
        with ec.runtime.Executor(is_async=True):
            return python_op(x).numpy()

    def compiled_op(x):
        # No Python frame counts towards the limit here, or in the next.
        again = functools.partial(print)
        again.__setstate__((ec.py_func, (again, []), {}, None))
        again()

    def compiled_rule(x):
        with ec.GradientTape(persistent=True) as tape:
            tape.watch(x)
            y = x * 1
            ec.record_operation("Again", [y], [x], functools.partial(tape.gradient, y, x))
        tape.gradient(y, x)

    class Endless:
        def __array__(self, dtype=None, copy=None):
            return ec.constant([self])

    traced = ec.function(lambda x: traced(x))
    traced_op = ec.function(lambda x: ec.py_func(traced_op, [x], "float32"))
    branch = ec.function(lambda x: ec.cond(x > 0, lambda: branch(x), lambda: x))
    custom = ec.custom_op(lambda x: custom(x), name="Endless")
    body = ec.custom_gradient(lambda x: (body(x), abs))
    rule = ec.custom_gradient(lambda x: (x * 1, ec.grad(rule)))
    forward = ec.custom_gradient(lambda x: (x * 1, lambda g: ec.jvp(forward, [g], [g])[1]))
    return [
        *(python_op, array_op, queued_op, compiled_op, compiled_rule, traced, traced_op, branch, custom, body),
        *(ec.grad(python_op), ec.grad(rule), lambda x: ec.jvp(forward, [x], [x]), lambda x: x + Endless()),
    ]


@isolated
def test_endless_recursion_is_an_error():
    for recursion in recursions():
        with pytest.raises(RecursionError):
            recursion(X)
        assert_unharmed()


@pytest.mark.parametrize("kilobytes", [128, 512])
@isolated
def test_endless_recursion_on_a_small_stack(kilobytes):
    def run():
        for recursion in recursions():
            with pytest.raises(RecursionError):
                recursion(X)
            assert_unharmed()

    sys.setrecursionlimit(100_000)
    threading.stack_size(kilobytes << 10)
    worker = threading.Thread(target=run)
    worker.start()
    worker.join()


@isolated
def test_long_chains_are_freed_without_recursion():
    def attribute(make):
        def link(previous):
            new = make()
            new.previous = previous
            return new

        return link

    class Lender(np.ndarray):
        pass

    def lent(previous):
        array = np.ones(100, np.float32).view(Lender)
        array.previous = previous
        return array

    def through_a_rule(previous):
        with ec.GradientTape() as tape:
            tape.watch(X)
            y = X * 1
            ec.record_operation("Link", [y], [X], lambda g, held=(previous, y): g)
        return tape

    def run():
        for link in [
            lambda tensor: ec.from_dlpack(lent(tensor), copy=False),
            attribute(ec.GradientTape),
            attribute(lambda: ec.custom_gradient(abs)),
            attribute(lambda: ec.Variable(1.0)),
            attribute(lambda: Function(Cache())),
            through_a_rule,
        ]:
            before, last = ec.debugging.live_tensors()[0], ec.ones([100])
            for _ in range(15_000):
                last = link(last)
            del last
            gc.collect()
            assert ec.debugging.live_tensors()[0] <= before + 2

    # A small stack lets a short chain stand for a long one.
    threading.stack_size(512 << 10 if sys.version_info < (3, 13) else 0)
    worker = threading.Thread(target=run)
    worker.start()
    worker.join()
    with pytest.raises(TypeError):
        type(X.ref())(X.ref())


@isolated
def test_a_list_that_changes_while_it_is_converted():
    class Meddler:
        def __init__(self, change):
            self.change = change

        def __array__(self, dtype=None, copy=None):
            self.change()
            return np.array(1, np.float32)

    class Number(float):
        def __float__(self):
            self.change()
            return 1.0

    class Registered(Meddler):
        pass

    def number(change):
        value = Number(1)
        value.change = change
        return value

    ec.register_tensor_conversion_function(Registered, lambda value, **_: (value.change(), ec.constant(1.0))[1])
    changes = [list.clear, list.pop, list.reverse, lambda items: items.extend([1.0] * 500), lambda x: x.insert(0, [x])]
    uses = [ec.constant, ec.stack, ec.add_n, ec.Variable, X.__add__, ec.function(ec.stack), ec.signature_key]
    uses += [lambda items: ec.constant([items, items]), lambda items: ec.py_func(lambda *values: values[0], items)]
    converted = 0
    warnings.simplefilter("ignore", RuntimeWarning)
    for make in (Meddler, Registered, number):
        for change in changes:
            for use in uses:
                for filler in (lambda: float("1"), lambda: ec.constant(1.0)):
                    items = [filler() for _ in range(6)]
                    items[2] = make(functools.partial(change, items))
                    with contextlib.suppress(ValueError, TypeError, IndexError, RuntimeError):
                        result = use(items)
                        converted += 1
                        # Whichever version of the list was read, it held only ones.
                        assert use not in (ec.constant, ec.stack) or (result.numpy() == 1).all()
    assert converted > 50


@isolated
def test_objects_that_were_never_initialised():
    traced = ec.function(ec.sin)
    samples = [ec.GradientTape().stop_recording(), traced, traced.get_concrete_function(X), X.ref(), ec.op_def("Add")]
    samples += [ec.prepare("Add"), ec.sin, ec.custom_op(np.sin), ec.monitoring.Counter("/unused", "").get_cell()]
    classes = {type(sample) for sample in samples}
    classes |= {c for module in public_modules() for c in vars(module).values() if isinstance(c, type)}
    classes = {base for c in classes for base in c.__mro__ if base.__module__.startswith("eagercy")}
    uses = [repr, str, hash, len, iter, bool, float, copy.copy, pickle.dumps, np.asarray, ec.sin, ec.zeros, X.__mul__]
    uses += [ec.signature_key, ec.GradientTape().watch, ec.Variable([1.0]).assign_add, ec.Variable([1.0]).scatter_add]
    uses += [lambda blank: ec.cast(X, blank), lambda blank: ec.autodiff.ForwardAccumulator(X, X).jvp(blank)]
    uses += [lambda blank: ec.grad(ec.custom_gradient(lambda x: (x * 1, lambda g: blank)))(X)]
    warnings.simplefilter("ignore")
    tried = 0
    for cls in classes - {ec.distribute.Coordinator}:
        try:
            blank = cls.__new__(cls)
        except TypeError:
            continue
        tried += 1
        calls = [functools.partial(use, blank) for use in uses]
        for name in dir(cls):
            if not name.startswith("_") or name in ("__call__", "__dlpack__"):
                calls += [functools.partial(methodcaller(name, *args), blank) for args in [(), (X,), (X, X), (1,)]]
        for call in calls:
            try:
                call()
            except Exception as error:
                assert not isinstance(error, SystemError), (cls, call)
    assert tried > 30
    assert_unharmed()


@isolated
def test_pickles_with_bad_state():
    values = [X, ec.Variable([1.0]), ec.IndexedSlices([[1.0]], [0], [2, 1]), ec.int8, ec.TensorShape([1])]
    refused = 0
    for value in [*values, ec.random.Generator.from_seed(0)]:
        make, arguments, *_ = value.__reduce__()
        for i in range(len(arguments)):
            for bad in [None, -1, "x", [[1], []], {}, object(), ec.Variable, ec.Variable.__new__(ec.Variable), *values]:
                try:
                    made = make(*arguments[:i], bad, *arguments[i + 1 :])
                    repr(made), ec.convert_to_tensor(made) * 2
                except (TypeError, ValueError, AttributeError, KeyError):
                    refused += 1
    assert refused > 50
    for unsaved in (ec.GradientTape(), ec.autodiff.ForwardAccumulator(X, X)):
        with pytest.raises(TypeError):
            pickle.dumps(unsaved)


def test_tapes_in_generators_may_end_at_any_time():
    def suspended(tape):
        with tape:
            tape.watch(X)
            yield

    tapes = [ec.GradientTape() for _ in range(3)]
    first, second, third = generators = [suspended(tape) for tape in tapes]
    for generator in generators:
        next(generator)
    y = X * X
    first.close()
    with ec.GradientTape():
        z = y * X
        worker = threading.Thread(target=third.close)
        worker.start()
        worker.join()
    w = z * X
    del generators, generator, second
    assert [tape.gradient([y, z, w], X).item() for tape in tapes] == [4, 4 + 12 + 32, 4 + 12]
    assert_unharmed()


@isolated
def test_a_generator_that_is_collected_while_a_tape_opens_or_closes():
    def suspended(cycle):
        with ec.GradientTape():
            yield

    gc.freeze()
    for allocations in range(1, 30):
        with ec.GradientTape():
            gc.set_threshold(700)
            gc.collect()
            cycle = []
            cycle.append(suspended(cycle))
            next(cycle[0])
            del cycle
            gc.set_threshold(allocations)
            with ec.GradientTape(), ec.GradientTape(), ec.GradientTape():
                pass
        gc.collect()
        assert_unharmed()


@pytest.mark.parametrize("kind", ["tape", "accumulator"])
def test_a_recorder_that_is_left_inside_a_kernel_stays_closed(kind):
    recorder = ec.GradientTape() if kind == "tape" else ec.autodiff.ForwardAccumulator(X, X)
    recorder.__enter__()
    ec.numpy_func(lambda x: (recorder.__exit__(None, None, None), x)[1], [X], "float32")
    assert_unharmed()


def test_a_callback_may_remove_itself():
    seen = []

    def once(op_type, *_):
        seen.append(op_type)
        ec.debugging.remove_op_callback(once)

    ec.debugging.add_op_callback(once)
    ec.sin(ec.cos(X))
    assert seen == ["Cos"]


def test_a_pause_that_outlives_its_tape_does_not_reopen_it():
    with ec.GradientTape() as tape:
        pause = tape.stop_recording()
        pause.__enter__()
    pause.__exit__(None, None, None)
    assert_unharmed()


def test_a_reset_while_paused_stays_paused():
    with ec.GradientTape() as tape:
        with tape.stop_recording():
            tape.reset()
            tape.watch(X)
            hidden = X * X
        y = hidden * X
    assert float(tape.gradient(y, X)) == 4


def test_a_rule_may_replace_itself():
    op = ec.custom_op(np.negative, name="Replaced")
    op.defgrad(lambda g, out, x: (op.defgrad(lambda g, out, x: 3 * g), 2 * g)[1])
    twice = ec.grad(lambda x: op(op(x)))
    assert [float(twice(X)), float(twice(X))] == [4, 9]
