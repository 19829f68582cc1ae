import inspect
import json
import threading

import numpy as np
import pytest

import eagercy as ec

X = ec.constant([1.0, 2.0])


def here():
    return f"{__file__}:{inspect.currentframe().f_back.f_lineno}"


@pytest.fixture
def seen():
    calls = []

    def note(op_type, inputs, attrs, outputs, name):
        calls.append((op_type, attrs, name))
        ec.exp(X)

    ec.debugging.add_op_callback(note)
    ec.debugging.add_op_callback(note)
    yield calls
    ec.debugging.remove_op_callback(note)
    with pytest.raises(KeyError):
        ec.debugging.remove_op_callback(note)


def test_callback_sees_forward_backward_and_custom_ops_of_its_thread(seen):
    thread = threading.Thread(target=lambda: X + X)
    thread.start()
    thread.join()
    op = ec.custom_op(lambda x, *, k=2: x * k, numpy=True, name="Twice")
    op.defgrad(lambda g, out, x: g + g)
    with ec.GradientTape() as tape:
        tape.watch(X)
        y = op(ec.negative(X, name="flip"), name="mine")
    tape.gradient(y, X)
    assert [(call[0], call[2]) for call in seen[:2]] == [("Neg", "flip"), ("Twice", "mine")]
    assert [call[0] for call in seen[2:]] == ["Fill", "Add", "Neg"]
    assert seen[1][1]["k"] == 2


@pytest.fixture
def _checking():
    ec.debugging.enable_check_numerics()
    yield
    ec.debugging.disable_check_numerics()
    assert np.isnan(ec.math.log(-X).numpy()).all()


@pytest.mark.usefixtures("_checking")
def test_check_numerics_names_the_first_op():
    with pytest.raises(ec.errors.InvalidArgumentError, match=r"(?s)Log made inf at .*test_watching.*\[Op:Log\]"):
        ec.math.log(X - 1) * 0
    assert ec.exp(X + ec.constant(-np.inf)).tolist() == [0, 0]


@pytest.mark.usefixtures("_checking")
@pytest.mark.parametrize("outer", [ec.identity, ec.cos], ids=["inf", "zero times inf"])
def test_check_numerics_names_the_forward_line_of_a_backward_op(outer):
    with ec.GradientTape() as tape:
        tape.watch(X)
        root, line = ec.sqrt(X - 1), here()
        y = outer(root)
    with pytest.raises(ec.errors.InvalidArgumentError) as caught:
        tape.gradient(y, X)
    assert f"gradient of Sqrt, which ran at {line}\n" in str(caught.value)
    with pytest.raises(ec.errors.InvalidArgumentError) as caught:
        X / 0
    assert "gradient of" not in str(caught.value)


def test_check_numerics_op_checks_the_gradient_too():
    with ec.GradientTape() as tape:
        tape.watch(X)
        y = ec.sqrt(ec.debugging.check_numerics(X - 1, "shifted"))
    with pytest.raises(ec.errors.InvalidArgumentError, match=r"shifted \(in its derivative\).*Inf"):
        tape.gradient(y, X)


def test_profile(tmp_path):
    with ec.profile(tmp_path / "trace.json") as profile:
        ec.py_func(lambda x: x * x * x, [X], ec.float32)
    X * X
    assert {name: (row.calls, row.bytes) for name, row in profile.stats.items()} == {
        "Mul": (2, 16),
        "EagerPyFunc": (1, 8),
    }
    assert {line.split()[0] for line in str(profile).splitlines()} == {"op", "Mul", "EagerPyFunc"}
    *inner, outer = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in inner] == ["Mul", "Mul"]
    # The table counts no moment twice.
    assert sum(row.seconds for row in profile.stats.values()) == pytest.approx(outer["dur"] / 1e6)
