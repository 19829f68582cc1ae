"""`custom_op`: an op from a callable on tensors or arrays or from compiled code, and the methods that give it rules."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, overload

from eagercy._custom.c_functions import find_c_function
from eagercy._custom.c_pickles import portable
from eagercy._custom.copying import is_sent_by_name, rebound
from eagercy._custom.generalized import GeneralizedUfunc, core_dimensions
from eagercy._custom.native import native_kernel
from eagercy._custom.op_rules import ArrayRule, FirstOrder
from eagercy._custom.rule_sets import RuleSet, batching_rule, derivative_rule
from eagercy._custom.signatures import Forecast, Signature
from eagercy._custom.ufuncs import declared_kernel, find_ufunc, integer_inputs, ufunc_kernel
from eagercy._ext.batch.level import broadcasting
from eagercy._ext.dispatch.opdef import Kernel, OpDef, add_definition
from eagercy._ext.foreign.custom_op import CallableKernel, CustomOp, declare_outputs, set_defaults, set_runs_ops
from eagercy._ext.foreign.ufunc_kernel import MOST_OPERANDS
from eagercy._ext.value.tensor import add_member
from eagercy._graph.inference import broadcast

if TYPE_CHECKING:
    from eagercy._ext.value.tensor import Tensor
    from eagercy._transforms.types import Leaf

    class _Decorator(Protocol):
        @overload
        def __call__(self, function: Callable[..., Leaf], /) -> CustomOp[Tensor]: ...
        @overload
        def __call__(self, function: object, /) -> CustomOp: ...


_Function = Callable[..., Any]
_F = TypeVar("_F", bound=_Function)


def _build(
    function: Any,
    name: str,
    numpy: bool = False,
    stateful: bool = False,
    infer: _Function | None = None,
    saves: bool = False,
    signature: str | None = None,
    types: str | None = None,
) -> CustomOp:
    """Make an op without entering it in the registry."""
    options = dict(locals())
    native = native_kernel(function, name, numpy, signature, types)
    ufunc = find_ufunc(function) if native is None else native.ufunc
    parameters = Signature(name, function, None if ufunc is None else ufunc.nin, saves)
    if saves and (ufunc is not None or "saved" in (*parameters.defaults, *parameters.required, *parameters.optional)):
        raise TypeError(f"With saves=True, {name} must be a Python callable that has no attribute called 'saved'")
    elementwise = ufunc is not None and ufunc.signature is None
    on_tensors = not numpy and ufunc is None
    cores = None if ufunc is None or ufunc.signature is None else core_dimensions(ufunc.signature)
    generalized = None if ufunc is None or cores is None else GeneralizedUfunc(ufunc, cores, native is not None)
    kernel: Kernel
    if ufunc is not None and (elementwise or generalized):
        parameters.integer_inputs = integer_inputs(ufunc)
    if ufunc is not None and elementwise and ufunc.nargs <= MOST_OPERANDS:
        kernel = ufunc_kernel(function, ufunc) if native is None else declared_kernel(*native)
        infer = broadcast
        outputs = ["output"] if ufunc.nout == 1 else [f"output{i}" for i in range(ufunc.nout)]
    else:
        forecast = Forecast(parameters, infer if generalized is None else generalized.infer, on_tensors)
        kernel, infer = CallableKernel(generalized or function, not on_tensors, forecast), forecast
        outputs = ["output"]
    inputs, attrs = parameters.declarations()
    definition = OpDef(
        name, inputs, [], attrs, kernel, infer=infer, builtin=False, effect="external" if stateful else None
    )
    if not stateful:
        definition._batching = broadcasting if elementwise else generalized and generalized.batch
    declare_outputs(definition, outputs, saves)
    set_defaults(definition, parameters.defaults)
    op = CustomOp(definition, parameters)
    functools.update_wrapper(op, function, updated=())
    op._on_tensors, op._elementwise, op._generalized = on_tensors, elementwise, generalized
    op._source, op._rules = (options.pop("function"), options), RuleSet()
    set_runs_ops(definition, on_tensors)
    return op


@overload
def custom_op(
    function: Callable[..., Leaf],
    *,
    name: str | None = None,
    numpy: bool = False,
    stateful: bool = False,
    infer: _Function | None = None,
) -> CustomOp[Tensor]: ...
@overload
def custom_op(
    function: Any,
    *,
    name: str | None = None,
    numpy: bool = False,
    stateful: bool = False,
    infer: _Function | None = None,
    saves: bool = False,
    signature: str | None = None,
    types: str | None = None,
) -> CustomOp: ...
@overload
def custom_op(
    *,
    name: str | None = None,
    numpy: bool = False,
    stateful: bool = False,
    infer: _Function | None = None,
    saves: bool = False,
    signature: str | None = None,
    types: str | None = None,
) -> _Decorator: ...
def custom_op(
    function: Any = None,
    *,
    name: str | None = None,
    numpy: bool = False,
    stateful: bool = False,
    infer: _Function | None = None,
    saves: bool = False,
    signature: str | None = None,
    types: str | None = None,
) -> Any:
    """Make an op of a callable or of compiled code, or with only options return a decorator that does.

    Its positional arguments are tensors and its keywords are attributes. It returns one result, or a tuple of them.
    Give the op a rule with `defgrad`, `defjvp`, `numeric_grad` or `not_differentiable`; without one, a tensor callable
    is differentiated through its ops and any other raises `LookupError`.

    Args:
        function: A callable on tensors or arrays, a ufunc, or a scalar C function to apply to each element. That may
            come from ctypes, cffi or `numba.cfunc`, or be a `scipy.LowLevelCallable` or a capsule of Cython's.
        name: The name for `execute`, callbacks and errors; by default the callable's. It replaces a user's op of that
            name in the registry.
        numpy: Whether the callable takes arrays instead of tensors. Its inputs and its results are copied.
        stateful: Whether a traced function must run the op on every call, in program order.
        infer: `infer(*input_specs, **attrs)` returns a `TensorSpec` for each output, for traced functions.
        saves: Whether the callable returns `(result, anything)`. The rules get that object as the keyword `saved`.
        signature: The core dimensions of a loop, such as `"(n),()->(n)"`. Without them the loop is elementwise.
        types: With these, such as `"dd->d"`, `function` points to a loop that has the signature of NumPy's.

    >>> cube_root = ec.custom_op(lambda x: np.cbrt(x), numpy=True, name="CubeRoot")
    >>> @cube_root.defgrad
    ... def rule(g, out, x):
    ...     return g / (3 * out**2)
    >>> round(ec.grad(cube_root)(8.0).item(), 4)
    0.0833
    """
    options = dict(locals())
    if options.pop("function") is None:
        return functools.partial(custom_op, **options)
    if not callable(function) and find_c_function(function) is None and types is None:
        raise TypeError(f"custom_op needs a callable, a ufunc or a C function, not {function!r}")
    if infer is not None and not callable(infer):
        raise TypeError(f"infer must be callable, not {infer!r}")
    name = getattr(function, "__name__", type(function).__name__) if name is None else name
    if not isinstance(name, str) or not name:
        raise ValueError(f"An op's name must be a string that is not empty, not {name!r}")
    op = _build(function, name, numpy, stateful, infer, bool(saves), signature, types)
    # A call by name must not give what is saved, so it goes through an op that calls this one.
    add_definition((_build(op, name, stateful=stateful, infer=infer) if saves else op).definition)
    return op


def _array_rule(op: CustomOp, rule: _Function, reverse: bool) -> ArrayRule:
    """Run a NumPy rule as an op, so that it can be traced and never be differentiated unnoticed."""

    def make(suffix: str, kernel: _Function, infer: _Function) -> CustomOp:
        inner = _build(kernel, op.definition.name + suffix, numpy=True, infer=infer)
        inner.definition._set_rule(FirstOrder(op.definition.name))
        return inner

    return ArrayRule(rule, op._signature, reverse, op._elementwise, make)


def _set_rules(op: CustomOp, rules: RuleSet) -> None:
    """Make new rules, since nodes that are already recorded hold the old."""
    op.definition._set_rule(derivative_rule(op, rules, _array_rule), rules.differentiable)
    set_runs_ops(op.definition, op._on_tensors and rules.differentiable)
    if rules.vmap is not None:
        op.definition._batching = batching_rule(op, rules.vmap)
    op._rules = rules


def _define(op: CustomOp, part: str, rule: Any, numpy: bool) -> Any:
    if rule is None:
        return lambda function: _define(op, part, function, numpy)
    if not callable(rule):
        raise TypeError(f"A rule must be callable, not {rule!r}")
    _set_rules(op, op._rules._replace(**{part: (rule, numpy)}, differentiable=True))
    return rule


def defgrad(self: CustomOp, rule: _F | None = None, *, numpy: bool = False) -> Any:
    """Set the reverse rule, `rule(g, out, *inputs, **attrs)`, which returns one gradient or None per input.

    For several outputs, `g` and `out` are tuples. A rule made of ops also gives forward mode and every order. With
    `numpy`, it takes arrays and is first order. This is a decorator too, and returns the rule.

    Where `g` is a tuple, it has None for each integer output.
    """
    return _define(self, "grad", rule, numpy)


def defjvp(self: CustomOp, rule: _F | None = None, *, numpy: bool = False) -> Any:
    """Set the forward rule, `rule(tangents, out, *inputs, **attrs)`, which returns one tangent per output.

    `tangents` is a tuple with one per input. A rule made of ops also gives reverse mode, if `defgrad` does not. With
    `numpy`, it takes arrays and is first order. This is a decorator too, and returns the rule.
    """
    return _define(self, "jvp", rule, numpy)


def defvmap(self: CustomOp, rule: _F) -> _F:
    """Set the batching rule, `rule(in_axes, *inputs, **attrs)`, so that `vmap` need not run the op for each example.

    `in_axes` has 0 for each input that has the examples along its first axis, and None for each that they share. The
    rule takes tensors, and returns outputs with the examples along their first axis. It is a decorator too.
    """
    if not callable(rule):
        raise TypeError(f"A rule must be callable, not {rule!r}")
    if self._signature.saves and self.definition.stateful:
        raise TypeError("A stateful op that saves cannot have a batching rule, since its gradient would run it again")
    _set_rules(self, self._rules._replace(vmap=rule))
    return rule


def not_differentiable(self: CustomOp) -> CustomOp:
    """Make the op's outputs constants, as `stop_gradient` does, and return the op."""
    _set_rules(self, RuleSet(vmap=self._rules.vmap, differentiable=False))
    return self


