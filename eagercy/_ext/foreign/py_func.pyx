"""The way from dispatch back into Python: kernels that are Python callables, and `py_func`."""

cimport numpy as cnp
from cpython.object cimport PyObject

from eagercy._ext.autodiff.user_rule cimport block
from eagercy._ext.dispatch.capture cimport INLINE, KERNEL, Capture, open_capture
from eagercy._ext.dispatch.entry cimport FastFunction, shortcut
from eagercy._ext.dispatch.opdef cimport Kernel, Op
from eagercy._ext.dispatch.operands cimport to_tensor
from eagercy._ext.dispatch.recorder cimport Recorder
from eagercy._ext.dispatch.recursion cimport enter_recursive_call, leave_recursive_call
from eagercy._ext.dispatch.thread cimport ThreadState, active_state, is_intercepted, thread_state
from eagercy._ext.value.convert cimport OPERAND, WEAK, adopt_array, data_code
from eagercy._ext.value.dtype cimport FLOAT32, NO_DTYPE, STRING, DType, code_of, dtype_name, dtype_of, is_half
from eagercy._ext.value.nest cimport flatten, is_nested, pack_sequence_as
from eagercy._ext.value.storage cimport alias, cast_data
from eagercy._ext.value.tensor cimport Tensor, TensorLike, array_view, as_list

import numpy as np

from eagercy._base.source import user_line
from eagercy._ext.dispatch.capture import note_use
from eagercy._ext.dispatch.recorder import should_record
from eagercy._ext.value.nest import flatten_up_to, present, refill
from eagercy._ext.value.spec import TensorSpec
from eagercy.errors import InvalidArgumentError, _BadTypeError

cnp.import_array()

cdef Py_ssize_t call_count = 0


def python_op_calls():
    """Return how many times a Python callable has run as an op."""
    return call_count


cdef object call_user(object function, tuple arguments, dict attrs, str name):
    global call_count
    call_count += 1
    # A callable that is itself compiled would otherwise recurse until the C stack ends.
    enter_recursive_call(b" in a Python op")
    try:
        return function(*arguments, **attrs) if attrs else function(*arguments)
    except Exception as error:
        note = f"Raised by {getattr(function, '__qualname__', type(function).__name__)}, which ran as the op {name}."
        if note not in getattr(error, "__notes__", ()):
            error.add_note(note)
        raise
    finally:
        leave_recursive_call()


def run_finding_reads(function):
    """Return `function()`, which is a kernel's code, and the variables and tensors with a history that it read."""
    cdef Capture capture = open_capture(KERNEL, [])
    try:
        result = function()
    finally:
        capture.close()
    reads = [*(capture.variables or {}).values(), *(capture.captured or {}).values()]
    note_use(reads)
    return result, reads


def hidden_read_message(kernel):
    """Say that no gradient reaches what a kernel read."""
    return (f"{kernel} reads a variable or tracked tensor that is not among its inputs, and no gradient reaches that. "
            "Pass it as an input, use py_func, or wrap it in stop_gradient.")


def recording_of(Tensor tensor):
    """Return each open recorder with whether it tracks the tensor, or None while a rule's function is running."""
    cdef ThreadState state = thread_state()
    if state.capturing:
        return None
    return [(recorder, tensor is not None and (<Recorder>recorder).tracks(<PyObject*>tensor))
            for recorder in state.tapes + state.accumulators]


cdef object user_array(Tensor tensor):
    """A copy, which the callable may write to. Memoryviews and typed Numba functions refuse a read-only array."""
    return cnp.PyArray_NewCopy(array_view(tensor), cnp.NPY_CORDER)


cdef Tensor checked_result(object value, int code, bint strict, Py_ssize_t index, str name):
    """Convert a callable's result. A tensor must have the dtype `code` already, as must an array if `strict`."""
    cdef Tensor tensor
    cdef int own
    if type(value) is Tensor:
        tensor = <Tensor>value
    else:
        own = data_code(value) if strict else NO_DTYPE
        try:
            tensor = to_tensor(value, code if own == NO_DTYPE or own == STRING else own,
                               WEAK if code == NO_DTYPE else OPERAND)
        except InvalidArgumentError as error:
            raise _BadTypeError(f"Result {index} of the callable is not usable: {error} [Op:{name}]") from None
    if code != NO_DTYPE and tensor.code != code:
        raise _BadTypeError(f"Result {index} of the callable has dtype {dtype_name(tensor.code)}, but "
                            f"{dtype_name(code)} was declared [Op:{name}]")
    return tensor


cdef list result_list(Op op, object result, Py_ssize_t count):
    if op._definition.single or count == 1 and not isinstance(result, (list, tuple)):
        return [result]
    if count == 0:
        return []
    if not isinstance(result, (list, tuple)) or len(result) != count:
        raise InvalidArgumentError(f"The kernel must return {count} values, not {result!r:.80} "
                                   f"[Op:{op._definition.name}]")
    return list(result)


