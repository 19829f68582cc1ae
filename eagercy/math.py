"""Elementwise functions, reductions, scans and segment reductions."""

from eagercy._ops.arithmetic import add, conj, divide, multiply, negative, subtract
from eagercy._ops.exponential import exp, log, tanh
from eagercy._ops.normalization import l2_normalize
from eagercy._ops.reductions import (
    argmax,
    argmin,
    count_nonzero,
    reduce_all,
    reduce_any,
    reduce_max,
    reduce_mean,
    reduce_min,
    reduce_std,
    reduce_sum,
    reduce_variance,
)
from eagercy._ops.scans import cumprod, cumsum, reduce_prod
from eagercy._ops.segments import (
    segment_max,
    segment_mean,
    segment_min,
    segment_sum,
    unsorted_segment_max,
    unsorted_segment_mean,
    unsorted_segment_min,
    unsorted_segment_sqrt_n,
    unsorted_segment_sum,
)
from eagercy._ops.softmax import log_softmax, reduce_logsumexp, softmax
from eagercy._ops.sorting import top_k

__all__ = [
    "add",
    "argmax",
    "argmin",
    "conj",
    "count_nonzero",
    "cumprod",
    "cumsum",
    "divide",
    "exp",
    "l2_normalize",
    "log",
    "log_softmax",
    "multiply",
    "negative",
    "reduce_all",
    "reduce_any",
    "reduce_logsumexp",
    "reduce_max",
    "reduce_mean",
    "reduce_min",
    "reduce_prod",
    "reduce_std",
    "reduce_sum",
    "reduce_variance",
    "segment_max",
    "segment_mean",
    "segment_min",
    "segment_sum",
    "softmax",
    "subtract",
    "tanh",
    "top_k",
    "unsorted_segment_max",
    "unsorted_segment_mean",
    "unsorted_segment_min",
    "unsorted_segment_sqrt_n",
    "unsorted_segment_sum",
]
