"""Turn a scalar C function, or a pointer to a loop, into a ufunc, and refuse a prototype that does not fit."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from eagercy._custom.c_functions import POINTER, SKIP_DISPATCH, CFunction, dtype_of, find_c_function, keep_loaded
from eagercy._custom.generalized import core_dimensions
from eagercy._ext.foreign.c_loops import fits_registers, ufunc_of_callback, ufunc_of_function, ufunc_of_loop

_TYPES = re.compile(r"([?bBhHiIlLqQefdFD]+)->([?bBhHiIlLqQefdFD]+)")
_LOOP = "void (char **args, npy_intp *dimensions, npy_intp *steps, void *data)"


class Native(NamedTuple):
    """Compiled code as a ufunc with one loop, to whose dtypes the inputs are converted."""

    ufunc: np.ufunc
    needs_gil: bool


def native_kernel(function: Any, name: str, numpy: bool, signature: str | None, types: str | None) -> Native | None:
    """Return the ufunc for a C function, or None if this is a callable to run as it is."""
    found, is_loop = find_c_function(function), signature is not None or types is not None
    if found is None:
        if is_loop:
            raise TypeError(
                f"signature and types describe a pointer to a loop, from ctypes, cffi, Numba or Cython, not "
                f"{function!r:.80}. Wrap a bare address in ctypes.c_void_p."
            )
        return None
    if not found.address:
        raise ValueError(f"The pointer for {name} is NULL")
    if numpy and not is_loop and callable(function) and _misfit(found):
        return None  # Such as a ctypes function whose argtypes take arrays.
    kernel = _of_loop(found, function, name, signature, types) if is_loop else _of_function(found, function, name)
    keep_loaded(found.address)
    return kernel


def _prototype(found: CFunction) -> str:
    return f"{found.result} ({', '.join(found.parameters or ())})"


def _inputs(found: CFunction) -> list[str]:
    parameters = found.parameters or []
    has_last = parameters[-1:] == [SKIP_DISPATCH] or (parameters[-1:] == [POINTER] and found.user_data)
    return parameters[:-1] if has_last else parameters


def _misfit(found: CFunction) -> str | None:
    """Return why a function is not a scalar one, if it is not."""
    if found.parameters is None or found.result is None:
        return "its types are not declared. With ctypes, set its argtypes and its restype"
    unfit = [c_type for c_type in (*_inputs(found), found.result) if dtype_of(c_type) is None]
    if not _inputs(found):
        return f"{_prototype(found)} takes no number"
    if unfit:
        return (
            f"{_prototype(found)} has {unfit[0]}, where it needs a float, a double or an integer. A last void * needs "
            "a LowLevelCallable with user_data, and a loop with NumPy's signature needs signature= and types="
        )
    return None


def _of_function(found: CFunction, owner: Any, name: str) -> Native:
    if misfit := _misfit(found):
        raise TypeError(f"The C function {name} cannot be an elementwise kernel: {misfit}.")
    *inputs, result = (np.dtype(dtype_of(c_type)) for c_type in (*_inputs(found), str(found.result)))
    last = {POINTER: found.user_data, SKIP_DISPATCH: 0}.get((found.parameters or [""])[-1])
    if fits_registers(inputs, last is not None):
        ufunc = ufunc_of_function(name, found.address, inputs, result, last, found.needs_gil, owner)
        return Native(ufunc, found.needs_gil)
    return Native(ufunc_of_callback(name, _through_ctypes(found, inputs, result, last, owner), inputs, result), True)


def _through_ctypes(
    found: CFunction, inputs: list[Any], result: Any, last: int | None, owner: Any
) -> Callable[..., None]:
    """Return what computes one element, given the addresses of its inputs and its output."""
    *parameters, returned = map(np.ctypeslib.as_ctypes_type, (*inputs, result))
    extra = [] if last is None else [last]
    function: Any = ctypes.PYFUNCTYPE(returned, *parameters, *[ctypes.c_void_p] * len(extra))(found.address)
    function.owner = owner

    def call(*addresses: int) -> None:
        values = [kind.from_address(address) for kind, address in zip(parameters, addresses, strict=False)]
        returned.from_address(addresses[-1]).value = function(*values, *extra)

    return call


def _of_loop(found: CFunction, owner: Any, name: str, signature: str | None, types: str | None) -> Native:
    match = _TYPES.fullmatch(types.replace(" ", "")) if isinstance(types, str) else None
    if match is None:
        raise ValueError(f"A loop needs types in NumPy's letters for its inputs and outputs, as 'dd->d', not {types!r}")
    if found.parameters is not None and (len(found.parameters) != 4 or not all("*" in p for p in found.parameters)):
        raise TypeError(f"The loop {name} must be {_LOOP}, not {_prototype(found)}")
    inputs, outputs = ([np.dtype(letter) for letter in letters] for letters in match.groups())
    if signature is not None:
        cores = core_dimensions(signature) if isinstance(signature, str) else None
        if cores is None or list(map(len, cores)) != [len(inputs), len(outputs)]:
            raise ValueError(
                f"The signature must be like '(n),()->(n)', with an operand for each letter of {types!r}, no optional "
                f"size, and no size in an output that is neither a number nor an input's. It is {signature!r}"
            )
    ufunc = ufunc_of_loop(name, found.address, found.user_data, inputs, outputs, signature, owner)
    # NumPy's own contract is that a loop on numbers runs without the GIL.
    return Native(ufunc, False)
