from eagercy._ext.kernels.native cimport MAX_OPERANDS, Loop

# All of a call of an inner loop but its operands.
ctypedef struct InnerLoop:
    Loop function
    void* data
    Py_ssize_t count
    Py_ssize_t steps[MAX_OPERANDS]
