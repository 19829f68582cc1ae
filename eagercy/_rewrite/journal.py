"""What a branch or a loop's body changes while it is traced, so that it can be undone and made into state."""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable, Iterable
from types import CellType
from typing import Any, NoReturn

from eagercy._base.source import user_line
from eagercy._control.branch import trace_if
from eagercy._custom.assertions import raise_unless
from eagercy._ext.array.ndarray import born, ndarray, rebind, unwrap
from eagercy._ext.value.tensor import Tensor
from eagercy.errors import _BadTypeError

UNSET: Any = object()  # The value of a place that has none.


class Place:
    """Something that can be assigned to: the part `key` of `holder`."""

    def __init__(self, holder: Any, key: Any = None) -> None:
        self.holder, self.key = holder, key

    def __hash__(self) -> int:
        return hash((id(self.holder), self.key))

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and other.holder is self.holder and other.key == self.key

    def get(self) -> Any:
        """Return the value, or `UNSET`."""
        raise NotImplementedError

    def set(self, value: Any) -> None:
        """Assign a value, or `UNSET`, without telling the journal."""
        raise NotImplementedError


class Variable(Place):
    """A variable in a closure's cell."""

    def __str__(self) -> str:
        return "the result" if self.key.startswith("<") else f"`{self.key}`"

    def get(self) -> Any:
        try:
            return self.holder.cell_contents
        except ValueError:
            return UNSET

    def set(self, value: Any) -> None:
        if value is UNSET:
            del self.holder.cell_contents
        else:
            self.holder.cell_contents = value


class Item(Place):
    """An item of a list or a dict."""

    def __str__(self) -> str:
        return f"the item {self.key!r} of a {type(self.holder).__name__}"

    def get(self) -> Any:
        return self.holder.get(self.key, UNSET) if isinstance(self.holder, dict) else self.holder[self.key]

    def set(self, value: Any) -> None:
        if value is UNSET:
            self.holder.pop(self.key, None)
        else:
            self.holder[self.key] = value


class Last(Place):
    """The last item of a list that a loop appends to."""

    def __str__(self) -> str:
        return "what is appended to a list"

    def get(self) -> Any:
        return self.holder[-1] if self.holder else UNSET

    def set(self, value: Any) -> None:
        self.holder[-1] = value


class Attribute(Place):
    """An attribute that no descriptor or `__setattr__` manages."""

    def __str__(self) -> str:
        return f"the attribute `{self.key}` of a {type(self.holder).__name__}"

    def get(self) -> Any:
        return getattr(self.holder, self.key, UNSET)

    def set(self, value: Any) -> None:
        if value is not UNSET:
            object.__setattr__(self.holder, self.key, value)
        elif hasattr(self.holder, self.key):
            object.__delattr__(self.holder, self.key)


class Contents(Place):
    """The tensor that an array and its views hold."""

    def __str__(self) -> str:
        return "an array"

    def get(self) -> Any:
        return unwrap(self.holder)

    def set(self, value: Any) -> None:
        rebind(self.holder, value)


def variables_of(block: Any, names: Iterable[str]) -> list[Variable]:
    """Return some of the variables that a function shares with the one around it."""
    cells: dict[str, CellType] = dict(zip(block.__code__.co_freevars, block.__closure__ or (), strict=True))
    return [Variable(cells[name], name) for name in sorted(names)]


