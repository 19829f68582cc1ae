import eagercy as ec
from tests.ops.rows import NUMERIC, Draw, Row

ROWS = [
    Row("Sum Spread", ec.reduce_sum, lambda x: x.sum(), (Draw((2, 3)),), NUMERIC),
    Row(
        "Sum", lambda x: ec.reduce_sum(x, [0, -1]), lambda x: x.sum((0, -1)), (Draw((2, 3, 4)),), NUMERIC, label="axes"
    ),
]
