"""Export of all metrics through prometheus_client."""

import collections
import itertools
from collections.abc import Iterator
from typing import Any

from eagercy._base.extras import require
from eagercy._ext.value.metrics import SamplerCell
from eagercy._monitoring.metrics import Metric, identifier, metrics

# The label that the export itself adds to a kind of metric.
_RESERVED_LABEL = {"histogram": "le", "info": "value"}
# The names, beside its own, that OpenMetrics keeps for a family of each type, whether or not it has those series.
_RESERVED_SUFFIXES = {
    "counter": ("_total", "_created"),
    "info": ("_info",),
    "histogram": ("_bucket", "_count", "_sum", "_created"),
}


class PrometheusCollector:
    """A collector for `prometheus_client` that reports every metric, also those defined after it was registered.

    Needs the `monitoring` extra.

    A metric `/a/b` is exported as `a_b_total` if it is a `Counter`, as `a_b` if it is an `IntGauge` or a `BoolGauge` (0
    or 1), and as `a_b_info{value="..."} 1` if it is a `StringGauge`. A `Sampler` gives `a_b_count`, `a_b_sum` and
    `a_b_bucket{le="..."}`, where `le` includes its limit, as Prometheus defines it.

    In the names of metrics and labels, characters other than ASCII letters and digits become `_`, and leading ones are
    dropped unless a digit follows. A metric whose series would collide with another's raises `AlreadyExistsError` when
    it is defined. A label that collides with another, or with that `le` or `value`, gets a trailing `_`. Label values
    may hold any text.

    Two kinds of metric are exported with no type, since OpenMetrics would refuse them otherwise: a sampler whose sum is
    negative, and a metric whose name OpenMetrics reserves for another, as it reserves `jobs` for the counter
    `jobs_total`.
    """

    def __init__(self) -> None:
        self._core = require("prometheus_client.core", "monitoring")
        self._format_float = require("prometheus_client.utils", "monitoring").floatToGoString

    def collect(self) -> Iterator[Any]:
        """Yield one metric family for each metric. A registry calls this on every scrape."""
        families = [self._family(metric) for metric in metrics().values()]
        claims = collections.Counter(name for family in families for name in _reserved_names(family))
        for family in families:
            clashes = family.type != "gauge" and any(claims[name] > 1 for name in _reserved_names(family))
            # OpenMetrics takes a histogram's sum for a counter.
            negative = family.type == "histogram" and not all(sample.value >= 0 for sample in family.samples)
            yield from self._untyped(family) if clashes or negative else [family]

    def _untyped(self, family: Any) -> list[Any]:
        """The same series with no type, for a family that would make the whole scrape invalid."""
        parts: dict[str, Any] = {}
        for sample in family.samples:
            if sample.name not in parts:
                parts[sample.name] = self._core.Metric(sample.name, family.documentation, "unknown")
            parts[sample.name].samples.append(sample)
        return list(parts.values())

    def _family(self, metric: Metric[Any]) -> Any:
        family_type = getattr(self._core, f"{metric._kind.title()}MetricFamily")
        family = family_type(metric._export_name(), _encodable(metric.description), labels=_label_names(metric))
        for values, cell in metric.cells().items():
            labels = [_encodable(value) for value in values]
            if metric._kind == "histogram":
                family.add_metric(labels, *self._cumulative(cell))
            elif metric._kind == "info":
                family.add_metric(labels, {"value": _encodable(cell.value())})
            else:
                family.add_metric(labels, int(cell.value()))
        return family

    def _cumulative(self, cell: SamplerCell) -> tuple[list[tuple[str, int]], float]:
        """Prometheus's buckets and the sum. Its bounds include their limit, where a sampler's exclude it."""
        histogram, at_lower_bound = cell._snapshot()
        below = itertools.accumulate(histogram.bucket)
        buckets = [
            (self._format_float(limit), count + equal)
            for limit, count, equal in zip(histogram.bucket_limit, below, at_lower_bound[1:], strict=False)
        ]
        return [*buckets, ("+Inf", histogram.num)], histogram.sum


def _reserved_names(family: Any) -> list[str]:
    return [family.name + suffix for suffix in ("", *_RESERVED_SUFFIXES.get(family.type, ()))]


def _label_names(metric: Metric[Any]) -> list[str]:
    names: list[str] = []
    for label in metric.labels:
        name = identifier(label)
        while name in names or name == _RESERVED_LABEL.get(metric._kind):
            name += "_"
        names.append(name)
    return names


def _encodable(text: str) -> str:
    """Spell out lone surrogates, as in undecodable file names, which would otherwise fail the whole scrape."""
    return text.encode(errors="backslashreplace").decode()
