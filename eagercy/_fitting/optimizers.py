"""Gradient descent, with momentum and as Adam. The formulas and defaults are those of Keras."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from eagercy._base.locks import DeadlockFreeLock
from eagercy._base.typing import Operand
from eagercy._ext.dispatch.handler import wait_for_stateful_ops
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.dispatch.sparse import SlicesBase
from eagercy._ext.dispatch.thread import Suspension
from eagercy._ext.value.nest import flatten, flatten_up_to
from eagercy._ext.value.tensor import Tensor, host_array
from eagercy._fitting.module import Module
from eagercy._ops.basic import cast, zeros
from eagercy._ops.gather import gather
from eagercy._ops.indexed_slices import IndexedSlices
from eagercy._ops.segments import unsorted_segment_sum
from eagercy._ops.shaping import size
from eagercy._ops.sorting import unique
from eagercy._ops.updates import ADAM_STEP, MOMENTUM_STEP, SGD_STEP
from eagercy._ops.variables import Variable
from eagercy.errors import InvalidArgumentError

_building = DeadlockFreeLock()  # Threads that share an optimizer must not give two variables one place.


class Optimizer(Module):
    """What the optimizers share. Their state is variables, so they can be saved and used in traced functions."""

    _slot_names: tuple[str, ...] = ()
    _touches_rows_only = False

    def __init__(self, learning_rate: Any, name: str | None) -> None:
        super().__init__(name)
        self._schedule = learning_rate if callable(learning_rate) else None
        self._rate = learning_rate if isinstance(learning_rate, Variable) else None
        if self._schedule is None and self._rate is None:
            self._rate = Variable(cast(learning_rate, "float64"), trainable=False, name="learning_rate")
        self._iterations = Variable(0, trainable=False, name="iterations", dtype="int64")
        # Pickles fix the names of these attributes.
        self._slots: list[dict[str, Variable]] = []
        self._variables: list[Variable | None] = []  # Whose each entry of `_slots` is. None if that is not known yet.
        self._places: dict[int, int] = {}  # Each variable's index, by its id.
        self._unclaimed: dict[int, int | None] = {}  # By index: a loaded entry's `fingerprint` of its variable.

    @property
    def iterations(self) -> Variable:
        """The number of steps taken."""
        return self._iterations

    @property
    def learning_rate(self) -> Any:
        """The variable that holds the rate, which can be assigned to, or a schedule's present value."""
        return self._rate if self._schedule is None else self._schedule(self._iterations.read_value())

    @learning_rate.setter
    def learning_rate(self, value: Operand) -> None:
        if self._rate is None:
            raise TypeError("The learning rate follows a schedule, and cannot be set")
        self._rate.assign(value)

    def build(self, variables: Any) -> None:
        """Make the state for these variables now, rather than at their first step."""
        new: dict[int, Variable] = {}
        for variable in flatten(variables):
            if not isinstance(variable, Variable) or not variable.dtype.is_floating:
                raise TypeError(f"An optimizer updates floating-point variables, not {variable!r:.100}")
            if id(variable) not in self._places:
                new[id(variable)] = variable
        if new:
            with _building.held():
                if missing := [variable for key, variable in new.items() if key not in self._places]:
                    self._add(missing)

    def _add(self, new: list[Variable]) -> None:
        indices, unclaimed = match_slots(new, self._unclaimed, fingerprint, bool(self._places))
        places = list(zip(new, indices, strict=True))
        for variable, index in places:
            for slot in () if index is None else self._slots[index].values():
                if slot.shape != variable.shape or slot.dtype != _slot_dtype(variable):
                    raise InvalidArgumentError(
                        f"The loaded state for variable {index} has shape {slot.shape} and dtype {slot.dtype.name}, "
                        f"which does not suit {variable.name} of shape {variable.shape} and dtype {variable.dtype.name}"
                    )
        for variable, index in places:
            if index is None:
                index = len(self._slots)
                self._slots.append(self._new_slots(variable))
                self._variables.append(None)
            self._places[id(variable)], self._variables[index] = index, variable
        self._unclaimed = unclaimed

    def _new_slots(self, variable: Variable) -> dict[str, Variable]:
        dtype = _slot_dtype(variable)
        return {name: Variable(zeros(variable.shape, dtype), trainable=False, name=name) for name in self._slot_names}

    def _set_slots(
        self, slots: list[dict[str, Variable]], variables: list[Variable | None], fingerprints: dict[int, int | None]
    ) -> None:
        self._slots, self._variables = slots, variables
        self._places = {id(variable): index for index, variable in enumerate(variables) if variable is not None}
        self._unclaimed = {i: fingerprints.get(i) for i, variable in enumerate(variables) if variable is None}

    def apply(self, grads: Any, trainable_variables: Any) -> None:
        """Take one step. The gradients are nested like the variables."""
        self.apply_gradients(zip(flatten_up_to(trainable_variables, grads), flatten(trainable_variables), strict=True))

    def apply_gradients(self, grads_and_vars: Iterable[tuple[Any, Variable]]) -> None:
        """Take one step from `(gradient, variable)` pairs. A gradient may be `IndexedSlices`, or None to skip it."""
        pairs = list(grads_and_vars)
        with Suspension(recording=True):
            self.build([variable for _, variable in pairs])
            if len({id(variable) for _, variable in pairs}) != len(pairs):
                raise ValueError("A variable is given twice; give it once, with the sum of its gradients")
            pairs = [(_checked(grad, variable), variable) for grad, variable in pairs if grad is not None]
            if not pairs:
                raise ValueError("No variable has a gradient; tape.explain(target, source) says why")
            rate = cast(self.learning_rate, "float64")
            if rate.shape.rank:
                raise InvalidArgumentError(f"The learning rate must be a scalar, not of shape {rate.shape}")
            count = cast(self._iterations + 1, "float64")
            # Everything is computed before anything changes, so a bad gradient leaves no step half taken.
            changes = [change for pair in pairs for change in self._changes(*pair, rate, count)]
            for variable, value, rows in changes:
                if rows is None:
                    variable.assign(value)
                else:
                    variable.scatter_update(IndexedSlices(value, rows))
            for _, variable in pairs:
                if variable.constraint is not None:
                    variable.assign(variable.constraint(variable._snapshot()))
            self._iterations.assign_add(1)

    def _changes(
        self, grad: Any, variable: Variable, rate: Tensor, count: Tensor
    ) -> list[tuple[Variable, Tensor, Any]]:
        """Return the new value of a variable and of each of its slots, and the rows that it is for, or None for all."""
        state = [variable, *self._slots[self._places[id(variable)]].values()]
        values, rows = [each._snapshot() for each in state], None
        if isinstance(grad, SlicesBase) and self._touches_rows_only:
            rows, segment_ids = unique(grad.indices)
            grad = unsorted_segment_sum(grad.values, segment_ids, size(rows))
            values = [gather(value, rows) for value in values]
        results = self._step(values, convert_to_tensor(grad), rate, count)
        return [(each, cast(value, each.dtype), rows) for each, value in zip(state, results, strict=True)]

    def _step(self, values: list[Tensor], grad: Tensor, rate: Tensor, count: Tensor) -> Sequence[Tensor]:
        raise NotImplementedError

    def _searched_attributes(self) -> dict[str, Any]:
        return {"iterations": self._iterations, "learning_rate": self._rate, "slots": self._slots}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # The first release's list of variables ends before the entries that are unclaimed.
        variables = self._variables + [None] * (len(self._slots) - len(self._variables))
        self._set_slots(self._slots, variables, state.get("_unclaimed", {}))


