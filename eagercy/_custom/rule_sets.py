"""What a custom op's methods have been given, and the rules for the transforms that are made of it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from eagercy._custom.next_order import NextOrder
from eagercy._custom.numeric import GradientByDifferences, tangents_by_differences
from eagercy._custom.op_rules import ArrayRule, CustomRule, as_list
from eagercy._custom.saving import with_saved
from eagercy._define.batching import BatchingRule
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.foreign.custom_op import CustomOp
from eagercy._ext.value.tensor import Tensor
from eagercy._ops.basic import IDENTITY, fill

_Function = Callable[..., Any]


class RuleSet(NamedTuple):
    """Each of `grad` and `jvp` is a user's rule, and whether that is on arrays."""

    grad: tuple[_Function, bool] | None = None
    jvp: tuple[_Function, bool] | None = None
    vmap: _Function | None = None
    numeric: bool = False
    step: float | None = None
    differentiable: bool = True


def derivative_rule(op: CustomOp, rules: RuleSet, array_rule: Callable[..., ArrayRule]) -> CustomRule | None:
    """Return the op's rule, if it has one. `array_rule(op, function, reverse)` makes an `ArrayRule`."""
    on_tensors: dict[bool, _Function] = {}  # Both by whether the rule is the reverse one.
    on_arrays: dict[bool, _Function] = {}
    for reverse, given in ((True, rules.grad), (False, rules.jvp)):
        if given is not None:
            rule, numpy = given
            rule = with_saved(op, rule, reverse, numpy) if op._signature.saves else rule
            rule = op._generalized.unbroadcasting(rule) if op._generalized and reverse else rule
            (on_arrays if numpy else on_tensors)[reverse] = rule
    made: dict[bool, Any]
    if not rules.numeric:
        made = {reverse: array_rule(op, rule, reverse) for reverse, rule in on_arrays.items()}
    elif on_arrays:
        pair = NextOrder(op, on_arrays.get(True), on_arrays.get(False), rules.step, array_rule)
        made = {True: pair.grad, False: pair.jvp}
    else:
        grad = GradientByDifferences(op, rules.step, functools.partial(array_rule, op))
        made = {True: grad, False: array_rule(op, tangents_by_differences(op, rules.step), False)}
    made |= on_tensors
    return CustomRule(op._signature, op._elementwise, made.get(True), made.get(False), rules.numeric) if made else None


def batching_rule(custom: CustomOp, rule: _Function) -> BatchingRule:
    """Return a user's batching rule in the form that `vmap` calls."""
    attrs_for, saves = custom._signature.attrs_for(rule), custom._signature.saves

    def run(op: Op, inputs: list[Tensor], batched: list[bool], size: Any) -> list[Tensor]:
        in_axes = tuple(0 if flag else None for flag in batched)
        outputs = [IDENTITY(output) for output in as_list(rule(in_axes, *inputs, **attrs_for(op._attrs)))]
        for output in outputs:
            if output.ndim == 0 or (type(size) is int and output.shape[0] not in (size, None)):
                raise ValueError(
                    f"The batching rule returned shape {output.shape}, but must have the {size} examples along the "
                    f"first axis [Op:{op._definition.name}]"
                )
        return [*outputs, fill([size], b"")] if saves else outputs

    return run
