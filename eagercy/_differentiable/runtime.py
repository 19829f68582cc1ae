"""The runtime of `differentiable`: NumPy, SciPy, `math` and the builtins are replaced, and new arrays are ours."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from eagercy._differentiable import python, special_cases
from eagercy._differentiable.strictness import cannot_follow, failures, name_of, on_exit, outside_write
from eagercy._differentiable.values import adopted, call_on_copies, is_ours, is_tracked, map_arrays, plain
from eagercy._differentiable.windows import as_index_arrays
from eagercy._ext.array.ndarray import Array, generic, is_python_number, ndarray, new_array, unwrap, wrap
from eagercy._ext.array.shortcuts import OnArrays, Shortcuts
from eagercy._ext.array.values import is_followed
from eagercy._ext.batch.level import BatchHandler
from eagercy._ext.dispatch.handler import innermost
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.program.signature import map_leaves
from eagercy._ext.value.tensor import Tensor, TensorLike
from eagercy._graph.tracer import current_tracer
from eagercy._ndarray import hooks
from eagercy._ndarray.replacements import replacement
from eagercy._numpy.functions import FUNCTIONS
from eagercy._rewrite import aliases, effects, sequences
from eagercy._rewrite.appending import stacked
from eagercy._rewrite.journal import state
from eagercy._rewrite.origins import Origin, module_of, origin_of, reaches
from eagercy._rewrite.proxies import IN_PLACE
from eagercy._rewrite.runtime import Runtime, session, special_method
from eagercy._rewrite.source import NoSource

Function = Callable[..., Any]
_NUMBERS = {bool, int, float, complex, generic, np.float64, np.int64, np.bool_}
_OPERANDS = {*_NUMBERS, ndarray, np.ndarray}
_BUILTINS = {id(original): function for original, function in python.FUNCTIONS.items()}
_CALLING_BACK = {*map(id, (min, max, sorted, float))}
_UNCHANGED = {*map(id, (range, len, zip, enumerate, reversed, list, tuple, dict, slice, iter, next, callable, divmod))}
_RAISING = {operator.truediv, operator.floordiv, operator.mod, operator.pow}  # On Python's numbers.
_DISPATCHED = type(np.sum)
# These read a list as they would the array of its items.
_OF_ROWS = {*map(id, (np.array, np.asarray, np.stack, np.vstack, np.sum, np.mean, np.std, np.var, np.max, np.min))}


def _is_foreign(value: Any) -> bool:
    """Return whether a value is of a library that knows NumPy's arrays, and not ours."""
    return origin_of(type(value)) in (Origin.NUMERIC, Origin.LIBRARY) or hasattr(type(value), "__pandas_priority__")


def _is_sparse(value: Any) -> bool:
    return type(value).__module__.startswith("scipy.sparse")


