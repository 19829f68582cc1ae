"""What is known of code that is not rewritten: whether it calls functions back, and whether it has side effects."""

from __future__ import annotations

import builtins
import collections
import copy
import functools
import inspect
import itertools
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np

from eagercy._ext.array.ndarray import Array
from eagercy._ext.dispatch.entry import FastFunction
from eagercy._ext.value.tensor import TensorLike, VariableBase
from eagercy._rewrite import aliases, sequences
from eagercy._rewrite.journal import new, refuse, side_effect, state
from eagercy._rewrite.origins import Origin, module_of, origin_of, reaches
from eagercy._rewrite.proxies import IN_PLACE

_CALLING_BACK = {
    *map(id, (map, filter, sorted, min, max, functools.reduce, itertools.starmap, itertools.accumulate)),
    *map(id, (itertools.takewhile, itertools.dropwhile, itertools.groupby)),
}
_IMPURE_BUILTINS = {"print", "input", "open", "exec", "eval", "setattr", "delattr", "id", "hash"}
_PURE_MODULES = {"builtins", "math", "cmath", "itertools", "numpy", "statistics", "fractions", "typing"}
_PURE = {*map(id, (functools.partial, functools.reduce, copy.copy, copy.deepcopy))}
_STATELESS = ("scipy.stats", "scipy.interpolate", "scipy.sparse", "scipy.spatial")  # Their objects only compute.
_LOGGING = {"logging", "warnings", "_warnings", "pprint"}
_IMMUTABLE = (str, bytes, tuple, frozenset, range, slice, int, float, complex, np.generic, np.dtype, np.ufunc, Array)
_READING = {"get", "keys", "values", "items", "index", "count", "copy"}
_WRITING_METHODS = {"sort", "fill", "put", "resize", "partition"}
_WRITING = {*map(id, (np.copyto, np.put, np.place, np.putmask, np.put_along_axis, np.fill_diagonal))}
# eagercy's own code is written to be traced, but these keep state in Python, or call Python code on each run.
_STATEFUL = (
    "eagercy._fitting",
    "eagercy._distribute",
    "eagercy._monitoring",
    "eagercy._devices",
    "eagercy._custom",
)
_TRANSFORMS = ("eagercy._transforms", "eagercy._control.api", "eagercy._control.recompute", "eagercy._composite")


def calls_back(function: Any) -> bool:
    """Return whether a callable of the standard library calls the functions among its arguments."""
    return id(function) in _CALLING_BACK or (
        type(getattr(function, "__self__", None)) is list and function.__name__ == "sort"
    )


def runs_functions(function: Any) -> bool:
    """Return whether one of eagercy's functions is a transform, a transform's result, or a control-flow op."""
    return module_of(function).startswith(_TRANSFORMS)


def is_logging(function: Any) -> bool:
    """Return whether a callable only reports its arguments."""
    return function is builtins.print or module_of(function).partition(".")[0] in _LOGGING


def check_readable(*values: Any) -> None:
    """Refuse to read a list whose earlier items a staged loop has hidden."""
    if state.hidden and any(id(value) in state.hidden for value in values):
        refuse("it reads a list that the loop appends to")


def check_text(value: Any) -> None:
    """Refuse to make text of a traced value, if Python's own loop may have known that."""
    is_optional = state.journal is not None and state.journal.optional
    if is_optional and reaches(value, lambda x: sequences.is_traced(x) if isinstance(x, Array | TensorLike) else None):
        refuse("it makes text of a value that differs from turn to turn")


def check_key(container: Any, key: Any) -> None:
    """Refuse a subscript that would change a container, or give a size that Python's own loop would have known."""
    assert state.journal is not None
    if isinstance(container, collections.defaultdict) and key not in container and not state.journal.is_new(container):
        side_effect("adding an item to a defaultdict")
    slices = [each for each in (key if type(key) is tuple else (key,)) if type(each) is slice]
    if state.journal.optional and any(sequences.is_traced(x) for s in slices for x in (s.start, s.stop, s.step)):
        refuse("the size of a slice may differ from turn to turn")


def check_own(function: Any, given: tuple[Any, ...], numpy: bool) -> None:
    """Refuse a call of eagercy's that would not act the same if a Python loop became an op."""
    if state.journal is not None and state.journal.optional:
        makes_variable = isinstance(function, type) and issubclass(function, VariableBase)
        has_callback = not runs_functions(function) and any(callable(x) and not isinstance(x, type) for x in given)
        # As `custom_gradient` does. Without `autograph`, that function's Python code ran on each turn.
        wraps = not numpy and type(function) is FastFunction and origin_of(inspect.unwrap(function)) is not Origin.OWN
        if makes_variable or has_callback or wraps or module_of(function).startswith(_STATEFUL):
            side_effect("a call that keeps state in Python, or runs Python code that is not rewritten,")