def _slot_dtype(variable: Variable) -> str:
    # Sums of squares underflow in 16 bits.
    return "float64" if variable.dtype == "float64" else "float32"


def fingerprint(value: Variable | Tensor) -> int | None:
    """Return a checksum by which a restored variable is known again, or None if it has a value per device."""
    wait_for_stateful_ops()
    with Suspension(handling=True):
        try:
            array = host_array(value._snapshot() if isinstance(value, Variable) else value)
        except InvalidArgumentError:
            return None
    return zlib.crc32(array.reshape(-1).view("uint8").data)


def group_by_fingerprint(unclaimed: dict[int, int | None]) -> dict[int | None, list[int]]:
    """Return the indices of the entries that have each fingerprint, last first."""
    groups: dict[int | None, list[int]] = {}
    for index, saved in reversed(unclaimed.items()):
        if saved is not None:
            groups.setdefault(saved, []).append(index)
    return groups


def match_slots(
    variables: list[Variable],
    unclaimed: dict[int, int | None],
    fingerprint_of: Callable[[Variable], int | None],
    any_claimed: bool,
) -> tuple[list[int | None], dict[int, int | None]]:
    """Return each variable's entry among the unclaimed, if it has one, and the entries that are left.

    Once one variable is known again, the model has been restored, and a variable that is not known is new. Otherwise
    entries go by order, from then on.
    """
    if by_fingerprint := group_by_fingerprint(unclaimed):
        # A variable may have changed between its restoring and its first step.
        candidates = (
            by_fingerprint.get(fingerprint_of(variable)) or by_fingerprint.get(variable._restored_as)
            for variable in variables
        )
        found = [indices.pop() if indices else None for indices in candidates]
        taken = set(found)
        if any_claimed or taken != {None}:
            return found, {index: saved for index, saved in unclaimed.items() if index not in taken}
    left = iter(unclaimed)
    return [next(left, None) for _ in variables], dict.fromkeys(left)


