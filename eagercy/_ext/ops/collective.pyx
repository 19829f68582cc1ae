"""The kernels of the collectives. MPI reads and writes tensor memory directly.

Each first compares a fingerprint of the call across ranks, so a disagreement is an error on all of them.
"""

from cpython.buffer cimport PyBUF_WRITE
from cpython.memoryview cimport PyMemoryView_FromMemory
from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.stdint cimport INT32_MAX, INT64_MAX, int32_t, int64_t
from libc.string cimport memcpy

from eagercy._ext.dispatch.elementwise cimport Elementwise
from eagercy._ext.dispatch.opdef cimport Kernel, Op
from eagercy._ext.kernels.native cimport MAX_RANK
from eagercy._ext.value.convert cimport OPERAND, from_data
from eagercy._ext.value.dtype cimport COMPLEX_KIND, FLOAT32, INT64, dtype_name, is_half, is_inexact, kind
from eagercy._ext.value.storage cimport alias, cast_data, new_tensor, reshaped
from eagercy._ext.value.tensor cimport Tensor, byte_count, shape_of

import atexit
import os
import threading

import numpy as np

from eagercy._base import world
from eagercy._ext.dispatch.handler import wait_for_stateful_ops
from eagercy.errors import AbortedError, FailedPreconditionError, InvalidArgumentError, UnavailableError, _BadTypeError

cdef dict TYPES = {
    "float32": "FLOAT", "float64": "DOUBLE", "complex64": "C_FLOAT_COMPLEX", "complex128": "C_DOUBLE_COMPLEX",
}
cdef Elementwise DIVIDE = Elementwise(np.divide)
cdef object lock = threading.Lock()
cdef object MPI = None
cdef object comm = None  # A communicator of our own, so that a program's other MPI traffic cannot mix with ours.
cdef object process = None  # The one that made it.
cdef bint has_left = False
cdef str LEAVING = "exit"

ctypedef fused float_bits:
    int32_t
    int64_t


cdef inline object memory(Tensor tensor):
    return PyMemoryView_FromMemory(tensor.data, byte_count(tensor), PyBUF_WRITE)


cdef inline unsigned long long mix(unsigned long long digest, unsigned long long value) noexcept:
    digest = (digest ^ value) * 0x9E3779B97F4A7C15ULL
    return digest ^ digest >> 29


cdef int check_same_call(str call, PyObject** args, Py_ssize_t n) except -1:
    cdef Py_ssize_t i, two = 2
    cdef unsigned long long digest = n
    cdef Py_UCS4 letter
    for letter in call:
        digest = mix(digest, <unsigned int>letter)
    for i in range(n):
        digest = mix(digest, (<Tensor>args[i]).code * 64 + (<Tensor>args[i]).rank)
        for axis in range((<Tensor>args[i]).rank):
            digest = mix(digest, (<Tensor>args[i]).dims[axis])
    # The largest value and the largest negated one match only if all are equal.
    cdef Tensor extremes = new_tensor(INT64, 1, &two)
    cdef long long* values = <long long*>extremes.data
    values[0] = digest >> 2
    values[1] = -values[0]
    comm.Allreduce(MPI.IN_PLACE, [memory(extremes), MPI.INT64_T], MPI.MAX)
    if values[0] == -values[1]:
        return 0
    tensors = ", ".join([f"{dtype_name((<Tensor>args[i]).code)} {shape_of(<Tensor>args[i])}" for i in range(n)])
    calls = {}
    for rank, text in enumerate(comm.allgather(f"{call} of {tensors}" if n else call)):
        calls.setdefault(text, rank)
    if LEAVING in calls:
        raise AbortedError(f"Rank {calls[LEAVING]} is exiting or has finalized MPI, so it will not take part")
    described = "; ".join([f"rank {rank} calls {text}" for text, rank in calls.items()])
    raise InvalidArgumentError(f"The ranks disagree: {described}")


