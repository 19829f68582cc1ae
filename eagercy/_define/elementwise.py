"""Defining elementwise ops, each with its public function."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar, cast

import numpy as np

from eagercy._define.batching import BatchingRule
from eagercy._define.define import define_op
from eagercy._ext.batch.level import broadcasting
from eagercy._ext.dispatch.elementwise import Elementwise
from eagercy._ext.dispatch.entry import fast
from eagercy._ext.dispatch.opdef import Kernel, OpDef
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import broadcast

_Function = TypeVar("_Function", bound=Callable[..., Tensor])
Partials = Callable[..., Any] | None

# The op that stands for each ufunc. It is complete once `_ops.numpy_math` has been imported.
UFUNC_OPS: dict[np.ufunc, OpDef] = {}


def elementwise_op(
    name: str,
    kernel: np.ufunc | str | Kernel,
    dtypes: str,
    partials: Partials,
    *,
    inputs: str = "x",
    output: str = "T",
    kind: str | None = None,
    batching: BatchingRule = broadcasting,
) -> OpDef:
    """Define a built-in elementwise op whose inputs share a dtype.

    Args:
        name: The op's name.
        kernel: The ufunc that the op stands for, the name of a loop in `_ext/kernels`, or a kernel. An op that only
            borrows a ufunc's loop passes `Elementwise(ufunc)`.
        dtypes: The dtypes and families that it takes, as in `register_op`.
        partials: `partials(out, *inputs)` returns each input's slope. With None the op is not differentiable.
        inputs: The inputs' names, with spaces between them.
        output: The result's dtype.
        kind: As in `define_op`.
        batching: The same.
    """
    ufunc = kernel if isinstance(kernel, np.ufunc) else None
    if not isinstance(kernel, Kernel):
        kernel = Elementwise(own=kernel) if isinstance(kernel, str) else Elementwise(kernel)
    op = define_op(
        name,
        inputs=[f"{each}: T" for each in inputs.split()],
        outputs=[f"out: {output}"],
        attrs=[f"T: {{{dtypes}}}"],
        kernel=kernel,
        infer=broadcast,
        partials=partials,
        differentiable=partials is not None,
        kind=kind,
        batching=batching,
    )
    if ufunc is not None:
        UFUNC_OPS[ufunc] = op
    return op


def elementwise(
    name: str,
    kernel: np.ufunc | str | Kernel,
    dtypes: str,
    partials: Partials,
    *,
    output: str = "T",
    kind: str | None = None,
) -> Callable[[_Function], _Function]:
    """Define an op as `elementwise_op` does, and make the decorated declaration the function that runs it."""
    return function_of(
        lambda inputs: elementwise_op(name, kernel, dtypes, partials, inputs=inputs, output=output, kind=kind)
    )


def function_of(define: Callable[[str], OpDef]) -> Callable[[_Function], _Function]:
    """Return a decorator that turns a declaration into the function of the op `define(input_names)`.

    The declaration's parameters are the op's inputs and then `name=None`. Its body is only a docstring.
    """

    def decorate(declaration: _Function) -> _Function:
        code = declaration.__code__
        *inputs, last = code.co_varnames
        if last != "name":
            raise TypeError(f"The parameters of {declaration.__name__} must be its inputs and then name=None")
        op = define(" ".join(inputs))
        return cast(_Function, fast(op)(_implement(declaration, op)))

    return decorate


def _implement(declaration: Callable[..., Tensor], op: OpDef) -> Callable[..., Tensor]:
    """Return a copy of the declaration whose body calls the op.

    A wrapper that took `*args` would have to bind keywords and report bad calls itself, and more slowly than Python.
    """
    bodies: list[Any] = [lambda a, name: op(a), lambda a, b, name: op(a, b), lambda a, b, c, name: op(a, b, c)]
    body, declared = bodies[len(op.inputs) - 1], declaration.__code__
    fields = ("co_varnames", "co_name", "co_qualname", "co_filename", "co_firstlineno")
    code = body.__code__.replace(**{field: getattr(declared, field) for field in fields})
    function = FunctionType(code, declaration.__globals__, None, declaration.__defaults__, body.__closure__)
    function.__doc__, function.__annotations__ = declaration.__doc__, declaration.__annotations__
    return function
