import numpy as np
import pytest

import eagercy as ec
from eagercy.errors import InvalidArgumentError


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("equal", ([1, 1], 1), ([1, 2], 1)),
        ("equal", ("a", "a"), ("a", "b")),
        ("none_equal", ([1, 2], 3), ([1, 2], 2)),
        ("less", (1, 2), (2, 2)),
        ("less_equal", (2, 2), (3, 2)),
        ("greater", (2, 1), (2, 2)),
        ("greater_equal", (2.0, 2), (np.nan, 2)),
        ("positive", (1,), (0,)),
        ("negative", (-1,), (0,)),
        ("non_negative", (0,), (-1,)),
        ("non_positive", (0,), (1,)),
        ("near", (1.0, 1 + 1e-6), (1.0, 1 + 1e-5)),
        ("rank", ([1], 1), ([1], 0)),
        ("rank_at_least", ([1], 0), ([1], 2)),
        ("all_finite", (1.0,), (np.inf,)),
    ],
)
def test_assertion(name, good, bad):
    check = getattr(ec.debugging, f"assert_{name}")
    check(*good, message="my words")
    with pytest.raises(InvalidArgumentError, match="my words"):
        check(*bad, message="my words")


def test_message_shows_the_elements_at_fault():
    with pytest.raises(InvalidArgumentError, match=r"first at \[1\]: x is \[5, 7\] where y is \[3, 3\] \[Op:Assert\]"):
        ec.assert_less([1, 5, 7], 3)
    with pytest.raises(InvalidArgumentError, match=r"too big: \[0, 1, \.\.\.\]"):
        ec.Assert(False, ["too big:", ec.range(9)], summarize=2)
    with pytest.raises(InvalidArgumentError, match="shapes"):
        ec.assert_equal([1, 2], [1, 2, 3])
    with pytest.raises(TypeError, match="must be int32, but is float32"):
        ec.debugging.assert_type(1.0, ec.int32)


def test_traced_assertion_runs_on_every_call_and_leaves_gradients_alone():
    @ec.function
    def root(x):
        assert ec.inside_function()
        assert not ec.executing_eagerly()
        assert ec.get_static_value(x) is None
        with ec.control_dependencies([ec.debugging.assert_positive(x)]):
            return ec.sqrt(x)

    assert ec.grad(root)(ec.constant(4.0)) == 0.25
    with pytest.raises(InvalidArgumentError, match="x > 0"):
        root(ec.constant(-4.0))
    assert root.trace_count == 1