def _checked(grad: Any, variable: Variable) -> Any:
    sparse = isinstance(grad, SlicesBase)
    values = grad.values if sparse else convert_to_tensor(grad, dtype_hint=variable.dtype)
    wanted = (None, *variable.shape[1:]) if sparse else variable.shape
    if values.dtype != variable.dtype or not values.shape.is_compatible_with(wanted):
        raise InvalidArgumentError(
            f"A gradient of shape {values.shape} and dtype {values.dtype.name} does not suit {variable.name} of shape "
            f"{variable.shape} and dtype {variable.dtype.name}"
        )
    return IndexedSlices(values, grad.indices, convert_to_tensor(variable.shape, "int64")) if sparse else values


def _fraction(name: str, value: float) -> float:
    if not 0 <= value < 1:
        raise ValueError(f"{name} must be at least 0 and below 1, not {value}")
    return float(value)


class SGD(Optimizer):
    """Gradient descent. Without momentum, a sparse gradient costs only as much as its rows.

    `learning_rate` is a number, a variable, or a schedule: a function of the number of steps taken.

    >>> w = ec.Variable(1.0)
    >>> ec.optimizers.SGD(learning_rate=0.25).apply([ec.constant(2.0)], [w])
    >>> w.item()
    0.5
    """

    def __init__(
        self, learning_rate: Any = 0.01, momentum: float = 0.0, nesterov: bool = False, name: str | None = None
    ) -> None:
        super().__init__(learning_rate, name)
        self._momentum, self._nesterov = _fraction("momentum", momentum), bool(nesterov)
        self._slot_names = ("velocity",) if momentum else ()
        self._touches_rows_only = not momentum

    def _step(self, values: list[Tensor], grad: Tensor, rate: Tensor, count: Tensor) -> Sequence[Tensor]:
        if not self._momentum:
            return [SGD_STEP(*values, grad, rate)]
        return list(MOMENTUM_STEP(*values, grad, rate, momentum=self._momentum, nesterov=self._nesterov))


class Adam(Optimizer):
    """Adam. `learning_rate` is as for `SGD`.

    A sparse gradient gives the same step as its dense form. With `lazy`, it updates only its own rows, at a cost in
    proportion to them, and the other rows' averages do not decay.

    >>> w = ec.Variable(1.0)
    >>> ec.optimizers.Adam(learning_rate=0.1).apply([ec.constant(50.0)], [w])
    >>> round(w.item(), 3)
    0.9
    """

    _slot_names = ("mean", "square")

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        name: str | None = None,
        *,
        lazy: bool = False,
    ) -> None:
        super().__init__(learning_rate, name)
        if not epsilon >= 0:
            raise ValueError(f"epsilon cannot be negative, but is {epsilon}")
        self._attrs = {"beta_1": _fraction("beta_1", beta_1), "beta_2": _fraction("beta_2", beta_2), "epsilon": epsilon}
        self._touches_rows_only = lazy

    def _step(self, values: list[Tensor], grad: Tensor, rate: Tensor, count: Tensor) -> Sequence[Tensor]:
        return list(ADAM_STEP(*values, grad, rate, count, **self._attrs))
