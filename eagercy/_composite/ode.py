"""`odeint`: the Runge-Kutta pair of orders 5 and 4 of Dormand and Prince, in ordinary ops.

Derivatives are those of the steps that were taken, with their sizes held fixed, so they need no rule and never run an
equation backwards. Steps that suit the solution may be far too long for its derivatives, as at an equilibrium. So a
*probe*, the solution's tangent in one irregular direction, is held to the tolerances too.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from eagercy._base.calls import check_callable
from eagercy._base.typing import Operand
from eagercy._composite.solving import Leaves, Unknowns, checked, irregular
from eagercy._control.api import scan, while_loop
from eagercy._custom.op_rules import CustomRule
from eagercy._define.batching import Shared
from eagercy._ext.autodiff.forward import ForwardAccumulator
from eagercy._ext.autodiff.tape import GradientTape
from eagercy._ext.autodiff.user_rule import block
from eagercy._ext.dispatch.capture import note_use, run_finding_sources
from eagercy._ext.dispatch.opdef import Op, OpDef
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.dispatch.recorder import should_record
from eagercy._ext.dispatch.thread import Suspension, is_recording
from eagercy._ext.dispatch.variable import Handle
from eagercy._ext.ops.basic import Identity
from eagercy._ext.value.storage import next_id
from eagercy._ext.value.tensor import Tensor, has_history, proxy_of, tensor_id
from eagercy._graph.graph import effects_of
from eagercy._graph.inference import same_shape
from eagercy._graph.tracer import current_tracer
from eagercy._ops.basic import IDENTITY, broadcast_to, cast, constant, shape_of, stop_gradient
from eagercy._ops.exponential import sqrt
from eagercy._ops.gather import gather
from eagercy._ops.joining import concat
from eagercy._ops.reductions import reduce_any, reduce_sum
from eagercy._ops.scatter import tensor_scatter_nd_update
from eagercy._ops.selection import maximum, minimum, where
from eagercy._ops.shaping import size
from eagercy.errors import InvalidArgumentError

# Each stage's time, and its weights of the slopes before it. The last stage is at the new state.
_STAGES = (
    (1 / 5, (1 / 5,)),
    (3 / 10, (3 / 40, 9 / 40)),
    (4 / 5, (44 / 45, -56 / 15, 32 / 9)),
    (8 / 9, (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729)),
    (1, (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656)),
)
_WEIGHTS = (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84)
_ERROR_WEIGHTS = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)

# The probe's tolerances are this much looser, so that it changes the steps only where the solution's would not do.
_PROBE_SLACK = 50
_FAILURES = (
    "odeint took mxstep steps without reaching the next time. Raise mxstep; a stiff equation needs an implicit solver",
    "odeint found no step small enough for rtol and atol. The solution blows up, or a slope or a time is not finite",
)
_UNPROBED = (
    "odeint was traced with no tape open, and its function has a py_func, an op with numeric_grad, or a custom op in a "
    "loop or a cond, so its steps may be too long for a derivative. Take the derivative inside the traced function: "
    "write function(grad(f)) in place of grad(function(f))."
)


# It gives its input, or under `vmap` whether that holds for any example.
_FOR_ANY = OpDef(
    "ForAnyExample", ["x: bool"], ["output: bool"], [], Identity(), infer=same_shape, builtin=True, kind="copy"
)
_FOR_ANY._batching = lambda op, inputs, batched, size: Shared(_FOR_ANY(reduce_any(inputs[0])))


def _goes_on(is_unfinished: Tensor, status: Tensor) -> Tensor:
    """Keep the examples of a `vmap` in one loop, whose derivative batches. Those that are done take steps of zero."""
    return _FOR_ANY(is_unfinished) & ~_FOR_ANY(status > 0)


class _State(NamedTuple):
    """Times are float64, whatever the solution's dtype."""

    y: Leaves
    probe: Leaves
    time: Tensor
    step: Tensor  # The size to try next.
    tries: Tensor  # Since the last of the given times.
    status: Tensor


def _combined(h: Tensor, weights: Sequence[float], slopes: Sequence[Leaves]) -> Leaves:
    terms = [
        [weight * k for weight, k in zip(weights, column, strict=True) if weight]
        for column in zip(*slopes, strict=True)
    ]
    return [cast(h, first.dtype) * sum(rest, first) for first, *rest in terms]


def _added(y: Leaves, change: Leaves) -> Leaves:
    return [a + b for a, b in zip(y, change, strict=True)]


