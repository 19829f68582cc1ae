"""What a function of an eval makes of its input: a call to time, and the way to report its result."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import eagercy as ec


def to_lists(result: Any) -> Any:
    return ec.nest.map_structure(lambda x: x.numpy().tolist(), result)


class Task(NamedTuple):
    run: Callable[[], Any]
    report: Callable[[Any], Any]


def compiled(function: Callable, *arguments: Any, report: Callable[[Any], Any] = to_lists) -> Task:
    """Return the task of calling a compiled function.

    All the data must be among the arguments. Work on a tensor that the function closes over may be done only once.
    """
    return Task(partial(ec.function(function, jit_compile=True), *arguments), report)


def doubles(values: Any) -> ec.Tensor:
    return ec.constant(values, ec.float64)
