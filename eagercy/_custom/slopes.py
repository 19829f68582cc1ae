"""Slopes by finite differences, with an estimate of their error, whatever units the inputs and outputs are in.

A *sample* is four values around the centre, at two distances. It gives a slope of fourth order, and the values' misfit
to a parabola through the centre gives its error. The step starts as a fraction of the input's size. It shrinks while
the function is not smooth on that scale, and grows while the function's rounding or noise hides the slope.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from eagercy._ext.value.dtype import as_dtype
from eagercy._ext.value.precision import epsilon_of

Array = np.ndarray[Any, Any]

# Of the two distances. It is far from any simple fraction, so that both cannot be near multiples of one period.
_RATIO = (1 + 5**0.5) / 2
_MOST_GROWTHS = 48


def is_inexact_array(array: Array) -> bool:
    """Return whether an array has a floating-point or complex dtype."""
    return array.dtype.kind not in "biuO"


def epsilon(arrays: Sequence[Array]) -> float:
    """Return the precision of the coarsest floating-point dtype among the arrays."""
    return max((epsilon_of(as_dtype(x.dtype)) for x in arrays if is_inexact_array(x)), default=2.0**-52)


def widened(array: Array) -> Array:
    """Return a floating-point or complex array in double precision, and any other as it is."""
    return array.astype(complex if array.dtype.kind == "c" else float) if is_inexact_array(array) else array


class Estimate(NamedTuple):
    """Each field has an entry for each result of the function."""

    slope: Array
    error: Array
    rounding: Array  # The part of the error that the precision explains.
    kink: Array  # The part that comes of a centre out of line with the values around it.
    bend: Array  # How much the slope changes within the step.
    noise: Array  # The largest misfit of the values, at this step or a smaller one.
    step: Array
    is_flat: Array  # Whether all the values were the same.

    def where(self, mask: Array, other: Estimate) -> Estimate:
        """Return this where the mask holds, and the other elsewhere."""
        return Estimate(*(np.where(mask, a, b) for a, b in zip(self, other, strict=True)))

    @property
    def is_known(self) -> Array:
        """Where the values have a shape that stands out from the error."""
        return np.asarray(self.error < 0.1 * (np.abs(self.slope) + self.bend))

    def is_within(self, tolerance: float) -> Array:
        """Return where the error is small beside the slope or, at a stationary point, beside its change."""
        return np.asarray(self.error <= tolerance * np.abs(self.slope) + min(0.05, 1e3 * tolerance) * self.bend)


class Differences:
    """The slopes of `function(steps)` at zero. Its results are a matrix, whose columns each have a step of their own.

    `size` is the magnitude of the input that each step is added to, and `magnitude` that of the numbers whose rounding
    each result has suffered. The search ends at a relative error of `tolerance`.
    """

    def __init__(
        self,
        function: Callable[[Array], Array],
        centre: Array,
        size: Array,
        magnitude: Array,
        precision: float,
        tolerance: float,
    ) -> None:
        self.function, self.centre, self.magnitude = function, centre, magnitude
        self.precision, self.tolerance = precision, tolerance
        self.size = np.where(np.isfinite(size), size, 0)
        self.scale = np.where(self.size > 0, self.size, 1)
        self.fraction = min(precision**0.25, 1 / 16) * np.pi / 4
        self.factor = 16 if precision < 1e-10 else 6
        # Steps are multiples of this, so that they are added without rounding.
        self.grain = np.maximum(2 * precision * 2.0 ** np.floor(np.log2(self.scale)) * (self.size > 0), 1e-320)

    def _sample(self, step: Array, may_skip: bool = False) -> Estimate:
        near = np.maximum(step - np.fmod(step, self.grain), 2 * self.grain)
        far = near * _RATIO - np.fmod(near * _RATIO, self.grain)
        outer = [self.function(h) - self.centre for h in (far, -far)]
        inner = outer if may_skip and not np.any(outer) else [self.function(h) - self.centre for h in (near, -near)]
        weight = 1 / ((far / near) ** 2 - 1)
        first, second = (inner[0] - inner[1]) / (2 * near), (outer[0] - outer[1]) / (2 * far)
        even = (inner[0] + inner[1]) / (2 * near)
        kink = np.abs(even + weight * (even - (outer[0] + outer[1]) / (2 * near)))
        slope = first + weight * (first - second)
        rounding = self.precision * (self.magnitude / near + self.size / near * np.abs(slope))
        error = np.nan_to_num(weight * np.abs(first - second) + kink + rounding, nan=np.inf, posinf=np.inf)
        is_flat = ~np.any([*inner, *outer], 0)
        bend = np.nan_to_num(np.abs(even), posinf=0)
        slope, noise = np.where(error < np.inf, slope, np.nan), np.nan_to_num(error * near, posinf=0)
        return Estimate(slope, error, rounding, kink, bend, noise, near + 0 * bend, is_flat)

    def _is_settled(self, sample: Estimate) -> Array:
        """Return where a smaller step would do no better."""
        is_rounding = np.isfinite(sample.error) & (sample.error <= 4 * sample.rounding)
        return np.asarray(sample.is_within(self.tolerance) | is_rounding | ~np.isfinite(self.centre))

    def _better(self, fine: Estimate, coarse: Estimate, may_be_rounded: Any = True) -> Estimate:
        """Prefer the larger step only if the smaller bears it out, since it may have stepped over something."""
        # Noise can fit a parabola by chance, but is no less at a larger step.
        noise = np.maximum(fine.noise, coarse.noise)
        coarse = coarse._replace(error=np.maximum(coarse.error, fine.noise / coarse.step))
        agrees = np.abs(coarse.slope - fine.slope) <= 8 * (coarse.error + fine.error)
        # Values that are all the same may be one step of a staircase of roundings.
        is_staircase = fine.is_flat & may_be_rounded & (coarse.error < 0.1 * np.abs(coarse.slope))
        is_better = (agrees & (coarse.error < fine.error)) | is_staircase | (fine.error == np.inf)
        return coarse.where(is_better, fine)._replace(noise=noise)

    def _first_sample(self, step: Array) -> Estimate:
        """Sample, and learn which results are only the rounding of the largest, as the zeros of an inverse are.

        A step from zero that is below such rounding can give them a smooth, false slope.
        """
        sample, largest = self._sample(step), np.max(self.magnitude, 0, initial=0)
        rounding, change = self.precision * largest, np.abs(sample.slope) * sample.step + sample.noise
        is_residue = (self.size == 0) & (rounding / 64 < change) & (change + np.abs(self.centre) < 16 * rounding)
        if not np.any(is_residue):
            return sample
        self.magnitude = np.where(is_residue, 4 * largest, self.magnitude)
        return self._sample(step)

    def _shrunk(self) -> Estimate:
        step = self.fraction * self.scale
        samples = [self._first_sample(step)]
        settled, masks = self._is_settled(samples[0]), []
        # An input of zero says nothing of its units, so the search strides over the scales.
        least = np.where(self.size > 0, 4 * self.grain, self.precision**2.5)
        while not np.all(settled | (step < least)):
            is_lost = (self.size == 0) & np.all(settled | ~samples[-1].is_within(0.1), 0)
            step = np.where(step < least, step, step / self.factor ** np.where(is_lost & (len(samples) > 1), 3, 1))
            old, new = samples[-1], self._sample(step)
            # A kink at the centre looks the same on every scale. Its slope is the mean of the two sides'.
            gap = np.abs(new.slope - old.slope)
            is_kink = (np.abs(new.kink - old.kink) < 0.01 * new.kink) & (gap < self.tolerance * new.kink)
            new = new._replace(error=np.where(is_kink, new.error - new.kink, new.error), noise=new.noise * ~is_kink)
            masks.append(settled | (old.step <= new.step))
            samples.append(new)
            settled = settled | is_kink | self._is_settled(new)
        first_error, best = samples[0].error, samples.pop()
        for coarse, is_last in zip(samples[::-1], masks[::-1], strict=True):
            best = coarse.where(is_last, self._better(best, coarse))
        # Where the slope and its change are both zero, as for a cube, no step has a small relative error.
        vanishes = ~settled & np.isfinite(first_error) & (best.error < self.precision**0.5 * first_error)
        return best._replace(rounding=np.where(vanishes, best.error, best.rounding))

    def estimate(self) -> Estimate:
        """Search for the best step."""
        best, step = self._shrunk(), self.fraction * self.scale
        unit = np.maximum(self.scale, 1)
        improving = (best.step > step / 2) | best.is_flat
        is_fair = np.ones_like(improving)
        for _ in range(_MOST_GROWTHS):
            is_known = best.is_known
            may_be_rounded = best.step < 2.0**12 * self.precision
            is_open = ~best.is_within(self.tolerance) | (best.is_flat & may_be_rounded)
            is_open &= is_fair & (improving | ~is_known) & np.isfinite(self.centre) & np.isfinite(best.error)
            # A result that does not move is taken not to depend on the input sooner, if others do.
            is_faint = (self.size == 0) | (~best.is_flat & (best.error < 4 * best.rounding))
            farthest = np.where(is_known.any(0), self.fraction / 4, np.where(is_faint, 2.0**100, 1 / 4)) * unit
            limit = np.where(is_known & (best.error > self.tolerance * np.abs(best.slope)), np.inf, farthest)
            is_open &= step * 4 < limit
            if not is_open.any():
                break
            wanted = np.nan_to_num(4 * best.error / (self.tolerance * np.abs(best.slope)), nan=np.inf, posinf=np.inf)
            growth = np.where(best.error > 4 * best.rounding, self.factor, np.clip(wanted, 4, self.precision**-0.5))
            grown = np.where(is_open, np.minimum(step * growth, limit), np.inf).min(0)
            step = np.where(is_open.any(0), grown, step)
            sample = self._sample(step, may_skip=True)
            # Any bounded function has a small slope, with a small error, over a step that is long enough.
            is_fair &= sample.is_known | (sample.error <= 4 * sample.rounding) | (step <= unit / 4)
            is_fair &= best.is_flat | (
                np.abs(sample.slope - best.slope) <= np.maximum(np.abs(best.slope) / 2, 4 * best.error)
            )
            better = self._better(best, sample, may_be_rounded).where(is_open & is_fair, best)
            improving = better.step > best.step
            best = better
            if not np.any(improving | sample.is_flat | (step < self.fraction * unit)):
                break
        return best
