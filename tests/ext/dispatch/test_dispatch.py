import pickle
import sys
import traceback

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import eagercy as ec
from eagercy.errors import AlreadyExistsError, InvalidArgumentError, NotFoundError
from tests.ops.rows import INTEGER, NUMERIC


def test_every_way_in_gives_the_same_result():
    a, b = np.arange(6.0).reshape(2, 3), np.arange(12.0).reshape(4, 3)
    for x, y in [(ec.constant(a), ec.constant(b)), (ec.Variable(a), b), (a, b.tolist()), (list(ec.constant(a)), b)]:
        for result in (
            ec.matmul(x, y, transpose_b=True),
            ec.raw_ops.MatMul(a=x, b=y, transpose_b=True, name="product"),
            ec.execute("MatMul", x, y, transpose_b=True, name=None),
            ec.prepare("MatMul", transpose_b=True)(x, y),
        ):
            assert_array_equal(result.numpy(), a @ b.T, strict=True)


def test_common_calls_enter_no_python():
    x, v = ec.ones([2, 2]), ec.Variable(ec.ones([2, 2]))
    calls = compile(
        "x + x; 2 * x; v @ x; ec.exp(x); ec.reduce_sum(v); ec.execute('Neg', x); ec.constant([1])", "", "exec"
    )
    names, entered = {"x": x, "v": v, "ec": ec}, []
    sys.setprofile(lambda frame, event, _: event == "call" and entered.append(frame.f_code))
    try:
        exec(calls, names)
    finally:
        sys.setprofile(None)
    assert entered == [calls]


@pytest.mark.parametrize("left", [name for name in NUMERIC if name != "bfloat16"])
def test_promotion_follows_the_array_api(left):
    for right in (name for name in NUMERIC if name != "bfloat16"):
        common = np.promote_types(left, right).name
        if (left in INTEGER) == (right in INTEGER) == (common in INTEGER):
            assert (ec.ones([], left) + ec.ones([2], right)).dtype.name == common
        else:
            with pytest.raises(InvalidArgumentError, match=f"{left} and {right}.*Op:Add"):
                ec.ones([], left) + ec.ones([2], right)


def test_promoted_operands_get_gradients_in_their_own_dtype():
    a, b = ec.Variable(2.0), ec.Variable(3.0, dtype=ec.float64)
    with ec.GradientTape() as tape:
        y = a * b
    assert [(g.item(), g.dtype) for g in tape.gradient(y, [a, b])] == [(3, ec.float32), (2, ec.float64)]


@pytest.mark.parametrize(
    ("dtype", "other", "result"),
    [
        ("float16", 2.5, "float16"),
        ("float32", np.ones(2), "float32"),
        ("float32", np.int64(2), "float32"),
        ("float32", True, "float32"),
        ("float32", 1j, "complex64"),
        ("float64", [1j], "complex128"),
        ("float32", np.ones(2, complex), "complex64"),
        ("int8", [1, 2], "int8"),
        ("int32", np.arange(2), "int32"),
    ],
)
def test_operands_adapt(dtype, other, result):
    x = ec.ones([2], dtype)
    assert {(x * other).dtype.name, (other * x).dtype.name} == {result}


@pytest.mark.parametrize("other", [1.0, np.float32(1), np.ones(1), [1.0], 1j, "a"])
def test_operands_keep_their_kind(other):
    with pytest.raises(InvalidArgumentError, match="int32.*Op:Mul"):
        ec.constant([1]) * other


def test_operands_without_a_tensor():
    results = [ec.add(1, 2), ec.add(1, 2.5), ec.add(np.ones(1), 0.1), ec.add([1], np.ones(1, np.int8)), ec.exp(0)]
    assert [r.dtype.name for r in results] == ["int32", "float32", "float64", "int8", "float32"]
    assert results[2].item() == 1.1


@pytest.mark.parametrize(
    ("call", "pattern"),
    [
        (lambda x: x + ec.ones([3]), r"\(2, 2\) and \(3,\).*\[Op:Add\]$"),
        (lambda x: ec.exp(ec.cast(x, ec.int32)), r"'x' has dtype int32, but must be float16.*\[Op:Exp\]$"),
        (lambda x: ec.raw_ops.Add(x=x), r"Expected the inputs.*\[Op:Add\]$"),
        (lambda x: ec.raw_ops.Add(y=x), r"'x' is required \[Op:Add\]$"),
        (lambda x: ec.raw_ops.Add(x, x, x), r"but got 3"),
        (lambda x: ec.raw_ops.Add(x, x, x=x), r"given twice"),
        (lambda x: ec.raw_ops.Add(x, x, axis=1), r"'axis' is no input or attribute"),
        (lambda x: ec.raw_ops.Add(x, x, T=ec.float64), r"float32, but must be float64"),
        (lambda x: ec.raw_ops.MatMul(x, x, transpose_a="yes"), r"'transpose_a' must be of type bool.*\[Op:MatMul\]$"),
        (lambda x: ec.raw_ops.Cast(x), r"'DstT' is required"),
        (lambda x: ec.raw_ops.Pack(x), r"must be a list"),
        (lambda x: ec.raw_ops.Pack([]), r"0 tensors"),
        (lambda x: ec.raw_ops.Pack([x], N=2), r"1 tensors, but needs 2"),
        (lambda x: ec.prepare("MatMul", a=x), r"no attribute 'a'"),
        (lambda x: ec.prepare("MatMul")(x, b=x), r"by position"),
    ],
)
def test_errors_name_the_cause_and_the_op(call, pattern):
    with pytest.raises(InvalidArgumentError, match=pattern) as caught:
        call(ec.ones([2, 2]))
    assert caught.value.error_code == ec.errors.INVALID_ARGUMENT
    assert caught.value.message == str(caught.value)


