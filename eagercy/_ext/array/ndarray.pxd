cimport cython

from eagercy._ext.array.layout cimport Cell, Layout
from eagercy._ext.value.operators cimport Operator
from eagercy._ext.value.tensor cimport Tensor


@cython.no_gc
cdef class Array(Cell):
    pass


@cython.final
@cython.no_gc
cdef class generic(Array):
    pass


# An *owner* has only its `value`. A strided view has a `root` and a `layout`, and no value. Any other view has a
# `lens`, and a value that tells only its dtype and shape. A root is never a strided view.
@cython.final
@cython.no_gc
cdef class ndarray(Array):
    cdef ndarray root
    cdef Layout* layout  # Owned.
    cdef object lens
    cdef public bint _readonly
    cdef unsigned long long born
    cdef public object _positions  # A root's elements, numbered, once an index array has needed that.
    # A root's tensor is always in C order. If NumPy would lay it out otherwise, these are its axes from the slowest.
    # That decides only what is a view and what a copy, and what the orders "A" and "K" mean.
    cdef tuple order
    cdef object __weakref__


# `ufuncs.pyx` fills this in.
cdef object (*operate)(Operator which, object a, object b)
# The module with the paths that are written in Python.
cdef object general

cdef Tensor read(Array array)
cpdef tuple memory_order(object value)
cdef Tensor as_tensor(object value)
cdef Array new_result(Tensor tensor)
cdef ndarray new_owner(Tensor tensor)
cpdef object wrap(object value)
cpdef bint is_constant(Array array) except -1
cdef bint holds_arrays(object value, int depth) except -1


cdef inline Tensor described(Array array):
    """A tensor with the array's dtype, which is constant if the array is."""
    return array.value if type(array) is not ndarray or (<ndarray>array).root is None else (<ndarray>array).root.value
