"""Linear algebra on the matrices in a tensor's last two axes."""

from eagercy._ops.contraction import einsum, tensordot
from eagercy._ops.linalg.decompositions import eigh, eigvalsh, qr, svd
from eagercy._ops.linalg.functions import expm, lstsq, matrix_rank, normalize, pinv
from eagercy._ops.linalg.matrices import (
    adjoint,
    band_part,
    cross,
    diag,
    diag_part,
    matrix_transpose,
    matvec,
    set_diag,
    trace,
)
from eagercy._ops.linalg.solvers import cholesky, cholesky_solve, det, inv, logdet, slogdet, solve, triangular_solve
from eagercy._ops.matmul import matmul
from eagercy._ops.normalization import l2_normalize
from eagercy._ops.norms import global_norm, norm
from eagercy._ops.sequences import eye

__all__ = [
    "adjoint",
    "band_part",
    "cholesky",
    "cholesky_solve",
    "cross",
    "det",
    "diag",
    "diag_part",
    "eigh",
    "eigvalsh",
    "einsum",
    "expm",
    "eye",
    "global_norm",
    "inv",
    "l2_normalize",
    "logdet",
    "lstsq",
    "matmul",
    "matrix_rank",
    "matrix_transpose",
    "matvec",
    "norm",
    "normalize",
    "pinv",
    "qr",
    "set_diag",
    "slogdet",
    "solve",
    "svd",
    "tensordot",
    "trace",
    "triangular_solve",
]
