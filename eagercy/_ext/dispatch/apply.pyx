"""Dispatch of ops on tensors, and reads of variables."""

from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS

from eagercy._ext.autodiff cimport provenance
from eagercy._ext.autodiff.node cimport PASS_DERIVATIVE, Derivative, Recorder, node_of
from eagercy._ext.dispatch cimport capture
from eagercy._ext.dispatch.opdef cimport (
    ORDINARY, READS_VARIABLE, RUNS_INLINE, Kernel, Op, OpDef, find_definition, name_op,
)
from eagercy._ext.dispatch.thread cimport Suspension, ThreadState, active_state, suspend
from eagercy._ext.kernels.native cimport lib
from eagercy._ext.value.dtype cimport DTYPES, INT32, STRING, dtype_of, is_inexact
from eagercy._ext.value.tensor cimport (
    UNKNOWN, Tensor, TensorLike, VariableBase, alias, host_value, int64_vector, new_tensor, seal, up,
)

import warnings

from eagercy._base.source import is_storing_item, user_line, user_stack_level
from eagercy.errors import GradientWarning, InvalidArgumentError, OpError, ResourceExhaustedError, _BadIndexError

cdef extern from "Python.h":
    Py_ssize_t reference_count "Py_REFCNT" (PyObject* value)

cdef extern from *:
    object take_result "(PyObject *)" (PyObject* owned)  # NULL raises the exception that is set.

ctypedef PyObject* (*BareRun)(Kernel kernel, Op op, PyObject** args, Py_ssize_t n) noexcept

cdef list casts = [None] * DTYPES
cdef Op shape_op = None, fill_op = None


cdef int explain(Op op, error) except -1:
    """Name the op in an exception from its kernel, or raise a status error in its place."""
    name = op._definition.name
    if op.kernel.foreign:
        return 0
    if isinstance(error, OpError):
        return name_op(error, name)
    if isinstance(error, MemoryError):
        raise ResourceExhaustedError(f"{str(error) or 'Out of memory'} [Op:{name}]") from None
    if isinstance(error, (ValueError, OverflowError, IndexError)):
        cls = _BadIndexError if isinstance(error, IndexError) else InvalidArgumentError
        raise cls(f"{error} [Op:{name}]") from None
    return 0


cdef object finish_kernel(Op op, PyObject* returned):
    """The rest of `run_kernel`, for anything but one numeric tensor. It takes the reference."""
    try:
        result = take_result(returned)
    except Exception as error:
        explain(op, error)
        raise
    for output in (result,) if type(result) is Tensor else <list?>result:
        if (<Tensor?>output).code == STRING:
            seal(<Tensor>output)
    return result


cdef inline object run_kernel(Op op, PyObject** args, Py_ssize_t n):
    # Through a bare pointer, since a `try` block saves and restores the thread's exception even when nothing is raised.
    cdef PyObject* result = (<BareRun>op.kernel.run)(op.kernel, op, args, n)
    if result != NULL and type(<object>result) is Tensor and (<Tensor>result).code != STRING:
        return take_result(result)
    return finish_kernel(op, result)


cdef list as_list(PyObject** args, Py_ssize_t n):
    return [<object>args[i] for i in range(n)]


cdef Tensor checked_tensor(value):
    if type(value) is not Tensor:
        raise TypeError(f"Expected a Tensor, not a {type(value).__name__}")
    return <Tensor>value


cdef object checked_outputs(Op op, result):
    return checked_tensor(result) if op._definition.single else [checked_tensor(output) for output in result]


cdef object run_handled(ThreadState state, Op op, list inputs):
    """Offer the op to the innermost handler, or else to what stands behind its proxy inputs."""
    cdef bint transparent = op._definition.role == RUNS_INLINE
    cdef Suspension suspension = suspend(not transparent, False, not transparent)
    try:
        while state is not None and len(state.handlers):
            handler = state.handlers[len(state.handlers) - 1]
            state.handlers = state.handlers[:len(state.handlers) - 1]
            state.refresh()
            result = None
            try:
                result = handler.execute(op, inputs)
            finally:
                if result is not NotImplemented:
                    state.handlers += (handler,)
            if result is not NotImplemented:
                return checked_outputs(op, result)
        for tensor in inputs:
            if (<Tensor>tensor).proxy != NULL:
                result = (<object>(<Tensor>tensor).proxy).execute(op, list(inputs))
                if result is not None:
                    return checked_outputs(op, result)
        return run_on_host(op, inputs)
    finally:
        suspension.end()


