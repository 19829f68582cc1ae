"""With one rank. tests/distribute runs several."""

import eagercy as ec
from eagercy.errors import InvalidArgumentError as Invalid
from tests.ops.rows import INEXACT, NUMERIC, REAL, Draw, Row

PAIR = (Draw((2, 3)), Draw(()))

ROWS = [
    *(
        Row(
            "CollectiveAllReduce",
            lambda *xs, op=op: ec.distribute.all_reduce(xs, op),
            lambda *xs: xs,
            PAIR,
            dtypes,
            label=op,
        )
        for op, dtypes in [("sum", NUMERIC), ("mean", INEXACT), ("max", REAL)]
    ),
    Row(
        "CollectiveBroadcast",
        lambda *xs: ec.distribute.broadcast(xs),
        lambda *xs: xs,
        PAIR,
        ("bool", *NUMERIC),
        errors=((lambda: ec.distribute.broadcast(1.0, root=1), Invalid, "root is 1.*Op:CollectiveBroadcast"),),
    ),
    Row(
        "CollectiveAllGather",
        lambda *xs: ec.distribute.all_gather(xs),
        lambda *xs: [x[None] for x in xs],
        PAIR,
        ("bool", *NUMERIC),
    ),
]
