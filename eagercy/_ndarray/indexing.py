"""Indexing by arrays, by masks and by traced integers. Constant basic indices are answered in C."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from eagercy._base.source import user_stack_level
from eagercy._ext.array.ndarray import (
    is_constant,
    lens_of,
    lens_view,
    memory_order,
    ndarray,
    new_array,
    plain_key,
    scatter_into,
    store,
    strides_of,
    to_array,
    to_assigned,
    unwrap,
    wrap,
)
from eagercy._ext.array.values import is_followed, laid_out, map_leaves, numpy_value
from eagercy._ext.batch.level import is_batched
from eagercy._ext.dispatch.opdef import OpDef
from eagercy._ext.ops.subscript import slice_operands
from eagercy._ext.value.tensor import Tensor, TensorLike
from eagercy._ops import sequences
from eagercy._ops.basic import BROADCAST_TO, PACK, RESHAPE, cast, shape_of
from eagercy._ops.gather import GATHER_ND
from eagercy._ops.scatter import TENSOR_UPDATE
from eagercy._ops.selection import SELECT
from eagercy._ops.shaping import size
from eagercy._ops.sizes import sizes_of
from eagercy._ops.slicing import STRIDED_SLICE_UPDATE
from eagercy.errors import InvalidArgumentError, _BadTypeError

Key = tuple[Any, ...]
_SMALL = 4096  # Elements that take less time to copy than an index takes to work out.


class _Indexed:
    """The lens of a basic index that a layout cannot describe."""

    def __init__(self, parent: ndarray, key: Key) -> None:
        self.parent, self.key = parent, key
        self.is_contiguous = _leading_integers(key, parent.ndim) is not None and is_contiguous(parent)

    def read(self) -> Tensor:
        return _pick(self.parent, self.key)

    def write(self, value: Tensor) -> None:
        set_item(self.parent, self.key, value)


def is_contiguous(array: ndarray) -> bool:
    """Return whether NumPy's array is known to have its elements side by side, in C order."""
    if not getattr(lens_of(array), "is_contiguous", True):
        return False
    if (found := strides_of(array, as_numpy=True)) is None:
        return memory_order(array) is None
    root, offset, strides = found
    return bool(laid_out(np.empty(root.size, bool), offset, array.shape, strides).flags.c_contiguous)


def _parts(entry: Any) -> tuple[Any, ...]:
    return (entry.start, entry.stop, entry.step) if type(entry) is slice else (entry,)


def _is_known(key: Key) -> bool:
    return not any(is_followed(_parts(entry)) for entry in key)


def _tensor_entry(entry: Any) -> Any:
    if type(entry) is slice:
        return slice(*map(unwrap, _parts(entry)))
    if isinstance(entry, list | tuple) and is_followed(entry):
        return to_array(entry)
    return map_leaves(numpy_value, entry) if isinstance(entry, list | tuple) else unwrap(entry)


def _is_integer(entry: Any) -> bool:
    return type(entry) is int or (isinstance(entry, TensorLike) and entry.ndim == 0 and entry.dtype.is_integer)


def _is_basic(key: Key) -> bool:
    return all(entry is None or entry is Ellipsis or type(entry) is slice or _is_integer(entry) for entry in key)


def _leading_integers(key: Key, rank: int) -> list[Tensor] | None:
    """Return the integers of an index that picks one row. The ops for those are the quickest in compiled loops."""
    count = next((i for i, entry in enumerate(key) if not _is_integer(entry)), len(key))
    rest = [entry for entry in key[count:] if entry is not Ellipsis]
    is_whole = all(type(entry) is slice and all(part is None for part in _parts(entry)) for entry in rest)
    if not count or not is_whole or count + len(rest) > rank or len(key) > count + len(rest) + 1:
        return None
    return [cast(entry, "int64") for entry in key[:count]]


def _is_reshaped_root(array: ndarray) -> bool:
    """Return whether an array is all of its root's elements in their order, so that reading it copies nothing."""
    found = strides_of(array)
    if found is None or found[0] is array:
        return True
    root, offset, strides = found
    model = laid_out(np.empty(root.size, bool), offset, array.shape, strides)
    return bool(array.size == root.size and model.flags.c_contiguous)


