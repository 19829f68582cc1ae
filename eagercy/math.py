"""Elementwise functions, reductions, scans and segment reductions."""

from eagercy._ops.arithmetic import add, conj, divide, multiply, negative, subtract
from eagercy._ops.exponential import exp, log, tanh
from eagercy._ops.reductions import reduce_sum

__all__ = [
    "add",
    "conj",
    "divide",
    "exp",
    "log",
    "multiply",
    "negative",
    "reduce_sum",
    "subtract",
    "tanh",
]
