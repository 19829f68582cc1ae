"""How the values that a place may hold after a branch, or on any turn of a loop, become tensors and come back.

A *layout* is a tree of `Fixed`, `Slot` and `Group`, which is found from some *cases*: each a value, and a function that
reads a place as it was then.
"""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from eagercy._base.calls import NUMBERS
from eagercy._control.tensor_array import TensorArray
from eagercy._ext.array.ndarray import (
    Array,
    is_constant,
    is_python_number,
    memory_order,
    ndarray,
    new_array,
    python_number,
    set_memory_order,
    to_assigned,
    wrap,
)
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.dispatch.thread import Suspension
from eagercy._ext.dispatch.weak import is_weak
from eagercy._ext.value.tensor import Tensor, TensorLike, VariableBase
from eagercy._ops.basic import NARROW, cast, constant, zeros
from eagercy._rewrite import integers
from eagercy._rewrite.aliases import is_stale, link_containers
from eagercy._rewrite.journal import UNSET, Attribute, Contents, Item, Last, Place, Variable, new, refuse

Reader: TypeAlias = Callable[[Place], Any]
Case: TypeAlias = tuple[Any, Reader]
_MAX_DEPTH = 20
_ZEROS = {"b": False, "i": 0, "f": 0.0, "c": 0j}


@dataclasses.dataclass(eq=False)
class Fixed:
    """The same value in every case."""

    value: Any

    def __eq__(self, other: Any) -> bool:
        return type(other) is Fixed and _is_same(self.value, other.value)


@dataclasses.dataclass
class Slot:
    """One tensor, which stands for a "number" of Python's, a "scalar", an "array", a "tensor" or a "tensor array"."""

    kind: str
    dtype: Any
    shape: tuple[int | None, ...] | None
    order: tuple[int, ...] | None = None  # An array's axes in NumPy's memory, which decide whether a reshape is a view.


@dataclasses.dataclass
class Group:
    """A container or an object like `model`, with a layout for each part."""

    model: Any = dataclasses.field(compare=False)
    parts: dict[Any, Layout]


Layout: TypeAlias = Fixed | Slot | Group


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and type(a) in (*NUMBERS, str, bytes, range) and repr(a) == repr(b))


def _kind(value: Any, numpy: bool) -> str | None:
    if type(value) in NUMBERS or is_python_number(value) or is_weak(value) or integers.is_traced_int(value):
        return "number"
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc":
        return "tensor" if not numpy else "array" if isinstance(value, np.ndarray) else "scalar"
    if isinstance(value, Array):
        return "array" if type(value) is ndarray else "scalar"
    return "tensor" if isinstance(value, TensorLike) else "tensor array" if isinstance(value, TensorArray) else None


def _dtype(value: Any) -> Any:
    if type(value) in NUMBERS:
        return np.dtype(type(value))
    return np.dtype(value.dtype.as_numpy_dtype) if isinstance(value, TensorLike) else value.dtype


def _shape(value: Any) -> Any:
    shape = getattr(value, "shape", ())
    return None if getattr(shape, "rank", 0) is None else tuple(shape)


def _slot(values: list[Any], kinds: list[Any], what: object, numpy: bool) -> Slot:
    if "tensor array" in kinds:
        if len(set(kinds)) > 1:
            refuse(f"{what} is a TensorArray in only some cases")
        return Slot("tensor array", values[-1].dtype, None)
    kind = next(each for each in ("tensor", "array", "scalar", "number") if each in kinds)
    strong = [_dtype(x) for x, each in zip(values, kinds, strict=True) if each != "number"]
    weak = [_ZEROS[_dtype(x).kind] for x, each in zip(values, kinds, strict=True) if each == "number"]
    dtype = strong[0] if len(set(strong)) == 1 and not weak else np.result_type(*strong, *weak)
    if kind == "tensor" and set(strong) != {dtype}:
        refuse(f"{what} must keep its dtype, and is {' or '.join(sorted({str(_dtype(x)) for x in values}))}")
    if kind == "number" and not numpy:
        dtype = np.dtype("int32") if dtype.kind == "i" else dtype
    shapes = list(dict.fromkeys(map(_shape, values)))
    if len(shapes) > 1 and (kind != "tensor" or "number" in kinds):
        refuse(f"{what} must keep its shape, and has {shapes[0]} or {shapes[1]}")
    orders = set(map(memory_order, values)) if kind == "array" else set()
    return Slot(kind, dtype, shapes[-1] if len(shapes) == 1 else None, orders.pop() if len(orders) == 1 else None)


def _parts(value: Any) -> dict[Any, Place] | None:
    """Return the places in a container, or in an object of a class that is written in Python."""
    if isinstance(value, list | tuple | dict):
        return {key: Item(value, key) for key in (value if isinstance(value, dict) else range(len(value)))}
    if type(value).__new__ is not object.__new__ or isinstance(value, Iterator):  # type: ignore[comparison-overlap]
        return None
    names = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
    return {name: Attribute(value, name) for name in [*names, *getattr(value, "__dict__", ())]} or None


