"""What a rewritten subscript or attribute is applied to, when the runtime has to see it."""

from __future__ import annotations

import operator
from typing import Any


class Items:
    """Passes subscripts of a container to a runtime. With `updates`, they are those of an augmented assignment."""

    __slots__ = ("container", "runtime", "updates")

    def __init__(self, runtime: Any, container: Any, updates: bool = False) -> None:
        self.runtime, self.container, self.updates = runtime, container, updates

    def __getitem__(self, key: Any) -> Any:
        value = self.runtime.get_item(self.container, key, self.updates)
        return _Updated(self.runtime, value) if self.updates else value

    def __setitem__(self, key: Any, value: Any) -> None:
        self.runtime.set_item(self.container, key, value)

    def __delitem__(self, key: Any) -> None:
        self.runtime.will_change(self.container, "deleting an item")
        del self.container[key]


class Members:
    """Does the same for the attributes of an object."""

    __slots__ = ("parts",)

    def __init__(self, runtime: Any, owner: Any, updates: bool = False) -> None:
        _PARTS.__set__(self, (runtime, owner, updates))

    def __getattribute__(self, name: str) -> Any:
        runtime, owner, updates = _PARTS.__get__(self)
        value = runtime.get_attribute(owner, name)
        return _Updated(runtime, value) if updates else value

    def __setattr__(self, name: str, value: Any) -> None:
        runtime, owner, _ = _PARTS.__get__(self)
        runtime.set_attribute(owner, name, value)

    def __delattr__(self, name: str) -> None:
        runtime, owner, _ = _PARTS.__get__(self)
        runtime.will_change(owner, "deleting an attribute")
        delattr(owner, name)


_PARTS = vars(Members)["parts"]


class _Updated:
    """The old value in an augmented assignment, which passes the operator to the runtime."""

    __slots__ = ("runtime", "value")

    def __init__(self, runtime: Any, value: Any) -> None:
        self.runtime, self.value = runtime, value


def _in_place(op: Any) -> Any:
    return lambda self, other: self.runtime.binary(op, self.value, other)


_NAMES = "add sub mul truediv floordiv mod pow matmul lshift rshift and or xor".split()  # noqa: SIM905
# Each in-place operator, with the one that it falls back on.
IN_PLACE = {getattr(operator, f"__i{name}__"): getattr(operator, f"__{name}__") for name in _NAMES}
for _op in IN_PLACE:
    setattr(_Updated, f"__{_op.__name__}__", _in_place(_op))
