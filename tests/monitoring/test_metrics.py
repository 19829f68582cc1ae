import math
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from eagercy import errors, monitoring
from eagercy._monitoring.metrics import ComputedMetric

BUCKETS = monitoring.ExponentialBuckets(1.0, 2.0, 3)


def test_each_combination_of_labels_has_its_own_cell(name):
    counter = monitoring.Counter(name, "", "a", "b", "c", "d")
    counter.get_cell(*"wxyz").increase_by(2)
    counter.get_cell(*"wxyz").increase_by(np.int8(3))
    counter.get_cell(*"zyxw")
    assert {key: cell.value() for key, cell in counter.cells().items()} == {tuple("wxyz"): 5, tuple("zyxw"): 0}


@pytest.mark.parametrize(
    ("gauge", "initial", "value", "bad"),
    [
        (monitoring.IntGauge, 0, -(2**63), 1.5),
        (monitoring.BoolGauge, False, np.True_, "no"),
        (monitoring.StringGauge, "", np.str_("é\0x"), b"x"),
    ],
)
def test_a_gauge_keeps_the_last_valid_value(name, gauge, initial, value, bad):
    cell = gauge(name, "").get_cell()
    assert cell.value() == initial
    cell.set(value)
    with pytest.raises(TypeError, match=type(bad).__name__):
        cell.set(bad)
    assert cell.value() == value
    assert type(cell.value()) is type(initial)


@pytest.mark.parametrize(
    ("step", "error", "text"),
    [
        (-1, errors.InvalidArgumentError, "negative"),
        (1.0, TypeError, "integer"),
        (2**63, errors.InvalidArgumentError, "int64"),
        (2**63 - 1, errors.OutOfRangeError, "overflow"),
    ],
)
def test_a_bad_increment_changes_nothing(name, step, error, text):
    cell = monitoring.Counter(name, "").get_cell()
    cell.increase_by(1)
    with pytest.raises(error, match=text):
        cell.increase_by(step)
    assert cell.value() == 1


def test_a_sampler_agrees_with_numpy(name):
    samples = np.concatenate([np.random.default_rng(0).normal(2, 3, 200), [1, 2, 4]])
    cell = monitoring.Sampler(name, BUCKETS, "").get_cell()
    empty = cell.value()
    for sample in samples:
        cell.add(sample)
    got = cell.value()
    assert (empty.num, empty.bucket) == (0, [0] * 4)
    assert (got.min, got.max, got.num) == (samples.min(), samples.max(), 203)
    assert (got.sum, got.sum_squares) == pytest.approx((samples.sum(), samples @ samples))
    assert got.bucket_limit == [1, 2, 4, sys.float_info.max]
    assert got.bucket == np.bincount(np.digitize(samples, [1, 2, 4])).tolist()


@pytest.mark.parametrize("sample", [math.nan, math.inf, 10**400, "1", None])
def test_a_bad_sample_changes_nothing(name, sample):
    cell = monitoring.Sampler(name, BUCKETS, "").get_cell()
    with pytest.raises(errors.InvalidArgumentError, match="A sample must"):
        cell.add(sample)
    assert cell.value().num == 0


@pytest.mark.parametrize(
    ("args", "text"),
    [
        ((0, 2, 3), "scale"),
        ((math.nan, 2, 3), "scale"),
        (("1", 2, 3), "scale"),
        ((1, 1, 3), "growth_factor"),
        ((1, 2, 0), "bucket_count"),
        ((1, 2, 2.5), "bucket_count"),
        ((1, 2, 10**12), "bucket_count"),
        ((1, 10, 400), "overflows"),
    ],
)
def test_bad_buckets(args, text):
    with pytest.raises(errors.InvalidArgumentError, match=text):
        monitoring.ExponentialBuckets(*args)


@pytest.mark.parametrize(
    ("labels", "text"), [("abcde", "limit is 4"), ("aa", "repeats"), ([""], "empty"), ([1], "str")]
)
def test_bad_labels_leave_the_name_free(name, labels, text):
    with pytest.raises(errors.InvalidArgumentError, match=text):
        monitoring.Counter(name, "", *labels)
    assert name not in monitoring.metrics()


@pytest.mark.parametrize(("values", "text"), [((), "takes 1 label"), (("a", "b"), "got 2"), (([],), "must be str")])
def test_bad_label_values(name, values, text):
    with pytest.raises(errors.InvalidArgumentError, match=text):
        monitoring.Counter(name, "", "kind").get_cell(*values)


def test_names_are_unique_here_and_in_the_export(name):
    first = monitoring.Sampler(name, BUCKETS, "")
    with pytest.raises(errors.AlreadyExistsError, match="already exists"):
        monitoring.Counter(name, "")
    with pytest.raises(errors.AlreadyExistsError, match="both be exported"):
        monitoring.IntGauge(f"{name}/count", "")
    assert monitoring.metrics()[name] is first


def test_a_computed_metric_reads_its_source_each_time(name):
    source = []
    cell = ComputedMetric(name, "", "gauge", lambda: len(source)).get_cell()
    assert cell.value() == 0
    source.append(None)
    assert cell.value() == 1


def test_threads_lose_no_update(name):
    counter = monitoring.Counter(f"{name}/calls", "", "key")
    sampler = monitoring.Sampler(name, BUCKETS, "").get_cell()

    def work(_):
        for i in range(2000):
            counter.get_cell(str(i)).increase_by(1)
            sampler.add(i % 8)
            seen = sampler.value()
            assert sum(seen.bucket) == seen.num

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert {cell.value() for cell in counter.cells().values()} == {4}
    assert sampler.value().bucket == [1000, 1000, 2000, 4000]
