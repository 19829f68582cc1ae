from eagercy._ext.value.tensor cimport Tensor

# How a requested dtype binds the data.
cdef enum Binding:
    EXACT  # The caller named it: arrays are cast, and Python values must keep their kind.
    OPERAND  # It is a sibling's: nothing may lose its kind, but a complex value widens a float dtype.
    WEAK  # As OPERAND, and a number that becomes a float32 scalar keeps its double's digits.

cdef Tensor from_data(object value, int code, Binding binding)
cdef Tensor adopt_array(object array)
cdef int data_code(object value) except -2
cdef int widen(int a, int b) except -1
