import numpy as np

import eagercy as ec
from eagercy.errors import InvalidArgumentError as Invalid
from tests.ops.rows import EVERY, FLOATING, REAL, Draw, Row

BLOCK = (Draw((2, 5, 3)),)
ORDERED = ("bool", *REAL, "string")


def falling(x, axis):
    return np.argsort(-x.astype(float), axis, kind="stable")


def top(x):
    places = falling(x, -1)[..., :4]
    return [np.take_along_axis(x, places, -1), places]


def distinct(x):
    seen = list(dict.fromkeys(x.tolist()))
    return [np.array(seen, x.dtype), np.array([seen.index(each) for each in x.tolist()])]


def int32(_):
    return "int32"


PLACES = np.array([[0, 2, 0], [0, 1, 3]])
ROWS = [
    Row(
        "PickAlongAxis",
        lambda x: ec.raw_ops.PickAlongAxis(x, PLACES, 0),
        lambda x: np.take_along_axis(x, PLACES, 0),
        (Draw((4, 3)),),
        FLOATING,
    ),
    Row(
        "Sort PlaceAlongAxis",
        ec.sort,
        np.sort,
        BLOCK,
        ORDERED,
        errors=(
            (lambda: ec.sort([1], direction="up"), Invalid, "direction"),
            (lambda: ec.sort([1], 1), IndexError, "Axis 1.*Op:Sort"),
            (lambda: ec.raw_ops.PickAlongAxis([1.0], [1], 0), IndexError, "index 1"),
            (lambda: ec.raw_ops.PlaceAlongAxis([1.0], [0, 0], 0, [2]), Invalid, "cannot pick"),
        ),
    ),
    Row(
        "Sort", lambda x: ec.sort(x, 1, "DESCENDING"), lambda x: np.sort(x, 1)[:, ::-1], BLOCK, ORDERED, label="falling"
    ),
    Row("ArgSort", ec.argsort, lambda x: x.argsort(kind="stable"), BLOCK, ORDERED, out_dtype=int32, order=0),
    Row(
        "ArgSort",
        lambda x: ec.argsort(x, 1, "DESCENDING"),
        lambda x: falling(x, 1),
        BLOCK,
        REAL,
        out_dtype=int32,
        order=0,
        label="falling",
    ),
    Row(
        "TopKV2",
        lambda x: ec.math.top_k(x, 4),
        top,
        (Draw((2, 2, 11)),),
        REAL,
        errors=(
            (lambda: ec.math.top_k([1, 2], 3), Invalid, r"\(2,\), not 3.*Op:TopKV2"),
            (lambda: ec.math.top_k([1, 2], -1), Invalid, "not -1"),
            (lambda: ec.math.top_k(1), Invalid, r"\(\)"),
        ),
    ),
    Row(
        "SearchSorted",
        ec.searchsorted,
        np.searchsorted,
        (Draw((6,), then=np.sort), Draw((2, 3))),
        REAL,
        out_dtype=int32,
        order=0,
        errors=(
            (lambda: ec.searchsorted([[1], [2]], [[1]]), Invalid, r"\(2, 1\).*\(1, 1\)"),
            (lambda: ec.searchsorted([1], [1], "middle"), Invalid, "side"),
        ),
    ),
    Row(
        "SearchSorted",
        lambda a, v: ec.searchsorted(a, v, "right"),
        lambda a, v: (a[:, None] <= v[..., None]).sum(-1),
        (Draw((2, 6), then=np.sort), Draw((2, 3))),
        REAL,
        out_dtype=int32,
        order=0,
        label="rows",
    ),
    Row(
        "Unique",
        ec.unique,
        distinct,
        (Draw((9,)),),
        EVERY,
        errors=((lambda: ec.unique([[1]]), Invalid, r"vector.*\(1, 1\)"),),
    ),
]
