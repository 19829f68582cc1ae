from eagercy._ext.value.memory cimport Buffer
from eagercy._ext.value.tensor cimport Tensor

cdef Tensor new_tensor(int code, int rank, const Py_ssize_t* dims)
cdef Tensor new_zeros(int code, int rank, const Py_ssize_t* dims)
cdef Tensor new_weak(double value)
cdef Tensor new_over(Buffer* buffer, int code, int rank, const Py_ssize_t* dims)
cdef Tensor new_proxy(object proxy, int code, int rank, const Py_ssize_t* dims)
cdef Tensor reshaped(Tensor source, int rank, const Py_ssize_t* dims)
cdef Tensor alias(Tensor source)
cdef Tensor rounded(Tensor source)
cdef Tensor cast_data(Tensor source, int code)
cdef Tensor int64_vector(Py_ssize_t count, const Py_ssize_t* values)
cdef Py_ssize_t checked_count(int rank, const Py_ssize_t* dims) except -1
cdef void seal(Tensor strings) noexcept
cpdef unsigned long long next_id() noexcept
