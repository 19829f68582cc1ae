import numpy as np

import eagercy as ec
from eagercy.errors import InvalidArgumentError as Invalid
from tests.ops.rows import INEXACT, NUMERIC, REAL, Draw, Row

SORTED = np.array([0, 0, 2, 2, 2], np.int32)
UNSORTED = np.array([[2, 0, -1], [2, 1, 2]])
CHOSEN = np.array([3, 1, 1, 0, 3])


def by_segment(reduce, x, ids, count):
    return np.stack(
        [reduce(x[ids == i], 0) if (ids == i).any() else np.zeros(x.shape[ids.ndim :]) for i in range(count)]
    ).astype(x.dtype)


def sqrt_n(x, axis):
    return x.sum(axis) / len(x) ** 0.5


def rows(name, reduce, dtypes):
    ordered, unordered = (getattr(ec.math, f"{prefix}segment_{name.lower()}") for prefix in ("", "unsorted_"))
    return [
        Row(
            f"Segment{name} SegmentSpread",
            ordered,
            lambda x, ids: by_segment(reduce, x, ids, 3),
            (Draw((5, 2)), SORTED),
            dtypes,
            errors=(
                (lambda: ordered([1, 2], [1, 0]), Invalid, "sorted.*position 1 has 0"),
                (lambda: ordered([1, 2], [-1, 0]), Invalid, "position 0 has -1"),
                (lambda: ordered([1, 2], [0]), Invalid, r"\(2,\).*\(1,\)"),
            ),
        ),
        Row(
            f"UnsortedSegment{name}",
            lambda x, ids: unordered(x, ids, 3),
            lambda x, ids: by_segment(reduce, x, ids, 3),
            (Draw((2, 3, 2)), UNSORTED),
            dtypes,
            errors=(
                (lambda: unordered([1, 2], [0, 2], 2), IndexError, "id 2, at position 1, is not below 2"),
                (lambda: unordered([1], [0], -1), Invalid, "num_segments"),
            ),
        ),
    ]


def sparse_row(op, function, reduce, dtypes, count, sparse_gradient):
    return Row(
        op,
        lambda x: function(x, CHOSEN, SORTED, count, sparse_gradient=sparse_gradient),
        lambda x: by_segment(reduce, x[CHOSEN], SORTED, count or 3),
        (Draw((4, 2)),),
        dtypes,
        label=function.__name__,
    )


ROWS = [
    *rows("Sum", np.sum, NUMERIC),
    *rows("Mean", np.mean, INEXACT),
    *rows("Max", np.max, REAL),
    *rows("Min", np.min, REAL),
    Row(
        "UnsortedSegmentSum",
        lambda x: ec.math.unsorted_segment_sqrt_n(x, UNSORTED, 4),
        lambda x: by_segment(sqrt_n, x, UNSORTED, 4),
        (Draw((2, 3, 2)),),
        label="sqrt_n",
    ),
    sparse_row("SegmentSum", ec.sparse.segment_sum, np.sum, NUMERIC, None, True),
    sparse_row("UnsortedSegmentMean", ec.sparse.segment_mean, np.mean, NUMERIC, 4, False),
    sparse_row("SegmentSum", ec.sparse.segment_sqrt_n, sqrt_n, INEXACT, None, False),
]
