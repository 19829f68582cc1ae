import re

import numpy as np
import pytest

import eagercy as ec

W = ec.Variable(2.0, name='the "w"')
OTHER = ec.Variable(3.0)
FROZEN = ec.Variable(1.0, trainable=False)
X = ec.constant(1.0)


@pytest.mark.parametrize("used_up", [False, True])
@pytest.mark.parametrize(
    ("function", "source", "reason"),
    [
        (lambda: X * W, X, r"tape.watch\(source\)"),
        (lambda: FROZEN * W, FROZEN, "not trainable"),
        (lambda: X * W, OTHER, "never read"),
        (lambda: W * 2, ec.constant(1), "source has dtype int32"),
        (lambda: ec.cast(W, ec.int32), W, "target has dtype int32"),
        (lambda: ec.stop_gradient(W * 2) * 2, W, "not on the tape.*stop_gradient"),
        (lambda: ec.stop_gradient(W * 2) * OTHER, W, "does not depend.*stop_gradient"),
        (lambda: ec.constant(W.numpy()) * OTHER, W, r"\.numpy\(\)"),
        (lambda: ec.cast(ec.cast(W, ec.int32), ec.float32) * OTHER, W, "Cast"),
        (lambda: ec.custom_gradient(lambda x: (x, lambda g: None))(W * 2), W, "rule .* return"),
    ],
)
def test_explain_says_why_a_gradient_is_none(function, source, reason, used_up):
    with ec.GradientTape(persistent=not used_up) as tape:
        y = function()
    assert tape.gradient(y, source) is None
    assert re.search(reason, tape.explain(y, source))


def test_explain_a_path_and_a_blocked_one():
    with ec.GradientTape() as tape:
        y = ec.exp(W * 2) + ec.sin(OTHER)
        z = ec.numpy_func(np.sin, [y], ec.float32)
    assert tape.explain(y, W) == "The target is connected to the source through Mul, Exp, Add."
    assert "LookupError. No gradient can cross PyFunc" in tape.explain(z, W)
    assert tape.gradient(y, W) is not None
    assert "was not None" in tape.explain(y, W)


def test_to_dot():
    with ec.GradientTape() as tape:
        y = ec.exp(W * 2)
    assert tape.to_dot().splitlines() == [
        "digraph tape {",
        r'  n0 [label="the \"w\":0\nfloat32 ()", shape=ellipse];',
        '  n1 [label="read", shape=box];',
        "  n0 -> n1;",
        '  n2 [label="Mul", shape=box];',
        "  n1 -> n2;",
        r'  n3 [label="Exp\nfloat32 ()", shape=box];',
        "  n2 -> n3;",
        "}",
    ]
    tape.gradient(y, W)
    with pytest.raises(RuntimeError, match="persistent"):
        tape.to_dot()
