import sys

import pytest

from eagercy import monitoring
from eagercy._monitoring.metrics import ComputedMetric

client = pytest.importorskip("prometheus_client")
parser = pytest.importorskip("prometheus_client.parser")
exposition = pytest.importorskip("prometheus_client.openmetrics.exposition")
strict_parser = pytest.importorskip("prometheus_client.openmetrics.parser")


@pytest.fixture
def scrape(name):
    """Register before any metric exists; calling gives this test's samples, parsed back from the text format."""
    registry = client.CollectorRegistry(auto_describe=True)
    registry.register(monitoring.PrometheusCollector())
    prefix = name[1:].replace("/", "_")

    def samples():
        families = parser.text_string_to_metric_families(client.generate_latest(registry).decode())
        found = [sample for family in families for sample in family.samples if sample.name.startswith(prefix)]
        return [(sample.name.removeprefix(prefix), sample.labels, sample.value) for sample in found]

    return samples


def test_counters_and_gauges(name, scrape):
    monitoring.Counter(f"{name}/calls/total", "").get_cell().increase_by(3)
    monitoring.IntGauge(f"{name}/queue-depth", "").get_cell().set(-2)
    monitoring.BoolGauge(f"{name}/ready", "").get_cell().set(True)
    monitoring.StringGauge(f"{name}/phase", "").get_cell().set("warm up")
    ComputedMetric(f"{name}/traces", "", "counter", lambda: 7)
    assert scrape() == [
        ("_calls_total", {}, 3),
        ("_queue_depth", {}, -2),
        ("_ready", {}, 1),
        ("_phase_info", {"value": "warm up"}, 1),
        ("_traces_total", {}, 7),
    ]


def test_a_sample_on_a_limit_counts_as_less_or_equal(name, scrape):
    cell = monitoring.Sampler(name, monitoring.ExponentialBuckets(1, 2, 3), "").get_cell()
    for sample in (0.5, 1, 2, 3, 9):
        cell.add(sample)
    buckets = [("_bucket", {"le": le}, n) for le, n in [("1.0", 2), ("2.0", 3), ("4.0", 4), ("+Inf", 5)]]
    assert scrape() == [*buckets, ("_count", {}, 5), ("_sum", {}, 15.5)]


def test_any_label_text_survives(name, scrape):
    text = 'a "quoted"\\ line\nnext} 1 é'
    monitoring.StringGauge(name, text, "value", "a-b", "a.b").get_cell(text, "x", "\udcff").set(text)
    assert scrape() == [("_info", {"value": text, "value_": text, "a_b": "x", "a_b_": "\\udcff"}, 1)]


def test_series_that_openmetrics_would_refuse_lose_only_their_type(name, scrape):
    buckets = monitoring.ExponentialBuckets(1, 2, 1)
    monitoring.Counter(f"{name}/jobs_total", "").get_cell().increase_by(3)
    monitoring.StringGauge(f"{name}/jobs", "")
    monitoring.Sampler(f"{name}/wait", buckets, "")
    for gauge in ("jobs_created", "wait_created"):
        monitoring.IntGauge(f"{name}/{gauge}", "")
    monitoring.Sampler(f"{name}/loss", buckets, "").get_cell().add(-3.0)
    monitoring.Sampler(f"{name}/size", buckets, "").get_cell().add(3.0)
    assert {("_jobs_total", 3), ("_loss_sum", -3), ("_loss_count", 1)} <= {(key, value) for key, _, value in scrape()}
    registry = client.CollectorRegistry(auto_describe=True)
    registry.register(monitoring.PrometheusCollector())
    families = strict_parser.text_string_to_metric_families(exposition.generate_latest(registry).decode())
    assert {family.name: family.type for family in families}[f"{name[1:]}/size".replace("/", "_")] == "histogram"


def test_without_the_library_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "prometheus_client.core", None)
    with pytest.raises(ImportError, match=r"\[monitoring\]"):
        monitoring.PrometheusCollector()
