"""Old programs keep working. That old data keeps opening is tested in test_pickles.py and tests/fitting."""

import pytest

import eagercy as ec
from tests.reliability import surface
from tests.scripts import run_script


def test_no_public_name_or_parameter_is_lost():
    assert surface.breaks(surface.pinned(), surface.current()) == []


def test_compiled_constructors_keep_their_keywords():
    # These have no signature to inspect.
    x = ec.Variable(1.0)
    with ec.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
        with ec.autodiff.ForwardAccumulator(primals=x, tangents=2.0) as accumulator:
            y = 3 * x
    assert (tape.gradient(y, x), tape.gradient(y, x), float(accumulator.jvp(y))) == (None, None, 6)


@pytest.mark.parametrize(
    ("changed", "broken"),
    [
        (lambda x, axis=0, *, name=None: 0, False),
        (lambda x=1, axis=0, extra=2: 0, False),
        (lambda y, axis=0: 0, True),
        (lambda x, axis=1: 0, True),
        (lambda x, *, axis=0: 0, True),
        (lambda x, extra=2, axis=0: 0, True),
        (lambda x, axis=0, *, name: 0, True),
    ],
)
def test_which_changes_count_as_breaks(changed, broken):
    old, new = ({"f": list(surface.parameters(f))} for f in (lambda x, axis=0: 0, changed))
    assert bool(surface.breaks(old, new)) == broken


def test_a_new_op_may_not_reserve_its_name():
    assert surface.breaks({}, {"raw_ops.New": ["0:x", "[reserved]"]})
    assert not surface.breaks({}, {"raw_ops.New": ["0:x"]})


def test_a_users_op_takes_the_name_of_a_later_built_in(tmp_path):
    script = tmp_path / "later.py"
    script.write_text("""
import numpy as np
import eagercy as ec
from eagercy._define.elementwise import elementwise_op

LATER = elementwise_op("Later", np.square, "inexact", lambda out, x: 2 * x)
x = ec.constant(3.0)
assert float(ec.raw_ops.Later(x=x)) == 9
own = ec.custom_op(lambda x: -x, name="Later")
assert [float(f(x)) for f in (own, ec.raw_ops.Later, ec.prepare("Later"), lambda x: ec.execute("Later", x))] == [-3] * 4
both = lambda x: LATER(x) + own(x)
print(float(ec.grad(both)(x)), float(ec.function(both)(x)))
""")
    assert run_script(script, tmp_path).split() == ["5.0", "6.0"]
