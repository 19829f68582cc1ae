"""Odd values, and small changes to good ones. Everything is drawn from the `random.Random` that is passed in."""

import collections
import decimal
import fractions
import math

import numpy as np

import eagercy as ec
from tests.ops.rows import EVERY, numpy_dtype

DTYPES = [np.dtype(object if name == "string" else numpy_dtype(name)) for name in EVERY]
SIZES = (0, 0, 1, 1, 2, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 33, 65)
LARGE = (67, 129, 259)  # Enough for blocked loops and for threads.
# Nothing lies between those and huge, where a valid call would be slow.
HUGE = (2**31 - 1, 2**31, 2**32, 2**32 + 1, 2**40, 2**58, 2**61, 2**62, 2**63 - 1)
FLOATS = (0.0, -0.0, 0.5, 1.0, -1.0, 1e-45, 1e-310, 3e38, -1e308, 1e19, -3e9, math.inf, -math.inf, math.nan)
TEXTS = ("", " ", "SAME", "VALID", "NCHW", "NHWC", "float32", "int64", "fro", "\0", "é", "\ud800", "%s{}", "x" * 300)
MAX_COUNT = 150_000
_STOCK = np.random.default_rng(0).uniform(0, 4, MAX_COUNT + 64)
_FILLS = {
    dtype: np.array([b"", b"s", b"ss", b"t"], object)[_STOCK.astype(int)] if dtype.kind == "O" else _STOCK.astype(dtype)
    for dtype in DTYPES
}


class Awkward:
    """Answers every numeric and sequence protocol with one value, whether that suits it or not."""

    def __init__(self, answer):
        self.answer = answer

    def __repr__(self):
        return f"Awkward({self.answer!r})"

    def _reply(self, *_, **__):
        if isinstance(self.answer, Exception):
            raise self.answer
        return self.answer

    __index__ = __float__ = __len__ = __bool__ = __array__ = __iter__ = __hash__ = __dlpack__ = _reply


class Meddler:
    """Empties the list that holds it as soon as it is asked for anything."""

    def __init__(self, holder):
        self.holder = holder

    def __repr__(self):
        return "Meddler()"

    def __index__(self):
        self.holder.clear()
        return 1

    def __float__(self):
        return float(self.__index__())

    def __array__(self, *_, **__):
        return np.array(self.__index__())

    def __eq__(self, other):
        return not self.__index__()

    def __getattr__(self, name):
        if name != "holder":
            self.holder.clear()
        raise AttributeError(name)

    __hash__ = __index__


def meddled(rng, items):
    """A list of the items, of which it may be the only owner, with a meddler among them."""
    items = list(items)
    items.insert(rng.randint(0, len(items)), Meddler(items))
    return items


class Listing(list):
    pass


class Whole(int):
    pass


Pair = collections.namedtuple("Pair", "first second")


def integer(rng, near=0):
    kind = rng.random()
    if kind < 0.35:
        return near + rng.choice((-2, -1, 1, 2))
    if kind < 0.65:
        return rng.randint(-5, 5)
    if kind < 0.75:
        return rng.choice((31, 32, 33, 64, 127, 128, 255, -33, -129))
    return rng.choice(HUGE) if kind < 0.9 else -rng.choice(HUGE) - rng.randint(0, 1)


def shape(rng):
    kind = rng.random()
    if kind < 0.05:
        return (1,) * rng.choice((6, 30, 31, 32))
    sizes = [rng.choice(SIZES) for _ in range(rng.choice((0, 1, 1, 2, 2, 3, 4, 5)))]
    return hollow(rng, sizes) if kind < 0.1 else tuple(sizes)


def hollow(rng, sizes):
    """A shape with no elements, but with a size that no loop may run over."""
    sizes = list(sizes) + [1] * (2 - len(sizes))
    empty, huge = rng.sample(range(len(sizes)), 2)
    sizes[empty], sizes[huge] = 0, rng.choice((2**31, 2**32 + 1, 2**40))
    return tuple(sizes)


def bounded(sizes):
    sizes = list(sizes[:32])
    while math.prod(sizes) > MAX_COUNT or math.prod(filter(None, sizes)) > 2**56:
        sizes[sizes.index(max(sizes))] = 2
        if max(sizes) == 2:
            del sizes[6:]
    return sizes


def array(rng, sizes=None, dtype=None):
    sizes, start = bounded(shape(rng) if sizes is None else sizes), rng.randrange(64)
    fill = _FILLS[rng.choice(DTYPES) if dtype is None else dtype]
    return fill[start : start + math.prod(sizes)].copy().reshape(sizes)  # A call may write to it, as through `out=`.


