"""Calls of the registered ops through `raw_ops`, with their derivatives and their inference."""

import functools
import re

import eagercy as ec
from eagercy._ext.value.storage import proxy_tensor
from eagercy._graph.inference import AbstractTensor, Symbol, infer_outputs
from tests.fuzz import values
from tests.fuzz.calls import Call, is_internal, read
from tests.fuzz.corpus import valid_calls
from tests.ops import checks

# A derivative may not exist, or may not fit in memory where the result did.
_NO_DERIVATIVE = re.compile("singular|not invertible|converge|positive definite")
_REFUSALS = (MemoryError, NotImplementedError, ec.errors.UnimplementedError)
# SciPy's own loops for the first two run for minutes on huge arguments. The last one exists to raise LookupError.
_LEFT_OUT = {"Hyp1F1", "HypU", "_MissingSlope"}


@functools.cache
def op_names():
    return [name for name in valid_calls()[0] if name not in _LEFT_OUT]


def mutated(rng, args, kwargs):
    """The arguments after one to three changes. Callables stay, since their errors are not ours."""
    args, kwargs = list(args), dict(kwargs)
    keys = [key for key, value in kwargs.items() if not callable(value)]
    kinds = sorted(rng.random() for _ in range(rng.choice((1, 1, 1, 2, 2, 3))))
    for kind in kinds:
        if kind < 0.35:
            args = values.changed_together(rng, args)
        elif args and (kind < 0.75 or not keys):
            where = rng.randrange(len(args))
            args[where] = values.changed(rng, args[where])
        elif keys:
            key = rng.choice(keys)
            kwargs[key] = values.changed(rng, kwargs[key])
    return args, kwargs


def all_tensors(args):
    return all(type(x) is ec.Tensor or (type(x) is list and all(type(y) is ec.Tensor for y in x)) for x in args)


def names_an_op(error):
    if isinstance(error, ec.errors.OpError):
        assert re.search(r"\[Op:\w+\]$", str(error)), f"The error names no op: {error!r:.200}"


def is_an_ops_error(error):
    assert isinstance(error, ec.errors.OpError), f"The error is no OpError: {error!r:.200}"
    names_an_op(error)


def is_plain(value, depth=0):
    if type(value) in (list, tuple):
        return depth < 3 and all(is_plain(item, depth + 1) for item in value)
    return value is None or type(value) in (bool, int, float, str, ec.DType, ec.Tensor)


def vaguer(rng, shape):
    return rng.choice((None, shape, shape, [rng.choice((size, None)) for size in shape]))


def check_inference(rng, name, args, attrs, outputs):
    op, inputs = ec.prepare(name, **attrs), ec.nest.flatten(args)
    for i, x in enumerate(inputs):
        if rng.random() < 0.3:
            shape = vaguer(rng, x.shape)
            inputs[i] = proxy_tensor(Symbol(AbstractTensor(shape, x.dtype)), x.dtype, shape)
    for known, output in zip(infer_outputs(op, inputs), outputs, strict=True):
        assert known.shape.is_compatible_with(output.shape), f"infer gave {known.shape} for {output.shape}"


def check_derivative(rng, function, args, kwargs):
    sources = [x for x in checks.inexact(ec.nest.flatten(args)) if rng.random() < 0.8]
    sources = list({id(x): x for x in sources}.values())
    if not sources:
        return
    try:
        if rng.random() < 0.3:
            with ec.autodiff.ForwardAccumulator(sources, sources) as accumulator:
                like = checks.inexact(checks.as_list(function(*args, **kwargs)))
            derivatives = accumulator.jvp(like)
        else:
            with ec.GradientTape() as tape:
                tape.watch(sources)
                targets = checks.inexact(checks.as_list(function(*args, **kwargs)))
            like, derivatives = sources, tape.gradient(targets, sources) if targets else [None] * len(sources)
    except Exception as error:
        excused = type(error) is LookupError or isinstance(error, _REFUSALS) or _NO_DERIVATIVE.search(str(error))
        if is_internal(error) or not excused:
            raise
        return
    read(derivatives)
    for derivative, x in zip(derivatives, like, strict=True):
        if isinstance(derivative, ec.Tensor):
            assert (derivative.shape, derivative.dtype) == (x.shape, x.dtype), "A derivative has another shape or dtype"


def run_batched(rng, function, args, kwargs):
    """Return the first result for a batch that has some of the tensors twice."""
    flat = ec.nest.flatten(args)
    axes = [rng.choice((0, 0, -1, None)) if i else 0 for i in range(len(flat))]
    batch = [x if axis is None else ec.stack([x, x], axis) for x, axis in zip(flat, axes, strict=True)]
    results = ec.vmap(lambda *flat: function(*ec.nest.pack_sequence_as(args, flat), **kwargs), tuple(axes))(*batch)
    return ec.nest.map_structure(lambda y: y if y is None else y[0], results)


def run_otherwise(rng, function, args, kwargs):
    """Make the call in a trace that knows some of the shapes, compiled, under vmap, or on an asynchronous executor."""
    flat, way = ec.nest.flatten(args), rng.random()
    if 0.2 <= way < 0.45 and flat:
        return run_batched(rng, function, args, kwargs)
    if way < 0.2:
        with ec.runtime.Executor(True) as executor:
            result = function(*args, **kwargs)
        executor.wait()
        return result
    # The others are constants of the trace, whose values inference sees.
    compiles = way > 0.9
    shapes = [x.shape if compiles else vaguer(rng, x.shape) for x in flat]
    specs = {i: ec.TensorSpec(shapes[i], x.dtype) for i, x in enumerate(flat) if rng.random() < 0.7}

    def body(*given):
        given = dict(zip(specs, given, strict=True))
        return function(*ec.nest.pack_sequence_as(args, [given.get(i, x) for i, x in enumerate(flat)]), **kwargs)

    return ec.function(body, list(specs.values()), jit_compile=compiles)(*(flat[i] for i in specs))


def op_call(rng):
    name = rng.choice(op_names())
    args, attrs = mutated(rng, *rng.choice(valid_calls()[0][name]))
    definition, tensors = getattr(ec.raw_ops, name), all_tensors(args)
    foreign = any(callable(value) for value in attrs.values())
    plain = is_plain(args) and is_plain(list(attrs.values()))

    def verify(result):
        outputs = checks.as_list(result)
        grouped = [type(x) is list for x in args] == [arg.is_list for arg in definition.inputs[: len(args)]]
        if plain and tensors and grouped and sum(x.size for x in outputs) <= values.MAX_COUNT:
            if rng.random() < 0.5:
                check_inference(rng, name, args, attrs, outputs)
            else:
                check_derivative(rng, definition, args, attrs)

    excuse = None if foreign else is_an_ops_error if plain else names_an_op
    if tensors and rng.random() < 0.2:

        def verify_same(result):
            if all(x.size == 0 for x in checks.as_list(result)):
                return  # A trace may know such a result without running the op, and so without its errors.
            eager = checks.as_list(definition(*args, **attrs))
            assert [(x.shape, x.dtype) for x in checks.as_list(result)] == [(x.shape, x.dtype) for x in eager]

        def otherwise(*args, **attrs):
            return run_otherwise(rng, definition, list(args), attrs)

        same = verify_same if plain and not definition.stateful else None
        return Call(f"transformed {name}", otherwise, args, attrs, same, excuse)
    return Call(f"raw_ops.{name}", definition, args, attrs, verify, excuse)
