"""The kernel of a custom op that is a ufunc: broadcasting around the ufunc's own C loop."""

cimport cython
from cpython.exc cimport PyErr_Clear, PyErr_Occurred
from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS

from eagercy._ext.dispatch.elementwise cimport (
    ONE_THREAD, broadcast_shape, broadcast_strides, find_ufunc_loop, run_loop,
)
from eagercy._ext.dispatch.opdef cimport Op, name_op
from eagercy._ext.foreign.py_func cimport ForeignKernel, call_user, checked_result
from eagercy._ext.kernels.native cimport MAX_OPERANDS, MAX_RANK, Loop, lib
from eagercy._ext.value.dtype cimport INT_KIND, code_of, dtype_of, itemsize, kind
from eagercy._ext.value.storage cimport cast_data, new_tensor
from eagercy._ext.value.tensor cimport Tensor, array_view, same_shape

from eagercy.errors import InvalidArgumentError, OpError

cdef extern from "<fenv.h>" nogil:
    int FE_DIVBYZERO, FE_INVALID, FE_OVERFLOW, FE_UNDERFLOW
    int feclearexcept(int flags)
    int fetestexcept(int flags)

cdef extern from *:
    """
    static int ec_propagate_error(void) { return -1; }
    /* As PyErr_Occurred, which needs the GIL to find the thread. */
    #if PY_VERSION_HEX >= 0x030C0000
    #define ec_thread_has_error() (PyGILState_GetThisThreadState()->current_exception != NULL)
    #else
    #define ec_thread_has_error() (PyGILState_GetThisThreadState()->curexc_type != NULL)
    #endif
    """
    int propagate_error "ec_propagate_error"() except -1
    bint thread_has_error "ec_thread_has_error"() noexcept nogil

cdef enum:
    NOGIL_COUNT = 500  # As in NumPy. Fewer elements are done sooner than the GIL could change hands.

MOST_OPERANDS = MAX_OPERANDS


@cython.final
cdef class Choice:
    """How to run a ufunc on inputs of given dtypes."""

    cdef unsigned long long key
    cdef Loop function  # NULL if only a call of the ufunc will do.
    cdef void* data
    cdef bint casts
    cdef int codes[MAX_OPERANDS]  # The loop's, inputs first.
    cdef int results[MAX_OPERANDS]


@cython.final
cdef class UfuncKernel(ForeignKernel):
    """`choose(*input_dtypes)` returns the input dtypes of the loop to run, or None for none, and the results' dtypes.

    A loop may be anyone's, so it keeps to one thread. It keeps the GIL too, unless it is known not to need that.
    """

    cdef readonly bint needs_gil
    cdef object ufunc, call, choose
    cdef int inputs, outputs
    cdef dict choices
    cdef Choice last

    def __cinit__(self, ufunc, call, choose, bint needs_gil=True):
        self.ufunc, self.call, self.choose, self.needs_gil, self.foreign = ufunc, call, choose, needs_gil, True
        self.inputs, self.outputs, self.choices = ufunc.nin, ufunc.nout, {}
        if self.inputs < 1 or self.outputs < 1 or self.inputs + self.outputs > MAX_OPERANDS:
            raise ValueError(f"A ufunc kernel has at most {MAX_OPERANDS} inputs and outputs")

    def output_dtypes(self, Op op not None, list inputs not None):
        """Return the outputs' dtypes for these inputs."""
        inputs = [<Tensor?>x for x in inputs if x is not None]
        cdef Choice choice = self.choice_for(op, PySequence_Fast_ITEMS(inputs), len(inputs))
        return [dtype_of(choice.results[i]) for i in range(self.outputs)]

    def inner_loop(self, Op op not None, list inputs not None):
        """Return where the function and data of the loop for these inputs are, and its dtypes; or None."""
        inputs = [<Tensor?>x for x in inputs if x is not None]
        cdef Choice choice = self.choice_for(op, PySequence_Fast_ITEMS(inputs), len(inputs))
        if choice.function == NULL:
            return None
        dtypes = [dtype_of(choice.codes[i]) for i in range(self.inputs + self.outputs)]
        return <size_t>choice.function, <size_t>choice.data, dtypes

    cdef Choice choice_for(self, Op op, PyObject** args, Py_ssize_t n):
        cdef unsigned long long key = 0
        cdef Py_ssize_t i
        if n != self.inputs:
            raise InvalidArgumentError(f"Expected {self.inputs} inputs, but got {n} [Op:{op._definition.name}]")
        for i in range(n):
            key = key << 4 | (<Tensor>args[i]).code
        if self.last is None or self.last.key != key:
            if key not in self.choices:
                try:
                    self.choices[key] = self.new_choice(key, args)
                except OpError as error:
                    name_op(error, op._definition.name)
                    raise
            self.last = self.choices[key]
        return self.last

    cdef Choice new_choice(self, unsigned long long key, PyObject** args):
        cdef Choice choice = Choice()
        cdef int i, n = self.inputs
        wanted, results = self.choose(*[(<object>args[i]).dtype for i in range(n)])
        choice.key = key
        for i in range(self.outputs):
            choice.results[i] = code_of(results[i])
        if wanted is not None:
            for i in range(n):
                choice.codes[i] = code_of(wanted[i])
                choice.casts |= choice.codes[i] != (<Tensor>args[i]).code
            find_ufunc_loop(self.ufunc, choice.codes, &choice.function, &choice.data, choice.codes + n)
            for i in range(self.outputs):
                choice.casts |= choice.codes[n + i] != choice.results[i]
        return choice

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Choice choice = self.choice_for(op, args, n)
        cdef char* pointers[MAX_OPERANDS]
        cdef Py_ssize_t steps[MAX_OPERANDS]
        cdef Py_ssize_t i, count = (<Tensor>args[0]).count
        if choice.casts or choice.function == NULL or self.outputs != 1 or not 0 < count < NOGIL_COUNT:
            return self.run_general(op, choice, args, n)
        for i in range(n):
            if i and not same_shape(<Tensor>args[i], <Tensor>args[0]):
                return self.run_general(op, choice, args, n)
            pointers[i], steps[i] = (<Tensor>args[i]).data, itemsize(choice.codes[i])
        cdef Tensor out = new_tensor(choice.codes[n], (<Tensor>args[0]).rank, (<Tensor>args[0]).dims)
        pointers[n], steps[n] = out.data, itemsize(out.code)
        clear_flags()
        choice.function(pointers, &count, steps, choice.data)
        if PyErr_Occurred() != NULL:
            try:
                propagate_error()
            except Exception as error:
                add_note(error, op)
                raise
        return out

    cdef object run_general(self, Op op, Choice choice, PyObject** args, Py_ssize_t n):
        cdef Py_ssize_t dims[MAX_RANK]
        cdef Py_ssize_t i
        cdef int rank
        cdef list operands = [<object>args[i] for i in range(n)], outputs
        name = op._definition.name
        try:
            rank = broadcast_shape(args, n, dims)
        except OpError as error:
            name_op(error, name)
            raise
        if choice.function == NULL:
            values = call_user(self.call, tuple([array_view(x) for x in operands]), None, name)
            outputs = [checked_result(values[i], choice.results[i], False, i, name) for i in range(self.outputs)]
        else:
            operands = [as_argument(operands[i], choice.codes[i], i, name) for i in range(n)]
            operands += [new_tensor(choice.codes[n + i], rank, dims) for i in range(self.outputs)]
            clear_flags()
            try:
                if self.needs_gil or (<Tensor>operands[n]).count < NOGIL_COUNT:
                    run_loop(choice.function, choice.data, ONE_THREAD, PySequence_Fast_ITEMS(operands), n, self.outputs)
                else:
                    run_without_gil(choice, PySequence_Fast_ITEMS(operands), n, self.outputs)
            except Exception as error:
                add_note(error, op)
                raise
            outputs = [in_dtype(operands[n + i], choice.results[i]) for i in range(self.outputs)]
        return outputs[0] if self.outputs == 1 else outputs


