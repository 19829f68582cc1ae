import numpy as np

import eagercy as ec
from tests.ops.rows import NUMERIC, Draw, Row

PAIR = (Draw((3,)), Draw((3,)))
VARIABLES = {ec.as_dtype(name): ec.Variable(ec.zeros([3], name)) for name in NUMERIC}


def updated(x, y):
    return VARIABLES[x.dtype].assign(x).assign_add(y).assign_add(y).assign_sub(x).read_value()


def python_op(run, function, **options):
    return lambda x, y: ec.reshape(run(function, [x, y], x.dtype, **options), [3])


ROWS = [
    Row(
        "ReadVariableOp AssignVariableOp AssignAddVariableOp AssignSubVariableOp",
        updated,
        lambda x, y: 2 * y,
        PAIR,
        NUMERIC,
        order=0,
    ),
    Row("EagerPyFunc", python_op(ec.py_func, lambda x, y: x * x * y), lambda x, y: x * x * y, PAIR),
    Row("PyFunc", python_op(ec.numpy_func, np.add), np.add, PAIR, order=0),
    Row("PyFuncStateless", python_op(ec.numpy_func, np.add, stateful=False), np.add, PAIR, order=0),
]
