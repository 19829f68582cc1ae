"""Slices whose bounds move with a loop's index, as in `x[i : i + 3]`, spelled as index arrays of a known size."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from eagercy._rewrite import integers
from eagercy._rewrite.sequences import is_traced


def _window(entry: slice, size: int) -> Any:
    """Return the positions of a slice, or None unless they are as many on every turn."""
    if not any(map(is_traced, (entry.start, entry.stop, entry.step))):
        return np.arange(size)[entry]
    if is_traced(entry.step):
        return None
    step = 1 if entry.step is None else operator.index(entry.step)
    if entry.start is None or entry.stop is None or not step:
        return None
    start, stop = integers.values_of(entry.start), integers.values_of(entry.stop)
    if type(start) is str or type(stop) is str:
        return None
    spans = np.unique(stop - start)
    # Python clips a bound past the end, and counts a negative one from there.
    if len(spans) > 1 or min(np.min(start), np.min(stop)) < 0 or max(np.max(start) + (step < 0), np.max(stop)) > size:
        return None
    return entry.start + np.arange(0, int(spans[0]), step)


def as_index_arrays(key: Any, shape: tuple[Any, ...]) -> tuple[Any, ...] | None:
    """Return an index that picks what a basic one with such slices does, or None if the key is of another kind."""
    entries = list(key) if type(key) is tuple else [key]
    slices = [entry for entry in entries if type(entry) is slice]
    if None in shape or not any(is_traced(x) for each in slices for x in (each.start, each.stop)):
        return None
    dots = next((i for i, entry in enumerate(entries) if entry is Ellipsis), len(entries))
    rest = entries[dots + 1 :]
    entries = [*entries[:dots], *[slice(None)] * (len(shape) - dots - len(rest)), *rest]
    others = [entry for entry in entries if type(entry) is not slice]
    if len(entries) != len(shape) or not all(
        np.ndim(x) == 0 and np.result_type(_dtype(x)).kind in "iu" for x in others
    ):
        return None
    index, remaining = [], len(entries) - len(others)
    for entry, size in zip(entries, shape, strict=True):
        if type(entry) is slice:
            remaining -= 1
            if (entry := _window(entry, size)) is None:
                return None
            entry = entry.reshape([-1] + [1] * remaining)
        index.append(entry)
    return tuple(index)


def _dtype(value: Any) -> Any:
    return np.dtype(getattr(value, "dtype", type(value)))
