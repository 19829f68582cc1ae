"""The arguments and results of public functions."""

from collections.abc import Sequence
from typing import Any

NUMBERS = (bool, int, float, complex)


def check_callable(**functions: object) -> None:
    """Raise `TypeError`, with the argument's name, unless each one is callable."""
    for name, function in functions.items():
        if not callable(function):
            raise TypeError(f"{name} must be callable, not {function!r:.80}")


def one_or_all(values: Sequence[Any]) -> Any:
    """Return a lone value as it is, and several as a tuple."""
    return values[0] if len(values) == 1 else tuple(values)
