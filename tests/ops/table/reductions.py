import numpy as np
import scipy.special

import eagercy as ec
from eagercy.errors import InvalidArgumentError as Invalid
from tests.ops.rows import EVERY, FLOATING, INEXACT, NUMERIC, REAL, Draw, Row

BLOCK = (Draw((2, 3, 4)),)


def rows(ops, function, reference, dtypes, **options):
    """Over all axes, over two that are apart, and over one that is kept."""
    errors = (
        (lambda: function(ec.ones([2, 3], dtypes[-1]), 2), IndexError, r"Axis 2 .* rank 2.*\[Op:"),
        (lambda: function(ec.ones([2, 3], dtypes[-1]), [1, -1]), Invalid, "twice"),
    )
    small = (Draw((2, 3)),)
    return [
        Row(ops, function, reference, small, dtypes, errors, **options),
        Row(
            ops,
            lambda x: function(x, [0, -1]),
            lambda x: reference(x, axis=(0, -1)),
            (Draw((2, 3, 2)),),
            dtypes,
            label="axes",
            **options,
        ),
        Row(
            ops,
            lambda x: function(x, axis=1, keepdims=True),
            lambda x: reference(x, axis=1, keepdims=True),
            BLOCK,
            dtypes,
            label="keepdims",
            **options,
        ),
    ]


def mean(x, **where):
    return np.mean(x, **where).astype(x.dtype)


def euclidean_norm(x, axis=None, keepdims=False):
    return ec.math.real(ec.math.reduce_euclidean_norm(x, axis, keepdims))


def arg_row(op, function, reference):
    return Row(
        op,
        lambda x: [function(x), function(x, -1), function(x, axis=1, output_type=ec.int32)],
        lambda x: [reference(x, 0), reference(x, -1), reference(x, 1)],
        BLOCK,
        ("bool", *REAL),
        errors=(
            (lambda: function(ec.ones([0, 2])), Invalid, rf"\(0, 2\) is empty.*Op:{op}"),
            (lambda: function(ec.ones([2, 2]), [0, 1]), Invalid, "one integer"),
        ),
        out_dtype=lambda _: "int64",
        order=0,
    )


ROWS = [
    *rows("Sum Spread", ec.reduce_sum, np.sum, NUMERIC),
    *rows("Mean", ec.reduce_mean, mean, NUMERIC),
    *rows("Max ExtremumShares", ec.reduce_max, np.max, REAL),
    *rows("Min", ec.reduce_min, np.min, REAL),
    *rows("Any", ec.reduce_any, np.any, ("bool",)),
    *rows("All", ec.reduce_all, np.all, ("bool",)),
    *rows("Variance", ec.math.reduce_variance, np.var, INEXACT),
    *rows("RootMeanSquare Deviations", ec.math.reduce_std, np.std, INEXACT),
    Row("StdFromVariance", lambda x: ec.execute("StdFromVariance", x), np.sqrt, (Draw((3,), 0.5, 2),), FLOATING),
    *rows("EuclideanNorm", euclidean_norm, np.linalg.vector_norm, INEXACT),
    *rows("LogSumExp LogSumExpGrad AxesToRows RowsToAxes", ec.reduce_logsumexp, scipy.special.logsumexp, FLOATING),
    Row(
        "Sum",
        lambda x: ec.math.count_nonzero(x, 1),
        lambda x: np.count_nonzero(x, 1),
        BLOCK,
        EVERY,
        out_dtype=lambda _: "int64",
        order=0,
        label="count",
    ),
    arg_row("ArgMax", ec.argmax, np.argmax),
    arg_row("ArgMin", ec.argmin, np.argmin),
]
