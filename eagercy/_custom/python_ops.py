"""`py_func` and `numpy_func`: any Python callable as an op."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from eagercy._define.define import define_op
from eagercy._ext.dispatch.entry import fast
from eagercy._ext.dispatch.opdef import OpDef
from eagercy._ext.foreign.py_func import RUN_NUMPY_FUNC, RUN_PY_FUNC, FlatKernel, conform, to_arguments
from eagercy._ext.value.dtype import DType, as_dtype
from eagercy._ext.value.nest import flatten, present, refill
from eagercy._ext.value.spec import TensorSpec


class FlatCall:
    """A user's callable as the ops see it: flat inputs in, flat outputs out."""

    def __init__(self, func: Callable[..., Any], arguments: tuple[Any, ...], declared: Any, op_name: str) -> None:
        self.func, self.declared, self.op_name = func, declared, op_name
        self.__qualname__ = getattr(func, "__qualname__", type(func).__name__)
        self.arguments = _skeleton(arguments)
        self.results = declared

    def __call__(self, *inputs: Any) -> list[Any]:
        result = self.func(*refill(self.arguments, inputs))
        result = conform(result, self.declared, self.op_name != "EagerPyFunc", self.op_name)
        if self.declared is None:
            self.results = _skeleton(result)
        return present(result)


def _skeleton(structure: Any) -> Any:
    """Keep the nesting and the Nones, but no tensor."""
    return refill(structure, [True] * len(flatten(structure)))


def _declared_shapes(inputs: Any, func: Any, Tout: Any) -> list[Any]:
    call = getattr(func, "__wrapped__", func)
    specs = flatten(call.declared) if isinstance(call, FlatCall) else Tout
    return [spec if isinstance(spec, TensorSpec) else TensorSpec(None, spec) for spec in specs]


def _python_op(name: str, numpy: bool, stateful: bool) -> OpDef:
    return define_op(
        name,
        inputs=["input: Tin"],
        outputs=["output: Tout"],
        attrs=["func: func", "Tin: list(type)", "Tout: list(type) = None"],
        kernel=FlatKernel(numpy),
        infer=_declared_shapes,
        effect="external" if stateful else None,
        kind="python",
        runs_ops=not numpy,
    )


EAGER_PY_FUNC = _python_op("EagerPyFunc", numpy=False, stateful=True)
PY_FUNC = _python_op("PyFunc", numpy=True, stateful=True)
PY_FUNC_STATELESS = _python_op("PyFuncStateless", numpy=True, stateful=False)


def _dtype(spec: Any) -> DType:
    return spec.dtype if isinstance(spec, TensorSpec) else as_dtype(spec)


def _run(definition: OpDef, func: Any, inp: Any, declared: Any, name: str | None) -> Any:
    """Run the op, or return the decorator or decorated function if `func` or `inp` is still to come."""
    if func is None and inp is None:
        return lambda function: _run(definition, function, None, declared, name)
    if not callable(func):
        raise TypeError(f"func must be callable, not {func!r}")
    if inp is None:

        @functools.wraps(func)
        def as_op(*args: Any, **kwargs: Any) -> Any:
            function, values = _with_keywords(func, list(kwargs)), [*args, *kwargs.values()]
            if name is None and definition is not PY_FUNC_STATELESS:  # The public functions start in C.
                return (py_func if definition is EAGER_PY_FUNC else numpy_func)(function, values, declared)
            return _run(definition, function, values, declared, name)

        return as_op
    arguments = to_arguments(inp)
    call = FlatCall(func, arguments, declared, definition.name)
    dtypes = None if declared is None else [_dtype(spec) for spec in flatten(declared)]
    outputs: Any = definition(present(arguments), func=call, Tout=dtypes, name=name)
    return refill(call.results, outputs)


def _with_keywords(func: Callable[..., Any], names: list[str]) -> Callable[..., Any]:
    """Make `func` take the arguments of these names last, by position."""
    if not names:
        return func

    @functools.wraps(func)
    def by_position(*values: Any) -> Any:
        return func(*values[: -len(names)], **dict(zip(names, values[-len(names) :], strict=True)))

    return by_position


@fast(RUN_PY_FUNC)
def py_func(func: Any = None, inp: Sequence[Any] | None = None, Tout: Any = None, name: str | None = None) -> Any:
    """Run `func(*inp)`, a Python callable from tensors to tensors, as one op.

    It is differentiable to any order and in both modes, also for the values that `func` closes over. An element of
    `inp` may be a nested structure; a list of plain numbers is one tensor. `Tout` is a dtype or a `TensorSpec`, or a
    structure of them, that the result must match; `[]` discards the result. Without `inp` this is a decorator.

    >>> def activation(x):
    ...     return x * x if x > 0 else -x
    >>> ec.grad(lambda x: ec.py_func(activation, [x], ec.float32))(3.0).item()
    6.0
    """
    return _run(EAGER_PY_FUNC, func, inp, Tout, name)


@fast(RUN_NUMPY_FUNC)
def numpy_func(
    func: Any = None, inp: Sequence[Any] | None = None, Tout: Any = None, stateful: bool = True, name: str | None = None
) -> Any:
    """Run `func(*inp)`, a Python callable on arrays, as one op. Its inputs and results are copied.

    The arguments are those of `py_func`. The op has no gradient: one that must cross it raises `LookupError`, unless
    `custom_gradient` supplies a rule. A traced function may drop or merge calls that are not `stateful`.

    >>> ec.numpy_func(np.median, [ec.constant([1.0, 9.0, 2.0])], ec.float32).item()
    2.0
    """
    return _run(PY_FUNC if stateful else PY_FUNC_STATELESS, func, inp, Tout, name)
