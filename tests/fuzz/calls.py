"""One call of the fuzzer, and what counts as a fault in it."""

import dataclasses
import re
import traceback
from collections.abc import Callable

import numpy as np

import eagercy as ec
from tests.fuzz.values import MAX_COUNT, show

# What Cython's checks raise in a sanitized build, where an ordinary one would read on.
_UNCHECKED = re.compile(
    r"(list|tuple|string|bytes) index out of range|Out of bounds on buffer|'NoneType' object has no"
)
_NEVER = (SystemError, ec.errors.InternalError, UnboundLocalError, AssertionError)


@dataclasses.dataclass
class Call:
    """`function(*args, **kwargs)` may raise. If it returns, `verify(result)` must not."""

    label: str
    function: Callable
    args: tuple | list = ()
    kwargs: dict = dataclasses.field(default_factory=dict)
    verify: Callable | None = None
    excuse: Callable | None = None  # Asserts that an exception from the function has the right form.

    def __str__(self):
        arguments = [*map(show, self.args), *(f"{key}={show(value)}" for key, value in self.kwargs.items())]
        return f"{self.label}({', '.join(arguments)})"

    def run(self):
        """Return whether the call was accepted. Any exception from here is a fault."""
        try:
            result = self.function(*self.args, **self.kwargs)
        except Exception as error:
            if is_internal(error):
                raise
            if self.excuse is not None:
                self.excuse(error)
            return False
        read(result)
        if self.verify is not None:
            self.verify(result)
        return True


def is_internal(error):
    while error is not None:
        if isinstance(error, _NEVER):
            return True
        if type(error) in (IndexError, AttributeError) and _UNCHECKED.match(str(error)) and error.__traceback__:
            *_, (frame, _) = traceback.walk_tb(error.__traceback__)
            if frame.f_code.co_filename.endswith((".pyx", ".pxd")):
                return True
        error = error.__context__
    return False


def read(result):
    """Touch the data of each tensor, so that a sanitizer sees whether it is all there."""
    several = isinstance(result, list | tuple) and not isinstance(result, ec.TensorShape)
    for value in result[:40] if several else [result]:
        if isinstance(value, ec.Tensor) and 0 < value.size <= MAX_COUNT:
            np.asarray(value).copy()
