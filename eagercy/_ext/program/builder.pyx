"""The per-op work of the tracer: numbering values, and remembering what inference has found."""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.ref cimport PyObject

from eagercy._ext.dispatch.handler cimport Handler
from eagercy._ext.dispatch.opdef cimport Op
from eagercy._ext.dispatch.thread cimport Suspension, suspend
from eagercy._ext.value.dtype cimport INT_KIND, kind
from eagercy._ext.value.storage cimport new_proxy
from eagercy._ext.value.tensor cimport Tensor, byte_count, stand_in

import sys

from eagercy._base.source import is_users

cdef enum:
    MAX_INT_BYTES = 1024


cdef class GraphBuilder(Handler):
    """Appends ops to a graph. A subclass has `take_in`, `describe` and `stage`, for what has not been seen before.

    Equal specs are one object, so `memo` can go by identity. Nested tracers share it.
    """

    cdef object scope, value_class, node_class
    cdef list specs, nodes
    cdef dict by_id, constants, memo
    cdef set ruled
    cdef public object line  # Stands in for the user's line while another graph is copied in.
    cdef readonly set op_outputs  # Tensor ids. On replay, each is a tensor that nothing else has made.

    def __cinit__(self, *args, **kwargs):
        self.specs, self.nodes, self.by_id, self.constants, self.memo = [], [], {}, {}, {}
        self.ruled, self.op_outputs = set(), set()

    def _start(self, graph, scope, dict memo not None, set ruled not None, type value_class, type node_class):
        self.specs, self.nodes, self.constants = [], [], {}
        graph.specs, graph.nodes, graph.constants, scope.by_id = self.specs, self.nodes, self.constants, self.by_id
        self.scope, self.memo, self.ruled = scope, memo, ruled
        self.value_class, self.node_class = value_class, node_class

    cpdef object index(self, Tensor tensor):
        """Return the value that a tensor stands for, and take in one from outside as a constant or a capture."""
        tensor_id = stand_in(tensor, "A value").id
        found = self.by_id.get(tensor_id)
        if found is not None:
            return found
        if tensor.proxy != NULL or tensor_id in self.ruled:
            return self.take_in(tensor)
        key = (tensor.code, PyBytes_FromStringAndSize(<char*>tensor.dims, tensor.rank * sizeof(Py_ssize_t)))
        if kind(tensor.code) == INT_KIND and byte_count(tensor) <= MAX_INT_BYTES:
            key += (PyBytes_FromStringAndSize(tensor.data, byte_count(tensor)),)
        spec = self.memo.get(key)
        if spec is None:
            spec = self.memo[key] = self.describe(tensor)
        found = self.by_id[tensor_id] = len(self.specs)
        self.specs.append(spec)
        self.constants[found] = tensor
        return found

    cpdef object user_line(self):
        """Return `file:line` for the code that is being traced."""
        if self.line is not None:
            return self.line
        frame = sys._getframe()
        while frame is not None:
            code = frame.f_code
            entry = self.memo.get(<size_t><PyObject*>code)
            if entry is None:
                entry = self.memo[<size_t><PyObject*>code] = (code, {} if is_users(frame) else None)
            lines = entry[1]
            if lines is not None:
                line = lines.get(frame.f_lasti)
                if line is None:
                    line = lines[frame.f_lasti] = f"{code.co_filename}:{frame.f_lineno}"
                return line
            frame = frame.f_back
        return "an unknown line"

    cpdef Tensor new_value(self, spec, line):
        """Return a tensor for the graph's next value."""
        cdef Tensor like = stand_in(spec.like, "A spec")
        value = self.value_class.__new__(self.value_class)
        index = len(self.specs)
        value.spec, value.scope, value.index, value.line = spec, self.scope, index, line
        cdef Tensor tensor = new_proxy(value, like.code, like.rank, like.dims)
        self.specs.append(spec)
        self.by_id[tensor.id] = index
        return tensor

    cpdef list append(self, op, tuple indices, specs):
        """Add a node, and return its outputs."""
        line = self.user_line()
        cdef Py_ssize_t start = len(self.specs)
        cdef list outputs = [self.new_value(spec, line) for spec in specs]
        numbers = (start,) if len(outputs) == 1 else tuple(range(start, start + len(outputs)))
        self.nodes.append(tuple.__new__(self.node_class, (op, indices, numbers, line)))
        return outputs

    def execute(self, Op op not None, list inputs not None):
        if op._definition._foreign or op._definition.compound:
            return self.stage(op, inputs, None)
        indices = tuple([self.index(tensor) for tensor in inputs])
        key = (op, tuple([id((<object>self.specs)[i]) for i in indices]))
        specs = self.memo.get(key)
        if specs is None:
            return self.stage(op, inputs, key)
        cdef list outputs = self.append(op, indices, specs)
        for tensor in outputs:
            self.op_outputs.add((<Tensor>tensor).id)
        return outputs


@cython.final
cdef class Tracing:
    """The `with` block in which a builder takes down its graph, unseen by the recorders and callbacks from outside.

    Entering and leaving are C calls, so Ctrl-C cannot leave the thread in the trace.
    """

    cdef GraphBuilder builder
    cdef Suspension suspension

    def __cinit__(self, GraphBuilder builder not None):
        self.builder = builder

    def __enter__(self):
        if self.suspension is not None:
            raise RuntimeError("A graph is traced only once")
        self.suspension = suspend(True, False, True)
        try:
            self.builder.__enter__()
        except BaseException:
            self.suspension.end()
            raise

    def __exit__(self, *exception):
        if self.suspension is not None:
            self.builder.__exit__(*exception)
            self.suspension.end()
            self.builder.scope.is_open = False
