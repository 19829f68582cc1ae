import itertools

import numpy as np

import eagercy as ec
from eagercy.errors import InvalidArgumentError as Invalid
from tests.ops.rows import NUMERIC, Draw, Row
from tests.ops.table.reductions import rows


def scan_row(ops, function, ufunc, axis, exclusive, reverse):
    def reference(x):
        x = np.moveaxis(x, axis, 0)[:: -1 if reverse else 1]
        if exclusive:
            x = np.concatenate([np.full_like(x[:1], ufunc.identity), x[:-1]])
        return np.moveaxis(ufunc.accumulate(x)[:: -1 if reverse else 1], 0, axis)

    return Row(
        ops,
        lambda x: function(x, axis, exclusive, reverse),
        reference,
        (Draw((2, 4, 3)),),
        NUMERIC,
        errors=(
            (lambda: function(1.0), IndexError, "Axis 0 .* rank 0"),
            (lambda: function([1], [0, 0]), Invalid, "one integer"),
        ),
        label=f"axis{axis}{'-exclusive' * exclusive}{'-reverse' * reverse}",
    )


ROWS = rows("Prod", ec.reduce_prod, np.prod, NUMERIC)
for options in itertools.product((1, -1), (False, True), (False, True)):
    ROWS.append(scan_row("Cumsum", ec.cumsum, np.add, *options))
    ROWS.append(scan_row("Cumprod LinearRecurrence", ec.math.cumprod, np.multiply, *options))
