"""The `math` and `cmath` modules and the builtins, on our arrays and scalars."""

from __future__ import annotations

import cmath
import functools
import importlib
import math
import operator
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np

from eagercy._differentiable.values import plain
from eagercy._ext.array.ndarray import Array, generic, is_python_number, ndarray, python_number, to_numpy, unwrap, wrap
from eagercy._ext.array.shortcuts import RealFunction
from eagercy._ext.array.ufuncs import ufunc_for
from eagercy._ext.array.values import is_followed
from eagercy._ext.value.tensor import TensorLike
from eagercy._ndarray import general  # noqa: F401  It gives `ufunc_for` its table.
from eagercy._ops.special import erf, erfc, lgamma
from eagercy._rewrite import effects, integers
from eagercy._rewrite.appending import stacked
from eagercy._rewrite.branches import predicate
from eagercy._rewrite.journal import require, state
from eagercy._rewrite.sequences import is_traced

Function = Callable[..., Any]


def _value(x: Any) -> Any:
    """Return one of our scalars as Python's number, for a call that no gradient crosses."""
    return to_numpy(wrap(x)).item() if isinstance(x, Array | TensorLike) else x


def _real(x: Any) -> Any:
    if not isinstance(x, Array | TensorLike):
        return float(x)
    x = python_number(x)
    if x.dtype.kind == "c":
        raise TypeError("must be real number, not complex")
    return x if x.dtype.kind == "f" else python_number(x.astype(np.float64))


def _complex(x: Any) -> Any:
    return python_number(python_number(x).astype(np.complex128))


def checked(value: Any, operands: list[Any], name: str) -> Any:
    """Return a result. Inside a `try`, which may count on Python's error, a run fails where Python would."""
    if state.trying and is_python_number(value) and is_traced(value):
        fine = (
            np.isfinite(value)
            | ~np.isfinite(np.stack([x if isinstance(x, Array) else x * 1.0 for x in operands])).all()
        )
        require(unwrap(fine), ValueError(f"{name} has failed, and a trace cannot catch that"))
    return value


def _scalar_function(original: Function, function: Any, convert: Function = _real) -> Function:
    def call(*args: Any) -> Any:
        if not is_followed(args):
            return original(*plain(args))
        numbers = list(map(convert, args))
        if not any(map(is_traced, numbers)):
            # Python raises where NumPy would give a NaN or an infinity, and programs catch that.
            result = original(*map(_value, numbers))
            if type(result) in (bool, int):
                return result
        return checked(python_number(function(*numbers)), numbers, f"math.{original.__name__}")

    is_plain = convert is _real and isinstance(function, np.ufunc) and function.nin == 1
    return RealFunction(original, ufunc_for(function), call) if is_plain else call


def _of_tensors(function: Function) -> Function:
    return lambda x: wrap(function(unwrap(x)))


def _special(name: str) -> Function:
    return lambda x: getattr(importlib.import_module("scipy.special"), name)(x)


def _log(x: Any, base: Any = None) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _whole(original: Function, rounding: Function) -> Function:
    def call(x: Any) -> Any:
        if not is_traced(x):
            return original(_value(x))
        x = python_number(x)
        if x.dtype.kind == "i":
            return x
        return integers.traced_int(unwrap((x if x.dtype.kind == "b" else rounding(x)).astype(np.int64)), True)

    return call


_truncate = _whole(int, np.trunc)
_round = _whole(round, np.rint)


def _fsum(items: Any, /) -> Any:
    items = list(items)
    return python_number(np.sum(np.stack(list(map(_real, items))))) if is_followed(items) else math.fsum(items)


def _isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    if not any(map(is_traced, (a, b, rel_tol, abs_tol))):
        return math.isclose(_value(a), _value(b), rel_tol=_value(rel_tol), abs_tol=_value(abs_tol))
    near = abs(a - b) <= np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    return python_number((a == b) | (near & np.isfinite(a - b)))


def _hypot(*sides: Any) -> Any:
    return functools.reduce(np.hypot, sides[1:], abs(sides[0]))


