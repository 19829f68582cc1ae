"""Dispatch of ops on tensors, and reads of variables."""

from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS

from eagercy._ext.dispatch.capture cimport KERNEL, Capture, note_inputs, note_variable, open_capture
from eagercy._ext.dispatch.handler cimport Handler, is_staging
from eagercy._ext.dispatch.opdef cimport Kernel, Op, OpDef, find_definition, name_op
from eagercy._ext.dispatch.recorder cimport any_tracked, note_cut, offer_variable, record, step_outside, tracked
from eagercy._ext.dispatch.thread cimport Suspension, ThreadState, active_state, is_intercepted, suspend
from eagercy._ext.dispatch.weak cimport is_weak_call, mark_proxies, narrowed, run_double_loop
from eagercy._ext.kernels.native cimport lib
from eagercy._ext.value.convert cimport EXACT, from_data
from eagercy._ext.value.dtype cimport (
    COMPLEX128, COMPLEX64, DTYPES, FLOAT32, FLOAT64, INT32, STRING, code_of, dtype_of, is_inexact,
)
from eagercy._ext.value.operators cimport up
from eagercy._ext.value.storage cimport alias, cast_data, int64_vector, new_tensor, new_weak, seal
from eagercy._ext.value.tensor cimport UNKNOWN, Tensor, VariableBase, as_list, host_value, is_weak_float

from time import perf_counter_ns

from eagercy.errors import InvalidArgumentError, OpError, ResourceExhaustedError, _BadIndexError

cdef extern from *:
    object take_result "(PyObject *)" (PyObject* owned)  # NULL raises the exception that is set.

ctypedef PyObject* (*BareRun)(Kernel kernel, Op op, PyObject** args, Py_ssize_t n) noexcept

cdef list casts = [None] * DTYPES, NO_PROXIES = []
cdef Op shape_op = None, fill_op = None, widen_op = None, narrow_op = None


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


cdef object run_in_double(Op op, PyObject** args, Py_ssize_t n):
    """Run the kernel of a weak call on host tensors."""
    cdef Tensor quick = run_double_loop(op, args, n)
    if quick is not None:
        return quick
    cdef list inputs = [None] * n
    cdef Py_ssize_t i
    for i in range(n):
        inputs[i] = cast_data(<Tensor>args[i], FLOAT64) if is_weak_float(<Tensor>args[i]) else <Tensor>args[i]
    result = run_kernel(op, PySequence_Fast_ITEMS(inputs), n)
    return narrowed(<Tensor>result) if type(result) is Tensor else [narrowed(output) for output in result]


cdef object run_any_kernel(Op op, PyObject** args, Py_ssize_t n):
    return run_in_double(op, args, n) if is_weak_call(op, args, n) else run_kernel(op, args, n)


cdef Tensor checked_tensor(value):
    if type(value) is not Tensor:
        raise TypeError(f"Expected a Tensor, not a {type(value).__name__}")
    return <Tensor>value


cdef object checked_outputs(Op op, result):
    """A handler's outputs, which may be a list even for one, in the form that the op returns."""
    if type(result) is Tensor:
        return result if op._definition.single else [result]
    cdef list outputs = [checked_tensor(output) for output in result]
    return outputs[0] if op._definition.single and len(outputs) == 1 else outputs


cdef object offer_op(ThreadState state, Op op, list inputs, unsigned long long* level, list used):
    """Return the outputs from the first handler that takes the op, and store its level, or return NotImplemented."""
    cdef Py_ssize_t depth = len(state.handlers)
    cdef Suspension suspension
    cdef Handler handler
    cdef Capture capture
    while depth:
        depth -= 1
        handler = <Handler>state.handlers[depth]
        if handler.passes_on(op, inputs):
            continue
        capture, suspension = None, step_outside(state, depth, not op._definition._runs_ops)
        try:
            if used is not None:
                capture = open_capture(KERNEL, [])
            result = handler.execute(op, inputs)
        finally:
            finish(suspension, capture, used)
        if result is not NotImplemented:
            level[0] = handler.level
            return checked_outputs(op, result)
        depth = min(depth, len(state.handlers))
    return NotImplemented


cdef object run_proxied(Op op, list inputs):
    """Run an op that the thread's handlers have passed on: by the handler of an input's proxy, or on the host."""
    for tensor in () if op._definition.compound else inputs:
        handler = None if (<Tensor>tensor).proxy == NULL else (<object>(<Tensor>tensor).proxy).handler()
        if handler is not None:
            return checked_outputs(op, handler.execute(op, list(inputs)))
    return run_on_host(op, inputs)


