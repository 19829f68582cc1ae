"""The first derivatives of an op by finite differences, for `numeric_grad`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from eagercy._custom.op_rules import ArrayRule, as_list
from eagercy._custom.slopes import Array, Differences, epsilon, is_inexact_array, widened
from eagercy._ext.autodiff.user_rule import Deferred
from eagercy._ext.dispatch.handler import is_staging_ops
from eagercy._ext.dispatch.opdef import OpDef
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.foreign.custom_op import CustomOp, carrying
from eagercy._ext.foreign.py_func import TensorKernel
from eagercy._ext.value.tensor import Tensor, host_array, is_inexact
from eagercy.errors import InvalidArgumentError

# For each output, its slopes and by how much their errors exceed what is allowed. Both are None for an integer output.
Column = tuple[list[Any], list[Any]]
_ALWAYS_KEPT = 1 << 20  # Elements. A larger Jacobian is kept only once it is asked for again.

# In a trace, this makes the place for each run's Jacobians. The planner merges those of the sweeps of one Jacobian.
_NEW_CACHE = OpDef(
    "NewCache",
    ["inputs: Tin"],
    ["cache: string"],
    ["Tin: list(type)"],
    TensorKernel(lambda inputs: carrying({}), foreign=False),
    infer=lambda inputs: (),
    builtin=False,
)


def units(x: Array) -> tuple[complex, ...]:
    """Return the directions in which an element can move."""
    return (1, 1j) if x.dtype.kind == "c" else (1,)


def run_on_arrays(op: CustomOp, attrs: dict[str, Any], inputs: Sequence[Array]) -> list[Array]:
    """Return all of an op's outputs."""
    return list(map(host_array, op._all_outputs(list(map(convert_to_tensor, inputs)), attrs)))


