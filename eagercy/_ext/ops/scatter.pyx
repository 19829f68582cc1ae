"""Kernels that change part of a tensor or variable."""

from cpython.ref cimport PyObject, _Py_REFCNT

from eagercy._ext.dispatch.elementwise cimport Elementwise, broadcast_strides
from eagercy._ext.dispatch.opdef cimport Kernel, Op
from eagercy._ext.kernels.native cimport MAX_RANK, lib
from eagercy._ext.ops.common cimport as_tuple, copy_of
from eagercy._ext.ops.selection cimport Selection, along_axis, by_coordinates, check_part, put, select_from
from eagercy._ext.ops.slicing cimport Index, StridedSlice, View, select
from eagercy._ext.value.dtype cimport STRING, dtype_name, itemsize
from eagercy._ext.value.storage cimport alias, seal
from eagercy._ext.value.strides cimport product
from eagercy._ext.value.tensor cimport Tensor, VariableBase, as_list, host_value, owns_data, shape_of

from eagercy.errors import InvalidArgumentError, _BadTypeError


cdef Tensor by_coordinates_in(Selection* s, Tensor whole, Tensor indices, Tensor updates):
    select_from(s, whole)
    cdef Tensor positions = by_coordinates(s, indices, 0)
    check_part(s, updates)
    return positions


cdef class TensorScatter(Kernel):
    """Overwrites rows, or with `combine` merges the updates into them."""

    cdef Elementwise combine

    def __cinit__(self, Elementwise combine=None, bint in_place=True):
        self.combine, self.updates_in_place = combine, in_place

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Selection s
        cdef Tensor positions = by_coordinates_in(&s, <Tensor>args[0], <Tensor>args[1], <Tensor>args[2])
        cdef Tensor out = copy_of(<Tensor>args[0])
        put(&s, out, positions, <Tensor>args[2], self.combine)
        return out

    cdef bint run_in_place(self, Op op, PyObject** args, Py_ssize_t n) except -1:
        cdef Selection s
        # Strings need a new tensor to own them.
        if (<Tensor>args[0]).code == STRING or args[0] == args[2]:
            return False
        cdef Tensor positions = by_coordinates_in(&s, <Tensor>args[0], <Tensor>args[1], <Tensor>args[2])
        put(&s, <Tensor>args[0], positions, <Tensor>args[2], self.combine)
        return True


cdef VariableBase variable_for(Op op, Tensor updates):
    given = op._attrs["variable"]
    if not isinstance(given, VariableBase) or (<VariableBase>given).handle is None:
        raise _BadTypeError(f"Attribute 'variable' must be a Variable, not a {type(given).__name__}")
    cdef VariableBase variable = <VariableBase>given
    if updates.code != variable.handle.code:
        raise _BadTypeError(f"The variable has dtype {dtype_name(variable.handle.code)}, but the updates have "
                            f"{dtype_name(updates.code)}; use cast")
    return variable


cdef Tensor begin_write(VariableBase variable, Op op, PyObject** args, Py_ssize_t n):
    """The variable's value to write to, or a copy if something else holds it. None if its device has run the op.

    The caller must keep the GIL until `end_write`, which makes the write atomic.
    """
    cdef Tensor value = variable.current
    handler = None if value.proxy == NULL else (<object>value.proxy).handler()
    if handler is not None:
        handler.execute(op, as_list(args, n))
        return None
    while value.proxy != NULL:
        # Waiting lets other threads run, so the result counts only if the variable is as it was.
        host = alias(host_value(value))
        if variable.current is value:
            variable.current = host
        host = None
        value = variable.current
    # The variable and `value` make two references. Strings need a new tensor to own them.
    if _Py_REFCNT(<PyObject*>value) > 2 or not owns_data(value) or value.code == STRING:
        return copy_of(value)
    return value


cdef void end_write(VariableBase variable, Tensor value) noexcept:
    if value.code == STRING:
        seal(value)
    variable.current = value


cdef class VariableScatter(Kernel):
    """Overwrites rows of a variable, or with `combine` merges the updates into them."""

    cdef Elementwise combine

    def __cinit__(self, Elementwise combine=None):
        self.combine = combine

    cdef Tensor locate(self, Selection* s, Tensor whole, Tensor indices, Tensor updates):
        select_from(s, whole)
        cdef Tensor positions = along_axis(s, indices, 0, 0)
        if updates.rank:
            check_part(s, updates)
        return positions

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Selection s
        cdef VariableBase variable = variable_for(op, <Tensor>args[1])
        cdef Tensor positions = self.locate(&s, variable.handle, <Tensor>args[0], <Tensor>args[1])
        cdef Tensor value = begin_write(variable, op, args, n)
        if value is not None:
            put(&s, value, positions, <Tensor>args[1], self.combine)
            end_write(variable, value)
        return []


cdef class VariableScatterNd(VariableScatter):
    cdef Tensor locate(self, Selection* s, Tensor whole, Tensor indices, Tensor updates):
        return by_coordinates_in(s, whole, indices, updates)


cdef class VariableSliceAssign(StridedSlice):
    """Overwrites a slice of a variable with a value that broadcasts to it."""

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor part = <Tensor>args[3]
        cdef VariableBase variable = variable_for(op, part)
        cdef Py_ssize_t strides[MAX_RANK]
        cdef Index index
        cdef View view
        cdef int i
        self.read(args, &index)
        select(&index, part.code, variable.handle.rank, variable.handle.dims, &view)
        cdef bint fits = part.rank <= view.rank
        for i in range(part.rank):
            fits = fits and part.dims[i] in (1, view.dims[view.rank - part.rank + i])
        if not fits:
            raise InvalidArgumentError(f"Cannot broadcast a value of shape {shape_of(part)} to the slice's shape "
                                       f"{as_tuple(view.rank, view.dims)}")
        broadcast_strides(part, view.rank, strides)
        cdef Tensor value = begin_write(variable, op, args, n)
        if value is not None:
            if product(view.dims, 0, view.rank):
                lib.copy(itemsize(part.code), view.rank, view.dims, value.data + view.offset, view.strides, part.data,
                         strides)
            end_write(variable, value)
        return []
