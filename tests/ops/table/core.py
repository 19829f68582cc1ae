import numpy as np

import eagercy as ec
from eagercy.errors import InvalidArgumentError as Invalid
from tests.ops.rows import EVERY, NUMERIC, Draw, Row


def matmul_row(a, b, label, **flags):
    def flipped(x, side):
        x = x.conj() if flags.get(f"adjoint_{side}") else x
        return np.swapaxes(x, -1, -2) if flags.get(f"transpose_{side}") or flags.get(f"adjoint_{side}") else x

    return Row(
        "MatMul",
        (lambda x, y: ec.matmul(x, y, **flags)) if flags else lambda x, y: x @ y,
        lambda x, y: flipped(x, "a") @ flipped(y, "b"),
        (Draw(a), Draw(b)),
        NUMERIC,
        label=label,
    )


ROWS = [
    Row("Identity", ec.identity, lambda x: x, (Draw((2, 3)),), EVERY),
    Row("StopGradient", ec.stop_gradient, lambda x: x, (Draw((2, 3)),), EVERY, order=0),
    Row(
        "Cast",
        lambda x: ec.cast(ec.cast(x, ec.complex128) * 1j, ec.float64),
        lambda x: -np.imag(x).astype(float),
        (Draw((3,)),),
        NUMERIC,
        out_dtype=lambda _: "float64",
        errors=((lambda: ec.cast(b"1", ec.int32), Invalid, "string to int32.*Op:Cast"),),
    ),
    Row(
        "_WidenScalar _NarrowScalar",
        lambda x: ec.raw_ops._WidenScalar(ec.raw_ops._NarrowScalar(x)),
        lambda x: x,
        (Draw(()),),
        ("float64",),
    ),
    Row(
        "Shape", ec.shape, lambda x: np.array(x.shape), (Draw((2, 0, 3)),), EVERY, out_dtype=lambda _: "int32", order=0
    ),
    Row(
        "Reshape",
        lambda x: ec.reshape(x, [ec.constant(4), -1]),
        lambda x: x.reshape(4, -1),
        (Draw((2, 3, 4)),),
        EVERY,
        errors=(
            (lambda: ec.reshape(ec.ones([6]), [4, -1]), Invalid, r"\(6,\).*\(4, -1\).*Op:Reshape"),
            (lambda: ec.reshape(ec.ones([6]), [-1, -1]), Invalid, "negative"),
            (lambda: ec.reshape(ec.ones([1]), [1] * 33), Invalid, "limit of 32"),
        ),
    ),
    Row("ExpandDims", lambda x: ec.expand_dims(x, -2), lambda x: x[:, None], (Draw((2, 3)),), EVERY),
    Row(
        "BroadcastTo SumTo",
        lambda x: ec.broadcast_to(x, [2, 3, 4]),
        lambda x: np.broadcast_to(x, [2, 3, 4]),
        (Draw((3, 1)),),
        EVERY,
        errors=((lambda: ec.broadcast_to([1, 2], [3]), Invalid, r"\(2,\) to \(3,\)"),),
    ),
    Row(
        "Fill",
        lambda x: ec.fill([2, 3], x),
        lambda x: np.broadcast_to(x, [2, 3]),
        (Draw(()),),
        EVERY,
        errors=((lambda: ec.zeros([2**40, 2**40]), MemoryError, "fit in memory"),),
    ),
    Row(
        "Pack",
        lambda x, y: ec.stack([x, y, x], axis=-2),
        lambda x, y: np.stack([x, y, x], axis=-2),
        (Draw((2, 3)), Draw((2, 3))),
        EVERY,
        errors=((lambda: ec.stack([[1], [1, 2]]), Invalid, r"\(1,\).*\(2,\).*Op:Pack"),),
    ),
    Row("Unpack", lambda x: ec.unstack(x, axis=1)[1:], lambda x: [x[:, 1], x[:, 2]], (Draw((2, 3, 2)),), EVERY),
    matmul_row((2, 3), (3, 4), "plain"),
    matmul_row((3, 2), (3, 4), "transpose_a", transpose_a=True),
    matmul_row((2, 3), (4, 3), "adjoint_b", adjoint_b=True),
    matmul_row((2, 1, 3, 2), (3, 4, 3), "both", adjoint_a=True, transpose_b=True),
    matmul_row((2, 2, 3), (3, 4), "stack_by_one"),
    matmul_row((2, 3), (2, 3, 4), "one_by_stack"),
    matmul_row((2, 2, 3), (3,), "by_vector"),
    matmul_row((2, 3), (3,), "matrix_by_vector"),
    matmul_row((3,), (2, 3, 4), "vector_by"),
    matmul_row((3,), (3,), "vectors"),
    matmul_row((2, 0), (0, 3), "empty"),
]
