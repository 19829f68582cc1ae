import numpy as np

import eagercy as ec
from eagercy.errors import InvalidArgumentError as Invalid
from tests.ops.rows import COMPLEX, EVERY, FLOATING, INEXACT, INTEGER, NUMERIC, REAL, Draw, Row

ANY, POSITIVE = (Draw((2, 3)),), (Draw((2, 3), 0.5, 2.0),)
PAIR = (Draw((2, 1, 3)), Draw((4, 1), 0.5, 2.0))
# Quarters, on which every float dtype rounds and divides alike.
QUARTERS = (
    Draw((2, 1, 3), -9, 9, then=lambda x: np.round(x * 2) / 2 + 0.25),
    Draw((4, 1), 1, 3, then=lambda y: np.round(y)),
)
SPECIALS = (np.array([0.0, -1.5, np.inf, -np.inf, np.nan]),)
WIDE = ("float32", "float64")


def division_by_zero(function, name):
    return ((lambda: function([1, 2], [1, 0]), Invalid, f"division by zero.*Op:{name}"),)


ARITHMETIC = [
    Row(
        "Add",
        ec.add,
        np.add,
        PAIR,
        (*NUMERIC, "string"),
        errors=((lambda: ec.add([1, 2], [1, 2, 3]), Invalid, r"\(2,\) and \(3,\).*Op:Add"),),
    ),
    Row("Sub", ec.subtract, np.subtract, PAIR, NUMERIC),
    Row("Mul", ec.multiply, np.multiply, PAIR, NUMERIC),
    Row("RealDiv", ec.divide, np.divide, PAIR),
    Row("RealDiv", ec.realdiv, np.divide, PAIR[::-1], WIDE, label="realdiv", order=0),
    Row("ZeroMul", ec.raw_ops.ZeroMul, np.multiply, PAIR),
    Row("ZeroDiv", ec.raw_ops.ZeroDiv, np.divide, PAIR),
    Row("Xdivy", ec.math.xdivy, np.divide, PAIR),
    Row("MulNoNan", ec.math.multiply_no_nan, np.multiply, PAIR),
    Row("DivNoNan", ec.math.divide_no_nan, np.divide, PAIR),
    Row("DivNoNan", ec.math.reciprocal_no_nan, np.reciprocal, POSITIVE, label="reciprocal"),
    Row("Reciprocal", ec.math.reciprocal, np.reciprocal, POSITIVE),
    Row("Neg", ec.negative, np.negative, ANY, NUMERIC),
    Row("Square", ec.square, np.square, ANY, NUMERIC),
    Row("SquaredDifference", ec.math.squared_difference, lambda x, y: (x - y) ** 2, PAIR, REAL),
    Row("Conj", ec.math.squared_difference, lambda x, y: abs(x - y) ** 2 + 0j, PAIR, COMPLEX, label="distance"),
    Row(
        "AddN",
        lambda x, y: ec.add_n([x, y, x, x]),
        lambda x, y: 3 * x + y,
        ANY * 2,
        NUMERIC,
        errors=(
            (lambda: ec.add_n([[1, 2], [1]]), Invalid, r"\(2,\) and \(1,\).*Op:AddN"),
            (lambda: ec.add_n([]), Invalid, "0 tensors.*Op:AddN"),
        ),
    ),
    Row("AddN", lambda x: ec.add_n([x]), lambda x: x, ANY, NUMERIC, label="one"),
    Row(
        "Mul",
        ec.scalar_mul,
        np.multiply,
        (Draw(()), *ANY),
        NUMERIC,
        errors=((lambda: ec.scalar_mul([1, 2], [1, 2]), Invalid, r"scalar.*\(2,\)"),),
        label="scalar",
    ),
    Row(
        "Mul Add",
        lambda c, x: ec.math.polyval([2, c, 1], x),
        lambda c, x: 2 * x * x + c * x + 1,
        PAIR,
        NUMERIC,
        errors=((lambda: ec.math.polyval(ec.ones([2]), 1.0), Invalid, "must be a list"),),
        label="polyval",
    ),
]

COMPLEX_PARTS = [
    Row("Conj", ec.math.conj, np.conj, ANY, COMPLEX),
    Row("Real", ec.math.real, np.real, ANY, COMPLEX),
    Row("Imag", ec.math.imag, np.imag, ANY, COMPLEX),
    Row(
        "Complex",
        ec.complex,
        lambda x, y: x + 1j * y,
        PAIR,
        WIDE,
        errors=((lambda: ec.complex([1.0, 2.0], [1.0] * 3), Invalid, r"\(2,\) and \(3,\).*Op:Complex"),),
    ),
    Row("Abs", ec.abs, np.abs, ANY, REAL),
    Row("ComplexAbs", ec.abs, np.abs, ANY, COMPLEX),
    Row("Sign", ec.sign, np.sign, ANY, REAL),
    Row("ComplexAbs", ec.sign, lambda z: z / abs(z), ANY, COMPLEX, label="sign"),
    Row("Atan2", ec.math.angle, np.angle, ANY, COMPLEX, label="angle"),
    Row("SelectV2", ec.math.angle, np.angle, ANY, FLOATING, order=0, label="angle"),
]

