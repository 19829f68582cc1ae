import gc

import pytest

import eagercy as ec

BUILT_IN = ec.monitoring.metrics()


@pytest.mark.parametrize(
    ("name", "action", "change"),
    [
        ("traces", lambda: ec.function(lambda: 1.0)(), 1),
        ("slow_conversions", lambda: ec.convert_to_tensor(range(3)), 1),
        ("python_op_calls", lambda: ec.py_func(lambda: 1.0, []), 1),
        ("live_tensors", lambda: ec.constant(1.0), 1),
        ("live_bytes", lambda: ec.constant([1.0] * 100), 400),
    ],
)
def test_a_built_in_metric_follows_the_core(name, action, change):
    cell = BUILT_IN[f"/eagercy/{name}"].get_cell()
    gc.collect()
    before = cell.value()
    _kept = action()
    assert cell.value() - before == change
