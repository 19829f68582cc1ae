"""Every kind of hook does anything to the tapes. `python -m tests.reliability.chaos COUNT [FIRST]`.

One tape is left alone, and must still give the right gradient. Afterwards nothing may be left open or alive.
"""

import contextlib
import gc
import random
import sys
import warnings
import weakref

import numpy as np

import eagercy as ec
from eagercy._ext.dispatch import thread
from tests.reliability.random_programs import array_pair, closes_over_output, free_cycles, sine_and_cosine

# What a misused tape may say. Anything else is a fault.
REFUSALS = (
    "already recording",
    "not recording",
    "no longer records",
    "gives one gradient",
    "cannot be reset",
    "history was freed",
    "let go of its graph",
    "not among its inputs",
    "that it closes over",
    "the keyword `variables`",
    "on purpose",
)


class Convertible:
    def __init__(self, hook):
        self.hook = hook


ec.register_tensor_conversion_function(Convertible, lambda value, **_: (value.hook(), ec.constant([1.0, 2.0]))[1])


class Chaos:
    depth = budget = 0

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.variable = ec.Variable([0.5, 0.25])
        self.values = [ec.constant([0.1, 0.2]) * i for i in range(4)]
        self.tapes = [ec.GradientTape(persistent=i > 0) for i in range(3)]
        self.accumulators = [ec.autodiff.ForwardAccumulator(x, 1.0) for x in self.values[:2]]
        self.generators, self.references, self.faults = [], [], []
        self.entered = weakref.WeakSet()
        self.op = ec.custom_op(lambda x: (self.hook(), np.sin(x))[1], numpy=True, name="Chaos")
        self.redefine()
        self.actions = [getattr(self, name) for name in vars(Chaos) if name.startswith("do_")]

    def hook(self, *_):
        if self.depth > 3 or self.budget <= 0:
            return
        self.depth += 1
        self.budget -= 1
        try:
            self.random.choice(self.actions)()
        except Exception as error:
            if not any(text in str(error) for text in REFUSALS):
                self.faults.append(error)
        finally:
            self.depth -= 1

    def value(self):
        return self.random.choice(self.values)

    def tape(self):
        return self.random.choice(self.tapes)

    def enter(self, recorder):
        self.entered.add(recorder)
        return recorder.__enter__()

    def keep(self, value):
        if value is not None:
            self.values[self.random.randrange(4)] = ec.convert_to_tensor(value)

    def rule(self, held=None):
        chaos = self

        class Rule:
            def __call__(self, g):
                chaos.hook()
                if chaos.budget > 0 and chaos.random.random() < 0.05:
                    raise KeyError("on purpose")
                return g

            def __del__(self):
                chaos.hook()

        rule = Rule()
        rule.held = held
        return rule

    def redefine(self):
        self.op.defgrad(lambda g, out, x: (self.hook(), g * out)[1])

    def do_arithmetic(self):
        self.keep(ec.tanh(self.value() * self.value() + self.variable))

    def do_lists(self):
        self.keep(ec.unstack(ec.stack([self.value() for _ in range(self.random.randint(1, 8))]))[0])

    def do_cycle(self):
        step = self.random.choice([closes_over_output, lambda x: sine_and_cosine(x)[1], lambda x: array_pair(x)[0]])
        self.keep(step(self.value()))

    def do_custom_gradient(self):
        def body(x):
            y = ec.exp(-x * x)
            used = y * y if self.random.random() < 0.5 else None
            return y, self.rule([y, used])

        self.keep(ec.custom_gradient(body)(self.value()))

    def do_custom_op(self):
        self.keep(self.op(self.value()))

    def do_redefine(self):
        self.redefine()

    def do_py_func(self):
        self.keep(ec.py_func(lambda x: (self.hook(), ec.sin(x))[1], [self.value()], "float32"))

    def do_rewrite_history(self):
        output, source = self.value(), self.value()
        if output is not source:
            ec.record_operation("Rewritten", [output], [source], self.rule(output))

    def do_convert(self):
        self.keep(ec.add_n([self.value(), Convertible(self.hook), self.value()]) / 4)

    def do_weak_reference(self):
        self.references.append(weakref.ref(self.value(), self.hook))

    def do_enter(self):
        self.enter(self.tape()).watch(self.values)

    def do_exit(self):
        self.tape().__exit__(None, None, None)

    def do_reset(self):
        self.tape().reset()

    def do_replace_tape(self):
        place = self.random.randrange(3)
        old, self.tapes[place] = self.tapes[place], ec.GradientTape(persistent=place > 0)
        old.__exit__(None, None, None)

    def do_pause(self):
        with self.tape().stop_recording():
            self.hook()

    def do_gradient(self):
        self.keep(self.tape().gradient([self.value(), self.value()], [self.value(), self.variable])[0])

    def do_jacobian(self):
        self.tape().jacobian(self.value(), self.value())

    def do_describe(self):
        self.tape().to_dot()
        self.tape().explain(self.value(), self.value())

    def do_enter_accumulator(self):
        self.enter(self.random.choice(self.accumulators))

    def do_exit_accumulator(self):
        self.random.choice(self.accumulators).__exit__(None, None, None)

    def do_replace_accumulator(self):
        place, new = self.random.randrange(2), ec.autodiff.ForwardAccumulator(self.value(), 1.0)
        old, self.accumulators[place] = self.accumulators[place], new
        old.__exit__(None, None, None)

    def do_tangent(self):
        self.keep(self.random.choice(self.accumulators).jvp(self.value()))

    def do_add_callback(self):
        ec.debugging.add_op_callback(self.hook)

    def do_remove_callback(self):
        with contextlib.suppress(KeyError, ValueError):
            ec.debugging.remove_op_callback(self.hook)

    def do_generator(self):
        def suspended():
            with ec.GradientTape() as tape:
                tape.watch(self.values)
                yield

        generator = suspended()
        next(generator)
        self.generators = [generator, *self.generators[: self.random.randrange(2)]]

    def do_free_cycles(self):
        free_cycles()

    def close(self):
        self.budget = 0
        while thread.callbacks():
            self.do_remove_callback()
        for recorder in list(self.entered):
            recorder.__exit__(None, None, None)
        faults = self.faults
        vars(self).clear()
        return faults


