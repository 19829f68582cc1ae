"""Public modules derive their names from their imports, and the lazy ones stay lazy."""

import pytest

import eagercy as ec
from tests.reliability.surface import public_modules
from tests.scripts import run_script


def test_listing_names_loads_none_of_the_lazy_ones(tmp_path):
    script = tmp_path / "lazy.py"
    script.write_text("""
import sys
import eagercy as ec

before = set(sys.modules)
assert {"sin", "float32", "linalg", "einsum"} <= set(dir(ec)) == set(ec.__all__)
assert not hasattr(ec, "no_such_name")
assert set(sys.modules) == before and not {"eagercy.linalg", "eagercy._ops.contraction"} & before
assert not {"eagercy._graph.tracer", "eagercy._transforms.differences"} & before
print(ec.einsum is ec.linalg.einsum)
""")
    assert run_script(script, tmp_path).split() == ["True"]


def test_the_first_ufunc_loads_few_families_and_misses_no_op(tmp_path):
    script = tmp_path / "ufunc.py"
    script.write_text("""
import sys
import numpy as np
import eagercy as ec

np.ones(2) * ec.ones(2)
assert not {"eagercy._numpy.linalg", "eagercy._ops.scipy_special.ufuncs"} & set(sys.modules)
ec.list_ops()
from eagercy._define.elementwise import UFUNC_OPS
from eagercy._numpy.ufunc_table import CALLS

print(UFUNC_OPS.keys() - CALLS.keys())
""")
    assert run_script(script, tmp_path).split() == ["set()"]


@pytest.mark.parametrize("module", [each for each in public_modules() if each is not ec.raw_ops])
def test_a_star_import_gives_the_public_names(module):
    namespace = {}
    exec(f"from {module.__name__} import *", namespace)
    imported = {name for name in namespace if not name.startswith("__")}
    assert imported == {name for name in dir(module) if not name.startswith("_")}
    assert imported
