import numpy as np

import eagercy as ec
from eagercy.errors import InvalidArgumentError as Invalid
from tests.ops.rows import COMPLEX, Draw, Row


def separated(noise):
    """One real eigenvalue and a complex pair, far enough apart to keep their order under a small change."""
    return np.array([[1.0, -3.0, 0.5], [1.5, 1.0, 0.0], [0.0, 0.3, 6.0]]) + 0.1 * noise


ROWS = [
    Row(
        "Eig",
        lambda x: list(ec.array_api.linalg.eig(x)),
        lambda x: list(np.linalg.eig(x)),
        (Draw((2, 3, 3), then=separated),),
        ("float32", "float64", *COMPLEX),
        errors=(
            (lambda: ec.array_api.linalg.eig(np.ones((2, 3))), Invalid, "square"),
            (lambda: ec.array_api.linalg.eig([[np.nan]]), Invalid, "NaN"),
        ),
        out_dtype=lambda dtype: "complex64" if dtype in ("float32", "complex64") else "complex128",
    ),
]