def numeric_grad(self: CustomOp, step: float | None = None) -> CustomOp:
    """Differentiate the op by finite differences, in both modes, and return the op.

    If the op has a NumPy rule, that stays, and its differences give the second order. Otherwise they give the first,
    and take about four calls for each element of an input whose gradient is wanted, or for a ufunc four for each input.
    The step follows an estimate of the error, and an error that stays large raises `InvalidArgumentError`. A `step`
    that is given is absolute, takes two calls, and is not checked.

    The op runs in double precision, and is differenced once for a whole Jacobian. The first step is about 1e-4 of the
    element's size. It shrinks while the op raises or is not smooth on that scale, and grows while rounding or noise
    hides the slope. An error is too large above a thousandth of a slope that matters.

    Exactly at a kink, the slope is the mean of the two sides'. It counts as zero if the result does not change at all
    when the element `x` moves by `max(abs(x), 1) / 4`.
    """
    if step is not None and not step > 0:
        raise ValueError(f"step must be positive, not {step!r}")
    grad, jvp = (given if given and given[1] else None for given in self._rules[:2])
    _set_rules(self, RuleSet(grad, jvp, self._rules.vmap, numeric=True, step=step))
    return self


def __reduce__(self: CustomOp) -> str | tuple[Any, ...]:
    if is_sent_by_name(self):
        return str(vars(self)["__qualname__"])
    function, options = self._source
    # The rules are the state, since they may refer to the op.
    return functools.partial(custom_op, **options), (portable(function),), tuple(self._rules)


def __setstate__(self: CustomOp, state: tuple[Any, ...]) -> None:
    _set_rules(self, RuleSet(*state))


def __copy__(self: CustomOp) -> CustomOp:
    return self


def __deepcopy__(self: CustomOp, memo: dict[int, Any]) -> CustomOp:
    function, options = self._source
    copied = function if find_ufunc(function) or find_c_function(function) else rebound(function, memo)
    if id(self) in memo:  # Copying its object has led back to it.
        return memo[id(self)]  # type: ignore[no-any-return]
    # A rule may call its op.
    if copied is function and rebound(self._rules, memo | {id(self): self}) is self._rules:
        return self
    result = memo[id(self)] = _build(copied, **options)
    _set_rules(result, rebound(self._rules, memo))
    return result


for _method in (defgrad, defjvp, defvmap, not_differentiable, numeric_grad):
    add_member(CustomOp, _method.__name__, _method)
for _special in (__reduce__, __setstate__, __copy__, __deepcopy__):
    add_member(CustomOp, _special.__name__, _special)
