"""Choose a device for an op, and run it there now."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from eagercy._devices import calls, packing, scope, switches, variables
from eagercy._devices.devices import HOST, Cpu, Device, device_of
from eagercy._devices.remotes import InHostMemory, Placed, resolved
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.dispatch.thread import Suspension
from eagercy._ext.foreign.hooks import run_polling, runs_inline
from eagercy._ext.value.dtype import DType
from eagercy._ext.value.tensor import Tensor, VariableBase, proxy_of
from eagercy.errors import CancelledError, InvalidArgumentError

if TYPE_CHECKING:
    from eagercy._devices.cancellation import CancellationManager
    from eagercy._devices.executor import Executor
    from eagercy._devices.parallel import ParallelDevice
    from eagercy._devices.worker import Worker

PYTHON_OPS = frozenset({"EagerPyFunc", "PyFunc", "PyFuncStateless"})


class Setting(NamedTuple):
    """What the open scopes ask of an op. It goes with the op to whichever thread runs it."""

    device: Device | None = None
    executor: Executor | None = None
    managers: tuple[CancellationManager, ...] = ()
    component: tuple[ParallelDevice, int] | None = None  # Set while an op runs for one component.
    fences: dict[Worker, int] | None = None  # The last stateful op that this thread queued on each worker.

    def check_cancelled(self, op: Op) -> None:
        """Raise if a manager that covers `op` has been cancelled."""
        for manager in self.managers:
            if manager._requested:
                raise CancelledError(f"The op was cancelled [Op:{op._definition.name}]")


def run(op: Op, inputs: list[Tensor], setting: Setting) -> list[Tensor]:
    """Return the flat outputs of an op."""
    setting.check_cancelled(op)
    inputs = [resolved(tensor) for tensor in inputs]
    if setting.component is not None:
        parallel, index = setting.component
        inputs = [parallel._part(tensor, index) for tensor in inputs]
    variable = op._attrs.get("variable")
    if isinstance(variable, VariableBase):
        return variables.run(op, variable, inputs, setting)
    device = setting.device or _device_of_inputs(op, inputs)
    inputs = [packing.component_for(device, tensor) for tensor in inputs]
    outputs = device._run(op, inputs, setting)
    if outputs is None:
        device = device if isinstance(device, Cpu) else HOST
        report(op, device)
        outputs = run_kernel(op, inputs, setting)
        if device is not HOST and not runs_inline(op):
            return [device._take(tensor) for tensor in outputs]
    return outputs


def declared_dtypes(op: Op, inputs: list[Tensor]) -> list[DType] | None:
    """Return the dtype of each output, or None if only running the op can tell."""
    try:
        return op._output_dtypes(inputs)
    except (TypeError, InvalidArgumentError):
        return None


def report(op: Op, device: Device) -> None:
    """Log an op's placement, if that is switched on."""
    if switches.log_placement:
        switches.report_placement(op._definition.name, device.name)


def _device_of_inputs(op: Op, inputs: list[Tensor]) -> Device:
    """An op in no scope follows the inputs that are not in host memory."""
    found = {
        id(remote.device): remote.device
        for remote in map(proxy_of, inputs)
        if isinstance(remote, Placed) and not isinstance(remote, InHostMemory | packing.Packed)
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


def run_kernel(op: Op, inputs: list[Tensor], setting: Setting) -> list[Tensor]:
    """Run the host's kernel. The ops that it runs in turn stay under as much of `setting` as applies to them."""
    if op._definition is calls.CALL and not (setting.device or switches.intercepting()):
        # Nothing needs to see its ops, so it runs by its optimised plan.
        with Suspension(handling=True):
            return _polling(op, inputs, setting)
    if runs_inline(op):
        with scope.Scope(setting):
            return _polling(op, inputs, setting)
    if setting.component is not None or op._definition.name in PYTHON_OPS:
        with scope.Scope(setting._replace(device=None, executor=None)):
            return _polling(op, inputs, setting)
    return _polling(op, inputs, setting)


def _polling(op: Op, inputs: list[Tensor], setting: Setting) -> list[Tensor]:
    if not setting.managers:
        return calls.run(op, inputs)
    return run_polling(lambda: setting.check_cancelled(op), calls.run, op, inputs)
