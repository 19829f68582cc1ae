cpdef bint is_followed(object value, int depth=*) except -1
cpdef object numpy_value(object value)
cpdef object tensor_argument(object value)
cpdef object results(object value)
cdef object each_leaf(object (*function)(object), object value, int depth)
