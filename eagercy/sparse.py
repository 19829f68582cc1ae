"""Segment reductions over chosen rows, as in an embedding bag."""

from eagercy._exports import publish as _publish
from eagercy._ops import segments as _segments

segment_mean = _segments.sparse_segment_mean
segment_sqrt_n = _segments.sparse_segment_sqrt_n
segment_sum = _segments.sparse_segment_sum

_publish(globals())