cdef object run_on_host(Op op, list inputs):
    if op._definition.role != RUNS_INLINE:
        inputs = [host_value(tensor) for tensor in inputs]
    return run_kernel(op, PySequence_Fast_ITEMS(inputs), len(inputs))


cdef object apply(Op op, PyObject** args, Py_ssize_t n):
    cdef size_t proxy = 0, nodes = 0
    cdef Py_ssize_t i
    for i in range(n):
        proxy |= <size_t>(<Tensor>args[i]).proxy
        nodes |= <size_t>(<Tensor>args[i]).node
    cdef ThreadState state = active_state()
    if state is None:
        return run_handled(None, op, as_list(args, n)) if proxy else run_kernel(op, args, n)
    if proxy or len(state.handlers) or len(state.callbacks) or op._definition.role != ORDINARY or op.kernel.foreign:
        return apply_watched(state, op, args, n, proxy != 0)
    result = run_kernel(op, args, n)
    if nodes:
        record_result(state, op, args, n, result)
    return result


cdef object apply_watched(ThreadState state, Op op, PyObject** args, Py_ssize_t n, bint proxy):
    cdef OpDef definition = op._definition
    cdef Py_ssize_t i, inline_runs = state.inline_runs
    cdef Suspension suspension
    name, state.op_name = state.op_name, None
    cdef long long began = provenance.now() if len(state.callbacks) else 0
    cdef list outer_reads = state.tracked_reads, reads = None
    if op.kernel.foreign and definition.role != RUNS_INLINE and definition.differentiable:
        reads = state.tracked_reads = []
    try:
        if proxy or len(state.handlers):
            result = run_handled(state, op, as_list(args, n))
        else:
            suspension = suspend(definition.role != RUNS_INLINE, False, False)
            try:
                result = run_kernel(op, args, n)
            finally:
                suspension.end()
    finally:
        state.tracked_reads = outer_reads
        state.refresh()
    cdef long long ended = provenance.now() if began else 0
    if definition.role != RUNS_INLINE or state.inline_runs == inline_runs:
        # A node must stand for a tensor that nothing else knows.
        if type(result) is list:
            for i in range(len(<list>result)):
                if reference_count(PySequence_Fast_ITEMS(result)[i]) > 1:
                    (<list>result)[i] = alias((<list>result)[i])
        elif reference_count(<PyObject*>result) > 1:
            result = alias(result)
        if definition.role == READS_VARIABLE:
            link_read(state, op._attrs["variable"], result)
        else:
            if (proxy or len(state.handlers)) and any([tracked(state, args[i]) for i in range(n)]):
                learn_ranks(op, as_list(args, n) + (result if type(result) is list else [result]))
            record_result(state, op, args, n, result)
            if reads:
                result = block_hidden_inputs(state, op, as_list(args, n), reads, result)
    cdef tuple callbacks = state.callbacks
    if callbacks:
        provenance.note_span(began, ended)
        inputs = as_list(args, n)
        outputs = (result,) if definition.single else tuple(result)
        suspension = suspend(True, False, True)
        try:
            for callback in callbacks:
                callback(definition.name, tuple(inputs), op._all_attrs(inputs), outputs, name)
        finally:
            suspension.end()
    return result


cdef object block_hidden_inputs(ThreadState state, Op op, list inputs, list reads, result):
    """No rule speaks for what a kernel closes over, so a gradient for that must be an error."""
    cdef dict hidden = {}
    cdef set declared = {id(tensor) for tensor in inputs}
    for value in reads:
        if isinstance(value, VariableBase):
            offer_variable(state, value)
            value = (<VariableBase>value).handle
        if id(value) not in declared and tracked(state, <PyObject*>value):
            hidden[id(value)] = value
    if state.tracked_reads is not None:
        state.tracked_reads.extend(reads)
    if not hidden:
        return result
    from eagercy._custom.leaks import block
    message = (f"{op._definition.name} at {user_line()} reads a variable or tracked tensor that is not among its "
               "inputs, and no gradient reaches that. Pass it as an input, use py_func, or wrap it in stop_gradient.")
    sources = list(hidden.values())
    return [block(y, sources, message) for y in result] if type(result) is list else block(result, sources, message)


