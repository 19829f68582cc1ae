"""Keep a user's lists from changing while NumPy reads them."""

from typing import Any


def private_copy(value: Any, copies: dict[int, tuple[Any, Any]] | None = None) -> Any:
    """Copy nested lists and tuples. NumPy's conversion crashes if an item takes itself out of its list."""
    if not isinstance(value, list | tuple):
        return value
    copies = {} if copies is None else copies
    if id(value) not in copies:
        items = [private_copy(item, copies) for item in tuple(value)]
        # Holding the original keeps its id from being used again.
        copies[id(value)] = value, items if isinstance(value, list) else tuple(items)
    return copies[id(value)][1]
