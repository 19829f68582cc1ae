"""The rules of custom ops, on tensors or on arrays."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from eagercy._base.calls import one_or_all
from eagercy._base.lists import private_copy
from eagercy._custom.attributes import may_change
from eagercy._custom.signatures import Signature
from eagercy._define.rules import Derivatives, FullShape, Rule
from eagercy._ext.autodiff.transposition import transpose
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.foreign.custom_op import BoundRule
from eagercy._ext.value.spec import TensorSpec
from eagercy._ext.value.tensor import Tensor, is_inexact
from eagercy._ops.basic import BROADCAST_TO, shape_of, zeros_like
from eagercy.errors import InvalidArgumentError, _BadTypeError

_Function = Callable[..., Any]


def as_list(result: Any) -> list[Any]:
    """Return one result, or a list or tuple of them, as a list."""
    return list(result) if isinstance(result, list | tuple) else [result]


def split_operands(values: Sequence[Any], layout: Any) -> tuple[list[Any], list[Any], list[Any]]:
    """Return the derivatives, the outputs and the inputs among the operands of an `ArrayRule`'s op."""
    remaining = iter(values)
    seeds = [next(remaining) if present else None for present in layout[0]]
    return seeds, [next(remaining) for _ in range(layout[1])], list(remaining)


def _attrs_of(op: Op) -> dict[str, Any]:
    held = getattr(op._kernel, "held", None)
    return op._attrs if held is None else held.current()


class CustomRule(Rule):
    """What `defgrad` and `defjvp` set. Either direction is the other's transpose, if it is missing."""

    def __init__(
        self,
        signature: Signature,
        broadcasts: bool,
        grad: _Function | None,
        jvp: _Function | None,
        by_differences: bool = False,
    ) -> None:
        super().__init__(traced=False)
        self.by_differences = by_differences
        self.keeper, self.broadcasts, self.grad, self.jvp = signature.keeper, broadcasts, grad, jvp
        self.grad_attrs, self.jvp_attrs = (signature.attrs_for(rule) if rule else dict for rule in (grad, jvp))
        self.plain = (BoundRule(grad, broadcasts), None) if grad and not jvp else None

    def bind(self, op: Op) -> tuple[_Function, _Function | None]:
        if self.plain and not op._attrs:
            return self.plain
        forward = functools.partial(self.forward, op) if self.jvp else None
        if self.grad is None:
            return functools.partial(self._transposed, op, self._with_attrs(self.jvp, self.jvp_attrs, op)), forward
        grad = self.grad.for_one_call() if hasattr(self.grad, "for_one_call") else self.grad
        return BoundRule(self._with_attrs(grad, self.grad_attrs, op), self.broadcasts), forward

    def _with_attrs(self, rule: Any, select: _Function, op: Op) -> _Function:
        """Return a rule that has the op's attributes as they are now, whenever it is called."""
        if not may_change(op._attrs):
            return functools.partial(rule, **select(op._attrs))
        return functools.partial(self.keeper.hold(select(_attrs_of(op))).call, rule)

    def reverse(
        self, op: Op, grads: Derivatives, outputs: list[Tensor], inputs: list[Tensor], full_shape: FullShape = None
    ) -> Derivatives:
        return as_list(self.bind(op)[0](grads, outputs, inputs))

    def forward(
        self, op: Op, tangents: Derivatives, outputs: list[Tensor], inputs: list[Tensor], full_shape: FullShape = None
    ) -> Derivatives:
        if self.jvp is None:
            return super().forward(op, tangents, outputs, inputs)
        return self._tangents(functools.partial(self.jvp, **self.jvp_attrs(_attrs_of(op))), tangents, outputs, inputs)

    def _transposed(
        self, op: Op, jvp: _Function, grads: Derivatives, outputs: list[Tensor], inputs: list[Tensor]
    ) -> Derivatives:
        name = op._definition.name
        return transpose(lambda tangents: self._tangents(jvp, tangents, outputs, inputs), grads, inputs, name)

    def _tangents(
        self, jvp: _Function, tangents: Derivatives, outputs: list[Tensor], inputs: list[Tensor]
    ) -> Derivatives:
        dense = [zeros_like(x) if t is None and is_inexact(x) else t for x, t in zip(inputs, tangents, strict=True)]
        results = as_list(jvp(tuple(dense), one_or_all(outputs), *inputs))
        if self.broadcasts and len(inputs) > 1:
            results = [t if t is None else BROADCAST_TO(t, shape_of(outputs[0])) for t in results]
        return results


