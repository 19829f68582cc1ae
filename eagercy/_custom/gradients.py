"""`custom_gradient`: a function that brings its own rule."""

from collections.abc import Callable
from typing import Any

from eagercy._ext.dispatch.entry import fast
from eagercy._ext.foreign.custom_gradient import CUSTOM_GRADIENT


def custom_gradient(f: Callable[..., Any] | None = None) -> Any:
    """Decorate a function that returns `(result, rule)`, so that it returns `result` and `rule` gives its gradient.

    `rule(*output_grads)` takes one gradient per tensor of the flattened result, and returns one per argument, nested as
    the arguments are. If `f` reads trainable variables, `rule` must take the keyword `variables`, and returns
    `(argument_gradients, variable_gradients)`. Forward mode and higher orders come from the same rule.
    """
    if f is None:
        return custom_gradient
    if not callable(f):
        raise TypeError(f"custom_gradient decorates a callable, not {f!r}")
    return fast(CUSTOM_GRADIENT)(f)
