"""What a run found, and whether two libraries computed the same thing."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bench.libraries import to_numpy

SAMPLE = 2**16


@dataclass(frozen=True)
class Digest:
    """Enough of an array to compare it with one in another process."""

    shape: tuple[int, ...]
    dtype: str
    sample: np.ndarray
    magnitude: float  # covers the elements that the sample leaves out


def digests(result: Any) -> list[Digest]:
    """Describe each array in a nested result."""
    if isinstance(result, list | tuple):
        return [digest for item in result for digest in digests(item)]
    array = to_numpy(result)
    sample = array.ravel()[:: (array.size // SAMPLE) | 1].astype(np.float64)
    return [Digest(array.shape, array.dtype.name, sample, float(np.abs(array).sum(dtype=np.float64)))]


def disagreement(found: list[Digest], expected: list[Digest], tolerance: float) -> str | None:
    """Say how two results differ, if they do. An infinity or a NaN agrees with nothing."""
    if len(found) != len(expected):
        return f"{len(found)} results, not {len(expected)}"
    for i, (a, b) in enumerate(zip(found, expected, strict=True)):
        if (a.dtype, a.shape) != (b.dtype, b.shape):
            return f"result {i} is {a.dtype}{list(a.shape)}, not {b.dtype}{list(b.shape)}"
        if not np.isfinite([a.magnitude, b.magnitude]).all():
            return f"result {i} is not finite in one of them"
        error, scale = np.abs(a.sample - b.sample).max(), np.abs(b.sample).max()
        if error > tolerance * scale:
            return f"result {i} is off by {error:.3g} among values up to {scale:.3g}"
        if abs(a.magnitude - b.magnitude) > tolerance * b.magnitude:
            return f"the magnitudes in result {i} add up to {a.magnitude:.6g}, not {b.magnitude:.6g}"
    return None


@dataclass
class Result:
    """One row's outcome. `bar` is the least ratio allowed, and `limit` the most that the subject may measure."""

    name: str
    table: str
    unit: str = "µs"
    subject: str = "eagercy"
    rivals: tuple[str, ...] = ()
    bar: float | None = None
    limit: float | None = None
    first_call_bar: float | None = None
    contenders: tuple[str, ...] = ()
    values: dict[str, float] = field(default_factory=dict)
    first_call_seconds: dict[str, float] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    disturbed: list[str] = field(default_factory=list)  # short of cores in every turn

    @property
    def rival(self) -> str | None:
        """The best of the rivals that ran."""
        return min((name for name in self.rivals if name in self.values), key=self.values.__getitem__, default=None)

    @property
    def ratio(self) -> float | None:
        if self.rival is None or self.subject not in self.values:
            return None
        return self.values[self.rival] / self.values[self.subject]

    @property
    def first_calls(self) -> tuple[float, float] | None:
        """The seconds of the subject's first call and of the rival's, if those have a bar."""
        if self.first_call_bar is None or self.ratio is None:
            return None
        return self.first_call_seconds[self.subject], self.first_call_seconds[self.rival]

    @property
    def verdict(self) -> str | None:
        """One of "met", "missed" and "failed", or None when there is nothing to judge."""
        if self.subject in self.errors:
            return "failed"
        if self.limit is not None and self.subject in self.values:
            return "met" if self.values[self.subject] <= self.limit else "missed"
        if self.first_calls and self.first_calls[1] < self.first_call_bar * self.first_calls[0]:
            return "missed"
        if self.bar is not None and self.ratio is not None:
            return "met" if self.ratio >= self.bar else "missed"
        return None
