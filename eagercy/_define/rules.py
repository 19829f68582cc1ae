"""Gradient rules. Each is written once, and gives reverse mode, forward mode and, being made of ops, every order."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from eagercy._define.attributes import with_attrs
from eagercy._ext.autodiff.in_place import AddTerm
from eagercy._ext.autodiff.list_derivatives import ListDerivative
from eagercy._ext.autodiff.transposition import transpose
from eagercy._ext.autodiff.user_rule import Deferred
from eagercy._ext.dispatch.opdef import Op, OpDef, op_def
from eagercy._ext.dispatch.recorder import UserRule, should_record
from eagercy._ext.value.tensor import Tensor, is_inexact
from eagercy._graph.inference import same_shape
from eagercy.errors import InvalidArgumentError

Derivatives = list[Any]  # One per flat input or output: a Tensor, IndexedSlices or None.
FullShape = Sequence[bool] | None  # For each input of an elementwise op, whether it is known not to be broadcast.


def _shape(tensor: Tensor) -> Tensor:
    return op_def("Shape")(tensor, out_type="int64")


def _zeros(like: Tensor) -> Tensor:
    return op_def("Fill")(_shape(like), 0, T=like.dtype)


def _conj(tensor: Tensor) -> Tensor:
    return op_def("Conj")(tensor) if tensor.dtype.is_complex else tensor


def _sum(terms: list[Tensor]) -> Tensor | None:
    return functools.reduce(op_def("Add"), terms) if terms else None


def _unwrap(op: Op, values: list[Any]) -> Any:
    outputs = op._definition.outputs
    return values[0] if len(outputs) == 1 and not outputs[0].is_list else values


def _checked_name(op: Op) -> str | None:
    """Return the name by which `transpose` checks a user's rule. A built-in one is known to be linear."""
    return None if op._definition._builtin else op._definition.name


class Rule:
    """How derivatives cross an op.

    A `traced` rule runs once, on placeholders that have only a dtype and a rank, and the ops that it ran are replayed
    from C. Any other is called each time.
    """

    elementwise = False
    list_derivative: type[ListDerivative] | None = None  # What stands in for the reverse rule on long lists.

    def __init__(self, traced: bool) -> None:
        self.traced = traced

    def reverse(
        self, op: Op, grads: Derivatives, outputs: list[Tensor], inputs: list[Tensor], full_shape: FullShape = None
    ) -> Derivatives:
        """Return the inputs' gradients."""
        raise NotImplementedError

    def forward(
        self, op: Op, tangents: Derivatives, outputs: list[Tensor], inputs: list[Tensor], full_shape: FullShape = None
    ) -> Derivatives:
        """Return the outputs' tangents."""
        return transpose(lambda grads: self.reverse(op, grads, outputs, inputs), tangents, outputs, _checked_name(op))

    def bind(self, op: Op) -> tuple[Callable[..., Any], Callable[..., Any] | None]:
        """Return both directions for a rule that is called each time. None derives forward mode from reverse."""
        return functools.partial(self.reverse, op), functools.partial(self.forward, op)

    def sum_op(self, op: Op) -> Op:
        """Return the op that recorders hear of when the sweep adds the result of `op` to a sum in place."""
        return _ADD_TERM._prepare(term=op)

    def trace(self, *args: Any, **options: Any) -> Any:
        """Do as `trace_rule`. The tracer is imported for the first derivative, to keep `import eagercy` quick."""
        from eagercy._graph.rule_trace import trace_rule

        return trace_rule(self, *args, **options)


class _AddTermRule(Rule):
    """The rule of `total + term(*operands)`. A term is linear in one of its operands, and the others are indices."""

    def reverse(
        self, op: Op, grads: Derivatives, outputs: list[Tensor], inputs: list[Tensor], full_shape: FullShape = None
    ) -> Derivatives:
        term = op._attrs["term"]
        return [grads[0], *term._definition._rule.reverse(term, grads, outputs, inputs[1:])]

    def forward(
        self, op: Op, tangents: Derivatives, outputs: list[Tensor], inputs: list[Tensor], full_shape: FullShape = None
    ) -> Derivatives:
        term, total = op._attrs["term"], tangents[0]
        if all(tangent is None for tangent in tangents[1:]):
            return [total]
        operands = [x if tangent is None else tangent for x, tangent in zip(inputs[1:], tangents[1:], strict=True)]
        return [term(*term._group(operands)) if total is None else op(total, operands)]


# It is not registered, since no handler is ever asked to run it.
_ADD_TERM = OpDef(
    "AddTerm",
    ["total: T", "operands: Ts"],
    ["output: T"],
    ["term: any", "T: {inexact}", "Ts: list(type)"],
    AddTerm,
    infer=same_shape,
    builtin=True,
)
_ADD_TERM._set_rule(_AddTermRule(traced=True))


