"""Ops on variables run where the variable lives, and leave it there."""

from __future__ import annotations

import os
import threading
from typing import TYPE_CHECKING

from eagercy._devices import placement
from eagercy._devices.devices import HOST, Cpu, device_of
from eagercy._devices.remotes import Pending, on_host, resolved
from eagercy._ext.dispatch.apply import compute
from eagercy._ext.dispatch.opdef import Op, prepare
from eagercy._ext.dispatch.thread import Suspension
from eagercy._ext.dispatch.variable import initialise
from eagercy._ext.foreign.hooks import reads_variable, store_value, stored_value
from eagercy._ext.value.tensor import Tensor, VariableBase, known_shape, proxy_of
from eagercy.errors import FailedPreconditionError

if TYPE_CHECKING:
    from eagercy._devices.placement import Setting

_COMBINERS = {"AssignVariableOp": None, "AssignAddVariableOp": "Add", "AssignSubVariableOp": "Sub"}
# On a device an update is a read, an op and a write, which other threads must not come between.
_updating = threading.RLock()


def _unlock() -> None:
    global _updating
    _updating = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock)


def run(op: Op, variable: VariableBase, inputs: list[Tensor], setting: Setting) -> list[Tensor]:
    """Run an op that has `variable` as an attribute."""
    _settle(variable)
    home = device_of(stored_value(variable))
    parallel, index = setting.component or (None, 0)
    placement.report(op, home)
    if reads_variable(op):
        outputs = compute(op, inputs)
        return outputs if parallel is None else [parallel._part(tensor, index) for tensor in outputs]
    if parallel is not None and parallel is not home and not op._definition.outputs:
        raise FailedPreconditionError(
            f"Every component of {parallel.name} would update one variable on {home.name}. Create the variable in "
            f"the parallel device's scope, or update it outside the function [Op:{op._definition.name}]"
        )
    if home is HOST:
        return compute(op, inputs)
    with _updating:
        if parallel is home:
            parts = parallel._parts(stored_value(variable))
            parts[index], *outputs = _applied(op, parts[index], inputs)
            value = parallel._join(parts)
        else:
            value, *outputs = _applied(op, stored_value(variable), inputs)
        store_value(variable, value)
    return outputs


def _settle(variable: VariableBase) -> None:
    """Wait for a first value that is pending."""
    first = proxy_of(stored_value(variable))
    if isinstance(first, Pending):
        value = resolved(stored_value(variable))
        with _updating:
            if proxy_of(stored_value(variable)) is first:
                store_value(variable, value)


def _applied(op: Op, current: Tensor, inputs: list[Tensor]) -> list[Tensor]:
    """Return a variable's next value, on the device of `current`, and then the op's outputs."""
    from eagercy._devices.parallel import ParallelDevice

    home, name = device_of(current), op._definition.name
    if isinstance(home, ParallelDevice):
        rows = zip(*map(home._parts, [current, *inputs]), strict=True)
        results = [_applied(op, part, rest) for part, *rest in rows]
        return [home._join(list(column)) for column in zip(*results, strict=True)]
    fits = all(x.dtype is current.dtype and known_shape(x) == current.shape for x in inputs)
    if name in _COMBINERS and fits and not isinstance(home, Cpu):
        if (combiner := _COMBINERS[name]) is not None:
            inputs = placement.run(prepare(combiner), [current, *inputs], placement.Setting(home))
        return [home._take(inputs[0])]
    # Anything else, and every error, is left to the host's kernel, on a stand-in.
    stand_in = VariableBase()
    with Suspension(handling=True):
        initialise(stand_in, on_host(current), False, None)
        outputs = compute(op._definition._prepare(**{**op._attrs, "variable": stand_in}), inputs)
    return [home._take(stored_value(stand_in)), *outputs]
