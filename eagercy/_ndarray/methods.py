"""The methods and attributes of arrays and scalars that are not compiled."""

from __future__ import annotations

import importlib
import operator
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import numpy as np

from eagercy._ext.array.functions import ARRAY_FUNCTION, remember
from eagercy._ext.array.ndarray import (
    Array,
    generic,
    is_constant,
    is_python_number,
    ndarray,
    new_array,
    owner_of,
    python_number,
    reshaped_view,
    to_array,
    unwrap,
    wrap,
)
from eagercy._ext.array.ufuncs import ARRAY_UFUNC
from eagercy._ext.array.values import is_followed, numpy_value, results
from eagercy._ext.dispatch.entry import fast
from eagercy._ext.value.tensor import Tensor, TensorLike
from eagercy._ndarray import creation, hooks, writing
from eagercy._ndarray.calls import call_function, on_arrays
from eagercy._ndarray.indexing import known_size
from eagercy._ndarray.ufuncs import call_ufunc
from eagercy._ndarray.views import stand_in
from eagercy._numpy.arguments import known_value
from eagercy._numpy.functions import FUNCTIONS
from eagercy._numpy.ufuncs import NO_OVERRIDE
from eagercy.errors import _BadTypeError

# Each of these methods is NumPy's function of that name.
_LIKE_FUNCTIONS = """all any argmax argmin argpartition argsort choose cumprod cumsum diagonal dot max mean min nonzero
prod repeat round searchsorted squeeze std sum swapaxes take trace var""".split()  # noqa: SIM905
# These have no ops, and are NumPy's own on the value.
_OF_VALUE = ("byteswap", "dump", "dumps", "getfield", "tobytes", "tofile")
_ABOVE_DATA_FRAME = 5000  # pandas leaves an operator to an operand of higher priority.


def leaving(array: Array, how: str) -> Tensor:
    """Return the tensor whose value is about to leave for Python or NumPy."""
    if (hook := hooks.on_exit.get()) is not None and array.dtype.kind in "fc" and not is_constant(array):
        hook(array, how)
    return unwrap(array)


def describe(array: Array) -> str:
    """Answer `repr`."""
    value = known_value(unwrap(array))
    if value is None or is_python_number(array):
        return str(array)
    return repr(value[()] if type(array) is generic else value)


def _of_value(name: str) -> Callable[..., Any]:
    def method(self: Array, *args: Any, **kwargs: Any) -> Any:
        return results(getattr(np.asarray(self), name)(*args, **kwargs))

    method.__name__, method.__doc__ = name, f"Do as `numpy.ndarray.{name}` does, with the value alone."
    return method


def _is_foreign(value: Any) -> bool:
    if isinstance(value, Array | TensorLike) or hasattr(type(value), "__pandas_priority__"):
        return False
    return getattr(type(value), "__array_ufunc__", None) not in NO_OVERRIDE


class Flat:
    """An array's elements in C order, which can be indexed and assigned to."""

    def __init__(self, base: ndarray) -> None:
        self.base, self.index = base, 0

    def __len__(self) -> int:
        return len(self.base.ravel())

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        if self.index >= known_size(self.base):
            raise StopIteration
        self.index += 1
        return self[self.index - 1]

    def __getitem__(self, key: Any) -> Any:
        if type(key) is int and self.base.size is not None:
            return self.base[np.unravel_index(range(self.base.size)[key], self.base.shape) if self.base.ndim else ()]
        return self.base.ravel()[key].copy()

    def __setitem__(self, key: Any, value: Any) -> None:
        size = known_size(self.base)
        positions = range(size)[key] if type(key) in (int, slice) else wrap(np.arange(size))[key]
        writing.set_flat(self.base, positions, value)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.base.ravel(), dtype)

    def copy(self) -> Any:
        """Return the elements as a new vector."""
        return self.base.flatten()


class Flags:
    """What NumPy's `flags` would say of an array. Only `writeable` can be set."""

    __slots__ = ("_array",)

    def __init__(self, array: ndarray) -> None:
        self._array = array

    @property
    def writeable(self) -> bool:
        """Whether the array takes writes."""
        return not self._array._readonly

    @writeable.setter
    def writeable(self, value: bool) -> None:
        self._array._readonly = not value

    @property
    def owndata(self) -> bool:
        """Whether the array is no view."""
        return owner_of(self._array) is self._array

    def __getattr__(self, name: str) -> Any:
        return getattr((np.empty(1) if self._array.size is None else stand_in(self._array)[0]).flags, name)

    def __getitem__(self, name: str) -> Any:
        return getattr(self, {"C": "c_contiguous", "F": "f_contiguous", "W": "writeable"}.get(name, name.lower()))


