"""Derivatives of functions over nested values, with JAX's signatures.

Each transform differentiates with respect to fresh aliases of its arguments, on a tape or accumulator of its own. So a
tensor that is passed twice, closed over, or watched by an enclosing transform is never mistaken for the argument.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, overload

from eagercy._ext.autodiff.forward import ForwardAccumulator
from eagercy._ext.autodiff.tape import GradientTape
from eagercy._ext.dispatch.exits import all_lost_at
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.value.nest import flatten, flatten_up_to, is_nested, present, refill
from eagercy._ext.value.tensor import Tensor, is_inexact
from eagercy._ops.arithmetic import conj
from eagercy._ops.basic import IDENTITY
from eagercy._transforms.jacobians import sweep_rows
from eagercy.errors import InvalidArgumentError, _BadTypeError

if TYPE_CHECKING:
    from eagercy._transforms.types import Derivative, P

Function = Callable[..., Any]
ArgNums = int | Sequence[int]


class _Tree:
    """The tensors in a nested value. None stands for no tensor, and keeps its place."""

    def __init__(self, value: Any, convert: Callable[[Any], Tensor] = convert_to_tensor) -> None:
        self._structure, self.leaves = value, list(map(convert, present(value)))

    def pack(self, leaves: Sequence[Any]) -> Any:
        return refill(self._structure, leaves)

    @property
    def value(self) -> Any:
        return self.pack(self.leaves)

    def match(self, other: Any, role: str) -> list[Any]:
        """Return the parts of `other` that stand where the tensors do."""
        try:
            parts = flatten_up_to(self._structure, other)
        except ValueError as error:
            raise InvalidArgumentError(f"The {role} must be nested like the values they belong to. {error}") from None
        return [part for leaf, part in zip(flatten(self._structure), parts, strict=True) if leaf is not None]


def _arguments(value: Any, allow_int: bool) -> _Tree:
    tree = _Tree(value, lambda leaf: IDENTITY(convert_to_tensor(leaf)))
    for leaf in tree.leaves:
        if not allow_int and not is_inexact(leaf):
            raise _BadTypeError(f"Cannot differentiate with respect to a value of dtype {leaf.dtype.name}; use a float")
    return tree


def _split(result: Any, has_aux: bool) -> tuple[_Tree, Any]:
    if not has_aux:
        return _Tree(result), None
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise _BadTypeError(f"With has_aux=True the function must return a pair, not {result!r:.80}")
    return _Tree(result[0]), result[1]


def _check_callable(fun: object) -> None:
    if not callable(fun):
        raise TypeError(f"Expected a function to differentiate, not {fun!r:.80}")


def _positions(argnums: ArgNums) -> ArgNums:
    try:
        return tuple(map(operator.index, argnums)) if isinstance(argnums, Sequence) else operator.index(argnums)
    except TypeError:
        raise TypeError(f"argnums must be an int or a sequence of ints, not {argnums!r}") from None


def _check_zero_slope(fun: Function, has_aux: bool, inputs: _Tree, outputs: _Tree, line: str) -> None:
    """Raise unless `fun(inputs.value)` is flat. No gradient reaches its result, but a tracked value left at `line`."""
    from eagercy._transforms.differences import confirms

    def flat(leaves: list[Tensor]) -> list[Tensor]:
        return _split(fun(inputs.pack(leaves)), has_aux)[0].leaves

    if not confirms(flat, inputs.leaves, outputs.leaves, None):
        raise LookupError(
            "The whole gradient is lost: the result changes with the arguments, but only through a tracked value that "
            f"became a Python number or a NumPy array at {line}. Wrap NumPy code in ec.differentiable, use ops, "
            "eagercy's or a custom_op, or cut the path with stop_gradient."
        )


def _call(fun: Function, argnums: ArgNums, args: list[Any], kwargs: Any, chosen: Any) -> Any:
    """Call `fun` with `chosen` as the arguments at `argnums`."""
    if isinstance(argnums, int):
        args[argnums] = chosen
    else:
        for i, value in zip(argnums, chosen, strict=True):
            args[i] = value
    return fun(*args, **kwargs)


def _chosen(argnums: ArgNums, args: list[Any], allow_int: bool) -> _Tree:
    try:
        chosen = args[argnums] if isinstance(argnums, int) else tuple(args[i] for i in argnums)
    except IndexError:
        raise _BadTypeError(f"argnums is {argnums}, but the call has {len(args)} positional arguments") from None
    inputs = _arguments(chosen, allow_int)
    if not isinstance(argnums, int) and len({i % len(args) for i in argnums}) < len(argnums):
        raise InvalidArgumentError(f"argnums names an argument twice: {argnums}")
    return inputs


class _Run:
    """One call of `fun`, recorded with respect to the arguments at `argnums`, which `_positions` has checked."""

    def __init__(
        self, fun: Function, argnums: ArgNums, args: Any, kwargs: Any, has_aux: bool, allow_int: bool, persistent: bool
    ) -> None:
        args = list(args)
        self.inputs = _chosen(argnums, args, allow_int)
        with GradientTape(persistent, watch_accessed_variables=False) as self.tape:
            self.tape.watch(self.inputs.leaves)
            self.outputs, self.aux = _split(_call(fun, argnums, args, kwargs, self.inputs.value), has_aux)
        if line := all_lost_at(self.tape, self.outputs.leaves):
            _check_zero_slope(
                functools.partial(_call, fun, argnums, args, kwargs), has_aux, self.inputs, self.outputs, line
            )

    def gradients(self, seeds: list[Any] | None = None) -> list[Tensor]:
        found = self.tape.gradient(self.outputs.leaves, self.inputs.leaves, seeds, "zero")
        return list(map(convert_to_tensor, found))


def _check_dtypes(inputs: _Tree, outputs: _Tree, holomorphic: bool) -> None:
    if holomorphic:
        if not all(leaf.dtype.is_complex for leaf in inputs.leaves + outputs.leaves):
            raise _BadTypeError("With holomorphic=True the arguments and the results must all be complex")
        return
    for leaf in outputs.leaves:
        if not leaf.dtype.is_floating:
            remedy = "; pass holomorphic=True, or use vjp or jvp" if leaf.dtype.is_complex else ""
            raise _BadTypeError(f"The function must return real floats, not {leaf.dtype.name}{remedy}")


def _named_like(fun: Function) -> Callable[[Function], Function]:
    _check_callable(fun)
    # Not the attributes: those of a traced function or a custom op do not describe its derivative.
    return functools.wraps(fun, updated=())


@overload
def value_and_grad(
    fun: Callable[Concatenate[Any, P], Any], *, holomorphic: bool = False, allow_int: bool = False
) -> Derivative[P, tuple[Tensor, Tensor]]: ...
@overload
def value_and_grad(fun: Function, *, has_aux: bool, holomorphic: bool = False, allow_int: bool = False) -> Function: ...
@overload
def value_and_grad(
    fun: Function, argnums: ArgNums, has_aux: bool = False, holomorphic: bool = False, allow_int: bool = False
) -> Function: ...
def value_and_grad(
    fun: Function, argnums: ArgNums = 0, has_aux: bool = False, holomorphic: bool = False, allow_int: bool = False
) -> Function:
    """Return a function that gives `(value, gradient)`, or `((value, aux), gradient)`. See `grad`.

    >>> value, slopes = ec.value_and_grad(lambda p: p["a"] * p["b"])({"a": 2.0, "b": 5.0})
    >>> value.item(), slopes["a"].item()
    (10.0, 5.0)
    """
    argnums = _positions(argnums)

    @_named_like(fun)
    def evaluate(*args: Any, **kwargs: Any) -> Any:
        run = _Run(fun, argnums, args, kwargs, has_aux, allow_int, persistent=False)
        value = run.outputs.value
        if value is None or is_nested(value):
            raise _BadTypeError(f"A gradient needs one scalar result, not {value!r:.80}; see has_aux and jacobian")
        if value.shape.rank:
            raise _BadTypeError(f"A gradient needs a scalar result, not one of shape {value.shape}; see jacobian")
        _check_dtypes(run.inputs, run.outputs, holomorphic)
        gradients = run.gradients()
        gradient = run.inputs.pack([conj(g) for g in gradients] if holomorphic else gradients)
        return ((value, run.aux) if has_aux else value), gradient

    return evaluate


@overload
def grad(
    fun: Callable[Concatenate[Any, P], Any], *, holomorphic: bool = False, allow_int: bool = False
) -> Derivative[P, Tensor]: ...
@overload
def grad(fun: Function, *, has_aux: bool, holomorphic: bool = False, allow_int: bool = False) -> Function: ...
@overload
def grad(
    fun: Function, argnums: ArgNums, has_aux: bool = False, holomorphic: bool = False, allow_int: bool = False
) -> Function: ...
def grad(
    fun: Function, argnums: ArgNums = 0, has_aux: bool = False, holomorphic: bool = False, allow_int: bool = False
) -> Function:
    """Return a function that gives the gradient of `fun`, which returns a real scalar.

    Args:
        fun: The function. Its arguments may be nested, and each gradient is dense and nested like its argument.
        argnums: The position of the argument to differentiate, or a sequence of them for a tuple of gradients.
        has_aux: `fun` returns `(value, aux)`, and the result is `(gradient, aux)`.
        holomorphic: `fun` is a holomorphic function of complex values, and the result is its complex derivative.
        allow_int: Integer arguments get zeros instead of raising.

    >>> ec.grad(lambda x: x**3)(2.0).item()
    12.0
    >>> da, db = ec.grad(lambda a, b: a * b, argnums=(0, 1))(2.0, 5.0)
    >>> da.item(), db.item()
    (5.0, 2.0)
    """
    both = value_and_grad(fun, argnums, has_aux, holomorphic, allow_int)

    @_named_like(fun)
    def evaluate(*args: Any, **kwargs: Any) -> Any:
        value, gradient = both(*args, **kwargs)
        return (gradient, value[1]) if has_aux else gradient

    return evaluate


def vjp(fun: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Return `(fun(*primals), pullback)`, and `aux` as a third item with `has_aux`.

    `pullback(cotangents)` takes a value nested like the result, and returns a tuple with a gradient for each primal.
    It can be called many times.

    >>> value, pullback = ec.vjp(ec.square, ec.constant([1.0, 2.0]))
    >>> pullback(ec.constant([1.0, 10.0]))[0].tolist()
    [2.0, 40.0]
    """
    _check_callable(fun)
    run = _Run(fun, range(len(primals)), primals, {}, has_aux, allow_int=True, persistent=True)

    def pullback(cotangents: Any) -> Any:
        seeds = run.outputs.match(cotangents, "cotangents")
        if any(seed is None and is_inexact(y) for seed, y in zip(seeds, run.outputs.leaves, strict=True)):
            raise _BadTypeError("A cotangent is None; give zeros for a result that should not count")
        return run.inputs.pack(run.gradients(seeds))

    return (run.outputs.value, pullback, run.aux) if has_aux else (run.outputs.value, pullback)