class NumpyRuntime(Runtime):
    """Follows NumPy code."""

    def __init__(self, stages: bool) -> None:
        super().__init__(numpy=True, stages=stages)
        self.front = self if stages else Shortcuts(self, IN_PLACE, FUNCTIONS)

    def is_lasting(self, function: Any) -> bool:
        """Return whether a callable is one object for all calls, and what stands for it stays the same."""
        kind = type(function)
        if kind is FunctionType:
            return function.__closure__ is None and origin_of(function) is Origin.NUMERIC
        if kind is BuiltinMethodType:
            return function.__self__ is None or type(function.__self__) is ModuleType
        return kind is np.ufunc or kind is _DISPATCHED or (kind is type and origin_of(function) is not Origin.USER)

    def callee(self, function: Any) -> Any:
        kind = type(function)
        if kind is FunctionType:
            if function.__code__ is _ENTRY:
                return self.callee(function.__wrapped__)
            if function not in FUNCTIONS and origin_of(function) is Origin.USER:
                return self.followed(function)
        if (found := _BUILTINS.get(id(function))) is not None:
            return functools.partial(self._call_builtin, function, found) if id(function) in _CALLING_BACK else found
        elif id(function) in _UNCHANGED and not self.stages:
            return function
        elif kind is MethodType or kind is BuiltinMethodType:
            owner = function.__self__
            if isinstance(owner, Array):
                leaves = function.__name__ in ("item", "tolist")
                return functools.partial(python.to_python, owner, function.__name__) if leaves else function
            if isinstance(owner, np.ndarray | np.generic):
                return functools.partial(self._call_replaced, function, None)
            if type(owner) in (list, dict) and not self.stages and function.__name__ != "sort":
                return function
        if (found := replacement(function)) is None:
            return special_cases.callee(self, function) or super().callee(function)
        general = functools.partial(self._call_replaced, function, found)
        if self.stages or effects.may_write(function):
            return general
        return OnArrays(found, general, function.nin if kind is np.ufunc else 0)

    def _call_builtin(self, function: Function, found: Function, /, *args: Any, **kwargs: Any) -> Any:
        if function is float and args and (method := special_method(args[0], "__float__")):
            return self.callee(method)(*args)
        return found(*args, **self.with_callbacks(self.callee, (), kwargs, classes=True)[1]) if kwargs else found(*args)

    def _call_replaced(self, function: Any, found: Function | None, /, *args: Any, **kwargs: Any) -> Any:
        if self.stages:
            if id(function) in _OF_ROWS and args and (parts := stacked(args[0])) is not None:
                first, rest = parts
                args = (np.concatenate([new_array(first), rest]) if first else rest, *args[1:])
            effects.check_readable(*args)
        given = (*args, *kwargs.values())
        calls_back = any(callable(each) and not isinstance(each, type) for each in given)
        if not calls_back and not reaches((*given, getattr(function, "__self__", None)), is_ours):
            return adopted([effects.call(function, args, kwargs, True)])
        if calls_back:
            args, kwargs = self.with_callbacks(self.callee, args, kwargs)
        if (found := found or replacement(function)) is None:
            return self.call_opaque(function, *args, **kwargs)
        if effects.writes_to_numpy(function, args, kwargs):
            if is_followed(given):
                raise outside_write()
            return self.call_opaque(function, *args, **kwargs)
        return found(*args, **kwargs)

    def call_library(self, function: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
        origin, given = origin_of(function), (*args, *kwargs.values(), function)
        if origin is not Origin.OPAQUE:
            # Our arrays inside an object cannot be swapped for NumPy's.
            if reaches(given, is_tracked) or reaches(plain(given), is_ours) or special_cases.calls_back(given):
                special_cases.check_can_enter(function, given)
                return self.followed(function)(*args, **kwargs)
            if origin is Origin.LIBRARY and state.journal is not None:
                return self.followed(function)(*args, **kwargs)
        return self.call_opaque(function, *args, **kwargs)

    def call_opaque(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        if effects.is_logging(function):
            effects.check(function, (), {}, True)
            return function(*special_cases.for_text(args), **special_cases.for_text(kwargs))
        if origin_of(function) is Origin.OPAQUE and not module_of(function).startswith("pandas"):
            return adopted([super().call_opaque(function, *args, **kwargs)])
        if is_followed([*args, *kwargs.values()]) and not special_cases.is_container(function):
            raise cannot_follow(f"{name_of(function)} has no derivative and no source to follow")
        effects.check(function, args, kwargs, True)
        return call_on_copies(function, args, kwargs)

    def call_own(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        if module_of(function).startswith(("eagercy.numpy", "eagercy._ndarray", "eagercy._ext.array")):
            return function(*args, **kwargs)
        if module_of(function).startswith(("eagercy._differentiable", "eagercy._rewrite")):
            return function(*args, **kwargs)
        result = super().call_own(function, *map_arrays(_to_operand, args), **map_arrays(_to_operand, kwargs))
        return map_arrays(_from_tensor, result)

    def on_tensors(self, function: Function) -> Function:
        return entry(function)

    def binary(self, op: Any, a: Any, b: Any) -> Any:
        first, second = type(a), type(b)
        if first in _OPERANDS and second in _OPERANDS and not self.stages and first is not np.ndarray:
            return adopted([op(a, b)])
        if first is np.ndarray and op in IN_PLACE:
            if is_followed(b):
                raise outside_write()
            b = plain(b)
        elif first is str:
            effects.check_text(b)
            b = special_cases.for_text(b) if IN_PLACE.get(op, op) is operator.mod else b
        elif first not in _OPERANDS or second not in _OPERANDS:
            if not is_followed([a, b]):
                a, b = (plain(a), plain(b)) if _is_other_array(a) or _is_other_array(b) else (a, b)
            elif _is_sparse(a) or _is_sparse(b):
                return special_cases.sparse_operator(self, op, a, b)
            elif (
                first is np.poly1d
                or isinstance(a, np.ma.MaskedArray | np.matrix)
                or isinstance(b, np.ma.MaskedArray | np.matrix)
            ):
                raise cannot_follow("masked arrays and np.matrix have other arithmetic than arrays", "Use arrays.")
            else:
                a, b = (
                    np.asarray(x) if hasattr(type(x), "__pandas_priority__") and not is_ours(x) else x for x in (a, b)
                )
            # As in NumPy code, a tensor that the function closes over acts as an array.
            if isinstance(a, TensorLike) or isinstance(b, TensorLike):
                a, b = _from_tensor(a), _from_tensor(b)
        if self.stages and state.trying and IN_PLACE.get(op, op) in _RAISING:
            return python.checked(adopted([super().binary(op, a, b)]), [a, b], f"Python's {op.__name__}")
        return adopted([super().binary(op, a, b)])

    def unary(self, op: Any, a: Any) -> Any:
        return adopted([super().unary(op, _from_tensor(a))])

    def get_item(self, container: Any, key: Any, updates: bool = False) -> Any:
        kind = type(container)
        if kind is np.ndarray:
            if type(key) is int:
                return container[key]
            if not self.stages or not reaches(_bounds(key), _is_traced):
                return adopted([container[plain(key)]])
            return (
                sequences.read_only(self.get_item(wrap(container), key, True))
                if _is_basic(key)
                else wrap(container)[key]
            )
        if kind is ndarray and self.stages and (index := as_index_arrays(key, container.shape)) is not None:
            window = container[index]
            if not updates:
                aliases.link_arrays([window], [[container]], sys.maxsize)
            return window
        if isinstance(container, TensorLike):
            return self.get_item(wrap(container), key, updates)
        if kind is not ndarray and _is_foreign(container) and not special_method(container, "__getitem__"):
            return special_cases.get_item(self, container, key)
        return super().get_item(container, key, updates)

    def set_item(self, container: Any, key: Any, value: Any) -> None:
        kind = type(container)
        if kind is ndarray:
            if self.stages and (index := as_index_arrays(key, container.shape)) is not None:
                key = index
            elif state.journal is not None:
                effects.check_key(container, key)
        elif isinstance(container, np.ndarray) and container.dtype.hasobject:
            key = plain(key)
        elif isinstance(container, np.ndarray | np.flatiter):
            if is_followed(value) or reaches(_bounds(key), _is_traced):
                raise outside_write()
            key, value = plain((key, value))
        elif _is_other_array(container):
            key, value = plain((key, value))
        super().set_item(container, key, value)


def _bounds(key: Any) -> list[Any]:
    entries = key if type(key) is tuple else (key,)
    return [
        x for entry in entries for x in ((entry.start, entry.stop, entry.step) if type(entry) is slice else (entry,))
    ]


def _is_basic(key: Any) -> bool:
    return all(np.ndim(x) == 0 for x in _bounds(key))


def _is_traced(value: Any) -> bool | None:
    return sequences.is_traced(value) if isinstance(value, Array | TensorLike | np.ndarray) else None


def _is_other_array(value: Any) -> bool:
    if type(value) in _OPERANDS or isinstance(value, np.generic):
        return False
    return (
        (hasattr(type(value), "__array__") and not isinstance(value, TensorLike))
        or _is_sparse(value)
        or module_of(value).startswith("pandas")
    )


def _to_operand(value: Any) -> Any:
    """Return an argument for one of eagercy's functions."""
    return plain(value) if is_python_number(value) and not is_followed(value) else unwrap(value)


def _from_tensor(value: Any) -> Any:
    return wrap(value) if type(value) is Tensor else value


def _to_result(value: Any) -> Any:
    if isinstance(value, Array):
        return unwrap(value)
    if type(value) in (bool, int, float, complex) or isinstance(value, np.ndarray | np.generic):
        data = np.asarray(value)
        return convert_to_tensor(data) if data.dtype.kind in "biufc" else value
    return value


def _run(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    stages = current_tracer() is not None or innermost(BatchHandler) is not None
    runtime = _STAGING if stages else EAGER
    python_function = getattr(function, "__func__", function)
    if type(python_function) is FunctionType and _must_follow(python_function) and function not in FUNCTIONS:
        try:
            target: Function = runtime.rewritten(python_function)
        except NoSource as error:
            raise LookupError(f"differentiable needs the source of {name_of(function)}, but {error}.") from None
        target = target if python_function is function else MethodType(target, function.__self__)  # type: ignore[attr-defined]
    else:
        target = runtime.callee(function)
    args = tuple([wrap(x) if type(x) is Tensor else map_arrays(_from_tensor, x) for x in args])
    kwargs = kwargs and map_arrays(_from_tensor, kwargs)
    found: list[LookupError] = []
    tokens = hooks.on_exit.set(on_exit), failures.set(found)
    try:
        if not stages:
            result = target(*args, **kwargs)
        else:
            with session():
                result = target(*args, **kwargs)
    except Exception as error:
        if not found and _is_numpys_attribute(error):
            raise cannot_follow(f"a followed array lacks NumPy's attribute {getattr(error, 'name', '')}") from error
        # NumPy reports a failed conversion in its own words.
        if not found or error in found:
            raise
    finally:
        hooks.on_exit.reset(tokens[0])
        failures.reset(tokens[1])
    if found:
        raise found[0]
    return _to_result(result) if isinstance(result, Array) else map_leaves(_to_result, result)


def _is_numpys_attribute(error: Exception) -> bool:
    """Return whether an error is for what only NumPy's own arrays have, such as the address of their memory."""
    return isinstance(error, AttributeError) and type(error.obj) is ndarray and hasattr(np.ndarray, error.name or "")


def _must_follow(function: FunctionType) -> bool:
    return origin_of(function) in (Origin.USER, Origin.LIBRARY)


def entry(function: Function) -> Function:
    """Return a function of tensors that follows this one."""

    @functools.wraps(function, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        return _run(function, args, kwargs)

    return differentiated


_ENTRY = entry(operator.pos).__code__
EAGER, _STAGING = NumpyRuntime(stages=False), NumpyRuntime(stages=True)