def _modf(x: Any) -> Any:
    if not is_followed(x):
        return math.modf(x)
    whole = python_number(np.trunc(_real(x)))
    return _real(x) - whole, whole


def _frexp(x: Any) -> Any:
    exponent = math.frexp(_value(x))[1]
    return _real(x) * 2.0**-exponent, exponent


_SAME_NAME = """sin cos tan sinh cosh tanh exp exp2 expm1 log2 log10 log1p sqrt cbrt fabs fmod copysign degrees radians
isnan isinf isfinite""".split()  # noqa: SIM905
_INVERSES = {f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
_REAL: dict[str, Function] = {
    **{name: getattr(np, name) for name in _SAME_NAME},
    **_INVERSES,
    "atan2": np.arctan2,
    "pow": np.power,
    "log": _log,
    "hypot": _hypot,
    "gamma": _special("gamma"),
    "erf": _of_tensors(erf),
    "erfc": _of_tensors(erfc),
    "lgamma": _of_tensors(lgamma),
    "remainder": lambda x, y: x - np.rint(x / y) * y,
}
_COMPLEX: dict[str, Function] = {
    **{name: getattr(np, name) for name in _SAME_NAME if hasattr(cmath, name)},
    **_INVERSES,
    "log": _log,
    "phase": np.angle,
}


def _float(*args: Any) -> Any:
    return _real(*args) if is_followed(args) else float(*args)


def _to_complex(*args: Any, **kwargs: Any) -> Any:
    if not is_followed([*args, *kwargs.values()]):
        return complex(*args, **kwargs)
    return (lambda real=0.0, imag=0.0: _complex(real) + 1j * _complex(imag))(*args, **kwargs)


def _int(*args: Any, **kwargs: Any) -> Any:
    return _truncate(*args) if len(args) == 1 and is_traced(args[0]) else int(*args, **kwargs)


def _bool(value: Any = False) -> Any:
    truth = predicate(value)
    return truth if type(truth) is bool else python_number(truth)


def _rounded(number: Any, ndigits: Any = None) -> Any:
    if not isinstance(number, Array | TensorLike):
        return round(number, ndigits)
    if ndigits is None:
        return _round(number)
    result = (
        np.round(number, ndigits) if is_traced(number) else round(_stand_in(number, to_numpy(wrap(number))), ndigits)
    )
    return python_number(result) if is_traced(number) and is_python_number(number) else result


def _stand_in(value: Any, data: Any = None) -> Any:
    """Return what plain NumPy would have in place of one of our arrays or scalars, as far as its type goes."""
    if type(value) is ndarray:
        return np.empty(0)
    if type(value) is not generic:
        return value
    data = value.dtype.type(0) if data is None else data
    return data.item() if is_python_number(value) else data


def _isinstance(value: Any, classes: Any) -> bool:
    return isinstance(_stand_in(value), classes) or isinstance(value, classes)


def _type(*args: Any, **kwargs: Any) -> Any:
    return type(_stand_in(args[0])) if len(args) == 1 else type(*args, **kwargs)


def _hasattr(value: Any, name: str) -> bool:
    return hasattr(_stand_in(value), name)


def _extreme(original: Function, replaces: Function) -> Function:
    def call(*args: Any, key: Any = None, **kwargs: Any) -> Any:
        effects.check_readable(*args)
        items = list(args[0]) if len(args) == 1 else args
        if key is not None or not any(map(is_traced, items)):
            return original(items, key=key, **kwargs)
        best = items[0]
        for item in items[1:]:
            # As in Python, the first of equal items wins, and takes all of the gradient.
            both_numbers = all(type(x) in (bool, int, float) or is_python_number(x) for x in (best, item))
            if np.size(best) != 1 or np.size(item) != 1:
                raise ValueError("The truth value of an array with more than one element is ambiguous")
            best = np.where(replaces(item, best), item, best)[()]
            best = python_number(best) if both_numbers else best
        return best

    return call


def _sum(items: Any, /, start: Any = 0) -> Any:
    effects.check_readable(items)
    if type(items) is ndarray and items.ndim:
        return start + items.sum(axis=0)
    if (found := stacked(items)) is not None:
        return _sum(found[0], start) + found[1].sum(axis=0)
    return sum(items, start)


def _quantifier(original: Function, function: Function) -> Function:
    def call(items: Any) -> Any:
        effects.check_readable(items)
        if type(items) is ndarray and items.ndim == 1 and is_traced(items):
            return python_number(function(items))
        pending = []
        for truth in map(predicate, items):
            if type(truth) is not bool:
                pending.append(python_number(truth))
            elif truth is (original is any):
                return truth
        return python_number(function(np.stack(pending))) if pending else original is all

    return call


def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None and (integers.is_traced_int(base) or integers.is_traced_int(exp)):
        return integers.operate(operator.pow, base, exp)
    return pow(base, exp) if mod is None else pow(*plain((base, exp, mod)))


def _sorted(items: Any, /, *, key: Any = None, reverse: bool = False) -> Any:
    items = list(items)
    if key is None and any(map(is_traced, items)) and all(np.ndim(x) == 0 for x in items):
        return list(np.sort(np.stack(items))[:: -1 if reverse else 1])
    return sorted(items, key=key, reverse=reverse)


def _statistic(original: Function, function: Function, **options: Any) -> Function:
    def call(data: Any, *args: Any, **kwargs: Any) -> Any:
        data = list(data)
        if args or kwargs or len(data) < 2 or not is_followed(data):
            return original(plain(data), *args, **kwargs)
        return python_number(function(np.stack(data), **options))

    return call


def to_python(array: Any, method: str, *args: Any) -> Any:
    """Answer `item` and `tolist` with scalars that stand for Python's numbers, and keep their gradients."""
    if not is_followed(array):
        return getattr(array, method)(*args)
    if method == "item":
        key = args[0] if len(args) == 1 else args
        return python_number(array if not args else array[key] if isinstance(key, tuple) else array.ravel()[key])
    return [to_python(row, method) for row in array] if array.ndim else python_number(array)


FUNCTIONS: dict[Any, Function] = {
    **{getattr(math, name): _scalar_function(getattr(math, name), f) for name, f in _REAL.items()},
    **{getattr(cmath, name): _scalar_function(getattr(cmath, name), f, _complex) for name, f in _COMPLEX.items()},
    **{f: _whole(f, getattr(np, f.__name__)) for f in (math.floor, math.ceil, math.trunc)},
    math.fsum: _fsum,
    math.prod: lambda items, start=1: functools.reduce(operator.mul, items, start),
    math.dist: lambda p, q: FUNCTIONS[math.hypot](*(a - b for a, b in zip(p, q, strict=True))),
    math.ldexp: lambda x, i: _real(x) * 2.0**i if is_followed([x, i]) else math.ldexp(x, i),
    math.isclose: _isclose,
    math.modf: _modf,
    math.frexp: _frexp,
    cmath.polar: lambda z: (FUNCTIONS[float](abs(z)), FUNCTIONS[cmath.phase](z)),
    cmath.rect: lambda r, phi: r * FUNCTIONS[cmath.exp](1j * phi),
    **{f: _statistic(f, np.mean) for f in (statistics.mean, statistics.fmean)},
    **{f: _statistic(f, np.std, ddof=ddof) for ddof, f in enumerate([statistics.pstdev, statistics.stdev])},
    **{f: _statistic(f, np.var, ddof=ddof) for ddof, f in enumerate([statistics.pvariance, statistics.variance])},
    float: _float,
    complex: _to_complex,
    int: _int,
    bool: _bool,
    round: _rounded,
    pow: _pow,
    isinstance: _isinstance,
    type: _type,
    hasattr: _hasattr,
    sum: _sum,
    sorted: _sorted,
    min: _extreme(min, operator.lt),
    max: _extreme(max, operator.gt),
    any: _quantifier(any, np.any),
    all: _quantifier(all, np.all),
}
