import numpy as np
import scipy.linalg

import eagercy as ec
from eagercy import linalg as la
from eagercy.errors import InvalidArgumentError as Invalid
from eagercy.errors import UnimplementedError
from tests.ops.rows import INEXACT, NUMERIC, SIGNED, Draw, Row, numpy_einsum

ANY = ("bool", *NUMERIC)
WIDE = ("float32", "float64", "complex64", "complex128")
SINGULAR = [[1.0, 2.0], [2.0, 4.0]]


def hermitian(x):
    return x.conj().swapaxes(-1, -2)


def regular(*shape):
    return Draw(shape, -1, 1, then=lambda x: x + 3 * np.eye(*shape[-2:]))


def spread(*shape):
    """Matrices whose eigenvalues and singular values lie well apart."""
    return Draw(shape, -0.3, 0.3, then=lambda x: x + np.eye(*shape[-2:]) * np.arange(1, 2 * shape[-1], 2))


def ones(*shape):
    return ec.ones(shape)


def with_diagonal(x, diagonal, k):
    x, i = x.copy(), np.arange(diagonal.shape[-1])
    x[..., i - min(k, 0), i + max(k, 0)] = diagonal
    return x


def solve_row(a, b, adjoint, label, errors=()):
    return Row(
        "MatrixSolve",
        lambda x, y: la.solve(x, y, adjoint=adjoint),
        lambda x, y: np.linalg.solve(hermitian(x) if adjoint else x, y),
        (regular(*a), Draw(b)),
        label=label,
        errors=errors,
    )


def triangular_row(a, b, lower, adjoint, errors=()):
    def reference(x, y):
        x = np.tril(x) if lower else np.triu(x)
        return np.linalg.solve(hermitian(x) if adjoint else x, y)

    return Row(
        "MatrixTriangularSolve",
        lambda x, y: la.triangular_solve(x, y, lower=lower, adjoint=adjoint),
        reference,
        (regular(*a), Draw(b)),
        label=f"{lower}-{adjoint}",
        errors=errors,
    )


def of_hermitian(function):
    return lambda x, *rest: function(0.5 * (x + la.adjoint(x)), *rest)


def on_hermitian(function):
    return lambda x, *rest: function(0.5 * (x + hermitian(x)), *rest)


# Vectors are known only up to a phase, so the rows compare products in which that cancels.
def products(u, v, conj):
    return u[..., :, None, :] * conj(v[..., None, :, :])


def projector(columns, conj):
    return (numpy_einsum if conj is np.conj else ec.einsum)("...ik,...jk->...ij", columns, conj(columns))


def eigh_products(x):
    values, vectors = la.eigh(x)
    return [values, products(vectors, vectors, ec.math.conj)]


def eigh_reference(x):
    values, vectors = np.linalg.eigh(x)
    return [values.astype(x.dtype), products(vectors, vectors, np.conj)]


def svd_row(shape, full):
    k = min(shape[-2:])

    def invariants(s, u, v, conj):
        return [s, products(u[..., :k], v[..., :k], conj), *(projector(x[..., k:], conj) for x in (u, v))]

    def reference(x):
        u, s, vh = np.linalg.svd(x, full)
        return invariants(s, u, hermitian(vh), np.conj)

    return Row(
        "Svd" + " CropOrPad" * full,
        lambda x: invariants(*la.svd(x, full), ec.math.conj),
        reference,
        (spread(*shape),),
        WIDE,
        label=f"{shape}-{full}",
    )


def qr_row(shape, full):
    k = min(shape[-2:])

    def invariants(q, r, conj):
        return [q[..., :k], r, projector(q[..., k:], conj)]

    return Row(
        "Qr",
        lambda x: invariants(*la.qr(x, full), ec.math.conj),
        lambda x: invariants(*np.linalg.qr(x, "complete" if full else "reduced"), np.conj),
        (spread(*shape),),
        label=f"{shape}-{full}",
    )