class General(Rule):
    """A rule from `grad(g, out, *inputs, **attrs)`, with forward mode from `jvp`, linearity or transposition."""

    def __init__(
        self, grad: Callable[..., Any] | None, jvp: Callable[..., Any] | None, linear: bool | str, traced: bool
    ) -> None:
        super().__init__(traced)
        self.grad, self.jvp, self.linear = grad, jvp, linear

    def bind(self, op: Op) -> tuple[Callable[..., Any], Callable[..., Any] | None]:
        backward, forward = super().bind(op)
        return backward, forward if self.jvp or self.linear else None

    def reverse(
        self, op: Op, grads: Derivatives, outputs: list[Tensor], inputs: list[Tensor], full_shape: FullShape = None
    ) -> Derivatives:
        if self.grad is None:
            # The forward rule is linear, so its transpose is the reverse rule.
            return transpose(
                lambda tangents: self.forward(op, tangents, outputs, inputs), grads, inputs, _checked_name(op)
            )
        groups = op._group(inputs)
        given = self.grad(_unwrap(op, grads), _unwrap(op, outputs), *groups, **op._attrs)
        given = list(given) if isinstance(given, list | tuple) else [given]
        if len(groups) == 1 and isinstance(groups[0], list) and not (given and isinstance(given[0], list | tuple)):
            return given
        if self.traced and not any(isinstance(x, list) or is_inexact(x) for x in groups[len(given) :]):
            # A built-in rule may leave out trailing inputs that cannot have a gradient.
            given += [None] * (len(groups) - len(given))
        if len(given) != len(groups):
            raise InvalidArgumentError(
                f"The gradient rule returned {len(given)} gradients for {len(groups)} inputs [Op:{op._definition.name}]"
            )
        flat: Derivatives = []
        for group, part in zip(groups, given, strict=True):
            flat += [part] if not isinstance(group, list) else [None] * len(group) if part is None else part
        return flat

    def forward(
        self, op: Op, tangents: Derivatives, outputs: list[Tensor], inputs: list[Tensor], full_shape: FullShape = None
    ) -> Derivatives:
        if self.linear == "each":
            if self.traced and "zero_wins" in op._attrs:
                op = with_attrs(op, zero_wins=True)
            terms = [
                op(*op._group([*inputs[:i], tangent, *inputs[i + 1 :]]))
                for i, tangent in enumerate(tangents)
                if tangent is not None
            ]
            return [_sum(terms)]
        if not self.jvp and not self.linear:
            return super().forward(op, tangents, outputs, inputs)
        dense = [_zeros(x) if t is None and is_inexact(x) else t for x, t in zip(inputs, tangents, strict=True)]
        if self.jvp:
            result = self.jvp(op._group(dense), _unwrap(op, outputs), *op._group(inputs), **op._attrs)
        else:
            result = op(*op._group([x if t is None else t for x, t in zip(inputs, dense, strict=True)]))
        return list(result) if isinstance(result, list | tuple) else [result]


class Partials(Rule):
    """An elementwise op's rule, from `partials(out, *inputs, **attrs)`.

    That gives one slope per input: a tensor or number, None for zero, or a function that multiplies its argument by the
    slope, for a fused kernel. The multiplication, conjugation and broadcasting are done here.
    """

    elementwise = True

    def __init__(self, partials: Callable[..., Any], traced: bool) -> None:
        super().__init__(traced)
        self.partials = partials

    def _slopes(self, op: Op, out: Tensor, inputs: list[Tensor]) -> Sequence[Any]:
        slopes = self.partials(out, *inputs, **op._attrs)
        slopes = slopes if isinstance(slopes, list | tuple) else [slopes]
        if len(slopes) != len(inputs):
            raise InvalidArgumentError(
                f"The rule returned {len(slopes)} partials for {len(inputs)} inputs [Op:{op._definition.name}]"
            )
        return slopes

    @staticmethod
    def _times(value: Tensor, slope: Any, conjugate: bool) -> Tensor:
        if callable(slope):
            return _conj(slope(_conj(value))) if conjugate else slope(value)
        if isinstance(slope, int | float) and abs(slope) == 1:
            return value if slope == 1 else -value
        if conjugate:
            slope = _conj(slope) if isinstance(slope, Tensor) else slope.conjugate()
        return op_def("ZeroMul")(value, slope)

    def reverse(
        self, op: Op, grads: Derivatives, outputs: list[Tensor], inputs: list[Tensor], full_shape: FullShape = None
    ) -> Derivatives:
        results: Derivatives = []
        for i, (x, slope) in enumerate(zip(inputs, self._slopes(op, outputs[0], inputs), strict=True)):
            if slope is None or not is_inexact(x):
                results.append(None)
            elif full_shape and full_shape[i]:
                results.append(self._times(grads[0], slope, conjugate=True))
            elif isinstance(slope, int | float) and slope == -1:
                # Only the sum is negated, which is smaller. A subtraction keeps a sum of 0 from becoming -0.
                results.append(0 - op_def("SumTo")(grads[0], _shape(x)))
            else:
                results.append(op_def("SumTo")(self._times(grads[0], slope, conjugate=True), _shape(x)))
        return results

    def forward(
        self, op: Op, tangents: Derivatives, outputs: list[Tensor], inputs: list[Tensor], full_shape: FullShape = None
    ) -> Derivatives:
        slopes = self._slopes(op, outputs[0], inputs)
        moving = [i for i, tangent in enumerate(tangents) if tangent is not None and slopes[i] is not None]
        total = _sum([self._times(tangents[i], slopes[i], conjugate=False) for i in moving])
        if total is None or (full_shape and any(full_shape[i] for i in moving)):
            return [total]
        return [op_def("BroadcastTo")(total, _shape(outputs[0]))]


def rule_of(op: Op, inputs: list[Tensor], outputs: list[Tensor]) -> UserRule:
    """Return a custom op's rule in the form of one that is attached to its outputs."""
    backward, forward = op._definition._rule.bind(op)
    tracked = list(map(should_record, inputs))

    def gradients(*grads: Any) -> Any:
        given = backward(list(grads), list(outputs), list(inputs))
        if not isinstance(given, list) or len(given) != len(inputs):
            return given
        return [
            (g.compute() if flag else None) if type(g) is Deferred else g
            for g, flag in zip(given, tracked, strict=True)
        ]

    return UserRule(op._definition.name, gradients, forward)
