"""Checks that a traced function makes on every call. Machine code makes them without Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from eagercy._custom.python_ops import numpy_func
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.dispatch.thread import Suspension


class _Assertion:
    def __init__(self, error: Callable[..., Exception]) -> None:
        self.error = error

    def __call__(self, holds: Any, *arrays: Any) -> None:
        if not np.all(holds):
            raise self.error(np.asarray(holds), *map(np.asarray, arrays))


def raise_unless(holds: Any, values: Sequence[Any], error: Callable[..., Exception]) -> None:
    """Unless some bools are all true, raise what `error` makes of them and of the values, as arrays."""
    with Suspension(recording=True):
        numpy_func(_Assertion(error), [holds, *values], [])


def is_assertion(op: Op) -> bool:
    """Return whether `raise_unless` made an op."""
    return isinstance(getattr(op._attrs.get("func"), "func", None), _Assertion)
