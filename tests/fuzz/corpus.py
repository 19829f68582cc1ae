"""Valid calls to start from: those that the rows of the op table make."""

import collections
import contextlib
import functools
import importlib
import inspect
from unittest import mock

import eagercy as ec
from tests.ops import checks
from tests.ops.rows import all_rows

MODULES = ("", "math", "nn", "linalg", "signal", "random", "bitwise", "sparse", "nest")
MODULES += ("array_api", "array_api.linalg", "array_api.fft")
# These touch files or the terminal, or change the process for later calls.
LEFT_OUT = {"save", "load", "print", "register_op", "register_tensor_conversion_function", "custom_op", "profile"}
LEFT_OUT |= {"register_function"}


@functools.cache
def public_functions():
    """Map each public name to its module and callable."""
    found = {}
    for prefix in MODULES:
        module = importlib.import_module(f"eagercy.{prefix}".rstrip("."))
        for name in module.__all__:
            value = getattr(module, name)
            if callable(value) and not inspect.ismodule(value) and name not in LEFT_OUT:
                found[f"{prefix}.{name}".lstrip(".")] = module, value
    return found


@functools.cache
def valid_calls():
    """Return the `(args, kwargs)` of the calls of each op, and of each public function."""
    ops, functions = collections.defaultdict(list), collections.defaultdict(list)
    names = {id(function): name for name, (_, function) in public_functions().items()}

    def note_op(name, inputs, attrs, *_):
        definition = ec.op_def(name)
        if definition._builtin and sum(arg.is_list for arg in definition.inputs) <= 1:
            op = ec.prepare(name, **attrs)
            ops[name].append((op._group(list(inputs)), dict(op._attrs)))

    def noting(function):
        def call(*args, **kwargs):
            if id(function) in names:
                functions[names[id(function)]].append((list(args), kwargs))
            return function(*args, **kwargs)

        return call

    rows = all_rows()
    with contextlib.ExitStack() as stack:
        for name, (module, function) in public_functions().items():
            if not isinstance(function, type) and module is not ec.nest:
                stack.enter_context(mock.patch.object(module, name.rpartition(".")[2], noting(function)))
        stack.enter_context(checks.observed(note_op))
        for row in rows:
            dtype = (checks.gradient_dtypes(row) or row.dtypes)[0]
            noting(row.function)(*map(ec.constant, row.arrays(dtype)))
            if checks.gradient_dtypes(row):
                # Some ops run only in a derivative.
                function, xs = checks.restricted(row, dtype, checks.drawn(row))
                checks.reverse_derivative(checks.reverse_derivative(function, None), None)(*xs)
    return dict(sorted(ops.items())), dict(sorted(functions.items()))
