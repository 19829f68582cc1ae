"""Assertions on values. They raise `InvalidArgumentError`, and in a traced function they do so on every call."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from eagercy._base.typing import DTypeLike, Operand
from eagercy._custom.assertions import raise_unless
from eagercy._ext.dispatch.operands import convert_to_tensor, convert_together
from eagercy._ext.dispatch.thread import Suspension
from eagercy._ext.value.dtype import as_dtype
from eagercy._ext.value.precision import epsilon_of
from eagercy._ext.value.tensor import Tensor, host_array, proxy_of
from eagercy._ops.checks import check_numerics
from eagercy._ops.comparison import equal, greater, greater_equal, less, less_equal, not_equal
from eagercy._ops.shaping import rank as rank_of
from eagercy.errors import InvalidArgumentError, _BadTypeError


def _require(holds: Tensor, values: list[Tensor], describe: Callable[..., str]) -> None:
    raise_unless(holds, values, lambda *arrays: InvalidArgumentError(f"{describe(*arrays)} [Op:Assert]"))


def _summarized(array: Any, summarize: int | None) -> str:
    """Format the first `summarize` elements: 3 by default, and all for a negative number."""
    count = 3 if summarize is None else summarize
    shown = array.ravel() if count < 0 else array.ravel()[:count]
    ellipsis = ["..."] if shown.size < array.size else []
    return f"[{', '.join([*map(str, shown), *ellipsis])}]"


def _prefix(message: Any) -> str:
    return f"{message}: " if message else ""


def _compare(
    test: Callable[[Tensor, Tensor], Tensor],
    condition_text: str,
    x: Operand,
    y: Operand,
    message: Any,
    summarize: int | None,
) -> None:
    def describe(holds: Any, *operands: Any) -> str:
        a, b = (_summarized(np.broadcast_to(each, holds.shape)[~holds], summarize) for each in operands)
        place = f", first at {np.argwhere(~holds)[0].tolist()}" if holds.ndim else ""
        return f"{_prefix(message)}Condition {condition_text} did not hold{place}: x is {a} where y is {b}"

    x, y = convert_together(x, y)
    with Suspension(recording=True):
        _require(test(x, y), [x, y], describe)


def Assert(condition: Operand, data: Iterable[Operand], summarize: int | None = None, name: str | None = None) -> None:
    """Raise unless `condition` is true. The message shows the first `summarize` elements of each of `data`."""

    tensors = [convert_to_tensor(each) for each in data]
    # Machine code has no strings, so those that are known stay out of the op.
    fixed = {i: host_array(x) for i, x in enumerate(tensors) if x.dtype == "string" and proxy_of(x) is None}

    def describe(_: Any, *given: Any) -> str:
        rest = iter(given)
        arrays = [fixed[i] if i in fixed else next(rest) for i in range(len(fixed) + len(given))]
        texts = [_summarized(array, summarize) if array.ndim else array.item() for array in arrays]
        return "Assertion failed: " + " ".join(
            t.decode(errors="replace") if type(t) is bytes else str(t) for t in texts
        )

    _require(convert_to_tensor(condition, "bool"), [x for i, x in enumerate(tensors) if i not in fixed], describe)


def assert_equal(
    x: Operand, y: Operand, message: Any = None, summarize: int | None = None, name: str | None = None
) -> None:
    """Raise unless `x == y` everywhere."""
    _compare(equal, "x == y", x, y, message, summarize)


def assert_none_equal(
    x: Operand, y: Operand, summarize: int | None = None, message: Any = None, name: str | None = None
) -> None:
    """Raise unless `x != y` everywhere."""
    _compare(not_equal, "x != y", x, y, message, summarize)


def assert_less(
    x: Operand, y: Operand, message: Any = None, summarize: int | None = None, name: str | None = None
) -> None:
    """Raise unless `x < y` everywhere."""
    _compare(less, "x < y", x, y, message, summarize)


def assert_less_equal(
    x: Operand, y: Operand, message: Any = None, summarize: int | None = None, name: str | None = None
) -> None:
    """Raise unless `x <= y` everywhere."""
    _compare(less_equal, "x <= y", x, y, message, summarize)


def assert_greater(
    x: Operand, y: Operand, message: Any = None, summarize: int | None = None, name: str | None = None
) -> None:
    """Raise unless `x > y` everywhere."""
    _compare(greater, "x > y", x, y, message, summarize)


def assert_greater_equal(
    x: Operand, y: Operand, message: Any = None, summarize: int | None = None, name: str | None = None
) -> None:
    """Raise unless `x >= y` everywhere."""
    _compare(greater_equal, "x >= y", x, y, message, summarize)


def assert_positive(x: Operand, message: Any = None, summarize: int | None = None, name: str | None = None) -> None:
    """Raise unless `x > 0` everywhere."""
    _compare(greater, "x > 0", x, 0, message, summarize)


def assert_negative(x: Operand, message: Any = None, summarize: int | None = None, name: str | None = None) -> None:
    """Raise unless `x < 0` everywhere."""
    _compare(less, "x < 0", x, 0, message, summarize)


def assert_non_negative(x: Operand, message: Any = None, summarize: int | None = None, name: str | None = None) -> None:
    """Raise unless `x >= 0` everywhere."""
    _compare(greater_equal, "x >= 0", x, 0, message, summarize)


def assert_non_positive(x: Operand, message: Any = None, summarize: int | None = None, name: str | None = None) -> None:
    """Raise unless `x <= 0` everywhere."""
    _compare(less_equal, "x <= 0", x, 0, message, summarize)


def assert_near(
    x: Operand,
    y: Operand,
    rtol: Operand = None,
    atol: Operand = None,
    message: Any = None,
    summarize: int | None = None,
    name: str | None = None,
) -> None:
    """Raise unless `abs(x - y) < atol + rtol * abs(y)` everywhere. Both default to ten times the dtype's epsilon."""

    def near(x: Tensor, y: Tensor) -> Tensor:
        dtype = x.dtype.real_dtype
        if not dtype.is_floating:
            raise _BadTypeError(f"assert_near needs floating-point or complex values, not {dtype.name} [Op:Assert]")
        default = 10 * epsilon_of(dtype)
        return abs(x - y) < abs(y) * (default if rtol is None else rtol) + (default if atol is None else atol)

    _compare(near, "x close to y", x, y, message, summarize)


def assert_all_finite(x: Operand, message: str, name: str | None = None) -> Tensor:
    """Return `x`, or raise if it has an inf or a NaN."""
    return check_numerics(x, message, name)


def assert_rank(x: Operand, rank: Operand, message: Any = None, name: str | None = None) -> None:
    """Raise unless `x` has this rank."""
    _compare(equal, "rank x == y", rank_of(x), rank, message, None)


def assert_rank_at_least(x: Operand, rank: Operand, message: Any = None, name: str | None = None) -> None:
    """Raise unless `x` has this rank or a higher one."""
    _compare(greater_equal, "rank x >= y", rank_of(x), rank, message, None)


def assert_type(tensor: Operand, tf_type: DTypeLike, message: Any = None, name: str | None = None) -> None:
    """Raise `TypeError` unless `tensor` has this dtype."""
    actual, wanted = convert_to_tensor(tensor).dtype, as_dtype(tf_type)
    if actual != wanted:
        raise TypeError(f"{_prefix(message)}The dtype must be {wanted.name}, but is {actual.name}")