def resized(rng, x, sizes):
    """An array of another shape with the same values, repeated."""
    sizes = bounded(sizes)
    if not x.size or 0 in sizes:
        return array(rng, sizes, x.dtype)
    return x.ravel().take(np.arange(math.prod(sizes)) % x.size).reshape(sizes)


def recast(rng, x, dtype):
    if "O" in (x.dtype.kind, dtype.kind) or not x.size:
        return array(rng, x.shape, dtype)
    return (x.real if dtype.kind != "c" else x).astype(dtype)


def spiked(rng, x):
    """A copy with an extreme value in one place, or in all."""
    if not x.size or x.dtype.kind == "O":
        return x
    flat, where = x.flatten(), rng.randrange(x.size)
    value = integer(rng, int(flat[where]) % 100) if x.dtype.kind in "iu" else rng.choice(FLOATS)
    if x.dtype == np.int32 and not -(2**31) <= value < 2**31:
        flat = flat.astype(np.int64)
    flat[where if rng.random() < 0.8 else ...] = np.array(value).astype(flat.dtype)
    return flat.reshape(x.shape)


def changed_items(rng, items, change):
    """A copy of a sequence with one item changed, dropped or added, or with none or very many."""
    items, kind = list(items), rng.random()
    where = rng.randrange(len(items) or 1)
    if not items:
        return [change(1)]
    if kind < 0.6:
        items[where] = change(items[where])
    elif kind < 0.75:
        del items[where]
    elif kind < 0.9:
        items.insert(rng.randint(0, len(items)), items[where] if rng.random() < 0.5 else change(items[where]))
    else:
        items = rng.choice(([], items[::-1], (items * 70)[: rng.choice((32, 33, 70))]))
    return items


def changed_array(rng, x):
    kind = rng.random()
    if x.size > MAX_COUNT or x.dtype not in _FILLS:
        return array(rng)
    if kind < (0.6 if x.dtype.kind == "i" else 0.25):
        return spiked(rng, x)
    if kind < 0.88:
        return resized(rng, x, changed_items(rng, x.shape, lambda _: rng.choice(SIZES)))
    if kind < 0.91:
        return resized(rng, x, hollow(rng, x.shape))
    return recast(rng, x, rng.choice(DTYPES)) if kind < 0.96 else array(rng)


def odd_array(rng):
    """An array that is not laid out, or typed, as a tensor is."""
    x = array(rng, [rng.choice(SIZES[:9]) for _ in range(rng.randint(1, 3))])
    numeric = x if x.dtype.kind in "iufc" else array(rng, x.shape, DTYPES[3])
    return rng.choice(
        (
            lambda: x.T,
            lambda: x[::-2],
            lambda: np.broadcast_to(x, (2, *x.shape)),
            lambda: np.broadcast_to(x.ravel()[:1, None], (min(x.size, 1), 2**40)),
            lambda: numeric.astype(numeric.dtype.newbyteorder()),
            lambda: np.frombuffer(b"." + numeric.tobytes(), numeric.dtype, offset=1),
            lambda: np.zeros(x.shape, rng.choice(("U3", "S2", "g", "G", "M8[s]", "m8[s]", "i4,f4", "V0", "O", "T"))),
            lambda: np.full(x.shape, 7, np.uint8).view(bool),
            lambda: np.ma.masked_array(numeric, rng.random() < 0.5),
            lambda: np.ones((1,) * rng.choice((32, 33, 64)), rng.choice("fO")),
            lambda: numeric.astype(object),
        )
    )()


def nested(rng):
    """A list that is very deep, or endless."""
    value, kind = rng.choice((1.0, b"s", [], 2)), rng.random()
    if kind < 0.3:
        value = []
        value.append(value)
        return value
    for _ in range(rng.choice((31, 32, 33, 101, 300))):
        value = [value]
    return value


def shared_rows(rng):
    """A small object that describes 10**15 rows."""
    value = rng.choice((1.0, b"s", [], np.ones(0), np.ones(2), ec.constant(1), None))
    for _ in range(5):
        value = [value] * 1000
    return value


def slices(rng):
    indices, sizes = (np.array(items, rng.choice("biilB")) for items in ([0, 1], [2, 3]))
    parts = [array(rng, (2, 3), rng.choice((np.dtype("float64"), None))), indices, sizes]
    where = rng.randrange(3)
    parts[where] = resized(rng, parts[where], shape(rng)) if rng.random() < 0.3 else spiked(rng, parts[where])
    return ec.IndexedSlices(*parts)


