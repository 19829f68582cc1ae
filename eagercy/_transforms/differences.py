"""Confirm a gradient by finite differences, after a value has left the tape on the way to the result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eagercy._ext.dispatch.thread import Suspension
from eagercy._ext.dispatch.weak import is_weak
from eagercy._ext.value.precision import epsilon_of
from eagercy._ext.value.tensor import Tensor, host_array, is_inexact
from eagercy._ops.basic import WIDEN, constant

Flat = Callable[[list[Tensor]], Sequence[Tensor]]
_Array = NDArray[Any]

_RTOL = 1e-3
_ROUNDINGS = 8  # How many units in the last place a function's value may be off by.


def _array(tensor: Tensor) -> _Array:
    values = host_array(WIDEN(tensor) if is_weak(tensor) else tensor)
    return values.astype(complex if tensor.dtype.is_complex else float)


def _vector(tensors: Sequence[Tensor]) -> _Array:
    return np.concatenate([np.zeros(0), *(_array(x).ravel().view(float) for x in tensors if is_inexact(x))])


def _direction(x: Tensor, relative: bool, rng: np.random.Generator) -> _Array:
    """Return a random direction on the scale of `x`. Unless it is `relative`, that scale is at least 1."""
    size = np.abs(_array(x))
    scale = np.where(size > 0, size, 1) if relative else np.maximum(size, 1)
    # All of one sign, so that one side stays within bounds such as x >= 0.
    weights = rng.uniform(0.5, 1.5, (2, *size.shape))
    return np.asarray(scale * (weights[0] + 1j * weights[1] if x.dtype.is_complex else weights[0]))


def _is_bracketed(claim: float, slopes: _Array, slack: Any) -> bool:
    """Return whether a slope lies among one-sided differences, which are indexed by side, step and result.

    Unlike a central difference, this accepts a right slope at a kink, at a jump and at the edge of the domain.
    """
    slopes = np.where(np.isfinite(slopes), slopes, np.nan)
    slack = slack + np.fmin.reduce(np.abs(slopes[:, 1] - slopes[:, 0]))
    low, high = np.fmin.reduce(slopes, (0, 1)), np.fmax.reduce(slopes, (0, 1))
    return bool(np.all((low - slack <= claim) & (claim <= high + slack)))


def confirms(function: Flat, inputs: list[Tensor], outputs: Sequence[Tensor], gradients: list[Tensor] | None) -> bool:
    """Return whether differences agree with the `gradients` of a scalar function, which gave `outputs` at `inputs`.

    With None, they must show that no output has any slope. This takes up to eight calls of `function`.
    """
    moving = [i for i, x in enumerate(inputs) if is_inexact(x)]
    with Suspension(recording=True):
        center = _vector(outputs)
        if not moving or not center.size:
            return True
        rounded = [inputs[i] for i in moving] + [y for y in outputs if is_inexact(y) and not is_weak(y)]
        epsilon = max(epsilon_of(x.dtype) for x in rounded)
        step = epsilon ** (1 / 3)

        def slope(directions: dict[int, _Array], t: float) -> _Array:
            moved = {i: constant(np.asarray(_array(inputs[i]) + t * d), inputs[i].dtype) for i, d in directions.items()}
            try:
                values = _vector(function([moved.get(i, x) for i, x in enumerate(inputs)]))
            except (ArithmeticError, ValueError):
                return np.full_like(center, np.nan)  # The step has left the function's domain.
            return (values - center) / t if values.shape == center.shape else np.full_like(center, np.nan)

        rng = np.random.default_rng(0)
        for relative in (False, True):
            directions = {i: _direction(inputs[i], relative, rng) for i in moving}
            claim, slack = 0.0, 0.0
            if gradients is not None:
                claim = sum(float(np.vdot(_array(gradients[i]), d).real) for i, d in directions.items())
                slack = _RTOL * abs(claim) + _ROUNDINGS * epsilon * abs(center[0]) / step
            with np.errstate(all="ignore"):
                slopes = np.array([[slope(directions, side * k * step) for k in (1, 2)] for side in (1, -1)])
                if not _is_bracketed(claim, slopes, slack):
                    return False
    return True
