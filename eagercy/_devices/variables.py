"""Ops on variables run where the variable lives, and leave it there."""

from collections.abc import Callable

from eagercy._base.locks import new_lock
from eagercy._define.attributes import with_attrs
from eagercy._devices import switches
from eagercy._devices.base import HOST, RunOptions, device_of, is_pending, on_host, resolved
from eagercy._ext.dispatch.apply import compute
from eagercy._ext.dispatch.opdef import Op, prepare
from eagercy._ext.dispatch.thread import Suspension
from eagercy._ext.dispatch.variable import initialise, store_value, stored_value
from eagercy._ext.value.tensor import Tensor, VariableBase, known_shape, proxy_of
from eagercy.errors import FailedPreconditionError

RunOp = Callable[[Op, list[Tensor], RunOptions], list[Tensor]]


_COMBINERS = {"AssignVariableOp": None, "AssignAddVariableOp": "Add", "AssignSubVariableOp": "Sub"}
# On a device an update is a read, an op and a write, which other threads must not come between.
_updating = new_lock()


def run(op: Op, variable: VariableBase, inputs: list[Tensor], options: RunOptions, run_op: RunOp) -> list[Tensor]:
    """Run an op that has `variable` as an attribute. `run_op` runs the arithmetic of an update on a device."""
    _resolve_initial_value(variable)
    device = device_of(stored_value(variable))
    parallel, index = options.component or (None, 0)
    switches.report_placement(op, device)
    if op._definition._effect == "read":
        outputs = compute(op, inputs)
        return outputs if parallel is None else [parallel._component_of(tensor, index) for tensor in outputs]
    if parallel is not None and parallel is not device and not op._definition.outputs:
        raise FailedPreconditionError(
            f"Every component of {parallel.name} would update one variable on {device.name}. Create the variable in "
            f"the parallel device's scope, or update it outside the function [Op:{op._definition.name}]"
        )
    if device is HOST:
        return compute(op, inputs)
    with _updating:
        if parallel is device:
            parts = device._components_of(stored_value(variable))
            parts[index], *outputs = _updated(op, parts[index], inputs, run_op)
            value = device._from_components(parts)
        else:
            value, *outputs = _updated(op, stored_value(variable), inputs, run_op)
        store_value(variable, value)
    return outputs


def _resolve_initial_value(variable: VariableBase) -> None:
    """Wait for an initial value that is pending."""
    initial = stored_value(variable)
    if is_pending(initial):
        value = resolved(initial)
        with _updating:
            if proxy_of(stored_value(variable)) is proxy_of(initial):
                store_value(variable, value)


def _updated(op: Op, current: Tensor, inputs: list[Tensor], run_op: RunOp) -> list[Tensor]:
    """Return a variable's next value, on the device of `current`, and then the op's outputs."""
    device, name = device_of(current), op._definition.name
    if device._components:
        rows = zip(*map(device._components_of, [current, *inputs]), strict=True)
        results = [_updated(op, part, rest, run_op) for part, *rest in rows]
        return [device._from_components(list(column)) for column in zip(*results, strict=True)]
    fits = all(x.dtype is current.dtype and known_shape(x) == current.shape for x in inputs)
    if name in _COMBINERS and fits and not device._is_cpu:
        if (combiner := _COMBINERS[name]) is not None:
            inputs = run_op(prepare(combiner), [current, *inputs], RunOptions(device))
        return [device._transfer_in(inputs[0])]
    # Anything else, and every error, is left to the host's kernel, on a temporary variable.
    temporary = VariableBase()
    with Suspension(handling=True):
        initialise(temporary, on_host(current), False, None)
        outputs = compute(with_attrs(op, variable=temporary), inputs)
    return [device._transfer_in(stored_value(temporary)), *outputs]
