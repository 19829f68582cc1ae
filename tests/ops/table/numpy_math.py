import numpy as np

from tests.ops.rows import FLOATING, INEXACT, Draw, Row

POSITIVE, ANY, ROW = Draw((2, 3), 0.5, 3.0), Draw((2, 3)), Draw((3,))


def row(op, ufunc, inputs, dtypes=FLOATING, **options):
    """A ufunc runs the op when it is given tensors."""
    return Row(op, ufunc, ufunc, inputs, dtypes, **options)


ROWS = [
    row("Log2", np.log2, (POSITIVE,), INEXACT),
    row("Log10", np.log10, (POSITIVE,), INEXACT),
    row("Exp2", np.exp2, (ANY,), INEXACT),
    row("Cbrt", np.cbrt, (POSITIVE,)),
    row("LogAddExp", np.logaddexp, (ANY, ROW)),
    row("SignBit", np.signbit, (ANY,), order=0),
    row("CopySign", np.copysign, (ANY, ROW)),
]
