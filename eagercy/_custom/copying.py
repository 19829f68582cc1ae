"""How the objects that wrap a user's callable are pickled and copied."""

from __future__ import annotations

import copy
import functools
import operator
import sys
from types import CellType, FunctionType, MethodType
from typing import Any

from eagercy._custom.closures import contents_of, reachable, with_cells
from eagercy._ext.dispatch.entry import FastFunction
from eagercy._ext.foreign.custom_op import CustomOp
from eagercy._ext.program.call import Function
from eagercy._ext.value.tensor import VariableBase

_WILL_COPY = 0  # A key of a memo, which is the id of no object.


class Call:
    """Is unpickled as the result of a call."""

    def __init__(self, *call: Any) -> None:
        self.call = call

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.call, self.call


def with_defaults(function: Any) -> Any:
    """Return what is unpickled as a function that has its defaults, even while the globals that it names are loading.

    One of those may be its wrapper, which reads its signature. cloudpickle would set the defaults afterwards.
    """
    if not isinstance(function, FunctionType) or _has_its_name(function):
        return function
    settings = [Call(setattr, function, name, getattr(function, name)) for name in ("__defaults__", "__kwdefaults__")]
    return Call(operator.getitem, (function, *settings), 0)


def _has_its_name(value: Any) -> bool:
    found: Any = sys.modules.get(getattr(value, "__module__", None) or "")
    for part in getattr(value, "__qualname__", "<no name>").split("."):
        found = getattr(found, part, None)
    return found is value


def is_sent_by_name(wrapper: Any) -> bool:
    """Return whether the pickler that has called the caller should refer to a wrapper by its name.

    The rule is that for functions. cloudpickle's readers do not have this `__main__`, and pickle's do.
    """
    if not _has_its_name(wrapper) or wrapper.__module__ != "__main__":
        return _has_its_name(wrapper)
    # `__reduce__` is not told which pickler it serves.
    frame = sys._getframe(1).f_back
    return frame is None or "cloudpickle" not in frame.f_globals.get("__name__", "")


def rebound(value: Any, memo: dict[int, Any]) -> Any:
    """Return a callable as it must be in the deep copy that has this memo, or itself if it uses nothing of that.

    Python shares a function between copies, and with it the `self` in its closure. This follows closures and defaults.
    """
    if isinstance(value, MethodType):
        owner = _owned(value.__self__, memo)
        return value if owner is value.__self__ else MethodType(value.__func__, owner)
    if isinstance(value, FunctionType | functools.partial | tuple | Function | CustomOp | FastFunction):
        return _within(value, memo, set())
    return _owned(value, memo)


def _owned(value: Any, memo: dict[int, Any]) -> Any:
    """Copy an object that has variables. Any other may be something that cannot be copied, such as a connection."""
    has_variables = id(value) in memo or any(isinstance(each, VariableBase) for each in reachable(value))
    return copy.deepcopy(value, memo) if has_variables else value


def will_copy(memo: dict[int, Any]) -> set[int]:
    """Return the ids of the objects that belong to a deep copy, even if their turn is yet to come."""
    ids: set[int] = memo.setdefault(_WILL_COPY, set())
    return ids


def _within(value: Any, memo: dict[int, Any], seen: set[int]) -> Any:
    if id(value) in memo:
        return memo[id(value)]
    if isinstance(value, Function | CustomOp | FastFunction):
        # A negative key marks a wrapper whose copy is under way, since its function may refer to it.
        if -id(value) in memo:
            return value
        memo[-id(value)] = value
        return copy.deepcopy(value, memo)
    if isinstance(value, MethodType):
        owner = _within(value.__self__, memo, seen)
        return value if owner is value.__self__ else MethodType(value.__func__, owner)
    if id(value) in will_copy(memo):
        return copy.deepcopy(value, memo)
    if isinstance(value, FunctionType):
        parts: Any = [*map(contents_of, value.__closure__ or ()), value.__defaults__, value.__kwdefaults__]
    elif isinstance(value, functools.partial):
        parts = [value.func, value.args, value.keywords]
    elif isinstance(value, tuple) or type(value) in (list, dict):
        parts = list(value.values() if type(value) is dict else value)
    else:
        return value
    if id(value) in seen:
        return value
    seen.add(id(value))
    new = [_within(part, memo, seen) for part in parts]
    changed = {i: part for i, part in enumerate(new) if part is not parts[i]}
    if not changed:
        return value
    result: Any
    if isinstance(value, FunctionType):
        result = functools.update_wrapper(with_cells(value, {i: CellType(x) for i, x in changed.items()}), value)
        result.__defaults__, result.__kwdefaults__ = new[-2:]
    elif isinstance(value, functools.partial):
        result = functools.partial(new[0], *new[1], **new[2])
    else:
        result = (
            dict(zip(value, new, strict=True)) if type(value) is dict else getattr(value, "_make", type(value))(new)
        )
    memo[id(value)] = result
    return result