ROUNDING = [
    Row("Floor", ec.floor, np.floor, ANY, FLOATING, order=0),
    Row("Ceil", ec.math.ceil, np.ceil, ANY, FLOATING, order=0),
    Row("Rint", ec.math.rint, np.rint, ANY, FLOATING, order=0),
    Row("Round", ec.round, np.rint, ANY, INEXACT, order=0),
    Row(
        "FloorDiv",
        ec.math.floordiv,
        np.floor_divide,
        QUARTERS,
        REAL,
        division_by_zero(ec.math.floordiv, "FloorDiv"),
        order=0,
    ),
    Row("FloorMod", ec.math.floormod, np.remainder, QUARTERS, REAL, division_by_zero(ec.math.mod, "FloorMod")),
    Row("TruncateMod", ec.truncatemod, np.fmod, QUARTERS, REAL, division_by_zero(ec.truncatemod, "TruncateMod")),
    Row("Trunc", ec.truncatediv, lambda x, y: np.trunc(x / y), QUARTERS, FLOATING, order=0),
    Row("NextAfter", ec.math.nextafter, np.nextafter, PAIR, WIDE),
]

LOGIC = [
    Row("Equal", ec.equal, np.equal, PAIR, EVERY, order=0),
    Row("NotEqual", ec.not_equal, np.not_equal, PAIR, EVERY, order=0),
    Row("Less", ec.less, np.less, PAIR, REAL, ((lambda: ec.less(1j, 2j), TypeError, "complex.*Op:Less"),), order=0),
    Row("LessEqual", ec.less_equal, np.less_equal, PAIR, REAL, order=0),
    Row("Greater", ec.greater, np.greater, PAIR, REAL, order=0),
    Row("GreaterEqual", ec.greater_equal, np.greater_equal, PAIR, REAL, order=0),
    *(
        Row(
            name,
            lambda x, s, f=function: f(x * ec.cast(s, x.dtype)),
            lambda x, s, f=reference: f(s),
            (Draw((), 1, 2), *SPECIALS),
            FLOATING,
            order=0,
        )
        for name, function, reference in [
            ("IsFinite", ec.math.is_finite, np.isfinite),
            ("IsInf", ec.math.is_inf, np.isinf),
            ("IsNan", ec.math.is_nan, np.isnan),
        ]
    ),
    Row("LogicalAnd", ec.logical_and, np.logical_and, PAIR, ("bool",), order=0),
    Row("LogicalOr", ec.logical_or, np.logical_or, PAIR, ("bool",), order=0),
    Row("LogicalXor", ec.math.logical_xor, np.logical_xor, PAIR, ("bool",), order=0),
    Row("LogicalNot", ec.logical_not, np.logical_not, ANY, ("bool",), order=0),
    Row("BitwiseAnd", ec.bitwise.bitwise_and, np.bitwise_and, PAIR, INTEGER, order=0),
    Row("BitwiseOr", ec.bitwise.bitwise_or, np.bitwise_or, PAIR, INTEGER, order=0),
    Row("BitwiseXor", ec.bitwise.bitwise_xor, np.bitwise_xor, PAIR, INTEGER, order=0),
    Row("Invert", ec.bitwise.invert, np.invert, ANY, INTEGER, order=0),
    Row("LeftShift", ec.bitwise.left_shift, np.left_shift, PAIR, INTEGER, order=0),
    Row("RightShift", ec.bitwise.right_shift, np.right_shift, PAIR, INTEGER, order=0),
]

SELECTION = [
    Row(
        "SelectV2",
        ec.where,
        np.where,
        (np.arange(6).reshape(2, 1, 1, 3) % 2 == 0, *PAIR),
        EVERY,
        errors=(
            (lambda: ec.where([True], [1]), Invalid, "both x and y"),
            (lambda: ec.where(ec.constant([1]), 1, 2), TypeError, "condition.*int32.*Op:SelectV2"),
            (lambda: ec.where([True] * 3, [1, 2], 2), Invalid, r"\(3,\) and \(2,\).*Op:SelectV2"),
        ),
    ),
    Row("Maximum", ec.maximum, np.maximum, PAIR, REAL),
    Row("Minimum", ec.minimum, np.minimum, PAIR, REAL),
    Row(
        "Maximum Minimum",
        ec.clip_by_value,
        lambda x, low, high: np.maximum(np.minimum(x, high), low),
        (Draw((4, 3)), Draw((3,), -1, 0), Draw((), 0, 1)),
        REAL,
        errors=((lambda: ec.clip_by_value([1.0], [0.0, 1.0], 2.0), Invalid, r"\(1,\) to \(2,\)"),),
    ),
]

ROWS = ARITHMETIC + COMPLEX_PARTS + ROUNDING + LOGIC + SELECTION
