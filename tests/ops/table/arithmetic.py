import numpy as np

import eagercy as ec
from tests.ops.rows import COMPLEX, INEXACT, NUMERIC, SIGNED, Draw, Row

PAIR = (Draw((2, 1, 3)), Draw((4, 1), 0.5, 2.0))

ROWS = [
    Row("Add", ec.add, np.add, PAIR, (*NUMERIC, "string")),
    Row("Sub", ec.subtract, np.subtract, PAIR, NUMERIC),
    Row("Mul", ec.multiply, np.multiply, PAIR, NUMERIC),
    Row("RealDiv", ec.divide, np.divide, PAIR),
    Row("ZeroMul", ec.raw_ops.ZeroMul, np.multiply, PAIR),
    Row("Neg", ec.negative, np.negative, PAIR[:1], SIGNED + INEXACT),
    Row("Conj", ec.math.conj, np.conj, PAIR[:1], COMPLEX),
    Row("Exp", ec.exp, np.exp, PAIR[:1]),
    Row("Log", ec.math.log, np.log, PAIR[1:]),
    Row("Tanh", ec.tanh, np.tanh, PAIR[:1]),
]
