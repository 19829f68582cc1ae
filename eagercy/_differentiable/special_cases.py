"""The callables, operators and subscripts of libraries that neither the table nor their source lets us follow."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from eagercy._composite.ode import odeint
from eagercy._differentiable.strictness import cannot_follow, name_of
from eagercy._differentiable.values import adopted, is_ours, is_tracked, map_arrays, plain
from eagercy._ext.array.ndarray import Array, is_python_number, new_array, to_numpy, unwrap, wrap
from eagercy._ext.array.values import is_followed
from eagercy._ext.autodiff.user_rule import block
from eagercy._ext.dispatch.thread import Suspension
from eagercy._ext.value.tensor import TensorLike
from eagercy._ndarray.replacements import replacement
from eagercy._rewrite.origins import Origin, module_of, origin_of, reaches
from eagercy._rewrite.proxies import IN_PLACE
from eagercy._rewrite.sequences import is_traced

Function = Callable[..., Any]
_LRU_CACHE = type(functools.cache(len))
_SOLVERS_DIFFER = (
    "scipy.integrate.odeint has no derivative here: its solution differs from that of eagercy.odeint, which gives the "
    "derivative. One of them has failed or missed a pulse, or the equation is chaotic. Tighten rtol and atol, or "
    "set hmax."
)


def callee(runtime: Any, function: Any) -> Function | None:
    """Return what to call for a wrapper of a Python function, or None for any other callable."""
    kind = type(function)
    if kind is FunctionType and function.__name__ == "odeint" and module_of(function).startswith("scipy.integrate"):
        return functools.partial(_odeint, runtime, function)
    if function is as_strided:
        return functools.partial(_as_strided, runtime)
    if kind is FunctionType or kind is MethodType:
        return None
    if kind is np.vectorize:
        return functools.partial(_vectorized, runtime, function)
    if kind is _LRU_CACHE:
        if not reaches(function.__wrapped__, is_tracked):
            return functools.partial(_unless_tracked, runtime, function, function.__wrapped__)
        # It closes over a tracked value, and so was made during this call.
        cached = functools.lru_cache(**function.cache_parameters())(runtime.callee(function.__wrapped__))
        return vars(function).setdefault("_followed", cached)  # type: ignore[no-any-return]
    if function is np.fromiter:
        return _from_iterable
    if function is np.nditer:
        return functools.partial(_nditer, runtime)
    if function is np.ndenumerate:
        return lambda arr: zip(np.ndindex(np.shape(arr)), np.ravel(arr), strict=True)
    if kind.__module__.startswith("numba.") and hasattr(function, "py_func"):
        return functools.partial(_unless_tracked, runtime, function, function.py_func)
    if isinstance(function, type) and origin_of(function) is Origin.NUMERIC and _is_python_class(function):
        return functools.partial(_unless_tracked, runtime, function, functools.partial(runtime.construct, function))
    method = getattr(kind, "__call__", None)  # noqa: B004
    if type(method) is FunctionType and origin_of(method) is Origin.NUMERIC:
        return runtime.callee(MethodType(method, function))  # type: ignore[no-any-return]
    return None


def _unless_tracked(runtime: Any, function: Function, source: Function, /, *args: Any, **kwargs: Any) -> Any:
    if not reaches((*args, *kwargs.values()), is_tracked):
        return runtime.call_opaque(function, *plain(args) if type(function) is _LRU_CACHE else args, **kwargs)
    return (source if isinstance(source, functools.partial) else runtime.callee(source))(*args, **kwargs)


def _odeint(runtime: Any, original: Any, func: Any, y0: Any, t: Any, args: Any = (), *rest: Any, **options: Any) -> Any:
    """Answer SciPy's `odeint` with its own values, and with the derivatives of ours."""
    given = (func, y0, t, args)
    if not reaches(given, is_tracked) and not calls_back(given):
        return runtime.call_opaque(original, func, y0, t, args, *rest, **options)
    if runtime.stages or rest or not options.keys() <= {"rtol", "atol", "tfirst", "hmax", "mxstep"}:
        raise cannot_follow(
            "scipy.integrate.odeint is followed only eagerly, with no options but tolerances, limits and tfirst",
            "Use eagercy.odeint, or write a custom_op.",
        )

    def slope(y: Any, time: Any) -> Any:
        pair = (time, y) if options.get("tfirst") else (y, time)
        return unwrap(new_array(runtime.on_tensors(func)(*pair, *args)).reshape(y.shape).astype(float))

    def on_values(*pair: Any) -> Any:
        return to_numpy(new_array(runtime.callee(func)(*map(wrap, pair), *args)))

    start, times = new_array(np.atleast_1d(new_array(y0))).astype(float), new_array(t).astype(float)
    with Suspension(recording=True):
        values = original(on_values, to_numpy(start), to_numpy(times), **options)
    limits = {name: plain(options[name]) for name in ("rtol", "atol") if options.get(name) is not None}
    # `mxstep` counts steps of SciPy's method, which on a stiff equation are far fewer. An `hmax` of 0 is no limit.
    hmax = float(plain(options.get("hmax")) or np.inf)
    path = odeint(slope, unwrap(start), unwrap(times), hmax=hmax, **{name: np.min(x) for name, x in limits.items()})
    ours = to_numpy(wrap(path))
    if not _solutions_agree(values, ours, **limits):
        path = block(path, [path], _SOLVERS_DIFFER)
    return values + (wrap(path) - ours)


