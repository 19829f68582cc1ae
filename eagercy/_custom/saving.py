"""Hand what an op with `saves=True` has saved to its rules.

The saved object is the op's last output, in a string scalar. So traces, loops and batches carry it as any other value.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from eagercy._base.calls import one_or_all
from eagercy._custom.op_rules import as_list
from eagercy._custom.python_ops import py_func
from eagercy._ext.autodiff.user_rule import block, checked_gradients
from eagercy._ext.batch.level import is_batched
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.dispatch.thread import Suspension
from eagercy._ext.foreign.custom_op import CustomOp, Saved
from eagercy._ext.foreign.matching import takes_keyword
from eagercy._ext.value.spec import TensorSpec
from eagercy._ext.value.tensor import Tensor, host_array, is_inexact, proxy_of
from eagercy._graph.inference import Symbol
from eagercy._ops.basic import ones, stop_gradient, zeros_like

_Function = Callable[..., Any]


def _saved_by(op: CustomOp, carrier: Any, inputs: Sequence[Any], attrs: dict[str, Any]) -> Any:
    item: Any = (host_array(carrier) if isinstance(carrier, Tensor) else carrier)[()]
    if not isinstance(item, Saved):  # A batching rule ran in the callable's place.
        with Suspension(recording=True):
            item = host_array(op._all_outputs(list(map(convert_to_tensor, inputs)), attrs)[-1])[()]
    return item.value


def with_saved(op: CustomOp, rule: _Function, reverse: bool, numpy: bool) -> _Function:
    """Return a user's rule as one for all the op's outputs."""
    wants_saved, attrs_for = takes_keyword(rule, "saved"), op._signature.attrs_for(rule)

    def call(seeds: Any, outputs: Any, inputs: Sequence[Any], attrs: dict[str, Any]) -> list[Any]:
        *outputs, carrier = outputs
        extra = {"saved": _saved_by(op, carrier, inputs, attrs)} if wants_saved else {}
        first = one_or_all(seeds[:-1]) if reverse else tuple(seeds)
        given = as_list(rule(first, one_or_all(outputs), *inputs, **attrs_for(attrs), **extra))
        return given if reverse else [*given, None]

    def full_rule(seeds: Any, outputs: Any, /, *inputs: Any, **attrs: Any) -> list[Any]:
        if numpy or not wants_saved:
            return call(seeds, outputs, inputs, attrs)
        name = op.definition.name
        if isinstance(proxy_of(outputs[-1]), Symbol) or is_batched(outputs[-1]):
            results = _as_python_op(name, functools.partial(call, attrs=attrs), seeds, outputs, inputs, reverse)
        else:
            results = call(seeds, outputs, inputs, attrs)
        message = (
            f"The rule of {name} is first order, since it takes `saved`, which depends on the op's inputs in a way "
            "that no tape can follow. Write the rule in NumPy and add numeric_grad(), or do without `saved`."
        )
        sources = list(filter(is_inexact, inputs))
        # As a factor, the error reaches the rule's transpose too.
        return [
            each * block(ones([], each.dtype), sources, message) if isinstance(each, Tensor) else each
            for each in results
        ]

    return full_rule


def _as_python_op(name: str, call: _Function, seeds: Any, outputs: Any, inputs: Any, reverse: bool) -> list[Any]:
    """Run a rule on tensors when the saved object exists: at run time, or for each example."""
    receivers = inputs if reverse else outputs

    def run(seeds: Any, outputs: Any, inputs: Any) -> list[Tensor]:
        own = list(inputs if reverse else outputs)
        pairs = zip(checked_gradients(name, call(seeds, outputs, inputs), own), own, strict=True)
        return [zeros_like(x) if each is None else convert_to_tensor(each) for each, x in pairs if is_inexact(x)]

    specs = [TensorSpec(x.shape, x.dtype) for x in receivers if is_inexact(x)]
    values = [[stop_gradient(x) if is_inexact(x) else x for x in group] for group in (outputs, inputs)]
    results = iter(py_func(run, [list(seeds), *values], specs))
    return [next(results) if is_inexact(x) else None for x in receivers]
