"""Executors: ops run at once, or are queued for a worker and return pending tensors."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable
from typing import Any

from eagercy._base.source import user_line
from eagercy._custom.closures import reachable
from eagercy._devices import placement, scope, worker
from eagercy._devices.base import HOST, Device, RunOptions
from eagercy._devices.proxies import Pending
from eagercy._devices.worker import Failure, Job, Worker
from eagercy._ext.autodiff.tape import GradientTape
from eagercy._ext.dispatch.capture import note_use
from eagercy._ext.dispatch.handler import open_recorders
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.dispatch.variable import stored_value
from eagercy._ext.foreign.custom_op import callable_of
from eagercy._ext.foreign.py_func import hidden_read_message, run_finding_reads
from eagercy._ext.value.storage import proxy_tensor
from eagercy._ext.value.tensor import Tensor, handle_of, has_history, is_inexact, known_shape, proxy_of
from eagercy._graph.inference import AbstractTensor, infer_outputs
from eagercy.errors import CancelledError, GradientWarning, InvalidArgumentError

_NEAR = 64  # Objects, in the search from a kernel's callable.


class _QueuedOp:
    """An op, as the work of a job."""

    def __init__(
        self, op: Op, inputs: list[Tensor], options: RunOptions, dependencies: list[tuple[Worker, int]]
    ) -> None:
        self.op, self.inputs, self.options, self.dependencies = op, inputs, options, dependencies
        self.outputs: list[tuple[Pending, AbstractTensor]] = []
        self.reads: _HiddenReads | None = None

    def __call__(self) -> None:
        try:
            for other, ticket in self.dependencies:
                other.wait_for(ticket)
            if self.reads is None:
                results = placement.run(self.op, self.inputs, self.options)
            else:
                results = self.reads.run(lambda: placement.run(self.op, self.inputs, self.options))
            for i, result in enumerate(results):
                self._deliver(i, result)
        finally:
            # An exception's frames hold this object, and tensors are not garbage collected.
            self.outputs = []

    def _deliver(self, index: int, result: Tensor) -> None:
        pending, abstract = self.outputs[index]
        if result.dtype is not abstract.dtype or not abstract.shape.is_compatible_with(known_shape(result)):
            raise InvalidArgumentError(
                f"Output {index} is {result.dtype.name} {result.shape}, but was inferred to be {abstract.dtype.name} "
                f"{abstract.shape} [Op:{self.op._definition.name}]"
            )
        pending.result = result


class Executor(scope.OptionScope):
    """Decides when the ops of the thread that enters it run. Leaving it does not wait.

    Args:
        is_async: Whether ops are queued for a worker thread. They then return pending tensors at once, and an error
            fails every later op until `clear_error`.
        in_flight_limit: The most ops that may be unfinished before the next one holds its caller back; 0 for no limit.
    """

    def __init__(self, is_async: bool, in_flight_limit: int = 0) -> None:
        self._is_async, self._limit = bool(is_async), operator.index(in_flight_limit)
        if self._limit < 0:
            raise InvalidArgumentError(f"in_flight_limit cannot be negative, but is {in_flight_limit}")
        self._worker = Worker(self, "eagercy-executor", sticky=True)

    @property
    def is_async(self) -> bool:
        """Whether ops are queued."""
        return self._is_async

    @property
    def in_flight_limit(self) -> int:
        """The most ops that may be unfinished, or 0."""
        return self._limit

    def _opening(self) -> tuple[Any, ...]:
        return scope.opening("executor", self, self)

    def wait(self) -> None:
        """Wait for every op that is queued now, and raise the executor's error if it has one."""
        self._worker.wait_for(self._worker.submitted)
        scope.remove_idle_handler()
        if (failure := self._worker.failure) is not None:
            raise failure.to_raise()

    def clear_error(self) -> None:
        """Let new ops run again. Those queued since the error still fail, and failed tensors stay so."""
        if (failure := self._worker.failure) is not None:
            self._worker.wait_for(self._worker.submitted)
            self._worker.failure = None
            failure.to_raise()

    def _should_queue(self) -> bool:
        return self._is_async and not worker.exiting and not self._worker.is_current()

    def _submit(self, op: Op, inputs: list[Tensor], options: RunOptions) -> list[Tensor]:
        given, inputs = inputs, [_value_if_ready(tensor) for tensor in inputs]
        definition, stateful_tickets = op._definition, options.stateful_tickets
        assert stateful_tickets is not None
        outputs = _inferred_outputs(op, inputs)
        if outputs is None:
            if op._definition._runs_ops:
                return placement.run_kernel(op, inputs, options)
            for other, ticket in list(stateful_tickets.items()):
                other.wait_for(ticket)
            self.wait()
            return placement.run(op, inputs, options._replace(executor=None))

        others = {other: ticket for other, ticket in stateful_tickets.items() if other is not self._worker}
        ordered = definition.stateful and definition._kind != "python"
        queued = _QueuedOp(
            op,
            inputs,
            options._replace(executor=None, stateful_tickets=others),
            list(others.items()) if ordered else [],
        )
        if definition._foreign and definition.differentiable and not definition._runs_ops and open_recorders():
            queued.reads = _HiddenReads(op, given)
        job, device = Job(self._worker, queued), _inferred_device(op, inputs, options)
        queued.outputs = [(Pending(job, device), abstract) for abstract in outputs]
        tensors = [proxy_tensor(pending, abstract.dtype, abstract.shape) for pending, abstract in queued.outputs]
        for manager in options.managers:
            manager._add_executor(self)
        ticket = self._worker.submit(job, self._limit)
        if definition.stateful:
            stateful_tickets[self._worker] = ticket
        if queued.reads is not None and queued.reads.waits:
            job.wait()
            note_use(queued.reads.found)
        return tensors

    def _drop_cancelled(self) -> None:
        """End the cancelled ops that have not started, without waiting for their turn."""
        with self._worker.changed:
            for job in self._worker.jobs:
                if isinstance(job.work, _QueuedOp) and job is not self._worker.running:
                    try:
                        job.work.options.check_cancelled(job.work.op)
                    except CancelledError as error:
                        job.end(Failure(error.with_traceback(None)))
            self._worker.changed.notify_all()


