"""`print`, which prints values when a traced function runs and not when it is traced."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from eagercy._custom.python_ops import numpy_func
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.dispatch.sparse import SlicesBase
from eagercy._ext.value.tensor import Tensor, TensorLike


def print(
    *inputs: Any,
    output_stream: Any = None,
    summarize: int | None = 3,
    sep: str = " ",
    end: str = "\n",
    name: str | None = None,
) -> None:
    """Write values to `output_stream`, which is `sys.stderr` by default. A traced function does so on every call.

    Of each axis of a tensor, the first and last `summarize` elements are shown, or with -1 all of them.
    """
    if output_stream is not None and not hasattr(output_stream, "write"):
        raise ValueError(f"output_stream must be a file, such as sys.stdout, not {output_stream!r}")
    # A standard stream may have been replaced by the time that a trace runs.
    standard = "stdout" if output_stream is sys.stdout else "stderr" if output_stream in (None, sys.stderr) else None
    parts: list[Any] = []
    for i, value in enumerate(inputs):
        parts += [sep * (i > 0), *([value] if isinstance(value, str) else _parts(value))]
    texts = [None if isinstance(part, Tensor) else part for part in parts]
    edge = 3 if summarize is None else summarize

    def write(*arrays: Any) -> None:
        remaining = iter(arrays)
        line = "".join(_text(next(remaining), edge, "") if text is None else text for text in texts)
        (output_stream if standard is None else getattr(sys, standard)).write(line + end)

    numpy_func(write, [part for part in parts if isinstance(part, Tensor)], [], name=name)


def _parts(value: Any) -> Iterator[str | Tensor]:
    if isinstance(value, TensorLike | SlicesBase):
        yield convert_to_tensor(value)
    elif isinstance(value, Mapping):
        yield "{"
        for i, (key, item) in enumerate(value.items()):
            yield from (", " * (i > 0), f"{key!r}: ", *_parts(item))
        yield "}"
    elif isinstance(value, list) or type(value) is tuple or hasattr(value, "_fields"):
        yield "[" if isinstance(value, list) else "("
        for i, item in enumerate(value):
            yield from (", " * (i > 0), *_parts(item))
        yield "]" if isinstance(value, list) else ",)" if len(value) == 1 else ")"
    else:
        yield repr(value)


def _text(array: Any, edge: int, indent: str) -> str:
    array = np.asarray(array, object if isinstance(array, bytes) else None)
    if array.ndim == 0:
        item = array[()]
        if isinstance(item, bytes):
            return ('"{}"' if indent else "{}").format(item.decode(errors="backslashreplace"))
        return str(item).removesuffix(".0")
    count = len(array)
    shown = range(count) if edge < 0 or count <= 2 * edge else [*range(edge), None, *range(count - edge, count)]
    gap = " " if array.ndim == 1 else "\n" * (array.ndim - 1) + indent + " "
    return f"[{gap.join('...' if i is None else _text(array[i], edge, indent + ' ') for i in shown)}]"
