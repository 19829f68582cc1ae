"""The libraries that can be timed. Only worker processes import them."""

import importlib
import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

NAMES = ("eagercy", "numpy", "torch", "tensorflow", "jax", "autograd", "numba")


@dataclass(frozen=True)
class Library:
    module: ModuleType
    xp: ModuleType  # where its array functions are
    tensor: Callable[[np.ndarray], Any]

    def allow_float64(self, allowed: bool) -> None:
        """JAX narrows float64 unless it is told not to, and then it widens its defaults."""
        if self.module.__name__ == "jax":
            self.module.config.update("jax_enable_x64", allowed)

    def warm_compiler(self) -> None:
        """Compile the gradient of some small loop, so that no row's first call pays for loading the compiler."""
        module, xp = self.module, self.xp
        if module.__name__ == "jax":
            loop = module.grad(lambda x: module.lax.scan(lambda s, row: (xp.sin(s * row), None), x[0], x)[0])
            module.jit(loop)(xp.ones(3)).block_until_ready()
        elif module.__name__ == "eagercy":
            loop = module.grad(lambda x: module.foldl(lambda s, row: xp.sin(s * row), x, x[0]))
            module.function(loop, jit_compile=True)(xp.ones([3]))


def installed() -> list[str]:
    return [name for name in NAMES if importlib.util.find_spec(name)]


def load(name: str) -> Library:
    module = importlib.import_module(name)
    match name:
        case "eagercy" | "tensorflow":
            return Library(module, module, module.constant)
        case "torch":
            return Library(module, module, module.tensor)
        case "jax":
            module.config.update("jax_cpu_enable_async_dispatch", False)
            return Library(module, module.numpy, module.numpy.array)
        case "autograd":
            return Library(module, importlib.import_module("autograd.numpy"), np.array)
        case _:
            return Library(module, module, np.array)


def to_numpy(value: Any) -> np.ndarray:
    if hasattr(value, "detach"):
        value = value.detach()
    return np.asarray(value.numpy() if hasattr(value, "numpy") else value)
