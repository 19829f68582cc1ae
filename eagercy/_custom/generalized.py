"""A generalized ufunc as a kernel. Its signature gives the op's shapes, and how it batches."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from eagercy._custom.op_rules import as_list
from eagercy._custom.ufuncs import declared_dtypes
from eagercy._define.batching import example_rank, require, with_example_rank
from eagercy._ext.dispatch.apply import dispatch
from eagercy._ext.dispatch.opdef import Op, op_def
from eagercy._ext.value.dtype import DType
from eagercy._ext.value.spec import TensorSpec
from eagercy._ext.value.tensor import Tensor
from eagercy._graph.inference import broadcast_shapes
from eagercy._ops.basic import cast, shape_of
from eagercy.errors import InvalidArgumentError, _BadTypeError

Cores = list[list[str]]  # For each operand, the names of its last sizes.
_OPERAND = r"\((?:\w+(?:,\w+)*)?\)"
_SIDE = rf"{_OPERAND}(?:,{_OPERAND})*"


def core_dimensions(signature: str) -> tuple[Cores, Cores] | None:
    """Return the inputs' and the outputs' core dimensions, or None unless the inputs' shapes settle the outputs'."""
    match = re.fullmatch(f"({_SIDE})->({_SIDE})", "".join(signature.split()))
    if match is None:
        return None
    inputs, outputs = ([re.findall(r"\w+", text) for text in re.findall(_OPERAND, side)] for side in match.groups())
    known = {name for core in inputs for name in core}
    return (inputs, outputs) if all(name in known or name.isdigit() for core in outputs for name in core) else None


class GeneralizedUfunc:
    """Calls a ufunc on arrays. One whose types are `declared` has its inputs converted even if that rounds them."""

    def __init__(self, ufunc: np.ufunc, cores: tuple[Cores, Cores], declared: bool) -> None:
        self.ufunc, (self.input_cores, self.output_cores), self.declared = ufunc, cores, declared
        self.__qualname__ = ufunc.__name__

    def __call__(self, *arrays: Any) -> Any:
        """Return the outputs."""
        if not self.declared:
            return self.ufunc(*arrays)
        dtypes = declared_dtypes(self.ufunc, [x.dtype for x in arrays])[0]
        converted = [x.astype(dtype, copy=False) for x, dtype in zip(arrays, dtypes, strict=True)]
        for i, (old, new) in enumerate(zip(arrays, converted, strict=True)):
            if new is not old and new.dtype.kind in "iu" and (new != old).any():
                raise InvalidArgumentError(f"Input {i} has a value that does not fit the kernel's {new.dtype}")
        return self.ufunc(*converted)

    def loop_dtypes(self, dtypes: list[DType]) -> list[np.dtype[Any]]:
        """Return the dtypes of the inputs and outputs of the loop that runs."""
        given = [np.dtype(x.as_numpy_dtype) for x in dtypes]
        if self.declared:
            return [dtype for side in declared_dtypes(self.ufunc, given) for dtype in side]
        try:
            return list(self.ufunc.resolve_dtypes((*given, *[None] * self.ufunc.nout)))
        except TypeError:
            names = ", ".join(x.name for x in dtypes)
            raise _BadTypeError(f"The ufunc has no loop for ({names}); it has {self.ufunc.types}") from None

    def sizes(self, shapes: list[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return the shape that is looped over, and the core sizes by name, as far as these shapes tell them."""
        names = [name for core in (*self.input_cores, *self.output_cores) for name in core]
        found: dict[str, Any] = {name: int(name) if name.isdigit() else None for name in names}
        outer = []
        for shape, core in zip(map(tuple, shapes), self.input_cores, strict=True):
            split = len(shape) - len(core)
            for name, size in zip(core, shape[split:], strict=False):
                found[name] = size if found[name] is None else found[name]
            if split < 0 or any(
                size not in (None, found[name]) for name, size in zip(core, shape[split:], strict=True)
            ):
                raise InvalidArgumentError(
                    f"The shapes {', '.join(map(str, shapes))} do not fit {self.ufunc.signature}"
                )
            outer.append(shape[:split])
        return tuple(broadcast_shapes(*outer)), found

    def infer(self, *specs: TensorSpec) -> list[TensorSpec]:
        """Return a spec for each output."""
        dtypes = self.loop_dtypes([x.dtype for x in specs])[len(specs) :]
        if any(x.shape.rank is None for x in specs):
            return [TensorSpec(None, dtype) for dtype in dtypes]
        outer, sizes = self.sizes([x.shape for x in specs])
        pairs = zip(self.output_cores, dtypes, strict=True)
        return [TensorSpec([*outer, *map(sizes.get, core)], dtype) for core, dtype in pairs]

    def batch(self, op: Op, inputs: list[Tensor], batched: list[bool], size: Any) -> Any:
        """Run on all the examples of a `vmap`, as one more axis to loop over."""
        operands = list(zip(inputs, batched, self.input_cores, strict=True))
        ranks = [example_rank(x, flag) - len(core) for x, flag, core in operands]
        require(min(ranks) >= 0)
        return dispatch(op, [with_example_rank(x, max(ranks) + len(core)) if flag else x for x, flag, core in operands])

    def unbroadcasting(self, rule: Callable[..., Any]) -> Callable[..., Any]:
        """Return a reverse rule whose gradients are summed over the axes along which their inputs were broadcast."""

        def summed(g: Any, out: Any, /, *inputs: Any) -> Any:
            gradients = as_list(rule(g, out, *inputs))
            return (
                list(map(_fitted, gradients, inputs, self.input_cores)) if len(gradients) == len(inputs) else gradients
            )

        return summed


def _fitted(gradient: Any, x: Any, core: list[str]) -> Any:
    """Bring a gradient to the shape and precision of its input. One that cannot fit is left for the sweep to refuse."""
    if isinstance(x, np.ndarray) and isinstance(gradient, np.ndarray) and _spans(gradient, x, len(core)):
        total = gradient.sum(tuple(range(gradient.ndim - x.ndim)))
        return np.sum(total, tuple(i for i, size in enumerate(x.shape) if size == 1), keepdims=True)
    if not (isinstance(x, Tensor) and isinstance(gradient, Tensor)):
        return gradient
    if not (x.shape.is_fully_defined() and x.shape == gradient.shape) and _spans(gradient, x, len(core)):
        gradient = op_def("SumTo")(gradient, shape_of(x))
    return cast(gradient, x.dtype) if x.dtype.is_floating and gradient.dtype.is_floating else gradient


def _spans(gradient: Any, x: Any, core_rank: int) -> bool:
    """Return whether a gradient may have the shape to which an input was broadcast."""
    if gradient.ndim is None or x.ndim is None:
        return True
    pairs = enumerate(zip(tuple(x.shape)[::-1], tuple(gradient.shape)[::-1], strict=False))
    fits = (None in (own, full) or own == full or (own == 1 and axis >= core_rank) for axis, (own, full) in pairs)
    return bool(gradient.ndim >= x.ndim and all(fits))
