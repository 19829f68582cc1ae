import numpy as np

import eagercy as ec
from tests.ops.rows import NUMERIC, Draw, Row

ROWS = [
    Row("AddV2", lambda x, y: ec.raw_ops.AddV2(x=x, y=y), np.add, (Draw((2, 3)), Draw((3,))), NUMERIC),
    Row(
        "BatchMatMulV2",
        lambda x, y: ec.raw_ops.BatchMatMulV2(x=x, y=y, adj_y=True),
        lambda x, y: x @ y.conj().T,
        (Draw((2, 1, 3)), Draw((2, 3))),
    ),
    Row("ZerosLike", lambda x: ec.raw_ops.ZerosLike(x=x), np.zeros_like, (Draw((2, 3)),), NUMERIC, order=0),
    Row("OnesLike", lambda x: ec.raw_ops.OnesLike(x=x), np.ones_like, (Draw((2, 3)),), NUMERIC, order=0),
]