class Journal:
    """The changes that one trace of a block makes to what is older than `start`, a tensor id.

    An `optional` block could run as Python instead, and so must do nothing at all that a trace would not repeat.
    """

    def __init__(self, start: int, tracer: Any, variables: Iterable[Place] = (), optional: bool = False) -> None:
        self.start, self.tracer, self.outer = start, tracer, state.journal
        self.optional: bool = optional or (self.outer is not None and self.outer.optional)
        self.before: dict[Place, Any] = {place: place.get() for place in variables}
        self.after: dict[Place, Any] = {}
        self.made: dict[int, Any] = {}  # By id, the containers and objects that the block made.
        self.depth = 0  # For a loop, how many staged loops it is inside of, with itself.
        self.repeats: int = 1 if self.outer is None else self.outer.repeats  # The known turns of the loops around it.
        self.on_append: Callable[[list[Any], Any], None] | None = None
        self.turns: Any = True  # With `on_append`, whether each turn of the loop runs this block.

    def loop_depth(self) -> int:
        """Return how many staged loops the block is inside of."""
        return self.depth or (0 if self.outer is None else self.outer.loop_depth())

    def __enter__(self) -> Journal:
        state.journal = self
        for place, value in self.after.items():
            place.set(value)
        return self

    def __exit__(self, *exception: object) -> None:
        """Undo the changes. Entering again makes them again."""
        state.journal = self.outer
        self.after = {place: place.get() for place in self.before}
        for place, value in self.before.items():
            place.set(value)

    def value(self, place: Place) -> Any:
        """Return what a place held when the block ended."""
        return self.after[place] if place in self.after else place.get()

    def is_new(self, value: Any) -> bool:
        """Return whether the block made an object, or an array that is no view."""
        return born(value) > self.start if type(value) is ndarray else id(value) in self.made

    def has_made(self, value: Any) -> bool:
        """Return whether the block made an object, or one around it did in the same turn of a loop."""
        return self.is_new(value) or (not self.depth and self.outer is not None and self.outer.has_made(value))

    def note(self, place: Place) -> None:
        """Hear that a place is about to change."""
        if place not in self.before and not self.is_new(place.holder):
            self.before[place] = place.get()


class _State(threading.local):
    def __init__(self) -> None:
        self.journal: Journal | None = None
        self.trying = 0  # How many `try` blocks with an `except` are running.
        self.staged = 0  # How many branches and loops have become ops.
        self.hidden: set[int] = set()  # The ids of the lists whose earlier items a loop's body cannot read.
        self.reset()

    def reset(self) -> None:
        """Forget what is known of the values of the call that has ended."""
        self.ints: dict[int, Any] = {}  # See `integers.py`.
        self.truths: dict[int, Any] = {}  # Likewise.
        self.links: dict[int, Any] = {}  # See `aliases.py`.
        self.copies: dict[int, list[Any]] = {}  # Likewise.
        self.stacks: dict[int, Any] = {}  # See `appending.py`.


state = _State()


def new(value: Any) -> Any:
    """Note that the running block has made an object, which it may therefore change freely, and return it."""
    if (journal := state.journal) is not None:
        journal.made[id(value)] = value
    return value


def uncatchable(error: BaseException) -> Any:
    """Mark an error as one that the program would not meet if it ran as Python, so that its `except` passes it on."""
    vars(error)["_comes_from_staging"] = True
    return error


def is_uncatchable(error: BaseException | None) -> bool:
    """Return whether an error has that mark."""
    return hasattr(error, "_comes_from_staging")


def refusal(reason: str) -> Any:
    """Return the error for control flow that cannot become an op."""
    return uncatchable(_BadTypeError(f"The control flow at {user_line()} depends on a traced value, but {reason}."))


def refuse(reason: str) -> NoReturn:
    """Raise that error."""
    raise refusal(reason)


def side_effect(what: str) -> None:
    """Refuse something that would happen once, while a block is traced, and not each time that it runs."""
    if state.journal is not None:
        refuse(f"{what} would happen once, while it is traced, and not each time that it runs. Move that outside")


def raise_on_each_run(error: Exception) -> None:
    """Add an op that raises an error, to the branch that is being traced."""
    # A copy has no traceback, which would keep the whole trace alive.
    model, line = copy.copy(error), f"It was raised in the branch at {user_line()}."
    vars(model).pop("_is_deliberate", None)

    def make(_: Any) -> Exception:
        raised = copy.copy(model)
        raised.__notes__ = [*getattr(model, "__notes__", ()), line]
        return raised

    raise_unless(False, [], make)


def require(condition: Tensor, error: Exception) -> None:
    """Raise an error on each run in which a traced condition is false."""

    def fail() -> list[Tensor]:
        raise_on_each_run(error)
        return []

    trace_if(condition, list, fail)
