"""Calls of the functions of `eagercy.numpy` on tracked arrays."""

import contextlib
import functools
import inspect

import numpy as np

import eagercy as ec
import eagercy.numpy as enp
from tests.fuzz import values
from tests.fuzz.calls import Call, is_internal, read
from tests.fuzz.entries import small_array
from tests.fuzz.ops import mutated

# These touch files or raw memory, or change the process for later calls.
LEFT_OUT = {"fromfile", "fromregex", "genfromtxt", "load", "loadtxt", "save", "savetxt", "savez", "savez_compressed"}
LEFT_OUT |= {"frombuffer", "ndarray", "printoptions", "set_printoptions", "setbufsize", "seterr", "seterrcall"}


@functools.cache
def functions():
    """List each name with its function and its number of required arguments."""
    found = []
    for module, original in ((enp, np), (enp.linalg, np.linalg), (enp.fft, np.fft)):
        for name in sorted(set(module.__all__) - LEFT_OUT):
            function, theirs = getattr(module, name), getattr(original, name, None)
            if callable(function) and function is not theirs:
                found.append((f"{module.__name__}.{name}", function, *parameters(theirs)))
    return found


def parameters(function):
    """Return the number of required parameters, and the defaults of the others."""
    if isinstance(function, np.ufunc):
        return function.nin, {"out": None, "where": True, "dtype": None}
    with contextlib.suppress(ValueError, TypeError):
        named = [each for each in inspect.signature(function).parameters.values() if "VAR" not in each.kind.name]
        defaults = {each.name: each.default for each in named if each.default is not each.empty}
        return len(named) - len(defaults), defaults
    return 1, {}


def function_call(rng):
    name, function, required, defaults = rng.choice(functions())
    x = ec.constant(small_array(rng, np.dtype("float64")) if rng.random() < 0.7 else values.array(rng, (3, 3)))
    usual = [x if i == 0 else rng.choice((x, x, x, 0, 1, 2, [1, 0])) for i in range(max(required, 1))]
    usual[0] = [x, x] if rng.random() < 0.1 else x
    args = mutated(rng, usual, {})[0] if rng.random() < 0.5 else usual
    if not any(type(each) is ec.Tensor and each.size for each in args):
        args = usual  # Or the call would be NumPy's own.
    kwargs = {
        key: rng.choice((0, 1, -1, True, x, values.changed(rng, default)))
        for key, default in defaults.items()
        if rng.random() < 0.15
    }

    def use(*args, **kwargs):
        def wrapped(value):
            # As NumPy does, the functions that join arrays would list every row of a huge, empty one.
            if type(value) is ec.Tensor and value.dtype != ec.string and max(value.shape, default=0) < 1 << 20:
                tape.watch(value)
                return enp.array(value)
            return list(map(wrapped, value)) if type(value) is list and len(value) == 2 else value

        with ec.GradientTape() as tape:
            result = function(*map(wrapped, args), **{key: wrapped(value) for key, value in kwargs.items()})
            results = result[:4] if isinstance(result, list | tuple) else [result]
            targets = [ec.convert_to_tensor(y) for y in results if isinstance(y, enp.ndarray)]
        try:
            read(tape.gradient([y for y in targets if y.size <= values.MAX_COUNT], [x]))
        except Exception as error:
            if is_internal(error):
                raise
        return targets

    return Call(name, use, args, kwargs)