cdef int run_without_gil(Choice choice, PyObject** operands, int inputs, int outputs) except -1:
    cdef Py_ssize_t strides[MAX_OPERANDS * MAX_RANK]
    cdef Py_ssize_t sizes[MAX_OPERANDS]
    cdef char* pointers[MAX_OPERANDS]
    cdef Tensor out = <Tensor>operands[inputs]
    cdef int i
    for i in range(inputs + outputs):
        pointers[i], sizes[i] = (<Tensor>operands[i]).data, itemsize((<Tensor>operands[i]).code)
        broadcast_strides(<Tensor>operands[i], out.rank, strides + i * MAX_RANK)
    with nogil:
        lib.map(choice.function, choice.data, False, inputs, outputs, pointers, sizes, out.rank, out.dims, strides)
    return propagate_error() if PyErr_Occurred() != NULL else 0


cdef inline void clear_flags() noexcept nogil:
    """As NumPy does before a loop, which may report the flags as its own. Testing is far cheaper than clearing."""
    cdef int raised = fetestexcept(FE_DIVBYZERO | FE_INVALID | FE_OVERFLOW | FE_UNDERFLOW)
    if raised:
        feclearexcept(raised)


cdef int call_loop(Loop function, char** operands, Py_ssize_t* sizes, Py_ssize_t* steps, void* data) noexcept nogil:
    """For compiled code, with or without the GIL. Return 0 if the loop raised, which it will again through dispatch."""
    clear_flags()
    function(operands, sizes, steps, data)
    if not thread_has_error():
        return 1
    with gil:
        PyErr_Clear()
    return 0


def loop_caller():
    """Return where the C function is through which compiled code calls a ufunc's loop."""
    return <size_t>call_loop


cdef inline Tensor in_dtype(Tensor tensor, int code):
    return tensor if tensor.code == code else cast_data(tensor, code)


cdef Tensor as_argument(Tensor tensor, int code, Py_ssize_t index, str name):
    """Convert an input for the loop. An integer must keep its value."""
    cdef Tensor result = in_dtype(tensor, code)
    if result is not tensor and kind(code) == INT_KIND and (array_view(result) != array_view(tensor)).any():
        raise InvalidArgumentError(f"Input {index} has a value that does not fit the kernel's {dtype_of(code).name} "
                                   f"[Op:{name}]")
    return result


def loop_of(ufunc, list dtypes not None):
    """Return where the function and data of a ufunc's loop for exactly these input dtypes are, or None."""
    cdef Choice choice = Choice()
    if len(dtypes) != ufunc.nin or ufunc.nargs > MAX_OPERANDS:
        return None
    for i, dtype in enumerate(dtypes):
        choice.codes[i] = code_of(dtype)
    find_ufunc_loop(ufunc, choice.codes, &choice.function, &choice.data, choice.results)
    return None if choice.function == NULL else (<size_t>choice.function, <size_t>choice.data)


cdef add_note(error, Op op):
    error.add_note(f"Raised by the ufunc loop of the op {op._definition.name}.")