def layout_of(place: Place | str, cases: Sequence[Case], numpy: bool) -> Layout:
    """Return the layout that fits every case. A variable that is unset in some has zeros there."""
    if stale := [value for value, _ in cases if is_stale(value)]:
        return Fixed(stale[0])
    if type(place) is Contents and not all(value is cases[0][0] for value, _ in cases):
        return Slot("tensor", _dtype(cases[0][0]), _shape(cases[0][0]))
    present = [case for case in cases if case[0] is not UNSET]
    if present and len(present) < len(cases) and not isinstance(place, Variable | Last | str):
        refuse(f"{place} is set in only some cases. Give it a value beforehand")
    return _layout(place, present, numpy, len(present) < len(cases), 0) if present else Fixed(UNSET)


def _layout(what: object, cases: Sequence[Case], numpy: bool, is_partial: bool, depth: int) -> Layout:
    values = [value for value, _ in cases]
    kinds, parts = [_kind(value, numpy) for value in values], list(map(_parts, values))
    # A value from only some cases may belong to their graphs.
    can_stay = not is_partial or isinstance(values[0], (*NUMBERS, VariableBase)) or not (kinds[0] or parts[0])
    if can_stay and all(_is_same(value, values[0]) for value in values):
        return Fixed(values[0])
    if all(kinds):
        return _slot(values, kinds, what, numpy)
    first = parts[0]
    if first is None or depth > _MAX_DEPTH or any(type(value) is not type(values[0]) for value in values):
        other = next((value for value in values if not _is_same(value, values[0])), values[0])
        refuse(f"{what} is {values[0]!r:.60} or {other!r:.60}, and only numbers and arrays can differ between runs")
    if any(each is None or list(each) != list(first) for each in parts):
        refuse(f"{what} is a {type(values[0]).__name__} whose length or keys differ between runs")
    inner = {key: [(read(own[key]), read) for own, (_, read) in zip(parts, cases, strict=True)] for key in first}  # type: ignore[index]
    return Group(values[0], {key: _layout(what, each, numpy, is_partial, depth + 1) for key, each in inner.items()})


def leaves(layout: Layout, value: Any, read: Reader) -> list[tuple[Slot, Any]]:
    """Return each slot with the value that it has in one case."""
    if isinstance(layout, Group):
        own = {} if value is UNSET else _parts(value) or {}
        found = [leaves(part, read(own[key]) if own else UNSET, read) for key, part in layout.parts.items()]
        return [leaf for part in found for leaf in part]
    return [(layout, value)] if isinstance(layout, Slot) else []


def to_tensor(slot: Slot, value: Any) -> Any:
    """Return a slot's tensor, which is never weak, or its `TensorArray`."""
    if slot.kind == "tensor array":
        return TensorArray(slot.dtype, size=0) if value is UNSET else value
    if value is UNSET or type(value) in NUMBERS:
        with Suspension(recording=True, handling=True, observing=True):
            if value is UNSET:
                return zeros([size or 0 for size in slot.shape or ()], slot.dtype)
            return constant(np.array(value, slot.dtype))
    if isinstance(value, TensorLike):
        return cast(cast(value, "float64") if is_weak(value) else convert_to_tensor(value), slot.dtype)
    return to_assigned(value, slot.dtype)


def _array(slot: Slot, value: Any) -> ndarray:
    array = new_array(value)
    set_memory_order(array, slot.order)
    return array


def from_tensor(slot: Slot, tensor: Any, numpy: bool, mark: str = integers.CARRIED) -> Any:
    """Undo `to_tensor`."""
    if slot.kind == "array":
        return _array(slot, tensor)
    if slot.kind == "scalar":
        return wrap(tensor)
    if slot.kind != "number":
        return tensor
    if slot.dtype.kind == "i":
        return integers.traced_int(tensor, numpy, mark)
    return python_number(tensor) if numpy else NARROW(tensor) if slot.dtype.kind == "f" else tensor


def from_constant(slot: Slot, tensor: Tensor) -> Any:
    """Do the same for a tensor that has its value, and that no recorder will ever follow."""
    if slot.kind == "tensor":
        return tensor
    value = tensor.numpy()
    return value.item() if slot.kind == "number" else _array(slot, value) if slot.kind == "array" else wrap(value)


def is_plain_constant(value: Any) -> bool:
    """Return whether a value is a number or array that is known while tracing."""
    if isinstance(value, Array):
        return is_constant(value)
    return type(value) in NUMBERS or isinstance(value, np.ndarray | np.generic) or value is UNSET


def build(layout: Layout, values: Iterator[Any], originals: Sequence[Case] = ()) -> Any:
    """Return a value with this layout. A container may be any of the `originals`."""
    if not isinstance(layout, Group):
        return layout.value if isinstance(layout, Fixed) else next(values)
    model, sources = layout.model, [(_parts(value), read) for value, read in originals if value is not UNSET]
    parts = {
        key: build(part, values, [(read(own[key]), read) for own, read in sources if own])
        for key, part in layout.parts.items()
    }
    if isinstance(model, tuple):
        return getattr(model, "_make", type(model))(parts.values())
    result = copy.copy(model)
    for key, place in (_parts(result) or {}).items():
        place.set(parts[key])
    link_containers(result, [value for value, _ in originals if value is not UNSET])
    return new(result)
