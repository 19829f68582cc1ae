"""Ops that TensorFlow programs run by name, and whose work the public functions give to other ops."""

from __future__ import annotations

from typing import Any

import numpy as np

from eagercy._define import batching
from eagercy._define.define import define_op
from eagercy._define.elementwise import elementwise_op
from eagercy._ext.batch.level import broadcasting
from eagercy._ext.dispatch.elementwise import Elementwise
from eagercy._graph.inference import same_shape
from eagercy._ops.basic import ones_like, zeros_like
from eagercy._ops.matmul import MAT_MUL, product_grad, product_shape

elementwise_op("AddV2", Elementwise(np.add), "numeric", lambda out, x, y: (1, 1), inputs="x y")


def _flags(adj_x: bool, adj_y: bool) -> dict[str, Any]:
    return {"transpose_a": False, "transpose_b": False, "adjoint_a": adj_x, "adjoint_b": adj_y, "vectors": False}


define_op(
    "BatchMatMulV2",
    inputs=["x: T", "y: T"],
    attrs=["adj_x: bool = False", "adj_y: bool = False", "T: {numeric}"],
    kernel=lambda x, y, **attrs: MAT_MUL(x, y, **_flags(**attrs)),
    infer=lambda x, y, **attrs: product_shape(x, y, **_flags(**attrs)),
    batching=batching.stacks(2),
    grad=lambda g, out, x, y, **attrs: product_grad(g, out, x, y, **_flags(**attrs)),
)

for _name, _dtypes, _kernel in [("ZerosLike", "type", zeros_like), ("OnesLike", "{bool, numeric}", ones_like)]:
    define_op(
        _name,
        inputs=["x: T"],
        outputs=["y: T"],
        attrs=[f"T: {_dtypes}"],
        kernel=_kernel,
        infer=same_shape,
        batching=broadcasting,
        differentiable=False,
    )