class _Stepper:
    """Steps `slope(y, time)` over a `span` of time. If it `probes`, it moves these `sources` as well as the start."""

    def __init__(
        self, slope: Callable[[Leaves, Tensor], Leaves], span: Tensor, rtol: Any, atol: Any, mxstep: Any, hmax: Any
    ) -> None:
        self.slope, self.span, self.rtol, self.atol, self.mxstep, self.hmax = slope, span, rtol, atol, mxstep, hmax
        self.sources: Leaves = []
        self.tangents: Leaves = []
        self.probes, self.born = False, next_id()
        self.probers = [self._probe_forward, self._probe_in_reverse]  # Those that the function may have rules for.

    def start(self, y: Leaves, time: Tensor) -> _State:
        """Return the first state, and find what the probe moves."""
        tracer, y, time = current_tracer(), list(map(IDENTITY, y)), IDENTITY(time)
        count = 0 if tracer is None else len(tracer.graph.nodes)
        slope, sources = run_finding_sources(lambda: list(map(IDENTITY, self.slope(y, time))))
        note_use(sources)
        self.sources = [x for x in sources if not any(x is own for own in (*y, time)) and _may_be_tracked(x)]
        self.probes = should_record([*y, *self.sources])
        if tracer is not None and not is_recording():
            # The trace may be differentiated later.
            self.probes = not any(_may_fail_to_differentiate(node.op) for node in tracer.graph.nodes[count:])
        # Outside a trace, the function may come to use a tracked value later.
        may_probe = self.probes or (tracer is None and is_recording())
        with Suspension(recording=True):
            directions = self._directions(y) if may_probe else []
            self.tangents = directions[len(y) :]
            # A hundredth of the time in which the first slope would change the state by its own size.
            value, speed = self._size(y, y, y), self._size(slope, y, y)
            guess = where((value > 1e-5) & (speed * self.span > value), value / speed, self.span) / 100
            step = minimum(maximum(where(value > 1e-5, guess, guess * 1e-4), 8 * self._least_step(time)), self.hmax)
        return _State(
            y, directions[: len(y)], time, stop_gradient(step), constant(0.0, "float64"), constant(0, "int32")
        )

    def _adds_sources(self, used: Leaves, y: Leaves) -> bool:
        """Make the probe move those of the tensors that are older than the solve. Return whether any is new to it."""
        known = set(map(tensor_id, self.sources))
        new = [x for x in used if tensor_id(x) < self.born and tensor_id(x) not in known and _may_be_tracked(x)]
        if not new or not should_record(new):
            return False
        self.sources, self.probes = self.sources + new, True
        with Suspension(recording=True):
            self.tangents = self._directions(y)[len(y) :]
        return True

    def _directions(self, y: Leaves) -> Leaves:
        """Return the first probe and the sources' tangents, sized so that units do not hide one behind another."""
        unit = where((self.atol > 0) & (self.rtol > 0), maximum(self.atol / self.rtol, 1e-20), 1)
        sizes = [minimum(abs(x) + cast(unit, x.dtype.real_dtype), 1) for x in y]
        for x in self.sources:
            value = constant(1, x.dtype) if isinstance(proxy_of(x), Handle) else x  # A variable's handle has no value.
            sizes.append(where(abs(value) < math.inf, maximum(abs(value), 1), 1))
        pairs = enumerate(zip((*y, *self.sources), sizes, strict=True))
        return [stop_gradient(cast(each, x.dtype)) * (1 + irregular(x, i) / 2) for i, (x, each) in pairs]

    def _least_step(self, time: Tensor) -> Tensor:
        return 2.0**-50 * abs(time) + 2.0**-100 * self.span

    def _size(self, values: Leaves, old: Leaves, new: Leaves) -> Tensor:
        """Return the root mean square of some values, in units of the tolerance between two states."""
        total: Any = 0
        count: Any = 0
        for x, a, b in zip(values, old, new, strict=True):
            tolerance = self.atol + self.rtol * cast(maximum(abs(a), abs(b)), "float64")
            ratio = cast(abs(x), "float64") / maximum(tolerance, 1e-300)
            total += reduce_sum(ratio * ratio)
            count += max(x.size, 1e-300) if x.size is not None else maximum(cast(size(x), "float64"), 1e-300)
        return sqrt(total / count)

    def _step(self, y: Leaves, time: Tensor, h: Tensor) -> tuple[Leaves, list[Leaves]]:
        slopes = [self.slope(y, time)]
        for fraction, weights in _STAGES:
            slopes.append(self.slope(_added(y, _combined(h, weights, slopes)), time + fraction * h))
        return _added(y, _combined(h, _WEIGHTS, slopes)), slopes

    def _step_with_error(self, y: Leaves, time: Tensor, h: Tensor) -> tuple[Leaves, Leaves]:
        new, slopes = self._step(y, time, h)
        return new, _combined(h, _ERROR_WEIGHTS, [*slopes, self.slope(new, time + h)])

    def _try(self, state: _State, h: Tensor) -> tuple[Leaves, Leaves, Tensor]:
        """Return the solution and the probe after a step, and its error in units of the tolerance."""
        y = list(map(IDENTITY, state.y))
        while self.probes and self.probers:
            try:
                new, error, probe, probe_size = self.probers[0](y, state, h)
            except LookupError:  # The function lacks this mode. An error of its own comes again.
                del self.probers[0]
                continue
            ratio, probe_ratio = self._size(error, y, new), probe_size / _PROBE_SLACK
            # A derivative that does not exist must not stop the solution.
            counts = (probe_ratio > ratio) & (probe_ratio < math.inf) & (abs(h) > 2.0**-24 * self.span)
            return new, probe, where(counts, probe_ratio, ratio)
        new, error = self._step_with_error(y, state.time, h)
        return new, state.probe, self._size(error, y, new)

    def _probe_forward(self, y: Leaves, state: _State, h: Tensor) -> tuple[Leaves, Leaves, Leaves, Tensor]:
        """Return a step's solution and error, the next probe, and the size of the probe's error."""
        with ForwardAccumulator([*y, *self.sources], [*state.probe, *self.tangents]) as accumulator:
            new, error = self._step_with_error(y, state.time, h)
        probe, probe_error = accumulator.jvp([new, error], "zero")
        return new, error, probe, self._size(probe_error, state.probe, probe)

    def _probe_in_reverse(self, y: Leaves, state: _State, h: Tensor) -> tuple[Leaves, Leaves, Leaves, Tensor]:
        """Do the same with the gradient of this step alone, for which the probe stays as it is."""
        inputs = [*y, *self.sources]
        with GradientTape(persistent=True, watch_accessed_variables=False) as tape:
            tape.watch(inputs)
            new, error = self._step_with_error(y, state.time, h)
        gradient, gradient_error = (
            list(map(convert_to_tensor, tape.gradient(each, inputs, state.probe, "zero"))) for each in (new, error)
        )
        return new, error, state.probe, self._size(gradient_error, [*state.probe, *self.tangents], gradient)

    def advance(self, state: _State, target: Tensor) -> tuple[_State, Tensor]:
        """Try one step towards a time. Return the next state, and whether that is there."""
        remaining = target - state.time
        is_last = abs(remaining) <= state.step
        h = where(is_last, remaining, where(remaining > 0, state.step, -state.step))
        with Suspension(recording=True):
            new, probe, ratio = self._try(state, h)
            is_good = (ratio <= 1) & (abs(remaining) < math.inf)
            for x in new:
                is_good &= reduce_sum(cast(abs(x), "float64")) < math.inf
            factor = where(is_good | (ratio > 1), minimum(maximum(0.9 * ratio**-0.2, 0.2), 10), 0.2)
            arrives = is_good & is_last
            # A step that was cut short says little about the next.
            step = minimum(where(arrives, maximum(state.step, abs(h) * factor), abs(h) * factor), self.hmax)
            tries = where(arrives, 0, state.tries + 1)
            is_stuck = ~arrives & ~((step > self._least_step(state.time)) & (abs(remaining) < math.inf))
            status = where(is_stuck, 2, cast((tries > 0) & (tries >= self.mxstep), "int32"))
            probe = [where(is_good, a, b) for a, b in zip(probe, state.probe, strict=True)]
        h = where(is_good, h, 0)
        # A refused step may be full of NaNs, which would reach the gradient. A step of zero has none.
        if current_tracer() is not None:
            y = self._step(state.y, state.time, h)[0]
        elif is_recording():
            y, used = run_finding_sources(lambda: self._step(state.y, state.time, h)[0])
            note_use(used)
            if self._adds_sources(used, state.y):  # Python's `if` hid them until now, so the step was not checked.
                return self.advance(state, target)
        else:
            y = [where(is_good, a, b) for a, b in zip(new, state.y, strict=True)]
        time = where(arrives, target, state.time + h)
        return _State(y, list(map(stop_gradient, probe)), time, stop_gradient(step), tries, status), arrives

    def by_intervals(self, state: _State, times: Tensor) -> tuple[Leaves, Tensor]:
        """Return the solution at each time and the status, by a loop for each interval."""
        if times.shape[0] == 1:
            return [x[None] for x in state.y], state.status

        def interval(state: _State, target: Tensor) -> _State:
            last: _State = while_loop(
                lambda state, arrived: _goes_on(~arrived, state.status),
                lambda state, _: self.advance(state, target),
                (state, constant(False)),
            )[0]
            return last

        states = scan(interval, times[1:], state)
        rows = [concat([first[None], rest], 0) for first, rest in zip(state.y, states.y, strict=True)]
        return rows, states.status

    def in_one_loop(self, state: _State, times: Tensor) -> tuple[Leaves, Tensor]:
        """Do the same in a trace, where the derivative of one loop is quicker, and each row is written in place."""
        count = shape_of(times)[:1]

        def body(state: _State, index: Tensor, rows: Leaves) -> Any:
            index = minimum(index, count[0] - 1)
            state, arrived = self.advance(state, gather(times, index))
            rows = [tensor_scatter_nd_update(x, index[None, None], y[None]) for x, y in zip(rows, state.y, strict=True)]
            return state, index + cast(arrived, "int64"), rows

        state, _, rows = while_loop(
            lambda state, index, _: _goes_on(index < count[0], state.status),
            body,
            (state, constant(1, "int64"), [broadcast_to(x, concat([count, shape_of(x)], 0)) for x in state.y]),
        )
        return rows, state.status


