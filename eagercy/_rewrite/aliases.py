"""Keep Python's aliasing for the arrays and containers that cross a branch or a loop by value.

After `y = a if c else b`, `y` is a new array that only a run could tell from `a` and `b`. So the three are *linked*:
a write to one makes the others *stale*, and it is an error to read those, which most programs never do.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from eagercy._base.source import user_line
from eagercy._control.array_hooks import refuse_outside_write
from eagercy._ext.array.ndarray import born, ndarray, owner_of, unwrap
from eagercy._ext.dispatch.thread import handlers
from eagercy._ext.value.storage import proxy_tensor
from eagercy._ext.value.tensor import Tensor, known_shape, proxy_of
from eagercy._graph.tracer import TraceScope, Value
from eagercy._rewrite.journal import Contents, Place, refuse, state, uncatchable
from eagercy.errors import _BadTypeError

_NO_TRACE = TraceScope("no trace", None, 0)
_NO_TRACE.is_open = False


class _Stale(Value):
    __slots__ = ()

    def escape(self) -> Exception:
        error: Exception = uncatchable(
            _BadTypeError(
                f"Only a run can tell whether the array that is read at {user_line()} shares its memory with the one "
                f"that was written at {self.line}, since a traced branch or loop chose one of them. Use .copy() where "
                "it is chosen."
            )
        )
        return error


def is_stale(value: Any) -> bool:
    """Return whether a value is the tensor of a stale array."""
    return type(value) is Tensor and type(proxy_of(value)) is _Stale


def _stale_like(tensor: Tensor) -> Tensor:
    proxy = _Stale.__new__(_Stale)
    proxy.scope, proxy.line = _NO_TRACE, user_line()
    return proxy_tensor(proxy, tensor.dtype, known_shape(tensor))


def _linked(owner: ndarray) -> dict[int, ndarray]:
    return dict(state.links.get(born(owner), {}))


def _link(a: ndarray, b: ndarray) -> None:
    for one, other in [(a, b), (b, a)]:
        state.links.setdefault(born(one), weakref.WeakValueDictionary())[born(other)] = other


def link_arrays(results: Sequence[Any], cases: Sequence[Sequence[Any]], start: int) -> None:
    """Link each result with the arrays that it may be. Each case has a value for each result.

    Arrays that are newer than `start` were made inside the branch or loop, and matter only as links between results.
    """
    for case in cases:
        reached: dict[int, list[ndarray]] = {}  # By an owner, the results that are it in this case.
        pairs = [(r, owner_of(x)) for r, x in zip(results, case, strict=True) if type(r) is type(x) is ndarray]
        for result, owner in pairs:
            reached.setdefault(born(owner), []).append(result)
        for result, owner in pairs:
            for key, other in (_linked(owner) | {born(owner): owner}).items():
                for each in [*reached.get(key, ()), *([other] if key < start else [])]:
                    if each is not result:
                        _link(result, each)


def before_write(owner: ndarray) -> None:
    """Hear that an array is about to be written to."""
    journal = state.journal
    if journal is None or handlers()[-1].level != journal.tracer.level:
        refuse_outside_write(owner)
    others = [other for other in _linked(owner).values() if not is_stale(unwrap(other))]
    for each in [owner, *others] if journal is not None else ():
        journal.note(Contents(each))  # type: ignore[union-attr]
    for other in others:
        Contents(other).set(_stale_like(unwrap(other)))


def link_containers(result: Any, originals: Iterable[Any]) -> None:
    """Note that a new list, dict or object may be any of these."""
    group = [result, *{id(each): each for each in originals}.values()]
    for each in group if len(group) > 1 else ():
        state.copies.setdefault(id(each), []).append(group)


def before_change(container: Any) -> None:
    """Refuse to change a list, dict or object while the program still has another that it may be."""
    for group in state.copies.get(id(container), ()):
        for i in range(len(group)):
            # Each of its groups refers to it once, and so does the argument.
            others = sys.getrefcount(group[i]) - 1 - len(state.copies[id(group[i])])
            if others and group[i] is not container and (i == 0 or group[0] is container):
                refuse(f"only a run can tell which {type(container).__name__} this changes. Copy it where it is chosen")


def _may_be_same(a: Any, b: Any) -> bool:
    if type(a) is type(b) is ndarray:
        return bool(a.shape == b.shape) and born(owner_of(b)) in _linked(owner_of(a))
    groups = state.copies.get(id(a), ())
    return any((group[0] is a or group[0] is b) and any(each is b for each in group) for group in groups)


def check_identity(a: Any, b: Any) -> None:
    """Refuse to tell two objects apart if only a run can tell whether they are one."""
    if a is not b and _may_be_same(a, b):
        refuse(f"only a run can tell which {type(a).__name__} a branch or loop chose. Choose an index instead")


def check_search(value: Any, items: Iterable[Any]) -> None:
    """Refuse the same where an object that is equal only to itself is compared with some items."""
    if id(value) in state.copies and type(value).__eq__ is object.__eq__:  # type: ignore[comparison-overlap]
        for item in items:
            check_identity(value, item)


def assign(place: Place, value: Any) -> None:
    """Assign as the program would, so that the block around this one hears of it."""
    if state.journal is not None:
        state.journal.note(place)
    elif type(place) is Contents and not is_stale(value):
        refuse_outside_write(place.holder)
    place.set(value)
