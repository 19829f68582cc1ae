"""Say how a derivative differs from finite differences, and guess why."""

from typing import NamedTuple

import numpy as np

from eagercy._custom.slopes import Array


class Side(NamedTuple):
    """An input or an output, and the directions in its real coordinates along which it is checked."""

    name: str
    value: Array
    probes: Array
    places: list[int]  # The coordinate of each leading probe. Any further probe mixes all coordinates.

    @property
    def is_complex(self) -> bool:
        """Whether each element has two coordinates."""
        return bool(self.value.dtype.kind == "c")

    @property
    def is_whole(self) -> bool:
        """Whether each coordinate has a probe."""
        return len(self.places) == int(self.probes.shape[1])

    def project(self, coordinates: Array) -> Array:
        """Return the component along each probe. A NaN spoils only the probes that touch it."""
        return np.concatenate([coordinates[self.places], self.probes[len(self.places) :] @ coordinates])

    def label(self, probe: int) -> str:
        """Name a probe."""
        if probe >= len(self.places):
            return f"a random direction in {self.name}"
        element, part = divmod(self.places[probe], 1 + self.is_complex)
        index = [int(i) for i in np.unravel_index(element, self.value.shape)]
        text = f"{self.name} at {index}" if index else self.name
        return f"the {('real', 'imaginary')[part]} part of {text}" if self.is_complex else text

    def transposed(self) -> Array | None:
        """Return the order of the probes if the tensor were transposed, if it is a square matrix."""
        shape = self.value.shape
        if not self.is_whole or len(shape) < 2 or shape[-1] != shape[-2]:
            return None
        return np.arange(len(self.places)).reshape(*shape, 1 + self.is_complex).swapaxes(-2, -3).ravel()


def _hint(got: Array, want: Array, out: Side, side: Side) -> str | None:
    if not np.isfinite(want).all():
        return "The function is not finite around this input; check at another."
    if not np.isfinite(got).all():
        return "The rule gives an inf or a NaN; debugging.enable_check_numerics finds the op."
    if not got.any():
        return "The derivative is zero or None throughout; tape.explain tells where a path is cut."

    def matches(candidate: Array) -> bool:
        return candidate.shape == want.shape and bool(abs(candidate - want).max() <= 0.02 * abs(got - want).max())

    if matches(-got):
        return "The sign is wrong."
    factor = np.vdot(got, want) / np.vdot(want, want) if want.any() else 0
    if factor and matches(got / factor):
        return f"It is off by a constant factor: the rule gives {factor:.5g} times the true derivative."
    if not (side.is_whole and out.is_whole):
        return None
    rows, columns = out.transposed(), side.transposed()
    if side.is_complex or out.is_complex:
        flips = [np.resize([1, -1] if s.is_complex else [1], len(s.places)) for s in (out, side)]
        if any(map(matches, (got * flips[1], got * flips[0][:, None], got * np.outer(*flips)))):
            return "A conjugate is missing: a gradient is g times the conjugate of the slope."
    candidates = [got.T, *([] if rows is None else [got[rows]]), *([] if columns is None else [got[:, columns]])]
    return "A transpose is missing, or is one too many." if any(map(matches, candidates)) else None


def describe_mismatch(title: str, got: Array, want: Array, worst: tuple[int, int], out: Side, side: Side) -> str:
    """Return the text of a failed check, for the matrices of one output and one input."""
    value = np.array2string(side.value, threshold=24, separator=", ", prefix=" " * (len(side.name) + 12))
    lines = [
        title,
        f"  Input: {side.name} = {value} ({side.value.dtype.name})",
        f"  Worst element: the slope of {out.label(worst[0])} in {side.label(worst[1])}",
        f"  From the rules:     {got[worst]:.8g}",
        f"  Finite differences: {want[worst]:.8g}",
    ]
    hint = _hint(got, want, out, side)
    return "\n".join([*lines, f"  Hint: {hint}"] if hint else lines)
