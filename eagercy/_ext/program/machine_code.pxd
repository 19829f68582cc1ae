from eagercy._ext.kernels.native cimport Loop

# All of a call of an inner loop but its operands.
ctypedef struct InnerLoop:
    Loop function
    void* data
    Py_ssize_t count
    Py_ssize_t steps[4]