def storm(seed):
    chaos = Chaos(seed)
    x = y = ec.constant(1.0, "float64")
    thresholds = gc.get_threshold()
    if seed % 2:
        # Collections then start at nearly every allocation, wherever Python allows them.
        gc.set_threshold(1)
        gc.callbacks.append(chaos.hook)
    try:
        with ec.GradientTape(watch_accessed_variables=False) as witness:
            witness.watch(x)
            for _ in range(60):
                chaos.budget = 6
                chaos.hook()
                y = y * 2
        slope = float(witness.gradient(y, x))
    finally:
        gc.set_threshold(*thresholds)
        if seed % 2:
            gc.callbacks.remove(chaos.hook)
        faults = chaos.close()
    if faults:
        raise faults[0]
    assert slope == 2.0**60


def check(seeds):
    """Raise on the first fault. The objects that exist before are frozen, so that collections are quick."""
    warnings.simplefilter("ignore", ec.errors.GradientWarning)
    gc.freeze()
    counts = []
    for seed in seeds:
        try:
            storm(seed)
            gc.collect()
            assert not thread.is_recording() and not thread.callbacks(True)
        except Exception as error:
            error.add_note(f"Seed {seed}")
            raise
        counts.append(ec.debugging.live_tensors()[0])
    return counts


if __name__ == "__main__":
    count, start = (int(text) for text in [*sys.argv[1:], "0"][:2])
    print("Live tensors:", check(range(start, start + count))[:: max(count // 10, 1)])
