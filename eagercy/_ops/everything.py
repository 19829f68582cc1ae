"""Importing this registers every op. The package itself loads the rarer families only on demand."""

import importlib
import pkgutil

from eagercy import _ops

for _module in pkgutil.walk_packages(_ops.__path__, f"{_ops.__name__}."):
    importlib.import_module(_module.name)