def leave(*_):
    """Wait until all ranks are leaving, as `MPI_Finalize` does, but fail the collectives that they begin meanwhile."""
    global has_left
    if has_left or process != os.getpid() or world.ended_by_exception():
        return
    has_left = True
    wait_for_stateful_ops()
    with lock:
        while True:
            try:
                check_same_call(LEAVING, NULL, 0)
            except AbortedError:
                continue
            return


cdef int connect() except -1:
    global comm, process
    world.place()
    comm, process = MPI.COMM_WORLD.Dup(), os.getpid()
    # MPI deletes this attribute as an explicit `Finalize` begins. The implicit one comes too late to call Python.
    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=leave), True)
    atexit.register(leave)
    return 0


cdef class Collective(Kernel):
    cdef str call

    cdef object exchange(self, PyObject** args, Py_ssize_t n, int size):
        raise NotImplementedError

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        global MPI
        if MPI is None:
            MPI = world.mpi() or False
        if MPI is False:
            return self.exchange(args, n, 1)
        if comm is not None and process != os.getpid():
            raise FailedPreconditionError("A forked process is no rank, so it cannot take part in a collective")
        with lock:
            world.check_running()
            try:
                if comm is None:
                    connect()
                check_same_call(self.call, args, n)
                return self.exchange(args, n, comm.Get_size())
            except MPI.Exception as error:
                raise UnavailableError(f"MPI failed: {error}") from None


cdef Tensor pack_message(PyObject** args, Py_ssize_t n):
    """The tensors' elements end to end, in a new vector."""
    cdef Py_ssize_t i, count = 0
    for i in range(n):
        count += (<Tensor>args[i]).count
    cdef Tensor message = new_tensor((<Tensor>args[0]).code, 1, &count)
    cdef char* cursor = message.data
    for i in range(n):
        memcpy(cursor, (<Tensor>args[i]).data, byte_count(<Tensor>args[i]))
        cursor += byte_count(<Tensor>args[i])
    return message


cdef list unpack_message(Tensor message, PyObject** args, Py_ssize_t n):
    """Undo `pack_message`."""
    if n == 1:
        return [reshaped(message, (<Tensor>args[0]).rank, (<Tensor>args[0]).dims)]
    cdef list parts = [new_tensor(message.code, (<Tensor>args[i]).rank, (<Tensor>args[i]).dims) for i in range(n)]
    cdef char* cursor = message.data
    for part in parts:
        memcpy((<Tensor>part).data, cursor, byte_count(<Tensor>part))
        cursor += byte_count(<Tensor>part)
    return parts


cdef list aliases(PyObject** args, Py_ssize_t n):
    return [alias(<Tensor>args[i]) for i in range(n)]


cdef void flip_negatives(float_bits* values, Py_ssize_t count, int nan_side) noexcept:
    """Turn the bits of floats into integers in the same order, or back. A NaN goes to the end that `nan_side` names."""
    cdef float_bits largest, infinity
    cdef Py_ssize_t i
    if float_bits is int32_t:
        largest, infinity = INT32_MAX, 0x7F800000
    else:
        largest, infinity = INT64_MAX, 0x7FF0000000000000
    for i in range(count):
        if nan_side and values[i] & largest > infinity:
            values[i] = largest if nan_side > 0 else ~largest
        elif values[i] < 0:
            values[i] ^= largest


cdef int reduce_to_extremes(Tensor message, bint largest) except -1:
    """Reduce floats as integers. MPI compares floats in an order that differs by rank, as NaN and -0 then show."""
    operation = MPI.MAX if largest else MPI.MIN
    if message.code == FLOAT32:
        flip_negatives(<int32_t*>message.data, message.count, 1 if largest else -1)
        comm.Allreduce(MPI.IN_PLACE, [memory(message), MPI.INT32_T], operation)
        flip_negatives(<int32_t*>message.data, message.count, 0)
    else:
        flip_negatives(<int64_t*>message.data, message.count, 1 if largest else -1)
        comm.Allreduce(MPI.IN_PLACE, [memory(message), MPI.INT64_T], operation)
        flip_negatives(<int64_t*>message.data, message.count, 0)
    return 0


