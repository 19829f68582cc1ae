import numpy as np
import scipy.linalg

import eagercy as ec
from eagercy.errors import InvalidArgumentError as Invalid
from tests.ops.rows import COMPLEX, Draw, Row


def separated(noise):
    """One real eigenvalue and a complex pair, far enough apart to keep their order under a small change."""
    return np.array([[1.0, -3.0, 0.5], [1.5, 1.0, 0.0], [0.0, 0.3, 6.0]]) + 0.1 * noise


def shuffled(noise):
    """Rows whose pivots are clear, and out of order."""
    return (3 * np.eye(3) + 0.3 * noise)[..., [1, 2, 0], :]


def lu_reference(x):
    places, lower, upper = scipy.linalg.lu(x, p_indices=True)
    return [np.tril(lower, -1) + upper, np.argsort(places)]


WIDE = ("float32", "float64", *COMPLEX)
ROWS = [
    Row(
        "Lu",
        lambda x: list(ec.linalg.lu(x)),
        lu_reference,
        (Draw((2, 3, 3), then=shuffled),),
        WIDE,
        errors=(
            (lambda: ec.linalg.lu(np.ones((2, 3))), Invalid, "square.*Op:Lu"),
            (lambda: ec.linalg.lu(np.ones((2, 2))), Invalid, "singular.*Op:Lu"),
        ),
    ),
    Row(
        "MatrixSquareRoot Sylvester",
        ec.linalg.sqrtm,
        lambda x: np.stack([scipy.linalg.sqrtm(each) for each in x]).astype(x.dtype),
        (Draw((2, 3, 3), then=separated),),
        WIDE,
        errors=(
            (lambda: ec.linalg.sqrtm(np.ones(3)), Invalid, "square.*Op:MatrixSquareRoot"),
            (lambda: ec.execute("Sylvester", np.eye(2), np.eye(3)), Invalid, "must be equal"),
        ),
    ),
    Row(
        "Eig",
        lambda x: list(ec.linalg.eig(x)),
        lambda x: list(np.linalg.eig(x)),
        (Draw((2, 3, 3), then=separated),),
        WIDE,
        errors=(
            (lambda: ec.array_api.linalg.eig(np.ones((2, 3))), Invalid, "square"),
            (lambda: ec.array_api.linalg.eig([[np.nan]]), Invalid, "NaN"),
        ),
        out_dtype=lambda dtype: "complex64" if dtype in ("float32", "complex64") else "complex128",
    ),
]
