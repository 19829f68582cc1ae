"""The metrics that eagercy keeps itself. The counting is done in the core, whether or not this module is imported."""

from eagercy._ext.dispatch.operands import slow_conversions
from eagercy._ext.foreign.py_func import python_op_calls
from eagercy._ext.value.storage import live_tensors
from eagercy._function.function import trace_total
from eagercy._monitoring.metrics import ComputedMetric

ComputedMetric("/eagercy/traces", "Traces of functions", "counter", trace_total.value)
ComputedMetric(
    "/eagercy/slow_conversions", "Values converted to tensors by the general path", "counter", slow_conversions
)
ComputedMetric("/eagercy/python_op_calls", "Calls of Python callables as ops", "counter", python_op_calls)
ComputedMetric("/eagercy/live_tensors", "Tensors that exist", "gauge", lambda: live_tensors()[0])
ComputedMetric("/eagercy/live_bytes", "Host memory that tensors' data takes", "gauge", lambda: live_tensors()[1])
