"""Run a rule once on placeholders, and keep the ops that it ran as a plan for the compiled sweep.

What a tape must save is read off those ops: an operand's value if one of them uses it, only its shape if `Shape` alone
does, and otherwise nothing.
"""

from __future__ import annotations

from typing import Any

from eagercy._ext.autodiff.derivative import TracedDerivative
from eagercy._ext.autodiff.routine import Routine
from eagercy._ext.dispatch.handler import Handler
from eagercy._ext.dispatch.opdef import Op, op_def
from eagercy._ext.dispatch.sparse import SlicesBase
from eagercy._ext.dispatch.thread import Suspension
from eagercy._ext.value.storage import proxy_tensor
from eagercy._ext.value.tensor import Tensor, known_shape, proxy_of
from eagercy._graph.inference import AbstractTensor, Symbol, infer_outputs
from eagercy.errors import InternalError

_Save = tuple[int, bool]  # An operand's index among the inputs and outputs, and whether only its shape is needed.


class _Value(Symbol):
    __slots__ = ("save",)

    def __init__(self, known: AbstractTensor, save: _Save | None = None) -> None:
        super().__init__(known)
        self.save = save

    def value(self) -> Tensor:
        raise InternalError("A built-in gradient rule cannot read a tensor's value")


def _placeholder(known: AbstractTensor, save: _Save | None = None) -> Tensor:
    return proxy_tensor(_Value(known, save), known.dtype, known.shape)


def _like(tensor: Tensor, save: _Save | None = None) -> Tensor:
    rank = known_shape(tensor).rank
    return _placeholder(AbstractTensor(None if rank is None else (None,) * rank, tensor.dtype), save)


class _Trace(Handler):
    """The handler that takes down a rule's ops."""

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[tuple[Op, list[Tensor], list[Tensor]]] = []
        self.shapes: dict[int, Tensor] = {}

    def execute(self, op: Op, inputs: list[Tensor]) -> Any:
        values = [proxy_of(tensor) for tensor in inputs]
        if not any(values):
            return NotImplemented
        outputs = infer_outputs(op, inputs)
        save = getattr(values[0], "save", None)
        if op._definition.name == "Shape" and save is not None and not save[1]:
            if save[0] not in self.shapes:
                self.shapes[save[0]] = _placeholder(AbstractTensor(outputs[0].shape, "int64"), (save[0], True))
            shape = self.shapes[save[0]]
            if shape.dtype == outputs[0].dtype:
                return shape
            op, inputs = op_def("Cast")._prepare(DstT=outputs[0].dtype), [shape]
        tensors = [_placeholder(known) for known in outputs]
        self.steps.append((op, inputs, tensors))
        return tensors


def _key(tensor: Tensor) -> object:
    # Dispatch may hand on an alias of a placeholder, which shares its symbol.
    return proxy_of(tensor) or id(tensor)


def _parts(result: Any) -> list[Tensor]:
    if isinstance(result, SlicesBase):
        return [result.values, result.indices, result.dense_shape]
    return [] if result is None else [result]


def trace_rule(
    rule: Any,
    op: Op,
    forward: bool,
    inputs: list[Tensor],
    outputs: list[Tensor],
    tracked: list[bool],
    full_shape: list[bool],
) -> TracedDerivative:
    """Return the plan for all runs of `op` whose operands have these dtypes and ranks, and are tracked alike."""
    n, trace = len(inputs), _Trace()
    operands = [_like(tensor, (i, False)) for i, tensor in enumerate(inputs + outputs)]
    with Suspension(recording=True, handling=True, observing=True), trace:
        if forward:
            seeds = [_like(x) if moves else None for x, moves in zip(inputs, tracked, strict=True)]
            results = rule.forward(op, seeds, operands[n:], operands[:n], full_shape)
            seeds, receivers = [seed for seed in seeds if seed is not None], outputs
        else:
            seeds = [_like(y) if y.dtype.is_floating or y.dtype.is_complex else None for y in outputs]
            results = rule.reverse(op, list(seeds), operands[n:], operands[:n], full_shape)
            results, receivers = [r if moves else None for r, moves in zip(results, tracked, strict=True)], inputs
    for result, receiver in zip(results, receivers, strict=True):
        if result is not None and _parts(result)[0].dtype != receiver.dtype:
            raise InternalError(f"The rule gives {result.dtype} for {receiver.dtype} [Op:{op._definition.name}]")

    # The sweep makes the gradient of an unused output from its shape, which it expects among the first saves.
    leading = [(n + i, True) for i in range(len(outputs))] if len(outputs) > 1 and not forward else []
    return _assemble(trace, seeds, results, leading, (n, False) if len(outputs) == 1 and not forward else None)


def _assemble(
    trace: _Trace, seeds: list[Tensor | None], results: list[Any], leading: list[_Save], own_output: _Save | None
) -> TracedDerivative:
    """Drop the ops that no result needs, and number the registers of the rest."""
    used = {_key(tensor): tensor for result in results for tensor in _parts(result)}
    steps = []
    for op, inputs, outputs in reversed(trace.steps):
        if any(_key(tensor) in used for tensor in outputs):
            steps.append((op, inputs, outputs))
            used.update((_key(tensor), tensor) for tensor in inputs)
    steps.reverse()

    wanted = {key.save: key for key in used if isinstance(key, _Value) and key.save is not None}
    pinned = [own_output] if own_output is not None and own_output in wanted else []
    saves = [save for save in dict.fromkeys([*leading, *wanted]) if save not in pinned]
    constants = [tensor for tensor in used.values() if proxy_of(tensor) is None]
    arguments = [None if seed is None else _key(seed) for seed in seeds] + [wanted.get(s) for s in pinned + saves]
    order = arguments + [_key(x) for x in constants] + [_key(y) for _, _, outputs in steps for y in outputs]
    registers = {key: i for i, key in enumerate(order)}
    routine = Routine(
        len(arguments),
        constants,
        [(op, [registers[_key(x)] for x in inputs], len(outputs)) for op, inputs, outputs in steps],
        [tuple(registers[_key(x)] for x in _parts(result)) or None for result in results],
    )
    return TracedDerivative(routine, saves, bool(pinned))
