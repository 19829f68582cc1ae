"""`cond`, `while_loop`, `scan` and `map_fn`. Eagerly they run their callables; in a trace each becomes one node."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from eagercy._base.shape import TensorShape
from eagercy._base.typing import Operand
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.foreign.py_func import to_arguments
from eagercy._ext.program.control_flow import Branch, Loop, Scan, is_true
from eagercy._ext.program.interpreter import Action, Call, Replay
from eagercy._ext.value.nest import flatten, flatten_up_to, map_structure, pack_sequence_as, present, refill
from eagercy._ext.value.spec import TensorSpec
from eagercy._ext.value.tensor import Tensor, proxy_of
from eagercy._function.regions import Region
from eagercy._function.tracer import trace
from eagercy._graph.inference import AbstractTensor, Symbol
from eagercy._graph.tracer import current_tracer
from eagercy._ops.basic import cast, stop_gradient, zeros
from eagercy.errors import InvalidArgumentError, _BadTypeError

Flat = Callable[[list[Tensor]], list[Tensor]]
_LOOP_VALUES = "loop_vars and the body's results"


def _check_callable(**functions: object) -> None:
    for name, function in functions.items():
        if not callable(function):
            raise TypeError(f"{name} must be callable, not {function!r:.80}")


def _converted(structure: Any) -> Any:
    return map_structure(lambda leaf: None if leaf is None else convert_to_tensor(leaf), structure)


def _leaves(model: Any, structure: Any, what: str, op: str) -> list[Any]:
    try:
        return flatten_up_to(model, structure)
    except ValueError as error:
        raise InvalidArgumentError(f"{what} must be nested alike. {error} [Op:{op}]") from None


def _matched(model: Any, structure: Any, what: str, op: str) -> list[Tensor]:
    """Return the tensors of a structure that must be nested like `model`, and have its dtypes."""
    pairs = list(zip(flatten(model), _leaves(model, structure, what, op), strict=True))
    if any((like is None) != (leaf is None) for like, leaf in pairs):
        raise InvalidArgumentError(f"{what} must have None in the same places [Op:{op}]")
    tensors = [convert_to_tensor(leaf, dtype_hint=like.dtype) for like, leaf in pairs if like is not None]
    for i, (like, tensor) in enumerate(zip(present(model), tensors, strict=True)):
        if like.dtype != tensor.dtype:
            raise _BadTypeError(
                f"{what} must have the same dtypes, but tensor {i} is {like.dtype.name} and then {tensor.dtype.name} "
                f"[Op:{op}]"
            )
    return tensors


def _either(first: TensorSpec, second: TensorSpec) -> AbstractTensor:
    """Return what is known of a tensor that may be either."""
    a, b = first.shape, second.shape
    same_rank = a.rank is not None and a.rank == b.rank
    return AbstractTensor(
        [m if m == n else None for m, n in zip(a, b, strict=True)] if same_rank else None, first.dtype
    )


def _results(body: Replay) -> list[AbstractTensor]:
    return [body.graph.specs[i] for i in body.graph.results]


def _trace_carrying(
    name: str, step: Flat, carried: list[AbstractTensor], rest: list[AbstractTensor]
) -> tuple[Replay, list[AbstractTensor]]:
    """Trace a step whose results are its next first inputs. A size that it changes becomes unknown."""
    while True:
        body = trace(name, step, carried + rest).finish()
        relaxed = list(map(_either, carried, _results(body)))
        if relaxed == carried:
            return body, carried
        carried = relaxed


def _emit(
    name: str, action: Action, inputs: list[Tensor], specs: list[AbstractTensor], **bodies: Replay
) -> list[Tensor]:
    captures = [tensor for body in bodies.values() for tensor in body.graph.captures.values()]
    tracer = current_tracer()
    assert tracer is not None
    return Region(name, action, specs, bodies).emit(tracer, inputs + captures)


def cond(
    pred: Operand,
    true_fn: Callable[[], Any] | None = None,
    false_fn: Callable[[], Any] | None = None,
    name: str | None = None,
) -> Any:
    """Return `true_fn()` if the scalar `pred` is true, and else `false_fn()`. Only that branch's ops run.

    In a traced function both are traced, and their results must be nested alike and have the same dtypes.
    """
    if not callable(true_fn) or not callable(false_fn):
        raise TypeError(f"true_fn and false_fn must be callable, not {true_fn!r:.80} and {false_fn!r:.80}")
    predicate = convert_to_tensor(pred)
    if not isinstance(proxy_of(predicate), Symbol):
        return true_fn() if is_true(predicate, "If") else false_fn()
    if current_tracer() is None:
        predicate.numpy()  # It has escaped its trace, and says so.
    structure = None

    def first(_: list[Tensor]) -> list[Tensor]:
        nonlocal structure
        structure = _converted(true_fn())
        return present(structure)

    on_true = trace("the true branch", first, []).finish()
    on_false = trace("the false branch", lambda _: _matched(structure, false_fn(), "The branches", "If"), []).finish()
    action = Branch(on_true, on_false, len(on_true.graph.captures))
    specs = list(map(_either, _results(on_true), _results(on_false)))
    return refill(structure, _emit("If", action, [predicate], specs, then_branch=on_true, else_branch=on_false))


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
    """
    _check_callable(cond=cond, body=body)
    if not isinstance(loop_vars, list | tuple) or not loop_vars:
        raise _BadTypeError(f"loop_vars must be a list or tuple that is not empty, not {loop_vars!r:.80}")
    limit = None if maximum_iterations is None else convert_to_tensor(maximum_iterations)
    if limit is not None and (not limit.dtype.is_integer or limit.shape.rank not in (0, None)):
        raise _BadTypeError(f"maximum_iterations must be an integer scalar, not {maximum_iterations!r:.80}")
    if current_tracer() is None:
        result = _eager_loop(cond, body, loop_vars, limit)
    else:
        result = _traced_loop(cond, body, _converted(loop_vars), shape_invariants, limit)
    return result if back_prop else refill(result, list(map(stop_gradient, present(result))))


