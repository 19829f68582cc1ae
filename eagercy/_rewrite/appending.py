"""Lists that a counted loop appends to on every turn. What it appends is stacked, and the last item is a state."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from eagercy._ext.array.ndarray import born, ndarray, new_array, owner_of, unwrap
from eagercy._ext.value.tensor import Tensor
from eagercy._ops.basic import unstack
from eagercy._rewrite import integers, merging
from eagercy._rewrite.journal import Item, Place, refuse, state


class _Hidden:
    """Stands for the earlier items of such a list, and is of use to nothing."""

    __array_ufunc__ = None


class Appends:
    """The lists of one loop. While its body is traced, each shows only its last item."""

    def __init__(self, start: int, numpy: bool) -> None:
        self.start, self.numpy = start, numpy
        self.values: dict[Place, list[Any]] = {}  # By each list's last item, what the latest trace appended.
        self.items: dict[Place, list[Any]] = {}  # Likewise, what a hidden list really has.
        self.layouts: dict[Place, merging.Layout] = {}

    def start_turn(self) -> Callable[[list[Any], Any], None]:
        """Return what takes the place of `append` during one trace."""
        self.values = {place: [] for place in self.values}
        return self._append

    def _append(self, target: list[Any], value: Any) -> None:
        place, journal = Item(target, -1), state.journal
        if not target or journal is None or (place not in self.items and id(target) in state.hidden):
            refuse("it appends to a list")
        self.values.setdefault(place, []).append(value)
        journal.note(place)
        place.set(value)

    def places(self) -> list[Place]:
        """Return the last item of each list."""
        return list(self.values)

    def appended(self) -> Iterator[tuple[Place, Any]]:
        """Yield what the latest trace appended."""
        return ((place, value) for place, values in self.values.items() for value in values)

    def has_news(self) -> bool:
        """Return whether the latest trace has appended to a list that it could still read."""
        return self.values.keys() != self.items.keys()

    def hide(self) -> None:
        """Leave only the last item in each list."""
        for place in self.values.keys() - self.items.keys():
            self.items[place], place.holder[:] = place.holder.copy(), [_Hidden(), place.get()]
            state.hidden.add(id(place.holder))

    def show(self) -> None:
        """Undo `hide`."""
        for place, items in self.items.items():
            place.holder[:] = items
            state.hidden.discard(id(place.holder))

    def _leaves(self, place: Place) -> list[tuple[merging.Slot, Any]]:
        return [leaf for x in self.values[place] for leaf in merging.leaves(self.layouts[place], x, lambda p: p.get())]

    def rows(self, layouts: Mapping[Place, merging.Layout], is_state_written: bool) -> list[Tensor]:
        """Return the tensors that one turn adds to the stacks."""
        self.layouts = {place: layouts[place] for place in self.values}
        leaves = [leaf for place in self.values for leaf in self._leaves(place)]
        arrays = [value for _, value in leaves if type(value) is ndarray]
        if arrays and (is_state_written or any(born(owner_of(value)) < self.start for value in arrays)):
            refuse("it appends an array that a later turn may write to")
        self.slots = {place: [slot for slot, _ in self._leaves(place)] for place in self.values}
        return [merging.to_tensor(*leaf) for leaf in leaves]

    def finish(self, place: Place, last: Any, stacks: list[Tensor], turns: int) -> bool:
        """Extend a list with its rows among the loop's stacks, or return False if the place is no such list's."""
        if place not in self.values:
            return False
        before = list(self.values)[: list(self.values).index(place)]
        slots, layout, target = self.slots[place], self.layouts[place], place.holder
        stacks = stacks[sum(len(self.slots[each]) for each in before) :][: len(slots)]
        columns = [
            [merging.from_tensor(slot, row, self.numpy, integers.FREE) for row in unstack(stack)]
            for slot, stack in zip(slots, stacks, strict=True)
        ]
        remaining = iter([value for row in zip(*columns, strict=True) for value in row])
        rows = [merging.build(layout, remaining) for _ in range(turns * len(self.values[place]))]
        if rows and state.journal is not None and not state.journal.is_new(target):
            refuse("an inner loop appends to a list")
        target += [*rows[:-1], last] if rows else []
        if isinstance(layout, merging.Slot) and len(stacks) == 1 and layout.kind != "tensor":
            added = target[-turns:]
            state.stacks[id(target)] = target, len(target) - turns, added, list(map(unwrap, added)), stacks[0]
        return True


def stacked(value: Any) -> tuple[list[Any], Any] | None:
    """Return the first items of a list and the stack of the rest, if those are still what a loop appended."""
    if type(value) is not list or id(value) not in state.stacks:
        return None
    _, start, rows, tensors, stack = state.stacks[id(value)]
    if len(value) - start != len(rows):
        return None
    is_same = all(x is row and unwrap(x) is t for x, row, t in zip(value[start:], rows, tensors, strict=True))
    return (value[:start], new_array(stack)) if is_same else None