class Point:
    """Takes differences of a function of arrays around some inputs. It runs in double precision, whatever they have.

    An `elementwise` function has a step for each element. With a `step`, that is taken, and the error is not estimated.
    """

    def __init__(
        self,
        name: str,
        function: Callable[[list[Array]], list[Array]],
        inputs: Sequence[Array],
        elementwise: bool,
        step: float | None,
    ) -> None:
        self.name, self.function, self.elementwise, self.step = name, function, elementwise, step
        self.inputs = list(map(widened, np.broadcast_arrays(*inputs) if elementwise else inputs))
        self.outputs = function(self.inputs)
        self.precision, self.centre = epsilon(self.outputs), self._joined(self.outputs)
        self.tolerance = max(1e-3, self.precision**0.3)
        self.failure: Exception | None = None

    def _joined(self, outputs: list[Array]) -> Array:
        rows = [widened(y).ravel() for y in outputs if is_inexact_array(y)]
        return np.stack(rows) if self.elementwise else np.concatenate(rows)[:, None]

    def _parted(self, joined: Array) -> list[Any]:
        ends = np.cumsum([y.size * is_inexact_array(y) for y in self.outputs])
        pairs = zip(np.split(joined.ravel(), ends), self.outputs, strict=False)
        return [part.reshape(y.shape) if is_inexact_array(y) else None for part, y in pairs]

    def _moved(self, directions: dict[int, Any], steps: Array) -> Array:
        shift = steps.reshape(self.inputs[0].shape if self.elementwise else ())
        inputs = [np.asarray(x + shift * directions[i]) if i in directions else x for i, x in enumerate(self.inputs)]
        try:
            return self._joined(self.function(inputs)).reshape(self.centre.shape)
        except Exception as error:  # The step may have left the function's domain.
            if self.step:
                raise
            self.failure = error
            return np.full_like(self.centre, np.nan)

    def along(self, directions: dict[int, Any], size: Any) -> Column:
        """Return the slopes as some inputs, of about this size, move in these directions."""
        size, moved = np.ravel(size), functools.partial(self._moved, directions)
        if self.step:
            steps = np.full(size.shape, self.step)
            slope = (moved(steps) - moved(-steps)) / (2 * self.step)
            return self._parted(slope), self._parted(np.zeros(slope.shape))
        magnitude = np.abs(self.centre)
        best = Differences(moved, self.centre, size, magnitude, self.precision, self.precision**0.4).estimate()
        # A slope may be as rough as it likes if it is too small to matter to its output, or beside the others there.
        negligible = 4 * best.rounding + self.precision**0.45 * magnitude / np.maximum(size, best.step)
        allowed = np.nan_to_num(self.tolerance * np.abs(best.slope) + 0.05 * best.bend + negligible, posinf=0)
        excess = self._parted(np.where(np.isfinite(self.centre), best.error - allowed, 0))
        for i, sure in enumerate(self._parted(np.where(best.is_within(self.tolerance), np.abs(best.slope), 0))):
            if sure is not None and not self.elementwise:
                excess[i] = excess[i] - 1e-6 * sure.max(initial=0)
        return self._parted(best.slope), excess

    def columns(self, index: int) -> Iterator[tuple[Any, complex, Column]]:
        """Yield each place in an input, each direction in which that can move, and the slopes for that."""
        x = self.inputs[index]
        for place in [...] if self.elementwise else np.ndindex(x.shape):
            for unit in units(x):
                direction = np.zeros_like(x)
                direction[place] = unit
                yield place, unit, self.along({index: direction}, np.abs(x[place]))

    def _parts(self, tangents: dict[int, Array]) -> Iterator[tuple[dict[int, Any], Any, Any]]:
        """Split a direction into some that one step can serve. Yield each, its inputs' size, and its length."""
        if self.elementwise:
            for i, tangent in tangents.items():
                length = np.abs(tangent)
                yield {i: np.where(length == 0, 1, tangent / length)}, np.abs(self.inputs[i]), length
            return
        moves, sizes = (np.abs(np.concatenate([each[i].ravel() for i in tangents])) for each in (tangents, self.inputs))
        ratios = np.log2(moves) - np.log2(np.where((sizes > 0) & np.isfinite(sizes), sizes, 1))
        # Those that move a thousand times less for their size would be lost in the rounding of the others.
        groups = 0 * moves if self.step else 2 * np.floor((ratios[moves > 0].max() - ratios) / 10) + (sizes == 0)
        ends = np.cumsum([tangent.size for tangent in tangents.values()])
        for group in np.unique(groups[moves > 0]):
            lead = np.argmax(np.where(groups == group, moves if self.step else ratios, -np.inf))
            pairs = zip(tangents.items(), np.split(groups == group, ends), strict=False)
            yield {i: t * mask.reshape(t.shape) / moves[lead] for (i, t), mask in pairs}, sizes[lead], moves[lead]

    def tangents(self, tangents: Sequence[Any]) -> list[Any]:
        """Return the outputs' tangents."""
        moving = {i: widened(t) for i, t in enumerate(tangents) if t is not None and t.any()}
        totals = [np.zeros_like(widened(y)) if is_inexact_array(y) else None for y in self.outputs]
        if not self.elementwise and not all(np.isfinite(t).all() for t in moving.values()):
            return [t if t is None else t + np.nan for t in totals]
        excess: list[Any] = [0.0] * len(totals)
        for directions, size, length in self._parts(moving) if moving else ():
            slopes, errors = self.along(directions, size)
            for j, y in enumerate(self.outputs):
                if is_inexact_array(y):
                    totals[j] = totals[j] + _times(length, slopes[j] if y.dtype.kind == "c" else slopes[j].real)
                    excess[j] = excess[j] + _times(length, errors[j])
        if any(np.any(each > 0) for each in map(np.asarray, excess)):
            raise self.refusal("along this tangent")
        return totals

    def refusal(self, where: str) -> Exception:
        """Return the error for a slope that no step could find."""
        error = InvalidArgumentError(
            f"numeric_grad found no step at which the slope {where} has a relative error below {self.tolerance:.1g}. "
            "The op is noisy there, or jumps, or is at the edge of its domain. Tighten its own tolerances, give it a "
            f"rule, or choose a step with numeric_grad(step=...) [Op:{self.name}]"
        )
        error.__cause__ = self.failure
        return error