def jvp(fun: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False) -> tuple[Any, ...]:
    """Return `fun(*primals)` and its derivative along `tangents`, by forward mode, then `aux` with `has_aux`.

    >>> value, tangent = ec.jvp(lambda x, y: x * y, (2.0, 5.0), (1.0, 0.0))
    >>> value.item(), tangent.item()
    (10.0, 5.0)
    """
    _check_callable(fun)
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise _BadTypeError("The primals and the tangents must each be a tuple or list, with one item per argument")
    inputs = _arguments(primals, allow_int=False)
    with ForwardAccumulator(inputs.leaves, inputs.match(tangents, "tangents")) as accumulator:
        outputs, aux = _split(fun(*inputs.value), has_aux)
    if line := all_lost_at(accumulator, outputs.leaves):
        _check_zero_slope(lambda values: fun(*values), has_aux, inputs, outputs, line)
    results = outputs.value, outputs.pack(accumulator.jvp(outputs.leaves, "zero"))
    return (*results, aux) if has_aux else results


def _jacobian(
    fun: Function, argnums: ArgNums, has_aux: bool, holomorphic: bool, allow_int: bool, reverse: bool
) -> Function:
    argnums = _positions(argnums)

    @_named_like(fun)
    def evaluate(*args: Any, **kwargs: Any) -> Any:
        run = _Run(fun, argnums, args, kwargs, has_aux, allow_int, persistent=True)
        _check_dtypes(run.inputs, run.outputs, holomorphic)
        rows = [sweep_rows(run.tape, y, run.inputs.leaves, "zero", reverse=reverse) for y in run.outputs.leaves]
        run.tape.reset()
        blocks = run.outputs.pack([run.inputs.pack(list(map(conj, row)) if holomorphic else row) for row in rows])
        return (blocks, run.aux) if has_aux else blocks

    return evaluate