def _may_fail_to_differentiate(op: Op) -> bool:
    """Differences, and the derivatives of Python code, can raise as they run. A plain solve must not risk that."""
    rule = op._definition._rule
    return "foreign" in effects_of(op) and (not isinstance(rule, CustomRule) or rule.by_differences)


def _may_be_tracked(source: Tensor) -> bool:
    """A trace reports every tensor that the function uses, even constant data."""
    return proxy_of(source) is not None or has_history(source)


def odeint(
    func: Callable[..., Any],
    y0: Any,
    t: Operand,
    *args: Any,
    rtol: Operand = 1.4e-8,
    atol: Operand = 1.4e-8,
    mxstep: Operand = math.inf,
    hmax: Operand = math.inf,
) -> Any:
    """Solve `dy/dt = func(y, t, *args)` with adaptive Runge-Kutta steps, and return `y` at each of the times `t`.

    It is differentiable in both modes and to any order: in `y0`, `t`, `args` and whatever `func` closes over. A
    solution that cannot be found raises `InvalidArgumentError`.

    It raises after `mxstep` tries, and when no step is small enough, as for a NaN or a blow-up. Times may repeat. A
    Python number in `y0` is float64 if the slope is, or if `t` is a float64 array. `func` gets `t` in the precision of
    `y`.

    The steps also control the error of the tangent in one direction, which mixes `y0` and the tracked values that
    `func` has used so far. If `func` has no forward mode, they control that of each step's gradient. A step across a
    jump of `func` can have about 100 times the error that it estimates.

    Args:
        func: Returns the slope, nested like `y`.
        y0: The value at `t[0]`, which may be nested. Each tensor of the result has a new first axis, for the times.
        t: A vector of times. They may fall as well as rise.
        *args: Further arguments of `func`.
        rtol: The relative tolerance of each step.
        atol: The absolute tolerance of each step.
        mxstep: The most steps to try between two of the times.
        hmax: The largest step.

    >>> ec.odeint(lambda y, t: -y, np.float64(1), np.array([0.0, 1.0])).numpy().round(4)
    array([1.    , 0.3679])
    """
    check_callable(func=func)
    given = convert_to_tensor(t)
    if given.shape.rank != 1 or given.shape[0] == 0 or not (given.dtype.is_floating or given.dtype.is_integer):
        raise InvalidArgumentError(f"t must be a vector of real times, not {given.dtype.name} of shape {given.shape}")
    # A list of Python floats keeps its digits.
    times = cast(convert_to_tensor(t, dtype_hint="float64"), "float64")
    options = {"rtol": rtol, "atol": atol, "mxstep": mxstep, "hmax": hmax}
    for name, value in options.items():
        if isinstance(value, int | float) and not (value > 0 or (value == 0 and name.endswith("tol"))):
            raise ValueError(f"{name} must be positive, not {value!r}")
    limits = [stop_gradient(cast(convert_to_tensor(x, dtype_hint="float64"), "float64")) for x in options.values()]
    hint = given.dtype if given.dtype == "float64" else None
    unknowns = Unknowns("odeint", y0, lambda y: func(y, cast(given[0], hint or "float32"), *args), hint)
    dtype = max((x.dtype.real_dtype for x in unknowns.leaves), key=lambda each: each.size)

    def slope(y: Leaves, time: Tensor) -> Leaves:
        return unknowns.unpack(func(unknowns.pack(y), cast(time, dtype), *args))

    stepper = _Stepper(slope, stop_gradient(reduce_sum(abs(times[1:] - times[:-1]))), *limits)
    solve = stepper.by_intervals if current_tracer() is None else stepper.in_one_loop
    rows = checked(*solve(stepper.start(unknowns.leaves, times[0]), times), *_FAILURES)
    if current_tracer() is not None and not is_recording() and not stepper.probes:
        rows = [block(x, [x], _UNPROBED) for x in rows]
    return unknowns.pack(rows)