def _times(weight: Any, slope: Array) -> Array:
    return np.where(weight == 0, 0, weight * slope)


def tangents_by_differences(op: CustomOp, step: float | None) -> Callable[..., list[Any]]:
    """Return an op's forward rule on arrays."""

    def jvp(tangents: Sequence[Any], out: Any, /, *inputs: Array, **attrs: Any) -> list[Any]:
        with np.errstate(all="ignore"):
            function = functools.partial(run_on_arrays, op, attrs)
            return Point(op.definition.name, function, inputs, op._elementwise, step).tangents(tangents)

    return jvp


class GradientByDifferences:
    """An op's reverse rule. It differences only the inputs that a sweep wants, once for all the sweeps over a call."""

    def __init__(self, op: CustomOp, step: float | None, array_rule: Callable[..., ArrayRule]) -> None:
        self.op, self.step = op, step
        self.rule = array_rule(self._on_arrays, reverse=True)

    def __call__(self, g: Any, out: Any, /, *inputs: Tensor, **attrs: Any) -> list[Any]:
        """Return the gradients for a single sweep."""
        return self.for_one_call()(g, out, *inputs, **attrs)

    def for_one_call(self) -> Callable[..., list[Any]]:
        """Return the rule for one call of the op, which keeps that call's Jacobians."""
        jacobians: dict[Any, Any] = {}
        call = object()

        def rule(g: Any, out: Any, /, *inputs: Tensor, **attrs: Any) -> list[Any]:
            def gradient(index: int) -> Any:
                cache = _NEW_CACHE(list(inputs)) if is_staging_ops() else carrying(jacobians)
                seeds, outputs = [*as_list(g), None], [*as_list(out), cache]
                return self.rule(seeds, outputs, *inputs, _wanted=(call, index), **attrs)[index]

            return [Deferred(functools.partial(gradient, i)) if is_inexact(x) else None for i, x in enumerate(inputs)]

        return rule

    def _on_arrays(self, g: Any, out: Any, /, *inputs: Array, _wanted: tuple[object, int], **attrs: Any) -> list[Any]:
        # The examples of a `vmap` share one call.
        cache, key, index = out[-1][()].value, (_wanted, *(x.tobytes() for x in inputs)), _wanted[1]
        with np.errstate(all="ignore"):
            point, columns = cache.get(key) or (self._point(inputs, attrs), None)
            if columns is None:
                columns = point.columns(index)
                is_kept = point.elementwise or key in cache or inputs[index].size * point.centre.size <= _ALWAYS_KEPT
                columns = list(columns) if is_kept else columns
                cache[key] = point, columns if is_kept else None
            gradient = _weighted(point, index, columns, g[:-1])
        return [gradient if i == index else None for i in range(len(inputs))]

    def _point(self, inputs: Sequence[Array], attrs: dict[str, Any]) -> Point:
        function = functools.partial(run_on_arrays, self.op, attrs)
        return Point(self.op.definition.name, function, inputs, self.op._elementwise, self.step)


def _weighted(point: Point, index: int, columns: Any, seeds: Sequence[Any]) -> Array:
    """Return the product of the outputs' gradients and an input's Jacobian."""
    weights = {j: np.conj(widened(seed)) for j, seed in enumerate(seeds) if seed is not None}
    gradient, total = np.zeros_like(point.inputs[index]), np.asarray if point.elementwise else np.sum
    for place, unit, (slopes, errors) in columns:
        gradient[place] += unit * sum(total(_times(weight, slopes[j]).real) for j, weight in weights.items())
        if np.any(sum(total(_times(np.abs(weight), errors[j])) for j, weight in weights.items()) > 0):
            raise point.refusal(f"in input {index}" + ("" if place in (..., ()) else f" at {list(place)}"))
    return gradient
