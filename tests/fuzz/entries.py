"""Calls of everything else that takes values from users."""

import functools
import inspect
import operator

import numpy as np
from numpy.testing import assert_allclose

import eagercy as ec
import eagercy.numpy as enp
from eagercy._ext.dispatch.opdef import OpDef
from tests.fuzz import values
from tests.fuzz.calls import Call
from tests.fuzz.corpus import public_functions, valid_calls
from tests.fuzz.ops import check_derivative, mutated, names_an_op, op_names
from tests.ops.rows import EVERY, numpy_einsum

OPERATORS = "add sub mul truediv floordiv mod pow matmul and_ or_ xor lshift rshift lt eq ge contains".split()  # noqa: SIM905
NUMPY_FUNCTIONS = [name for name, value in sorted(vars(np).items()) if isinstance(value, np.ufunc)]
NUMPY_FUNCTIONS += ["add.reduce", "add.accumulate", "multiply.outer", "maximum.reduce", "sum", "mean", "max"] * 5
FLOAT64 = np.dtype("float64")


def small_array(rng, dtype=None):
    return values.array(rng, [rng.randrange(5) for _ in range(rng.randrange(5))], dtype)


def garbled(rng, text, pieces):
    """The text with up to three pieces put in or characters left out."""
    for _ in range(rng.randrange(4)):
        where = rng.randint(0, len(text))
        text = text[:where] + rng.choice(("", *pieces)) + text[where + rng.randint(0, 1) :]
    return text


def conversion(rng):
    value = rng.choice((values.anything, values.odd_array, lambda rng: small_array(rng).tolist()))(rng)
    if type(value) is list and rng.random() < 0.7:
        value = values.changed_items(rng, value, lambda item: rng.choice((values.anything(rng), [item], item)))
    elif type(value) is list:
        value = values.meddled(rng, value)
    elif rng.random() < 0.02:
        value = values.shared_rows(rng)
    name = rng.choice(("constant", "convert_to_tensor", "Variable", "identity"))
    kwargs = {} if name == "identity" or rng.random() < 0.4 else {"dtype": rng.choice(EVERY)}
    if name == "constant" and rng.random() < 0.2:
        kwargs["shape"] = values.changed(rng, list(values.shape(rng)))

    def verify(result):
        if isinstance(value, np.ndarray) and "shape" not in kwargs:
            assert result.shape == value.shape

    return Call(name, getattr(ec, name), [value], kwargs, verify)


@functools.cache
def parameters(name):
    try:
        found = inspect.signature(public_functions()[name][1]).parameters.values()
    except ValueError:
        return []
    return [each for each in found if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]


@functools.cache
def function_names():
    return list(public_functions()), list(valid_calls()[1])


def public_function(rng):
    name = rng.choice(function_names()[rng.random() < 0.55])
    if name in valid_calls()[1]:
        args, kwargs = mutated(rng, *rng.choice(valid_calls()[1][name]))
    else:
        required = [each for each in parameters(name) if each.default is each.empty] or [None]
        x = ec.constant(small_array(rng, rng.choice((FLOAT64, None))))
        usual = [x] + [rng.choice((x, x, x, 0, 1, [1, 0], [x, x], x.dtype)) for _ in required[1:]]
        args, kwargs = mutated(rng, usual, {}) if rng.random() < 0.8 else (usual, {})
    for each in parameters(name)[len(args) :]:
        if rng.random() < 0.15:
            kwargs[each.name] = values.changed(rng, each.default)
    return Call(name, public_functions()[name][1], args, kwargs)


def member(rng):
    x = rng.choice((ec.constant, ec.constant, ec.Variable))(values.array(rng))
    if rng.random() < 0.4:
        name, args = rng.choice(OPERATORS), [x, values.changed(rng, +x)]
        return Call(f"operator.{name}", getattr(operator, name), args if name == "contains" else rng.sample(args, 2))
    name = rng.choice([name for name in dir(x) if not name.startswith("_")])

    def use(x, *args):
        found = getattr(x, name)
        return found(*args) if callable(found) else found

    others = [values.changed(rng, rng.choice((0, [1, 0], +x))) for _ in range(rng.randrange(3))]
    return Call(f"{type(x).__name__}.{name}", use, [x, *others])


