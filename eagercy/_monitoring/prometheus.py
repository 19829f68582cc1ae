"""Export of all metrics through prometheus_client."""

import itertools
from collections.abc import Iterator
from typing import Any

from eagercy._base.extras import require
from eagercy._ext.value.metrics import SamplerCell
from eagercy._monitoring.metrics import Metric, identifier, metrics

# The label that the export itself adds to a kind of metric.
_RESERVED_LABEL = {"histogram": "le", "info": "value"}


class PrometheusCollector:
    """A collector for `prometheus_client` that reports every metric, also those defined after it was registered.

    Needs the `monitoring` extra.
    """

    def __init__(self) -> None:
        self._core = require("prometheus_client.core", "monitoring")
        self._format_float = require("prometheus_client.utils", "monitoring").floatToGoString

    def collect(self) -> Iterator[Any]:
        """Yield one metric family for each metric. A registry calls this on every scrape."""
        for metric in metrics().values():
            yield self._family(metric)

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
