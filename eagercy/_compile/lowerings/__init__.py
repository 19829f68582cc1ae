"""How each family of ops becomes machine code. Importing a module declares its lowerings."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
