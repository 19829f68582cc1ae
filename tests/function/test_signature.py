import collections
import dataclasses
import enum
import functools
import gc
import weakref

import numpy as np
import pytest

import eagercy as ec

Point = collections.namedtuple("Point", "x y")
Pair = collections.namedtuple("Pair", "x y")


@dataclasses.dataclass
class Options:
    scale: object


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


class Thing:
    def method(self):
        return 1

    def other(self):
        return 2


def slices(rows):
    return ec.IndexedSlices(ec.ones([rows, 2]), ec.zeros([rows], ec.int32), ec.constant([5, 2]))


def test_unlike_values_have_unlike_keys():
    t, things = ec.constant(1.0), [Thing(), Thing()]
    values = [
        *(None, 0, 1, 1.0, True, False, 0.0, -0.0, float("nan"), 1j, complex(0, -0.0), 0j, "1", b"1", bytearray(b"1")),
        *([], (), {}, set(), [[]], [[], []], [[[]]], [1], (1,), [1.0], {1}, {True}, frozenset({1}), [None]),
        *({"a": 1}, {"b": 1}, {1: 1}, {True: 1}, {"a": 1, "b": 2}, {"b": 2, "a": 1}, collections.OrderedDict(a=1)),
        *(Point(1, 2), Pair(1, 2), (1, 2), ec.TensorShape([1, 2]), range(2), slice(0, 2, 1), Options(1), Options(1.0)),
        *(t, [t], [[t], t], [[t, t]], ec.ones([1]), ec.ones([1, 23]), ec.ones([12, 3]), ec.constant(1), slices(1)),
        *(slices(2), ec.Variable(1.0), ec.Variable(1.0), ec.float32, ec.float64, Colour.RED, Colour.BLUE, int, float),
        *(*things, things[0].method, things[1].method, things[0].other, len, abs, object(), object()),
        ec.TensorSpec([], ec.float32),
    ]
    assert len({ec.signature_key(value) for value in values}) == len(values)
    assert len({ec.signature_key(1, 2), ec.signature_key((1, 2)), ec.signature_key(1, b=2)}) == 3


def test_equal_calls_have_equal_keys():
    thing, variable = Thing(), ec.Variable(1.0)

    def make():
        return [float("nan"), 10**30, {"a": [ec.ones([2])]}, Options(2), thing, thing.method, variable, slices(2)]

    assert ec.signature_key(*make()) == ec.signature_key(*make())
    assert ec.signature_key(a=1, b=2) == ec.signature_key(b=2, a=1)
    assert ec.signature_key(np.zeros(2, np.float32)) == ec.signature_key(ec.ones([2]))


def test_a_key_keeps_no_object_alive_and_matches_no_successor():
    thing = Thing()
    reference, key = weakref.ref(thing), ec.signature_key(thing)
    del thing
    assert reference() is None
    assert all(ec.signature_key(Thing()) != key for _ in range(10))


def test_a_structure_that_contains_itself_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(ValueError, match="limit of 100"):
        ec.signature_key(loop)


def test_every_spelling_of_a_call_shares_a_trace():
    f = ec.function(lambda x, y=2, *, z=3, w=4: x * y + z * w)
    t = ec.constant(1)
    results = [f(t), f(t, 2), f(x=t), f(y=2, x=t), f(t, w=4, z=3), f(t, z=3, w=4)]
    assert ([int(r) for r in results], f.trace_count) == ([14] * 6, 1)
    for args, kwargs, text in [((), {}, "missing"), ((t, 1, 2), {}, "takes 2"), ((t,), {"x": t}, "multiple values")]:
        with pytest.raises(TypeError, match=text):
            f(*args, **kwargs)
    with pytest.raises(TypeError, match="unexpected keyword"):
        f(t, q=1)


def test_extra_keywords_keep_their_order():
    f = ec.function(lambda **named: ec.stack(list(named.values())))
    one, two = ec.constant(1), ec.constant(2)
    assert [f(a=one, b=two).tolist(), f(b=two, a=one).tolist()] == [[1, 2], [2, 1]]


def test_structures_carry_tensors_in_and_out():
    f = ec.function(lambda p, o, s: {"p": Point(p.y, p.x), "o": Options(o.scale * 2), "s": s, "none": None, "n": 3})
    for value in (1.0, 5.0):
        got = f(Point(ec.constant(value), np.float32(7)), Options(ec.constant(value)), slices(2))
        assert (float(got["p"].x), float(got["p"].y), float(got["o"].scale)) == (7, value, 2 * value)
        assert isinstance(got["s"], ec.IndexedSlices)
        assert (got["none"], got["n"].dtype, list(got)) == (None, ec.int32, ["p", "o", "s", "none", "n"])
    assert f.trace_count == 1


@pytest.mark.parametrize("make", [Thing, lambda: ec.Variable(1.0)])
def test_a_dead_argument_drops_its_trace(make):
    f = ec.function(lambda value: value + 1 if isinstance(value, ec.Variable) else 2.0)
    value = make()
    assert float(f(value)) == 2
    references = [weakref.ref(value), weakref.ref(f.get_concrete_function(value))]
    del value
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_the_cache_is_bounded_and_retracing_names_the_argument():
    f = ec.function(lambda x, step: x + step)
    t = ec.constant(0)
    with pytest.warns(RuntimeWarning, match="its argument 'step' keeps changing") as caught:
        traces = [weakref.ref(f.get_concrete_function(t, i)) for i in range(200) if int(f(t, 0)) == 0]
    assert [w.filename for w in caught] == [__file__]
    assert sum(trace() is not None for trace in traces) == 128
    assert f.trace_count == 200


def test_the_short_path_tells_defaults_from_other_values():
    f, t = ec.function(lambda x, n=1, *, m=0: x * n + m), ec.constant(1)
    calls = [((), {}), ((2,), {}), ((), {"m": 5}), ((), {})]
    assert [int(f(t, *args, **kwargs)) for args, kwargs in calls for _ in range(3)][::3] == [1, 2, 6, 1]
    assert f(ec.constant([1, 2])).tolist() == [1, 2]


def test_a_wrapper_is_called_as_its_caller_spelled_it():
    def inner(context, x=0, k=1, bias=ec.constant(10)):  # noqa: B008
        return context * x * k + bias

    @ec.function
    @functools.wraps(inner)
    def wrapper(*args, **kwargs):
        return inner(2, *args, **kwargs)

    t = ec.constant(3)
    assert [int(r) for r in (wrapper(t), wrapper(t, k=5), wrapper(x=t), wrapper(t, bias=t))] == [16, 40, 16, 9]
