"""A sampler's bucket layout and its value."""

import math
import numbers
from typing import NamedTuple

from eagercy.errors import InvalidArgumentError, _BadTypeError

MAX_BUCKETS = 10_000


class Histogram(NamedTuple):
    """The samples of one cell at one moment.

    `bucket[i]` counts the samples with `bucket_limit[i - 1] <= sample < bucket_limit[i]`. The last limit is the
    largest float. With no samples, `min` is the largest float and `max` the lowest.
    """

    min: float
    max: float
    num: int
    sum: float
    sum_squares: float
    bucket_limit: list[float]
    bucket: list[int]


class ExponentialBuckets:
    """The `bucket_count` limits `scale * growth_factor**i`, which make `bucket_count + 1` buckets.

    There may be at most 10,000 limits.
    """

    def __init__(self, scale: float, growth_factor: float, bucket_count: int) -> None:
        if not (isinstance(scale, numbers.Real) and isinstance(growth_factor, numbers.Real)):
            raise _BadTypeError(f"scale and growth_factor must be numbers, got {scale!r} and {growth_factor!r}")
        if not isinstance(bucket_count, numbers.Integral):
            raise _BadTypeError(f"bucket_count must be an integer, got {bucket_count!r}")
        if not 0 < scale < math.inf:
            raise InvalidArgumentError(f"scale must be positive and finite, got {scale}")
        if not 1 < growth_factor < math.inf:
            raise InvalidArgumentError(f"growth_factor must be finite and greater than 1, got {growth_factor}")
        if not 1 <= bucket_count <= MAX_BUCKETS:
            raise InvalidArgumentError(f"bucket_count must be from 1 to {MAX_BUCKETS}, got {bucket_count}")
        limits = [float(scale)]
        while len(limits) < bucket_count:
            limits.append(limits[-1] * float(growth_factor))
        if math.isinf(limits[-1]):
            raise InvalidArgumentError(f"The last limit, {scale} * {growth_factor}**{bucket_count - 1}, overflows")
        self.limits: tuple[float, ...] = tuple(limits)