cdef class ForeignKernel(Kernel):
    """Runs a user's code, which may use more than the op's inputs."""

    cdef object block_hidden(self, Op op, list hidden, object result):
        message = hidden_read_message(f"{op._definition.name} at {user_line()}")
        return [block(y, hidden, message) for y in result] if type(result) is list else block(result, hidden, message)


cdef class TensorKernel(ForeignKernel):
    """Calls `function(*inputs, **attrs)`, with tensors, and checks its results against the op's declaration."""

    def __cinit__(self, function, foreign=True):
        self.function, self.foreign = function, foreign

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef list inputs = as_list(args, n)
        cdef list dtypes = op._output_dtypes(inputs)
        name = op._definition.name
        results = result_list(op, call_user(self.function, tuple(op._group(inputs)), op._attrs, name), len(dtypes))
        outputs = [alias(checked_result(results[i], code_of(dtype), False, i, name)) for i, dtype in enumerate(dtypes)]
        return outputs[0] if op._definition.single else outputs


cdef class ArrayKernel(TensorKernel):
    """Calls `function(*inputs, **attrs)` with arrays. A user's function gets copies.

    A built-in op's function (`foreign=False`) gets 16-bit floats as float32 and runs with NumPy's warnings off. Its
    results are cast to the declared dtypes, and are not copied.
    """

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef list inputs = as_list(args, n)
        cdef list dtypes = op._output_dtypes(inputs), outputs = []
        name = op._definition.name
        if self.foreign:
            result = call_user(self.function, tuple(op._group([user_array(x) for x in inputs])), op._attrs, name)
        else:
            arrays = [array_view(cast_data(x, FLOAT32) if is_half((<Tensor>x).code) else x) for x in inputs]
            token = ERROR_STATE.set(IGNORE_ALL)
            try:
                result = self.function(*op._group(arrays), **op._attrs)
            finally:
                ERROR_STATE.reset(token)
        for i, value in enumerate(result_list(op, result, len(dtypes))):
            code = (<DType?>dtypes[i]).code
            if self.foreign:
                outputs.append(alias(checked_result(value, code, True, i, name)))
            else:
                tensor = adopt_array(np.asarray(value, object if code == STRING else None))
                outputs.append(tensor if tensor.code == code else cast_data(tensor, code))
        return outputs[0] if op._definition.single else outputs


# np.errstate is Python code, which a backward pass must not enter; this is the context variable that it sets.
cdef object ERROR_STATE = np._core.umath._extobj_contextvar
cdef object IGNORE_ALL
with np.errstate(all="ignore"):
    IGNORE_ALL = ERROR_STATE.get()


cdef object to_argument(object value):
    """An element of `inp`. A list of plain data is one tensor; any other structure is kept."""
    if type(value) is Tensor:
        return value
    if not is_nested(value):
        return to_tensor(value, NO_DTYPE, WEAK)
    leaves = flatten(value)
    if type(value) in (list, tuple) and is_plain(value):
        return to_tensor(value, NO_DTYPE, WEAK)
    return pack_sequence_as(value, [None if leaf is None else to_tensor(leaf, NO_DTYPE, WEAK) for leaf in leaves])


cdef bint is_plain(object value) except -1:
    if type(value) in (list, tuple):
        return all([is_plain(item) for item in value])
    return isinstance(value, (int, float, complex, str, bytes, np.generic))


cpdef tuple to_arguments(object inp):
    """Convert the `inp` of a Python op."""
    if not isinstance(inp, (list, tuple)):
        raise _BadTypeError(f"inp must be a list of the callable's arguments, not a {type(inp).__name__}")
    return tuple([to_argument(value) for value in tuple(inp)])


cdef int declared_code(object declared) except -1:
    return code_of(declared.dtype if isinstance(declared, TensorSpec) else declared)


cpdef object conform(object result, object declared, bint strict, str name):
    """Convert a callable's result to tensors nested like `declared`, or like the result if that is None."""
    if type(declared) is DType:
        if type(result) in (list, tuple) and len(result) == 1 and isinstance(result[0], (TensorLike, cnp.ndarray)):
            result = result[0]
        return checked_result(result, (<DType>declared).code, strict, 0, name)
    if declared is None:
        if type(result) is Tensor or result is None:
            return result
        return pack_sequence_as(result, [
            None if leaf is None else checked_result(leaf, NO_DTYPE, strict, i, name)
            for i, leaf in enumerate(flatten(result))
        ])
    cdef list dtypes = flatten(declared)
    if not dtypes:
        if declared not in ([], ()) and present(result):
            raise _BadTypeError(f"The callable returned a result, but Tout, {declared!r:.60}, holds no dtype for it. "
                                f"Give its dtype, or [] to discard it [Op:{name}]")
        return pack_sequence_as(declared, [])
    if not is_nested(declared):
        parts = [conform(result, dtype_of(declared_code(declared)), strict, name)]
    elif len(dtypes) == 1 and not is_nested(result):
        parts = [result]
    else:
        try:
            parts = flatten_up_to(declared, result)
        except ValueError as error:
            raise InvalidArgumentError(f"The callable's result does not match Tout. {error} [Op:{name}]") from None
    for i, spec in enumerate(dtypes):
        parts[i] = checked_result(parts[i], declared_code(spec), strict, i, name)
        if isinstance(spec, TensorSpec) and not spec.is_compatible_with(parts[i]):
            raise InvalidArgumentError(f"Result {i} of the callable has shape {parts[i].shape}, but {spec.shape} was "
                                       f"declared [Op:{name}]")
    return pack_sequence_as(declared, parts)