class Shared:
    """The members of arrays and scalars alike."""

    @property
    def itemsize(self: Any) -> int:
        """The size of an element in bytes."""
        return int(self.dtype.itemsize)

    @property
    def nbytes(self: Any) -> int:
        """The size of the elements in bytes."""
        return int(self.size * self.itemsize)

    @property
    def device(self: Any) -> str:
        """Always "cpu", as for NumPy's arrays."""
        return "cpu"

    @property
    def mT(self: Any) -> Any:
        """A view with the last two axes swapped."""
        return np.matrix_transpose(self)

    def _set_real(self: Any, value: Any) -> None:
        self.real[...] = value

    def _set_imag(self: Any, value: Any) -> None:
        self.imag[...] = value

    real = property(creation.real, _set_real, doc="A view of the real parts.")
    imag = property(creation.imag, _set_imag, doc="A view of the imaginary parts.")

    def to_device(self: Any, device: str, /, *, stream: None = None) -> Any:
        """Return the array. The only device is "cpu"."""
        np.empty(0).to_device(device, stream=stream)  # type: ignore[arg-type]
        return self

    def astype(
        self: Any, dtype: Any, order: str = "K", casting: Any = "unsafe", subok: bool = True, copy: bool = True
    ) -> Any:
        """Convert to a dtype."""
        if not np.can_cast(self.dtype, np.dtype(dtype), casting):
            raise _BadTypeError(f"Cannot cast from {self.dtype} to {np.dtype(dtype)} according to the rule {casting!r}")
        result = creation.array(self, np.dtype(dtype), copy=copy or None, order=order)
        return result[()] if type(self) is generic else result

    def copy(self: Any, order: str = "C") -> Any:
        """Return a new array with the present value."""
        return self if type(self) is generic else creation.in_order(new_array(self), order, self)

    def clip(self: Any, min: Any = None, max: Any = None, out: Any = None) -> Any:
        """Limit each element to a range."""
        return call_function(np.clip, (self, min, max), {"out": out})

    def compress(self: Any, condition: Any, axis: int | None = None, out: Any = None) -> Any:
        """Keep the slices for which a vector is true."""
        return call_function(np.compress, (condition, self, axis), {"out": out})

    def conj(self: Any) -> Any:
        """Return the complex conjugate, which of a real array is that array."""
        return np.conjugate(self) if self.dtype.kind == "c" else self

    conjugate = conj

    def flatten(self: Any, order: str = "C") -> Any:
        """Return the elements as a new vector."""
        return new_array(self.ravel(order))

    def reshape(self: Any, *shape: Any, **options: Any) -> Any:
        """Return the elements in another shape, as a view where NumPy would give one."""
        if not shape:
            raise TypeError("reshape() takes exactly 1 argument (0 given)")
        sizes = shape[0] if len(shape) == 1 else shape
        view = reshaped_view(self, sizes) if type(self) is ndarray and not options else None
        return call_function(np.reshape, (self, sizes), options) if view is None else view

    def ravel(self: Any, order: str = "C") -> Any:
        """Return the elements as a vector, which is a view if the array is contiguous."""
        view = reshaped_view(self, -1) if type(self) is ndarray and order == "C" else None
        return call_function(np.ravel, (self, order), {}) if view is None else view

    def transpose(self: Any, *axes: Any) -> Any:
        """Return a view with the axes in another order, by default the reverse."""
        return call_function(np.transpose, (self, axes[0] if len(axes) == 1 else axes or None), {})

    def item(self: Any, *index: Any) -> Any:
        """Return one element as a Python number, through which no gradient flows."""
        if index:
            key = index[0] if len(index) == 1 else index
            self = self[key] if type(key) is tuple else self.ravel()[key]
        if self.size not in (1, None):
            raise ValueError("can only convert an array of size 1 to a Python scalar")
        return leaving(self, "item").item()

    def tolist(self: Any) -> Any:
        """Return the elements as nested Python lists, through which no gradient flows."""
        return leaving(self, "tolist").tolist()

    def __array__(self: Any, dtype: Any = None, copy: bool | None = None) -> Any:
        # Unless a copy is asked for it is read-only, since a write to it could not reach this array.
        return leaving(self, "__array__").__array__(dtype, copy)

    def __complex__(self: Any) -> complex:
        return complex(leaving(self, "__complex__"))

    def __dlpack__(self: Any, *, copy: bool | None = None, **options: Any) -> Any:
        # A consumer of an array expects to be able to write, so it gets a copy unless it forbids one.
        return leaving(self, "__array__").__dlpack__(copy=copy is None or copy, **options)

    def __dlpack_device__(self: Any) -> Any:
        return np.empty(0).__dlpack_device__()

    def __format__(self: Any, spec: str) -> str:
        value = known_value(unwrap(self))
        if value is None:
            return f"<traced array of shape {self.shape} and dtype {self.dtype}>"
        return format(value.item() if is_python_number(self) else value[()], spec)

    def __copy__(self: Any) -> Any:
        return self.copy("K")

    def __deepcopy__(self: Any, memo: Any) -> Any:
        return self.copy("K")

    def __reduce__(self: Any) -> Any:
        value = np.array(leaving(self, "__reduce__"))
        if type(self) is generic:
            return operator.getitem, ([value.item()], 0) if is_python_number(self) else (new_array(value), ())
        return self.__array_namespace__().array, (value,)

    def _as_target(self: Any) -> Tensor:
        if type(self) is ndarray and self.base is not None:
            raise _BadTypeError("A view cannot be a gradient's target, since no tape has seen it read; use its copy()")
        return to_array(self)

    def __array_namespace__(self: Any, /, *, api_version: str | None = None) -> ModuleType:
        np.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]
        return importlib.import_module("eagercy.numpy")

    @fast(ARRAY_UFUNC)
    def __array_ufunc__(self: Any, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
        if is_followed(inputs) and any(map(_is_foreign, inputs)):
            return NotImplemented
        return call_ufunc(ufunc, method, inputs, options)

    @fast(ARRAY_FUNCTION)
    def __array_function__(self: Any, function: Any, types: Any, args: Any, kwargs: Any, /) -> Any:
        if function in FUNCTIONS:
            remember(on_arrays(function))
        if is_followed(args) and not all(issubclass(each, Array | TensorLike | np.ndarray) for each in types):
            return NotImplemented
        return call_function(function, args, kwargs)

    @property
    def __pandas_priority__(self: Any) -> int:
        return 0 if is_constant(self) else _ABOVE_DATA_FRAME


class OfArrays:
    """The members that only arrays have."""

    @property
    def base(self: Any) -> Any:
        """The array whose memory this one views, or None."""
        return None if owner_of(self) is self else owner_of(self)

    @property
    def flags(self: Any) -> Flags:
        """What NumPy would say of the array's layout, and whether it can be written to."""
        return Flags(self)

    @property
    def strides(self: Any) -> tuple[int, ...]:
        """The bytes between neighbours along each axis."""
        return tuple(stride * self.itemsize for stride in stand_in(self)[0].strides)

    @property
    def flat(self: Any) -> Flat:
        """The elements in C order, to iterate over, index or assign to."""
        return Flat(self)

    @flat.setter
    def flat(self: Any, value: Any) -> None:
        Flat(self)[:] = value

    def fill(self: Any, value: Any) -> None:
        """Set every element to a scalar."""
        if creation.asarray(value).size != 1:
            raise ValueError("setting an array element with a sequence.")
        self[...] = value

    def put(self: Any, indices: Any, values: Any, mode: str = "raise") -> None:
        """Assign to flat positions."""
        writing.put(self, indices, values, mode)

    def sort(self: Any, *args: Any, **kwargs: Any) -> None:
        """Sort in place."""
        self[...] = np.sort(self, *args, **kwargs)

    def partition(self: Any, *args: Any, **kwargs: Any) -> None:
        """Partition in place."""
        self[...] = np.partition(self, *args, **kwargs)

    def setflags(self: Any, write: bool | None = None) -> None:
        """Allow or forbid writes."""
        if write is not None:
            self.flags.writeable = write

    def view(self: Any, dtype: Any = None, type: Any = None) -> Any:
        """Return a view of all of the array. Under another dtype it is a read-only copy of a constant's bytes."""
        if dtype is None or dtype is np.ndarray or dtype is ndarray or dtype == self.dtype:
            return self[...]
        if not is_constant(self):
            raise _BadTypeError("The bytes of a tracked or traced array cannot be viewed as another dtype; use astype")
        result = wrap(numpy_value(self).view(dtype))
        result.flags.writeable = False
        return result


class OfScalars:
    """The members that only scalars have."""

    @property
    def T(self: Any) -> Any:
        """The scalar."""
        return self

    def is_integer(self: Any) -> bool:
        """Return whether the value is a whole number."""
        return bool(np.isfinite(self) & (self == np.floor(self)))

    def __round__(self: Any, ndigits: int | None = None) -> Any:
        return np.round(self, ndigits) if ndigits is not None else _whole(np.rint(self))

    def __floor__(self: Any) -> Any:
        return _whole(np.floor(self))

    def __ceil__(self: Any) -> Any:
        return _whole(np.ceil(self))

    def __trunc__(self: Any) -> Any:
        return _whole(np.trunc(self))


def _whole(x: Any) -> Any:
    """Return a whole number as Python's `int`, or in a trace as a scalar that stands for one."""
    return python_number(x.astype(np.int64)) if known_value(unwrap(x)) is None else int(x)


def members() -> Iterator[tuple[type, str, Any]]:
    """Yield each member with its type and its name."""
    for name in _LIKE_FUNCTIONS:
        yield Array, name, on_arrays(getattr(np, name))
    for name in _OF_VALUE:
        yield Array, name, _of_value(name)
    for cls, source in [(Array, Shared), (ndarray, OfArrays), (generic, OfScalars)]:
        for name, member in vars(source).items():
            if name not in ("__module__", "__doc__", "__dict__", "__weakref__", "_set_real", "_set_imag"):
                yield cls, name, member