def may_write(function: Any) -> bool:
    """Return whether one of NumPy's functions writes into its first argument."""
    return id(function) in _WRITING or (
        isinstance(getattr(function, "__self__", None), np.ufunc) and function.__name__ == "at"
    )


def _position_of_out(function: Any) -> int:
    """Return where among the arguments a function takes `out`, or a position past them all."""
    if function is np.dot:  # Before NumPy 2.4, a function in C has no signature.
        return 2
    try:
        found = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return sys.maxsize
    is_positional = "out" in found and found["out"].kind is not inspect.Parameter.KEYWORD_ONLY
    return list(found).index("out") if is_positional else sys.maxsize


def writes_to_numpy(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Return whether a call of NumPy's writes into one of NumPy's own arrays."""
    owner, name, targets = getattr(function, "__self__", None), getattr(function, "__name__", ""), [kwargs.get("out")]
    if may_write(function):
        targets += args[:1]
    elif isinstance(function, np.ufunc):
        targets += args[function.nin :]
    elif name in _WRITING_METHODS:
        targets.append(owner)
    elif function is np.nan_to_num and not kwargs.get("copy", args[1] if len(args) > 1 else True):
        targets += args[:1]
    elif any(isinstance(each, np.ndarray) for each in args[2 - isinstance(owner, np.ndarray) :]):
        targets += args[_position_of_out(function) :][:1]
    return any(isinstance(target, np.ndarray) for target in targets)


def _is_pure(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    owner, name, module = getattr(function, "__self__", None), getattr(function, "__name__", ""), module_of(function)
    draws = any(word in f"{module}.{name}" for word in ("random", "rvs", "qmc", "sampl"))
    if draws or name.startswith("save") or writes_to_numpy(function, args, kwargs):
        return False
    if module == "_operator":
        return function not in IN_PLACE and name not in ("iconcat", "setitem", "delitem")
    if module.startswith("scipy"):
        is_method = "." in getattr(function, "__qualname__", "").rpartition("<locals>.")[2]
        return not is_method or module.startswith(_STATELESS)
    if owner is not None and not isinstance(owner, ModuleType | type):
        return isinstance(owner, (*_IMMUTABLE, np.ndarray)) or (isinstance(owner, list | dict) and name in _READING)
    if isinstance(function, type) and module in ("collections", "contextlib", "types"):
        return True
    if module == "builtins":
        return name not in _IMPURE_BUILTINS
    return id(function) in _PURE or module.partition(".")[0] in _PURE_MODULES


def check(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], numpy: bool) -> None:
    """Refuse a call that a staged block cannot make, since it may change what is outside the block."""
    journal, owner = state.journal, getattr(function, "__self__", None)
    if state.copies and isinstance(owner, list | dict) and function.__name__ not in _READING:
        aliases.before_change(owner)
    if state.copies and args and isinstance(owner, list | tuple | dict | set) and function.__name__ != "append":
        aliases.check_search(args[0], owner)
    if journal is None:
        return
    check_readable(owner, *args)
    name = getattr(function, "__qualname__", type(function).__name__)
    if any(isinstance(each, Iterator) and not journal.is_new(each) for each in args):
        side_effect(f"giving an iterator to {name}")
    # As anywhere in a trace, text is made once.
    if is_logging(function) and (numpy or not journal.optional):
        return
    if isinstance(owner, str) or any(function is each for each in (str, repr, format)):
        check_text((args, kwargs))
    asks_type = journal.optional and not numpy and any(function is each for each in (isinstance, type, hasattr))
    if asks_type and isinstance(args[0], TensorLike) and not args[0].ndim:
        refuse("it asks what kind of scalar a value is")
    if not _is_pure(function, args, kwargs) and not (owner is not None and journal.is_new(owner)):
        side_effect(f"the call of {name}")


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], numpy: bool) -> Any:
    """Make a call if `check` allows it."""
    journal, owner = state.journal, getattr(function, "__self__", None)
    appends = type(owner) is list and function.__name__ == "append"
    if appends and journal is not None and journal.on_append is not None and not journal.has_made(owner):
        return journal.on_append(function.__self__, *args)
    check(function, args, kwargs, numpy)
    result = function(*args, **kwargs)
    # Only the variable and the argument refer to an object that is new.
    if journal is None or sys.getrefcount(result) > _UNSHARED:
        return result
    # A new view of an older array is a way to write to that one.
    is_view = isinstance(result, np.ndarray | np.flatiter) and result.base is not None
    return result if is_view and not journal.is_new(result.base) else new(result)


def _unshared_count() -> int:
    result = object()
    return sys.getrefcount(result)


_UNSHARED = _unshared_count()