cdef object run_on_host(Op op, list inputs):
    if not op._definition._runs_ops:
        inputs = [host_value(tensor) for tensor in inputs]
    return run_any_kernel(op, PySequence_Fast_ITEMS(inputs), len(inputs))


cdef object apply(Op op, PyObject** args, Py_ssize_t n):
    cdef size_t unusual = 0, nodes = 0
    cdef Py_ssize_t i
    for i in range(n):
        unusual |= <size_t>(<Tensor>args[i]).proxy | (<Tensor>args[i]).weak
        nodes |= <size_t>(<Tensor>args[i]).node
    if unusual:
        return apply_unusual(op, args, n)
    cdef ThreadState state = active_state()
    if state is None:
        return run_kernel(op, args, n)
    if is_watched(state, op) and not is_passed_on(state, op):
        return apply_watched(state, op, args, n, False)
    result = run_kernel(op, args, n)
    if nodes:
        record_result(state, 0, op, args, n, result)
    return result


cdef inline bint is_watched(ThreadState state, Op op) noexcept:
    return is_intercepted(state) or op._definition.reads_variable or op.kernel.foreign


cdef inline bint is_passed_on(ThreadState state, Op op) except -1:
    """Whether a built-in op on host tensors is watched only by a handler that has no use for it."""
    if len(state.handlers) != 1 or len(state.callbacks) or op._definition._foreign or op._definition._runs_ops:
        return False
    return (<Handler>state.handlers[0]).passes_on(op, NO_PROXIES)


cdef object apply_unusual(Op op, PyObject** args, Py_ssize_t n):
    """The same as `apply`, when an input is weak or has a proxy."""
    cdef ThreadState state = active_state()
    cdef bint proxies = False, staging = state is not None and is_staging(state)
    cdef Handler handler
    cdef Py_ssize_t i
    if n == 1 and (<Tensor>args[0]).weak and op._definition.name == "Cast":
        result = cast_weak(<Tensor>args[0], code_of(op._attrs["DstT"]), staging)
        if result is not None:
            return result
    if is_weak_call(op, args, n) and (staging or any_wraps(args, n)):
        result = stage_in_double(op, as_list(args, n))
        if result is not None:
            return result
    for i in range(n):
        proxies |= (<Tensor>args[i]).proxy != NULL
    if proxies and state is not None and len(state.handlers) == 1 and not len(state.callbacks):
        handler = <Handler>state.handlers[0]
        result = handler.run_directly(state, op, args, n)
        if result is not None:
            state.op_name = None
            if len(state.tapes) or len(state.accumulators) or state.capturing:
                record_result(state, handler.level, op, args, n, result)
            return result
    if state is not None and (proxies or is_watched(state, op)):
        return apply_watched(state, op, args, n, proxies)
    if proxies:
        return marked(op, args, n, run_proxied(op, as_list(args, n)))
    result = run_any_kernel(op, args, n)
    if state is not None:
        record_result(state, 0, op, args, n, result)
    return result


cdef bint any_wraps(PyObject** args, Py_ssize_t n) except -1:
    cdef Py_ssize_t i
    for i in range(n):
        if (<Tensor>args[i]).proxy != NULL and (<object>(<Tensor>args[i]).proxy).wrapped is not None:
            return True
    return False


cdef Tensor cast_weak(Tensor tensor, int code, bint staging):
    """Cast by the ops whose gradients keep the digits too, or return None if a plain cast will do."""
    if tensor.code != FLOAT32:
        return apply1(narrow_op, cast(tensor, FLOAT64)) if code == FLOAT32 else None
    return cast(apply1(widen_op, tensor), code) if staging or code == FLOAT64 or code == COMPLEX128 else None


cdef object stage_in_double(Op op, list inputs):
    """Spell a weak call out as float64 ops, so that no pass over the graph need know. None if it has no floats."""
    cdef Tensor tensor
    if not any([is_weak_float(tensor) for tensor in inputs]):
        return None
    result = apply_list(op, [apply1(widen_op, tensor) if is_weak_float(tensor) else tensor for tensor in inputs])
    cdef list outputs = []
    for tensor in (result,) if type(result) is Tensor else result:
        if tensor.code == FLOAT64:
            tensor = apply1(narrow_op, tensor)
        outputs.append(cast(tensor, COMPLEX64) if tensor.code == COMPLEX128 else tensor)
    mark_proxies(outputs)
    return outputs[0] if type(result) is Tensor else outputs