cdef inline int record_result(ThreadState state, Op op, PyObject** args, Py_ssize_t n, result) except -1:
    cdef PyObject* only = <PyObject*>result
    if not op._definition.differentiable:
        return note_cut(state, op, args, n)
    if type(result) is Tensor:
        if is_inexact((<Tensor>result).code):
            return record(state, op, None, args, n, &only, 1)
        return note_cut(state, op, args, n)
    for output in <list>result:
        if is_inexact((<Tensor>output).code):
            return record(state, op, None, args, n, PySequence_Fast_ITEMS(result), len(<list>result))
    return note_cut(state, op, args, n)


cdef int note_cut(ThreadState state, Op op, PyObject** args, Py_ssize_t n) except -1:
    """Tell the tapes, by a record with no outputs, of an op or with None a read that no gradient comes back through."""
    cdef tuple tapes = state.tapes
    for tape in tapes:
        if (<Recorder>tape).state is state:
            (<Recorder>tape).record(op, None, args, n, NULL, 0)
    return 0


cdef list remote_operands(ThreadState state, Op op, Derivative custom, list inputs, list outputs):
    """The inputs to record for outputs that are symbolic, pending or on a device."""
    if not any([tracked(state, <PyObject*>tensor) for tensor in inputs]):
        return inputs
    name = getattr(custom, "name", None) if op is None else op._definition.name
    return [checked_tensor(x) for x in (<object>(<Tensor>outputs[0]).proxy).recorded(name, inputs)]


cdef int learn_ranks(Op op, list tensors) except -1:
    """Rules are traced by rank, so ask for any that is unknown only because it has not been computed yet."""
    cdef Tensor tensor, outline
    for tensor in tensors:
        if tensor.rank == UNKNOWN:
            outline = (<object>tensor.proxy).outline(op)
            if outline is not None:
                tensor.rank, tensor.count, tensor.dims = outline.rank, outline.count, outline.dims
    return 0


cdef int record(ThreadState state, Op op, Derivative custom, PyObject** args, Py_ssize_t n,
                PyObject** outs, Py_ssize_t m) except -1:
    cdef list inputs
    if state.tracked_reads is not None:
        state.tracked_reads.extend([tensor for tensor in as_list(args, n) if (<Tensor>tensor).node != NULL])
    if m and (<Tensor>outs[0]).proxy != NULL:
        inputs = remote_operands(state, op, custom, as_list(args, n), as_list(outs, m))
        args = PySequence_Fast_ITEMS(inputs)
    # Tapes go first, and then accumulators from the outside in, since each tangent is made by ops that those record.
    cdef tuple recorders = state.tapes
    if capture.open_captures:
        capture.note_inputs(args, n)
    for recorder in recorders:
        if (<Recorder>recorder).state is state:
            (<Recorder>recorder).record(op, custom, args, n, outs, m)
    recorders = state.accumulators
    for recorder in recorders:
        if (<Recorder>recorder).state is state:
            (<Recorder>recorder).record(op, custom, args, n, outs, m)
    return 0


cdef bint tracked(ThreadState state, PyObject* tensor) noexcept:
    """Whether a recorder that is recording this thread has a node for the tensor."""
    if state is None or (<Tensor>tensor).node == NULL:
        return False
    for recorder in state.tapes + state.accumulators:
        if (<Recorder>recorder).state is state and node_of(tensor, <Recorder>recorder) != NULL:
            return True
    return False


cdef object apply_list(Op op, list inputs):
    """The list must be the caller's own, since Python code may run while its items are borrowed."""
    return apply(op, PySequence_Fast_ITEMS(inputs), len(inputs))


cdef Tensor apply1(Op op, Tensor a):
    cdef PyObject* args = <PyObject*>a
    return <Tensor>apply(op, &args, 1)


