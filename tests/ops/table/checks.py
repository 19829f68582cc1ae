import numpy as np

import eagercy as ec
from tests.ops.rows import Draw, Row

ROWS = [
    Row(
        "CheckNumerics",
        lambda x: ec.debugging.check_numerics(x, "x"),
        lambda x: x,
        (Draw((3,)),),
        errors=((lambda: ec.debugging.check_numerics([np.nan], "loss"), ValueError, "loss.*NaN"),),
    )
]
