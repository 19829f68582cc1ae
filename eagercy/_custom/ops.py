"""`custom_op`: an op from a tensor callable, a NumPy callable or a ufunc, and the methods that give it a rule."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, overload

from eagercy._custom.numeric import Differences
from eagercy._custom.op_rules import ArrayRule, CustomRule, FirstOrder, as_list
from eagercy._custom.signatures import Forecast, Signature
from eagercy._custom.ufuncs import find_ufunc, integer_inputs, ufunc_kernel
from eagercy._ext.batch.level import broadcasting
from eagercy._ext.dispatch.opdef import Kernel, Op, OpDef, add_definition
from eagercy._ext.foreign.custom_op import CallableKernel, CustomOp, declare_outputs, set_defaults, set_runs_ops
from eagercy._ext.foreign.ufunc_kernel import MOST_OPERANDS
from eagercy._ext.value.tensor import Tensor, add_member
from eagercy._graph.inference import broadcast
from eagercy._ops.basic import IDENTITY

_Function = Callable[..., Any]
_F = TypeVar("_F", bound=_Function)


def _build(function: _Function, name: str, numpy: bool, stateful: bool, infer: _Function | None) -> CustomOp:
    """Make an op without entering it in the registry."""
    ufunc = find_ufunc(function)
    signature = Signature(name, function, None if ufunc is None else ufunc.nin)
    elementwise = ufunc is not None and ufunc.signature is None
    on_tensors = not numpy and ufunc is None
    kernel: Kernel
    if ufunc is not None and elementwise and ufunc.nargs <= MOST_OPERANDS:
        signature.integer_inputs = integer_inputs(ufunc)
        kernel, infer = ufunc_kernel(function, ufunc), broadcast
        outputs = ["output"] if ufunc.nout == 1 else [f"output{i}" for i in range(ufunc.nout)]
    else:
        forecast = Forecast(signature, infer, on_tensors)
        kernel, infer = CallableKernel(function, not on_tensors, forecast), forecast
        outputs = ["output"]
    inputs, attrs = signature.declarations()
    definition = OpDef(
        name, inputs, [], attrs, kernel, infer=infer, builtin=False, effect="external" if stateful else None
    )
    if elementwise and not stateful:
        definition._batching = broadcasting
    declare_outputs(definition, outputs)
    set_defaults(definition, signature.defaults)
    op = CustomOp(definition, signature)
    functools.update_wrapper(op, function, updated=())
    op._on_tensors, op._elementwise = on_tensors, elementwise
    set_runs_ops(definition, op._on_tensors)
    return op


@overload
def custom_op(
    function: _Function,
    *,
    name: str | None = None,
    numpy: bool = False,
    stateful: bool = False,
    infer: _Function | None = None,
) -> CustomOp: ...
@overload
def custom_op(
    *, name: str | None = None, numpy: bool = False, stateful: bool = False, infer: _Function | None = None
) -> Callable[[_Function], CustomOp]: ...
def custom_op(
    function: _Function | None = None,
    *,
    name: str | None = None,
    numpy: bool = False,
    stateful: bool = False,
    infer: _Function | None = None,
) -> Any:
    """Make an op of a callable, or with only options return a decorator that does.

    Its positional arguments are tensors and its keywords are attributes. It returns one result, or a tuple of them. A
    ufunc runs through its C loop. Give the op a rule with `defgrad`, `defjvp`, `numeric_grad` or `not_differentiable`;
    without one, a tensor callable is differentiated through its ops and any other raises `LookupError`.

    Args:
        function: A callable on tensors or arrays, or a ufunc.
        name: The name for `execute`, callbacks and errors; by default the callable's. It replaces a user's op of that
            name in the registry.
        numpy: Whether the callable takes read-only arrays instead of tensors. Its results are copied.
        stateful: Whether a traced function must run the op on every call, in program order.
        infer: `infer(*input_specs, **attrs)` returns a `TensorSpec` for each output, for traced functions.
    """
    if function is None:
        return functools.partial(custom_op, name=name, numpy=numpy, stateful=stateful, infer=infer)
    if not callable(function):
        raise TypeError(f"custom_op needs a callable or a ufunc, not {function!r}")
    if infer is not None and not callable(infer):
        raise TypeError(f"infer must be callable, not {infer!r}")
    name = getattr(function, "__name__", type(function).__name__) if name is None else name
    if not isinstance(name, str) or not name:
        raise ValueError(f"An op's name must be a string that is not empty, not {name!r}")
    op = _build(function, name, numpy, stateful, infer)
    add_definition(op.definition)
    return op


def _first_order_op(op: CustomOp, suffix: str, kernel: _Function, infer: _Function) -> CustomOp:
    """Make the op that runs a NumPy rule, so that the rule can be traced and never be differentiated unnoticed."""
    name = op.definition.name
    inner = _build(kernel, name + suffix, numpy=True, stateful=False, infer=infer)
    inner.definition._set_rule(FirstOrder(name))
    return inner


def _update(op: CustomOp, **parts: _Function) -> None:
    """Replace the rule with a new one, since nodes that are already recorded hold the old."""
    old = op.definition._rule
    rules = {"grad": getattr(old, "grad", None), "jvp": getattr(old, "jvp", None)} | parts
    op.definition._set_rule(CustomRule(op._signature, op._elementwise, **rules))
    set_runs_ops(op.definition, op._on_tensors)


def _define(op: CustomOp, part: str, rule: Any, numpy: bool) -> Any:
    if rule is None:
        return lambda function: _define(op, part, function, numpy)
    if not callable(rule):
        raise TypeError(f"A rule must be callable, not {rule!r}")
    make = functools.partial(_first_order_op, op)
    _update(op, **{part: ArrayRule(rule, op._signature, part == "grad", op._elementwise, make) if numpy else rule})
    return rule


def defgrad(self: CustomOp, rule: _F | None = None, *, numpy: bool = False) -> Any:
    """Set the reverse rule, `rule(g, out, *inputs, **attrs)`, which returns one gradient or None per input.

    For several outputs, `g` and `out` are tuples. A rule made of ops also gives forward mode and every order. With
    `numpy`, it takes read-only arrays and is first order. This is a decorator too, and returns the rule.
    """
    return _define(self, "grad", rule, numpy)


def defjvp(self: CustomOp, rule: _F | None = None, *, numpy: bool = False) -> Any:
    """Set the forward rule, `rule(tangents, out, *inputs, **attrs)`, which returns one tangent per output.

    `tangents` is a tuple with one per input. A rule made of ops also gives reverse mode, if `defgrad` does not. With
    `numpy`, it takes read-only arrays and is first order. This is a decorator too, and returns the rule.
    """
    return _define(self, "jvp", rule, numpy)


def defvmap(self: CustomOp, rule: _F) -> _F:
    """Set the batching rule, `rule(in_axes, *inputs, **attrs)`, so that `vmap` need not run the op for each example.

    `in_axes` has 0 for each input that has the examples along its first axis, and None for each that they share. The
    rule takes tensors, and returns outputs with the examples along their first axis. It is a decorator too.
    """
    if not callable(rule):
        raise TypeError(f"A rule must be callable, not {rule!r}")
    attrs_for = self._signature.attrs_for(rule)

    def run(op: Op, inputs: list[Tensor], batched: list[bool], size: Any) -> list[Tensor]:
        in_axes = tuple(0 if flag else None for flag in batched)
        outputs = [IDENTITY(output) for output in as_list(rule(in_axes, *inputs, **attrs_for(op._attrs)))]
        for output in outputs:
            if output.ndim == 0 or (type(size) is int and output.shape[0] not in (size, None)):
                raise ValueError(
                    f"The batching rule returned shape {output.shape}, but must have the {size} examples along the "
                    f"first axis [Op:{op._definition.name}]"
                )
        return outputs

    self.definition._batching = run
    return rule


def not_differentiable(self: CustomOp) -> CustomOp:
    """Make the op's outputs constants, as `stop_gradient` does, and return the op."""
    self.definition._set_rule(None, False)
    set_runs_ops(self.definition, False)
    return self


def numeric_grad(self: CustomOp, step: float | None = None) -> CustomOp:
    """Differentiate the op by central differences, to first order in both modes, and return the op.

    A gradient takes two calls for each element of the inputs, or for a ufunc two for each input. `step` is absolute; by
    default it follows the precision and size of the values.
    """
    if step is not None and not step > 0:
        raise ValueError(f"step must be positive, not {step!r}")
    differences = Differences(self, self._elementwise, step)
    _define(self, "grad", differences.grad, numpy=True)
    _define(self, "jvp", differences.jvp, numpy=True)
    return self


for _method in (defgrad, defjvp, defvmap, not_differentiable, numeric_grad):
    add_member(CustomOp, _method.__name__, _method)