class _HiddenReads:
    """The sources that a user's kernel reads besides its inputs, while it is queued under a recorder.

    Recorders must hear of them before they go on, so the caller `waits` for a kernel that has any near at hand.
    Searching further would be slow and would find some for most kernels, so a read from there gives a warning.
    """

    def __init__(self, op: Op, inputs: list[Tensor]) -> None:
        self.name, self.inputs = f"{op._definition.name} at {user_line()}", set(map(id, inputs))
        self.has_tape = any(isinstance(recorder, GradientTape) for recorder in open_recorders())
        self.waits = any(map(self._is_source, reachable(callable_of(op), _NEAR)))
        self.found: list[Any] = []

    def _is_source(self, value: Any) -> bool:
        is_watched = has_history(handle_of(value)) or (self.has_tape and getattr(value, "trainable", False))
        return is_watched and is_inexact(value) and id(value) not in self.inputs

    def run(self, kernel: Callable[[], list[Tensor]]) -> list[Tensor]:
        returned, self.found = run_finding_reads(kernel)
        results: list[Tensor] = returned
        if not self.waits and any(map(self._is_source, self.found)) and any(map(is_inexact, results)):
            warnings.warn(hidden_read_message(self.name), GradientWarning, stacklevel=1)
        return results


def _value_if_ready(tensor: Tensor) -> Tensor:
    """A value that is ready says more to inference than its placeholder."""
    proxy = proxy_of(tensor)
    if isinstance(proxy, Pending) and proxy.job.work is None and proxy.job.failure is None:
        return proxy.result
    return tensor


def _inferred_outputs(op: Op, inputs: list[Tensor]) -> list[AbstractTensor] | None:
    """Return what is known of the outputs, or None if even their number or dtypes depend on running the op."""
    at_once = getattr(op._definition._infer, "runs_at_once", False)
    dtypes = None if at_once else placement.declared_dtypes(op, inputs)
    if dtypes is None:
        return None
    try:
        return infer_outputs(op, inputs)
    except Exception:
        # The kernel will meet the same bad input, and its error then arrives as any other does.
        return [AbstractTensor(None, dtype) for dtype in dtypes]


def _inferred_device(op: Op, inputs: list[Tensor], options: RunOptions) -> Device | None:
    """Return the outputs' device if it is sure to be a CPU or a parallel device, neither of which lacks an op."""
    variable = op._variable
    if variable is not None:
        found = getattr(proxy_of(stored_value(variable)), "device", HOST)
    elif options.device is not None:
        found = options.device
    else:
        # None stands for a pending input whose own device is not known yet.
        input_devices = [getattr(proxy_of(tensor), "device", HOST) for tensor in inputs]
        not_cpus = [device for device in input_devices if device is None or not device._is_cpu]
        parallel = (device for device in not_cpus if device is not None and device._components)
        found = next(parallel, None) if not_cpus else HOST
    sure = found is not None and (found._components or (found._is_cpu and not op._definition._runs_ops))
    return found if sure else None
