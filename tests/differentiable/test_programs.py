import pytest

from tests.differentiable.checks import check
from tests.differentiable.programs import PROGRAMS

CASES = [
    (name, way)
    for name, (_, _, traces, batches) in PROGRAMS.items()
    for way in ["eager"] + ["traced"] * traces + ["batched"] * batches
]


@pytest.mark.parametrize(("name", "way"), CASES)
def test_the_value_is_numpys_and_the_gradient_is_right(name, way):
    function, point, *_ = PROGRAMS[name]
    check(function, point, way=way)
