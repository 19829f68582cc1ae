"""Rules by central differences, for `numeric_grad`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from eagercy._custom.op_rules import as_list
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.value.tensor import host_array

Array = np.ndarray[Any, Any]
_EPSILONS = {"float16": 2.0**-10, "bfloat16": 2.0**-7, "float32": 2.0**-23, "complex64": 2.0**-23}


def is_inexact_array(array: Array) -> bool:
    """Return whether an array has a floating-point or complex dtype."""
    return array.dtype.kind not in "biuO"


def epsilon(arrays: Sequence[Array]) -> float:
    """Return the precision of the coarsest floating-point dtype among the arrays."""
    return max((_EPSILONS.get(x.dtype.name, 0.0) for x in arrays), default=0.0) or 2.0**-52


def widened(array: Array) -> Array:
    """Return a floating-point or complex array in double precision, and any other as it is."""
    return array.astype(complex if array.dtype.kind == "c" else float) if is_inexact_array(array) else array


def _units(x: Array) -> tuple[complex, ...]:
    return (1, 1j) if x.dtype.kind == "c" else (1,)


class Differences:
    """Both rules of an op, on arrays. The op runs in double precision, whatever its inputs have."""

    def __init__(self, op: Callable[..., Any], elementwise: bool, step: float | None) -> None:
        self.op, self.elementwise, self.step = op, elementwise, step

    def _run(self, inputs: Sequence[Array], attrs: dict[str, Any]) -> list[Array]:
        return [host_array(y) for y in as_list(self.op(*map(convert_to_tensor, inputs), **attrs))]

    def _slopes(self, inputs: Sequence[Array], attrs: dict[str, Any]) -> Callable[[int, Any, Any], list[Any]]:
        """Return the function of an input, a direction and the size of the values there, that gives the slopes."""
        wide = list(map(widened, inputs))
        precision = epsilon(self._run(wide, attrs))
        # Small values get small steps, which keeps them inside the op's domain, as far as the precision allows.
        floor = 0.01 if precision < 1e-10 else 1.0

        def slopes(index: int, direction: Any, size: Any) -> list[Any]:
            step = self.step or precision ** (1 / 3) * np.maximum(size, floor)
            ahead, behind = (
                self._run([np.asarray(x + h * direction) if i == index else x for i, x in enumerate(wide)], attrs)
                for h in (step, -step)
            )
            return [
                (widened(a) - widened(b)) / (2 * step) if is_inexact_array(a) else 0.0
                for a, b in zip(ahead, behind, strict=True)
            ]

        return slopes

    def grad(self, g: Any, out: Any, /, *inputs: Array, **attrs: Any) -> list[Any]:
        """Return the inputs' gradients."""
        slopes = self._slopes(inputs, attrs)
        seeds = [None if seed is None else np.conj(widened(seed)) for seed in as_list(g)]

        def weighted(index: int, direction: Any, size: Any) -> list[Any]:
            pairs = zip(seeds, slopes(index, direction, size), strict=True)
            return [np.where(seed == 0, 0, np.real(seed * slope)) for seed, slope in pairs if seed is not None]

        def gradient(index: int, x: Array) -> Any:
            if self.elementwise:
                return sum(unit * sum(weighted(index, unit, np.abs(x))) for unit in _units(x))
            total = np.zeros_like(x)
            for place in np.ndindex(x.shape):
                for unit in _units(x):
                    direction = np.zeros_like(x)
                    direction[place] = unit
                    total[place] += unit * sum(map(np.sum, weighted(index, direction, abs(x[place]))))
            return total

        with np.errstate(all="ignore"):
            return [gradient(i, widened(x)) if is_inexact_array(x) else None for i, x in enumerate(inputs)]

    def jvp(self, tangents: Sequence[Any], out: Any, /, *inputs: Array, **attrs: Any) -> list[Any]:
        """Return the outputs' tangents."""
        slopes = self._slopes(inputs, attrs)
        totals = [np.zeros_like(widened(y)) if is_inexact_array(y) else None for y in as_list(out)]
        for index, (x, tangent) in enumerate(zip(inputs, tangents, strict=True)):
            if tangent is None or not tangent.any():
                continue
            size, length = np.abs(widened(x)), np.abs(widened(tangent))
            if not self.elementwise:
                size, length = size[length > 0].max(), length.max()
            with np.errstate(all="ignore"):
                parts = slopes(index, widened(tangent) / np.where(length == 0, 1, length), size)
                totals = [t if t is None else t + length * part for t, part in zip(totals, parts, strict=True)]
        return totals
