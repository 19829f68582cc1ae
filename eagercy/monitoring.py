"""Counters, gauges and histograms, and their export to Prometheus."""

from eagercy._base.histogram import ExponentialBuckets, Histogram
from eagercy._monitoring import builtin as _builtin  # noqa: F401
from eagercy._monitoring.metrics import BoolGauge, Counter, IntGauge, Sampler, StringGauge, metrics
from eagercy._monitoring.prometheus import PrometheusCollector

__all__ = [
    "BoolGauge",
    "Counter",
    "ExponentialBuckets",
    "Histogram",
    "IntGauge",
    "PrometheusCollector",
    "Sampler",
    "StringGauge",
    "metrics",
]
