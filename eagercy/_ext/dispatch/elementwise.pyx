"""The kernel of every elementwise op: broadcasting around one inner loop, ours or a ufunc's."""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_Occurred
from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS

from eagercy._ext.dispatch.opdef cimport Kernel, Op
from eagercy._ext.kernels.native cimport MAX_OPERANDS, MAX_RANK, Loop, lib
from eagercy._ext.value.convert cimport adopt_array
from eagercy._ext.value.dtype cimport FLOAT32, INT_KIND, NO_DTYPE, UINT8, code_of_descr, is_half, itemsize, kind
from eagercy._ext.value.storage cimport cast_data, new_tensor
from eagercy._ext.value.tensor cimport Tensor, array_view, owns_data, same_shape, shape_of

import numpy as np

from eagercy.errors import InvalidArgumentError

cnp.import_array()

cdef extern from "numpy/ufuncobject.h":
    ctypedef struct PyUFuncObject:
        int nin, nout, nargs, ntypes
        Loop* functions
        void** data
        const char* types

cdef extern from *:
    """
    static int ec_propagate_error(void) { return -1; }
    """
    int propagate_error "ec_propagate_error"() except -1

cdef enum:
    NOGIL_COUNT = 1 << 14

cdef enum:
    NO_GUARD, NONZERO_DIVISOR, NATURAL_EXPONENT

cdef dict GUARDS = {None: NO_GUARD, "divisor": NONZERO_DIVISOR, "exponent": NATURAL_EXPONENT}

# Our code for each of NumPy's numeric type numbers.
cdef int CODES[32]
CODES[:] = [NO_DTYPE] * 32
cdef str character
for character in "?bBhHiIlLqQefdFD":
    CODES[<int>np.dtype(character).num] = code_of_descr(np.dtype(character))


@cython.final
cdef class Elementwise(Kernel):
    """Runs our loop named `own` where there is one for the last input's dtype, and else the ufunc's loop.

    16-bit floats that have neither go through float32. For integers, `guard` refuses a "divisor" of zero or a
    negative "exponent".
    """

    def __init__(self, ufunc=None, own=None, guard=None):
        self.ufunc = ufunc
        self.own = (own or ufunc.__name__).encode()
        self.guard = GUARDS[guard]

    cdef TypedLoop* loop_for(self, int code) except NULL:
        cdef TypedLoop* loop = &self.loops[code]
        cdef int codes[MAX_OPERANDS]
        cdef int i
        if not loop.resolved:
            loop.function, loop.output = lib.find_loop(self.own, code), code
            if loop.function == NULL and self.ufunc is not None:
                for i in range(MAX_OPERANDS):
                    codes[i] = code
                find_ufunc_loop(self.ufunc, codes, &loop.function, &loop.data, &loop.output)
            loop.resolved = True
        return loop

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        # Most calls have one or two small operands of one shape, and need a single run of the loop.
        cdef TypedLoop* loop = &self.loops[(<Tensor>args[n - 1]).code]
        cdef Py_ssize_t steps[3]
        cdef char* pointers[3]
        if (n > 2 or loop.function == NULL or self.guard or (<Tensor>args[0]).count >= NOGIL_COUNT
                or n == 2 and not same_shape(<Tensor>args[0], <Tensor>args[1])):
            return run_broadcast(self, args, n)
        cdef Tensor out = new_tensor(loop.output, (<Tensor>args[0]).rank, (<Tensor>args[0]).dims)
        pointers[0], steps[0] = (<Tensor>args[0]).data, itemsize((<Tensor>args[0]).code)
        pointers[1], steps[1] = (<Tensor>args[n - 1]).data, itemsize((<Tensor>args[n - 1]).code)
        pointers[n], steps[n] = out.data, itemsize(loop.output)
        loop.function(pointers, &out.count, steps, loop.data)
        return out

    cdef object run_without_loop(self, PyObject** args, Py_ssize_t n):
        cdef Py_ssize_t dims[MAX_RANK]
        cdef int code = (<Tensor>args[n - 1]).code
        cdef list inputs = [<object>args[i] for i in range(n)]
        cdef Tensor out
        if is_half(code):
            inputs = [cast_data(x, FLOAT32) if (<Tensor>x).code == code else x for x in inputs]
            out = self.run(None, PySequence_Fast_ITEMS(inputs), n)
            return cast_data(out, code) if out.code == FLOAT32 else out
        broadcast_shape(args, n, dims)
        if self.ufunc is None:
            raise InvalidArgumentError(f"There is no kernel for dtype {inputs[n - 1].dtype.name}")
        with np.errstate(all="ignore"):
            result = self.ufunc(*[array_view(x) for x in inputs])
        return adopt_array(np.asarray(result, object if isinstance(result, bytes) else None))

    cdef bint update(self, Tensor target, Tensor other, bint atomic) except -1:
        """Overwrite `target` with this binary op's result, if that is possible. Nothing else may hold `target`.

        An `atomic` update keeps the GIL, so that no thread sees it half done.
        """
        if not owns_data(target) or other.proxy != NULL or target.code != other.code or not same_shape(target, other):
            return False
        cdef TypedLoop* loop = self.loop_for(target.code)
        if loop.function == NULL or loop.output != target.code:
            return False
        cdef PyObject* operands[3]
        cdef char* pointers[3]
        cdef Py_ssize_t steps[3]
        if target.count < NOGIL_COUNT:
            pointers[0], pointers[1], pointers[2] = target.data, other.data, target.data
            steps[0] = steps[1] = steps[2] = itemsize(target.code)
            loop.function(pointers, &target.count, steps, loop.data)
        else:
            operands[0], operands[1], operands[2] = <PyObject*>target, <PyObject*>other, <PyObject*>target
            run_loop(loop.function, loop.data, THREADS_WITH_GIL if atomic else THREADS, operands, 2, 1)
        return True