def scalar(rng):
    return rng.choice(
        (
            lambda: integer(rng),
            lambda: integer(rng),
            lambda: rng.choice(FLOATS),
            lambda: rng.choice((True, False, None, None, 1j, complex(math.nan, math.inf), 2**63, 2**64, -(10**400))),
            lambda: rng.choice(TEXTS),
            lambda: rng.choice((b"", b"\xff\0", b"SAME")),
            lambda: array(rng, ())[()],
        )
    )()


def anything(rng, depth=0):
    kind = rng.random()
    if kind < 0.3 or depth > 2:
        return scalar(rng)
    if kind < 0.5:
        return ec.constant(array(rng))
    if kind < 0.7:
        items = [anything(rng, depth + 1) if rng.random() < 0.3 else integer(rng) for _ in range(rng.randrange(4))]
        return rng.choice((list, list, tuple, Listing))(items)
    return rng.choice(
        (
            lambda: array(rng),
            lambda: odd_array(rng),
            lambda: nested(rng),
            lambda: meddled(rng, [rng.choice((integer, anything))(rng) for _ in range(rng.randrange(3))]),
            lambda: ec.Variable(array(rng)),
            lambda: slices(rng),
            lambda: ec.as_dtype(rng.choice(EVERY)),
            lambda: ec.TensorShape(rng.choice((None, (), (None, 2), (2**40,)))),
            lambda: Awkward(rng.choice((anything(rng, depth + 1), KeyError("awkward")))),
            lambda: {rng.choice(("a", 1, None)): anything(rng, depth + 1), "b": 1.0},
            lambda: Pair(anything(rng, depth + 1), 2),
            lambda: slice(scalar(rng), scalar(rng), scalar(rng)),
            lambda: rng.choice((..., NotImplemented, int, len, {1}, range(3), bytearray(2), memoryview(b"ab"))),
            lambda: rng.choice((Whole(2), fractions.Fraction(1, 3), decimal.Decimal(1), iter([1, 2]), np.float32)),
        )
    )()


def changed(rng, value):
    """Mostly a value of the same kind, since that gets past the first checks."""
    if rng.random() < 0.1:
        return anything(rng)
    if isinstance(value, ec.Tensor):
        return ec.constant(changed_array(rng, np.asarray(value)))
    if type(value) is np.ndarray:
        return changed_array(rng, value)
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return integer(rng, value)
    if isinstance(value, float):
        return rng.choice(FLOATS)
    if isinstance(value, str):
        return rng.choice(TEXTS)
    if isinstance(value, ec.DType):
        return ec.as_dtype(rng.choice(EVERY))
    if isinstance(value, list | tuple) and not isinstance(value, ec.TensorShape):
        if rng.random() < 0.05:
            return meddled(rng, value[rng.randrange(2) :])
        return changed_items(rng, value, lambda item: changed(rng, item))
    return rng.choice((integer(rng), [integer(rng)], anything(rng)))


def changed_together(rng, values):
    """Change one size, or one dtype, wherever it occurs, so that the arguments still fit one another."""
    arrays = [np.asarray(x) for x in ec.nest.flatten(values) if isinstance(x, ec.Tensor)]
    if not arrays:
        return values
    model, kind = rng.choice(arrays), rng.random()
    dtype = rng.choice(DTYPES)
    new = {rng.choice(model.shape or (1,)): rng.choice(SIZES if kind < 0.86 else LARGE) if kind < 0.9 else 2**40}
    if kind >= 0.9:
        new.setdefault(rng.choice(model.shape or (1,)), 0)

    def change(value):
        if type(value) in (list, tuple):
            return type(value)(map(change, value))
        if not isinstance(value, ec.Tensor):
            return value
        x = np.asarray(value)
        if kind < 0.3:
            return ec.constant(recast(rng, x, dtype)) if x.dtype == model.dtype else value
        if x.dtype.kind == "i" and x.ndim == 1 and x.size < 6 and rng.random() < 0.5:
            return ec.constant(np.array([new.get(size, size) for size in x.tolist()], np.int64))
        return ec.constant(resized(rng, x, [new.get(size, size) for size in x.shape]))

    return change(values)


def show(value, depth=0):
    """Short text for an argument, however large or deep it is."""
    if isinstance(value, ec.Tensor | np.ndarray):
        items = f" {np.asarray(value).ravel().tolist()}" if 0 < value.size <= 8 else ""
        return f"<{type(value).__name__} {value.dtype.name}{list(value.shape)}{items}>"
    if type(value) in (list, tuple):
        text = (
            "..." if depth > 3 else ", ".join(show(item, depth + 1) for item in value[:8]) + ", ..." * (len(value) > 8)
        )
        return f"[{text}]" if type(value) is list else f"({text})"
    return f"{value!r:.120}"
