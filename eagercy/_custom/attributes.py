"""Keep a custom op's mutable attributes as its call saw them, for the rules and kernels that run later."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

_LARGE = 1024  # Items. From here on, comparing a value with its copy on every run of a trace costs too much.
_IMMUTABLE = frozenset({bool, int, float, complex, str, bytes, type(None)})


def may_change(attrs: dict[str, Any]) -> bool:
    """Return whether there may be anything to copy. It is quick, since most attributes are plain numbers."""
    return not _IMMUTABLE.issuperset(map(type, attrs.values()))


class AttrKeeper:
    """Makes the copies for one op. Calls that pass one array with the same contents share a copy."""

    def __init__(self) -> None:
        self.written: set[str] = set()  # The attributes that the op's own code changes, such as logs and caches.
        self._arrays: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def hold(self, attrs: dict[str, Any]) -> HeldAttrs:
        """Return the attributes with copies of those that can change."""
        copies = {}
        for name in attrs.keys() - self.written:
            try:
                copied = self._copied(attrs[name])
            except RecursionError:
                continue  # It contains itself.
            if copied is not attrs[name]:
                copies[name] = copied
        return HeldAttrs(attrs, copies, self.written)

    def _copied(self, value: Any) -> Any:
        if type(value) in _IMMUTABLE:
            return value
        if isinstance(value, np.ndarray):
            if value.flags.owndata and not value.flags.writeable:
                return value
            known = self._arrays.get(id(value))
            if known is None or not _same(value, known):
                known = self._arrays[id(value)] = value.copy("K")
            return known
        if isinstance(value, list | dict):
            result: Any = copy.copy(value)
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                if (copied := self._copied(item)) is not item:
                    result[key] = copied
            return result
        if isinstance(value, tuple):
            items = list(map(self._copied, value))
            if any(new is not old for new, old in zip(items, value, strict=True)):
                return getattr(value, "_make", tuple)(items)
        return copy.copy(value) if isinstance(value, set | bytearray) else value


class HeldAttrs:
    """One call's attributes. Code gets the caller's own objects for as long as those equal their copies."""

    def __init__(self, attrs: dict[str, Any], copies: dict[str, Any], written: set[str]) -> None:
        self.attrs, self.copies, self.written = attrs, copies, written

    def current(self) -> dict[str, Any]:
        """Return the attributes, with a copy in place of each that the caller has changed since."""
        attrs, written = self.attrs, self.written
        return attrs | {k: v for k, v in self.copies.items() if k not in written and not _same(attrs[k], v)}

    def call(self, function: Callable[..., Any], /, *args: Any) -> Any:
        """Return `function(*args, **attrs)`, and learn which attributes it writes to."""
        attrs = self.current()
        result = function(*args, **attrs)
        for name, copied in self.copies.items():
            if name not in self.written and not _same(attrs[name], copied):
                self.written.add(name)
            elif name not in self.written and getattr(copied, "size", len(copied)) > _LARGE:
                self.attrs = self.attrs | {name: copied}
        return result


def _same(value: Any, copied: Any) -> bool:
    if value is copied:
        return True
    if isinstance(value, np.ndarray) and type(value) is type(copied):
        return (value.shape, value.dtype) == (copied.shape, copied.dtype) and value.tobytes() == copied.tobytes()
    if (isinstance(value, tuple) and isinstance(copied, tuple)) or (
        type(value) is type(copied) and isinstance(value, list)
    ):
        return len(value) == len(copied) and all(map(_same, value, copied))
    if type(value) is not type(copied):
        return False
    if isinstance(value, dict):
        return list(value) == list(copied) and all(map(_same, value.values(), copied.values()))
    return isinstance(value, set | bytearray) and bool(value == copied)
