from collections.abc import Callable
from typing import Any, final

import numpy as np

@final
class Tables: ...

def fits_registers(inputs: list[np.dtype[Any]], has_last: bool) -> bool: ...
def ufunc_of_function(
    name: str,
    address: int,
    inputs: list[np.dtype[Any]],
    result: np.dtype[Any],
    last: int | None,
    may_raise: bool,
    owner: object,
) -> np.ufunc: ...
def ufunc_of_callback(
    name: str, callback: Callable[..., None], inputs: list[np.dtype[Any]], result: np.dtype[Any]
) -> np.ufunc: ...
def ufunc_of_loop(
    name: str,
    address: int,
    data: int,
    inputs: list[np.dtype[Any]],
    outputs: list[np.dtype[Any]],
    signature: str | None,
    owner: object,
) -> np.ufunc: ...
def read_capsule(capsule: object) -> tuple[str, int, int]: ...
