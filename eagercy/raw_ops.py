"""Every registered op under its own name, such as `raw_ops.MatMul(a=a, b=b, transpose_b=True)`."""

from eagercy._ext.dispatch import opdef as _registry
from eagercy.errors import NotFoundError as _NotFoundError


def __getattr__(name: str) -> _registry.OpDef:
    try:
        definition = _registry.op_def(name)
    except _NotFoundError as error:
        raise AttributeError(error.message) from None
    if _registry.is_reserved(name):
        # Any other name may be defined again.
        globals()[name] = definition
    return definition


def __dir__() -> list[str]:
    return _registry.list_ops()
