"""Defining ops, and running them by name."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from eagercy._base.typing import Operand
from eagercy._define.batching import BatchingRule
from eagercy._define.reserved import RESERVED_NAMES
from eagercy._define.rules import General, Partials
from eagercy._ext.autodiff.list_derivatives import ListDerivative
from eagercy._ext.dispatch.entry import EXECUTE, fast
from eagercy._ext.dispatch.opdef import Kernel, OpDef, add_definition, op_def
from eagercy._ext.foreign.py_func import ArrayKernel, TensorKernel
from eagercy._ext.value.tensor import add_member

_registered: dict[str, tuple[OpDef, dict[str, Any]]] = {}  # By name, with the arguments of `register_op`.


def define_op(
    name: str,
    *,
    inputs: Sequence[str] = ("input: T",),
    outputs: Sequence[str] = ("output: T",),
    kernel: Any,
    builtin: bool = True,
    attrs: Sequence[str] = (),
    numpy: bool = False,
    infer: Callable[..., Any] | None = None,
    grad: Callable[..., Any] | None = None,
    jvp: Callable[..., Any] | None = None,
    partials: Callable[..., Any] | None = None,
    linear: bool | str = False,
    differentiable: bool = True,
    effect: str | None = None,
    kind: str | None = None,
    runs_ops: bool = False,
    list_derivative: type[ListDerivative] | None = None,
    batching: BatchingRule | None = None,
) -> OpDef:
    """Do the work of `register_op`. By default it has one input and one output. A `builtin` op's rule is traced.

    What a transform asks of an op is declared here, and never guessed from its name:

    - `effect` is why it must run on every call and in order: it does a "read" or a "write" of the variable in its
      attribute `variable`, a "draw" of random numbers, or something "external".
    - `kind` is "copy" if it returns its input's value; "reshape" if it does so whenever it keeps the number of
      elements; "shape" if it needs only its input's shape; "chain" if it multiplies a gradient by a slope, and zero
      wins; "limits" if it asks about the range or spacing of its dtype, and so must see a weak scalar as float32;
      "python" if it calls the user's callable in its attribute `func`; "graph" if its attributes hold graphs and it is
      differentiated as one op; "macro" if it holds graphs but a trace records what it runs, in its place; and "split"
      if it moves values between the examples of a `vmap` and a region.
    - An op that is linear in "each" input may have the attribute `zero_wins`, which makes a term with a factor of zero
      zero even beside an inf or a NaN. Forward mode sets it.
    - `runs_ops` means that recorders see the ops that its kernel runs, in its place.
    - `batching` is its rule for `vmap`, mostly one of the families in `batching.py`. Reads and writes of variables, and
      Python ops, need none.
    """
    if not isinstance(name, str) or not name:
        raise ValueError(f"An op's name must be a string that is not empty, not {name!r}")
    if linear not in (False, True, "each"):
        raise ValueError(f"linear must be False, True or 'each', not {linear!r}")
    if (partials and (grad or jvp)) or (not differentiable and (grad or jvp or partials)):
        raise ValueError(f"{name} takes only one of partials, grad with jvp, and differentiable=False")
    for role_name, function in [("infer", infer), ("grad", grad), ("jvp", jvp), ("partials", partials)]:
        if function is not None and not callable(function):
            raise TypeError(f"The {role_name} of {name} must be callable, not {function!r}")
    if not isinstance(kernel, Kernel) and not (isinstance(kernel, type) and issubclass(kernel, Kernel)):
        if not callable(kernel):
            raise TypeError(f"The kernel of {name} must be callable, not {kernel!r}")
        kernel = (ArrayKernel if numpy else TensorKernel)(kernel, foreign=not builtin)
    inputs, outputs, attrs = ([text] if isinstance(text, str) else text for text in (inputs, outputs, attrs))
    definition = OpDef(
        name, inputs, outputs, attrs, kernel, infer=infer, builtin=builtin, effect=effect, kind=kind, runs_ops=runs_ops
    )
    if partials:
        definition._set_rule(Partials(partials, traced=builtin))
    else:
        definition._set_rule(General(grad, jvp, linear, traced=builtin) if grad or jvp else None, differentiable)
    if list_derivative is not None:
        definition._rule.list_derivative = list_derivative
    definition._batching = batching
    add_definition(definition, builtin and name in RESERVED_NAMES)
    return definition


# For the many ops that only move or add up values. Forward mode applies such an op to the tangents.
linear_op = functools.partial(define_op, linear=True)


def register_op(
    name: str,
    *,
    inputs: Sequence[str],
    outputs: Sequence[str],
    kernel: Callable[..., Any],
    attrs: Sequence[str] = (),
    numpy: bool = False,
    infer: Callable[..., Any] | None = None,
    grad: Callable[..., Any] | None = None,
    jvp: Callable[..., Any] | None = None,
    partials: Callable[..., Any] | None = None,
    linear: bool | str = False,
    differentiable: bool = True,
    stateful: bool = False,
) -> OpDef:
    """Define an op and return its definition, which is callable. It replaces an earlier user op of that name.

    Args:
        name: The name for `execute` and `raw_ops`.
        inputs: Declarations such as `"x: T"`, `"count: int32"`, `"values: N * T"` for a list of one dtype, `"args: Ts"`
            for a mixed list if `Ts` is a `list(type)`, and `"axis: int32?"` for an optional last input.
        outputs: The same, and `"y: real(T)"` or `"y: complex(T)"` for a derived dtype.
        kernel: `kernel(*inputs, **attrs)` returns the outputs. It gets only the attributes that are not inferred.
        attrs: Declarations such as `"scale: float = 1.0"`. The types are `int`, `float`, `bool`, `string`, `type`,
            `shape`, `func`, `any`, `list(...)` of one, a set of strings such as `{'SAME', 'VALID'}`, and a set of
            dtypes such as `{floating, int32}`. A set may name the families `signed`, `unsigned`, `integer`, `index`,
            `floating`, `complex`, `inexact`, `real` and `numeric`. The inputs' dtypes and lengths are inferred.
        numpy: Whether the kernel takes arrays, which are copies, instead of tensors.
        infer: `infer(*input_specs, **attrs)` returns the shape or spec of each output, for traced functions.
        grad: `grad(g, out, *inputs, **attrs)` returns one gradient per input. For several outputs, `g` and `out` are
            lists. It also gives forward mode, and every higher order if it is made of differentiable ops.
        jvp: `jvp(tangents, out, *inputs, **attrs)` returns the outputs' tangents.
        partials: For an elementwise op, in place of those: `partials(out, *inputs, **attrs)` returns each slope.
        linear: Whether the op is linear in its floating-point inputs together (True) or in `"each"`, so that forward
            mode can apply the op itself.
        differentiable: False makes the outputs constants. An op with neither that nor a rule raises `LookupError`
            when a gradient must cross it.
        stateful: Whether a traced function must run the op on every call, in program order.
    """
    arguments = dict(locals())
    options = {key: value for key, value in arguments.items() if key != "stateful"}
    definition = define_op(effect="external" if stateful else None, builtin=False, **options)
    _registered[name] = definition, arguments
    return definition


def _reduce(definition: OpDef) -> tuple[Any, ...]:
    """Pickle a built-in op by name, and a user's as the call that registers it."""
    registered, arguments = _registered.get(definition.name, (None, {}))
    if registered is definition:
        return operator.call, (functools.partial(register_op, **arguments),)
    if definition._builtin and op_def(definition.name) is definition:
        return op_def, (definition.name,)
    raise TypeError(f"The op {definition.name} cannot be pickled, since register_op has not made it or has replaced it")


add_member(OpDef, "__reduce__", _reduce)
add_member(OpDef, "__deepcopy__", lambda self, memo: self)


@fast(EXECUTE)
def execute(op_name: str, /, *inputs: Operand, name: str | None = None, **attrs: Any) -> Any:
    """Run the op of this name. It returns a tensor, or a flat list of them if it has several outputs or a list.

    >>> ec.execute("MatMul", [[1.0, 2.0]], [[3.0, 4.0]], transpose_b=True).tolist()
    [[11.0]]
    """
    return op_def(op_name)(*inputs, name=name, **attrs)