def _eager_loop(cond: Callable[..., Any], body: Callable[..., Any], loop_vars: Any, limit: Tensor | None) -> Any:
    values, bare = loop_vars, False
    for _ in itertools.count() if limit is None else range(int(limit)):
        if not is_true(convert_to_tensor(cond(*values)), "While"):
            break
        result = body(*values)
        bare = len(loop_vars) == 1 and not isinstance(result, list | tuple)
        values = pack_sequence_as(loop_vars, _leaves(loop_vars, [result] if bare else result, _LOOP_VALUES, "While"))
    # TensorFlow's eager loop, unlike its traced one, hands back a lone result as the body gave it.
    return _converted(values[0] if bare else values)


def _traced_loop(
    cond: Callable[..., Any], body: Callable[..., Any], structure: Any, invariants: Any, limit: Tensor | None
) -> Any:
    count = len(present(structure))
    inputs = present([structure, limit])  # The limit counts down beside the loop's own variables.

    def test(values: list[Tensor]) -> list[Tensor]:
        predicate = convert_to_tensor(cond(*refill(structure, values)))
        return [predicate if limit is None else cast(predicate, "bool") & (values[count] > 0)]

    def step(values: list[Tensor]) -> list[Tensor]:
        result = body(*refill(structure, values))
        bare = len(structure) == 1 and not isinstance(result, list | tuple)
        results = _matched(structure, [result] if bare else result, _LOOP_VALUES, "While")
        return results + [left - 1 for left in values[count:]]

    specs = [AbstractTensor(x.shape, x.dtype) for x in inputs]
    for i, shape in enumerate(() if invariants is None else _invariants(structure, invariants)):
        if not shape.is_compatible_with(specs[i].shape):
            raise InvalidArgumentError(f"Loop variable {i} has shape {specs[i].shape}, not {shape} [Op:While]")
        specs[i] = _either(specs[i], AbstractTensor(shape, specs[i].dtype))
    repeated, specs = _trace_carrying("the loop's body", step, specs, [])
    tested = trace("the loop's condition", test, specs).finish()
    action = Loop(tested, repeated, len(inputs), len(tested.graph.captures))
    return refill(structure, _emit("While", action, inputs, specs, cond=tested, body=repeated))


def _invariants(structure: Any, invariants: Any) -> list[TensorShape]:
    pairs = zip(flatten(structure), flatten_up_to(structure, invariants), strict=True)
    return [TensorShape(s.shape if isinstance(s, TensorSpec) else s) for leaf, s in pairs if leaf is not None]


def _over_rows(name: str, step: Flat, sequences: list[Tensor], initial: list[Tensor] | None, reverse: bool) -> Any:
    """Stack the results of `step` for each row. They are carried to the next step, unless `initial` is None."""
    if not sequences or any(x.shape.rank == 0 for x in sequences):
        raise InvalidArgumentError(f"elems must be tensors that have at least one axis [Op:{name}]")
    lengths = {x.shape[0] for x in sequences} - {None}
    if len(lengths) > 1:
        raise InvalidArgumentError(f"elems must agree in their first size, but have {sorted(lengths)} [Op:{name}]")
    length, carries, initial = next(iter(lengths), None), initial is not None, initial or []

    def traced() -> tuple[Replay, list[AbstractTensor]]:
        rows = [AbstractTensor(x.shape[1:], x.dtype) for x in sequences]
        carried = [AbstractTensor(x.shape, x.dtype) for x in initial] or (rows if carries else [])
        body, carried = _trace_carrying(f"the function of {name}", step, carried, rows)
        return body, carried if carries and not initial else _results(body)

    if current_tracer() is None:
        action = Scan(Call(step), len(initial), len(sequences), carries, reverse, lambda: _empty(traced()[1]))
        return action(initial + sequences)
    body, results = traced()
    action = Scan(body, len(initial), len(sequences), carries, reverse, lambda: _empty(results))
    specs = [AbstractTensor(TensorShape([length]) + known.shape, known.dtype) for known in results]
    return _emit(name, action, initial + sequences, specs, body=body)


def _empty(rows: list[AbstractTensor]) -> list[Tensor]:
    return [zeros([0, *(size or 0 for size in known.shape or ())], known.dtype) for known in rows]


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
    """
    _check_callable(fn=fn)
    (elems,) = to_arguments([elems])
    state = elems if initializer is None else _converted(initializer)
    count = len(present(state))
    if not count:
        raise InvalidArgumentError("The state must have a tensor in it [Op:Scan]")

    def step(values: list[Tensor]) -> list[Tensor]:
        result = fn(refill(state, values), refill(elems, values[count:]))
        return _matched(state, result, "The state and the function's result", "Scan")

    outputs = _over_rows("Scan", step, present(elems), [] if initializer is None else present(state), reverse)
    return refill(state, outputs if back_prop else list(map(stop_gradient, outputs)))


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
    """
    _check_callable(fn=fn)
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
        return present(model[0])

    outputs = _over_rows("Map", step, present(elems), None, False)
    return refill(model[0], outputs if back_prop else list(map(stop_gradient, outputs)))