def test_looking_ops_up():
    definition = ec.op_def("MatMul")
    assert [arg.name for arg in definition.inputs + definition.outputs] == ["a", "b", "product"]
    assert {attr.name: attr.default for attr in definition.attrs}["transpose_a"] is False
    assert "MatMul" in ec.list_ops()
    assert "MatMul" in dir(ec.raw_ops)
    assert not hasattr(ec.raw_ops, "Nothing")
    with pytest.raises(NotFoundError, match="Nothing"):
        ec.execute("Nothing")
    with pytest.raises(AlreadyExistsError, match="built-in"):
        ec.register_op("Add", inputs=[], outputs=[], kernel=print)


@pytest.mark.parametrize(
    ("declared", "good", "canonical", "bad"),
    [
        ("int", np.int8(3), 3, 1.5),
        ("int", ec.constant(3), 3, 2**70),
        ("float", 2, 2.0, "2"),
        ("bool", np.True_, True, 2),
        ("string", b"a", "a", 1),
        ("{'a', 'b'}", "b", "b", "c"),
        ("type", "int8", ec.int8, 3),
        ("{floating}", np.float16, ec.float16, ec.int8),
        ("shape", [None, -1, 2], (None, None, 2), [-2]),
        ("shape", None, ec.TensorShape(None), "ab"),
        ("func", print, print, 1),
        ("list(int)", np.arange(2), (0, 1), 1),
        ("list(string)", ["ab"], ("ab",), "ab"),
        ("list(shape)", [[1], []], ((1,), ()), [1]),
        ("list(func)", [print], (print,), [None]),
    ],
)
def test_attributes(declared, good, canonical, bad):
    seen = []
    op = ec.register_op("Probe", inputs=[], outputs=[], attrs=[f"a: {declared}"], kernel=lambda a: seen.append(a))
    op(a=good)
    assert seen == [canonical]
    with pytest.raises(InvalidArgumentError, match=r"Attribute 'a'.*\[Op:Probe\]"):
        op(a=bad)


def test_signed_zero_attributes_stay_apart():
    op = ec.register_op("SignOfA", inputs=[], outputs=["y: bool"], attrs=["a: float"], kernel=lambda a: np.signbit(a))
    assert [bool(op(a=a)) for a in (0.0, -0.0, 0.0)] == [False, True, False]


def test_list_inputs_and_outputs():
    op = ec.register_op(
        "Lists",
        inputs=["same: N * T", "scale: T", "mixed: Ts"],
        outputs=["scaled: N * T", "passed: Ts"],
        attrs=["N: int", "T: type", "Ts: list(type)"],
        kernel=lambda same, scale, mixed: [x * scale for x in same] + mixed,
        grad=lambda g, out, same, scale, mixed: ([each * scale for each in g[:2]], None, g[2:]),
    )
    x = ec.Variable(1.0, dtype=ec.float64)
    with ec.GradientTape() as tape:
        results = op([0.1, x], 2, ["a", 1, x])
    assert [r.item() for r in results] == [0.2, 2.0, b"a", 1, 1.0]
    assert tape.gradient(results, x).item() == 3


@pytest.mark.parametrize(
    "declaration",
    [
        {"inputs": ["x"]},
        {"inputs": ["x: N * int32"]},
        {"inputs": ["x: int32", "x: int32"]},
        {"inputs": ["x: int32?", "y: int32"]},
        {"inputs": ["x: Unknown"]},
        {"attrs": ["a: integer"]},
        {"attrs": ["a: int = one"]},
    ],
)
def test_bad_declarations(declaration):
    with pytest.raises(ValueError):
        ec.register_op("Bad", **{"inputs": [], "outputs": [], "kernel": print} | declaration)


@pytest.mark.parametrize(("bad", "base"), [(lambda x: x[5], IndexError), (lambda x: x + "a", TypeError)])
def test_an_error_shows_its_public_name_and_survives_pickling(bad, base):
    with pytest.raises(base) as caught:
        bad(ec.ones([2]))
    assert traceback.format_exception_only(caught.value)[0].startswith("eagercy.errors.InvalidArgumentError: ")
    twin = pickle.loads(pickle.dumps(caught.value))
    assert type(twin) is type(caught.value) and twin.message == caught.value.message
