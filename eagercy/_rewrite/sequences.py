"""What a `for` can run over as an op: sequences whose item can be found from a traced index."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from eagercy._ext.array.ndarray import Array, ndarray, new_array, python_number, unwrap, wrap
from eagercy._ext.batch.level import is_batched
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.value.tensor import Tensor, VariableBase, proxy_of
from eagercy._graph.inference import Symbol
from eagercy._ops.basic import NARROW, cast, shape_of
from eagercy._ops.selection import maximum
from eagercy._rewrite import integers
from eagercy._rewrite.journal import refuse, state


class Rows:
    """`length` items, each `at(index)`. The length is a tensor if only a run can tell it, and None if there is no end.

    `native` makes Python's own iterator, which there is unless the length is a tensor.
    """

    def __init__(self, length: Any, at: Callable[[Any], Any], native: Callable[[], Iterator[Any]]) -> None:
        self.length, self.at, self.native = length, at, native

    def __iter__(self) -> Iterator[Any]:
        return self.native()


def is_traced(value: Any) -> bool:
    """Return whether a value is a tensor or an array whose elements only a run can tell."""
    if isinstance(value, Array):
        value = unwrap(value)
    return type(value) is Tensor and (isinstance(proxy_of(value), Symbol) or is_batched(value))


def pick(items: list[Any] | tuple[Any, ...] | range, index: Any, numpy: bool) -> Any:
    """Return the item of a sequence of numbers, or of scalars, that a traced integer picks."""
    kinds = set(map(type, items))
    if kinds == {int} or kinds == {float}:
        data = np.array(items)
        if data.dtype.kind not in "if" or (kinds == {int} and np.abs(data).max() >= 2**31):
            refuse("it picks from a list of very large integers")
        item = unwrap(wrap(data)[index]) if numpy else convert_to_tensor(data)[index]
        return integers.traced_int(item, numpy) if kinds == {int} else python_number(item) if numpy else NARROW(item)
    is_scalar = numpy and all(isinstance(x, float | np.number | Array) and type(x) is not ndarray for x in items)
    # Stacking traced values on each turn would make a loop quadratic.
    if not is_scalar or (state.journal is not None and state.journal.optional and any(map(is_traced, items))):
        refuse(f"it picks an item of a {type(items).__name__}. Make that an array or a tensor")
    return new_array(list(items))[index]


def rows_of(value: Any, numpy: bool) -> Rows | None:
    """Return the rows of what a `for` runs over, or None if only Python can iterate over it."""
    if isinstance(value, Rows):
        return value
    if type(value) is range:
        return Rows(len(value), lambda i: _affine(value.start, value.step, i), value.__iter__)
    if isinstance(value, Tensor | VariableBase | ndarray) and value.ndim:
        tensor = convert_to_tensor(value) if isinstance(value, VariableBase) else value
        length = shape_of(unwrap(tensor))[0] if tensor.shape[0] is None else tensor.shape[0]
        return Rows(length, tensor.__getitem__, tensor.__iter__)
    if numpy and type(value) is np.ndarray and value.ndim and value.dtype.kind in "biufc":
        return Rows(len(value), lambda i: read_only(wrap(value)[i]), value.__iter__)
    if type(value) in (list, tuple) and value and type(value[0]) in (int, float, np.float64):
        length = len(value)

        def at(index: Any) -> Any:
            if len(value) != length:
                refuse("it changes the list that it runs over")
            return pick(value, index, numpy)

        return Rows(length, at, value.__iter__)
    return None


def read_only(value: Any) -> Any:
    """Return an array that is a copy where NumPy has a view, so that a write is an error and is not lost."""
    if type(value) is ndarray:
        value._readonly = True
    return value


def _affine(start: Any, step: Any, index: Any) -> Any:
    scaled = index if type(step) is int and step == 1 else _operate(operator.mul, step, index)
    return scaled if type(start) is int and start == 0 else _operate(operator.add, start, scaled)


def _operate(op: Any, a: Any, b: Any) -> Any:
    return integers.operate(op, a, b) if integers.is_traced_int(a) or integers.is_traced_int(b) else op(a, b)


def _range(numpy: bool, *args: Any) -> Rows | None:
    if not any(map(is_traced, args)) or len(args) > 3:
        return None
    for each in filter(is_traced, args):
        if not unwrap(each).dtype.is_integer or each.ndim:
            raise TypeError(f"range takes integers, not a traced value of dtype {each.dtype} and shape {each.shape}")
    bounds = [
        operator.index(x)
        if not is_traced(x)
        else x
        if integers.is_traced_int(x)
        else integers.traced_int(unwrap(x), numpy)
        for x in args
    ]
    start, stop, step = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if type(step) is not int or not step:
        refuse("the step of a range must be known, and not zero")
    span = unwrap(stop - start if step > 0 else start - stop)
    length = cast(maximum(span if abs(step) == 1 else (span + (abs(step) - 1)) // abs(step), 0), "int64")
    return Rows(length, lambda i: _affine(start, step, i), lambda: iter(range(*args)))


def _zip(parts: list[Rows], native: Callable[[], Iterator[Any]]) -> Rows | None:
    lengths = [each.length for each in parts if each.length is not None]
    if len(lengths) > 1 and not all(type(length) is int for length in lengths):
        return None
    return Rows(min(lengths, default=None), lambda i: tuple(each.at(i) for each in parts), native)


def iterable(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], numpy: bool) -> Rows | None:
    """Return the rows of a call of `range`, `zip`, `enumerate`, `reversed` or `count`, or None if it has none."""

    def native() -> Any:
        return function(*args, **kwargs)

    if function is range and not kwargs:
        return _range(numpy, *args)
    if function is itertools.count and not kwargs and len(args) < 3 and all(type(x) is int for x in args):
        start, step = args[0] if args else 0, args[1] if len(args) > 1 else 1
        return Rows(None, lambda i: _affine(start, step, i), native)
    if not args or not any(function is each for each in (zip, enumerate, reversed)):
        return None
    found = [rows_of(each, numpy) for each in (args if function is zip else args[:1])]
    parts = [each for each in found if each is not None]
    if len(parts) < len(found):
        return None
    if function is zip:
        lengths = {each.length if type(each.length) is int else None for each in parts}
        return None if kwargs.get("strict") and (len(lengths) > 1 or None in lengths) else _zip(parts, native)
    (rows,) = parts
    if function is enumerate:
        start = kwargs.get("start", args[1] if len(args) > 1 else 0)
        return _zip([Rows(None, lambda i: _affine(start, 1, i), itertools.count), rows], native)
    if rows.length is None:
        return None
    last = rows.length - 1 if type(rows.length) is int else integers.traced_int(rows.length - 1, numpy)
    return Rows(rows.length, lambda i: rows.at(_operate(operator.sub, last, i)), native)