cdef inline object marked(Op op, PyObject** args, Py_ssize_t n, object result):
    """The result of an op that a handler may have computed, flagged if its value will be weak."""
    if op is narrow_op or is_weak_call(op, args, n):
        mark_proxies(result)
    return result


cdef object apply_watched(ThreadState state, Op op, PyObject** args, Py_ssize_t n, bint proxies):
    """The whole path: handlers, then the kernel, then the recorders, then the callbacks."""
    cdef OpDef definition = op._definition
    cdef unsigned long long level = 0
    cdef list used = None
    for handler in reversed(state.handlers):
        if (<Handler>handler).own_stages:
            break
        result = (<Handler>handler).rewrite(op, args, n)
        if result is not NotImplemented:
            return checked_outputs(op, result)
    if definition.compound:
        # Its derivative needs more outputs than the op has, so the op's rule takes over before it runs.
        if definition._rule is not None and (len(state.tapes) or len(state.accumulators) or state.capturing):
            return checked_outputs(op, definition._rule(op, as_list(args, n)))
        return compute_watched(state, op, args, n, proxies, &level, None)
    name, state.op_name = state.op_name, None
    cdef long long began = perf_counter_ns() if len(state.callbacks) else 0
    if op.kernel.foreign and not definition._runs_ops and definition.differentiable:
        used = []
    result = marked(op, args, n, compute_watched(state, op, args, n, proxies, &level, used))
    cdef long long ended = perf_counter_ns() if began else 0
    if definition.reads_variable:
        link_read(state, level, op._attrs["variable"], result)
    elif not definition._runs_ops:
        if (proxies or len(state.handlers)) and any_tracked(state, args, n):
            learn_ranks(op, as_list(args, n) + (result if type(result) is list else [result]))
        record_result(state, level, op, args, n, result)
        if used:
            result = block_hidden_inputs(state, op, as_list(args, n), used, result)
    if len(state.callbacks):
        state.op_began, state.op_ended = began, ended
        run_callbacks(state.callbacks, op, as_list(args, n), result, name)
    return result


cdef object compute_watched(ThreadState state, Op op, PyObject** args, Py_ssize_t n, bint proxies,
                            unsigned long long* level, list used):
    """Compute an op's outputs. If `used` is a list, add the variables and tracked tensors that a user's kernel uses."""
    cdef bint hides = not op._definition._runs_ops, handled = proxies or len(state.handlers)
    cdef Capture capture = None
    if len(state.handlers):
        result = offer_op(state, op, as_list(args, n), level, used)
        if result is not NotImplemented:
            return result
    cdef Suspension suspension = suspend(hides, hides and handled, hides and handled)
    try:
        if used is not None:
            capture = open_capture(KERNEL, [])
        return run_proxied(op, as_list(args, n)) if proxies else run_any_kernel(op, args, n)
    finally:
        finish(suspension, capture, used)


cdef int finish(Suspension suspension, Capture capture, list used) except -1:
    """End the run of a handler or a kernel."""
    if capture is None:
        suspension.end()
        return 0
    try:
        capture.close()
    finally:
        suspension.end()
    if capture.variables is not None:
        used.extend(capture.variables.values())
    if capture.captured is not None:
        used.extend(capture.captured.values())
    return 0


cdef int run_callbacks(tuple callbacks, Op op, list inputs, result, name) except -1:
    outputs = (result,) if type(result) is Tensor else tuple(result)
    cdef Suspension suspension = suspend(True, False, True)
    try:
        for callback in callbacks:
            callback(op._definition.name, tuple(inputs), op._all_attrs(inputs), outputs, name)
    finally:
        suspension.end()
    return 0


cdef object block_hidden_inputs(ThreadState state, Op op, list inputs, list used, result):
    """No rule speaks for what a kernel closes over, so a gradient for that must be an error."""
    cdef set declared = {id(tensor) for tensor in inputs}
    cdef dict hidden = {}
    cdef PyObject* pointer
    for value in used:
        if isinstance(value, VariableBase):
            note_variable(state, value)
            offer_variable(state, value)
            value = (<VariableBase>value).handle
        pointer = <PyObject*>value
        note_inputs(state, &pointer, 1)
        if id(value) not in declared and tracked(state, pointer):
            hidden[id(value)] = value
    return op.kernel.block_hidden(op, list(hidden.values()), result) if hidden else result