def numpy_function(rng):
    x = ec.constant(small_array(rng))
    name = rng.choice(NUMPY_FUNCTIONS)
    function = operator.attrgetter(name)(np)
    args = [x, values.changed(rng, x)][: getattr(function, "nin", rng.randint(1, 2))]
    usual = {"axis": 0, "dtype": rng.choice(EVERY), "out": None, "where": True, "keepdims": True}
    kwargs = {key: rng.choice((usual[key], values.changed(rng, usual[key]))) for key in usual if rng.random() < 0.1}
    return Call(f"np.{name}", function, args, kwargs)


def attributes(rng):
    if rng.random() < 0.6:
        name = rng.choice(op_names())
        attrs = {attr.name: values.anything(rng) for attr in ec.op_def(name).attrs if rng.random() < 0.4}
        attrs = rng.choice(valid_calls()[0][name])[1] | attrs
        return Call("prepare", ec.prepare, [name], attrs, excuse=names_an_op)
    pieces = (*":=*?(){},' ", "list(", "int", "type", "None", "T", "N", "real(", "[1]", "-1", "1e999", "\0")
    declarations = (
        ["x: T", rng.choice(("y: N * T", "y: int32?", "y: L"))],
        [rng.choice(("z: real(T)", "z: N * T", "z: L"))],
        ["T: {floating, int32}", "N: int", "L: list(type)", rng.choice(("a: list(int) = [1]", "a: {'p', 'q'} = 'p'"))],
    )
    texts = rng.choice(declarations)
    texts[-1] = garbled(rng, texts[-1], pieces)
    # The constructor parses as `register_op` does, and registers nothing.
    return Call("OpDef", OpDef, ["Fuzzed", *declarations, None], {"stateful": False, "infer": None, "builtin": False})


def index_item(rng, x):
    def bound():
        return rng.choice((None, None, values.integer(rng), values.integer(rng)))

    return rng.choice(
        (
            lambda: rng.randint(-2, 2),
            lambda: values.integer(rng),
            lambda: slice(bound(), bound(), bound()),
            lambda: slice(bound(), bound(), bound()),
            lambda: rng.choice((None, ..., slice(None), True, False)),
            lambda: values.array(rng, x.shape[rng.randint(0, 1) : rng.randint(1, 2)], np.dtype(bool)),
            lambda: values.array(rng, rng.choice(((), (2,), (2, 1), (0,))), np.dtype(rng.choice("bilB"))) // 2,
            lambda: [values.integer(rng), 0],
        )
    )()


def indexing(rng):
    x = small_array(rng) if rng.random() < 0.9 else values.array(rng)
    key = tuple(index_item(rng, x) for _ in range(rng.choice((1, 1, 2, 2, 3, 4))))
    if rng.random() < 0.15:
        return Call("getitem", operator.getitem, [ec.constant(x), tuple(values.changed_items(rng, key, junk(rng)))])
    given = tuple(ec.constant(item) if isinstance(item, np.ndarray) and rng.random() < 0.5 else item for item in key)
    tensor = ec.constant(x)

    def verify(result):
        try:
            expected = np.asarray(x[key], x.dtype)
        except IndexError:
            # NumPy versions differ on whether an index that selects nothing is checked.
            assert result.size == 0, "NumPy refuses this index"
            return
        assert result.shape == expected.shape and np.array_equal(np.asarray(result), expected), "NumPy differs"
        check_derivative(rng, lambda x: x[given], [tensor], {})

    return Call("getitem", operator.getitem, [tensor, given[0] if len(given) == 1 else given], verify=verify)


def array_call(rng):
    """Use a view of a tracked array of `eagercy.numpy`: by an index, an operator or a method."""
    x, step = small_array(rng), rng.choice((..., ..., np.s_[::-1], np.s_[..., 1:], None))
    x = x if x.dtype.kind in "biufc" else np.zeros(x.shape)  # An array of text would be NumPy's own.
    key = tuple(index_item(rng, x) for _ in range(rng.choice((1, 1, 2, 3))))
    key = tuple(values.changed_items(rng, key, junk(rng))) if rng.random() < 0.15 else key
    other = values.changed(rng, rng.choice((0, 1.5, [1, 0], x)))
    # The rest are NumPy's own code, or write files.
    methods = [name for name in dir(enp.ndarray) if name[0] != "_" and name not in ("dump", "tofile", "getfield")]
    name, args = rng.choice(
        (
            ("getitem", [key]),
            ("setitem", [key, other]),
            (rng.choice(("", "i")) + rng.choice(("add", "mul", "truediv", "floordiv", "pow", "matmul")), [other]),
            (rng.choice(methods), [values.changed(rng, rng.choice((0, [1, 0]))) for _ in range(rng.randrange(3))]),
        )
    )

    def use(x, *args):
        with ec.GradientTape() as tape:
            tensor = ec.constant(x)
            if x.dtype.kind in "fc":
                tape.watch(tensor)
            array = enp.array(tensor)[step]
            found = getattr(array, name) if name in methods else functools.partial(getattr(operator, name), array)
            result = found(*args) if callable(found) else found
            if getattr(result, "size", 0) <= 1000:  # NumPy prints every element of an array of many short axes.
                repr(result)
            return ec.convert_to_tensor(array)

    return Call(f"ndarray.{name}", use, [x, *args])


