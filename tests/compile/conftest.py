import sys

import pytest

from eagercy._compile import native


@pytest.fixture(params=["registers", "memory"])
def layout(request, monkeypatch):
    """Make small tensors take the paths of middling ones too."""
    assert native.can_compile()
    for name, module in list(sys.modules.items()) if request.param == "memory" else ():
        if name.startswith("eagercy._compile") and hasattr(module, "TINY"):
            monkeypatch.setattr(module, "TINY", 1)
