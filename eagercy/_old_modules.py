"""The private modules that the first release's pickles name, and that have since moved.

Each is made on demand, and finds its members by their public names, so later moves do not concern it.
"""

import contextlib
import functools
import operator
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Each public namespace, and the old modules whose members are now found there. "" is the top level.
_MOVED_TO = {
    "": """
        _autodiff.recompute _autodiff.transforms _ext.dtype _ext.operands _ext.registry _ext.signature _ext.tape
        _ext.tensor _indexed_slices _interop.dlpack _methods _numpy.hooks _registry _runtime.members _scopes _shape
        _tracing.control_flow _tracing.function _tracing.printing _variable
    """,
    "GradientTape": "_autodiff.jacobians",
    "Tensor": "_runtime.members",
    "array_api": """
        _array_api.creation _array_api.dtypes _array_api.elementwise _array_api.manipulation _array_api.searching
        _array_api.statistics
    """,
    "array_api.fft": "_array_api.fft",
    "array_api.linalg": "_array_api.linalg",
    "autodiff": "_ext.forward",
    "config": "_ext.function _ext.native _runtime.context _runtime.devices",
    "debugging": "_ext.tensor _runtime.context",
    "distribute": "_distribute.world",
    "linalg": "_ops.linalg.functions",
    "monitoring": "_monitoring.histogram",
    "nest": "_nest",
    "runtime": """
        _runtime.array_api _runtime.buffers _runtime.cancellation _runtime.context _runtime.custom _runtime.executor
        _runtime.names _runtime.packing _runtime.parallel
    """,
}
_RENAMED = {"TensorLike": "Tensor", "_Members": "Tensor", "_restore": "Variable._unpickle"}


def _find_member(module: str, name: str) -> Any:
    old_name = module.removeprefix("eagercy.")
    for namespace in (namespace for namespace, modules in _MOVED_TO.items() if old_name in modules.split()):
        for candidate in (_RENAMED.get(name, name), f"_{name}"):
            with contextlib.suppress(AttributeError):
                return operator.attrgetter(f"{namespace}.{candidate}".lstrip("."))(sys.modules["eagercy"])
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


class _Finder:
    """Goes last in `sys.meta_path`, so it is asked only about modules that do not exist."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not name.startswith("eagercy._"):
            return None
        old_modules = " ".join(_MOVED_TO.values()).split()
        if not any(f"eagercy.{old}.".startswith(f"{name}.") for old in old_modules):
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        # Without a `__file__` of its own, the module would report that of a public one.
        vars(module).update(__file__=None, __getattr__=functools.partial(_find_member, module.__name__))


sys.meta_path.append(_Finder())
