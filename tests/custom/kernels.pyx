# cython: language_level=3
"""Kernels as a user would write them. `test_native.py` builds this."""

from libc.math cimport sqrt

cdef extern from "Python.h":
    int PyGILState_Check() nogil


cdef api double checked_root(double x) except? -1:
    if x < 0:
        raise ValueError("A root of a negative number")
    return sqrt(x)


cdef api float mixed(signed char a, double b, unsigned short c, float d, long long e) noexcept nogil:
    return a + 10 * b + 100 * c + 1000 * d + 10000 * e


cdef api double scaled(double x, void* factor) noexcept nogil:
    return x * (<double*>factor)[0]


cdef api double many(double a, double b, double c, double d, double e, double f, double g, double h,
                     double i) noexcept nogil:
    return a + b + c + d + e + f + g + h - i


cdef api int holds_gil(double x) noexcept nogil:
    return PyGILState_Check()


cdef api void decayed_sums(char** args, Py_ssize_t* sizes, Py_ssize_t* steps, void* data) noexcept nogil:
    cdef Py_ssize_t row, i
    cdef double total
    for row in range(sizes[0]):
        total = 0
        for i in range(sizes[1]):
            total *= (<double*>(args[1] + row * steps[1]))[0]
            total += (<double*>(args[0] + row * steps[0] + i * steps[3]))[0]
            (<double*>(args[2] + row * steps[2] + i * steps[4]))[0] = total


cdef api void differences(char** args, Py_ssize_t* sizes, Py_ssize_t* steps, void* data) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(sizes[0]):
        (<double*>(args[2] + i * steps[2]))[0] = (
            (<double*>(args[0] + i * steps[0]))[0] - (<double*>(args[1] + i * steps[1]))[0]
        )
