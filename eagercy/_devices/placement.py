"""Choose a device for an op and run it there, and the handler that does so for a thread.

The two belong together, since a kernel that runs other ops does so under a new handler.
"""

from typing import Any

from eagercy._devices import calls, switches, variables
from eagercy._devices.base import HOST, Device, DeviceValue, RunOptions, component_for, device_of, resolved
from eagercy._ext.dispatch.handler import Handler
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.dispatch.thread import Suspension, callbacks, is_recording, run_polling, withdraw
from eagercy._ext.value.dtype import DType
from eagercy._ext.value.storage import fresh
from eagercy._ext.value.tensor import Tensor, proxy_of
from eagercy.errors import InvalidArgumentError


class DeviceHandler(Handler):
    """Places and queues a thread's ops. As a context manager it carries `base` into a kernel that runs other ops."""

    def __init__(self, base: RunOptions | None = None) -> None:
        super().__init__()
        self.inherited = base is not None
        base = base or RunOptions()
        self.stateful_tickets = {} if base.stateful_tickets is None else base.stateful_tickets
        self.base = base._replace(stateful_tickets=self.stateful_tickets)
        self._latest: tuple[tuple[Any, ...], RunOptions] = (), self.base

    @property
    def options(self) -> RunOptions:
        """What the open scopes ask for. Each of `entries` is a field's name and its value."""
        entries, options = self._latest
        if entries is not self.entries:
            fields: dict[str, Any] = dict(self.entries)
            fields["managers"] = (*self.base.managers, *(value for field, value in self.entries if field == "managers"))
            options = self.base._replace(**fields)
            self._latest = self.entries, options
        return options

    def is_idle(self) -> bool:
        """Return whether ops would run just the same without this handler."""
        for worker, ticket in list(self.stateful_tickets.items()):
            if worker.finished >= ticket:
                del self.stateful_tickets[worker]
        return not (self.entries or self.stateful_tickets or self.inherited or switches.intercepting())

    def execute(self, op: Op, inputs: list[Tensor]) -> Any:
        """Queue an op, or run it."""
        if not self.entries and self.is_idle():
            withdraw(self)
            return NotImplemented
        options, definition = self.options, op._definition
        options.check_cancelled(op)
        if definition._kind in ("graph", "macro"):
            return NotImplemented  # The ops inside it are placed one by one.
        for log in switches.op_logs:
            log.append(definition.name)
        if op._definition._runs_ops and is_recording():
            # Tapes belong to this thread, so the body runs here. Each op in it is placed and queued on its own.
            return run_kernel(op, inputs, options)
        outputs = self._start(op, inputs)
        # A device may hand back a tensor that it keeps, or an input. What a kernel made by running ops is its own.
        return outputs if definition._runs_ops else list(map(fresh, outputs))

    def call(self, function: Any, inputs: list[Tensor]) -> Any:
        """Queue or run a concrete function as a whole, unless something must see its ops."""
        calls.note_graph(function)
        if not self.entries or is_recording() or callbacks():
            return NotImplemented
        op = calls.as_op(function)
        self.options.check_cancelled(op)
        return [fresh(tensor) for tensor in self._start(op, inputs)]

    def _start(self, op: Op, inputs: list[Tensor]) -> list[Tensor]:
        options = self.options
        if options.executor is not None and options.executor._should_queue():
            return options.executor._submit(op, inputs, options)
        if self.stateful_tickets and op._definition.stateful and op._definition._kind != "python":
            self.wait_for_stateful_ops()
        return run(op, inputs, options)

    def wait_for_stateful_ops(self) -> None:
        """Keep program order with what this thread has queued, even after it has left the executor."""
        for worker, ticket in list(self.stateful_tickets.items()):
            worker.wait_for(ticket)

    def place(self, tensor: Tensor, variable: bool) -> Tensor:
        """Put a new constant, or the first value of a variable, on the scope's device."""
        device, proxy = self.options.device, proxy_of(tensor)
        if device is None or not (proxy is None or isinstance(proxy, DeviceValue)):
            return tensor
        return device._transfer_in(resolved(tensor)) if variable else device._place_constant(tensor)


def run(op: Op, inputs: list[Tensor], options: RunOptions) -> list[Tensor]:
    """Return the flat outputs of an op."""
    options.check_cancelled(op)
    inputs = [resolved(tensor) for tensor in inputs]
    if options.component is not None:
        parallel, index = options.component
        inputs = [parallel._component_of(tensor, index) for tensor in inputs]
    variable = op._variable
    if variable is not None:
        return variables.run(op, variable, inputs, options, run)
    device = options.device or _device_of_inputs(op, inputs)
    inputs = [component_for(device, tensor) for tensor in inputs]
    outputs = device._run(op, inputs, options)
    if outputs is None:
        device = device if device._is_cpu else HOST
        switches.report_placement(op, device)
        outputs = run_kernel(op, inputs, options)
        if device is not HOST and not op._definition._runs_ops:
            return [device._transfer_in(tensor) for tensor in outputs]
    return outputs


def declared_dtypes(op: Op, inputs: list[Tensor]) -> list[DType] | None:
    """Return the dtype of each output, or None if only running the op can tell."""
    try:
        return op._output_dtypes(inputs)
    except (TypeError, InvalidArgumentError):
        return None


def _device_of_inputs(op: Op, inputs: list[Tensor]) -> Device:
    """An op in no scope follows the inputs that are not in host memory."""
    found = {
        id(proxy.device): proxy.device
        for proxy in map(proxy_of, inputs)
        if isinstance(proxy, DeviceValue) and proxy.attracts_ops and proxy.device is not None
    }
    for device in list(found.values()):
        for component in device._components:
            found.pop(id(component), None)
    if len(found) > 1:
        names = " and ".join(dict.fromkeys(device_of(tensor).name for tensor in inputs))
        raise InvalidArgumentError(
            f"The inputs are on {names}; choose one with device or to_device [Op:{op._definition.name}]"
        )
    return next(iter(found.values()), HOST)


def run_kernel(op: Op, inputs: list[Tensor], options: RunOptions) -> list[Tensor]:
    """Run the host's kernel. The ops that it runs in turn stay under as much of `options` as applies to them."""
    if op._definition is calls.CALL and not (options.device or switches.intercepting()):
        # Nothing needs to see its ops, so it runs as its optimised program.
        with Suspension(handling=True):
            return _run_cancellable(op, inputs, options)
    if op._definition._runs_ops:
        with DeviceHandler(options):
            return _run_cancellable(op, inputs, options)
    if options.component is not None or op._definition._kind == "python":
        with DeviceHandler(options._replace(device=None, executor=None)):
            return _run_cancellable(op, inputs, options)
    return _run_cancellable(op, inputs, options)


def _run_cancellable(op: Op, inputs: list[Tensor], options: RunOptions) -> list[Tensor]:
    if not options.managers:
        return calls.run(op, inputs)
    return run_polling(lambda: options.check_cancelled(op), calls.run, op, inputs)
