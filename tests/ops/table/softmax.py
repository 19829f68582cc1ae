import numpy as np
from scipy.special import log_softmax, softmax

import eagercy as ec
from eagercy.errors import InvalidArgumentError as Invalid
from tests.ops.rows import FLOATING, Draw, Row

BLOCK = (Draw((2, 3, 4)),)
dense, sparse = ec.nn.softmax_cross_entropy_with_logits, ec.nn.sparse_softmax_cross_entropy_with_logits


def dense_row(labels, axis, label, errors=()):
    return Row(
        "SoftmaxCrossEntropy SoftmaxCrossEntropyGrad",
        lambda y, x: dense(y, x, axis),
        lambda y, x: -(y * log_softmax(x, axis)).sum(axis),
        (Draw(labels, 0, 1), *BLOCK),
        FLOATING,
        errors,
        label=label,
    )


ROWS = [
    Row(
        "Softmax SoftmaxGrad",
        ec.nn.softmax,
        lambda x: softmax(x, -1),
        BLOCK,
        FLOATING,
        ((lambda: ec.nn.softmax(1.0), Invalid, "at least one axis.*Op:Softmax"),),
    ),
    Row("Softmax", lambda x: ec.nn.softmax(x, 0), lambda x: softmax(x, 0), BLOCK, FLOATING, label="axis"),
    Row("LogSoftmax", ec.nn.log_softmax, lambda x: log_softmax(x, -1), BLOCK, FLOATING),
    Row("LogSoftmax", lambda x: ec.nn.log_softmax(x, -2), lambda x: log_softmax(x, 1), BLOCK, FLOATING, label="axis"),
    dense_row(
        (2, 3, 4),
        -1,
        "",
        (
            (lambda: dense(ec.ones([2, 1]), ec.ones([2, 3])), Invalid, "each class"),
            (lambda: dense(ec.ones([2, 2]), ec.ones([2, 3])), Invalid, r"\(2, 2\).*\(2, 3\)"),
        ),
    ),
    dense_row((3, 1), 1, "broadcast"),
    Row(
        "SparseSoftmaxCrossEntropy SparseSoftmaxCrossEntropyGrad",
        sparse,
        lambda y, x: -np.take_along_axis(log_softmax(x, -1), y[..., None], -1)[..., 0],
        (np.array([[0, 3, 1], [2, 2, 0]], np.int32), *BLOCK),
        FLOATING,
        errors=(
            (lambda: sparse([0, 3], ec.ones([2, 3])), IndexError, r"label 3, of row 1.*\[0, 3\)"),
            (lambda: sparse([-1, 0], ec.ones([2, 3])), Invalid, "label -1"),
            (lambda: sparse([[0], [1]], ec.ones([2, 3])), Invalid, r"\(2, 1\).*\(2, 3\)"),
        ),
    ),
]
