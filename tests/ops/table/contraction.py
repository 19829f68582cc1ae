import functools

import numpy as np

import eagercy as ec
from eagercy.errors import InvalidArgumentError as Invalid
from tests.ops.rows import Draw, Row, numpy_einsum

M = np.ones((2, 3))


def einsum_row(op, equation, *shapes, errors=()):
    return Row(
        op,
        functools.partial(ec.einsum, equation),
        functools.partial(numpy_einsum, equation),
        tuple(map(Draw, shapes)),
        ("int32", "float32", "float64", "complex128"),
        label=equation,
        errors=errors,
    )


def norm_row(op, ord, axis, keepdims=False, errors=()):
    def reference(x):
        if axis is None:
            return np.linalg.norm(x.ravel(), 2 if ord == "euclidean" else ord).reshape((1,) * x.ndim * keepdims)
        return np.linalg.norm(x, ord, axis, keepdims)

    return Row(
        op,
        lambda x: ec.norm(x, ord, axis, keepdims),
        reference,
        (Draw((2, 3, 2)),),
        label=f"norm-{ord}-{axis}",
        errors=errors,
    )


def clipped(*xs, limit):
    norm = np.sqrt(sum(np.vdot(x, x).real for x in xs))
    return [x * min(1, limit / norm) for x in xs]


ROWS = [
    einsum_row(
        "MatMul",
        "ij,kj->ki",
        (2, 3),
        (4, 3),
        errors=(
            (lambda: ec.einsum("ij,jk", M, M), Invalid, r"Axis j has the sizes 3 and 2.*Op:Einsum"),
            (lambda: ec.einsum("ij,ij", M, M[:1]), Invalid, "Axis i has the sizes 2 and 1"),
            (lambda: ec.einsum("...,...", M, M.T), Invalid, "under the ellipsis"),
            (lambda: ec.einsum("ij,jk", M), Invalid, "2 terms for 1 operands"),
            (lambda: ec.einsum("ijk", M), Invalid, "3 letters for rank 2"),
            (lambda: ec.einsum("i", M), Invalid, "1 letters for rank 2"),
            (lambda: ec.einsum("ij->k", M), Invalid, "unknown letter 'k'"),
            (lambda: ec.einsum("ij->ii", M), Invalid, "repeats 'i'"),
            (lambda: ec.einsum("i..j", M), Invalid, "letters and at most one"),
            (lambda: ec.einsum("ij->i->j", M), Invalid, "letters and at most one"),
            (lambda: ec.einsum("...j->j", M), Invalid, "needs '...'"),
            (lambda: ec.einsum(M, M), TypeError, "equation"),
        ),
    ),
    einsum_row("MatMul", "...iab,...bajk", (2, 1, 2, 3, 2), (3, 2, 3, 2, 2)),
    einsum_row("MatMul", "bi,ijk,bj->bk", (2, 3), (3, 2, 4), (2, 2)),
    einsum_row("MatrixDiagPart Mul", "ijii,k->kji", (2, 3, 2, 2), (4,)),
    Row(
        "MatMul",
        lambda a, b: [ec.tensordot(a, b, axes) for axes in (0, 1, ([1, -1], [1, 0]), (1, 1))],
        lambda a, b: [np.tensordot(a, b, axes) for axes in (0, 1, ([1, -1], [1, 0]), (1, 1))],
        (Draw((2, 3, 4)), Draw((4, 3))),
        label="tensordot",
        errors=(
            (lambda: ec.tensordot(M, M, 1), Invalid, "sizes 3 and 2.*Op:Tensordot"),
            (lambda: ec.tensordot(M, M, 3), Invalid, "3 axes"),
            (lambda: ec.tensordot(M, M, [[0], [0, 1]]), Invalid, "one length"),
            (lambda: ec.tensordot(M, M, [[0, 0], [0, 1]]), Invalid, "twice"),
            (lambda: ec.tensordot(M, M, [2, 0]), IndexError, "out of range"),
        ),
    ),
    norm_row(
        "EuclideanNorm",
        "euclidean",
        None,
        errors=(
            (lambda: ec.norm(M, "fro"), Invalid, "vector norm.*'fro'"),
            (lambda: ec.norm(M, 0), Invalid, "positive"),
            (lambda: ec.norm(M, 3, (0, 1)), Invalid, "matrix norm"),
            (lambda: ec.norm(M, axis=(0, -2)), Invalid, "different"),
            (lambda: ec.norm([1, 2]), TypeError, "int32"),
        ),
    ),
    norm_row("Abs", 1, None, True),
    norm_row("Pow", 2.5, 1),
    norm_row("Max", np.inf, -1, True),
    norm_row("EuclideanNorm", "fro", (0, 2)),
    norm_row("Max", 1, (2, 1)),
    norm_row("Max", np.inf, (0, 1), True),
    norm_row("Svd", 2, (1, 0), True),
    Row(
        "EuclideanNorm",
        lambda x: [ec.clip_by_norm(x, 0.5), ec.clip_by_norm(x, 50), ec.clip_by_norm(x, 0.25, [1])],
        lambda x: [*clipped(x, limit=0.5), x, np.stack([clipped(row, limit=0.25)[0] for row in x])],
        (Draw((2, 3)),),
        label="clip_by_norm",
        errors=((lambda: ec.clip_by_norm(M, -1), Invalid, "negative"),),
    ),
    Row(
        "EuclideanNorm",
        lambda *xs: ec.clip_by_global_norm(xs, 0.5)[0],
        functools.partial(clipped, limit=0.5),
        (Draw((2, 3)), Draw(())),
        label="clip_by_global_norm",
        errors=((lambda: ec.clip_by_global_norm(ec.ones([2]), 1), TypeError, "sequence"),),
    ),
]
