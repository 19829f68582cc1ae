"""Change the attributes of a prepared op."""

from typing import Any

from eagercy._ext.dispatch.opdef import Op


def with_attrs(op: Op, /, **attrs: Any) -> Op:
    """Return the op with some attributes changed."""
    return op._definition._prepare(**op._attrs | attrs)