cdef inline int record_result(ThreadState state, unsigned long long level, Op op, PyObject** args, Py_ssize_t n,
                              result) except -1:
    cdef PyObject* only = <PyObject*>result
    if not op._definition.differentiable:
        return note_cut(state, op, args, n)
    if type(result) is Tensor:
        if is_inexact((<Tensor>result).code):
            return record(state, level, op, None, args, n, &only, 1)
        return note_cut(state, op, args, n)
    for output in <list>result:
        if is_inexact((<Tensor>output).code):
            return record(state, level, op, None, args, n, PySequence_Fast_ITEMS(result), len(<list>result))
    return note_cut(state, op, args, n)


cdef int learn_ranks(Op op, list tensors) except -1:
    """Rules are traced by rank, so ask for any that is unknown only because it has not been computed yet."""
    cdef Tensor tensor, outline
    for tensor in tensors:
        if tensor.rank == UNKNOWN:
            outline = (<object>tensor.proxy).outline(op)
            if outline is not None:
                tensor.rank, tensor.count, tensor.dims = outline.rank, outline.count, outline.dims
    return 0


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
    if code == STRING:
        return apply2(fill_op, shape, from_data(b"", STRING, EXACT))
    cdef Tensor scalar = new_tensor(code, 0, NULL)
    lib.cast(INT32, code, &value, scalar.data, 1)
    return apply2(fill_op, shape, scalar)


cdef Tensor ones_like(Tensor tensor):
    """The gradient of a tensor in itself."""
    return new_weak(1) if is_weak_float(tensor) else filled(shape_tensor(tensor), tensor.code, 1)


cdef int link_read(ThreadState state, unsigned long long level, VariableBase variable, Tensor value) except -1:
    cdef Tensor handle = variable.handle
    cdef PyObject* source = <PyObject*>handle
    cdef PyObject* target = <PyObject*>value
    if state.capturing:
        note_variable(state, variable)
    offer_variable(state, variable)
    return record(state, level, None, None, &source, 1, &target, 1) if handle.node != NULL else 0


cdef Tensor read_stored(VariableBase variable):
    """A new tensor with the variable's value in its stored dtype, linked to it on the recorders."""
    if variable.handle is None:
        raise TypeError(f"This {type(variable).__name__} was never initialised")
    cdef ThreadState state = active_state()
    if is_intercepted(state):
        return <Tensor>apply(find_definition("ReadVariableOp")._prepare(variable=variable, dtype=variable.dtype),
                             NULL, 0)
    cdef Tensor value = alias(variable.current)
    if state is not None:
        link_read(state, 0, variable, value)
    return value


cdef Tensor read_variable(VariableBase variable):
    return cast(read_stored(variable), variable.read_code)


def set_weak_casts(Op widen not None, Op narrow not None):
    """Give the ops between weak floats and float64. They are not found by name, since a user's op may take that."""
    global widen_op, narrow_op
    widen_op, narrow_op = widen, narrow


cdef list checked_inputs(Op op, inputs):
    cdef list tensors = [checked_tensor(tensor) for tensor in inputs]
    if len(tensors) < op._definition.required - op._definition.lists:
        raise TypeError(f"{op} cannot take {len(tensors)} inputs")
    return tensors


def dispatch(Op op not None, inputs):
    """Run an op on flat tensors that are known to fit its declaration, as a handler's `inputs` are."""
    return apply_list(op, checked_inputs(op, inputs))


def record_op(Op op not None, inputs, outputs):
    """Record, by its rule, an op that `runs_ops`. Dispatch leaves that to whoever computes such an op."""
    cdef ThreadState state = active_state()
    cdef list sources = [checked_tensor(tensor) for tensor in inputs]
    if state is not None:
        record_result(state, 0, op, PySequence_Fast_ITEMS(sources), len(sources),
                      [checked_tensor(tensor) for tensor in outputs])


def compute(Op op not None, inputs):
    """Run an op's kernel on such tensors, past the handlers and the tapes, and return a list of its outputs."""
    result = run_on_host(op, checked_inputs(op, inputs))
    return result if type(result) is list else [result]


up.read = <object (*)(object)>read_variable
