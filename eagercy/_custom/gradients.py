"""`custom_gradient`: a function that brings its own rule."""

from collections.abc import Callable
from typing import Any

from eagercy._custom.copying import is_sent_by_name, rebound
from eagercy._ext.dispatch.entry import FastFunction, fast
from eagercy._ext.foreign.custom_gradient import CUSTOM_GRADIENT
from eagercy._ext.value.tensor import add_member


def custom_gradient(f: Callable[..., Any] | None = None) -> Any:
    """Decorate a function that returns `(result, rule)`, so that it returns `result` and `rule` gives its gradient.

    `rule(*output_grads)` takes one gradient per tensor of the flattened result, and returns one per argument, nested as
    the arguments are. If `f` reads trainable variables, `rule` must take the keyword `variables`, and returns
    `(argument_gradients, variable_gradients)`. Forward mode and higher orders come from the same rule.

    Dicts match by key, and a method's rule leaves out `self`. The gradients of tensors that were passed by keyword come
    after the others, in the order of the signature. Variables come in the order in which they were made. A rule may
    call other custom ops.

    >>> @ec.custom_gradient
    ... def rounded(x):
    ...     return ec.round(x), lambda g: g
    >>> value, slope = ec.value_and_grad(rounded)(2.3)
    >>> value.item(), slope.item()
    (2.0, 1.0)
    """
    if f is None:
        return custom_gradient
    if not callable(f):
        raise TypeError(f"custom_gradient decorates a callable, not {f!r}")
    return fast(CUSTOM_GRADIENT)(f)


def _is_ours(function: Any) -> bool:
    """The package's own functions have the type that `custom_gradient` gives."""
    return str(function.__module__).partition(".")[0] == "eagercy"


def __reduce__(self: Any) -> str | tuple[Any, ...]:
    return str(self.__qualname__) if _is_ours(self) or is_sent_by_name(self) else (custom_gradient, (self.__wrapped__,))


def __deepcopy__(self: Any, memo: dict[int, Any]) -> Any:
    function = self.__wrapped__ if _is_ours(self) else rebound(self.__wrapped__, memo)
    return self if function is self.__wrapped__ else custom_gradient(function)


for _method in (__reduce__, __deepcopy__):
    add_member(FastFunction, _method.__name__, _method)
