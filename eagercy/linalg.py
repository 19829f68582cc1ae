"""Linear algebra on the matrices in a tensor's last two axes."""

from eagercy._composite.linalg import expm as expm
from eagercy._composite.linalg import lstsq as lstsq
from eagercy._composite.linalg import matrix_rank as matrix_rank
from eagercy._composite.linalg import normalize as normalize
from eagercy._composite.linalg import pinv as pinv
from eagercy._exports import publish as _publish
from eagercy._ops.contraction import einsum as einsum
from eagercy._ops.contraction import tensordot as tensordot
from eagercy._ops.linalg.decompositions import Qr as _Qr
from eagercy._ops.linalg.decompositions import eigh as eigh
from eagercy._ops.linalg.decompositions import eigvalsh as eigvalsh
from eagercy._ops.linalg.decompositions import qr as qr
from eagercy._ops.linalg.decompositions import svd as svd
from eagercy._ops.linalg.eigen import eig as eig
from eagercy._ops.linalg.eigen import eigvals as eigvals
from eagercy._ops.linalg.factors import Lu as _Lu
from eagercy._ops.linalg.factors import lu as lu
from eagercy._ops.linalg.factors import sqrtm as sqrtm
from eagercy._ops.linalg.matrices import adjoint as adjoint
from eagercy._ops.linalg.matrices import band_part as band_part
from eagercy._ops.linalg.matrices import cross as cross
from eagercy._ops.linalg.matrices import diag as diag
from eagercy._ops.linalg.matrices import diag_part as diag_part
from eagercy._ops.linalg.matrices import matrix_transpose as matrix_transpose
from eagercy._ops.linalg.matrices import matvec as matvec
from eagercy._ops.linalg.matrices import set_diag as set_diag
from eagercy._ops.linalg.matrices import trace as trace
from eagercy._ops.linalg.solvers import LogMatrixDeterminant as _LogMatrixDeterminant
from eagercy._ops.linalg.solvers import cholesky as cholesky
from eagercy._ops.linalg.solvers import cholesky_solve as cholesky_solve
from eagercy._ops.linalg.solvers import det as det
from eagercy._ops.linalg.solvers import inv as inv
from eagercy._ops.linalg.solvers import logdet as logdet
from eagercy._ops.linalg.solvers import slogdet as slogdet
from eagercy._ops.linalg.solvers import solve as solve
from eagercy._ops.linalg.solvers import triangular_solve as triangular_solve
from eagercy._ops.matmul import matmul as matmul
from eagercy._ops.normalization import l2_normalize as l2_normalize
from eagercy._ops.norms import global_norm as global_norm
from eagercy._ops.norms import norm as norm
from eagercy._ops.sequences import eye as eye

_publish(globals())
