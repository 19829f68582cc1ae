"""The op of docs/custom-ops.md at each of its stages, beside the built-in op that computes the same."""

import numpy as np

from bench.row import Row, Timed, normal


def on_tensors(ec):
    return ec.custom_op(lambda x: 1 / (1 + ec.exp(-x)))


def on_arrays(ec):
    return ec.custom_op(lambda x: 1 / (1 + np.exp(-x)), numpy=True)


def as_ufunc(ec):
    import scipy.special

    return ec.custom_op(scipy.special.expit)


def with_rule(stage):
    def make(ec):
        op = stage(ec)
        op.defgrad(lambda g, out, x: g * out * (1 - out))
        return op

    return make


STAGES = {
    "tensors": with_rule(on_tensors),
    "arrays": with_rule(on_arrays),
    "ufunc": with_rule(as_ufunc),
    "built-in": lambda ec: ec.sigmoid,
}


def value(ec, op, x):
    return Timed("op(x)", {"op": op, "x": x})


def gradient(ec, op, x):
    def run():
        with ec.GradientTape() as tape:
            tape.watch(x)
            y = op(x)
        return tape.gradient(y, x)

    return run


def stage_row(work):
    row = Row(f"stages_{work.__name__}", "stages", lambda rng: {"x": normal(rng, 4)}, subject="ufunc")
    for name, make in STAGES.items():
        row.case(name, library="eagercy")(lambda ec, x, make=make: work(ec, make(ec), x))
    return row


ROWS = [stage_row(value), stage_row(gradient)]
