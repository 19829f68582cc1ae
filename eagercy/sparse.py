"""Segment reductions over chosen rows, as in an embedding bag."""

from eagercy._ops.segments import sparse_segment_mean as segment_mean
from eagercy._ops.segments import sparse_segment_sqrt_n as segment_sqrt_n
from eagercy._ops.segments import sparse_segment_sum as segment_sum

__all__ = ["segment_mean", "segment_sqrt_n", "segment_sum"]
