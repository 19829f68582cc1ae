"""Calls of the members of our objects, in any order, and also of objects that skipped or repeated `__init__`."""

import contextlib
import copy
import operator
import pickle

import numpy as np

import eagercy as ec
from tests.fuzz import values
from tests.fuzz.calls import Call, is_internal, read


def custom_op():
    op = ec.custom_op(lambda x: x * 2, name="Fuzzed")
    op.defgrad(lambda g, out, x: g * 2)
    return op


MAKERS = {
    "Tensor": lambda x: x,
    "Variable": ec.Variable,
    "Reference": lambda x: x.ref(),
    "DType": lambda x: x.dtype,
    "TensorShape": lambda x: x.shape,
    "TensorSpec": lambda x: ec.TensorSpec(x.shape, x.dtype),
    "IndexedSlices": lambda x: ec.IndexedSlices(x, [0, 1], [4, 3]),
    "GradientTape": lambda x: ec.GradientTape(),
    "persistent GradientTape": lambda x: ec.GradientTape(persistent=True),
    "stop_recording": lambda x: ec.GradientTape().stop_recording(),
    "ForwardAccumulator": lambda x: ec.autodiff.ForwardAccumulator(x, x),
    "function": lambda x: ec.function(lambda x, y=1.0: x * y),
    "concrete function": lambda x: ec.function(lambda x: x * x).get_concrete_function(x),
    "compiled function": lambda x: ec.function(lambda x: x * x, jit_compile=True).get_concrete_function(x),
    "TensorArray": lambda x: ec.TensorArray(x.dtype, 2).unstack(x),
    "ndarray": lambda x: ec.numpy.array(x)[::-1],
    "NumPy scalar": lambda x: ec.numpy.array(x)[0, 0],
    "flat": lambda x: ec.numpy.array(x).flat,
    "custom_gradient": lambda x: ec.custom_gradient(lambda x: (x * 2, lambda g: g)),
    "custom_op": lambda x: custom_op(),
    "ufunc op": lambda x: ec.custom_op(np.cbrt, name="Fuzzed"),
    "prepared op": lambda x: ec.prepare("MatMul", transpose_b=True),
    "Generator": lambda x: ec.random.Generator.from_seed(1),
    "Adam": lambda x: ec.optimizers.Adam(0.1),
    "HostBuffer": lambda x: ec.runtime.allocate_host_tensor(x.shape, x.dtype),
    "counter cell": lambda x: ec.monitoring.Counter("/fuzzed/counter", "").get_cell(),
    "gauge cell": lambda x: ec.monitoring.IntGauge("/fuzzed/gauge", "").get_cell(),
    "sampler cell": lambda x: ec.monitoring.Sampler(
        "/fuzzed/sampler", ec.monitoring.ExponentialBuckets(1, 2, 4), ""
    ).get_cell(),
}
# These belong to the whole process, so only new instances of their classes are changed.
SHARED = {"fast function": lambda x: ec.add, "OpDef": lambda x: ec.op_def("Add")}
PROTOCOLS = {
    each.__name__: each
    for each in (repr, str, hash, len, bool, float, copy.copy, copy.deepcopy, pickle.dumps, np.asarray, operator.neg)
}
PROTOCOLS |= {"convert": ec.convert_to_tensor, "add": lambda x: ec.add(x, x), "key": ec.signature_key}
SPECIAL = ("__init__", "__call__", "__exit__", "__getitem__", "__eq__", "__get__", "__setstate__")


def member_call(rng):
    kind, bare = rng.choice([*MAKERS, *SHARED]), rng.random() < 0.3
    x = ec.constant(values.array(rng, (2, 3), np.dtype("float32")))
    results = [x]

    def argument():
        return rng.choice((x, x, results[-1], [x], values.changed(rng, x), values.anything(rng)))

    def step(subject, stack):
        choice = rng.random()
        if choice < 0.25:
            return PROTOCOLS[rng.choice(list(PROTOCOLS))](subject)
        if choice < 0.35:
            stack.enter_context(subject)
            return x * x
        name = rng.choice([name for name in dir(type(subject)) if name in SPECIAL or not name.startswith("_")])
        if choice < 0.45 and (bare or kind in MAKERS) and kind not in ("DType", "prepared op"):
            return setattr(subject, name, argument()) if choice < 0.42 else delattr(subject, name)
        found = getattr(subject, name)
        # A class, such as `as_numpy_dtype`, is another library's to answer for.
        is_method = callable(found) and not isinstance(found, type)
        return found(*[argument() for _ in range(rng.randrange(4))]) if is_method else found

    def use():
        subject = (MAKERS | SHARED)[kind](x)
        if isinstance(subject, ec.GradientTape | ec.autodiff.ForwardAccumulator):
            with subject:
                getattr(subject, "watch", id)(x)
                results.append(ec.sin(x) * x)
        if bare:
            subject = type(subject).__new__(type(subject))
        with contextlib.ExitStack() as stack:
            for _ in range(rng.randint(0, 4)):
                try:
                    read(step(subject, stack))
                except Exception as error:
                    if is_internal(error):
                        raise
            return step(subject, stack)

    return Call(f"members of {'a bare ' * bare}{kind}", use)
