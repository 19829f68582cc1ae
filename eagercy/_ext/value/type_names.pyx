"""Setting the `__module__` of compiled types, which Python code cannot do."""

from cpython.object cimport Py_TPFLAGS_HEAPTYPE, PyTypeObject
from cpython.ref cimport Py_INCREF


def is_compiled_type(cls):
    """Return whether `cls` is a static type, whose attributes are fixed."""
    if not isinstance(cls, type):
        return False
    return not (<PyTypeObject*>cls).tp_flags & Py_TPFLAGS_HEAPTYPE


def set_compiled_module(cls, str module not None):
    """Change the module that a static type reports. It is the part of the type's C name before the last dot."""
    if not is_compiled_type(cls):
        raise TypeError(f"{cls!r} is not a compiled type")
    cdef bytes name = f"{module}.{cls.__name__}".encode()
    Py_INCREF(name)  # The type points into it, and is never freed.
    (<PyTypeObject*>cls).tp_name = name