cpdef object run_inline(object function, tuple arguments, object declared):
    """Run a `py_func` callable here and now. The tapes record its ops, which gives gradients of any order."""
    if active_state() is None:
        return conform(call_user(function, arguments, None, "EagerPyFunc"), declared, False, "EagerPyFunc")
    cdef Capture capture = open_capture(INLINE, [function])
    try:
        result = conform(call_user(function, arguments, None, "EagerPyFunc"), declared, False, "EagerPyFunc")
    finally:
        capture.close()
    return result if capture.leak is None else block_rebuilt(capture.leak, result, function, "py_func")


cdef object block_rebuilt(object leak, object result, object function, str what):
    """Make it an error to differentiate those results of a callable on tensors that have lost their history."""
    message = (
        f"No gradient can cross the {what} at {user_line()}: {getattr(function, '__qualname__', 'its callable')} read "
        "a tracked value into Python or NumPy, and its result was rebuilt from there. Write it in eagercy's ops, give "
        "it a rule with custom_gradient or with custom_op and defgrad, or cut the path with stop_gradient."
    )
    cdef list reads = list(leak.reads.values()), leaves = flatten(result)
    for i, leaf in enumerate(leaves):
        if leaf is not None and not leak.is_clean(leaf) and not should_record(leaf):
            leaves[i] = block(leaf, reads, message)
    return pack_sequence_as(result, leaves)


cdef class FlatKernel(ForeignKernel):
    """The kernel of `EagerPyFunc` and `PyFunc`, whose attribute `func` maps flat tensors to flat tensors."""

    cdef bint numpy

    def __cinit__(self, bint numpy):
        self.numpy, self.foreign = numpy, True

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        function, declared = op._attrs["func"], op._attrs["Tout"]
        declared = None if declared is None else list(declared)
        if self.numpy:
            arrays = tuple([user_array(<Tensor>args[i]) for i in range(n)])
            result = call_user(function, arrays, None, "PyFunc")
            if not is_conforming(result, declared):
                result = present(conform(result, declared, True, "PyFunc"))
            return [alias(leaf) for leaf in result]
        return present(run_inline(function, tuple(as_list(args, n)), declared))


cdef bint is_conforming(object result, list dtypes) except -1:
    """Whether a result is already a list of tensors of these dtypes, as that of `numpy_func`'s own wrapper is."""
    if type(result) is not list or dtypes is None or len(<list>result) != len(dtypes):
        return False
    for value, dtype in zip(<list>result, dtypes):
        if type(value) is not Tensor or dtype is not dtype_of((<Tensor>value).code):
            return False
    return True


cdef inline bint is_complete(PyObject** args) except -1:
    """Whether a call gives `func` and `inp`. This also checks `Tout`."""
    if not callable(<object>args[0]) or <object>args[1] is None:
        return False
    if <object>args[2] is not None and type(<object>args[2]) is not DType:
        for spec in flatten(<object>args[2]):
            declared_code(spec)
    return True


cdef object answer_py_func(FastFunction function, PyObject** args, Py_ssize_t n, PyObject* kwnames):
    """With nothing to intercept the op, its kernel can run without the op being built."""
    if is_intercepted(active_state()) or not is_complete(args):
        return NotImplemented
    return run_inline(<object>args[0], to_arguments(<object>args[1]), <object>args[2])


cdef object answer_numpy_func(FastFunction function, PyObject** args, Py_ssize_t n, PyObject* kwnames):
    """The same for host tensors, but only while nothing records, since a tape needs the op."""
    if active_state() is not None or type(<object>args[1]) not in (list, tuple) or not is_complete(args):
        return NotImplemented
    cdef tuple inputs = tuple(<object>args[1])
    for x in inputs:
        if type(x) is not Tensor or (<Tensor>x).proxy != NULL:
            return NotImplemented
    result = call_user(<object>args[0], tuple([user_array(<Tensor>x) for x in inputs]), None, "PyFunc")
    result = conform(result, <object>args[2], True, "PyFunc")
    if type(result) is Tensor:
        return alias(<Tensor>result)
    return refill(result, [alias(<Tensor?>leaf) for leaf in present(result)])


RUN_PY_FUNC = shortcut(answer_py_func, 4)
RUN_NUMPY_FUNC = shortcut(answer_numpy_func, 5)
