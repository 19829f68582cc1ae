import signal

import pytest

import eagercy as ec
from eagercy._ext.dispatch.apply import dispatch
from eagercy._ext.dispatch.entry import fast
from eagercy._ext.dispatch.handler import Handler
from eagercy._ext.dispatch.thread import handlers
from eagercy._ext.value.storage import fresh
from tests.reliability.children import isolated


class Logging(Handler):
    def __init__(self, log, label):
        super().__init__()
        self.log, self.label = log, label

    def execute(self, op, inputs):
        self.log.append((self.label, op._definition.name))
        return NotImplemented

    def attach_rule(self, rule, inputs, outputs):
        self.log.append((self.label, rule.name))
        return NotImplemented


class SineAsDouble(Handler):
    def execute(self, op, inputs):
        return inputs[0] * 2 if op._definition.name == "Sin" else NotImplemented


def test_ops_and_rules_go_from_the_innermost_handler_out():
    log, x = [], ec.constant(1.0)
    with ec.GradientTape() as tape, Logging(log, "outer"), Logging(log, "inner"):
        tape.watch(x)
        y = -x
        ec.record_operation("Rule", [y], [x], lambda g: 5 * g)
    assert log == [("inner", "Neg"), ("outer", "Neg"), ("inner", "Rule"), ("outer", "Rule")]
    assert float(tape.gradient(y, x)) == 5


def test_a_handler_with_no_methods_changes_nothing():
    with ec.device("CPU:0"), Handler():
        variable = ec.Variable(2.0)
        assert float(ec.grad(ec.function(lambda x: x * variable))(3.0)) == 2


@pytest.mark.parametrize(("opens_level", "outer_slope"), [(False, 1), (True, 2)])
def test_recorders_outside_a_level_see_the_ops_that_its_handler_runs(opens_level, outer_slope):
    x = ec.constant(0.0)
    with ec.GradientTape() as outer, ec.autodiff.ForwardAccumulator(x, 1.0) as outer_forward:
        outer.watch(x)
        with SineAsDouble(opens_level=opens_level):
            with ec.GradientTape() as inner, ec.autodiff.ForwardAccumulator(x, 1.0) as inner_forward:
                inner.watch(x)
                y = ec.sin(x)
    assert (float(inner.gradient(y, x)), float(inner_forward.jvp(y))) == (1, 1)
    assert (float(outer.gradient(y, x)), float(outer_forward.jvp(y))) == (outer_slope, outer_slope)


def test_an_output_keeps_its_history_whoever_else_holds_it():
    kept = []

    class Keeping(Handler):
        def execute(self, op, inputs):
            kept.append(fresh(dispatch(op, inputs)))
            return kept[-1]

    with Keeping():
        assert ec.constant(1.0) + 1 is kept[-1]


def test_an_exception_in_a_handler_leaves_the_stack_whole():
    class Failing(Handler):
        def execute(self, op, inputs):
            raise KeyError

    with Handler() as outer, Failing() as inner:
        with pytest.raises(KeyError):
            ec.sin(1.0)
        assert handlers() == (outer, inner)
    assert handlers() == ()


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
@pytest.mark.parametrize("case", ["trace", "device", "recompute"])
@isolated
def test_an_interrupt_leaves_no_handler_behind(case):
    import random
    import sys

    x = ec.constant(1.0)

    def in_scopes():
        with ec.device("CPU:0"), ec.runtime.CancellationManager(), ec.runtime.Executor(False):
            ec.sin(x)

    work = {
        "trace": lambda: ec.function(lambda x: ec.cond(x > 0, lambda: x, lambda: -x))(x),
        "device": in_scopes,
        "recompute": lambda: ec.grad(ec.recompute_grad(ec.sin))(x),
    }[case]
    work()
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    sys.unraisablehook = lambda _: None
    for _ in range(1000):
        try:
            signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 1e-3))
            # An interrupt that lands in a finaliser is swallowed, so this must end by itself.
            for _ in range(300):
                work()
            signal.setitimer(signal.ITIMER_REAL, 0)
        except KeyboardInterrupt:
            pass
        # An idle device handler leaves at the next op.
        assert float(ec.sin(x) * 0) == 0
        assert handlers() == ()


def test_a_fast_function_leaves_to_python_what_its_op_does_not_answer():
    @fast(ec.op_def("Sum"), "floating", keep_dims="keepdims")
    def total(x, /, axis=None, out=None, *, keepdims=False):
        return "Python"

    x = ec.ones([2, 3])
    assert total(x).tolist() == 6
    assert total(x, 0, None).tolist() == [2, 2, 2]
    assert total(x, keepdims=True, axis=1).tolist() == [[3], [3]]
    for result in (total(x, out=x), total(x, keepdims=1), total(ec.ones([2], ec.int32)), total([1.0])):
        assert result == "Python"
    for bad in (lambda: total(x=x), lambda: total(x, 0, axis=0), lambda: total(x, 0, None, True), total):
        with pytest.raises(TypeError):
            bad()


def test_traits_are_declared_and_not_guessed_from_attributes():
    op = ec.register_op(
        "NamedLikeGrad",
        inputs="x: float32",
        outputs="y: float32",
        attrs=["variable: any", "seed: int", "func: func"],
        kernel=lambda x, **_: x,
    )
    prepared = op._prepare(variable=ec.Variable(1.0), seed=1, func=abs)
    assert (op._effect, op._kind, op._pure, prepared._variable) == (None, None, False, None)
    effects = [
        ec.op_def(name)._effect
        for name in ("ReadVariableOp", "AssignVariableOp", "RandomUniform", "EagerPyFunc", "Sin")
    ]
    assert effects == ["read", "write", "draw", "external", None]
