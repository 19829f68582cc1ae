"""Counters, gauges and histograms, and their export to Prometheus."""

from eagercy._base.histogram import ExponentialBuckets as ExponentialBuckets
from eagercy._base.histogram import Histogram as Histogram
from eagercy._exports import publish as _publish
from eagercy._monitoring import builtin as _builtin
from eagercy._monitoring.metrics import BoolGauge as BoolGauge
from eagercy._monitoring.metrics import Counter as Counter
from eagercy._monitoring.metrics import IntGauge as IntGauge
from eagercy._monitoring.metrics import Metric as _Metric
from eagercy._monitoring.metrics import Sampler as Sampler
from eagercy._monitoring.metrics import StringGauge as StringGauge
from eagercy._monitoring.metrics import metrics as metrics
from eagercy._monitoring.prometheus import PrometheusCollector as PrometheusCollector

_publish(globals())
