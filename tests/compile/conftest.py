import sys

import pytest

from eagercy._compile import engine, native


@pytest.fixture
def in_memory(monkeypatch):
    """Make small tensors take the paths of middling ones."""
    assert native.can_compile()
    for name, module in list(sys.modules.items()):
        if name.startswith("eagercy._compile") and hasattr(module, "TINY"):
            monkeypatch.setattr(module, "TINY", 1)


@pytest.fixture
def baseline(monkeypatch):
    """Make code for the lowest CPU level."""
    monkeypatch.setattr(engine, "simd_level", lambda: "baseline")
