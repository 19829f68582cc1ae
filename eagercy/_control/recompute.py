"""`recompute_grad`: trade the memory of a function's intermediate values for a second run."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from eagercy._control import batching  # noqa: F401  It says how graph ops are batched.
from eagercy._control.call import call_traced
from eagercy._custom.closures import as_it_was, closure_of
from eagercy._ext.autodiff.tape import GradientTape
from eagercy._ext.autodiff.user_rule import record_operation, rule_outputs
from eagercy._ext.batch.level import layers_of
from eagercy._ext.dispatch.apply import compute, dispatch
from eagercy._ext.dispatch.capture import run_finding_sources
from eagercy._ext.dispatch.handler import Handler
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.dispatch.recorder import should_record
from eagercy._ext.dispatch.thread import is_recording, only_tapes_record
from eagercy._ext.value.nest import flatten, pack_sequence_as
from eagercy._ext.value.storage import next_id
from eagercy._ext.value.tensor import Tensor, handle_of, host_array, is_inexact, proxy_of, tensor_id
from eagercy._graph.tracer import current_tracer
from eagercy._ops.basic import IDENTITY, STOP_GRADIENT
from eagercy._transforms.batching.level import open_levels
from eagercy.errors import FailedPreconditionError


def _differs(what: str) -> FailedPreconditionError:
    return FailedPreconditionError(
        f"The function {what} when it ran again for its gradient. It must not depend on Python state that has changed, "
        "such as a loop variable, or on random numbers from outside eagercy's ops [Op:RecomputeGrad]"
    )


def _detached(result: Any) -> Any:
    return STOP_GRADIENT(result) if isinstance(result, Tensor) else [STOP_GRADIENT(each) for each in result]


class _Journal(Handler):
    """A handler that keeps what draws, reads and assignments gave, or replays that without running them again."""

    def __init__(self, earlier: _Journal | None = None) -> None:
        super().__init__()
        self.replays = earlier is not None
        self.start = next_id()
        self.taken: set[int] = set()  # The ids of the older tensors that ops took.
        self.handles: set[int] = set()  # And those of the variables that ops used.
        self.results: dict[Any, collections.deque[Any]] = collections.defaultdict(collections.deque)
        if earlier is not None:
            self.results.update((key, queue.copy()) for key, queue in earlier.results.items())

    def run(self, function: Callable[[], Any]) -> Any:
        with self:
            return function()

    def execute(self, op: Op, inputs: list[Tensor]) -> Any:
        definition, variable = op._definition, op._variable
        self.taken.update(key for key in map(tensor_id, inputs) if key < self.start)
        if variable is not None:
            self.handles.add(tensor_id(handle_of(variable)))
        if definition._runs_ops and not self.level and (is_recording() or definition._kind in ("graph", "macro")):
            # A device's handler would run the kernel with this one set aside. A tracer, which has a level, must get it.
            with self:
                return compute(op, inputs)
        if not definition.stateful or (definition.differentiable and variable is None):
            return NotImplemented
        queue = self.results[definition.name, id(variable)]
        if not self.replays:
            result = dispatch(op, inputs)
            queue.append(_detached(result))
            return result
        if not queue:
            raise _differs(f"ran one more {definition.name}")
        return _detached(queue.popleft())


def _check_sources(first: list[Tensor], second: list[Tensor], journal: _Journal, end: int) -> None:
    """Raise unless both runs took the same tracked tensors in the same order. Equal results do not prove that.

    The journal answers for variables. The first run may have made tensors for later, or taken some that were not
    tracked then.
    """
    expected = [key for key in map(tensor_id, first) if key not in journal.handles]
    known = set(expected)
    found = [
        key
        for key in map(tensor_id, second)
        if key in known or not (key in journal.handles or key in journal.taken or journal.start < key < end)
    ]
    # A branch under vmap takes its batched tensors first, and its shared ones too only if a tape inside tracks them.
    if found != expected and not (set(found) == known and any(level.repeats for level in open_levels())):
        raise _differs("used other tensors")


def _awaited(tensor: Tensor) -> Tensor:
    """Return the tensor, or its value if an executor has yet to compute that."""
    proxy = proxy_of(tensor)
    return proxy.value() if getattr(proxy, "is_pending", False) else tensor


def _check_same(first: list[Tensor], second: list[Tensor]) -> None:
    for a, b in zip(map(_awaited, first), map(_awaited, second), strict=True):
        same = a.dtype == b.dtype and a.shape.is_compatible_with(b.shape)
        a, b = layers_of(a)[-1], layers_of(b)[-1]
        if same and proxy_of(a) is None and proxy_of(b) is None:
            x, y = host_array(a), host_array(b)
            # Under vmap, one run may have batched what the other shares.
            same = x.shape != y.shape or np.array_equal(x, y) or np.allclose(x, y, rtol=1e-5, atol=0, equal_nan=True)
        if not same:
            raise _differs("gave another result")


def _own_leaves(result: Any) -> list[Any]:
    """Give each result a history of its own, also if it is an argument or another result."""
    return [IDENTITY(y) if isinstance(y, Tensor) and is_inexact(y) else y for y in flatten(result)]


def _traced(function: Callable[[], Any]) -> Any:
    """In a trace the function runs once, into a graph that its backward pass runs again."""
    result = None

    def run() -> list[Tensor]:
        nonlocal result
        result = function()
        return [leaf for leaf in flatten(result) if isinstance(leaf, Tensor)]

    outputs = iter(call_traced("the function of recompute_grad", run, recompute=True))
    return pack_sequence_as(result, [next(outputs) if isinstance(leaf, Tensor) else leaf for leaf in flatten(result)])


def recompute_grad(f: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate a function so that tapes keep what it takes from outside, and run it again for its gradient.

    Arguments, variables and tensors that it closes over all get gradients, of any order. The second run sees the
    variables' values and the random draws of the first, and assigns nothing. If it gives another result, or uses
    other tensors, that is an error. While a forward accumulator is open, `f` runs once, as if it were not decorated.

    The first run's values and draws are kept for the second, also those inside a `py_func` or a traced branch or loop.
    The closure is bound as it was in the first run, so `f` may use a Python loop's variable.

    >>> block = ec.recompute_grad(lambda x: ec.square(ec.square(x)))
    >>> ec.grad(block)(2.0).item()
    32.0
    """
    if not callable(f):
        raise TypeError(f"recompute_grad decorates a callable, not {f!r:.80}")

    @functools.wraps(f, updated=())
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if current_tracer() is not None:
            return _traced(lambda: f(*args, **kwargs))
        if not only_tapes_record() or any(level.region is not None for level in open_levels()):
            return f(*args, **kwargs)
        # The caller may change its lists and dicts before the second run.
        saved_args, saved_kwargs = pack_sequence_as((args, kwargs), flatten((args, kwargs)))
        journal, before = _Journal(), closure_of(f)

        def first_run() -> tuple[Any, list[Any]]:
            result = f(*args, **kwargs)
            return result, _own_leaves(result)

        (result, leaves), sources = run_finding_sources(lambda: journal.run(first_run))
        end, after = next_id(), closure_of(f)
        places = [i for i, y in enumerate(leaves) if isinstance(y, Tensor) and should_record(y)]
        expected = _detached([leaves[i] for i in places])
        for i, output in zip(places, rule_outputs([leaves[i] for i in places]), strict=True):
            leaves[i] = output

        def second_run() -> Any:
            function = as_it_was(f, before, after)
            return _Journal(journal).run(lambda: _own_leaves(function(*saved_args, **saved_kwargs)))

        def backward(*grads: Any) -> Any:
            with GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(sources)
                again, used = run_finding_sources(second_run)
            if not all(i < len(again) and isinstance(again[i], Tensor) for i in places):
                raise _differs("gave another result")
            outputs = [again[i] for i in places]
            _check_same(expected, outputs)
            _check_sources(sources, used, journal, end)
            return tape.gradient(outputs, sources, list(grads))

        if places:
            record_operation("RecomputeGrad", [leaves[i] for i in places], sources, backward)
        return pack_sequence_as(result, leaves)

    return wrapper