class FirstOrder(Rule):
    """The rule of the op that runs a NumPy rule."""

    def __init__(self, name: str) -> None:
        super().__init__(traced=False)
        self.name = name

    def reverse(self, *_: Any, **__: Any) -> NoReturn:
        raise LookupError(
            f"The rule of {self.name} is NumPy code, so it is first order and serves only its own mode. For the other "
            "mode give the op both defgrad and defjvp. For both modes to second order, add numeric_grad() to a NumPy "
            "rule. For every order write the rule in eagercy's ops, or in custom ops that have rules of their own."
        )

    forward = reverse


class ArrayRule:
    """Runs a rule on arrays as an op, whose inputs are the derivatives that exist, the outputs and the inputs.

    `make(suffix, kernel, infer)` returns that op.
    """

    def __init__(self, rule: _Function, signature: Signature, reverse: bool, broadcasts: bool, make: _Function) -> None:
        self.rule, self.reverse, self.broadcasts = rule, reverse, broadcasts
        self.name, self.filter, self.keeper = signature.name, signature.attrs_for(rule), signature.keeper
        self.op = make("Grad" if reverse else "Jvp", self._kernel, self._infer)

    def __call__(self, seeds: Any, out: Any, /, *inputs: Tensor, **attrs: Any) -> list[Any]:
        seeds, outputs = as_list(seeds), as_list(out)
        receivers = inputs if self.reverse else outputs
        present = [seed for seed in seeds if seed is not None]
        layout = (tuple(seed is not None for seed in seeds), len(outputs))
        held = self.keeper.hold(self.filter(attrs))
        results = iter(as_list(self.op(*present, *outputs, *inputs, layout=layout, attrs=held)))
        return [next(results) if is_inexact(x) else None for x in receivers]

    def _infer(self, *specs: TensorSpec, layout: Any, attrs: Any) -> list[TensorSpec]:
        _, outputs, inputs = split_operands(specs, layout)
        receivers = inputs if self.reverse else outputs
        return [TensorSpec(x.shape, x.dtype) for x in receivers if is_inexact(x)]

    def _kernel(self, *arrays: Any, layout: Any, attrs: Any) -> tuple[Any, ...]:
        results = self._checked(functools.partial(attrs.call, self.rule), *split_operands(arrays, layout))
        return tuple(each for each in results if each is not None)

    def on_arrays(self, seeds: Sequence[Any], outputs: Sequence[Any], inputs: Sequence[Any], attrs: Any) -> list[Any]:
        """Call the rule here and now, and return a derivative or None for each input or output."""
        return self._checked(functools.partial(self.rule, **self.filter(attrs)), seeds, outputs, inputs)

    def _checked(
        self, rule: _Function, seeds: Sequence[Any], outputs: Sequence[Any], inputs: Sequence[Any]
    ) -> list[Any]:
        given = as_list(rule(one_or_all(seeds) if self.reverse else tuple(seeds), one_or_all(outputs), *inputs))
        receivers, what, side = (inputs, "gradient", "input") if self.reverse else (outputs, "tangent", "output")
        if len(given) != len(receivers):
            raise InvalidArgumentError(
                f"The rule returned {len(given)} {what}s for {len(receivers)} {side}s [Op:{self.name}]"
            )
        return [
            None if x.dtype.kind in "biuO" else self._fit(value, x, outputs[0].shape, f"{what} for {side} {i}")
            for i, (value, x) in enumerate(zip(given, receivers, strict=True))
        ]

    def _fit(self, value: Any, like: Any, full: tuple[int, ...], what: str) -> Any:
        value = np.zeros_like(like) if value is None else np.asarray(private_copy(value))
        if value.dtype.kind in "bOSU" or (value.dtype.kind == "c" and like.dtype.kind != "c"):
            raise _BadTypeError(
                f"The rule's {what} has dtype {value.dtype}, but must have {like.dtype} [Op:{self.name}]"
            )
        if self.broadcasts and value.shape == full != like.shape:
            value = value.sum(tuple(range(value.ndim - like.ndim)))
            value = np.sum(value, tuple(i for i, size in enumerate(like.shape) if size == 1), keepdims=True)
        if value.shape != like.shape:
            raise InvalidArgumentError(
                f"The rule's {what} has shape {value.shape}, but must have {like.shape} [Op:{self.name}]"
            )
        return np.asarray(value, like.dtype)
