"""Lists that a counted loop appends to, on every turn or on turns that its index picks.

What it appends is stacked, and each list's last item is a state, so that the body can read that.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from types import CellType
from typing import Any, NamedTuple

import numpy as np

from eagercy._ext.array.ndarray import born, ndarray, new_array, owner_of, unwrap
from eagercy._ext.value.tensor import Tensor
from eagercy._ops.basic import unstack
from eagercy._ops.gather import gather
from eagercy._rewrite import integers, merging
from eagercy._rewrite.journal import Journal, Last, Place, Variable, refuse, state


class _Hidden:
    """Stands for the earlier items of such a list, and is of use to nothing."""

    __array_ufunc__ = None


class _Append(NamedTuple):
    """One call of `append` in the body. Its value is in `row`, which carries it out of any branch."""

    last: Place
    row: Place
    turns: Any  # Whether each turn makes the call.


class Appends:
    """The lists of one loop of `count` turns. While its body is traced, each shows only its last item."""

    def __init__(self, start: int, count: int) -> None:
        self.start, self.count = start, count
        self.calls: list[_Append] = []  # Those of the latest trace.
        self.items: dict[Place, list[Any]] = {}  # By a hidden list's last item, what the list really has.
        self.layouts: Mapping[Place, merging.Layout] = {}
        self.slots: list[list[merging.Slot]] = []  # Of each call.

    def start_turn(self) -> Callable[[list[Any], Any], None]:
        """Return what takes the place of `append` during one trace."""
        self.calls = []
        return self._append

    def _append(self, target: list[Any], value: Any) -> None:
        journal, last, row = state.journal, Last(target), Variable(CellType(), "<appended>")
        assert journal is not None
        turns = np.asarray(journal.turns)
        if (last not in self.items and id(target) in state.hidden) or turns.size not in (1, self.count):
            refuse("it appends to a list")
        if turns.size > 1 and turns.ndim != journal.loop_depth():
            refuse("it appends to a list on turns that an outer loop picks")
        self.calls.append(_Append(last, row, np.broadcast_to(turns.ravel(), self.count)))
        for place in (row, last) if last in self.items else (row,):
            journal.note(place)
            place.set(value)

    def is_row(self, place: Place) -> bool:
        """Return whether a place holds an appended value."""
        return any(place == call.row for call in self.calls)

    def appended(self, journal: Journal) -> Iterator[tuple[Place, Any]]:
        """Yield each list's last item with what a trace appended to it."""
        return ((call.last, journal.value(call.row)) for call in self.calls)

    def has_news(self) -> bool:
        """Return whether the latest trace has appended to a list that it could still read."""
        return any(call.last not in self.items for call in self.calls)

    def hide(self) -> None:
        """Leave only the last item in each list."""
        for place in {call.last for call in self.calls} - self.items.keys():
            self.items[place], place.holder[:] = place.holder.copy(), [_Hidden(), place.get()]
            state.hidden.add(id(place.holder))

    def show(self) -> None:
        """Undo `hide`."""
        for place, items in self.items.items():
            place.holder[:] = items
            state.hidden.discard(id(place.holder))

    def rows(self, layouts: Mapping[Place, merging.Layout], is_state_written: bool) -> list[Tensor]:
        """Return the tensors that one turn adds to the stacks."""
        found = [merging.leaves(layouts[call.last], call.row.get(), lambda place: place.get()) for call in self.calls]
        self.layouts, self.slots = layouts, [[slot for slot, _ in each] for each in found]
        arrays = [value for each in found for _, value in each if type(value) is ndarray]
        if arrays and (is_state_written or any(born(owner_of(value)) < self.start for value in arrays)):
            refuse("it appends an array that a later turn may write to")
        if state.journal is not None and (outer := state.journal.outer) is not None:
            for call in self.calls:
                if not outer.is_new(call.last.holder):
                    refuse("an inner loop appends to a list")
        return [merging.to_tensor(*leaf) for each in found for leaf in each]

    def extend(self, place: Place, last: Any, stacks: list[Tensor]) -> None:
        """Extend a list with its rows among the loop's stacks."""
        remaining, layout, target = iter(stacks), self.layouts[place], place.holder
        own = [
            (call, [(slot, next(remaining)) for slot in slots])
            for call, slots in zip(self.calls, self.slots, strict=True)
        ]
        rows: list[tuple[Any, Any]] = []
        picked: list[Any] = []
        for call, parts in (each for each in own if each[0].last == place):
            turns = np.flatnonzero(call.turns)
            picked = [stack if len(turns) == self.count else gather(stack, turns) for _, stack in parts]
            columns = [
                [merging.from_tensor(slot, row, True, integers.FREE) for row in unstack(stack)]
                for (slot, _), stack in zip(parts, picked, strict=True)
            ]
            values = iter([value for row in zip(*columns, strict=True) for value in row])
            rows += [(turn, merging.build(layout, values)) for turn in turns]
        added = [row for _, row in sorted(rows, key=lambda pair: pair[0])[:-1]] + [last] * bool(rows)
        target += added
        if isinstance(layout, merging.Slot) and layout.kind != "tensor" and added and len(picked[0]) == len(added):
            state.stacks[id(target)] = target, len(target) - len(added), added, list(map(unwrap, added)), picked[0]


def stacked(value: Any) -> tuple[list[Any], Any] | None:
    """Return the first items of a list and the stack of the rest, if those are still what a loop appended."""
    if type(value) is not list or id(value) not in state.stacks:
        return None
    _, start, rows, tensors, stack = state.stacks[id(value)]
    if len(value) - start != len(rows):
        return None
    is_same = all(x is row and unwrap(x) is t for x, row, t in zip(value[start:], rows, tensors, strict=True))
    return (value[:start], new_array(stack)) if is_same else None
