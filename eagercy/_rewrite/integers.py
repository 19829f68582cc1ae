"""Python's integers in a trace: a loop's index, and the counters that a branch or a loop carries.

Among tensors such an integer is an int32 scalar that takes the dtype of what it meets, and among arrays an int64 one.
Python's never overflow, so `state.ints` has for each, by tensor id, its values on all turns, or one of two marks.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from eagercy._base.source import user_line
from eagercy._ext.array.ndarray import Array, generic, is_python_number, python_number, unwrap
from eagercy._ext.dispatch.weak import is_weak
from eagercy._ext.value.tensor import Tensor, TensorLike, proxy_of, tensor_id
from eagercy._ops.basic import NARROW, cast
from eagercy._rewrite.journal import refuse, require, state
from eagercy._rewrite.proxies import IN_PLACE

FREE = "free"  # It does not depend on its own value of an earlier turn.
CARRIED = "carried"  # It may, and so could grow without bound.
_MAX_TABLE = 1 << 22
_TABULATED = {operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, operator.pow}
_GROWING = {operator.add, operator.sub, operator.mul, operator.pow, operator.lshift}


def is_traced_int(value: Any) -> bool:
    """Return whether a value stands for one of Python's integers that only a run can tell."""
    if type(value) is Tensor:
        return tensor_id(value) in state.ints
    return is_python_number(value) and value.dtype.kind == "i" and proxy_of(unwrap(value)) is not None


def traced_int(tensor: Tensor, numpy: bool, values: Any = FREE) -> Any:
    """Return a scalar that stands for a Python integer with these values."""
    result = python_number(tensor) if numpy else cast(tensor, "int32")
    state.ints[tensor_id(unwrap(result))] = values
    return result


def values_of(value: Any) -> Any:
    """Return an integer's values on all turns as floats, or its mark."""
    if is_traced_int(value) or (isinstance(value, Array) and proxy_of(unwrap(value)) is not None):
        return state.ints.get(tensor_id(unwrap(value)), FREE)
    return np.float64(operator.index(value))


def _is_int(value: Any) -> bool:
    return type(value) in (int, bool) or is_traced_int(value) or (is_python_number(value) and value.dtype.kind == "i")


def _is_truth(value: Any) -> bool:
    return type(value) is bool or (type(value) is Tensor and value.dtype.is_bool and value.shape.rank == 0)


def _as_float(value: Any) -> Any:
    if not is_traced_int(value):
        return value
    return NARROW(cast(value, "float64")) if type(value) is Tensor else python_number(value.astype(np.float64))


def _beside(value: Any, other: Any) -> Any:
    """Convert a traced integer as a tensor's operator would convert Python's."""
    if type(value) is not Tensor or not is_traced_int(value):
        return value
    if type(other) is float or is_weak(other):
        return _as_float(value)
    if not isinstance(other, TensorLike) or other.dtype.is_bool:
        refuse(f"a {type(other).__name__} meets an integer that only a run can tell")
    return cast(value, other.dtype)


def operate(op: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """Apply an operator, of which an operand is a traced integer."""
    if not (_is_int(a) and _is_int(b)):
        return op(_beside(a, b), _beside(b, a))
    op, numpy = IN_PLACE.get(op, op), isinstance(a, Array) or isinstance(b, Array)
    if op is operator.truediv:
        return _as_float(a) / _as_float(b)
    limit, x, y = 2.0 ** (53 if numpy else 31), values_of(a), values_of(b)
    marks = [each for each in (x, y) if type(each) is str]
    values = CARRIED if CARRIED in marks and op is not operator.mod else FREE
    if not marks and op in _TABULATED and np.broadcast(x, y).size <= _MAX_TABLE:
        with np.errstate(all="ignore"):
            table = op(x, y)
        if np.all(np.abs(table) < limit) and (op is not operator.pow or np.all(y >= 0)):
            return traced_int(unwrap(op(a, b)), numpy, table)
        values = CARRIED
    counts = op in (operator.add, operator.sub) and marks.count(CARRIED) == 1
    if counts and len(marks) == 1 and state.journal is not None:
        counts = np.abs(y if x is CARRIED else x).max() * state.journal.repeats < limit / 2
    grows = op in (operator.pow, operator.lshift) or (op in _GROWING and values is CARRIED and not counts)
    if grows or _is_unbounded(op, x, y, numpy):
        if grows and state.journal is not None and state.journal.optional:
            refuse("an integer may outgrow its dtype")
        if op is operator.pow and is_traced_int(b):
            # Python gives a float for a negative exponent, and floats hold the powers of two exactly.
            power = _as_float(a) ** _as_float(b)
            if type(a) is not int or abs(a) > 2:
                _check(power, 2.0**53)
            return power
        size = _as_float(a) * 2.0 ** _as_float(b) if op is operator.lshift else op(_as_float(a), _as_float(b))
        _check(size, 2.0 ** (63 if numpy else 31))
    result = op(a, b)
    if not unwrap(result).dtype.is_bool:
        return traced_int(unwrap(result), numpy, values)
    return known_on_each_turn(result, op(x, y) if not marks and np.broadcast(x, y).size <= _MAX_TABLE else None)


def _is_unbounded(op: Any, x: Any, y: Any, numpy: bool) -> bool:
    """Return whether an operand that only a run can tell may take the result out of its dtype."""
    known = [np.abs(each).max() for each in (x, y) if type(each) is not str]
    if op is operator.mul:
        # An int64 has room for a small multiple of any integer that a float holds exactly.
        return len(known) < 2 and not (numpy and known and known[0] <= 2**10)
    return op in _GROWING and not numpy and not known


def check_start(values: Iterable[Any], numpy: bool) -> None:
    """Refuse the first values of a loop's states if a counter among them has too little room to grow."""
    if any(type(value) is int and abs(value) >= 2 ** (62 if numpy else 30) for value in values):
        refuse("an integer may outgrow its dtype")


def check_sum(a: Any, b: Any) -> None:
    """Refuse to add two truths among tensors, where Python's own loop would have counted them."""
    is_optional = state.journal is not None and state.journal.optional
    if is_optional and Tensor in (type(a), type(b)) and all(map(_is_truth, (a, b))):
        refuse("it adds Python's bools")


def known_on_each_turn(value: Any, truths: Any) -> Any:
    """Note the truth of a traced scalar on all turns, unless that is None, and return the scalar."""
    if truths is not None:
        state.truths[tensor_id(unwrap(value))] = truths
    return value


def truths_of(value: Any) -> Any:
    """Return the truth of a value on all turns, or None if only a run can tell."""
    if type(value) is bool:
        return np.bool_(value)
    if is_traced_int(value):
        return None if type(table := values_of(value)) is str else table != 0
    return state.truths.get(tensor_id(unwrap(value))) if type(value) in (Tensor, generic) else None


def _check(size: Any, limit: float) -> None:
    error = OverflowError(f"The Python integer at {user_line()} has grown too large for a trace; make it a float")
    require(abs(cast(unwrap(size), "float64")) < limit, error)
