"""The Array API's linear algebra."""

from eagercy._array_api.views import cholesky as cholesky
from eagercy._array_api.views import cross as cross
from eagercy._array_api.views import eig as eig
from eagercy._array_api.views import eigvals as eigvals
from eagercy._array_api.views import outer as outer
from eagercy._array_api.views import pinv as pinv
from eagercy._array_api.views import solve as solve
from eagercy._array_api.views import tensordot as tensordot
from eagercy._array_api.views import vecdot as vecdot
from eagercy._exports import publish as _publish
from eagercy._numpy.linalg import QR as _QR
from eagercy._numpy.linalg import SVD as _SVD
from eagercy._numpy.linalg import Eigen as _Eigen
from eagercy._numpy.linalg import SlogDet as _SlogDet
from eagercy._numpy.linalg import diagonal as diagonal
from eagercy._numpy.linalg import eigh as eigh
from eagercy._numpy.linalg import eigvalsh as eigvalsh
from eagercy._numpy.linalg import matrix_norm as matrix_norm
from eagercy._numpy.linalg import matrix_power as matrix_power
from eagercy._numpy.linalg import matrix_rank as matrix_rank
from eagercy._numpy.linalg import qr as qr
from eagercy._numpy.linalg import slogdet as slogdet
from eagercy._numpy.linalg import svd as svd
from eagercy._numpy.linalg import svdvals as svdvals
from eagercy._numpy.linalg import trace as trace
from eagercy._numpy.linalg import vector_norm as vector_norm
from eagercy._ops import matmul as _matmul
from eagercy._ops.linalg.matrices import matrix_transpose as matrix_transpose
from eagercy._ops.linalg.solvers import det as det
from eagercy._ops.linalg.solvers import inv as inv

matmul = _matmul.numpy_matmul

_publish(globals())