def junk(rng):
    return lambda _: values.anything(rng)


def einsum(rng):
    sizes = {letter: rng.choice((0, 1, 2, 2, 3, 3)) for letter in "abcZ."}
    terms = [rng.choices("abcZ.", k=rng.randrange(4)) for _ in range(rng.randint(1, 3))]
    output = "->" + "".join(rng.sample(sorted(set().union(*terms)), k=len(set().union(*terms)))[rng.randrange(3) :])
    equation = (",".join(map("".join, terms)) + rng.choice(("", output))).replace(".", "...")
    if rng.random() < 0.4:
        equation = garbled(rng, equation, (*"ab,.-> 1é\0", "...", "->"))
    arrays = [values.array(rng, [sizes[c] if rng.random() < 0.95 else 1 for c in term], FLOAT64) for term in terms]
    tensors = [ec.constant(x) for x in arrays]

    def verify(result):
        try:
            expected = numpy_einsum(equation, *arrays)
        except ValueError:
            return
        assert result.shape == expected.shape, "NumPy gives another shape"
        assert_allclose(np.asarray(result), expected, rtol=1e-9)
        check_derivative(rng, functools.partial(ec.einsum, equation), tensors, {})

    return Call("einsum", ec.einsum, [equation, *tensors], verify=verify)


def device(rng):
    def on_device(name):
        with ec.device(name):
            return ec.constant([1.0]) + 1.0

    name = rng.choice(("CPU:0", "/cpu:0", "/device:GPU:1", "/job:localhost/replica:0/task:0/device:CPU:0", ""))
    name = garbled(rng, name, (*"/:*-0 ²٣\0\n", "9" * 30, "9" * 5000, "job:", "device:", "CPU", "task:"))
    name = name if rng.random() < 0.9 else values.anything(rng)
    if rng.random() < 0.5:
        return Call("device", on_device, [name])
    return Call("Tensor.to_device", ec.Tensor.to_device, [ec.constant(1.0), name])


def cache_key(rng):
    args = [values.anything(rng) for _ in range(rng.randrange(3))]
    kwargs = {name: values.anything(rng) for name in "ab" if rng.random() < 0.3}
    if rng.random() < 0.2:
        return Call("function", ec.function(lambda *args, **kwargs: (args, kwargs)), args, kwargs)

    def verify(_):
        key = ec.signature_key(*args, **kwargs)  # The first call may have set off a meddler.
        again = ec.signature_key(*args, **dict(reversed(kwargs.items())))
        assert key == again and hash(key) == hash(again), "One call has two keys"
        assert key != ec.signature_key(*args, None, **kwargs), "Two calls have one key"

    return Call("signature_key", ec.signature_key, args, kwargs, verify)


def dlpack(rng):
    x = rng.choice((values.array, values.odd_array, values.anything))(rng)
    if rng.random() < 0.5:

        def verify(result):
            if type(x) is np.ndarray and x.size and x.dtype != bool:
                assert np.array_equal(np.asarray(result), x)

        return Call("from_dlpack", ec.from_dlpack, [x, rng.choice((None, True, False))], verify=verify)

    def round_trip(tensor, **kwargs):
        return ec.from_dlpack(tensor.__dlpack__(**kwargs), copy=rng.random() < 0.5)

    usual = {"stream": None, "max_version": (1, 0), "dl_device": (1, 0), "copy": True}
    kwargs = {
        key: rng.choice((value, values.changed(rng, value))) for key, value in usual.items() if rng.random() < 0.5
    }
    return Call("__dlpack__", round_trip, [ec.constant(values.array(rng))], kwargs)