ROWS = [
    Row(
        "MatrixDiag",
        la.diag,
        lambda x: with_diagonal(np.zeros((2, 3, 3), x.dtype), x, 0),
        (Draw((2, 3)),),
        ANY,
        errors=(
            (lambda: la.diag(1.0), Invalid, "scalar.*Op:MatrixDiag"),
            (lambda: la.diag([1.0], k=2**62), Invalid, "fits in memory"),
            (lambda: la.diag([1.0], k=(0, 1)), UnimplementedError, "one diagonal"),
        ),
    ),
    Row("MatrixDiag", lambda x: la.diag(x, k=-2), lambda x: np.diag(x, -2), (Draw((2,)),), label="below"),
    Row(
        "MatrixSetDiag",
        lambda x: la.diag(x, k=1, num_cols=4, padding_value=7),
        lambda x: with_diagonal(np.full((2, 4), 7, x.dtype), x, 1),
        (Draw((2,)),),
        NUMERIC,
        label="padded",
    ),
    Row(
        "MatrixDiagPart",
        lambda x: [la.diag_part(x, k=k) for k in (0, 2, -1, 4)],
        lambda x: [np.diagonal(x, k, -2, -1) for k in (0, 2, -1, 4)],
        (Draw((2, 3, 4)),),
        ANY,
        errors=(
            (lambda: la.diag_part(ones(3)), Invalid, r"matrices.*\(3,\).*Op:MatrixDiagPart"),
            (lambda: la.diag_part(ones(2, 2), k=-3), Invalid, "no diagonal -3"),
        ),
    ),
    Row(
        "MatrixSetDiag",
        lambda x, d: la.set_diag(x, d, k=-1),
        lambda x, d: with_diagonal(x, d, -1),
        (Draw((2, 3, 4)), Draw((2, 2))),
        ANY,
        errors=((lambda: la.set_diag(ones(2, 3), ones(3)), Invalid, r"\(3,\).*\(2, 3\)"),),
    ),
    Row(
        "MatrixBandPart",
        lambda x: [la.band_part(x, 1, -1), la.band_part(x, 9, 0)],
        lambda x: [np.triu(x, -1), np.tril(x)],
        (Draw((2, 4, 3)),),
        ANY,
        errors=((lambda: la.band_part(ones(2, 2), [1, 1], 0), Invalid, "num_lower must be one integer"),),
    ),
    Row("MatrixDiagPart", la.trace, lambda x: np.trace(x, 0, -2, -1), (Draw((2, 3, 2)),), NUMERIC, label="trace"),
    Row("Transpose", la.adjoint, hermitian, (Draw((2, 3, 2)),), NUMERIC, label="adjoint"),
    Row(
        "MatMul",
        lambda a, v, vs: [la.matvec(a, v, adjoint_a=True), la.matvec(a, vs, transpose_a=True)],
        lambda a, v, vs: [v @ a.conj(), (vs[..., None, :] @ a)[..., 0, :]],
        (Draw((2, 3, 4)), Draw((3,)), Draw((2, 1, 3))),
        label="matvec",
        errors=((lambda: la.matvec(ones(3), ones(3)), Invalid, "rank"),),
    ),
    Row(
        "Cross",
        la.cross,
        np.cross,
        (Draw((2, 1, 3)), Draw((4, 3))),
        SIGNED + INEXACT,
        errors=((lambda: la.cross(ones(2), ones(2)), Invalid, "end in 3.*Op:Cross"),),
    ),
    solve_row(
        (3, 3),
        (3, 2),
        False,
        "plain",
        errors=(
            (lambda: la.solve(SINGULAR, ones(2, 1)), Invalid, "singular.*Op:MatrixSolve"),
            (lambda: la.solve(ones(2, 3), ones(2, 1)), Invalid, r"square.*\(2, 3\)"),
            (lambda: la.solve(ones(2, 2), ones(2)), Invalid, r"\(2, 2\).*\(2,\)"),
            (lambda: la.solve(ones(2, 1, 1), ones(3, 1, 1)), Invalid, "Cannot solve"),
        ),
    ),
    solve_row((2, 1, 3, 3), (2, 3, 1), True, "broadcast"),
    solve_row((3, 3), (2, 3, 2), True, "one_matrix"),
    solve_row((2, 0, 0), (0, 2), False, "empty"),
    triangular_row(
        (3, 3),
        (3, 2),
        True,
        False,
        errors=((lambda: la.triangular_solve([[1.0, 0], [1, 0]], ones(2, 1)), Invalid, "zero on its diagonal"),),
    ),
    triangular_row((2, 3, 3), (3, 1), True, True),
    triangular_row((3, 3), (2, 3, 2), False, False),
    triangular_row((2, 1, 3, 3), (2, 3, 2), False, True),
    Row(
        "MatrixInverse",
        lambda x: [la.inv(x), la.inv(x, adjoint=True)],
        lambda x: [np.linalg.inv(x), np.linalg.inv(hermitian(x))],
        (regular(2, 3, 3),),
        errors=((lambda: la.inv([SINGULAR, np.eye(2).tolist()]), Invalid, "singular.*Op:MatrixInverse"),),
    ),
    Row(
        "Cholesky",
        of_hermitian(la.cholesky),
        on_hermitian(np.linalg.cholesky),
        (regular(2, 3, 3),),
        errors=(
            (lambda: la.cholesky([[1.0, 2], [2, 1]]), Invalid, "not positive definite.*Op:Cholesky"),
            (lambda: la.cholesky([[np.nan]]), Invalid, "not positive definite"),
            (lambda: la.cholesky(ec.constant([[1]])), TypeError, "int32"),
        ),
    ),
    Row(
        "MatrixTriangularSolve",
        la.cholesky_solve,
        lambda c, b: scipy.linalg.cho_solve((c, True), b),
        (Draw((3, 3), -1, 1, then=lambda x: x.real + 3 * np.eye(3) + np.tril(x, -1)), Draw((3, 2))),
        label="cholesky_solve",
    ),
    Row(
        "Cholesky",
        of_hermitian(la.logdet),
        on_hermitian(lambda x: np.linalg.slogdet(x)[1]),
        (regular(2, 3, 3),),
        label="logdet",
    ),
    Row("MatrixDeterminant MatrixCofactors", la.det, np.linalg.det, (Draw((2, 4, 4), -1, 1),), order=3),
    Row(
        "MatrixDeterminant",
        la.det,
        np.linalg.det,
        (Draw((4, 3, 3), -1, 1, then=lambda x: x @ (np.tri(4, 3, -1)[:, None] * np.eye(3)) @ x),),
        label="every_rank",
    ),
    Row("MatrixDeterminant", la.det, np.linalg.det, (Draw((1, 1)),), label="one"),
    Row("MatrixDeterminant", la.det, np.linalg.det, (Draw((2, 0, 0)),), label="empty"),
    Row(
        "LogMatrixDeterminant",
        lambda x: list(la.slogdet(-x)),
        lambda x: [y.astype(x.dtype) for y in np.linalg.slogdet(-x)],
        (regular(2, 3, 3),),
    ),
    Row(
        "SelfAdjointEigV2",
        eigh_products,
        eigh_reference,
        (spread(2, 3, 3),),
        tolerance=2,
        errors=((lambda: la.eigh([[np.nan, 0], [0, 1]]), Invalid, "inf or NaN.*Op:SelfAdjointEigV2"),),
    ),
    Row("SelfAdjointEigV2", la.eigvalsh, lambda x: eigh_reference(x)[0], (spread(3, 3),), label="values"),
    Row(
        "Svd",
        lambda x: la.svd(x, compute_uv=False),
        lambda x: np.linalg.svd(x, compute_uv=False),
        (spread(2, 3, 2),),
        errors=((lambda: la.svd([[np.inf, 1]]), Invalid, "inf or NaN.*Op:Svd"),),
    ),
    *(svd_row(shape, full) for shape, full in [((2, 4, 2), False), ((2, 3), False), ((4, 2), True), ((2, 2, 3), True)]),
    *(qr_row(shape, full) for shape, full in [((2, 4, 2), False), ((2, 3), False), ((4, 2), True), ((2, 2, 4), True)]),
]