def positions_in_root(array: ndarray) -> tuple[ndarray, Any]:
    """Return the root of an array of known shape, and the flat position in it of each element."""
    root, offset, strides = strides_of(array)
    if root._positions is None:
        root._positions = np.arange(root.size)
    return root, laid_out(root._positions, offset, array.shape, strides)


def coordinates_of(positions: Any, shape: tuple[int, ...]) -> Any:
    """Return the coordinates of flat positions, along a new last axis."""
    if len(shape) < 2 or not np.size(positions):
        return np.asarray(positions)[..., None][..., [0] * len(shape)]
    return np.stack(np.unravel_index(positions, shape), -1)


def _traced_coordinates(array: ndarray, key: Key) -> tuple[ndarray, Tensor]:
    """Return the root, and the coordinates in it of what a traced index picks."""
    root, positions = positions_in_root(array)
    table = to_array(coordinates_of(positions, root.shape))
    if any(entry is Ellipsis for entry in key):
        key = (*key, slice(None))
    else:
        _check_count(key, array.ndim)
    return root, table[tuple(_leading_integers(key, array.ndim) or key)]


def _check_count(key: Key, rank: int) -> None:
    used = 0
    for entry in key:
        if entry is not None:
            index = None if type(entry) is slice else to_array(entry)
            used += index.ndim if index is not None and index.dtype.is_bool else 1
    if used > rank:
        raise IndexError(f"too many indices for array: array is {rank}-dimensional, but {used} were indexed")


def _pick(array: ndarray, key: Key) -> Tensor:
    integers = _leading_integers(key, array.ndim)
    if integers and len(integers) == array.ndim and not is_constant(array) and not _is_reshaped_root(array):
        root, coordinates = _traced_coordinates(array, key)
        return GATHER_ND(unwrap(root), coordinates)
    result: Tensor = unwrap(array)[tuple(integers or key)]
    return result


def get_item(array: ndarray, key: Any) -> Any:
    """Answer `array[key]`."""
    key = plain_key(key)
    if is_constant(array) and _is_known(key):
        return wrap(numpy_value(array)[map_leaves(numpy_value, key)])
    if _is_known(key) and array.size is not None and array.size > _SMALL and not _is_reshaped_root(array):
        # Reading the whole view would cost more than what is picked from it.
        root, positions = positions_in_root(array)
        picked = np.asarray(positions[map_leaves(numpy_value, key)])
        return wrap(GATHER_ND(unwrap(root), coordinates_of(picked, root.shape)))
    key = tuple(map(_tensor_entry, key))
    is_element = len(key) == array.ndim and all(map(_is_integer, key))
    return lens_view(_Indexed(array, key)) if _is_basic(key) and not is_element else wrap(_pick(array, key))


def broadcast_value(value: Tensor, like: Any) -> Tensor:
    """Broadcast an assigned value to the shape of a tensor or a NumPy array. Leading axes of size 1 are dropped."""
    extra = value.ndim - like.ndim
    if extra > 0 and all(each == 1 for each in value.shape[:extra]):
        value = RESHAPE(value, shape_of(value)[extra:])
    if value.size is not None and tuple(value.shape) == tuple(like.shape):
        return value
    if value.ndim > like.ndim or any(
        own not in (1, None) and wanted not in (own, None)
        for own, wanted in zip(tuple(value.shape)[::-1], tuple(like.shape)[::-1], strict=False)
    ):
        raise InvalidArgumentError(f"could not broadcast input array from shape {value.shape} into shape {like.shape}")
    return BROADCAST_TO(value, shape_of(like) if isinstance(like, Tensor) else np.array(like.shape, np.int64))


def numbered(x: Tensor) -> Tensor:
    """Return each element's flat position, for a tensor whose shape only a run may know."""
    return RESHAPE(sequences.range(size(x, "int64"), dtype="int64"), shape_of(x))


def scattered_flat(whole: Tensor, op: OpDef, positions: Tensor, values: Tensor) -> Tensor:
    """Run a scatter op at flat positions in a tensor of any shape."""
    return RESHAPE(op(RESHAPE(whole, [-1]), positions[..., None], broadcast_value(values, positions)), shape_of(whole))


def known_size(array: Any) -> int:
    """Return the size, for work that cannot be traced without it."""
    if array.size is None:
        raise _BadTypeError(f"This needs a shape that is known while tracing, not {array.shape}")
    return int(array.size)


def check_writable(array: ndarray) -> None:
    """Raise NumPy's error for a view such as `broadcast_to` gives."""
    if array._readonly:
        raise ValueError("assignment destination is read-only")