cdef Tensor apply2(Op op, Tensor a, Tensor b):
    cdef PyObject* args[2]
    args[0], args[1] = <PyObject*>a, <PyObject*>b
    return <Tensor>apply(op, args, 2)


cdef Tensor cast(Tensor tensor, int code):
    if tensor.code == code:
        return tensor
    if casts[code] is None:
        casts[code] = find_definition("Cast")._prepare(DstT=dtype_of(code))
    return apply1(<Op>casts[code], tensor)


cdef Tensor shape_tensor(Tensor tensor):
    """The shape as an int64 vector, by an op only if it is not known yet."""
    global shape_op
    if tensor.count != UNKNOWN:
        return int64_vector(tensor.rank, tensor.dims)
    if shape_op is None:
        shape_op = find_definition("Shape")._prepare(out_type="int64")
    return apply1(shape_op, tensor)


cdef Tensor filled(Tensor shape, int code, int value):
    global fill_op
    if fill_op is None:
        fill_op = find_definition("Fill").default()
    cdef Tensor scalar = new_tensor(code, 0, NULL)
    lib.cast(INT32, code, &value, scalar.data, 1)
    return apply2(fill_op, shape, scalar)


cdef inline int offer_variable(ThreadState state, VariableBase variable) except -1:
    for tape in state.tapes:
        if (<Recorder>tape).state is state:
            (<Recorder>tape).notice(variable)
    return 0


cdef int link_read(ThreadState state, VariableBase variable, Tensor value) except -1:
    cdef Tensor handle = variable.handle
    cdef PyObject* source = <PyObject*>handle
    cdef PyObject* target = <PyObject*>value
    if capture.open_captures:
        capture.note_variable(variable)
    if state.tracked_reads is not None:
        state.tracked_reads.append(variable)
    offer_variable(state, variable)
    return record(state, None, PASS_DERIVATIVE, &source, 1, &target, 1) if handle.node != NULL else 0


cdef Tensor read_stored(VariableBase variable):
    """A new tensor with the variable's value in its stored dtype, linked to it on the recorders."""
    if variable.handle is None:
        raise TypeError(f"This {type(variable).__name__} was never initialised")
    cdef ThreadState state = active_state()
    if state is not None and (len(state.handlers) or len(state.callbacks)):
        return <Tensor>apply(find_definition("ReadVariableOp")._prepare(variable=variable, dtype=variable.dtype),
                             NULL, 0)
    cdef Tensor value = alias(variable.current)
    if state is not None:
        link_read(state, variable, value)
    return value


cdef Tensor read_variable(VariableBase variable):
    return cast(read_stored(variable), variable.read_code)


cdef int leave_tape(TensorLike value, bint implicit) except -1:
    """Hear that a value is being read into Python or NumPy."""
    cdef ThreadState state = active_state()
    if state is None:
        return 0
    cdef Tensor tensor = (<VariableBase>value).handle if isinstance(value, VariableBase) else <Tensor>value
    cdef PyObject* pointer = <PyObject*>tensor
    if state.tracked_reads is not None and tensor.node != NULL:
        state.tracked_reads.append(tensor)
    if tracked(state, pointer):
        note_cut(state, None, &pointer, 1)
        if not capture.note_read(tensor) and (implicit or is_storing_item()):
            warnings.warn(
                "A value that a tape is tracking was converted to a NumPy array, and no gradient flows through what "
                "is computed from it. Use eagercy's ops or custom_op, or call .numpy() if that is intended.",
                GradientWarning,
                user_stack_level(),
            )
    return 0


def dispatch(Op op not None, inputs):
    """Run an op on flat tensors that are known to fit its declaration, as a handler's `inputs` are."""
    return apply_list(op, [checked_tensor(tensor) for tensor in inputs])


def compute(Op op not None, inputs):
    """Run an op's kernel on such tensors, past the handlers and the tapes, and return a list of its outputs."""
    result = run_on_host(op, [checked_tensor(tensor) for tensor in inputs])
    return result if type(result) is list else [result]


up.read = read_variable
up.leave_tape = leave_tape
