"""`check_gradients`: compare derivatives with finite differences.

A function's inputs and outputs are laid out as real coordinates, two for each complex element. Each mode then gives a
real matrix for each pair of an output and an input, which is compared element by element.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from eagercy._custom.mismatch import Side, describe_mismatch
from eagercy._custom.slopes import Array, Differences, epsilon, widened
from eagercy._ext.autodiff.forward import ForwardAccumulator
from eagercy._ext.autodiff.tape import GradientTape
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.dispatch.thread import Suspension
from eagercy._ext.value.nest import flatten, is_nested, pack_sequence_as
from eagercy._ext.value.tensor import Tensor, TensorLike, host_array, is_inexact
from eagercy._ops.basic import identity
from eagercy.errors import GradientCheckError

_MODES = {"reverse": "reverse", "rev": "reverse", "forward": "forward", "fwd": "forward"}
# By precision: the relative tolerance, and how small beside its neighbours a slope must be to count as zero.
_TOLERANCES = [(1e-12, 1e-6, 1e-12), (1e-6, 2e-3, 1e-5), (1.0, 5e-2, 1e-2)]
_MARGIN = 4  # An estimate of noise from so few values is rough.
_EVERY_ELEMENT = 128  # A tensor with more coordinates gets a sample of them, and a few directions that mix all.

_Flat = Callable[[list[Tensor]], list[Tensor]]


class _NoDerivativeError(GradientCheckError, LookupError):
    """A derivative that was to be checked does not exist."""


class _Estimate(NamedTuple):
    """For one input, and each output: slopes by finite differences and their errors, a column for each probe."""

    slopes: list[Array]
    errors: list[Array]
    scales: list[Array]  # For each probe, the size of a slope that matters.


def _coordinates(value: Any, like: Tensor) -> Array:
    if value is None:
        return np.zeros(like.size * (1 + like.dtype.is_complex))
    return widened(host_array(convert_to_tensor(value))).ravel().view(float)


def _tensor(coordinates: Array, like: Tensor) -> Tensor:
    values = np.ascontiguousarray(coordinates).view(complex if like.dtype.is_complex else float)
    return convert_to_tensor(values.reshape(like.shape).astype(like.dtype.as_numpy_dtype))


def _reverse(function: _Flat, cotangents: list[Tensor]) -> _Flat:
    def derivative(inputs: list[Tensor]) -> list[Tensor]:
        with GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(inputs)
            outputs = function(inputs)
        return [convert_to_tensor(g) for g in tape.gradient(outputs, inputs, cotangents, "zero")]

    return derivative


def _forward(function: _Flat, tangents: list[Tensor]) -> _Flat:
    def derivative(inputs: list[Tensor]) -> list[Tensor]:
        with ForwardAccumulator(inputs, tangents) as accumulator:
            outputs = function(inputs)
        return list(accumulator.jvp(outputs, "zero"))

    return derivative


class _Check:
    def __init__(self, inputs: list[Tensor], names: list[str], modes: list[str], rtol: Any, atol: Any) -> None:
        self.inputs, self.modes, self.rtol, self.atol = inputs, modes, rtol, atol
        self.random = np.random.default_rng(0)
        self.sides = [self._side(name, x) for name, x in zip(names, inputs, strict=True)]
        self.precision = epsilon([host_array(x) for x in inputs])

    def _side(self, name: str, tensor: Tensor) -> Side:
        count = len(_coordinates(None, tensor))
        if count <= _EVERY_ELEMENT:
            return Side(name, host_array(tensor), np.eye(count), list(range(count)))
        places = sorted({0, count - 1, *self.random.integers(count, size=14).tolist()})
        probes = np.zeros((len(places) + 4, count))
        probes[range(len(places)), places] = 1
        probes[len(places) :] = self.random.choice([-1.0, 1.0], (4, count))
        return Side(name, host_array(tensor), probes, places)

    def _weights(self, like: Tensor) -> Tensor:
        count = len(_coordinates(None, like))
        return _tensor(self.random.uniform(0.5, 1.5, count) * self.random.choice([-1, 1], count), like)

    def run(
        self, function: _Flat, names: list[str], order: int, least_sizes: list[float], path: tuple[str, ...] = ()
    ) -> None:
        """Check the first derivatives of `function`, and then each of those as a function in its turn.

        An output has the rounding of numbers of its `least_sizes`, even if it is smaller by cancellation.
        """
        outputs = self._derived(function, path)
        self.precision = max(self.precision, epsilon([host_array(y) for y in outputs]))
        sides = [self._side(name, y) for name, y in zip(names, outputs, strict=True)]
        estimates = [self._estimate(function, i, outputs, sides, least_sizes) for i in range(len(self.inputs))]
        for mode in self.modes:
            jacobians = self._by_tape if mode == "reverse" else self._by_accumulator
            blocks = self._derived(lambda _: jacobians(function, outputs, sides), (*path, mode))  # noqa: B023
            for side, estimate, column in zip(self.sides, estimates, blocks, strict=True):
                for j, block in enumerate(column):
                    self._compare(block, estimate, j, sides[j], side, (*path, mode))
        scales = np.array([[scale.max(initial=0) for scale in estimate.scales] for estimate in estimates])
        for mode in self.modes if order > 1 else ():
            if mode == "reverse":
                derivative = _reverse(function, list(map(self._weights, outputs)))
                labels = [f"the gradient for {side.name}" for side in self.sides]
            else:
                derivative = _forward(function, list(map(self._weights, self.inputs)))
                labels = [f"the tangent of {name}" for name in names]
            self.run(derivative, labels, order - 1, list(scales.max(int(mode == "reverse"))), (*path, mode))

    def _derived(self, function: Callable[[list[Tensor]], Any], path: tuple[str, ...]) -> Any:
        try:
            return function(self.inputs)
        except LookupError as error:
            if type(error) is not LookupError or not path:
                raise
            remedy = f"order={len(path) - 1}" if len(path) > 1 else f"modes=[{_other(path[0])!r}]"
            raise _NoDerivativeError(
                f"There is no derivative of {_title(path)} to check. {error} To check the rest, pass {remedy}."
            ) from error

    def _by_tape(self, function: _Flat, outputs: list[Tensor], sides: list[Side]) -> list[list[Array]]:
        with GradientTape(persistent=True, watch_accessed_variables=False) as tape:
            tape.watch(self.inputs)
            outputs = function(self.inputs)
        blocks = [[np.zeros((len(out.probes), len(side.probes))) for out in sides] for side in self.sides]
        for j, (y, out) in enumerate(zip(outputs, sides, strict=True)):
            for row, probe in enumerate(out.probes):
                for i, gradient in enumerate(tape.gradient([y], self.inputs, [_tensor(probe, y)])):
                    blocks[i][j][row] = self.sides[i].project(_coordinates(gradient, self.inputs[i]))
        return blocks

    def _by_accumulator(self, function: _Flat, outputs: list[Tensor], sides: list[Side]) -> list[list[Array]]:
        blocks = [[np.zeros((len(out.probes), len(side.probes))) for out in sides] for side in self.sides]
        for i, (x, side) in enumerate(zip(self.inputs, self.sides, strict=True)):
            for column, probe in enumerate(side.probes):
                with ForwardAccumulator(x, _tensor(probe, x)) as accumulator:
                    outputs = function(self.inputs)
                for j, tangent in enumerate(accumulator.jvp(outputs)):
                    blocks[i][j][:, column] = sides[j].project(_coordinates(tangent, outputs[j]))
        return blocks

    def _estimate(
        self, function: _Flat, index: int, outputs: list[Tensor], sides: list[Side], least_sizes: list[float]
    ) -> _Estimate:
        x, probes = self.inputs[index], self.sides[index].probes
        start = _coordinates(x, x)
        values = [_coordinates(y, y) for y in outputs]
        centre = np.concatenate([side.project(y) for side, y in zip(sides, values, strict=True)])[:, None]
        sizes = [np.nan_to_num(np.abs(y), posinf=0) for y in values]
        magnitude = np.concatenate(
            [np.hypot.reduce(s.probes * n, 1, initial=0) for s, n in zip(sides, sizes, strict=True)]
        )

        def at(probe: Array, step: Array) -> Array:
            moved = [*self.inputs[:index], _tensor(start + step * probe, x), *self.inputs[index + 1 :]]
            try:
                results = zip(sides, function(moved), strict=True)
                return np.concatenate([side.project(_coordinates(y, y)) for side, y in results])[:, None]
            except Exception:  # The step may have left the function's domain.
                return np.full_like(centre, np.nan)

        slopes, errors = np.zeros((2, len(centre), len(probes)))
        reaches = np.ones(len(probes))
        for column, probe in enumerate(probes):
            size = np.nan_to_num(np.abs(start[probe != 0]), posinf=0).max(keepdims=True)
            tolerance = max(self._tolerances()[0] / 4, self.precision**0.6)
            moved = functools.partial(at, probe)
            best = Differences(moved, centre, size, magnitude[:, None], self.precision, tolerance).estimate()
            slopes[:, column], errors[:, column] = best.slope[:, 0], _MARGIN * best.error[:, 0]
            reaches[column] = size[0] or 1
        bounds = np.cumsum([len(side.probes) for side in sides])[:-1]
        slopes_by_output = np.split(slopes, bounds)
        scales = [
            np.nan_to_num(np.abs(block), posinf=0).max(0, initial=0) + max(size.max(initial=0), least) / reaches
            for block, size, least in zip(slopes_by_output, sizes, least_sizes, strict=True)
        ]
        return _Estimate(slopes_by_output, np.split(errors, bounds), scales)

    def _tolerances(self) -> tuple[float, float]:
        rtol, zero = next(row[1:] for row in _TOLERANCES if self.precision < row[0])
        return rtol if self.rtol is None else self.rtol, zero

    def _compare(self, got: Array, estimate: _Estimate, j: int, out: Side, side: Side, path: tuple[str, ...]) -> None:
        (rtol, zero), error, scale = self._tolerances(), estimate.errors[j], estimate.scales[j]
        want = np.where(np.isfinite(error), estimate.slopes[j], np.nan)
        # A rule's own rounding can leave a trace of the other slopes in one that differences cannot tell from zero.
        atol = (np.abs(want) <= error) * zero * np.where(scale > 0, scale, 1) if self.atol is None else self.atol
        excess = np.abs(got - want) / (atol + rtol * np.abs(want) + error + 1e-320)
        if not np.all(excess <= 1):
            gaps = np.where(excess <= 1, -1, np.nan_to_num(np.abs(got - want), nan=np.inf))
            worst = np.unravel_index(np.argmax(gaps), gaps.shape)
            given = f"rtol={rtol}" + ("" if self.atol is None else f", atol={self.atol}")
            title = f"The derivative of {_title(path)} disagrees with finite differences ({given})."
            raise GradientCheckError(describe_mismatch(title, got, want, (int(worst[0]), int(worst[1])), out, side))


def _other(mode: str) -> str:
    return "forward" if mode == "reverse" else "reverse"


def _title(path: tuple[str, ...]) -> str:
    return f"order {len(path)} in {' over '.join(reversed(path))} mode"


def _paths(structure: Any, prefix: str) -> list[str]:
    """Name each leaf as it would be indexed."""
    if not is_nested(structure):
        return [prefix]
    keys = list(range(len(structure)) if isinstance(structure, list | tuple) else structure)
    if not isinstance(structure, list | tuple):
        keys = [keys[i] for i in flatten({key: i for i, key in enumerate(keys)})]
    return [path for key in keys for path in _paths(structure[key], f"{prefix}[{key!r}]")]


def _argument(value: Any) -> Any:
    """Convert what can have a derivative. A list of plain numbers is one tensor."""
    leaves = flatten(value)
    if isinstance(value, list) and leaves and all(isinstance(leaf, int | float | complex) for leaf in leaves):
        return convert_to_tensor(value)
    kinds = (TensorLike, np.ndarray, np.inexact, float, complex)
    return pack_sequence_as(value, [identity(leaf) if isinstance(leaf, kinds) else leaf for leaf in leaves])


def check_gradients(
    f: Callable[..., Any],
    args: Any,
    order: int = 1,
    modes: str | Sequence[str] = ("reverse", "forward"),
    *,
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Raise `errors.GradientCheckError` unless the derivatives of `f(*args)` agree with finite differences.

    The differences are of fourth order, with steps chosen as for `numeric_grad`. A tensor of up to 128 real numbers is
    checked element by element. A larger one gets up to 16 elements and four random directions that touch all. The error
    has a hint if the cause looks like a constant factor, a wrong sign, a transpose or a missing conjugate.

    By the coarsest dtype, `rtol` is 1e-6 in double precision, 2e-3 in single and 5e-2 in half. Where the differences
    find no slope, 1e-12, 1e-5 or 1e-2 of the slopes and values beside it is allowed.

    Args:
        f: A function of tensors. Its arguments and results may be nested, and real or complex.
        args: The list of arguments. Derivatives are taken for each floating-point or complex one.
        order: The highest order to check. Each mix of the `modes` is checked up to it.
        modes: `"reverse"`, `"forward"` or both.
        rtol: The relative tolerance, beyond the estimated error of the differences. It follows the dtypes by default.
        atol: An absolute tolerance on top of that. By default there is none, so the units do not matter.

    >>> ec.check_gradients(lambda x: x * ec.sin(x), [np.array([0.5, 2.0])], order=2)
    """
    wanted = [modes] if isinstance(modes, str) else list(modes)
    if not wanted or not set(wanted) <= _MODES.keys():
        raise ValueError(f"modes must hold 'reverse', 'forward' or both, not {modes!r}")
    if not isinstance(order, int) or order < 1:
        raise ValueError(f"order must be a positive integer, not {order!r}")
    with Suspension(recording=True), np.errstate(all="ignore"):
        arguments = [_argument(value) for value in (args if isinstance(args, list | tuple) else [args])]
        leaves = flatten(arguments)
        moving = [i for i, leaf in enumerate(leaves) if isinstance(leaf, Tensor) and is_inexact(leaf)]
        if not moving:
            raise ValueError("There is nothing to check: no argument is floating-point or complex")
        names: list[str] = []

        def flat(inputs: list[Tensor]) -> list[Tensor]:
            given = dict(zip(moving, inputs, strict=True))
            result = f(*pack_sequence_as(arguments, [given.get(i, leaf) for i, leaf in enumerate(leaves)]))
            pairs = zip(_paths(result, "result"), flatten(result), strict=True)
            outputs = {name: convert_to_tensor(leaf) for name, leaf in pairs if leaf is not None}
            names[:] = [name for name, y in outputs.items() if is_inexact(y)]
            return [outputs[name] for name in names]

        inputs, paths = [leaves[i] for i in moving], _paths(arguments, "args")
        if not flat(inputs):
            raise ValueError("There is nothing to check: no result is floating-point or complex")
        check = _Check(
            inputs, [paths[i] for i in moving], list(dict.fromkeys(map(_MODES.__getitem__, wanted))), rtol, atol
        )
        check.run(flat, list(names), order, [0.0] * len(names))
