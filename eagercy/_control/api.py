"""`cond`, `while_loop`, `scan`, `map_fn` and the folds. Eagerly they run their callables; in a trace each is one op."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from eagercy._base.calls import check_callable
from eagercy._base.shape import TensorShape
from eagercy._base.typing import Operand
from eagercy._control import (
    batching,  # noqa: F401  It says how graph ops are batched.
    call,  # noqa: F401  It says how graph ops are differentiated.
)
from eagercy._control.branch import BRANCHES, emit_if, trace_if
from eagercy._control.compound import where
from eagercy._control.dense_array import UNWRITTEN, UnwrittenError, require
from eagercy._control.divergence import choose, repeat
from eagercy._control.loop import emit_loop, row_specs
from eagercy._control.states import Arrays, Flat, LayoutChanged, States
from eagercy._control.tensor_array import TensorArray
from eagercy._control.tracing import body_tracer, trace_body
from eagercy._ext.batch.level import is_batched
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.dispatch.weak import is_weak
from eagercy._ext.foreign.py_func import to_arguments
from eagercy._ext.program.builder import Tracing
from eagercy._ext.program.control_flow import are_alike, is_true
from eagercy._ext.value.nest import flatten, flatten_up_to, map_structure, pack_sequence_as, present, refill
from eagercy._ext.value.spec import TensorSpec
from eagercy._ext.value.tensor import Tensor, proxy_of
from eagercy._graph.inference import AbstractTensor, Symbol, abstract_of
from eagercy._graph.tracer import current_tracer
from eagercy._ops.basic import NARROW, WIDEN, cast, constant, shape_of, stack, stop_gradient, unstack, zeros
from eagercy._ops.joining import concat
from eagercy.errors import InvalidArgumentError, _BadTypeError

_WIDE = ("float64", "complex128")
_NO_LIMIT = 2**63 - 1
_FOLD_VALUES = "The state and the function's result"
_LOOP_VALUES = "loop_vars and the body's results"


def _converted(structure: Any) -> Any:
    return map_structure(lambda x: x if x is None or isinstance(x, TensorArray) else convert_to_tensor(x), structure)


def _stopped(values: list[Any]) -> list[Any]:
    return [x._mapped(stop_gradient) if isinstance(x, TensorArray) else stop_gradient(x) for x in values]


def _leaves(model: Any, structure: Any, what: str, op: str) -> list[Any]:
    try:
        return flatten_up_to(model, structure)
    except ValueError as error:
        raise InvalidArgumentError(f"{what} must be nested alike. {error} [Op:{op}]") from None


def _matched(model: Any, structure: Any, what: str, op: str) -> list[Any]:
    """Return the tensors and arrays of a structure that must be nested like `model`, and have its dtypes.

    A Python float in `model` may widen to double precision.
    """
    pairs = list(zip(flatten(model), _leaves(model, structure, what, op), strict=True))
    if any((like is None) != (leaf is None) for like, leaf in pairs):
        raise InvalidArgumentError(f"{what} must have None in the same places [Op:{op}]")
    if any(isinstance(like, TensorArray) != isinstance(leaf, TensorArray) for like, leaf in pairs):
        raise _BadTypeError(f"{what} must have a TensorArray in the same places [Op:{op}]")
    tensors = [
        leaf
        if isinstance(leaf, TensorArray)
        else convert_to_tensor(leaf, dtype_hint=None if is_weak(like) and type(leaf) is not int else like.dtype)
        for like, leaf in pairs
        if like is not None
    ]
    for i, (like, tensor) in enumerate(zip(present(model), tensors, strict=True)):
        if like.dtype != tensor.dtype and not (is_weak(like) and tensor.dtype.name in _WIDE):
            raise _BadTypeError(
                f"{what} must have the same dtypes, but tensor {i} is {like.dtype.name} and then {tensor.dtype.name} "
                f"[Op:{op}]"
            )
    return tensors


def cond(
    pred: Operand,
    true_fn: Callable[[], Any] | None = None,
    false_fn: Callable[[], Any] | None = None,
    name: str | None = None,
) -> Any:
    """Return `true_fn()` if the scalar `pred` is true, and else `false_fn()`. Only that branch's ops run.

    In a traced function both are traced, and their results must be nested alike and have the same dtypes.

    >>> x = ec.constant(-3.0)
    >>> ec.cond(x > 0, lambda: x, lambda: x * x).item()
    9.0
    """
    if not callable(true_fn) or not callable(false_fn):
        raise TypeError(f"true_fn and false_fn must be callable, not {true_fn!r:.80} and {false_fn!r:.80}")
    predicate = convert_to_tensor(pred)
    if is_batched(predicate) and current_tracer() is None:
        return _batched_branch(predicate, true_fn, false_fn)
    if not isinstance(proxy_of(predicate), Symbol) and not is_batched(predicate):
        return true_fn() if is_true(predicate, "If") else false_fn()
    if current_tracer() is None:
        predicate.numpy()  # It has escaped its trace, and says so.
    arrays = Arrays()
    while True:
        try:
            return _traced_branches(predicate, true_fn, false_fn, arrays)
        except LayoutChanged:
            continue
        except _DeadBranch as dead:
            (which,) = dead.args
        require(cast(predicate, "bool") != which, UNWRITTEN)
        return _converted(false_fn() if which else true_fn())


class _DeadBranch(Exception):
    """The true or the false branch would fail on every run."""


def _traced_branches(predicate: Tensor, true_fn: Callable[[], Any], false_fn: Callable[[], Any], arrays: Arrays) -> Any:
    which = True
    try:
        with Tracing(first := body_tracer(BRANCHES[0])):
            structure = _converted(true_fn())
            results = arrays.lowered(present(structure))
            # A Python float crosses the branch as a double too, in case the other result is as precise.
            weak = where(list(map(is_weak, results)))
            first.set_results(results + [WIDEN(results[i]) for i in weak])
        which, then_branch = False, first.finish()
        with Tracing(second := body_tracer(BRANCHES[1])):
            others = arrays.lowered(_matched(structure, false_fn(), "The branches", "If"))
            results = [cast(x, "float32") if i in weak else x for i, x in enumerate(others)]
            second.set_results(results + [cast(others[i], "float64") for i in weak])
    except UnwrittenError:
        raise _DeadBranch(which) from None
    outputs = emit_if(predicate, [then_branch, second.finish()])
    for i, wide in zip(weak, outputs[len(others) :], strict=True):
        if others[i].dtype.is_complex:
            raise _BadTypeError(
                f"The branches must have the same dtypes, but tensor {i} is real and then complex [Op:If]"
            )
        outputs[i] = NARROW(wide) if is_weak(others[i]) else wide if others[i].dtype == wide.dtype else outputs[i]
    return refill(structure, arrays.lifted(outputs))


def _without_arrays(structure: Any, op: str) -> Any:
    """Convert the values that cross an eager branch or loop whose condition is batched."""
    if any(isinstance(leaf, TensorArray) for leaf in flatten(structure)):
        raise _BadTypeError(
            "Under vmap, a TensorArray can cross a branch or a loop that differs between the examples only in a trace; "
            f"use function [Op:{op}]"
        )
    return _converted(structure)


def _batched_branch(predicate: Tensor, true_fn: Callable[[], Any], false_fn: Callable[[], Any]) -> Any:
    model: list[Any] = []  # The structure of the results, once it is known.

    def flat(function: Callable[[], Any]) -> list[Tensor]:
        result = function()
        if model:
            return _matched(model[0], result, "The branches", "If")
        model.append(_without_arrays(result, "If"))
        return present(model[0])

    outputs = choose(predicate, lambda: flat(true_fn), lambda: flat(false_fn))
    return refill(model[0], outputs)


def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Any,
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    maximum_iterations: Operand = None,
    name: str | None = None,
) -> Any:
    """Repeat `loop_vars = body(*loop_vars)` while `cond(*loop_vars)`, at most `maximum_iterations` times.

    It returns the last values, nested like `loop_vars`. In a trace they must keep their dtypes, and a size is unknown
    if `body` changes it or `shape_invariants` gives None. The two tuning arguments change nothing.

    >>> n, x = ec.while_loop(lambda n, x: x > 1, lambda n, x: (n + 1, x / 2), (0, 8.0))
    >>> n.item(), x.item()
    (3, 1.0)
    """
    check_callable(cond=cond, body=body)
    if not isinstance(loop_vars, list | tuple) or not loop_vars:
        raise _BadTypeError(f"loop_vars must be a list or tuple that is not empty, not {loop_vars!r:.80}")
    limit = None if maximum_iterations is None else convert_to_tensor(maximum_iterations)
    if limit is not None and (not limit.dtype.is_integer or limit.shape.rank not in (0, None)):
        raise _BadTypeError(f"maximum_iterations must be an integer scalar, not {maximum_iterations!r:.80}")
    if current_tracer() is None:
        result = _eager_loop(cond, body, loop_vars, limit)
    else:
        result = _traced_loop(cond, body, _converted(loop_vars), shape_invariants, limit)
    return result if back_prop else refill(result, _stopped(present(result)))


def _eager_loop(cond: Callable[..., Any], body: Callable[..., Any], loop_vars: Any, limit: Tensor | None) -> Any:
    values, bare = loop_vars, False
    if limit is not None and is_batched(limit):
        return _batched_loop(cond, body, values, limit, convert_to_tensor(cond(*values)), bare)
    for turn in itertools.count() if limit is None else range(int(limit)):
        going = convert_to_tensor(cond(*values))
        if is_batched(going):
            return _batched_loop(cond, body, values, None if limit is None else limit - turn, going, bare)
        if not is_true(going, "While"):
            break
        result = body(*values)
        bare = len(loop_vars) == 1 and not isinstance(result, list | tuple)
        values = pack_sequence_as(loop_vars, _leaves(loop_vars, [result] if bare else result, _LOOP_VALUES, "While"))
    # TensorFlow's eager loop, unlike its traced one, hands back a lone result as the body gave it.
    return _converted(values[0] if bare else values)


def _batched_loop(
    cond: Callable[..., Any], body: Callable[..., Any], values: Any, limit: Tensor | None, going: Tensor, bare: bool
) -> Any:
    """Go on with an eager loop whose turns differ between the examples of a `vmap`. Its last state counts them down."""
    structure = _without_arrays(values, "While")

    def within_limit(going: Tensor, state: list[Tensor]) -> Tensor:
        return going if limit is None else cast(going, "bool") & (state[-1] > 0)

    def test(state: list[Tensor]) -> Tensor:
        return within_limit(convert_to_tensor(cond(*refill(structure, state))), state)

    def step(state: list[Tensor]) -> list[Tensor]:
        nonlocal bare
        current = refill(structure, state)
        result = body(*current)
        bare = len(structure) == 1 and not isinstance(result, list | tuple)
        results = _matched(current, [result] if bare else result, _LOOP_VALUES, "While")
        return results if limit is None else [*results, state[-1] - 1]

    initial = present(structure) + ([] if limit is None else [limit])
    final = refill(structure, repeat(within_limit(going, initial), test, step, initial))
    return final[0] if bare else final


def _traced_loop(
    cond: Callable[..., Any], body: Callable[..., Any], structure: Any, invariants: Any, limit: Tensor | None
) -> Any:
    def step(values: list[Tensor]) -> list[Tensor]:
        result = body(*refill(structure, values))
        bare = len(structure) == 1 and not isinstance(result, list | tuple)
        return _matched(refill(structure, values), [result] if bare else result, _LOOP_VALUES, "While")

    states = States(present(structure), {} if invariants is None else _invariants(structure, invariants))

    def test(values: list[Tensor]) -> list[Tensor]:
        return [convert_to_tensor(cond(*refill(structure, states.seen(values))))]

    most = constant(_NO_LIMIT, "int64") if limit is None else limit
    try:
        repeated = states.trace("the loop's body", step, [])
    except UnwrittenError:
        require(~cast(cond(*structure), "bool") | (most < 1), UNWRITTEN)
        return structure
    tested = trace_body("the loop's condition", test, states.carried_specs())
    return refill(structure, states.seen(emit_loop("While", tested, repeated, most, states.carried(), [])))


def _invariants(structure: Any, invariants: Any) -> dict[int, AbstractTensor]:
    pairs, specs = zip(flatten(structure), flatten_up_to(structure, invariants), strict=True), {}
    for i, (leaf, given) in enumerate(pair for pair in pairs if pair[0] is not None):
        if isinstance(leaf, Tensor):
            shape = TensorShape(given.shape if isinstance(given, TensorSpec) else given)
            if not shape.is_compatible_with(leaf.shape):
                raise InvalidArgumentError(f"Loop variable {i} has shape {leaf.shape}, not {shape} [Op:While]")
            specs[i] = AbstractTensor(shape, leaf.dtype)
    return specs


def _length(name: str, sequences: list[Tensor]) -> int | None:
    """Return the size of the first axis that the tensors share, if it is known."""
    if not sequences or any(x.shape.rank == 0 for x in sequences):
        raise InvalidArgumentError(f"elems must be tensors that have at least one axis [Op:{name}]")
    lengths = {x.shape[0] for x in sequences} - {None}
    if len(lengths) > 1:
        raise InvalidArgumentError(f"elems must agree in their first size, but have {sorted(lengths)} [Op:{name}]")
    return next(iter(lengths), None)


def _over_rows(name: str, step: Flat, initial: list[Any], sequences: list[Tensor], reverse: bool) -> list[Any]:
    """Run `step(states + rows)` for each row. Return the last states, and then its other results stacked."""
    length, count = _length(name, sequences), len(initial)
    if current_tracer() is not None:
        states = States(initial)
        body = states.trace(f"the function of {name}", step, row_specs(sequences))
        limit = shape_of(sequences[0])[0] if length is None else constant(length, "int64")
        outputs = states.seen(emit_loop(name, None, body, limit, states.carried(), sequences, reverse))
        return outputs[:count] + outputs[count + 1 :]
    if length == 0:
        rows: list[AbstractTensor] = []

        def outline(_: list[Tensor]) -> list[Tensor]:
            states = States(initial)
            body = states.trace(f"the function of {name}", step, row_specs(sequences))
            # A state's first value tells the sizes that the trace cannot.
            repeated = dict(zip(body.results, map(abstract_of, states.carried()), strict=False))
            for value in body.results[len(states.specs) :]:
                spec = body.specs[value]
                rows.append(spec if spec.shape.is_fully_defined() else repeated.get(value, spec))
            return []

        trace_body(f"the function of {name}", outline, [])
        return initial + [zeros([0, *(size or 0 for size in spec.shape or ())], spec.dtype) for spec in rows]
    order, state, results = -1 if reverse else 1, initial, []
    for row in list(zip(*map(unstack, sequences), strict=True))[::order]:
        outputs = step([*state, *row])
        state = outputs[:count]
        results.append(outputs[count:])
    return state + [stack(list(column)) for column in zip(*results[::order], strict=True)]


def _scan_from_first(step: Flat, sequences: list[Tensor], reverse: bool) -> list[Tensor]:
    """Scan with the first row as the first state."""
    length, count = _length("Scan", sequences), len(sequences)
    if length:
        first, rest = (-1, slice(None, -1)) if reverse else (0, slice(1, None))
        initial = [x[first] for x in sequences]
        if length == 1:
            return [x[None] for x in initial]
        stacks = _over_rows("Scan", step, initial, [x[rest] for x in sequences], reverse)[count:]
        return [concat([y, x[None]] if reverse else [x[None], y], 0) for x, y in zip(initial, stacks, strict=True)]

    # There may be no first row, so the loop itself tells its first turn from the others.
    def guarded(values: list[Tensor]) -> list[Tensor]:
        is_first, *rest = values
        return [constant(False), *trace_if(is_first, lambda: rest[count:], lambda: step(rest)[:count]) * 2]

    initial = [constant(True), *(zeros(shape_of(x)[1:], x.dtype) for x in sequences)]
    return _over_rows("Scan", guarded, initial, sequences, reverse)[1 + count :]


def scan(
    fn: Callable[[Any, Any], Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    reverse: bool = False,
    name: str | None = None,
) -> Any:
    """Return every value of `state = fn(state, row)`, stacked, for the rows along the first axis of `elems`.

    Both may be nested. Without an `initializer`, the first row is the first state. `reverse` starts at the last row.
    A `TensorArray` in the state is not stacked: the result has its last value.

    >>> ec.scan(lambda total, x: total + x, ec.constant([1, 2, 3])).tolist()
    [1, 3, 6]
    """
    check_callable(fn=fn)
    (elems,) = to_arguments([elems])
    state = elems if initializer is None else _converted(initializer)
    count = len(present(state))
    if not count:
        raise InvalidArgumentError("The state must have a tensor in it [Op:Scan]")

    def step(values: list[Tensor]) -> list[Tensor]:
        result = fn(refill(state, values), refill(elems, values[count:]))
        results = _matched(refill(state, values), result, _FOLD_VALUES, "Scan")
        return results + [x for x in results if not isinstance(x, TensorArray)]

    outputs: list[Any]
    if initializer is None:
        outputs = _scan_from_first(step, present(elems), reverse)
    else:
        results = _over_rows("Scan", step, present(state), present(elems), reverse)
        stacks = iter(results[count:])
        outputs = [x if isinstance(x, TensorArray) else next(stacks) for x in results[:count]]
    return refill(state, outputs if back_prop else _stopped(outputs))


def foldl(
    fn: Callable[[Any, Any], Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    name: str | None = None,
) -> Any:
    """Return the last value of `state = fn(state, row)`, for the rows along the first axis of `elems`.

    Both may be nested. Without an `initializer`, the first row is the first state. Unlike `scan`, it keeps no states.

    >>> ec.foldl(lambda number, digit: 10 * number + digit, ec.constant([1, 2, 3])).item()
    123
    """
    return _fold("Foldl", fn, elems, initializer, back_prop, reverse=False)


def foldr(
    fn: Callable[[Any, Any], Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    name: str | None = None,
) -> Any:
    """Do as `foldl` does, from the last row to the first."""
    return _fold("Foldr", fn, elems, initializer, back_prop, reverse=True)


def _fold(
    name: str, fn: Callable[[Any, Any], Any], elems: Any, initializer: Any, back_prop: bool, reverse: bool
) -> Any:
    check_callable(fn=fn)
    (elems,) = to_arguments([elems])
    sequences = present(elems)
    if _length(name, sequences) == 0 and initializer is None:
        raise InvalidArgumentError(f"A fold over no rows needs an initializer [Op:{name}]")
    if initializer is None:
        state = refill(elems, [x[-1 if reverse else 0] for x in sequences])
        sequences = [x[:-1] if reverse else x[1:] for x in sequences]
    else:
        state = _converted(initializer)
    model, count = state, len(present(state))

    def step(values: list[Tensor]) -> list[Tensor]:
        result = fn(refill(model, values), refill(elems, values[count:]))
        return _matched(refill(model, values), result, _FOLD_VALUES, name)

    if current_tracer() is None:
        rows = list(zip(*map(unstack, sequences), strict=True))
        for row in rows[::-1] if reverse else rows:
            result = fn(state, row[0] if type(elems) is Tensor else refill(elems, row))
            state = result if are_alike(state, result) else refill(state, _matched(state, result, _FOLD_VALUES, name))
    else:
        try:
            state = refill(model, _over_rows(name, step, present(state), sequences, reverse))
        except UnwrittenError:
            require(shape_of(sequences[0])[0] < 1, UNWRITTEN)
    return state if back_prop else refill(state, _stopped(present(state)))


def map_fn(
    fn: Callable[[Any], Any],
    elems: Any,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    name: str | None = None,
    fn_output_signature: Any = None,
) -> Any:
    """Return `fn(row)`, stacked, for the rows along the first axis of `elems`. Both may be nested.

    `fn_output_signature`, or `dtype`, is optional. It gives dtypes or specs that the result must have.

    >>> ec.map_fn(lambda row: row[0] * row[1], ec.constant([[1, 2], [3, 4]])).tolist()
    [2, 12]
    """
    check_callable(fn=fn)
    (elems,) = to_arguments([elems])
    declared = dtype if fn_output_signature is None else fn_output_signature
    model: list[Any] = []  # The structure of the results, once it is known.
    if declared is not None:
        model.append(map_structure(lambda s: s if isinstance(s, TensorSpec) else TensorSpec(None, s), declared))

    def step(values: list[Tensor]) -> list[Tensor]:
        result = fn(refill(elems, values))
        if model:
            return _matched(model[0], result, "The function's results and their signature", "Map")
        model.append(_converted(result))
        if any(isinstance(x, TensorArray) for x in present(model[0])):
            raise _BadTypeError("The function's results are stacked, so none can be a TensorArray [Op:Map]")
        return present(model[0])

    outputs = _over_rows("Map", step, [], present(elems), False)
    return refill(model[0], outputs if back_prop else _stopped(outputs))
