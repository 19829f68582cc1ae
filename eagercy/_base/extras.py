"""Import an optional library on first use."""

import importlib
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import `module`, or raise an `ImportError` that names the extra which installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        # A library that is installed but lacks a dependency of its own must show its own error.
        if error.name is None or not f"{module}.".startswith(f"{error.name}."):
            raise
        raise ModuleNotFoundError(
            f"This feature needs {module}, which is not installed. "
            f'Run `pip install ".[{extra}]"` in a checkout of eagercy.',
            name=error.name,
        ) from None