def _solutions_agree(a: Any, b: Any, rtol: Any = 1.5e-8, atol: Any = 1.5e-8) -> bool:
    """Allow for the errors of many steps, beside the largest value of each component."""
    allowed = np.clip(1000 * np.asarray(rtol), 1e-3, 0.5) * np.max(abs(b), 0) + 1000 * np.asarray(atol)
    return bool(np.all(abs(a - b) <= allowed))


def _as_strided(runtime: Any, /, *args: Any, **kwargs: Any) -> Any:
    if is_followed([*args, *kwargs.values()]):
        raise cannot_follow("as_strided reads raw memory", "Use sliding_window_view, or an array of indices.")
    return runtime.call_opaque(as_strided, *args, **kwargs)


def _from_iterable(iter: Any, dtype: Any, count: int = -1) -> Any:
    items = list(iter if count < 0 else itertools.islice(iter, count))
    if len(items) < count or not is_followed(items):
        return adopted([np.fromiter(plain(items), dtype, count)])
    return new_array(items).astype(np.dtype(dtype).base)


def _nditer(runtime: Any, op: Any, *args: Any, **kwargs: Any) -> Any:
    iterator = runtime.call_opaque(np.nditer, op, *args, **kwargs)
    # It has been given copies of our arrays, so its writes would be lost.
    if reaches(op, is_ours) and "write" in repr(kwargs.get("op_flags", args[1:2])):
        raise cannot_follow("writes through np.nditer are not followed", "Loop over np.ndindex, and assign by index.")
    return iterator


def _vectorized(runtime: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if function.signature is not None:
        if is_followed([*args, *kwargs.values()]):
            raise cannot_follow("np.vectorize with a signature is not followed")
        return runtime.call_opaque(function, *args, **kwargs)
    given: dict[Any, Any] = dict(enumerate(args)) | kwargs
    names = [name for name in given if name not in function.excluded]
    arrays, each = np.broadcast_arrays(*(new_array(given[name]) for name in names)), runtime.callee(function.pyfunc)
    results = []
    for items in zip(*(array.ravel() for array in arrays), strict=True):
        given.update(zip(names, plain(items), strict=True))
        results.append(each(*(given[i] for i in range(len(args))), **{name: given[name] for name in kwargs}))
    if not results:
        return runtime.call_opaque(function, *args, **kwargs)
    columns = list(zip(*results, strict=True)) if isinstance(results[0], tuple) else [results]
    # Without `otypes`, NumPy takes the dtype from the first result.
    dtypes = function.otypes or [new_array(column[0]).dtype for column in columns]
    outputs = [new_array(list(c)).astype(t).reshape(arrays[0].shape) for c, t in zip(columns, dtypes, strict=True)]
    return tuple(outputs) if isinstance(results[0], tuple) else outputs[0]


def is_container(function: Any) -> bool:
    """Return whether a callable is a class whose instances only hold their arguments."""
    return isinstance(function, type) and issubclass(function, dict | list | tuple | BaseException)


def _is_python_class(function: Any) -> bool:
    """Return whether a callable is a class whose instances Python code sets up."""
    return isinstance(function, type) and type(function.__init__) is FunctionType  # type: ignore[misc]


def calls_back(given: tuple[Any, ...]) -> bool:
    """Return whether a library is given a function of the user's that reads a global which is followed."""
    callbacks = [each for each in given if type(each) is FunctionType and origin_of(each) is Origin.USER]
    return any(reaches([f.__globals__.get(name) for name in f.__code__.co_names], is_tracked) for f in callbacks)


def check_can_enter(function: FunctionType, given: tuple[Any, ...]) -> None:
    """Refuse to differentiate the iterations of a solver, whose derivative need not be that of its solution."""
    is_solver = module_of(function).startswith("scipy.optimize") and not function.__name__.startswith("rosen")
    if is_solver and (reaches(given, is_tracked) or calls_back(given)):
        remedy = "Differentiate its solution with custom_root, or make it a custom_op."
        raise cannot_follow(f"{name_of(function)} searches, and its steps have no useful derivative", remedy)


def for_text(value: Any) -> Any:
    """Return the values of our arrays, for code that only makes text of them."""

    def shown(x: Any) -> Any:
        if not isinstance(x, Array):
            return x
        if is_traced(x):
            return _Unknown(str(x))
        return to_numpy(x).item() if is_python_number(x) else to_numpy(x)

    return map_arrays(shown, value)


class _Unknown(float):
    """A traced value, which a format for numbers shows as NaN."""

    def __new__(cls, text: str) -> _Unknown:
        value = super().__new__(cls, "nan")
        value.text = text
        return value

    text: str

    def __repr__(self) -> str:
        return self.text

    __str__ = __repr__


def sparse_operator(runtime: Any, op: Any, a: Any, b: Any) -> Any:
    """Apply an operator to a constant sparse matrix and a tracked value."""
    op, is_left = IN_PLACE.get(op, op), not isinstance(a, Array | TensorLike)
    matrix, other = (a, b) if is_left else (b, a)
    is_matrix_class = any(base.__name__ == "spmatrix" for base in type(matrix).__mro__)
    if np.ndim(other) and (op is operator.matmul or (op is operator.mul and is_matrix_class)):
        return runtime.callee(matrix.__matmul__)(other) if is_left else runtime.callee(matrix.T.__matmul__)(other.T).T
    raise cannot_follow(
        "a sparse matrix cannot hold tracked values",
        "Apply it to a vector first, use .toarray(), or write a custom_op.",
    )


def get_item(runtime: Any, container: Any, key: Any) -> Any:
    """Return an item of a library's object, such as `np.r_` or a DataFrame."""
    if not is_followed(list(key) if type(key) is tuple else key) or not any(container is c for c in (np.r_, np.c_)):
        return adopted([container[plain(key)]])
    return replacement(container)[key]