def scatter(array: ndarray, op: OpDef, key: Key, values: Tensor) -> None:
    """Run a scatter op on the elements that an index picks."""
    check_writable(array)
    if array.size is None:
        whole = unwrap(array)
        store(array, scattered_flat(whole, op, numbered(whole)[tuple(map(_tensor_entry, key))], values))
    elif _is_known(key):
        root, positions = positions_in_root(array)
        picked = np.asarray(positions[map_leaves(numpy_value, key)])
        values = broadcast_value(values, picked)
        scatter_into(root, op._prepare(), to_array(coordinates_of(picked, root.shape)), values)
    else:
        root, coordinates = _traced_coordinates(array, tuple(map(_tensor_entry, key)))
        like = coordinates[..., 0] if root.ndim else cast(coordinates, "bool").any(-1)
        scatter_into(root, op._prepare(), coordinates, broadcast_value(values, like))


def _set_row(array: ndarray, integers: list[Tensor], value: Tensor) -> None:
    whole = unwrap(array)
    coordinates = [SELECT(i < 0, i + cast(n, "int64"), i) for i, n in zip(integers, sizes_of(whole), strict=False)]
    shape = array.shape[len(integers) :]
    like = whole[tuple(integers)] if None in shape else np.broadcast_to(False, shape)
    scatter_into(array, TENSOR_UPDATE._prepare(), PACK(coordinates), broadcast_value(value, like))


def _set_traced(array: ndarray, key: Key, value: Tensor) -> bool:
    """Assign by a basic index or a mask without listing the elements, or return False."""
    found = strides_of(array)
    if found is not None and found[0] is not array:
        if not (_is_basic(key) and _is_reshaped_root(array)):
            return False
        copy = new_array(array)
        set_item(copy, key, value)
        store(array, unwrap(copy))
    elif integers := _leading_integers(key, array.ndim):
        _set_row(array, integers, value)
    elif _is_basic(key) and not any(is_batched(part) for entry in key for part in _parts(entry)):
        whole, operands = unwrap(array), slice_operands(key)
        assert operands is not None
        bounds, masks = operands
        store(array, STRIDED_SLICE_UPDATE(whole, *bounds, broadcast_value(value, whole[key]), **masks))
    else:
        return False
    return True


def _as_mask(key: Key, shape: tuple[int | None, ...]) -> Tensor | None:
    """Return a mask that broadcasts against the shape, if the index is one mask among colons."""
    places = [i for i, entry in enumerate(key) if not (type(entry) is slice and entry == slice(None))]
    mask = key[places[0]] if len(places) == 1 else None
    if not isinstance(mask, Tensor) or not mask.dtype.is_bool or len(key) - 1 + mask.ndim > len(shape):
        return None
    stop = places[0] + mask.ndim
    if not mask.shape.is_compatible_with(shape[places[0] : stop]):
        raise IndexError(f"A mask of shape {mask.shape} does not match shape {shape}")
    return mask[(..., *[None] * (len(shape) - stop))] if stop < len(shape) else mask


def set_item(array: ndarray, key: Any, value: Any) -> None:
    """Answer `array[key] = value`."""
    check_writable(array)
    key, tensor = plain_key(key), to_assigned(value, array.dtype)
    if _is_known(key) and array.size is not None:
        if not is_followed(value):  # It stays a constant, even in a trace.
            shape = positions_in_root(array)[1][map_leaves(numpy_value, key)].shape
            spread = np.empty(shape, array.dtype)
            spread[...] = numpy_value(tensor)
            tensor = to_array(spread)
        scatter(array, TENSOR_UPDATE, key, tensor)
        return
    key = tuple(map(_tensor_entry, key))
    # One value for all that a mask picks needs no count of them, which may differ between the examples of a batch.
    if tensor.ndim == 0 and (mask := _as_mask(key, array.shape)) is not None:
        store(array, SELECT(mask, tensor, unwrap(array)))
    elif not _set_traced(array, key, tensor):
        scatter(array, TENSOR_UPDATE, key, tensor)


def warn_of_imaginary_parts() -> None:
    """Give NumPy's warning for a cast of complex numbers to real ones."""
    message = "Casting complex values to real discards the imaginary part"
    warnings.warn(message, np.exceptions.ComplexWarning, user_stack_level())