cdef object run_broadcast(Elementwise kernel, PyObject** args, Py_ssize_t n):
    cdef int code = (<Tensor>args[n - 1]).code
    cdef TypedLoop* loop = &kernel.loops[code]
    cdef Py_ssize_t dims[MAX_RANK]
    cdef Py_ssize_t steps[4]
    cdef char* pointers[4]
    cdef PyObject* operands[MAX_OPERANDS]
    cdef PyObject* widest = args[0]
    cdef Py_ssize_t i
    cdef Tensor out
    if kernel.guard and kind(code) == INT_KIND:
        check_integers(<Tensor>args[n - 1], kernel.guard)
    if loop.function == NULL and kernel.loop_for(code).function == NULL:
        return kernel.run_without_loop(args, n)

    # Scalars beside operands of one shape need only a single run too.
    for i in range(1, n):
        if (<Tensor>args[i]).rank > (<Tensor>widest).rank:
            widest = args[i]
    if n < 4 and (<Tensor>widest).count < NOGIL_COUNT:
        for i in range(n):
            pointers[i] = (<Tensor>args[i]).data
            if args[i] == widest or same_shape(<Tensor>args[i], <Tensor>widest):
                steps[i] = itemsize((<Tensor>args[i]).code)
            elif (<Tensor>args[i]).count == 1:
                steps[i] = 0
            else:
                break
        else:
            out = new_tensor(loop.output, (<Tensor>widest).rank, (<Tensor>widest).dims)
            pointers[n], steps[n] = out.data, itemsize(loop.output)
            loop.function(pointers, &out.count, steps, loop.data)
            return out

    out = new_tensor(loop.output, broadcast_shape(args, n, dims), dims)
    for i in range(n):
        operands[i] = args[i]
    operands[n] = <PyObject*>out
    run_loop(loop.function, loop.data, THREADS, operands, n, 1)
    return out


cdef inline long long signed_at(const char* data, Py_ssize_t size, Py_ssize_t i) noexcept:
    if size <= 2:
        return (<signed char*>data)[i] if size == 1 else (<short*>data)[i]
    return (<int*>data)[i] if size == 4 else (<long long*>data)[i]


