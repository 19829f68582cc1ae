cdef extern from "Python.h":
    void leave_recursive_call "Py_LeaveRecursiveCall"()

# Raises RecursionError at Python's limit, or near the end of this thread's stack. Otherwise the caller must leave.
cdef int enter_recursive_call(const char* where) except -1
cdef int check_stack(const char* where) except -1