def jacobian(
    fun: Function, argnums: ArgNums = 0, has_aux: bool = False, holomorphic: bool = False, allow_int: bool = False
) -> Function:
    """Return a function that gives the Jacobian of `fun`, by the cheaper mode. The arguments are those of `grad`.

    The Jacobian is nested like the result, and within that like the argument. Each block has the shape of its result
    followed by the shape of its argument. `fun` is called once, and a user's rule keeps the mode reverse.

    >>> ec.jacobian(lambda p: p * p[0])(ec.constant([2.0, 3.0])).tolist()
    [[4.0, 0.0], [3.0, 2.0]]
    """
    return _jacobian(fun, argnums, has_aux, holomorphic, allow_int, reverse=False)


def jacrev(
    fun: Function, argnums: ArgNums = 0, has_aux: bool = False, holomorphic: bool = False, allow_int: bool = False
) -> Function:
    """Return a function that gives the `jacobian` of `fun` by reverse mode, a batch of rows at a time.

    >>> ec.jacrev(lambda p: p * p)(ec.constant([2.0, 3.0])).tolist()
    [[4.0, 0.0], [0.0, 6.0]]
    """
    return _jacobian(fun, argnums, has_aux, holomorphic, allow_int, reverse=True)


def jacfwd(fun: Function, argnums: ArgNums = 0, has_aux: bool = False, holomorphic: bool = False) -> Function:
    """Return a function that gives the `jacobian` of `fun` by forward mode, with all its columns in one batch.

    >>> ec.jacfwd(lambda t: t * t * ec.constant([1.0, 2.0]))(3.0).tolist()
    [6.0, 12.0]
    """
    argnums = _positions(argnums)

    @_named_like(fun)
    def evaluate(*args: Any, **kwargs: Any) -> Any:
        from eagercy._transforms.batching.basis import over_columns

        inputs, found = _chosen(argnums, list(args), allow_int=False), []
        if not holomorphic and any(x.dtype.is_complex for x in inputs.leaves):
            raise _BadTypeError("jacfwd takes real arguments; pass holomorphic=True, or use jacrev or jvp")

        def push(tangents: list[Tensor]) -> list[Tensor]:
            of_chosen = functools.partial(_call, fun, argnums, list(args), kwargs)
            value, tangent, *aux = jvp(of_chosen, [inputs.value], [inputs.pack(tangents)], has_aux)
            found.extend([_Tree(value), *aux])
            if holomorphic or not all(map(is_inexact, found[0].leaves)):
                _check_dtypes(inputs, found[0], holomorphic)
            return present(tangent)

        rows = over_columns(push, inputs.leaves)
        blocks = found[0].pack([inputs.pack(row) for row in rows])
        return (blocks, found[1]) if has_aux else blocks

    return evaluate


def hessian(fun: Function, argnums: ArgNums = 0, has_aux: bool = False, holomorphic: bool = False) -> Function:
    """Return a function that gives the Hessian of `fun`: the Jacobian of its Jacobian.

    >>> ec.hessian(lambda p: p[0] ** 2 * p[1])(ec.constant([1.0, 3.0])).tolist()
    [[6.0, 2.0], [2.0, 0.0]]
    """
    return jacobian(jacobian(fun, argnums, has_aux, holomorphic), argnums, has_aux, holomorphic)