cdef int check_integers(Tensor operand, int guard) except -1:
    cdef Py_ssize_t i, size = itemsize(operand.code)
    if guard == NONZERO_DIVISOR:
        for i in range(operand.count):
            if signed_at(operand.data, size, i) == 0:
                raise InvalidArgumentError("Integer division by zero")
    elif operand.code < UINT8:
        for i in range(operand.count):
            if signed_at(operand.data, size, i) < 0:
                raise InvalidArgumentError("Integers cannot be raised to negative powers; cast them to a float dtype")
    return 0


cdef bint find_ufunc_loop(object ufunc, const int* codes, Loop* function, void** data, int* outputs) except -1:
    """Find a ufunc's loop for exactly these input dtypes, and its output dtypes. It lives as long as the ufunc."""
    cdef PyUFuncObject* table = <PyUFuncObject*><PyObject*>ufunc
    cdef const char* types
    cdef int i, j, code
    if not isinstance(ufunc, np.ufunc) or table.functions == NULL or table.nargs > MAX_OPERANDS:
        return False
    for i in range(table.ntypes):
        types = table.types + i * table.nargs
        for j in range(table.nargs):
            code = CODES[<int>types[j]] if 0 <= types[j] < 32 else NO_DTYPE
            if code == NO_DTYPE or j < table.nin and code != codes[j]:
                break
        else:
            if table.functions[i] == NULL:
                return False
            function[0], data[0] = table.functions[i], table.data[i] if table.data != NULL else NULL
            for j in range(table.nout):
                outputs[j] = CODES[<int>types[table.nin + j]]
            return True
    return False


cdef int broadcast_shape(PyObject** args, Py_ssize_t n, Py_ssize_t* dims) except -1:
    """Store the shape that the tensors broadcast to, and return its rank."""
    cdef int axis, rank = 0
    cdef Py_ssize_t i, size
    cdef Py_ssize_t* own
    for i in range(n):
        rank = max(rank, (<Tensor>args[i]).rank)
    for axis in range(rank):
        dims[axis] = 1
    for i in range(n):
        own = dims + rank - (<Tensor>args[i]).rank
        for axis in range((<Tensor>args[i]).rank):
            size = (<Tensor>args[i]).dims[axis]
            if own[axis] == 1:
                own[axis] = size
            elif size != 1 and size != own[axis]:
                shapes = [str(shape_of(<Tensor>args[i])) for i in range(n)]
                raise InvalidArgumentError(f"Incompatible shapes: {' and '.join(shapes)} do not broadcast")
    return rank


cdef void broadcast_strides(Tensor tensor, int rank, Py_ssize_t* strides) noexcept:
    """Store the byte strides of a tensor within a space of `rank` dimensions, with 0 where it has size 1."""
    cdef Py_ssize_t stride = itemsize(tensor.code)
    cdef int axis, own
    for axis in reversed(range(rank)):
        own = axis - rank + tensor.rank
        if own < 0 or tensor.dims[own] == 1:
            strides[axis] = 0
        else:
            strides[axis] = stride
            stride *= tensor.dims[own]


cdef int run_loop(Loop function, void* data, Threading mode, PyObject** operands, int inputs, int outputs) except -1:
    """Run a loop over inputs that broadcast to the outputs' shape."""
    cdef Py_ssize_t strides[MAX_OPERANDS * MAX_RANK]
    cdef Py_ssize_t sizes[MAX_OPERANDS]
    cdef char* pointers[MAX_OPERANDS]
    cdef Tensor out = <Tensor>operands[inputs]
    cdef int i
    if out.count == 0:
        return 0
    for i in range(inputs + outputs):
        pointers[i], sizes[i] = (<Tensor>operands[i]).data, itemsize((<Tensor>operands[i]).code)
        broadcast_strides(<Tensor>operands[i], out.rank, strides + i * MAX_RANK)
    if mode == THREADS and out.count >= NOGIL_COUNT:
        with nogil:
            lib.map(function, data, True, inputs, outputs, pointers, sizes, out.rank, out.dims, strides)
    else:
        lib.map(function, data, mode != ONE_THREAD, inputs, outputs, pointers, sizes, out.rank, out.dims, strides)
    return propagate_error() if PyErr_Occurred() != NULL else 0