cdef class AllReduce(Collective):
    cdef str reduction

    def __cinit__(self, reduction, structure):
        self.reduction = reduction
        self.call = f"all_reduce({reduction}){structure}"

    cdef object exchange(self, PyObject** args, Py_ssize_t n, int size):
        cdef Tensor first = <Tensor>args[0]
        cdef PyObject* operands[2]
        if self.reduction == "mean" and not is_inexact(first.code) or (
            self.reduction in ("max", "min") and kind(first.code) == COMPLEX_KIND
        ):
            raise _BadTypeError(f"Values of dtype {dtype_name(first.code)} have no {self.reduction}; use cast")
        if size == 1:
            return aliases(args, n)
        if is_half(first.code):
            wide = [cast_data(<Tensor>args[i], FLOAT32) for i in range(n)]
            return [cast_data(total, first.code) for total in self.exchange(PySequence_Fast_ITEMS(wide), n, size)]
        cdef Tensor message
        if self.reduction in ("max", "min") and is_inexact(first.code):
            message = pack_message(args, n)
            reduce_to_extremes(message, self.reduction == "max")
            return unpack_message(message, args, n)
        name = dtype_name(first.code)
        datatype = getattr(MPI, TYPES.get(name) or f"{name.upper()}_T")
        operation = MPI.MAX if self.reduction == "max" else MPI.MIN if self.reduction == "min" else MPI.SUM
        message = pack_message(args, n) if n > 1 else new_tensor(first.code, 1, &first.count)
        comm.Allreduce(MPI.IN_PLACE if n > 1 else [memory(first), datatype], [memory(message), datatype], operation)
        if self.reduction == "mean":
            divisor = from_data(size, message.code, OPERAND)
            operands[0], operands[1] = <PyObject*>message, <PyObject*>divisor
            message = DIVIDE.run(None, operands, 2)
        return unpack_message(message, args, n)


cdef class Broadcast(Collective):
    cdef long long root

    def __cinit__(self, root, structure):
        self.root = root
        self.call = f"broadcast(root={root}){structure}"

    cdef object exchange(self, PyObject** args, Py_ssize_t n, int size):
        if not 0 <= self.root < size:
            raise InvalidArgumentError(f"The root is {self.root}, but the ranks go from 0 to {size - 1}")
        if size == 1:
            return aliases(args, n)
        cdef bint sends = comm.Get_rank() == self.root
        cdef Tensor message = <Tensor>args[0]
        if n > 1:
            message = pack_message(args, n)
        elif not sends:
            message = new_tensor(message.code, 1, &message.count)
        comm.Bcast([memory(message), MPI.BYTE], self.root)
        return unpack_message(message, args, n)


cdef class AllGather(Collective):
    def __cinit__(self, structure):
        self.call = f"all_gather{structure}"

    cdef object exchange(self, PyObject** args, Py_ssize_t n, int size):
        cdef Py_ssize_t dims[MAX_RANK + 1]
        cdef Py_ssize_t i, rank, offset = 0
        cdef Tensor part, local = pack_message(args, n) if n > 1 else <Tensor>args[0]
        cdef Tensor message = local
        if size > 1:
            dims[0], dims[1] = size, local.count
            message = new_tensor(local.code, 2, dims)
            comm.Allgather([memory(local), MPI.BYTE], [memory(message), MPI.BYTE])
        cdef list results = []
        dims[0] = size
        for i in range(n):
            part = <Tensor>args[i]
            memcpy(dims + 1, part.dims, part.rank * sizeof(Py_ssize_t))
            if n == 1:
                return [reshaped(message, part.rank + 1, dims)]
            results.append(new_tensor(part.code, part.rank + 1, dims))
            for rank in range(size):
                memcpy((<Tensor>results[i]).data + rank * byte_count(part),
                       message.data + rank * byte_count(local) + offset, byte_count(part))
            offset += byte_count(part)
        return results
