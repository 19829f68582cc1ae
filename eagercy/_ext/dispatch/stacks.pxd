# Building a thread's next stack from its present one. Before Python 3.12, making a tuple can start a collection, and a
# generator that is finalised there may leave a tape. The new stack would bring that back, so these never collect.

cdef extern from "Python.h":
    int PyGC_Disable()
    int PyGC_Enable()


cdef inline tuple spliced(tuple first, Py_ssize_t stop, tuple second, Py_ssize_t start):
    cdef bint collecting = PyGC_Disable()
    try:
        return first[:stop] + second[start:]
    finally:
        if collecting:
            PyGC_Enable()


cdef inline tuple joined(tuple first, tuple second):
    return first if not len(second) else spliced(first, len(first), second, 0)


cdef inline tuple with_last(tuple items, object item):
    cdef bint collecting = PyGC_Disable()
    try:
        return items + (item,)
    finally:
        if collecting:
            PyGC_Enable()


cdef inline tuple without(tuple items, object item):
    """Drop the last occurrence of `item`, wherever it stands: scopes may end in any order."""
    cdef Py_ssize_t i
    for i in reversed(range(len(items))):
        if items[i] is item:
            return spliced(items, i, items, i + 1)
    return items
